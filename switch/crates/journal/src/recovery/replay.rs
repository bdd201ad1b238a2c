//! Rebuilds the queue index from the files, and tells a torn tail from damage. It changes nothing on disk.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use matip_record as record;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::{self, BatchHeader, CHECKPOINT, HEADER_LEN, LogPosition};
use crate::queue_index::{QueueIndex, checkpoint};
use crate::segments::{Listing, newest_marker};

/// Where a replay starts.
#[derive(PartialEq)]
pub enum Start {
    /// At the checkpoint, if there is a usable one.
    Checkpoint,
    /// At the oldest segment, so that every checksum is verified.
    OldestSegment,
}

#[derive(Default)]
pub struct Recovered {
    pub listing: Listing,
    pub index: QueueIndex,
    /// The header of the last intact batch, or `None` if there is no segment.
    pub last: Option<BatchHeader>,
    /// Whether the last batch has records and does not open its segment, so that damage to it would look torn.
    pub needs_commit_marker: bool,
    /// The offset at which the batches end, for each segment that was read.
    pub ends: BTreeMap<u32, u64>,
    /// The bytes after the last intact batch of the last segment: a commit that never finished.
    pub torn: Option<Range<u64>>,
}

pub fn recover(disk: &dyn Disk, listing: Listing, start: Start) -> Result<Recovered> {
    if let Some(segment) = newest_marker::missing_segment(&listing) {
        return Err(Error::missing(disk, segment));
    }
    let mut recovered = Recovered { listing, ..Recovered::default() };
    recovered.replay(disk, start, LogPosition::END)?;
    recovered.examine_tail(disk)?;
    recovered.check_needed_segments(disk).map(|()| recovered)
}

/// The queue index as it stood before the batch at `until`. The journal may be written to meanwhile.
pub fn index_before(disk: &dyn Disk, listing: Listing, until: LogPosition) -> Result<QueueIndex> {
    let mut recovered = Recovered { listing, ..Recovered::default() };
    recovered.replay(disk, Start::Checkpoint, until)?;
    recovered.check_needed_segments(disk).map(|()| recovered.index)
}

impl Recovered {
    fn replay(&mut self, disk: &dyn Disk, start: Start, until: LogPosition) -> Result<()> {
        let (listing, segments) = (&self.listing, &self.listing.segments);
        let Some((&(mut first), &last)) = segments.keys().next().zip(segments.keys().next_back()) else {
            return Ok(());
        };
        if let Some(segment) = (first..last).find(|segment| !segments.contains_key(segment)) {
            return Err(Error::missing(disk, segment));
        }
        let opening_header = |segment| match segments.contains_key(&segment) && segment <= until.segment {
            true => listing.open_segment(disk, segment)?.header_at(0),
            false => Ok(None),
        };
        if start == Start::Checkpoint
            && let Some(file) = listing.open(disk, CHECKPOINT)?
            && let Some(loaded) = checkpoint::load(file, opening_header)?
        {
            (self.index, first) = loaded;
        }
        for segment in first..=last {
            if self.replay_segment(disk, segment, until)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn replay_segment(
        &mut self,
        disk: &dyn Disk,
        segment: u32,
        until: LogPosition,
    ) -> Result<ControlFlow<()>> {
        // A segment gets its name only after its opening batch is synced, so that batch is never torn.
        let mut reader = self.listing.open_segment(disk, segment)?;
        let opening = reader.header_at(0)?.filter(|header| header.follows(None));
        let opening = opening.ok_or_else(|| reader.damaged(0))?;
        if !opening.follows(self.last) {
            return Err(self.listing.open_segment(disk, segment - 1)?.damaged(self.ends[&(segment - 1)]));
        }
        let mut offset = 0;
        while let Some((parsed, body)) = reader.batch(offset, opening.salt)?
            && parsed.header.follows(self.last)
        {
            if (LogPosition { segment, offset }) >= until {
                return Ok(ControlFlow::Break(()));
            }
            let mut at = offset + HEADER_LEN as u64;
            for record in record::split(body) {
                if self.index.apply(record, segment, at).is_none() {
                    return Err(Error::Damaged { path: disk.path(&format::segment_name(segment)), offset });
                }
                at += record.len() as u64;
            }
            self.index.next_id = self.index.next_id.max(parsed.header.next_id);
            (self.last, self.needs_commit_marker) = (Some(parsed.header), offset > 0 && !body.is_empty());
            offset += parsed.length();
        }
        self.ends.insert(segment, offset);
        if offset == 0 { Err(reader.damaged(0)) } else { Ok(ControlFlow::Continue(())) }
    }

    fn check_needed_segments(&self, disk: &dyn Disk) -> Result<()> {
        let needed =
            self.last.map(|last| last.oldest_needed).into_iter().chain(self.index.oldest_live_segment());
        match needed.min().zip(self.listing.segments.keys().next()) {
            Some((needed, &first)) if needed < first => Err(Error::missing(disk, needed)),
            _ => Ok(()),
        }
    }

    /// Unreadable bytes at the end are a torn write, unless a later header says that they were synced.
    fn examine_tail(&mut self, disk: &dyn Disk) -> Result<()> {
        let Some((last, (&segment, &end))) = self.last.zip(self.ends.last_key_value()) else { return Ok(()) };
        let mut reader = self.listing.open_segment(disk, segment)?;
        self.torn = Some(end..reader.written_end(end)?).filter(|torn| !torn.is_empty());
        let proves_sync = |later: &BatchHeader| later.salt == last.salt && later.synced > last.index;
        if self.torn.is_some() && reader.find(end, proves_sync)?.is_some() {
            return Err(reader.damaged(end));
        }
        Ok(())
    }
}
