//! What a node must remember beside its log: who it is, and how it voted.
//!
//! The file has two blocks, which are overwritten in turn. So a torn write leaves the state before it, and a full disk
//! cannot keep a node from voting.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::EntryId;
use crate::disk::{BLOCK, Disk};
use crate::format::{BatchHeader, BatchKind, HARD_STATE, LogPosition, Salt};
use crate::{During, Listing, Result};

const NEXT_HARD_STATE: &str = "cluster.new";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardState {
    /// The node's ID. It is random, and stays the same for the life of the journal.
    pub id: u64,
    pub name: String,
    /// The salt of the journal that this state belongs to.
    pub salt: u32,
    pub vote: Option<Vote>,
    pub purged: Option<EntryId>,
    /// Where start-up must cut the journal. It is set during a truncation, and while a snapshot is half written.
    pub cut: Option<LogPosition>,
    /// The other members, as the configuration had them at the last start.
    #[serde(default)]
    pub peers: BTreeMap<String, SocketAddr>,
    #[serde(default)]
    pub backup: Option<Backup>,
}

/// What a data directory held when it was found to be a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// The founder of the cluster that the copied log came from.
    pub founder: u64,
    pub last: EntryId,
    /// The next message's ID. A journal that is past this ID holds more than the backup.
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
    state: HardState,
}

impl HardStateFile {
    pub fn load(disk: Arc<dyn Disk>) -> Result<Option<HardStateFile>> {
        let Some(mut file) = Listing::read(&*disk)?.open(HARD_STATE)? else { return Ok(None) };
        // This reports an unknown format version as such, rather than as damage.
        file.header_at(0)?;
        let mut copies = Vec::new();
        for offset in [0, BLOCK as u64] {
            let Some((parsed, json)) = file.batch(offset, Salt(0))? else { continue };
            copies.extend(serde_json::from_slice(json).map(|state| (parsed.header.index, state)));
        }
        let (writes, state) = copies.into_iter().max_by_key(|&(writes, _)| writes).ok_or(file.damaged(0))?;
        // After a kill, what was just read may be only in the page cache, and the node is about to rely on it.
        disk.open(HARD_STATE).and_then(|file| file.sync()).during("sync", &*disk, HARD_STATE)?;
        Ok(Some(HardStateFile { disk: disk.clone(), writes, state }))
    }

    pub fn create(disk: Arc<dyn Disk>, state: HardState) -> Result<HardStateFile> {
        let mut file = HardStateFile { disk: disk.clone(), writes: 0, state };
        (0..2).try_for_each(|_| file.write(NEXT_HARD_STATE))?;
        let renamed = disk.rename(NEXT_HARD_STATE, HARD_STATE).and_then(|()| disk.sync());
        renamed.during("create", &*disk, HARD_STATE).map(|()| file)
    }

    pub fn get(&self) -> &HardState {
        &self.state
    }

    /// Applies `change`, and returns once it is synced.
    pub fn change(&mut self, change: impl FnOnce(&mut HardState)) -> Result<()> {
        change(&mut self.state);
        self.write(HARD_STATE)
    }

    fn write(&mut self, name: &str) -> Result<()> {
        self.writes += 1;
        let header = BatchHeader { kind: BatchKind::HardState, index: self.writes, ..BatchHeader::default() };
        let json = serde_json::to_vec(&self.state).expect("numbers and strings make JSON");
        let (mut batch, offset) = (header.with_body(&json), self.writes % 2 * BLOCK as u64);
        let written = self.disk.open(name).and_then(|file| batch.write_and_sync(&*file, offset));
        written.during("write", &*self.disk, name)
    }
}
