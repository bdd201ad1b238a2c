//! A directory of numbered messages, from which other programs take the files as they appear.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The file that holds the last number used, since the messages may have been taken away. Its lock lets several commands
/// share the directory.
const COUNTER: &str = ".last";
/// The name of a message's file until it is whole.
const UNFINISHED: &str = ".part";

pub struct Folder {
    pub path: PathBuf,
    last: u64,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.split('.').next()?.parse::<u32>().ok();
        let last = fs::read_dir(path)?.flatten().filter_map(number).max().unwrap_or(0);
        Ok(Self { path: path.into(), last: last.into() })
    }

    /// Returns once the message is on stable storage, under a number that no other has had.
    pub fn save(&mut self, message: &[u8], possible_duplicate: bool) -> io::Result<PathBuf> {
        let counter = private().read(true).create(true).open(self.path.join(COUNTER))?;
        counter.lock()?;
        self.last = self.last.max(read_number(&counter)?);
        let path = loop {
            self.last = self.last.checked_add(1).ok_or_else(no_number)?;
            let names = ["", ".pdm"].map(|mark| self.path.join(format!("{:06}{mark}.tty", self.last)));
            if names.iter().all(|name| name.symlink_metadata().is_err()) {
                break names[usize::from(possible_duplicate)].clone();
            }
        };
        // The number has a fixed width, so that one write replaces all of it.
        counter.write_all_at(format!("{:20}\n", self.last).as_bytes(), 0)?;
        counter.sync_data()?;

        let unfinished = self.path.join(UNFINISHED);
        // A file that a crash left under this name was never acknowledged, so the peer still has the message.
        let _ = fs::remove_file(&unfinished);
        let mut file = private().create_new(true).open(&unfinished)?;
        let saved = file.write_all(message).and_then(|()| file.sync_all());
        let saved = saved.and_then(|()| fs::rename(&unfinished, &path));
        saved.inspect_err(|_| _ = fs::remove_file(&unfinished))?;
        File::open(&self.path)?.sync_all()?;
        Ok(path)
    }
}

fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

fn read_number(counter: &File) -> io::Result<u64> {
    let text = io::read_to_string(counter.take(64)).map_err(|_| no_number())?;
    if text.trim().is_empty() { Ok(0) } else { text.trim().parse().map_err(|_| no_number()) }
}

fn no_number() -> io::Error {
    io::Error::other(format!("{COUNTER} does not hold the number of the last message"))
}
