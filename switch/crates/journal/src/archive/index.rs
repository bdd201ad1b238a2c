//! A segment's index. The segment is cut into at most 64 blocks, so a set of them fits a word, and the index has that word
//! for each key that occurs. Every address is listed, so a pattern is looked up as exactly as an address.
//!
//! It is only a short cut: one that is missing, damaged or of another segment is made again.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_record::{LinkId, MessageId, MessageRecord, OutcomeKind, Outcomes, Reason, Record};
use matip_wire::Priority;
use matip_wire::envelope::PartialEnvelope;
use serde::{Deserialize, Serialize};

use super::parts::{Parts, Signature};
use super::segment::{Segment, Stamp};
use super::traffic::{Sheet, Tally};
use super::{parts, traffic};

const SIGNATURE: Signature = *b"MTJI\x02\x00";
pub const SUFFIX: &str = ".index";
const BLOCKS: usize = u64::BITS as usize;

/// The first part of the file. The tables follow, and then the counts of traffic.
#[derive(Serialize, Deserialize)]
pub struct Head {
    salt: u32,
    pub segment: u32,
    stamp: Stamp,
    pub damaged: bool,
    pub blocks: Vec<Block>,
    /// Where the last block ends.
    pub end: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Block {
    pub offset: u64,
    /// For each [`Sort`], the earliest and the latest time.
    times: [(u64, u64); 3],
}

/// The records whose times are kept apart. A message's is that of its arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Carried,
    Fresh,
    Outcomes,
}

impl Sort {
    pub fn of(message: &MessageRecord<'_>) -> Sort {
        if message.is_carried_forward() { Sort::Carried } else { Sort::Fresh }
    }
}

impl Block {
    pub fn overlaps(&self, sort: Sort, span: &Range<Timestamp>) -> bool {
        let (earliest, latest) = self.times[sort as usize];
        earliest < span.end.0 && latest >= span.start.0
    }
}

/// Keys are kept in several tables, so that a look-up reads only those that it needs.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Whatever names a message: its records, its outcomes and its children.
    Ids,
    Origins,
    Addressees,
    Traits,
}

const KINDS: usize = 4;

/// Each worker counts at its own pace, so the IDs of a block are a few runs and not one range. A key stands for a run.
pub fn id_key(id: MessageId) -> u64 {
    id.0 >> 12
}

#[derive(Clone, Copy)]
pub enum Trait<'a> {
    From(LinkId),
    Link(LinkId),
    Priority(Priority),
    Type(&'a [u8]),
    Reason(Reason),
    /// An outcome took a share from its queue to the intercept.
    Withdrawn(Reason),
    /// An outcome delivered a share of this link.
    Delivered(LinkId),
}

impl Trait<'_> {
    pub fn key(self) -> u64 {
        let (tag, value) = match self {
            Trait::From(link) => (0, link.0),
            Trait::Link(link) => (1, link.0),
            Trait::Priority(priority) => (2, priority.index() as u32),
            Trait::Type(word) => {
                (3, word.iter().take(4).fold(0, |key, byte| key << 8 | u32::from(byte.to_ascii_uppercase())))
            }
            Trait::Reason(reason) => (4, reason.code().into()),
            Trait::Withdrawn(reason) => (5, reason.code().into()),
            Trait::Delivered(link) => (6, link.0),
        };
        u64::from(value) << 3 | tag
    }
}

/// `Keys` gives each key's blocks. It is filled as a map and read back as a list, which are the same on disk.
#[derive(Default, Serialize, Deserialize)]
pub struct Table<Keys> {
    /// The blocks that had keys for which there was no more room.
    pub overflow: u64,
    pub keys: Keys,
}

impl Table<HashMap<u64, u64>> {
    fn add(&mut self, key: u64, block: u64) {
        if let Some(blocks) = self.keys.get_mut(&key) {
            *blocks |= block;
        } else if self.keys.len() < limits::INDEX_KEYS {
            self.keys.insert(key, block);
        } else {
            self.overflow |= block;
        }
    }
}

pub struct Index {
    pub head: Head,
    parts: Parts,
}

fn path(folder: &Path, segment: u32) -> PathBuf {
    folder.join(format!("{segment:010}{SUFFIX}"))
}

pub fn remove(folder: &Path, segment: u32) {
    let _ = std::fs::remove_file(path(folder, segment));
}

impl Index {
    fn read(parts: Parts) -> Option<Index> {
        let head =
            parts.signature().filter(|signature| *signature == SIGNATURE).and_then(|_| parts.get(0))?;
        Some(Index { head, parts })
    }

    /// The saved index of a closed segment, if there is one that was made of this very file.
    pub fn load(segment: &Segment) -> Option<Index> {
        let index = Index::read(Parts::open(&path(&segment.folder, segment.number)).ok()?)?;
        let Head { salt, segment: number, stamp, .. } = index.head;
        (salt == segment.salt.0 && number == segment.number && stamp == segment.stamp).then_some(index)
    }

    /// Reads a whole closed segment, and saves its index if the disk has room to spare. `None` if it is gone.
    pub fn make(segment: &mut Segment) -> Result<Option<Index>> {
        let mut builder = Builder::new(segment);
        if !builder.extend(segment, segment.stamp.length)? {
            return Ok(None);
        }
        if builder.head.damaged {
            segment.warn_of_damage();
        }
        let (bytes, path) = (builder.bytes(), path(&segment.folder, segment.number));
        let saved = traffic::retired::keep_room(&segment.folder, segment.stamp.length)
            .and_then(|()| parts::create(&path)?.write_all(&bytes));
        if saved.is_err() || segment.is_gone() {
            remove(&segment.folder, segment.number);
        }
        Ok(Index::read(Parts::Memory(bytes)))
    }

