//! Group commit: gathers the workers' batches into one write and one sync, and starts a new segment when one is full.
//!
//! A batch is first *staged*: copied to the write buffer and applied to the queue index. The index is then ahead of the
//! disk until the batch is written, which may have to wait for the commit before it, or for space.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use matip_common::time::Timestamp;
use matip_record::log::{LogResponse, RecordBatch};
use matip_record::{self as record, WorkerId};

use crate::disk::Disk;
use crate::format::{self, BatchHeader, HEADER_LEN, LogPosition, RETIRED, Salt};
use crate::queue_index::RecordLocation;
use crate::replica::{EntryHeader, Replica};
use crate::segments::{BatchReader, SegmentSet};
use crate::writer::{PendingWrite, SegmentWriter, WriteResult};
use crate::{QueueIndex, ReadPlan, Result};

/// Each header says which batches were synced before it. Until one says so of the last batch, damage to that batch
/// looks like a torn write. So if no batch follows within this time, an empty one is written: the *commit marker*.
pub const COMMIT_MARKER_DELAY: Duration = Duration::from_millis(100);

pub struct Appender {
    pub disk: Arc<dyn Disk>,
    pub index: QueueIndex,
    pub segments: SegmentSet,
    writer: SegmentWriter,
    /// No earlier segment holds anything undelivered.
    oldest_needed: u32,
    /// The batches that are not staged yet.
    pub queued: VecDeque<RecordBatch>,
    /// Undelivered records that retention has read from the oldest segment, to be written again.
    pub carried: BytesMut,
    /// The batches that are staged and not synced. So many of the first are in the sealed commit.
    staged: VecDeque<RecordBatch>,
    sealed_batches: usize,
    /// The sealed commit, if the disk had no space for it.
    refused: Option<PendingWrite>,
    pub needs_commit_marker: bool,
    /// Whether the newest segment holds more than its opening batch and commit markers.
    pub segment_has_records: bool,
    /// The bytes that recovery read or that were committed since. It tells when a checkpoint pays.
    pub bytes_to_replay: u64,
}

impl Appender {
    pub fn new(mut index: QueueIndex, segments: SegmentSet, writer: SegmentWriter) -> Appender {
        // A checkpoint does not say which segments hold finished messages, so assume that all do.
        index.note_finished_in(segments.newest().number);
        Appender {
            oldest_needed: segments.oldest().number,
            disk: writer.disk.clone(),
            index,
            segments,
            writer,
            queued: VecDeque::new(),
            carried: BytesMut::new(),
            staged: VecDeque::new(),
            sealed_batches: 0,
            refused: None,
            needs_commit_marker: false,
            segment_has_records: true,
            bytes_to_replay: 0,
        }
    }

    /// Queues records of the journal's own, of which no worker needs to hear.
    pub fn append_own(&mut self, records: BytesMut) {
        self.queued.push_back(RecordBatch { author: WorkerId(0), readers: 0, records, index: None });
    }

    /// Queues a record of every link, with its queues' positions.
    pub fn append_link_records(&mut self) {
        self.append_own(self.index.link_records()[..].into());
    }

    /// Stages the carried records and then the queued batches, as far as they fit the segment and the disk.
    pub fn stage(&mut self, mut replica: Option<&mut Replica>, now: Timestamp) {
        while let Some(length) = record::length(&self.carried).filter(|&length| self.fits_segment(length)) {
            let record = &mut self.carried[..length];
            if self.index.prepare_to_carry(record) {
                self.writer.stage(record, &mut self.index);
            }
            self.carried.advance(length);
        }
        while self.stage_batch(replica.as_deref_mut(), now) {}
    }

    /// Stages the first queued batch. Returns false if there is none, or it does not fit.
    pub fn stage_batch(&mut self, replica: Option<&mut Replica>, now: Timestamp) -> bool {
        let fits = self.next_batch_length().is_some_and(|length| self.fits_segment(length));
        let Some(mut batch) = self.queued.pop_front_if(|_| fits) else { return false };
        // A Raft entry gets a batch header of its own, so that the log can be truncated there.
        if let Some(replica) = replica
            && let Some((entry, _)) = EntryHeader::split(&batch.records)
        {
            let offset = self.writer.begin_batch(&self.index, now);
            replica.entry_staged(entry.id.index, LogPosition { offset, ..self.end() });
        }
        self.writer.stage(&mut batch.records, &mut self.index);
        self.staged.push_back(batch);
        true
    }

    /// What is to be written next, if anything is. Its result must be passed to [`Appender::finish_write`].
    pub fn next_write(&mut self, now: Timestamp) -> Option<PendingWrite> {
        if self.lacks_space() {
            return self.refused.take();
        }
        let marker_due = self.needs_commit_marker && now.since(self.writer.last.time) >= COMMIT_MARKER_DELAY;
        // Retention removes a segment only once a header on disk says that it is not needed.
        let frees_segment = self.advance_oldest_needed() > self.writer.last.oldest_needed;
        (!self.is_written() || marker_due || frees_segment).then(|| self.seal(now))
    }

    /// Seals what is staged, even if that is only a header.
    pub fn seal(&mut self, now: Timestamp) -> PendingWrite {
        self.sealed_batches = self.staged.len();
        self.writer.seal(&self.index, self.oldest_needed, now)
    }

