//! What a journal holds, for a person: each link's backlog, and the intercept.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use matip_record as record;
use matip_record::{MessageRecord, NO_LINK};
use serde::Serialize;

use super::disk::Disk;
use super::error::Result;
use super::format::Salt;
use super::queue_index::QueueIndex;
use super::read_plan::{Pin, ReadPlan};
use super::recovery::Listing;
use super::{format, identity, recovery};

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub format_version: u16,
    pub segments: usize,
    pub bytes: u64,
    /// The bytes of an unfinished last commit, which the next start-up cuts off.
    pub torn_bytes: u64,
    /// Whether the directory is a copy, so that the next start-up marks all that is undelivered.
    pub copy: bool,
    pub queues: Vec<Backlog>,
    pub intercepted: u64,
    /// The first of them.
    pub intercept: Vec<Intercepted>,
}

#[derive(Debug, Serialize)]
pub struct Backlog {
    pub link: String,
    pub priority: &'static str,
    pub messages: u64,
    /// Those that may have left before, and so will leave as possible duplicates.
    pub marked: u64,
}

#[derive(Debug, Serialize)]
pub struct Intercepted {
    pub id: String,
    pub received: String,
    pub from: String,
    pub peer: SocketAddr,
    /// The link that it was queued for, if it got that far.
    pub link: Option<String>,
    pub reason: &'static str,
    pub addressees: Vec<String>,
    #[serde(skip)]
    pub message: Vec<u8>,
}

/// Verifies every segment, and lists up to `most` intercepted shares. It changes nothing.
pub fn survey(disk: &dyn Disk, most: usize) -> Result<Survey> {
    let listing = Listing::read_unless_repairing(disk)?;
    let recovered = recovery::recover(disk, &listing, true)?;
    let (ledger, salt) = (&recovered.ledger, recovered.last.map(|header| header.salt).unwrap_or_default());
    let (intercepted, intercept) = intercept(disk, ledger, salt, most)?;
    Ok(Survey {
        format_version: format::VERSION,
        segments: listing.segments.len(),
        bytes: listing.segments.values().sum(),
        torn_bytes: recovered.torn.map_or(0, |torn| torn.end - torn.start),
        copy: identity::is_copy(disk)?,
        queues: backlogs(ledger),
        intercepted,
        intercept,
    })
}

pub fn backlogs(ledger: &QueueIndex) -> Vec<Backlog> {
    let names = ledger.link_names();
    let waiting = ledger.stored_queues().into_iter().filter(|stored| stored.depth > 0);
    waiting
        .map(|stored| {
            let suspect = ledger
                .index(stored.queue)
                .into_iter()
                .flat_map(|index| index.range(0..stored.positions.send_watermark));
            Backlog {
                link: names[stored.queue.link.index()].clone(),
                priority: stored.queue.priority.name(),
                messages: stored.depth,
                marked: suspect.filter(|(_, slot)| slot.reason.is_none()).count() as u64,
            }
        })
        .collect()
}

fn intercept(
    disk: &dyn Disk,
    ledger: &QueueIndex,
    salt: Salt,
    most: usize,
) -> Result<(u64, Vec<Intercepted>)> {
    let all = || {
        let slots = ledger
            .all_slots()
            .flat_map(|(id, index)| index.iter().map(move |(position, slot)| (id.link, position, slot)));
        slots.filter_map(|(link, position, slot)| Some((link, position, slot.location, slot.reason?)))
    };
    let shown: Vec<_> = all().take(most).collect();
    let records =
        ReadPlan::new(shown.iter().map(|entry| entry.2).collect(), salt, |_| Pin::default()).run(disk)?;
    let names = ledger.link_names();
    let name = |link: matip_record::LinkId| names.get(link.index()).cloned().unwrap_or_default();
    let describe =
        |(message, &(link, position, _, reason)): (MessageRecord<'_>, &(_, _, _, matip_record::Reason))| {
            let shares = message
                .deliveries()
                .filter(|share| !share.is_settled() && (share.link(), share.position()) == (link, position));
            let received = SystemTime::UNIX_EPOCH + Duration::from_micros(message.received().0);
            Intercepted {
                id: message.id().to_string(),
                received: humantime::format_rfc3339_millis(received).to_string(),
                from: name(message.source()),
                peer: message.peer(),
                link: (link != NO_LINK).then(|| name(link)),
                reason: reason.name(),
                addressees: shares
                    .flat_map(|share| share.addressees())
                    .map(|address| address.to_string())
                    .collect(),
                message: message.bytes.to_vec(),
            }
        };
    let messages = record::split(&records).filter_map(MessageRecord::parse);
    Ok((all().count() as u64, messages.zip(&shown).map(describe).collect()))
}
