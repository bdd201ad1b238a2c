//! The data directory on a real file system: private to its owner, and locked against a second process.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{Advice, FallocateFlags, OFlags};
use rustix::io::Errno;

use super::descriptors;
use super::descriptors::Refill;
use super::disk::{Disk, File, Space};

/// A process that was just killed keeps its lock until the kernel has cleared it away.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Directory {
    path: PathBuf,
    /// The lock is on the directory itself, so there is no lock file to remove by mistake.
    handle: fs::File,
}

impl Directory {
    /// Makes the directory if there is none.
    pub fn create(path: &Path) -> Result<Directory> {
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // A new folder's name is stable only once its parent is synced.
            fs::canonicalize(path)?
                .ancestors()
                .skip(1)
                .take(missing)
                .try_for_each(|up| fs::File::open(up)?.sync_all())
        };
        make()
            .with_context(|| format!("cannot make the data directory {}; set `data_dir`", path.display()))?;
        Directory::open(path)
    }

    pub fn open(path: &Path) -> Result<Directory> {
        let handle = fs::File::open(path)
            .with_context(|| format!("cannot open the data directory {}", path.display()))?;
        descriptors::refill()
            .context("too few file descriptors for the journal; raise the limit on open files")?;
        let start = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(Directory { path: path.to_owned(), handle }),
                Err(TryLockError::Error(error)) => {
                    bail!("cannot lock the data directory {}: {error}", path.display())
                }
                Err(_) if start.elapsed() < LOCK_PATIENCE => std::thread::sleep(Duration::from_millis(20)),
                Err(_) => bail!(
                    "the data directory {} is locked: another process is using it; stop that one, or set another `data_dir`",
                    path.display()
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
        descriptors::with_one(|| fs::read_dir(&self.path))?.map(entry).filter(is_there).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let file = descriptors::with_one(|| options.open(self.path(name)))?;
        // Past the page cache a commit is quicker, and the archive crowds nothing out. Not every file system can.
        if rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_err() {
            // After a failed sync the cache may hold what the disk does not, and recovery must not trust it.
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        Ok(Box::new(Opened { file, _refill: Refill }))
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

/// Its descriptor goes back to the reserve, if that lacks one.
struct Opened {
    file: fs::File,
    _refill: Refill,
}

impl File for Opened {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        File::read_at(&self.file, buffer, offset)
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        File::write_at(&self.file, buffer, offset)
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        self.file.allocate(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        // A read that ends within a block has met the end of the file.
        while filled < buffer.len() && filled % super::disk::BLOCK == 0 {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(buffer, offset)
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(self, FallocateFlags::empty(), 0, length)) {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