    /// Responds to the workers whose batches are synced now. Returns false if the disk had no space.
    pub fn finish_write(
        &mut self,
        result: WriteResult,
        mut respond: impl FnMut(WorkerId, LogResponse),
    ) -> bool {
        let length = match result {
            WriteResult::Synced(write) => self.writer.note_synced(write),
            WriteResult::NoSpace(write) => {
                self.refused = Some(write);
                return false;
            }
        };
        self.segments.add_used(length);
        self.bytes_to_replay += length;
        self.needs_commit_marker = length > HEADER_LEN as u64;
        self.segment_has_records |= self.needs_commit_marker;
        self.staged.drain(..self.sealed_batches).for_each(|batch| batch.commit(&mut respond));
        true
    }

    /// Whether all that is staged is on disk. Otherwise nothing may be read by the locations in the index.
    pub fn is_written(&self) -> bool {
        self.writer.unsynced() == HEADER_LEN as u64
    }

    /// Whether a commit waits for space on the disk.
    pub fn lacks_space(&self) -> bool {
        self.refused.is_some()
    }

    fn advance_oldest_needed(&mut self) -> u32 {
        while self.oldest_needed < self.end().segment && self.index.live_bytes_in(self.oldest_needed) == 0 {
            self.oldest_needed += 1;
        }
        self.oldest_needed
    }

    /// Room for three headers is always kept: one for the batch, if it is a Raft entry, and two for the empty batches
    /// that may follow. A record that is too long for any segment fits an empty one, which then grows.
    fn fits_segment(&self, length: usize) -> bool {
        self.writer.unsynced() + (length + 3 * HEADER_LEN) as u64 <= self.segments.left_in_newest()
            || (!self.segment_has_records && self.is_written())
    }

    /// The length of the first queued batch, if the disk has room for it.
    fn next_batch_length(&self) -> Option<usize> {
        let length = self.queued.front()?.records.len();
        (self.writer.unsynced() + length as u64 <= self.segments.room_for_batches(&self.index))
            .then_some(length)
    }

    /// Whether the next thing to write does not fit the newest segment.
    pub fn is_segment_full(&self) -> bool {
        let next = record::length(&self.carried).or_else(|| self.next_batch_length());
        next.is_some_and(|length| !self.fits_segment(length))
    }

    /// Makes the kept file or a spare the newest segment. Returns false if there is no spare, or no space to write.
    pub fn start_segment(&mut self, now: Timestamp) -> Result<bool> {
        // Only the newest segment may have old bytes after its batches.
        if !self.writer.erase_stale(u64::MAX)? {
            return Ok(false);
        }
        let (number, oldest_needed) = (self.end().segment + 1, self.advance_oldest_needed());
        let (name, length, reused_as) = match self.segments.next_spare() {
            _ if self.segments.has_kept_file => (RETIRED.to_owned(), self.segments.segment_bytes, number),
            Some(spare) => (format::spare_name(spare.number), spare.length, 0),
            None => return Ok(false),
        };
        let last = self.writer.last.reused_as(reused_as);
        let mut writer = SegmentWriter::new(self.disk.clone(), name, number, last)?;
        let Some(used) = writer.begin(&mut self.index, oldest_needed, now)? else { return Ok(false) };
        if std::mem::take(&mut self.segments.has_kept_file) {
            writer.stale_end = length;
        } else {
            self.segments.take_spare();
        }
        self.segments.push(number, length, used);
        self.segments.set_opened(number, now);
        let before = std::mem::replace(&mut self.writer, writer);
        self.writer.reuse_buffers(before);
        (self.segment_has_records, self.needs_commit_marker) = (false, false);
        Ok(true)
    }

    /// Whether the newest segment has a reused file, and old bytes after its batches.
    pub fn has_stale_bytes(&self) -> bool {
        self.writer.stale_end > 0
    }

    /// Erases about so many of those bytes. No write may be under way.
    pub fn erase_stale(&mut self, bytes: u64) -> Result<()> {
        self.writer.erase_stale(bytes).map(drop)
    }

    pub fn has_pending(&self) -> bool {
        !self.queued.is_empty() || !self.is_written()
    }

    /// Whether a batch is queued that the disk has no room for.
    pub fn is_blocked(&self) -> bool {
        !self.queued.is_empty() && self.next_batch_length().is_none()
    }

    pub fn has_room(&self) -> bool {
        self.segments.has_room_for_messages(self.index.live_bytes()) && !self.lacks_space()
    }

    pub fn wants_spare(&self) -> bool {
        self.segments.wants_spare(self.index.live_bytes())
    }

    pub fn end(&self) -> LogPosition {
        LogPosition { segment: self.segments.newest().number, offset: self.segments.newest().used }
    }

    /// The header of the last batch that is synced.
    pub fn last_header(&self) -> BatchHeader {
        self.writer.last
    }

    pub fn salt(&self) -> Salt {
        self.writer.last.journal_salt()
    }

    pub fn read_header(&self, at: LogPosition) -> Result<Option<BatchHeader>> {
        let Some(segment) = self.segments.get(at.segment) else { return Ok(None) };
        BatchReader::segment(&*self.disk, segment.number, segment.length)?.header_at(at.offset)
    }

    pub fn plan_read(&self, locations: Vec<RecordLocation>) -> ReadPlan {
        ReadPlan::new(locations, self.salt()).pinning(&self.segments)
    }
}
