//! Group commit: gathers the workers' batches into one write and one sync, and starts a new segment when one is full.
//!
//! A batch is first *staged*: copied to the write buffer and applied to the queue index. If the write then finds no
//! space, the index is ahead of the disk until a retry succeeds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use matip_common::time::Timestamp;
use matip_record::log::{LogResponse, RecordBatch};
use matip_record::{self as record, WorkerId};

use crate::disk::Disk;
use crate::format::{self, BatchHeader, HEADER_LEN, LogPosition};
use crate::queue_index::RecordLocation;
use crate::replica::{EntryHeader, Replica};
use crate::segments::{BatchReader, SegmentSet};
use crate::writer::SegmentWriter;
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
    /// The batches of the commit that is being written.
    staged: Vec<RecordBatch>,
    /// False while staged records wait for space. Nothing may then be read by the locations in the index.
    pub is_written: bool,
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
            staged: Vec::new(),
            is_written: true,
            needs_commit_marker: false,
            segment_has_records: true,
            bytes_to_replay: 0,
        }
    }

    /// Queues records of the journal's own, of which no worker needs to hear.
    pub fn append_own(&mut self, records: BytesMut) {
        self.queued.push_back(RecordBatch { author: WorkerId(0), readers: 0, records });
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
        while self.next_batch_length().is_some_and(|length| self.fits_segment(length))
            && let Some(mut batch) = self.queued.pop_front()
        {
            // A Raft entry gets a batch header of its own, so that the log can be truncated there.
            if let Some(replica) = &mut replica
                && let Some((entry, _)) = EntryHeader::split(&batch.records)
            {
                let offset = self.writer.begin_batch(&self.index, now);
                replica.entry_staged(entry.id.index, LogPosition { offset, ..self.end() });
            }
            self.writer.stage(&mut batch.records, &mut self.index);
            self.staged.push(batch);
        }
    }

    /// Writes and syncs what is staged, and then responds to the workers. Returns whether it wrote anything.
    pub fn commit(&mut self, now: Timestamp, mut respond: impl FnMut(WorkerId, LogResponse)) -> Result<bool> {
        let has_records = self.writer.staged() > HEADER_LEN as u64;
        let marker_due = self.needs_commit_marker && now.since(self.writer.last.time) >= COMMIT_MARKER_DELAY;
        // Retention removes a segment only once a header on disk says that it is not needed.
        let frees_segment = self.advance_oldest_needed() > self.writer.last.oldest_needed;
        if !(has_records || marker_due || frees_segment) || !self.write(now)? {
            return Ok(false);
        }
        self.needs_commit_marker = has_records;
        self.segment_has_records |= has_records;
        self.staged.drain(..).for_each(|batch| batch.commit(&mut respond));
        Ok(true)
    }

    /// Writes and syncs what is staged, even if that is only a header. Returns false if the disk has no space.
    pub fn write(&mut self, now: Timestamp) -> Result<bool> {
        let written = self.writer.commit(&self.index, self.oldest_needed, now)?;
        self.segments.add_used(written.unwrap_or(0));
        self.bytes_to_replay += written.unwrap_or(0);
        self.is_written = written.is_some();
        Ok(self.is_written)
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
        let staged = self.writer.staged();
        staged + (length + 3 * HEADER_LEN) as u64 <= self.segments.left_in_newest()
            || (!self.segment_has_records && staged == HEADER_LEN as u64)
    }

    /// The length of the first queued batch, if the disk has room for it.
    fn next_batch_length(&self) -> Option<usize> {
        let length = self.queued.front()?.records.len();
        (self.writer.staged() + length as u64 <= self.segments.room_for_batches(&self.index))
            .then_some(length)
    }

    /// Whether the next thing to write does not fit the newest segment.
    pub fn is_segment_full(&self) -> bool {
        let next = record::length(&self.carried).or_else(|| self.next_batch_length());
        next.is_some_and(|length| !self.fits_segment(length))
    }

    /// Makes a spare the newest segment. Returns false if there is no spare, or no space to write to it.
    pub fn start_segment(&mut self, now: Timestamp) -> Result<bool> {
        let spare = if self.segments.spare_bytes > 0 { self.segments.take_spare() } else { None };
        let Some(spare) = spare else { return Ok(false) };
        let (number, oldest_needed) = (self.end().segment + 1, self.advance_oldest_needed());
        let name = format::spare_name(spare.number);
        let mut writer = SegmentWriter::new(self.disk.clone(), name, number, self.writer.last)?;
        let Some(used) = writer.begin(&mut self.index, oldest_needed, now)? else {
            self.segments.add_spare(spare);
            return Ok(false);
        };
        self.segments.push(number, spare.length, used);
        self.segments.set_opened(number, now);
        (self.writer, self.segment_has_records, self.needs_commit_marker) = (writer, false, false);
        Ok(true)
    }

    pub fn has_pending(&self) -> bool {
        !self.queued.is_empty() || !self.is_written
    }

    /// Whether a batch is queued that the disk has no room for.
    pub fn is_blocked(&self) -> bool {
        !self.queued.is_empty() && self.next_batch_length().is_none()
    }

    pub fn has_room(&self) -> bool {
        self.segments.has_room_for_messages(self.index.live_bytes) && self.is_written
    }

    pub fn wants_spare(&self) -> bool {
        self.segments.wants_spare(self.index.live_bytes)
    }

    pub fn end(&self) -> LogPosition {
        LogPosition { segment: self.segments.newest().number, offset: self.segments.newest().used }
    }

    /// The header of the last batch that is synced.
    pub fn last_header(&self) -> BatchHeader {
        self.writer.last
    }

    pub fn read_header(&self, at: LogPosition) -> Result<Option<BatchHeader>> {
        let Some(segment) = self.segments.get(at.segment) else { return Ok(None) };
        BatchReader::segment(&*self.disk, segment.number, segment.length)?.header_at(at.offset)
    }

    pub fn plan_read(&self, locations: Vec<RecordLocation>) -> ReadPlan {
        ReadPlan::new(locations, self.writer.last.salt).pinning(&self.segments)
    }
}
