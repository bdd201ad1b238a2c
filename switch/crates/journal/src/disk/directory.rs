//! The data directory on a real file system: private to its owner, and locked against a second process.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{Advice, FallocateFlags, OFlags, fallocate};
use rustix::io::Errno;

use super::descriptors::{self, Refill};
use super::{BLOCK, Disk, File, Space};

/// How long to wait for the lock. A process that was just killed keeps it until the kernel has cleaned up.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Directory {
    path: PathBuf,
    /// The lock is on the directory itself, so there is no lock file to remove by mistake.
    handle: fs::File,
}

impl Directory {
    /// Opens the directory, and creates it first if it does not exist.
    pub fn create(path: &Path) -> Result<Directory> {
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // A new folder's name is durable only once its parent is synced.
            let path = fs::canonicalize(path)?;
            path.ancestors().skip(1).take(missing).try_for_each(|up| fs::File::open(up)?.sync_all())
        };
        make()
            .with_context(|| format!("cannot make the data directory {}; set `data_dir`", path.display()))?;
        Directory::open(path)
    }

    pub fn open(path: &Path) -> Result<Directory> {
        let shown = path.display();
        let handle =
            fs::File::open(path).with_context(|| format!("cannot open the data directory {shown}"))?;
        descriptors::refill()
            .context("too few file descriptors for the journal; raise the limit on open files")?;
        let start = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(Directory { path: path.to_owned(), handle }),
                Err(TryLockError::Error(error)) => bail!("cannot lock the data directory {shown}: {error}"),
                Err(_) if start.elapsed() < LOCK_TIMEOUT => std::thread::sleep(Duration::from_millis(20)),
                Err(_) => bail!(
                    "the data directory {shown} is locked: another process is using it; stop that one, or set another `data_dir`"
                ),
            }
        }
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        // Another thread may remove or rename a file meanwhile.
        let is_there =
            |entry: &io::Result<_>| !entry.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        let _refill = Refill;
        descriptors::with_reserve(|| fs::read_dir(&self.path))?.map(entry).filter(is_there).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let file = descriptors::with_reserve(|| options.open(self.path(name)))?;
        // Bypassing the page cache makes a commit quicker, and keeps the archive from crowding out other data. Not
        // every file system allows it.
        if rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_err() {
            // After a failed sync the cache may hold what the disk does not, and recovery must not trust it.
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        Ok(Box::new(OpenFile { file, _refill: Some(Refill) }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        Ok(rustix::fs::fstatvfs(&self.handle)?.into())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

pub(crate) struct OpenFile {
    file: fs::File,
    /// Is dropped after the file, so that the file's descriptor goes back to the reserve if that lacks one.
    _refill: Option<Refill>,
}

impl From<fs::File> for OpenFile {
    fn from(file: fs::File) -> OpenFile {
        OpenFile { file, _refill: None }
    }
}

impl File for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        // A read that ends within a block has met the end of the file.
        while filled < buffer.len() && filled % BLOCK == 0 {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(buffer, offset)
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        match rustix::io::retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), 0, length)) {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
