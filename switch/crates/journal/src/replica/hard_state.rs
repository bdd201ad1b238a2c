//! What a node must remember beside its log: who it is, and how it voted.
//!
//! The file has two blocks that are written in turn, so a torn write leaves the one before, and a full disk cannot
//! keep a node from voting.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Spot;
use super::log_metadata::EntryId;
use crate::batch_reader::BatchReader;
use crate::disk::{AlignedBuffer, BLOCK, Disk};
use crate::error::{During, Result};
use crate::format::{BatchHeader, BatchKind, HEADER_LEN, STANDING, Salt};
use crate::recovery::Listing;

const NEXT_STANDING: &str = "cluster.new";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardState {
    /// Random, and this journal's for life.
    pub id: u64,
    pub name: String,
    /// That of the journal.
    pub salt: u32,
    pub vote: Option<Vote>,
    pub purged: Option<EntryId>,
    /// The journal is to end here. Set while it is being cut back, and while a snapshot is half written.
    pub cut: Option<Spot>,
    /// The other members, as the configuration had them at the last start.
    #[serde(default)]
    pub peers: BTreeMap<String, SocketAddr>,
    #[serde(default)]
    pub backup: Option<Backup>,
}

/// What a data directory held when it was found to be a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// Of the cluster whose log it was.
    pub founder: u64,
    pub last: EntryId,
    /// The next message's ID. A journal that is past it holds more than the backup.
    pub next_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub voted_for: u64,
    pub committed: bool,
}

pub struct HardStateFile {
    disk: Arc<dyn Disk>,
    writes: u64,
    standing: HardState,
}

impl HardStateFile {
    pub fn load(disk: Arc<dyn Disk>) -> Result<Option<HardStateFile>> {
        let Some(&length) = Listing::read(&*disk)?.all.get(STANDING) else { return Ok(None) };
        let mut scan = BatchReader::open(&*disk, STANDING.to_owned(), length)?;
        scan.opening()?;
        let mut copies = Vec::new();
        for offset in [0, BLOCK as u64] {
            let copy = scan.batch(offset, Salt(0))?;
            copies.extend(
                copy.and_then(|(frame, json)| Some((frame.header.index, serde_json::from_slice(json).ok()?))),
            );
        }
        let (writes, standing) =
            copies.into_iter().max_by_key(|&(writes, _)| writes).ok_or(scan.damaged(0))?;
        drop(scan);
        // After a kill, what was just read may be in a cache alone, and the node is about to stand by it.
        disk.open(STANDING).and_then(|file| file.sync()).during("sync", &*disk, STANDING)?;
        Ok(Some(HardStateFile { disk, writes, standing }))
    }

    pub fn create(disk: Arc<dyn Disk>, standing: HardState) -> Result<HardStateFile> {
        let mut file = HardStateFile { disk, writes: 0, standing };
        file.write(NEXT_STANDING)?;
        file.write(NEXT_STANDING)?;
        let disk = &*file.disk;
        disk.rename(NEXT_STANDING, STANDING).and_then(|()| disk.sync()).during("create", disk, STANDING)?;
        Ok(file)
    }

    pub fn get(&self) -> &HardState {
        &self.standing
    }

    /// Returns once the change is on stable storage.
    pub fn change(&mut self, change: impl FnOnce(&mut HardState)) -> Result<()> {
        change(&mut self.standing);
        self.write(STANDING)
    }

    fn write(&mut self, name: &str) -> Result<()> {
        self.writes += 1;
        let mut blocks = AlignedBuffer::default();
        blocks.resize(HEADER_LEN);
        blocks.extend(&serde_json::to_vec(&self.standing).expect("numbers and strings make JSON"));
        BatchHeader { kind: BatchKind::Standing, index: self.writes, ..BatchHeader::default() }
            .write(&mut blocks);
        let offset = self.writes % 2 * BLOCK as u64;
        let write =
            |file: Box<dyn crate::disk::File>| blocks.write(&*file, offset).and_then(|()| file.sync());
        self.disk.open(name).and_then(write).during("write", &*self.disk, name)
    }
}
