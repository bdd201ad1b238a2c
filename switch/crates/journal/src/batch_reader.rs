//! Reads the batches of one file, and searches what is not one.

use std::ops::Range;

use super::disk::{AlignedBuffer, BLOCK, Disk, Window};
use super::error::{During, Error, Result};
use super::format::{HEADER_LEN, MAGIC, NoFrame, ParsedHeader, Salt};

const READ_BYTES: u64 = 4 << 20;

pub struct BatchReader<'a> {
    disk: &'a dyn Disk,
    pub name: String,
    length: u64,
    window: Window,
}

impl<'a> BatchReader<'a> {
    pub fn open(disk: &'a dyn Disk, name: String, length: u64) -> Result<BatchReader<'a>> {
        let window = Window::new(disk.open(&name).during("open", disk, &name)?);
        Ok(BatchReader { disk, name, length, window })
    }

    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let ahead = (range.start + READ_BYTES).min(self.length);
        let length = range.end.min(self.length).saturating_sub(range.start) as usize;
        self.window.get(range.start, length, ahead).during("read", self.disk, &self.name)
    }

    /// The header of the file's first batch, at the cost of one block.
    pub fn opening(&mut self) -> Result<Option<ParsedHeader>> {
        self.header_at(0)
    }

    pub fn header_at(&mut self, offset: u64) -> Result<Option<ParsedHeader>> {
        match ParsedHeader::parse(
            self.window.get(offset, HEADER_LEN, 0).during("read", self.disk, &self.name)?,
        ) {
            Ok(frame) => Ok(Some(frame)),
            Err(NoFrame::Damaged) => Ok(None),
            Err(NoFrame::Version(found)) => Err(Error::Version { path: self.disk.path(&self.name), found }),
        }
    }

    /// The batch at `offset`, if it is intact.
    pub fn batch(&mut self, offset: u64, salt: Salt) -> Result<Option<(ParsedHeader, &[u8])>> {
        let frame = ParsedHeader::parse(self.bytes(offset..offset + HEADER_LEN as u64)?);
        let Some(frame) = frame.ok().filter(|frame| frame.header.salt == salt) else { return Ok(None) };
        let body = self.bytes(offset + HEADER_LEN as u64..offset + frame.length())?;
        Ok(frame.matches_body(body).then_some((frame, body)))
    }

    /// The first intact header at or after `offset` that is `wanted`, and where it is.
    pub fn find(
        &mut self,
        mut offset: u64,
        wanted: impl Fn(&ParsedHeader) -> bool,
    ) -> Result<Option<(u64, ParsedHeader)>> {
        while offset < self.length {
            let bytes = self.bytes(offset..offset + READ_BYTES + HEADER_LEN as u64)?;
            let frame_at = |at: usize| {
                Some((offset + at as u64, ParsedHeader::parse(&bytes[at..]).ok().filter(&wanted)?))
            };
            if let Some(found) = memchr::memmem::find_iter(bytes, MAGIC).find_map(frame_at) {
                return Ok(Some(found));
            }
            offset += READ_BYTES;
        }
        Ok(None)
    }

    /// Where the last byte that is not zero ends, looking from `offset` on.
    pub fn written_end(&mut self, offset: u64) -> Result<u64> {
        let mut end = offset;
        for start in (offset..self.length).step_by(READ_BYTES as usize) {
            for (bytes, at) in
                self.bytes(start..start + READ_BYTES)?.chunks(BLOCK).zip((start..).step_by(BLOCK))
            {
                if *bytes != [0; BLOCK][..bytes.len()] {
                    end = at + bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1);
                }
            }
        }
        Ok(end)
    }

    /// Copies `range` to a file of its own, and returns that file's name.
    pub fn save_aside(&mut self, range: Range<u64>, suffix: &str) -> Result<String> {
        let mut copy = AlignedBuffer::default();
        copy.extend(self.bytes(range.clone())?);
        let name = format!("{}.{}.{:08x}.{suffix}", self.name, range.start, crc32fast::hash(&copy));
        let mut save = || {
            let file = self.disk.open(&name)?;
            copy.write(&*file, 0).and_then(|()| file.sync()).and_then(|()| self.disk.sync())
        };
        save().during("write", self.disk, &name)?;
        Ok(name)
    }

    /// Replaces the bytes at `offset`, on stable storage.
    pub fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let start = offset - offset % BLOCK as u64;
        let end = (offset + bytes.len() as u64).next_multiple_of(BLOCK as u64);
        let mut blocks = AlignedBuffer::default();
        blocks.extend(self.bytes(start..end)?);
        blocks.resize((end - start) as usize);
        blocks[(offset - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        let file = self.disk.open(&self.name).during("open", self.disk, &self.name)?;
        file.write_at(&blocks, start).and_then(|()| file.sync()).during("write", self.disk, &self.name)?;
        (self.window, self.length) = (Window::new(file), self.length.max(end));
        Ok(())
    }

    pub fn damaged(&self, offset: u64) -> Error {
        Error::Damaged { path: self.disk.path(&self.name), offset }
    }
}
