//! The traffic counts of the segments that retention has removed, in numbered files of which only the last changes.
//!
//! That file is replaced atomically, and names the last segment that it includes. So if a crash comes between saving a
//! segment's counts and removing the segment, they are not added twice.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{Minute, TrafficCounter, TrafficPage, TrafficTable};
use crate::archive::index::{self, SegmentIndex};
use crate::archive::numbered;
use crate::archive::sections::{self, SectionReader, Signature};
use crate::archive::segment::SegmentFile;
use crate::disk::{self, OpenFile, descriptors};

const SIGNATURE: Signature = *b"MTJT\x01\x00";
const SUFFIX: &str = ".traffic";
const NEXT: &str = "traffic.new";
/// This file reserves space for the counts, since a full disk is just when segments have to be removed.
const RESERVE: &str = "traffic.room";

/// The first section of a file. The counts follow.
#[derive(Serialize, Deserialize)]
pub(super) struct CountsHeader {
    /// The salt and the number of the last segment that the file includes.
    pub salt: u32,
    pub segment: u32,
    minutes: Range<Minute>,
}

struct CountsFile {
    path: PathBuf,
    header: CountsHeader,
    sections: SectionReader,
}

fn path(folder: &Path, number: u32) -> PathBuf {
    folder.join(format!("{number:06}{SUFFIX}"))
}

fn damaged(path: &Path) -> anyhow::Error {
    anyhow!("{} is damaged; restore it, or move it away to get the other counts", path.display())
}

impl CountsFile {
    fn open(folder: &Path, number: u32) -> Result<CountsFile> {
        let path = path(folder, number);
        let shown = path.display();
        let sections = SectionReader::open(&path).with_context(|| format!("cannot open {shown}"))?;
        let signature = sections.signature().filter(|it| it[..4] == SIGNATURE[..4]);
        if signature.ok_or_else(|| damaged(&path))? != SIGNATURE {
            bail!("{shown} has a format version that this release does not read; use a newer one");
        }
        Ok(CountsFile { header: sections.get(0).ok_or_else(|| damaged(&path))?, path, sections })
    }

    fn table(&self) -> Result<TrafficTable> {
        self.sections.get(1).ok_or_else(|| damaged(&self.path))
    }
}

fn list(folder: &Path) -> Result<impl DoubleEndedIterator<Item = u32>> {
    Ok(numbered(folder, SUFFIX).with_context(|| format!("cannot list {}", folder.display()))?.into_iter())
}

/// Adds the counts that the page asks for, and returns the header of the last file.
pub(super) fn read(folder: &Path, page: &mut TrafficPage<'_>) -> Result<Option<CountsHeader>> {
    let mut last = None;
    for number in list(folder)? {
        let file = CountsFile::open(folder, number)?;
        if file.header.minutes.start < page.minutes.end && page.minutes.start < file.header.minutes.end {
            page.add(&file.table()?);
        }
        last = Some(file.header);
    }
    Ok(last)
}

/// How much space is reserved. A file is closed at half of this, so that the counts of one more segment still fit.
fn reserved_bytes(segment_bytes: u64) -> u64 {
    (segment_bytes / 32).clamp(16 << 10, 2 << 20)
}

pub(crate) fn reserve_space(folder: &Path, segment_bytes: u64) -> io::Result<()> {
    let (path, bytes) = (folder.join(RESERVE), reserved_bytes(segment_bytes));
    if path.metadata().is_ok_and(|room| room.len() >= bytes) {
        return Ok(());
    }
    disk::File::allocate(&OpenFile::from(disk::create_private(&path)?), bytes).map(drop)
}

/// Adds a closed segment's counts to the files and syncs them, unless that was done before.
pub fn save_counts(folder: &Path, number: u32) -> Result<()> {
    let Some(mut segment) = SegmentFile::open_alone(folder, number)? else { return Ok(()) };
    let (salt, reserved_bytes) = (segment.salt.0, reserved_bytes(segment.stamp.length));
    let last = list(folder)?.next_back().unwrap_or(0);
    // A file that cannot be read is left as it is.
    let file = match CountsFile::open(folder, last) {
        Err(error) if error.downcast_ref().is_some_and(descriptors::is_exhausted) => return Err(error),
        file => file.ok(),
    };
    if file.as_ref().is_some_and(|file| file.header.salt == salt && file.header.segment >= number) {
        return Ok(());
    }
    let open =
        file.filter(|file| file.sections.length() < reserved_bytes / 2).and_then(|file| file.table().ok());
    let (file_number, mut table) = open.map_or((last + 1, TrafficTable::default()), |table| (last, table));
    count(&mut segment)?.rows().for_each(|(link, minute, counts)| table.add(link, minute, counts));

    let minutes = || table.rows().map(|(_, minute, _)| minute);
    let minutes = minutes().min().unwrap_or(0)..minutes().max().map_or(0, |last| last.saturating_add(1));
    let mut bytes = SIGNATURE.to_vec();
    sections::append(&mut bytes, &CountsHeader { salt, segment: number, minutes });
    sections::append(&mut bytes, &table);
    let path = path(folder, file_number);
    replace_making_room(folder, &path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
    let _ = reserve_space(folder, segment.stamp.length);
    Ok(())
}

fn count(segment: &mut SegmentFile) -> Result<TrafficTable> {
    if let Some(table) = SegmentIndex::load(segment).and_then(|index| index.traffic()) {
        return Ok(table);
    }
    let mut counter = TrafficCounter::default();
    if segment.read(0..segment.stamp.length, |_, record| counter.add(&record))?.damaged {
        segment.warn_of_damage();
    }
    Ok(counter.table())
}

/// Replaces the file. On a full disk, it deletes the reserved space and then the indexes, oldest first.
fn replace_making_room(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let replace = || {
        let mut next = disk::create_private(&folder.join(NEXT))?;
        next.write_all(bytes).and_then(|()| next.sync_data())?;
        fs::rename(folder.join(NEXT), path).and_then(|()| File::open(folder)?.sync_all())
    };
    let is_full = |result: &io::Result<()>| result.as_ref().is_err_and(disk::is_full);
    let mut result = replace();
    if is_full(&result) {
        let _ = fs::remove_file(folder.join(RESERVE));
        result = replace();
        let mut indexes = numbered(folder, index::SUFFIX)?;
        while let Some(oldest) = indexes.pop_first().filter(|_| is_full(&result)) {
            index::remove(folder, oldest);
            result = replace();
        }
    }
    result.inspect_err(|_| drop(fs::remove_file(folder.join(NEXT))))
}
