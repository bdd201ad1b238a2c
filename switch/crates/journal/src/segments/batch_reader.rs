//! Reads the batches of one file. For recovery and repair, it also searches, copies and overwrites damaged ranges.

use std::ops::Range;

use crate::disk::{AlignedBuffer, BLOCK, BufferedFile, Disk};
use crate::format::{self, BatchHeader, HEADER_LEN, HeaderError, ParsedHeader, Salt};
use crate::{During, Error, Result};

const READ_BYTES: u64 = 4 << 20;

pub struct BatchReader<'a> {
    disk: &'a dyn Disk,
    pub name: String,
    length: u64,
    file: BufferedFile,
}

impl<'a> BatchReader<'a> {
    pub fn open(disk: &'a dyn Disk, name: String, length: u64) -> Result<BatchReader<'a>> {
        let file = BufferedFile::new(disk.open(&name).during("open", disk, &name)?);
        Ok(BatchReader { disk, name, length, file })
    }

    pub fn segment(disk: &'a dyn Disk, number: u32, length: u64) -> Result<BatchReader<'a>> {
        BatchReader::open(disk, format::segment_name(number), length)
    }

    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let read_ahead = (range.start + READ_BYTES).min(self.length);
        let length = range.end.min(self.length).saturating_sub(range.start) as usize;
        self.file.get(range.start, length, read_ahead).during("read", self.disk, &self.name)
    }

    /// The header at `offset`, if it is intact. It reads nothing ahead, and fails on an unknown format version.
    pub fn header_at(&mut self, offset: u64) -> Result<Option<BatchHeader>> {
        let bytes = self.file.get(offset, HEADER_LEN, 0).during("read", self.disk, &self.name)?;
        match ParsedHeader::parse(bytes) {
            Ok(parsed) => Ok(Some(parsed.header)),
            Err(HeaderError::Damaged) => Ok(None),
            Err(HeaderError::Version(found)) => {
                Err(Error::Version { path: self.disk.path(&self.name), found })
            }
        }
    }

    /// The header and body of the batch at `offset`, if both are intact.
    pub fn batch(&mut self, offset: u64, salt: Salt) -> Result<Option<(ParsedHeader, &[u8])>> {
        let parsed = ParsedHeader::parse(self.bytes(offset..offset + HEADER_LEN as u64)?);
        let Some(parsed) = parsed.ok().filter(|parsed| parsed.header.salt == salt) else { return Ok(None) };
        let body = self.bytes(offset + HEADER_LEN as u64..offset + parsed.length())?;
        Ok(parsed.matches_body(body).then_some((parsed, body)))
    }

    /// The first intact header at or after `from` that is `wanted`, with its offset.
    pub fn find(
        &mut self,
        from: u64,
        wanted: impl Fn(&BatchHeader) -> bool,
    ) -> Result<Option<(u64, BatchHeader)>> {
        for start in (from..self.length).step_by(READ_BYTES as usize) {
            let bytes = self.bytes(start..start + READ_BYTES + HEADER_LEN as u64)?;
            if let Some((at, header)) = format::find_headers(bytes).find(|(_, header)| wanted(header)) {
                return Ok(Some((start + at as u64, header)));
            }
        }
        Ok(None)
    }

    /// The offset after the last byte that is not zero, or `from` if only zeros follow it.
    pub fn written_end(&mut self, from: u64) -> Result<u64> {
        let mut end = from;
        for start in (from..self.length).step_by(READ_BYTES as usize) {
            let blocks = self.bytes(start..start + READ_BYTES)?.chunks(BLOCK).zip((start..).step_by(BLOCK));
            for (bytes, at) in blocks.filter(|(bytes, _)| **bytes != [0; BLOCK][..bytes.len()]) {
                end = at + bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1);
            }
        }
        Ok(end)
    }

    /// Whether anything shows that a commit was begun at `from`, in a reused file whose batches are like `own`: a byte
    /// in the rest of the block, which the commit before filled with zeros, or a later header.
    pub fn was_written_at(&mut self, from: u64, own: &BatchHeader) -> Result<bool> {
        let padding = self.bytes(from..from.next_multiple_of(BLOCK as u64))?;
        Ok(padding.iter().any(|&byte| byte != 0) || self.find(from, |it| it.salt == own.salt)?.is_some())
    }

    /// Like [`BatchReader::written_end`], but ends at the first header from a reused file's earlier life that comes after
    /// all headers like `own`.
    pub fn own_end(&mut self, mut from: u64, own: &BatchHeader) -> Result<u64> {
        if own.reused_as != 0 {
            while let Some((at, _)) = self.find(from, |it| it.salt == own.salt)? {
                from = at + HEADER_LEN as u64;
            }
            if let Some((at, _)) = self.find(from, |it| it.journal_salt() == own.journal_salt())? {
                return Ok(at);
            }
        }
        self.written_end(from)
    }

    /// Copies `range` to a file of its own, and returns that file's name.
    pub fn save_aside(&mut self, range: Range<u64>, suffix: &str) -> Result<String> {
        let mut copy = AlignedBuffer::default();
        copy.extend(self.bytes(range.clone())?);
        let name = format!("{}.{}.{:08x}.{suffix}", self.name, range.start, crc32fast::hash(&copy));
        let saved = self.disk.open(&name).and_then(|file| copy.write_and_sync(&*file, 0));
        saved.and_then(|()| self.disk.sync()).during("write", self.disk, &name).map(|()| name)
    }

    /// Replaces the bytes at `offset`, and syncs them.
    pub fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let start = offset - offset % BLOCK as u64;
        let end = (offset + bytes.len() as u64).next_multiple_of(BLOCK as u64);
        let mut blocks = AlignedBuffer::default();
        blocks.extend(self.bytes(start..end)?);
        blocks.resize((end - start) as usize);
        blocks[(offset - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        let file = self.disk.open(&self.name).during("open", self.disk, &self.name)?;
        blocks.write_and_sync(&*file, start).during("write", self.disk, &self.name)?;
        (self.file, self.length) = (BufferedFile::new(file), self.length.max(end));
        Ok(())
    }

    pub fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.overwrite(range.start, &vec![0; (range.end - range.start) as usize])
    }

    pub fn damaged(&self, offset: u64) -> Error {
        Error::Damaged { path: self.disk.path(&self.name), offset }
    }
}
