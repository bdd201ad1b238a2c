//! The server's files in the data directory, from its own side and from that of a command that looks for it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use matip_common::text;

/// Says where the server listens, for as long as it is locked.
const URL: &str = "admin.url";
pub const FIRST_TOKEN: &str = "admin.token";

/// A command holds the lock for an instant when it looks for a switch.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(5);
const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

pub struct Files {
    folder: PathBuf,
    _lock: File,
}

impl Files {
    pub fn claim(folder: &Path, url: &str) -> Result<Files> {
        let path = folder.join(URL);
        let cannot = || format!("cannot write {}", path.display());
        let mut file = private().write(true).open(&path).with_context(cannot)?;
        let is_locked =
            (0..LOCK_TRIES).any(|_| file.try_lock().inspect_err(|_| std::thread::sleep(LOCK_PAUSE)).is_ok());
        ensure!(is_locked, "another switch is using {}; give each its own `data_dir`", folder.display());
        // Written over the old one, for which even a full disk has room.
        let line = format!("{url}\n");
        file.write_all(line.as_bytes())
            .and_then(|()| file.set_len(line.len() as u64))
            .with_context(cannot)?;
        Ok(Files { folder: folder.into(), _lock: file })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// After a crash the file has its old content or the new.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let (path, draft) = (self.path(name), self.path(&format!("{name}.new")));
        let write = || {
            let mut file = private().write(true).truncate(true).open(&draft)?;
            file.write_all(content)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.sync()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Makes the names in the folder last.
    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }
}

/// Creates a file that only its owner can read.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

/// The URL of the switch that runs on a data directory. What a dead one has left is not believed, since another
/// program may have its port by now, and would be sent the token.
pub fn running_url(folder: &Path) -> Result<String> {
    let path = folder.join(URL);
    let not_running = || {
        anyhow!("no switch is running on the data directory {}; `matip serve` starts one", folder.display())
    };
    let file = match File::open(&path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(not_running()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!(
                "{} is private to the switch's user; be that user, or give --url and --token-file",
                folder.display()
            )
        }
        Err(error) => bail!("cannot read {}: {error}", path.display()),
    };
    match file.try_lock_shared() {
        Ok(()) => Err(not_running()),
        Err(TryLockError::WouldBlock) => Ok(io::read_to_string(file)?.trim().into()),
        Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
    }
}

/// The port of the last switch that ran on a data directory.
pub fn last_port(folder: &Path) -> Option<u16> {
    fs::read_to_string(folder.join(URL)).ok()?.trim().rsplit_once(':')?.1.parse().ok()
}

/// A file that holds one token, however an editor has saved it.
pub fn read_token(path: &Path) -> Result<String> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    let read =
        File::open(path).and_then(|file| file.take(4 * *TOKEN_BYTES.end() as u64).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {shown}"))?;
    let bytes = text::to_plain(bytes).with_context(|| format!("cannot read {shown}"))?;
    let token = String::from_utf8_lossy(&bytes).trim().to_owned();
    ensure!(
        TOKEN_BYTES.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{shown} should hold a token and nothing else: one word of {} to {} ASCII characters",
        TOKEN_BYTES.start(),
        TOKEN_BYTES.end()
    );
    Ok(token)
}
