//! Goes through the queues or the intercept, a short leg at a time.
//!
//! Each leg is laid out on the journal's thread and read on another. Between legs a walk holds nothing but its place,
//! so retention goes on meanwhile, and a backlog of any length costs it next to no memory.

mod share_set;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt;
use std::sync::Arc;

use bytes::BytesMut;
use matip_common::limits;
use matip_record as record;
use matip_record::{Delivery, LinkId, MessageRecord, QueueEntry, QueueId, SelectedEntry};
use matip_wire::Priority;

pub use self::share_set::DeliverySet;
use super::disk::Disk;
use super::error::Result;
use super::filter::{Matcher, TextValue};
use super::index::{Place, Slot};
use super::queue_index::QueueIndex;
use super::read_plan::ReadPlan;
use super::store::Journal;

/// The bytes of records that a leg may read for shares that are each only a small part of theirs.
const SHARED_READ_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Queues,
    Intercept,
}

/// A share by its queue and its position there, which no other share ever gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryId(pub QueueId, pub u64);

impl DeliveryId {
    pub fn of(message: &MessageRecord<'_>, share: &Delivery<'_>) -> DeliveryId {
        DeliveryId(QueueId { link: share.link(), priority: message.priority }, share.position())
    }
}

impl From<QueueEntry> for DeliveryId {
    fn from(holding: QueueEntry) -> DeliveryId {
        DeliveryId(holding.queue, holding.position)
    }
}

impl fmt::Display for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.0.link, self.0.priority.index(), self.1)
    }
}

impl TextValue for DeliveryId {
    fn read(text: &str) -> std::result::Result<DeliveryId, String> {
        let read = || {
            let (link, rest) = text.split_once('-')?;
            let (priority, position) = rest.split_once('-')?;
            let (link, priority) =
                (LinkId(link.parse().ok()?), Priority::from_index(priority.parse().ok()?)?);
            Some(DeliveryId(QueueId { link, priority }, position.parse().ok()?))
        };
        read().ok_or_else(|| "it is not the `share` of an entry in a list".into())
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

/// What a walk has left of one queue. The least is next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    /// In a walk by record: where that of its first share was last seen.
    place: Option<Place>,
    queue: QueueId,
    start: u64,
    end: u64,
}

pub struct QueueScan {
    area: Area,
    /// It ends where the queues ended when it began, so it never meets what it has moved.
    ahead: BinaryHeap<Reverse<Stretch>>,
    wanted: Matcher,
    by_record: bool,
    only: Option<Arc<DeliverySet>>,
    /// In a walk by link: shares that are known not to fit, since their record was read for another link.
    unwanted: DeliverySet,
}

impl QueueScan {
    /// It goes by link, priority and position.
    pub fn begin(ledger: &QueueIndex, area: Area, wanted: Matcher, after: Option<DeliveryId>) -> QueueScan {
        let stretch = |(id, tail): (QueueId, u64)| {
            let start = match after {
                Some(DeliveryId(queue, _)) if id < queue => return None,
                Some(DeliveryId(queue, position)) if id == queue => position.saturating_add(1),
                _ => 0,
            };
            let fits = wanted.link.is_none_or(|link| link == id.link)
                && wanted.filter.priority.is_none_or(|priority| priority == id.priority)
                && ledger.index(id).is_some_and(|index| match area {
                    Area::Queues => index.waiting() > 0,
                    Area::Intercept => index.has_intercepted,
                });
            (fits && start < tail).then_some(Reverse(Stretch { place: None, queue: id, start, end: tail }))
        };
        let ahead = ledger.tails().filter_map(stretch).collect();
        QueueScan { area, ahead, wanted, by_record: false, only: None, unwanted: DeliverySet::default() }
    }

    /// Has it go through all queues side by side, each in its own order, so that the shares of one record come
    /// together and the record is read once.
    pub fn by_record(self) -> QueueScan {
        QueueScan { by_record: true, ..self }
    }

    /// Has it pass over all other shares unread.
    pub fn only(self, shares: Option<Arc<DeliverySet>>) -> QueueScan {
        let Some(shares) = shares else { return self };
        let narrow = |Reverse(stretch): Reverse<Stretch>| {
            let span = shares.span(stretch.queue);
            let (start, end) = (stretch.start.max(span.start), stretch.end.min(span.end));
            (start < end).then_some(Reverse(Stretch { start, end, ..stretch }))
        };
        QueueScan { ahead: self.ahead.into_iter().filter_map(narrow).collect(), only: Some(shares), ..self }
    }

    pub fn is_finished(&self) -> bool {
        self.ahead.is_empty()
    }

