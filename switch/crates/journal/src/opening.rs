//! Start-up: recovers the journal, cuts off a torn tail, and makes it ready for commits.

use std::io;
use std::sync::Arc;

use matip_common::limits;
use matip_common::time::Timestamp;
use matip_config as config;
use matip_config::Config;
use matip_record::MessageId;
use matip_record::log::StoredState;
use tracing::warn;

use super::ageing::Ageing;
use super::disk::{BLOCK, Disk};
use super::error::{During, Error, Result};
use super::format::{BatchHeader, NEXT_CHECKPOINT, PREPARING, STANDING, Salt};
use super::queue_index::QueueIndex;
use super::recovery::{Listing, Recovered};
use super::replica::Replica;
use super::retention::Retention;
use super::shelf::Shelf;
use super::store::Journal;
use super::task::{BackgroundTask, Spare, TaskResult};
use super::writer::SegmentWriter;
use super::{format, identity, newest, recovery, store};

/// Opens the journal for a switch with so many `workers`. `salt` is used if it is a new one.
pub fn open(
    disk: Arc<dyn Disk>,
    config: &Config,
    workers: usize,
    salt: Salt,
    now: Timestamp,
) -> Result<(Journal, StoredState)> {
    let listing = Listing::read_unless_repairing(&*disk)?;
    let recovered = recovery::recover(&*disk, &listing, false)?;
    if listing.all.contains_key(STANDING) && recovered.ledger.log_metadata.last().is_some() {
        return Err(Error::Replicated { path: disk.path("") });
    }
    let is_copy = identity::is_copy(&*disk)? && recovered.last.is_some();
    let role = Role::Single(&config.links);
    let mut journal = resume(disk.clone(), &listing, recovered, &config.journal, role, salt, now)?;
    if is_copy {
        journal.mark_all(now)?;
        warn!(
            directory = %disk.path("").display(),
            marked = journal.queue_index().live_deliveries,
            "the data directory is a copy, so all that is queued or intercepted will leave marked as a possible duplicate"
        );
    }
    identity::renew_unless_full(&*disk)?;
    let stored = journal.stored(workers);
    Ok((journal, stored))
}

impl Journal {
    /// What so many `workers` start from.
    pub fn stored(&self, workers: usize) -> StoredState {
        let ledger = self.queue_index();
        StoredState {
            durable: true,
            links: ledger.link_names(),
            standby: false,
            queues: ledger.stored_queues(),
            admin_states: ledger.admin_states().collect(),
            next_id: ledger.next_id.max(MessageId(1)),
            credit_bytes: limits::UNCOMMITTED_BYTES.min(self.shelf.segment_bytes as usize / 2 / workers),
        }
    }
}

pub(super) enum Role<'a> {
    /// It numbers those of the links that are new.
    Single(&'a [config::Link]),
    /// It changes nothing but by the cluster's entries.
    Replica(Replica),
}

