//! The few operations that the journal needs from a disk, as traits, so that the simulator can stand in for one.

mod buffer;
pub(crate) mod descriptors;
mod directory;
pub mod identity;

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use self::buffer::{AlignedBuffer, BufferedFile, write_zeros};
pub use self::directory::Directory;
pub(crate) use self::directory::OpenFile;

/// Every read and write starts and ends at a multiple of this, in the file and in memory, as `O_DIRECT` requires.
pub const BLOCK: usize = 4096;

/// One directory. Nothing is durable until it is synced: contents by [`File::sync`], and names by [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// The name and length of each file.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Opens a file, and creates it if it does not exist.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    /// The path by which error messages name a file.
    fn path(&self, name: &str) -> PathBuf;
    /// The real folder, in which the archive and the identity keep their files. A simulated disk has none.
    fn folder(&self) -> Option<&Path> {
        None
    }
}

pub trait File: Send + Sync {
    /// Returns how many bytes were read, which is fewer than asked for only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()>;
    /// Reserves the space for `length` bytes, or fails at once. Returns false if the file system cannot reserve space.
    fn allocate(&self, length: u64) -> io::Result<bool>;
    fn sync(&self) -> io::Result<()>;
}

/// The bytes of a file system, without those that it reserves for root.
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

/// Creates an empty file that only its owner can read.
pub(crate) fn create_private(path: &Path) -> io::Result<fs::File> {
    fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
