//! Opens a node's files, and decides whether it is still the node that it was.

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use matip_common::time::Timestamp;
use matip_config as config;
use matip_journal::disk::{Disk, identity};
use matip_journal::format::Salt;
use matip_journal::replica::{self, Backup, HardState, HardStateFile, ReplicaProgress};
use matip_journal::{Journal, Listing};

use crate::cluster::types;

/// A node's ID and vote are valid only with the log that they belong to. A node that lacks either, or whose directory
/// is a copy, starts as a new node.
pub fn open(
    disk: &Arc<dyn Disk>,
    name: &str,
    settings: &config::Journal,
    progress: &Arc<ReplicaProgress>,
) -> Result<(Journal, HardStateFile)> {
    let has_journal = !Listing::read(&**disk)?.segments.is_empty();
    let is_copy = has_journal && identity::is_copy(&**disk)?;
    let hard_state = HardStateFile::load(disk.clone())?.filter(|_| has_journal);
    let (cut, now) = (hard_state.as_ref().and_then(|file| file.get().cut), Timestamp::now());
    let mut journal = replica::open(disk.clone(), settings, progress.clone(), cut, Salt::random()?, now)?;
    let salt = journal.salt().0;
    let create = |backup| -> Result<HardStateFile> {
        // The ID has 53 bits, so that any reader of JSON keeps it exact.
        let id = getrandom::u64().map_err(io::Error::other)? >> 11;
        let hard_state = HardState { id, name: name.to_owned(), salt, backup, ..HardState::default() };
        Ok(HardStateFile::create(disk.clone(), hard_state)?)
    };
    let hard_state = match hard_state.filter(|file| file.get().salt == salt) {
        // The directory counts as a copy until its identity is renewed below, so after a crash this is done again.
        Some(file) if is_copy => {
            let file = create(backup_in(&journal)?.or(file.get().backup))?;
            journal.forget_cluster(now)?;
            file
        }
        Some(mut file) => {
            let (owner, path) = (&file.get().name, disk.path("").display().to_string());
            ensure!(owner == name, "{path} is the data directory of node `{owner}`, not of `{name}`");
            if cut.is_some() {
                file.change(|hard_state| hard_state.cut = None)?;
            }
            file
        }
        None => {
            journal.forget_cluster(now)?;
            create(None)?
        }
    };
    journal.clear_rollback_point();
    if is_copy {
        journal.mark_all(now)?;
    }
    identity::renew_unless_full(&**disk)?;
    Ok((journal, hard_state))
}

/// Describes the cluster's log that the journal holds, if it holds one.
fn backup_in(journal: &Journal) -> Result<Option<Backup>> {
    let (metadata, next_id) = (&journal.queue_index().log_metadata, journal.queue_index().next_id.0);
    let Some((last, (_, members))) = metadata.last().zip(metadata.memberships.last()) else {
        return Ok(None);
    };
    let founder = types::read_membership(members)?.nodes().next().map(|(_, member)| member.founder);
    Ok(founder.map(|founder| Backup { founder, last, next_id }))
}
