//! The counts of the segments that are gone, in numbered files of which only the last changes.
//!
//! That file is replaced whole, and names the last segment that it holds. So after a crash between the entry and the
//! removal, the segment is not entered again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{Minute, Page, Sheet, Tally};
use crate::archive::index::Index;
use crate::archive::parts::{Parts, Signature};
use crate::archive::segment::Segment;
use crate::archive::{index, numbered, parts};
use crate::{descriptors, disk};

const SIGNATURE: Signature = *b"MTJT\x01\x00";
const SUFFIX: &str = ".traffic";
const NEXT: &str = "traffic.new";
/// Holds space for the books, since a full disk is just when segments have to go.
const ROOM: &str = "traffic.room";

/// The first part of a file. Its sheet follows.
#[derive(Serialize, Deserialize)]
pub struct Head {
    /// Of the last segment entered.
    pub salt: u32,
    pub segment: u32,
    minutes: Range<Minute>,
}

struct Book {
    path: PathBuf,
    head: Head,
    parts: Parts,
}

fn path(folder: &Path, number: u32) -> PathBuf {
    folder.join(format!("{number:06}{SUFFIX}"))
}

fn damaged(path: &Path) -> anyhow::Error {
    anyhow!("{} is damaged; restore it, or move it away to get the other counts", path.display())
}

impl Book {
    fn open(folder: &Path, number: u32) -> Result<Book> {
        let path = path(folder, number);
        let parts = Parts::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        match parts.signature() {
            Some(SIGNATURE) => Ok(Book { head: parts.get(0).ok_or_else(|| damaged(&path))?, path, parts }),
            Some(other) if other[..4] == SIGNATURE[..4] => {
                bail!(
                    "{} has a format version that this release does not read; use a newer one",
                    path.display()
                )
            }
            _ => Err(damaged(&path)),
        }
    }

    fn sheet(&self) -> Result<Sheet> {
        self.parts.get(1).ok_or_else(|| damaged(&self.path))
    }
}

fn list(folder: &Path) -> Result<impl DoubleEndedIterator<Item = u32>> {
    Ok(numbered(folder, SUFFIX).with_context(|| format!("cannot list {}", folder.display()))?.into_iter())
}

/// Adds what the page asks for, and returns the head of the last file.
pub(super) fn read(folder: &Path, page: &mut Page<'_>) -> Result<Option<Head>> {
    let mut last = None;
    for number in list(folder)? {
        let book = Book::open(folder, number)?;
        if book.head.minutes.start < page.minutes.end && page.minutes.start < book.head.minutes.end {
            page.add(&book.sheet()?);
        }
        last = Some(book.head);
    }
    Ok(last)
}

/// A file is closed at half of this, so that the other half is there for one more segment's counts.
fn room_bytes(segment_bytes: u64) -> u64 {
    (segment_bytes / 32).clamp(16 << 10, 2 << 20)
}

pub fn keep_room(folder: &Path, segment_bytes: u64) -> io::Result<()> {
    let (path, bytes) = (folder.join(ROOM), room_bytes(segment_bytes));
    if path.metadata().is_ok_and(|room| room.len() >= bytes) {
        return Ok(());
    }
    disk::File::allocate(&parts::create(&path)?, bytes).map(drop)
}

/// Enters a closed segment, on stable storage, unless that was done before.
pub fn save_counts(folder: &Path, number: u32) -> Result<()> {
    let Some(mut segment) = Segment::open_alone(folder, number)? else { return Ok(()) };
    let (salt, room_bytes) = (segment.salt.0, room_bytes(segment.stamp.length));
    let last = list(folder)?.next_back().unwrap_or(0);
    // A file that cannot be read is left as it is.
    let book = match Book::open(folder, last) {
        Err(error) if error.downcast_ref().is_some_and(descriptors::is_exhausted) => return Err(error),
        book => book.ok(),
    };
    if book.as_ref().is_some_and(|book| book.head.salt == salt && book.head.segment >= number) {
        return Ok(());
    }
    let open = book.filter(|book| book.parts.length() < room_bytes / 2).and_then(|book| book.sheet().ok());
    let (file, mut sheet) = open.map_or((last + 1, Sheet::default()), |sheet| (last, sheet));
    count(&mut segment)?.rows().for_each(|(link, minute, counts)| sheet.add(link, minute, counts));

    let minutes = || sheet.rows().map(|(_, minute, _)| minute);
    let minutes = minutes().min().unwrap_or(0)..minutes().max().map_or(0, |last| last.saturating_add(1));
    let mut bytes = SIGNATURE.to_vec();
    parts::append(&mut bytes, &Head { salt, segment: number, minutes });
    parts::append(&mut bytes, &sheet);
    let path = path(folder, file);
    replace_making_room(folder, &path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
    let _ = keep_room(folder, segment.stamp.length);
    Ok(())
}

fn count(segment: &mut Segment) -> Result<Sheet> {
    if let Some(sheet) = Index::load(segment).and_then(|index| index.traffic()) {
        return Ok(sheet);
    }
    let mut tally = Tally::default();
    if segment.read(0..segment.stamp.length, |_, record| tally.add(&record))?.damaged {
        segment.warn_of_damage();
    }
    Ok(tally.sheet())
}

/// On a full disk it gives up the room that was kept, and then the indexes, oldest first.
fn replace_making_room(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let replace = || {
        let mut next = parts::create(&folder.join(NEXT))?;
        next.write_all(bytes).and_then(|()| next.sync_data())?;
        fs::rename(folder.join(NEXT), path).and_then(|()| File::open(folder)?.sync_all())
    };
    let is_full = |result: &io::Result<()>| result.as_ref().is_err_and(disk::is_full);
    let mut result = replace();
    if is_full(&result) {
        let _ = fs::remove_file(folder.join(ROOM));
        result = replace();
        let mut indexes = numbered(folder, index::SUFFIX)?;
        while let Some(oldest) = indexes.pop_first().filter(|_| is_full(&result)) {
            index::remove(folder, oldest);
            result = replace();
        }
    }
    result.inspect_err(|_| drop(fs::remove_file(folder.join(NEXT))))
}
