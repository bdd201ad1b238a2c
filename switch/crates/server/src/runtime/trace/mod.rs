//! Traces one link into a pcap, since tcpdump sees neither AF_XDP nor through TLS.
//!
//! Each worker gets a [`Tap`], whose catch the tracing thread swaps for an empty one every few milliseconds. A
//! reader that is too slow makes the taps overflow, and holds up nobody.

pub mod pcap;
mod tap;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_common::time::Timestamp;
use matip_record::LinkId;

use self::tap::Catch;
pub use self::tap::{Direction, Kind, Socket, Tap};
use super::control::Control;

const COLLECTION: Duration = Duration::from_millis(20);

/// A trace that is under way. The taps are taken away when it is dropped.
pub struct Trace<'a> {
    control: &'a Control,
    number: u64,
    /// By worker.
    catches: Vec<Catch>,
}

impl<'a> Trace<'a> {
    pub fn start(control: &'a Control, link: LinkId) -> Result<Trace<'a>> {
        let catches = control.workers().map(|_| Catch::default()).collect();
        let trace = Trace { control, number: fastrand::u64(..), catches };
        let sources = control.topology().link(link).config.as_ref().map(|terms| terms.allow.clone());
        for worker in control.workers() {
            let tap = Tap::new(trace.number, link, sources.clone().unwrap_or_default());
            control.ask(worker, |_, switchboard| switchboard.taps.push(tap))?;
        }
        Ok(trace)
    }

    /// Writes a pcap until the `duration` is over, or the next packet would make it longer than `most_bytes`.
    pub fn write(mut self, duration: Duration, most_bytes: u64, out: &mut dyn Write) -> Result<()> {
        let (end, mut records) = (Instant::now() + duration, Vec::new());
        let mut left = most_bytes.saturating_sub(pcap::FILE_HEADER.len() as u64);
        out.write_all(pcap::FILE_HEADER)?;
        loop {
            out.flush()?;
            std::thread::sleep(COLLECTION.min(end.saturating_duration_since(Instant::now())));
            let is_last = Instant::now() >= end;
            self.collect()?;
            let pieces =
                self.catches.iter().flat_map(|catch| catch.pieces.iter().map(move |piece| (piece, catch)));
            let mut pieces: Vec<_> = pieces.collect();
            pieces.sort_by_key(|(piece, _)| piece.time.0);
            let dropped: u64 = self.catches.iter().map(|catch| catch.dropped).sum();
            for piece in pieces.into_iter().map(Some).chain((dropped > 0).then_some(None)) {
                records.clear();
                match piece {
                    Some((piece, catch)) => {
                        pcap::write(piece, &catch.bytes[piece.bytes.clone()], &mut records)
                    }
                    None => pcap::write_notice(dropped, Timestamp::now(), &mut records),
                }
                let Some(rest) = left.checked_sub(records.len() as u64) else { return Ok(()) };
                left = rest;
                out.write_all(&records)?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn collect(&mut self) -> Result<()> {
        let (control, number) = (self.control, self.number);
        let swap = |(worker, mut catch): (_, Catch)| {
            catch.clear();
            control.ask(worker, move |_, switchboard| {
                if let Some(tap) = switchboard.taps.iter_mut().find(|tap| tap.number == number) {
                    std::mem::swap(&mut tap.catch, &mut catch);
                }
                catch
            })
        };
        self.catches =
            control.workers().zip(std::mem::take(&mut self.catches)).map(swap).collect::<Result<_>>()?;
        Ok(())
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let number = self.number;
        for worker in self.control.workers() {
            // The tap comes back, to be freed here. A worker that does not answer now still does this later.
            let _ = self.control.ask(worker, move |_, switchboard| {
                switchboard.taps.extract_if(.., |tap| tap.number == number).next()
            });
        }
    }
}
