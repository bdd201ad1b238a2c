//! Finds Raft entries in the segments and reads them back, on any thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use matip_record as record;

use super::{EntryHeader, count};
use crate::appender::Appender;
use crate::disk::Disk;
use crate::format::{LogPosition, Salt};
use crate::segments::{BatchReader, Pin};
use crate::{QueueIndex, Result};

/// Reads the segments that the journal had at one moment, and keeps retention from removing them.
pub struct EntryReader {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) salt: Salt,
    /// The present log's entries lie between these positions.
    pub(super) range: Range<LogPosition>,
    /// The length of each segment, by number.
    pub(super) segments: BTreeMap<u32, u64>,
    _pins: Vec<Pin>,
}

impl EntryReader {
    pub(crate) fn new(log: &Appender) -> EntryReader {
        // The newest segment may have grown past its length, for a record that fits no segment.
        let all = log.segments.iter().map(|it| ((it.number, it.length.max(it.used)), it.pin.clone()));
        let ((segments, _pins), range) = (all.unzip(), log.index.log_metadata.since..log.end());
        EntryReader { disk: log.disk.clone(), salt: log.salt(), range, segments, _pins }
    }

    /// Opens a segment, and finds its salt.
    fn open(&self, segment: u32) -> Result<Option<(BatchReader<'_>, Salt)>> {
        let Some(&length) = self.segments.get(&segment) else { return Ok(None) };
        let mut reader = BatchReader::segment(&*self.disk, segment, length)?;
        let reused_as = reader.header_at(0)?.map_or(0, |opening| opening.reused_as);
        Ok(Some((reader, self.salt.reused_as(reused_as))))
    }

    /// How many entries were written before `segment` was started, as its opening batch says.
    pub(super) fn entries_before(&self, segment: u32) -> Result<u64> {
        let reader = self.open(segment)?.filter(|_| segment > self.range.start.segment);
        let Some((mut reader, salt)) = reader else { return Ok(0) };
        let Some((_, opening)) = reader.batch(0, salt)? else { return Err(reader.damaged(0)) };
        let mut index = QueueIndex::default();
        for record in record::split(opening) {
            index.apply(record, segment, 0);
        }
        Ok(count(index.log_metadata.last()))
    }

    /// A position at or before the entry `index`, found by a binary search of the segments.
    fn position_before(&self, index: u64) -> Result<LogPosition> {
        let oldest = self.segments.keys().next().copied().unwrap_or_default();
        let (mut low, mut high) = (self.range.start.segment.max(oldest), self.range.end.segment);
        while low < high {
            let middle = (low + high).div_ceil(2);
            if self.entries_before(middle)? <= index { low = middle } else { high = middle - 1 }
        }
        Ok(self.range.start.max(LogPosition::start_of(low)))
    }

    /// Goes through the entries from `at` on, and returns the position of the first at which `stop` is true.
    fn scan(
        &self,
        mut at: LogPosition,
        mut stop: impl FnMut(EntryHeader<'_>, &[u8]) -> bool,
    ) -> Result<Option<LogPosition>> {
        while let Some((mut reader, salt)) = self.open(at.segment)? {
            while let Some((parsed, body)) = reader.batch(at.offset, salt)? {
                if EntryHeader::split(body).is_some_and(|(entry, records)| stop(entry, records)) {
                    return Ok(Some(at));
                }
                at.offset += parsed.length();
            }
            at = LogPosition::start_of(at.segment + 1);
        }
        Ok(None)
    }

    /// Where the first entry at or after `index` starts.
    pub fn locate(&self, index: u64) -> Result<Option<LogPosition>> {
        self.scan(self.position_before(index)?, |entry, _| entry.id.index >= index)
    }

    /// Passes the entries in `range` to `take`, until they add up to about `bytes`. `bookmark` is where the last read
    /// stopped, and spares this one the search if it goes on from there.
    pub fn read(
        &self,
        range: Range<u64>,
        mut bytes: usize,
        bookmark: &mut Option<(u64, LogPosition)>,
        mut take: impl FnMut(EntryHeader<'_>, &[u8]),
    ) -> Result<()> {
        let mut start = None;
        if let Some((_, at)) = bookmark.filter(|&(index, at)| index == range.start && at >= self.range.start)
        {
            // The log may have been truncated since, so the bookmark counts only if that entry is still there.
            self.scan(at, |entry, _| {
                start = (entry.id.index == range.start).then_some(at);
                true
            })?;
        }
        let (start, mut next) = (start.map_or_else(|| self.position_before(range.start), Ok)?, range.start);
        let stopped = self.scan(start, |entry, records| {
            let is_done = entry.id.index >= range.end || bytes == 0;
            if !is_done && entry.id.index >= range.start {
                (next, bytes) = (entry.id.index + 1, bytes.saturating_sub(records.len()));
                take(entry, records);
            }
            is_done
        })?;
        *bookmark = stopped.map(|at| (next, at));
        Ok(())
    }
}