    pub fn table(&self, kind: Kind) -> Option<Table<Vec<(u64, u64)>>> {
        self.parts.get(1 + kind as usize)
    }

    pub fn traffic(&self) -> Option<Sheet> {
        self.parts.get(1 + KINDS)
    }
}

pub struct Builder {
    head: Head,
    tables: [Table<HashMap<u64, u64>>; KINDS],
    tally: Tally,
    /// How far the segment has been read.
    read: u64,
    /// All of the above as a file, unless more has been read since.
    bytes: Option<Arc<[u8]>>,
}

impl Builder {
    pub fn new(segment: &Segment) -> Builder {
        let (salt, stamp, blocks) = (segment.salt.0, segment.stamp, Vec::new());
        let head = Head { salt, segment: segment.number, stamp, damaged: false, blocks, end: 0 };
        Builder { head, tables: Default::default(), tally: Tally::default(), read: 0, bytes: None }
    }

    pub fn is_of(&self, segment: &Segment) -> bool {
        (self.head.salt, self.head.segment) == (segment.salt.0, segment.number)
    }

    /// Takes in the records before `end`. Returns whether the segment was still there.
    pub fn extend(&mut self, segment: &mut Segment, end: u64) -> Result<bool> {
        if end <= self.read {
            return Ok(true);
        }
        let passage = segment.read(self.read..end, |offset, record| self.add(offset, record));
        let Some(passage) = passage.as_ref().ok().filter(|passage| !passage.gone) else {
            // What was taken in so far would be counted again.
            *self = Builder::new(segment);
            return passage.map(|_| false);
        };
        self.head.damaged |= passage.damaged;
        (self.head.end, self.read, self.bytes) = (passage.end, end, None);
        Ok(true)
    }

    fn add(&mut self, offset: u64, record: Record<'_>) {
        let count = self.head.blocks.len();
        if count < BLOCKS && offset >= count as u64 * (self.head.stamp.length / BLOCKS as u64) {
            self.head.blocks.push(Block { offset, times: [(u64::MAX, 0); 3] });
        }
        self.tally.add(&record);
        match record {
            Record::Message(message) => self.add_message(&message),
            Record::Outcomes(outcomes) => self.add_outcomes(outcomes),
            _ => {}
        }
    }

    /// Widens the last block's times, and returns its bit.
    fn touch(&mut self, sort: Sort, time: Timestamp) -> u64 {
        let last = self.head.blocks.len() - 1;
        let (earliest, latest) = &mut self.head.blocks[last].times[sort as usize];
        (*earliest, *latest) = (time.0.min(*earliest), time.0.max(*latest));
        1 << last
    }

    fn add_message(&mut self, message: &MessageRecord<'_>) {
        let block = self.touch(Sort::of(message), message.received());
        let [ids, origins, addressees, traits] = &mut self.tables;
        let mut add_trait = |it: Trait<'_>| traits.add(it.key(), block);
        ids.add(id_key(message.id()), block);
        if let Some(parent) = message.parent() {
            ids.add(id_key(parent), block);
        }
        add_trait(Trait::From(message.source()));
        add_trait(Trait::Priority(message.priority));
        let outline = PartialEnvelope::of(message.bytes);
        outline.origin.into_iter().for_each(|origin| origins.add(origin.key(), block));
        add_trait(Trait::Type(outline.message_type));
        for share in message.deliveries() {
            add_trait(Trait::Link(share.link()));
            share.reason().into_iter().for_each(|reason| add_trait(Trait::Reason(reason)));
            share.addressees().for_each(|address| addressees.add(address.key(), block));
        }
    }

    fn add_outcomes(&mut self, outcomes: Outcomes<'_>) {
        let block = self.touch(Sort::Outcomes, outcomes.time);
        let [ids, .., traits] = &mut self.tables;
        for outcome in outcomes {
            ids.add(id_key(outcome.id), block);
            match outcome.kind {
                OutcomeKind::Delivered { .. } => {
                    traits.add(Trait::Delivered(outcome.queue.link).key(), block)
                }
                OutcomeKind::Intercepted(reason) => traits.add(Trait::Withdrawn(reason).key(), block),
                _ => {}
            }
        }
    }

    fn bytes(&mut self) -> Arc<[u8]> {
        let write = || {
            let mut bytes = SIGNATURE.to_vec();
            parts::append(&mut bytes, &self.head);
            self.tables.iter().for_each(|table| parts::append(&mut bytes, table));
            parts::append(&mut bytes, &self.tally.sheet());
            bytes.into()
        };
        self.bytes.get_or_insert_with(write).clone()
    }

    pub fn index(&mut self) -> Index {
        Index::read(Parts::Memory(self.bytes())).expect("it was just written")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_stops_growing_and_names_the_blocks_that_it_cannot_speak_for() {
        let mut table = Table::<HashMap<u64, u64>>::default();
        (0..limits::INDEX_KEYS as u64).for_each(|key| table.add(key, 1));
        table.add(7, 2);
        table.add(u64::MAX, 4);
        assert_eq!((table.keys.len(), table.keys[&7], table.overflow), (limits::INDEX_KEYS, 3, 4));
    }
}
