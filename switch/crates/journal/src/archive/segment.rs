//! Reads the records of a segment from any record on, passing over batch headers, zeros and damage.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use matip_record::Record;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::disk::Window;
use crate::format;
use crate::format::{HEADER_LEN, MAGIC, ParsedHeader, Salt};

/// No record is longer.
const READ_BYTES: u64 = 2 << 20;

pub struct Segment {
    pub folder: PathBuf,
    pub number: u32,
    pub salt: Salt,
    pub stamp: Stamp,
    path: PathBuf,
    window: Window,
}

/// What changes when a closed segment does, by a repair or a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub length: u64,
    modified: (i64, i64),
}

/// How a read went.
#[derive(Default)]
pub struct Passage {
    /// Where the last record ends.
    pub end: u64,
    pub damaged: bool,
    /// Retention took the segment, so the read stopped short.
    pub gone: bool,
}

impl Segment {
    /// `None` if it is gone.
    pub fn open(folder: &Path, number: u32, salt: Salt) -> Result<Option<Segment>> {
        let path = folder.join(format::segment_name(number));
        let (file, status) =
            match File::open(&path).and_then(|file| file.metadata().map(|status| (file, status))) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
            };
        // Cached pages would have to be dropped again by each commit. Not every file system can do without.
        let _ = rustix::fs::fcntl_setfl(&file, OFlags::DIRECT);
        let stamp = Stamp { length: status.len(), modified: (status.mtime(), status.mtime_nsec()) };
        let window = Window::new(Box::new(file));
        Ok(Some(Segment { folder: folder.to_owned(), number, salt, stamp, path, window }))
    }

    /// Opens it with the salt that its first intact header gives, since it is not known otherwise.
    pub fn open_alone(folder: &Path, number: u32) -> Result<Option<Segment>> {
        let Some(mut segment) = Segment::open(folder, number, Salt::default())? else { return Ok(None) };
        for length in [HEADER_LEN, READ_BYTES as usize] {
            let bytes = segment.window.get(0, length, 0);
            let bytes = bytes.with_context(|| format!("cannot read {}", segment.path.display()))?;
            let salt = headers(bytes).next().map(|(_, frame)| frame.header.salt);
            if let Some(salt) = salt {
                return Ok(Some(Segment { salt, ..segment }));
            }
        }
        anyhow::bail!("{} is damaged", segment.path.display())
    }

    pub fn is_gone(&self) -> bool {
        !self.path.exists()
    }

    pub fn warn_of_damage(&self) {
        let file = self.path.display();
        tracing::warn!(%file, "a segment is damaged, so searches and traffic counts lack part of it");
    }

    /// Visits each record of a known kind in `range`, with its offset. After damage it goes on at the next batch.
    pub fn read(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, Record<'_>)) -> Result<Passage> {
        let (mut passage, mut start) = (Passage { end: range.start, ..Passage::default() }, range.start);
        while start < range.end {
            let bytes = self.window.get(start, (range.end - start).min(READ_BYTES) as usize, 0);
            let bytes = bytes.with_context(|| format!("cannot read {}", self.path.display()))?;
            // A full disk makes the next segment out of the oldest, so this file may hold anything by now.
            if !self.path.exists() {
                return Ok(Passage { gone: true, damaged: false, ..passage });
            }
            let is_last = (bytes.len() as u64) < READ_BYTES || start + READ_BYTES == range.end;
            let mut rest = bytes;
            while !rest.is_empty() {
                let offset = start + (bytes.len() - rest.len()) as u64;
                let length = if ParsedHeader::parse(rest).is_ok() {
                    HEADER_LEN
                } else if let Some(record) = self.salt.record(rest) {
                    Record::parse(record).into_iter().for_each(|record| visit(offset, record));
                    passage.end = offset + record.len() as u64;
                    record.len()
                } else if !is_last && offset > start {
                    break;
                } else {
                    let next = headers(rest).find(|(_, frame)| frame.header.salt == self.salt);
                    let searched = if is_last { rest.len() } else { rest.len() - HEADER_LEN };
                    let length = next.map_or(searched, |(at, _)| at);
                    passage.damaged |= rest[..length].iter().fold(0, |bits, byte| bits | byte) != 0;
                    length
                };
                rest = &rest[length..];
            }
            if is_last {
                break;
            }
            start += (bytes.len() - rest.len()) as u64;
        }
        Ok(passage)
    }
}

fn headers(bytes: &[u8]) -> impl Iterator<Item = (usize, ParsedHeader)> {
    memchr::memmem::find_iter(bytes, MAGIC)
        .filter_map(|at| Some((at, ParsedHeader::parse(&bytes[at..]).ok()?)))
}
