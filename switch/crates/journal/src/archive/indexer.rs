//! Indexes closed segments before anybody asks, with the processor time and the disk that the switch can spare.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_common::limits;
use tracing::warn;

use super::index::Index;
use super::segment::Segment;
use super::{Archive, Extent, index, numbered, traffic};

const REST: Duration = Duration::from_millis(500);
const NICEST: i32 = 19;

impl Archive {
    /// Runs on a thread of its own, for as long as `extent` answers.
    pub fn keep_indexed(&self, extent: impl Fn() -> Option<Extent>) {
        // On Linux this is the calling thread alone.
        let _ = rustix::process::setpriority_process(None, NICEST);
        let mut done = BTreeSet::new();
        let mut before: Option<(Extent, Instant)> = None;
        while let Some(now) = extent() {
            let length = self.length_of(now);
            let growth = |(then, time): (Extent, Instant)| {
                let bytes = u64::from(now.newest.saturating_sub(then.newest)) * length + now.end;
                bytes.saturating_sub(then.end) as f64 / time.elapsed().as_secs_f64()
            };
            let is_busy =
                before.is_none_or(|before| growth(before) > limits::INDEXED_BYTES_PER_SECOND as f64);
            if before.is_none_or(|(then, _)| then.oldest != now.oldest) {
                done = done.split_off(&now.oldest);
                self.tidy(now, length);
            }
            before = Some((now, Instant::now()));
            match (now.oldest..now.newest).rev().find(|number| !done.contains(number)).filter(|_| !is_busy) {
                Some(number) => {
                    done.insert(number);
                    if let Err(error) = self.index(number, now) {
                        warn!("cannot index a segment of the archive: {error:#}");
                    }
                }
                None => std::thread::sleep(REST),
            }
        }
    }

    fn length_of(&self, extent: Extent) -> u64 {
        let newest = Segment::open(&self.folder, extent.newest, extent.salt);
        newest.ok().flatten().map_or(0, |segment| segment.stamp.length)
    }

    /// An index can be saved just after its segment has gone.
    fn tidy(&self, extent: Extent, segment_bytes: u64) {
        for &orphan in numbered(&self.folder, index::SUFFIX).unwrap_or_default().range(..extent.oldest) {
            index::remove(&self.folder, orphan);
        }
        let _ = traffic::retired::keep_room(&self.folder, segment_bytes);
    }

    fn index(&self, number: u32, extent: Extent) -> Result<()> {
        if let Some(mut segment) = Segment::open(&self.folder, number, extent.salt)?
            && Index::load(&segment).is_none()
        {
            Index::make(&mut segment)?;
        }
        Ok(())
    }
}
