//! The journal as one node's copy of a replicated log. It knows entries by term and index, and nothing of Raft.
//!
//! An entry is one batch. Between entries each node writes batches of its own, as a single switch does: segments'
//! openings, and the messages that its retention carries forward. The ledger folds a batch when it is written,
//! before anybody knows whether it commits. To take entries back, the files are cut and read again.

pub mod entries;
pub mod hard_state;
pub mod log_metadata;
pub mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_config as config;
use matip_record::log::RecordBatch;
use matip_record::{MessageId, WorkerId};
use serde::{Deserialize, Serialize};

use self::entries::Shelved;
use self::log_metadata::RaftLogMetadata;
use super::disk::Disk;
use super::error::{During, Result};
use super::format::Salt;
use super::opening::Role;
use super::recovery::Listing;
use super::store::Journal;
use super::{format, opening, recovery};

/// Where a batch starts, or where the next one would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spot {
    pub segment: u32,
    pub offset: u64,
}

/// What the journal's thread and the cluster's tell each other, each as a count of entries from the first ever.
/// They only grow and guard no other memory, so they are relaxed.
#[derive(Default)]
pub struct Progress {
    /// Known to be committed.
    pub applied: AtomicU64,
    /// No longer offered to other nodes.
    pub purged: AtomicU64,
    /// What retention waits to see purged.
    pub unwanted: AtomicU64,
}

#[derive(Default)]
pub struct Replica {
    progress: Arc<Progress>,
    /// Each spot and all after it may be taken back, until so many entries are applied.
    tentative: VecDeque<(u64, Spot)>,
    /// The segment that retention waits to remove, and how many entries must be applied first.
    retiring: Option<(u32, u64)>,
    /// No chore starts while the files are about to be cut.
    pub(super) cutting: bool,
    /// Where a crash would have the journal cut back to. Until that is over, retention rests.
    pub(super) held: Option<Spot>,
}

impl Replica {
    fn settle(&mut self) {
        let applied = self.progress.applied.load(Relaxed);
        while self.tentative.pop_front_if(|(needed, _)| *needed <= applied).is_some() {}
    }

    pub(super) fn staged(&mut self, index: u64, spot: Spot) {
        self.settle();
        self.tentative.push_back((index + 1, spot));
    }
}

/// Opens a node's journal, after a `cut`, which is then to be [released](Journal::release).
pub fn open(
    disk: Arc<dyn Disk>,
    settings: &config::Journal,
    progress: Arc<Progress>,
    cut: Option<Spot>,
    salt: Salt,
    now: Timestamp,
) -> Result<Journal> {
    if let Some(spot) = cut {
        cut_files(&*disk, spot)?;
    }
    let listing = Listing::read_unless_repairing(&*disk)?;
    let recovered = recovery::recover(&*disk, &listing, false)?;
    let lineage = &recovered.ledger.log_metadata;
    progress.applied.fetch_max(log_metadata::count(lineage.applied), Relaxed);
    let (applied, written) = (progress.applied.load(Relaxed), log_metadata::count(lineage.last()));
    let role = Role::Replica(Replica { progress, held: cut, ..Replica::default() });
    let mut journal = opening::resume(disk, &listing, recovered, settings, role, salt, now)?;
    if applied < written
        && let Some(spot) = journal.entry_reader().locate(applied)?
    {
        journal.replica().tentative.push_back((written, spot));
    }
    Ok(journal)
}

/// Removes all from `spot` on. It may be done again, from any state that it leaves.
fn cut_files(disk: &dyn Disk, spot: Spot) -> Result<()> {
    let listing = Listing::read(disk)?;
    for (&segment, _) in listing.segments.range(spot.segment + 1..) {
        let name = format::segment_name(segment);
        disk.remove(&name).during("remove", disk, &name)?;
    }
    disk.sync().during("sync", disk, "")?;
    let mut scan = listing.scan(disk, spot.segment)?;
    let end = scan.written_end(spot.offset)?;
    scan.overwrite(spot.offset, &vec![0; (end - spot.offset) as usize])
}

impl Journal {
    fn replica(&mut self) -> &mut Replica {
        self.replica.as_mut().expect("the journal was opened as a replica")
    }

