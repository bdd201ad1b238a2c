//! Opens a node's files, and decides whether it is still the node that it was.

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use matip_common::time::Timestamp;
use matip_config as config;
use matip_journal::disk::Disk;
use matip_journal::format::Salt;
use matip_journal::recovery::Listing;
use matip_journal::replica::Progress;
use matip_journal::replica::hard_state::{Backup, HardState, HardStateFile};
use matip_journal::store::Journal;
use matip_journal::{identity, replica};

use crate::cluster::types;

/// A node's ID and vote are only as good as the log that they were given with. Without either, or with a copy of
/// them, it starts anew.
pub fn open(
    disk: &Arc<dyn Disk>,
    name: &str,
    settings: &config::Journal,
    progress: &Arc<Progress>,
) -> Result<(Journal, HardStateFile)> {
    let has_journal = !Listing::read(&**disk)?.segments.is_empty();
    let is_copy = has_journal && identity::is_copy(&**disk)?;
    let standing = HardStateFile::load(disk.clone())?.filter(|_| has_journal);
    let (cut, now) = (standing.as_ref().and_then(|file| file.get().cut), Timestamp::now());
    let mut journal = replica::open(disk.clone(), settings, progress.clone(), cut, Salt::random()?, now)?;
    let salt = journal.salt().0;
    let create = |backup| -> Result<HardStateFile> {
        // Small enough to survive any reader of JSON.
        let id = getrandom::u64().map_err(io::Error::other)? >> 11;
        let standing = HardState { id, name: name.to_owned(), salt, backup, ..HardState::default() };
        Ok(HardStateFile::create(disk.clone(), standing)?)
    };
    let standing = match standing.filter(|file| file.get().salt == salt) {
        // It is a copy until all of this is done, so a crash has it done again.
        Some(file) if is_copy => {
            let file = create(backup_in(&journal)?.or(file.get().backup))?;
            journal.disown(now)?;
            file
        }
        Some(mut file) => {
            let owner = &file.get().name;
            ensure!(
                owner == name,
                "{} is the data directory of node `{owner}`, not of `{name}`",
                disk.path("").display()
            );
            if cut.is_some() {
                file.change(|standing| standing.cut = None)?;
            }
            file
        }
        None => {
            journal.disown(now)?;
            create(None)?
        }
    };
    journal.release();
    if is_copy {
        journal.mark_all(now)?;
    }
    identity::renew_unless_full(&**disk)?;
    Ok((journal, standing))
}

/// `None` if the journal holds no cluster's log.
fn backup_in(journal: &Journal) -> Result<Option<Backup>> {
    let (lineage, next_id) = (&journal.queue_index().log_metadata, journal.queue_index().next_id.0);
    let Some((last, (_, members))) = lineage.last().zip(lineage.memberships.last()) else { return Ok(None) };
    let founder = types::read_membership(members)?.nodes().next().map(|(_, member)| member.founder);
    Ok(founder.map(|founder| Backup { founder, last, next_id }))
}
