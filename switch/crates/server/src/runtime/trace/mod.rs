//! Traces one link into a pcap file, since tcpdump sees neither AF_XDP nor through TLS.
//!
//! Each worker gets a [`Tap`], whose buffer the tracing thread swaps for an empty one every few milliseconds. A slow
//! reader makes the buffers overflow, and never delays a worker.

pub mod pcap;
mod tap;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_common::time::Timestamp;
use matip_record::LinkId;

use self::tap::TapBuffer;
pub use self::tap::{PacketKind, Tap, TraceDirection, TracedConnection};
use super::control::Control;

const COLLECT_PERIOD: Duration = Duration::from_millis(20);

/// A trace that is under way. Dropping it removes its taps.
pub struct Trace<'a> {
    control: &'a Control,
    number: u64,
    /// The buffer last taken from each worker.
    buffers: Vec<TapBuffer>,
}

impl<'a> Trace<'a> {
    pub fn start(control: &'a Control, link: LinkId) -> Result<Trace<'a>> {
        let buffers = control.workers().map(|_| TapBuffer::default()).collect();
        let trace = Trace { control, number: fastrand::u64(..), buffers };
        let sources = control.topology().link(link).config.as_ref().map(|config| config.allow.clone());
        for worker in control.workers() {
            let tap = Tap::new(trace.number, link, sources.clone().unwrap_or_default());
            control.ask(worker, |_, io| io.taps.push(tap))?;
        }
        Ok(trace)
    }

    /// Writes a pcap until the `duration` is over, or the next packet would make it longer than `max_bytes`.
    pub fn write(mut self, duration: Duration, max_bytes: u64, out: &mut dyn Write) -> Result<()> {
        let end = Instant::now() + duration;
        let mut left = max_bytes.saturating_sub(pcap::FILE_HEADER.len() as u64);
        out.write_all(pcap::FILE_HEADER)?;
        loop {
            out.flush()?;
            std::thread::sleep(COLLECT_PERIOD.min(end.saturating_duration_since(Instant::now())));
            let is_last = Instant::now() >= end;
            self.collect()?;
            let mut chunks: Vec<_> = self.buffers.iter().flat_map(TapBuffer::iter).collect();
            chunks.sort_by_key(|(chunk, _)| chunk.time.0);
            let dropped: u64 = self.buffers.iter().map(|buffer| buffer.dropped).sum();
            let notice = (dropped > 0).then(|| pcap::drop_notice(dropped, Timestamp::now()));
            let packets = chunks.into_iter().map(|(chunk, bytes)| pcap::records(chunk, bytes));
            for records in packets.chain(notice) {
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
        let number = self.number;
        for (worker, mut buffer) in self.control.workers().zip(std::mem::take(&mut self.buffers)) {
            buffer.clear();
            self.buffers.push(self.control.ask(worker, move |_, io| {
                match io.taps.iter_mut().find(|tap| tap.number == number) {
                    Some(tap) => std::mem::replace(&mut tap.buffer, buffer),
                    None => buffer,
                }
            })?);
        }
        Ok(())
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let number = self.number;
        for worker in self.control.workers() {
            // The tap is sent back so that this thread frees it. A worker that does not answer now removes it later.
            let remove = move |taps: &mut Vec<Tap>| taps.extract_if(.., |tap| tap.number == number).next();
            let _ = self.control.ask(worker, move |_, io| remove(&mut io.taps));
        }
    }
}
