//! The journal read as an archive: searches, each message's history, and counts of traffic.
//!
//! It follows the segments on disk and never holds one, so neither a commit nor retention waits for it. A segment that
//! goes while it is being read has simply left the archive.

pub mod history;
mod index;
mod indexer;
mod parts;
mod query;
mod reach;
pub mod resend;
pub mod search;
mod segment;
pub mod traffic;
mod trail;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use matip_record::Record;
use parking_lot::Mutex;

use self::index::{Builder, Index};
use self::query::Query;
pub use self::reach::Coverage;
use self::segment::Segment;
use super::descriptors::Refill;
use super::disk::Disk;
use super::format::Salt;
use super::{descriptors, format};

/// The part of the journal that is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub salt: Salt,
    pub oldest: u32,
    /// Every segment before it is closed, and never changes.
    pub newest: u32,
    /// Where the committed batches of the newest segment end.
    pub end: u64,
}

/// Where a record starts. Later records have greater places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    segment: u32,
    offset: u64,
}

pub struct Archive {
    folder: PathBuf,
    /// The index of the newest segment, as far as anybody has asked for it.
    newest: Mutex<Option<Builder>>,
}

impl Archive {
    pub fn new(folder: &Path) -> Arc<Archive> {
        Arc::new(Archive { folder: folder.to_owned(), newest: Mutex::new(None) })
    }

    pub fn view(self: Arc<Self>, extent: Extent) -> ArchiveView {
        ArchiveView { archive: self, extent, damaged: RefCell::default(), overtaken: Cell::default() }
    }
}

/// The archive as it stood at one moment, less what retention has removed since.
pub struct ArchiveView {
    archive: Arc<Archive>,
    extent: Extent,
    damaged: RefCell<BTreeSet<u32>>,
    overtaken: Cell<bool>,
}

impl ArchiveView {
    /// The segments that were looked at and have unreadable stretches, so that an answer may lack something.
    pub fn damaged(&self) -> Vec<String> {
        self.damaged.borrow().iter().copied().map(format::segment_name).collect()
    }

    /// Whether retention took a segment before it had been read.
    pub fn missed_a_segment(&self) -> bool {
        self.overtaken.get()
    }

    fn segments(&self) -> RangeInclusive<u32> {
        self.extent.oldest..=self.extent.newest
    }

    fn open(&self, number: u32) -> Result<Option<Segment>> {
        let segment = Segment::open(&self.archive.folder, number, self.extent.salt)?;
        self.overtaken.update(|before| before || segment.is_none());
        Ok(segment)
    }

    /// Puts a question to a segment's index, which is made if need be. The question gives `None` if it meets damage.
    fn consult<T>(&self, segment: &mut Segment, question: impl Fn(&Index) -> Option<T>) -> Result<Option<T>> {
        let ask = |index: Index| {
            if index.head.damaged {
                self.damaged.borrow_mut().insert(index.head.segment);
            }
            question(&index)
        };
        if segment.number < self.extent.newest {
            return match Index::load(segment).and_then(ask) {
                None => Ok(Index::make(segment)?.and_then(ask)),
                answer => Ok(answer),
            };
        }
        let mut newest = self.archive.newest.lock();
        let builder = match &mut *newest {
            Some(builder) if builder.is_of(segment) => builder,
            other => other.insert(Builder::new(segment)),
        };
        builder.extend(segment, self.extent.end)?;
        Ok(ask(builder.index()))
    }

    /// The stretches of a segment that may hold what is wanted, in order.
    fn blocks(&self, segment: &mut Segment, queries: &[Query<'_>]) -> Result<Vec<Range<u64>>> {
        let blocks = self.consult(segment, |index| query::blocks(index, queries))?;
        self.overtaken.update(|before| before || blocks.is_none());
        let mut blocks = blocks.unwrap_or_default();
        if segment.number == self.extent.newest {
            // A later view may have taken the index further.
            blocks.retain_mut(|block| {
                block.end = block.end.min(self.extent.end);
                !block.is_empty()
            });
        }
        Ok(blocks)
    }

    /// Visits the records of one block.
    fn read(
        &self,
        segment: &mut Segment,
        block: Range<u64>,
        mut visit: impl FnMut(Place, Record<'_>),
    ) -> Result<()> {
        let number = segment.number;
        let passage =
            segment.read(block, |offset, record| visit(Place { segment: number, offset }, record))?;
        self.overtaken.update(|before| before || passage.gone);
        if passage.damaged {
            self.damaged.borrow_mut().insert(number);
        }
        Ok(())
    }
}

/// To be called before a segment is removed: keeps its counts of traffic, and removes its index. Whatever goes wrong is
/// logged and no more, since the journal may need the room.
pub fn retire(disk: &dyn Disk, segment: u32) {
    let Some(folder) = disk.folder() else { return };
    let lacks = |error: &anyhow::Error| error.downcast_ref().is_some_and(descriptors::is_exhausted);
    let _refill = Refill;
    if let Err(error) = descriptors::with_enough(|| traffic::retired::save_counts(folder, segment), lacks) {
        tracing::error!(segment, "the traffic counts of a segment that is removed are lost: {error:#}");
    }
    index::remove(folder, segment);
}

/// The files in `folder` that are named by a number and `suffix`, by number.
fn numbered(folder: &Path, suffix: &str) -> std::io::Result<BTreeSet<u32>> {
    let mut numbers = BTreeSet::new();
    for entry in std::fs::read_dir(folder)? {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse::<u32>().ok()));
    }
    Ok(numbers)
}