/// Goes on from what was recovered.
pub(super) fn resume(
    disk: Arc<dyn Disk>,
    listing: &Listing,
    recovered: Recovered,
    settings: &config::Journal,
    role: Role<'_>,
    salt: Salt,
    now: Timestamp,
) -> Result<Journal> {
    let (links, replica) = match role {
        Role::Single(links) => (links, None),
        Role::Replica(replica) => (&[][..], Some(replica)),
    };
    let Recovered { mut ledger, last, unvouched, ends, torn } = recovered;
    for name in [PREPARING, NEXT_CHECKPOINT].into_iter().filter(|name| listing.all.contains_key(*name)) {
        disk.remove(name).during("remove", &*disk, name)?;
    }
    let known = ledger.link_names().len();
    ledger.enrol(links.iter().map(|link| link.name.as_str()));
    let changed = ledger.link_names().len() > known;
    let segment_bytes = segment_bytes(&*disk, listing, settings, &ledger)?;
    let spares = listing.spares.iter().map(|(&number, &length)| Spare { number, length }).collect();
    let mut shelf = Shelf::new(segment_bytes, spares);
    for (&number, &length) in &listing.segments {
        shelf.push(number, length, ends.get(&number).copied().unwrap_or(length));
    }

    let writer = match last.zip(ends.last_key_value()) {
        None => first_segment(&disk, &mut shelf, &mut ledger, salt, now)?,
        Some((last, (&segment, &end))) => {
            let mut scan = listing.scan(&*disk, segment)?;
            if let Some(torn) = torn {
                // Keeping a copy is a courtesy, which a full disk must not turn into a failure to start.
                let saved = scan
                    .save_aside(torn.clone(), "torn")
                    .unwrap_or_else(|error| format!("nowhere ({error})"));
                scan.overwrite(torn.start, &vec![0; (torn.end - torn.start) as usize])?;
                let (file, bytes) = (disk.path(&scan.name), torn.end - torn.start);
                warn!(file = %file.display(), offset = end, bytes, saved, "cut off a torn tail: a commit that never finished");
            }
            SegmentWriter::resume(disk.clone(), scan, segment, end, last)?
        }
    };
    newest::reset(&*disk, listing, replica.is_none().then(|| shelf.newest().number))?;
    let retention =
        Retention::new(settings, Ageing::load(&*disk, listing, writer.last, shelf.newest().number)?);
    let mut journal = Journal::new(disk.clone(), ledger, shelf, retention, writer, ends.values().sum());
    journal.update_reach()?;
    journal.replica = replica;
    if changed && last.is_some() {
        journal.write_links();
    }
    settle(&mut journal, &*disk, now)?;
    if unvouched {
        journal.vouch_soon();
    }
    Ok(journal)
}

/// Does the chores that are due until there is room for messages or there can be none, and commits what waits.
pub(super) fn settle(journal: &mut Journal, disk: &dyn Disk, now: Timestamp) -> Result<()> {
    loop {
        let wrote = journal.commit(now, |_, _| {})?;
        if journal.has_room() && !journal.has_waiting() {
            return Ok(());
        }
        match journal.next_task(now)? {
            Some(chore) => journal.finish_task(chore.run(disk)?, now),
            None if wrote => {}
            None if journal.has_waiting() => return Err(no_space(disk)),
            None => return Ok(()),
        }
    }
}

pub(super) fn no_space(disk: &dyn Disk) -> Error {
    Error::Io {
        action: "make room for the journal in",
        path: disk.path(""),
        error: io::ErrorKind::StorageFull.into(),
    }
}

/// The configured size, made smaller on a small disk, and larger if the links' records would crowd it.
fn segment_bytes(
    disk: &dyn Disk,
    listing: &Listing,
    settings: &config::Journal,
    ledger: &QueueIndex,
) -> Result<u64> {
    let space = disk.space().during("measure", disk, "")?.free.saturating_add(listing.all.values().sum());
    let mut opening = Vec::new();
    ledger.write_links(&mut opening);
    let wanted = settings.segment_size;
    let bytes = wanted.min((space / 16).max(*limits::SEGMENT_BYTES.start())).max(8 * opening.len() as u64);
    Ok(bytes.next_multiple_of(BLOCK as u64))
}

fn first_segment(
    disk: &Arc<dyn Disk>,
    shelf: &mut Shelf,
    ledger: &mut QueueIndex,
    salt: Salt,
    now: Timestamp,
) -> Result<SegmentWriter> {
    let first = Spare { number: 0, length: shelf.segment_bytes };
    let spare = match shelf.take_spare() {
        Some(spare) => spare,
        None => {
            match (BackgroundTask::Prepare { spare: first, recycle: None, hurried: false }).run(&**disk)? {
                TaskResult::Prepared(spare) => spare,
                _ => return Err(no_space(&**disk)),
            }
        }
    };
    let mut writer = SegmentWriter::new(
        disk.clone(),
        format::spare_name(spare.number),
        1,
        BatchHeader { salt, ..BatchHeader::default() },
    )?;
    let used = store::open_segment(&mut writer, ledger, 1, now)?.ok_or_else(|| no_space(&**disk))?;
    shelf.push(1, spare.length, used);
    Ok(writer)
}