    /// The next leg, which may be empty. `None` while the ledger is ahead of the disk.
    pub fn next_chunk(&mut self, journal: &Journal) -> Option<ScanChunk<ReadPlan>> {
        if !journal.is_written() {
            return None;
        }
        let (mut holdings, mut places) = (Vec::<(QueueEntry, Place)>::new(), BTreeSet::new());
        let (mut weight, mut bytes, mut seen) = (0, 0, 0);
        'leg: while let Some(Reverse(Stretch { queue, start, end, .. })) = self.ahead.pop() {
            let slots = journal.queue_index().index(queue).map(|index| index.range(start..end));
            for (position, slot) in slots.into_iter().flatten() {
                let place = self.by_record.then_some(slot.location);
                let is_full = seen >= limits::ACTION_INDEX_SLOTS
                    || (holdings.last().map(|(_, last)| *last) != place
                        && (holdings.len() >= limits::ACTION_DELIVERIES
                            || weight >= limits::ACTION_READ_BYTES
                            || bytes >= SHARED_READ_BYTES));
                let gives_way = self.ahead.peek().is_some_and(|Reverse(next)| next.place < place);
                seen += 1;
                if is_full || gives_way {
                    self.ahead.push(Reverse(Stretch { place, queue, start: position, end }));
                    if is_full { break 'leg } else { continue 'leg }
                }
                if self.is_worth_reading(DeliveryId(queue, position), slot) {
                    holdings.push((holding(queue, position, slot), slot.location));
                    weight += slot.weight() as usize;
                    bytes += if places.insert(slot.location) { slot.location.length as usize } else { 0 };
                }
            }
        }
        let places = Vec::from_iter(places);
        let numbered = |(holding, place)| (holding, places.partition_point(|other| *other < place));
        Some(ScanChunk {
            holdings: holdings.into_iter().map(numbered).collect(),
            records: journal.reading(places),
        })
    }

    fn is_worth_reading(&self, share: DeliveryId, slot: Slot) -> bool {
        slot.reason.is_some() == (self.area == Area::Intercept)
            && self.wanted.filter.reason.is_none_or(|reason| slot.reason == Some(reason))
            && self.only.as_ref().is_none_or(|only| only.contains(share))
            && !self.unwanted.contains(share)
    }

    /// The shares of a leg that fit the filter.
    pub fn selections<'a>(
        &mut self,
        leg: &'a ScanChunk,
    ) -> impl Iterator<Item = SelectedEntry<'a>> + use<'a> {
        let (mut messages, mut fitting) = (Vec::new(), Vec::new());
        for (number, record) in record::split(&leg.records).enumerate() {
            let message = MessageRecord::parse(record);
            messages.push(message);
            let Some(message) = message else { continue };
            let fits = self.wanted.matches_message(&message);
            let recurs = !self.by_record && message.deliveries().nth(1).is_some();
            for share in message.deliveries().filter(|share| !share.is_settled()) {
                let id = DeliveryId::of(&message, &share);
                // Only the ledger knows a share's reason, and has been asked already.
                if fits && self.wanted.matches_delivery(&share, self.wanted.filter.reason) {
                    fitting.push(((number, id), share));
                } else if recurs {
                    self.unwanted.insert(id);
                }
            }
        }
        fitting.sort_unstable_by_key(|(key, _)| *key);
        leg.holdings.iter().filter_map(move |&(holding, number)| {
            let at = fitting.binary_search_by_key(&(number, holding.into()), |(key, _)| *key).ok()?;
            Some(SelectedEntry { entry: holding, message: messages[number]?, delivery: fitting[at].1 })
        })
    }
}

fn holding(queue: QueueId, position: u64, slot: Slot) -> QueueEntry {
    QueueEntry { queue, position, reason: slot.reason, possible_duplicate: slot.marked }
}

/// Whether the ledger still has a share as a leg found it.
pub fn is_unchanged(ledger: &QueueIndex, found: &QueueEntry) -> bool {
    let slot = ledger.index(found.queue).and_then(|index| index.get(found.position));
    slot.is_some_and(|slot| holding(found.queue, found.position, slot) == *found)
}

/// Some holdings, and their records, each once.
pub struct ScanChunk<Records = BytesMut> {
    /// Each with the number of its record.
    holdings: Vec<(QueueEntry, usize)>,
    records: Records,
}

impl ScanChunk<ReadPlan> {
    pub fn read(self, disk: &dyn Disk) -> Result<ScanChunk> {
        Ok(ScanChunk { holdings: self.holdings, records: self.records.run(disk)? })
    }
}
