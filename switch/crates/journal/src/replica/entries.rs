//! Finds entries in the segments and reads them back, on any thread.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use matip_record as record;

use super::log_metadata::EntryHeader;
use super::{Spot, log_metadata};
use crate::batch_reader::BatchReader;
use crate::disk::Disk;
use crate::error::Result;
use crate::format;
use crate::format::Salt;
use crate::queue_index::QueueIndex;
use crate::read_plan::Pin;

/// The journal's segments at one moment.
pub struct Shelved {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) salt: Salt,
    pub(super) since: Spot,
    pub(super) end: Spot,
    /// Number and length, oldest first.
    pub(super) segments: Vec<(u32, u64, Pin)>,
}

impl Shelved {
    fn scan(&self, segment: u32) -> Result<Option<BatchReader<'_>>> {
        let place =
            segment.checked_sub(self.segments[0].0).and_then(|place| self.segments.get(place as usize));
        place
            .map(|&(_, length, _)| BatchReader::open(&*self.disk, format::segment_name(segment), length))
            .transpose()
    }

    /// How many entries were written before a segment was begun.
    pub(super) fn entries_before(&self, segment: u32) -> Result<u64> {
        let Some(mut scan) = self.scan(segment)?.filter(|_| segment > self.since.segment) else {
            return Ok(0);
        };
        let Some((_, opening)) = scan.batch(0, self.salt)? else { return Err(scan.damaged(0)) };
        let mut ledger = QueueIndex::default();
        for record in record::split(opening) {
            ledger.apply(record, segment, 0);
        }
        Ok(log_metadata::count(ledger.log_metadata.last()))
    }

    /// A spot at or before the entry `index`, found by bisection.
    fn near(&self, index: u64) -> Result<Spot> {
        let mut low = self.since.segment.max(self.segments[0].0);
        let mut high = self.segments[self.segments.len() - 1].0;
        while low < high {
            let middle = (low + high).div_ceil(2);
            if self.entries_before(middle)? <= index { low = middle } else { high = middle - 1 }
        }
        Ok(self.since.max(Spot { segment: low, offset: 0 }))
    }

    /// Shows `visit` each entry from `spot` on, and returns the spot of the one that it stopped at.
    fn walk(
        &self,
        mut spot: Spot,
        mut visit: impl FnMut(EntryHeader<'_>, &[u8]) -> ControlFlow<()>,
    ) -> Result<Option<Spot>> {
        while let Some(mut scan) = self.scan(spot.segment)? {
            while let Some((frame, body)) = scan.batch(spot.offset, self.salt)? {
                if EntryHeader::split(body).is_some_and(|(mark, records)| visit(mark, records).is_break()) {
                    return Ok(Some(spot));
                }
                spot.offset += frame.length();
            }
            spot = Spot { segment: spot.segment + 1, offset: 0 };
        }
        Ok(None)
    }

    /// Where the first entry at or after `index` starts.
    pub fn locate(&self, index: u64) -> Result<Option<Spot>> {
        let reached = |mark: EntryHeader<'_>, _: &[u8]| match mark.id.index >= index {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        self.walk(self.near(index)?, reached)
    }

    /// Hands `take` the entries in `range`, or as many as make about `bytes`. `bookmark` is where the last
    /// reading stopped, and spares this one the search if it goes on from there.
    pub fn read(
        &self,
        range: Range<u64>,
        mut bytes: usize,
        bookmark: &mut Option<(u64, Spot)>,
        mut take: impl FnMut(EntryHeader<'_>, &[u8]),
    ) -> Result<()> {
        let mut found = false;
        if let Some((_, spot)) = bookmark.filter(|&(index, spot)| index == range.start && spot >= self.since)
        {
            // The journal may have been cut back since.
            self.walk(spot, |mark, _| {
                found = mark.id.index == range.start;
                ControlFlow::Break(())
            })?;
        }
        let start = match *bookmark {
            Some((_, spot)) if found => spot,
            _ => self.near(range.start)?,
        };
        let mut next = range.start;
        let stop = self.walk(start, |mark, records| {
            if mark.id.index >= range.end || bytes == 0 {
                return ControlFlow::Break(());
            } else if mark.id.index >= range.start {
                (next, bytes) = (mark.id.index + 1, bytes.saturating_sub(records.len()));
                take(mark, records);
            }
            ControlFlow::Continue(())
        })?;
        *bookmark = stop.map(|spot| (next, spot));
        Ok(())
    }
}
