//! Appends batches to the newest segment, and applies each record to the queue index on the way.

use std::sync::Arc;

use matip_common::time::Timestamp;
use matip_record as record;

use crate::disk::{AlignedBuffer, BLOCK, Disk, File};
use crate::format::{self, BatchHeader, BatchKind, HEADER_LEN};
use crate::replica::RaftLogMetadata;
use crate::segments::BatchReader;
use crate::{During, QueueIndex, Result};

pub struct SegmentWriter {
    pub disk: Arc<dyn Disk>,
    file: Box<dyn File>,
    name: String,
    segment: u32,
    /// The file's bytes from `start` on: its last, partial block, and then the commit being built. The partial block is
    /// written again with the same bytes in it, which is safe on a disk that writes each sector whole or not at all.
    blocks: AlignedBuffer,
    start: u64,
    /// Where in `blocks` the commit being built starts, and where its last batch starts.
    commit_at: usize,
    batch_at: usize,
    /// How many batches of that commit come before its last.
    sealed: u64,
    /// The header of the last batch that is synced.
    pub last: BatchHeader,
}

impl SegmentWriter {
    /// Continues a segment after the batch `last`, which ends at the offset `end`.
    pub fn resume(
        disk: Arc<dyn Disk>,
        mut reader: BatchReader<'_>,
        segment: u32,
        end: u64,
        last: BatchHeader,
    ) -> Result<SegmentWriter> {
        let mut writer = SegmentWriter::new(disk, reader.name.clone(), segment, last)?;
        writer.start = end - end % BLOCK as u64;
        writer.blocks.extend(reader.bytes(writer.start..end)?);
        (writer.commit_at, writer.batch_at) = (writer.blocks.len(), writer.blocks.len());
        // After a kill, the bytes that were just read may be only in the page cache, so they are synced first.
        writer.file.sync().and_then(|()| writer.disk.sync()).during("sync", &*writer.disk, &writer.name)?;
        Ok(writer)
    }

    /// Starts on the empty file `name`, which is to become `segment`.
    pub fn new(disk: Arc<dyn Disk>, name: String, segment: u32, last: BatchHeader) -> Result<SegmentWriter> {
        let file = disk.open(&name).during("open", &*disk, &name)?;
        let (blocks, start, commit_at, batch_at, sealed) = Default::default();
        Ok(SegmentWriter { disk, file, name, segment, blocks, start, commit_at, batch_at, sealed, last })
    }

    /// Writes the opening batch, which repeats the state of the links, and only then gives the file its name as a
    /// segment. `oldest` is the oldest segment needed. Returns the batch's length, or `None` if the disk has no space.
    pub fn begin(&mut self, index: &mut QueueIndex, oldest: u32, now: Timestamp) -> Result<Option<u64>> {
        let mut records = index.link_records();
        if index.log_metadata != RaftLogMetadata::default() {
            index.log_metadata.write_record(&mut records);
        }
        self.stage(&mut records, index);
        let Some(length) = self.commit(index, oldest, now)? else { return Ok(None) };
        let name = format::segment_name(self.segment);
        let renamed = self.disk.rename(&self.name, &name).and_then(|()| self.disk.sync());
        renamed.during("create", &*self.disk, &name)?;
        self.name = name;
        Ok(Some(length))
    }

    /// The length of the commit being built, with its headers.
    pub fn staged(&self) -> u64 {
        (self.blocks.len().max(self.batch_at + HEADER_LEN) - self.commit_at) as u64
    }

    /// Starts a new batch within the same commit, and returns its offset.
    pub fn begin_batch(&mut self, index: &QueueIndex, time: Timestamp) -> u64 {
        if self.blocks.len() > self.batch_at + HEADER_LEN {
            self.write_header(index, self.last.oldest_needed, time);
            (self.batch_at, self.sealed) = (self.blocks.len(), self.sealed + 1);
        }
        self.start + self.batch_at as u64
    }

    fn write_header(&mut self, queue_index: &QueueIndex, oldest_needed: u32, time: Timestamp) -> BatchHeader {
        let (kind, synced, next_id) = (BatchKind::Records, self.last.index, queue_index.next_id);
        let index = synced + self.sealed + 1;
        let header = BatchHeader { kind, salt: self.last.salt, index, synced, time, next_id, oldest_needed };
        self.blocks.resize(self.commit_at + self.staged() as usize);
        header.write(&mut self.blocks[self.batch_at..]);
        header
    }

    /// Adds records to the batch, and fills in their positions and checksums in place.
    pub fn stage(&mut self, records: &mut [u8], queue_index: &mut QueueIndex) {
        self.blocks.resize(self.commit_at + self.staged() as usize);
        let (mut offset, mut rest) = (self.start + self.blocks.len() as u64, &mut *records);
        while let Some(record) = record::length(rest).and_then(|length| rest.split_off_mut(..length)) {
            queue_index.stamp(record, self.last.salt);
            queue_index.apply(record, self.segment, offset).expect("the switch reads its own records");
            offset += record.len() as u64;
        }
        self.blocks.extend(records);
    }

    /// Writes and syncs the commit, and returns its length. `None` means that the disk is full, and the call may be
    /// repeated. A failed sync is final: the kernel may have dropped the data, and would not report that twice.
    pub fn commit(&mut self, index: &QueueIndex, oldest_needed: u32, now: Timestamp) -> Result<Option<u64>> {
        let (length, header) = (self.staged(), self.write_header(index, oldest_needed, now));
        match self.blocks.write(&*self.file, self.start) {
            Err(error) if super::disk::is_full(&error) => return Ok(None),
            written => written.during("write", &*self.disk, &self.name)?,
        }
        self.file.sync().during("sync", &*self.disk, &self.name)?;
        self.start += self.blocks.keep_tail() as u64;
        (self.commit_at, self.batch_at) = (self.blocks.len(), self.blocks.len());
        (self.sealed, self.last) = (0, header);
        Ok(Some(length))
    }
}
