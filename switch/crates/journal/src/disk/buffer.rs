//! Buffers that turn reads and writes of any range into ones of whole, aligned blocks.

use std::io;
use std::ops::{Deref, DerefMut, Range};

use super::{BLOCK, File};

/// Zeros are written in pieces this small, so that a commit never waits long behind one.
const ZEROS_BYTES: u64 = 256 << 10;

/// A growable buffer whose bytes start on a block boundary in memory.
#[derive(Default)]
pub struct AlignedBuffer {
    bytes: Vec<u8>,
    start: usize,
}

impl AlignedBuffer {
    fn reserve(&mut self, length: usize) {
        if self.start + length > self.bytes.capacity() {
            let mut bytes = Vec::<u8>::with_capacity(length.max(2 * self.len()) + BLOCK);
            let start = bytes.as_ptr().align_offset(BLOCK);
            bytes.resize(start, 0);
            bytes.extend_from_slice(self);
            *self = AlignedBuffer { bytes, start };
        }
    }

    /// Shrinks the buffer, or extends it with zeros.
    pub fn resize(&mut self, length: usize) {
        self.reserve(length);
        self.bytes.resize(self.start + length, 0);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(self.len() + bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes the whole buffer at `offset`, padded with zeros to a whole block.
    pub fn write(&mut self, file: &dyn File, offset: u64) -> io::Result<()> {
        let length = self.len();
        self.extend(&[0; BLOCK][..length.next_multiple_of(BLOCK) - length]);
        let written = file.write_at(self, offset);
        self.resize(length);
        written
    }

    pub fn write_and_sync(&mut self, file: &dyn File, offset: u64) -> io::Result<()> {
        self.write(file, offset).and_then(|()| file.sync())
    }

    /// Drops the whole blocks, and returns their length. A partial last block stays.
    pub fn keep_tail(&mut self) -> usize {
        let whole = self.len() / BLOCK * BLOCK;
        self.bytes.drain(self.start..self.start + whole);
        whole
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

/// Fills a range of whole blocks with zeros.
pub fn write_zeros(file: &dyn File, range: Range<u64>) -> io::Result<()> {
    let mut zeros = AlignedBuffer::default();
    range.clone().step_by(ZEROS_BYTES as usize).try_for_each(|offset| {
        zeros.resize(ZEROS_BYTES.min(range.end - offset) as usize);
        zeros.write(file, offset)
    })
}

/// A file with a cache of the blocks that were read last.
pub struct BufferedFile {
    file: Box<dyn File>,
    blocks: AlignedBuffer,
    start: u64,
    filled: usize,
}

impl BufferedFile {
    pub fn new(file: Box<dyn File>) -> BufferedFile {
        BufferedFile { file, blocks: AlignedBuffer::default(), start: 0, filled: 0 }
    }

    /// The `length` bytes at `offset`, or as many as the file has. If it has to read, it reads on to `read_ahead`.
    pub fn get(&mut self, offset: u64, length: usize, read_ahead: u64) -> io::Result<&[u8]> {
        let end = offset + length as u64;
        if offset < self.start || end > self.start + self.filled as u64 {
            // The cache is emptied first, in case the read fails.
            (self.start, self.filled) = (offset - offset % BLOCK as u64, 0);
            let wanted = ((end.max(read_ahead) - self.start) as usize).next_multiple_of(BLOCK);
            self.blocks.resize(wanted.max(self.blocks.len()));
            self.filled = self.file.read_at(&mut self.blocks[..wanted], self.start)?;
        }
        let within = |at: u64| ((at - self.start) as usize).min(self.filled);
        Ok(&self.blocks[within(offset)..within(end)])
    }
}