    /// Where the next batch goes, unless a new segment is begun for it.
    pub fn end(&self) -> Spot {
        Spot { segment: self.shelf.newest().number, offset: self.shelf.newest().used }
    }

    /// The end of what can never be taken back.
    pub fn settled_end(&mut self) -> Spot {
        let tentative = self.replica.as_mut().and_then(|replica| {
            replica.settle();
            replica.tentative.front().map(|&(_, spot)| spot).into_iter().chain(replica.held).min()
        });
        tentative.map_or(self.end(), |spot| spot.min(self.end()))
    }

    /// The segments as they are now, held against retention.
    pub fn entry_reader(&self) -> Shelved {
        let numbers = self.shelf.oldest().number..=self.shelf.newest().number;
        let segments = numbers.filter_map(|number| self.shelf.get(number));
        // The newest may have grown past its length, for a record that fits no segment.
        let segments = segments.map(|one| (one.number, one.length.max(one.used), one.pin.clone())).collect();
        let (disk, salt, since) =
            (self.disk.clone(), self.writer.last.salt, self.queue_index.log_metadata.since);
        Shelved { disk, salt, since, end: self.end(), segments }
    }

    /// Whether the oldest segment, which the last header does not need, may go. The batches that made it needless
    /// must be past taking back, and its entries past asking for.
    pub(super) fn may_retire(&mut self, oldest: u32) -> Result<bool> {
        let written = log_metadata::count(self.queue_index().log_metadata.last());
        let Some(replica) = &self.replica else { return Ok(true) };
        if replica.retiring.is_none_or(|(segment, _)| segment != oldest) {
            self.queue_index.log_metadata.forget(replica.progress.purged.load(Relaxed));
            let unwanted = self.entry_reader().entries_before(oldest + 1)?.min(written);
            self.replica().progress.unwanted.fetch_max(unwanted, Relaxed);
            self.replica().retiring = Some((oldest, written));
        }
        let Replica { progress, retiring, .. } = self.replica();
        Ok(retiring.is_some_and(|(_, needed)| progress.applied.load(Relaxed) >= needed)
            && progress.purged.load(Relaxed) >= progress.unwanted.load(Relaxed))
    }

    /// Takes back all from `spot` on. Returns false if that has to wait for a chore or a reader, and be asked again.
    pub fn cut_back(&mut self, spot: Spot, settings: &config::Journal, now: Timestamp) -> Result<bool> {
        self.replica().cutting = true;
        let mut doomed =
            (spot.segment..=self.shelf.newest().number).filter_map(|number| self.shelf.get(number));
        if self.chore_running || doomed.any(|segment| Arc::strong_count(&segment.pin) > 1) {
            return Ok(false);
        }
        let (progress, salt) = (self.replica().progress.clone(), self.writer.last.salt);
        let mut journal = open(self.disk.clone(), settings, progress, Some(spot), salt, now)?;
        journal.shelf.take_pins(&self.shelf);
        *self = journal;
        Ok(true)
    }

    /// Where a snapshot is to start, once the journal is at rest. It is to be [released](Journal::release).
    pub fn begin_install(&mut self, next_id: MessageId) -> Option<Spot> {
        self.queue_index.next_id = self.queue_index.next_id.max(next_id);
        self.replica().held = Some(self.end());
        // A message that was never committed would be carried into the place of the snapshot's at its position.
        self.carried.clear();
        (!self.has_waiting() && !self.chore_running).then(|| self.end())
    }

    /// No crash will cut the journal back any more.
    pub fn release(&mut self) {
        let replica = self.replica();
        (replica.held, replica.retiring) = (None, None);
        replica.progress.unwanted.store(0, Relaxed);
    }

    /// Keeps the messages, and forgets that they were ever a cluster's entries.
    pub fn disown(&mut self, now: Timestamp) -> Result<()> {
        if self.queue_index.log_metadata.last().is_none() {
            return Ok(());
        }
        let mut records = BytesMut::new();
        RaftLogMetadata { since: self.end(), ..RaftLogMetadata::default() }.write_record(&mut records);
        self.append(RecordBatch { author: WorkerId(0), readers: 0, records });
        self.replica().tentative.clear();
        self.replica().progress.applied.store(0, Relaxed);
        opening::settle(self, &*self.disk.clone(), now)
    }

    pub fn salt(&self) -> Salt {
        self.writer.last.salt
    }
}
