//! The little that the journal asks of a disk, so that the simulator can stand in for one.

use std::io;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

/// Every read and write starts and ends at a multiple of this, in the file and in memory.
pub const BLOCK: usize = 4096;

/// One directory. Nothing is stable until it is synced: contents by [`File::sync`], names by [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// Each file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Makes the file if there is none.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    /// For messages.
    fn path(&self, name: &str) -> PathBuf;
    /// Where the archive reads the segments and keeps its own files. A stand-in has no archive.
    fn folder(&self) -> Option<&Path> {
        None
    }
}

/// The bytes of a file system, without those that it keeps for root.
#[derive(Clone, Copy, Default)]
pub struct Space {
    pub size: u64,
    pub free: u64,
}

impl From<rustix::fs::StatVfs> for Space {
    fn from(status: rustix::fs::StatVfs) -> Space {
        let blocks = status.f_blocks.saturating_sub(status.f_bfree).saturating_add(status.f_bavail);
        let [size, free] = [blocks, status.f_bavail].map(|blocks| blocks.saturating_mul(status.f_frsize));
        Space { size, free }
    }
}

pub trait File: Send {
    /// Returns how much was read, which is less than asked for only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()>;
    /// Claims the space for `length` bytes, or fails at once. False if the file system cannot do that.
    fn allocate(&self, length: u64) -> io::Result<bool>;
    fn sync(&self) -> io::Result<()>;
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Bytes that start on a block boundary in memory.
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

    /// New bytes are zero.
    pub fn resize(&mut self, length: usize) {
        self.reserve(length);
        self.bytes.resize(self.start + length, 0);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(self.len() + bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes all of it at `offset`, filled up to a whole block with zeros.
    pub fn write(&mut self, file: &dyn File, offset: u64) -> io::Result<()> {
        let length = self.len();
        self.resize(length.next_multiple_of(BLOCK));
        let written = file.write_at(self, offset);
        self.resize(length);
        written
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

/// A view of any range of a file, read in whole blocks.
pub struct Window {
    file: Box<dyn File>,
    blocks: AlignedBuffer,
    start: u64,
    filled: usize,
}

impl Window {
    pub fn new(file: Box<dyn File>) -> Window {
        Window { file, blocks: AlignedBuffer::default(), start: 0, filled: 0 }
    }

    /// The `length` bytes at `offset`, or as many as the file has. If it has to read, it reads up to `ahead`.
    pub fn get(&mut self, offset: u64, length: usize, ahead: u64) -> io::Result<&[u8]> {
        let end = offset + length as u64;
        if offset < self.start || end > self.start + self.filled as u64 {
            self.start = offset - offset % BLOCK as u64;
            let wanted = ((end.max(ahead) - self.start) as usize).next_multiple_of(BLOCK);
            self.blocks.resize(wanted.max(self.blocks.len()));
            self.filled = 0;
            self.filled = self.file.read_at(&mut self.blocks[..wanted], self.start)?;
        }
        let within = |at: u64| ((at - self.start) as usize).min(self.filled);
        Ok(&self.blocks[within(offset)..within(end)])
    }
}
