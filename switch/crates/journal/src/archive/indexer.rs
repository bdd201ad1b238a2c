//! Indexes closed segments before a search needs them, as long as the switch is not too busy.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_common::limits;
use tracing::warn;

use super::index::{self, SegmentIndex};
use super::segment::SegmentFile;
use super::{CommittedExtent, numbered, traffic};

const IDLE_PAUSE: Duration = Duration::from_millis(500);
const NICEST: i32 = 19;

/// Runs on the calling thread, at the lowest priority, for as long as `extent` answers.
pub fn keep_indexed(folder: &Path, extent: impl Fn() -> Option<CommittedExtent>) {
    // On Linux, this changes the priority of the calling thread only.
    let _ = rustix::process::setpriority_process(None, NICEST);
    let mut done = BTreeSet::new();
    let mut before: Option<(CommittedExtent, Instant)> = None;
    while let Some(now) = extent() {
        let newest = SegmentFile::open(folder, now.newest, now.salt);
        let length = newest.ok().flatten().map_or(0, |segment| segment.stamp.length);
        let growth = |(then, time): (CommittedExtent, Instant)| {
            let bytes = u64::from(now.newest.saturating_sub(then.newest)) * length + now.end;
            bytes.saturating_sub(then.end) as f64 / time.elapsed().as_secs_f64()
        };
        let is_busy = before.is_none_or(|before| growth(before) > limits::INDEXED_BYTES_PER_SECOND as f64);
        if before.is_none_or(|(then, _)| then.oldest != now.oldest) {
            done = done.split_off(&now.oldest);
            // An index can be saved just after its segment was removed.
            for &orphan in numbered(folder, index::SUFFIX).unwrap_or_default().range(..now.oldest) {
                index::remove(folder, orphan);
            }
            let _ = traffic::retired::reserve_space(folder, length);
        }
        before = Some((now, Instant::now()));
        match (now.oldest..now.newest).rev().find(|number| !done.contains(number)).filter(|_| !is_busy) {
            Some(number) => {
                done.insert(number);
                if let Err(error) = index_segment(folder, number, now) {
                    warn!("cannot index a segment of the archive: {error:#}");
                }
            }
            None => std::thread::sleep(IDLE_PAUSE),
        }
    }
}

fn index_segment(folder: &Path, number: u32, extent: CommittedExtent) -> Result<()> {
    if let Some(mut segment) = SegmentFile::open(folder, number, extent.salt)?
        && SegmentIndex::load(&segment).is_none()
    {
        SegmentIndex::build(&mut segment)?;
    }
    Ok(())
}
