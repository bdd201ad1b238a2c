//! `matip journal check`: verifies a journal, and reports each link's backlog and the intercept.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use matip_record::log::StoredQueue;
use matip_record::{self as record, LinkId, MessageRecord, NO_LINK};
use serde::Serialize;

use super::replay::{self, Recovered, Start};
use crate::disk::{Disk, identity};
use crate::format::Salt;
use crate::{DeliveryId, Listing, QueueIndex, ReadPlan, Result};

#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub format_version: u16,
    pub segments: usize,
    pub bytes: u64,
    /// The bytes of an unfinished last commit, which the next start-up cuts off.
    pub torn_bytes: u64,
    /// Whether the directory is a copy, so that the next start-up marks all that is undelivered.
    pub copy: bool,
    pub queues: Vec<QueueBacklog>,
    pub intercepted: u64,
    /// The first few of the intercepted deliveries.
    pub intercept: Vec<Intercepted>,
}

#[derive(Debug, Serialize)]
pub struct QueueBacklog {
    pub link: String,
    pub priority: &'static str,
    pub messages: u64,
    /// How many of the messages may have been sent before, and so will leave as possible duplicates.
    pub marked: u64,
}

#[derive(Debug, Serialize)]
pub struct Intercepted {
    pub id: String,
    pub received: String,
    pub from: String,
    pub peer: SocketAddr,
    /// The link that the message was queued for, if it got that far.
    pub link: Option<String>,
    pub reason: &'static str,
    pub addressees: Vec<String>,
    #[serde(skip)]
    pub message: Vec<u8>,
}

/// Verifies every segment, and lists up to `limit` intercepted deliveries. It changes nothing.
pub fn check(disk: &dyn Disk, limit: usize) -> Result<CheckReport> {
    let listing = Listing::read_unless_repairing(disk)?;
    let Recovered { index, last, torn, .. } = replay::recover(&listing, Start::OldestSegment)?;
    Ok(CheckReport {
        format_version: last.unwrap_or_default().version(),
        segments: listing.segments.len(),
        bytes: listing.segments.values().sum(),
        torn_bytes: torn.map_or(0, |torn| torn.end - torn.start),
        intercept: list_intercept(disk, &index, last.unwrap_or_default().journal_salt(), limit)?,
        intercepted: index.intercepted,
        copy: identity::is_copy(disk)?,
        queues: backlogs(&index),
    })
}

pub fn backlogs(index: &QueueIndex) -> Vec<QueueBacklog> {
    let names = index.link_names();
    let backlog = |StoredQueue { queue, positions, depth, .. }| {
        let below_watermark = index.range(queue, 0..positions.send_watermark);
        let marked = below_watermark.filter(|(_, slot)| slot.is_waiting()).count() as u64;
        let (link, priority) = (names[queue.link.index()].clone(), queue.priority.name());
        QueueBacklog { link, priority, messages: depth, marked }
    };
    index.stored_queues().into_iter().filter(|stored| stored.depth > 0).map(backlog).collect()
}

fn list_intercept(disk: &dyn Disk, index: &QueueIndex, salt: Salt, limit: usize) -> Result<Vec<Intercepted>> {
    let all = index.all_slots().flat_map(|(queue, slots)| {
        slots.iter().filter_map(move |(at, slot)| Some((DeliveryId(queue, at), slot.reason?, slot.location)))
    });
    let (shown, names) = (Vec::from_iter(all.take(limit)), index.link_names());
    let records = ReadPlan::new(shown.iter().map(|&(.., location)| location).collect(), salt).run(disk)?;
    let name = |link: LinkId| names.get(link.index()).cloned().unwrap_or_default();
    let messages = record::split(&records).filter_map(MessageRecord::parse);
    let list = messages.zip(shown).map(|(message, (id, reason, _))| {
        let deliveries =
            message.deliveries().filter(|it| !it.is_settled() && DeliveryId::of(&message, it) == id);
        let received = SystemTime::UNIX_EPOCH + Duration::from_micros(message.received().0);
        Intercepted {
            id: message.id().to_string(),
            received: humantime::format_rfc3339_millis(received).to_string(),
            from: name(message.source()),
            peer: message.peer(),
            link: (id.0.link != NO_LINK).then(|| name(id.0.link)),
            reason: reason.name(),
            addressees: deliveries.flat_map(|it| it.addressees()).map(|it| it.to_string()).collect(),
            message: message.bytes.to_vec(),
        }
    });
    Ok(list.collect())
}
