//! Goes through the queues or the intercept for an operator, a small chunk at a time.
//!
//! Each chunk is planned on the commit thread and read on another. Between chunks a scan holds nothing but its
//! positions, so retention goes on meanwhile, and a backlog of any length costs next to no memory.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use bytes::BytesMut;
use matip_common::limits;
use matip_record::{self as record, MessageRecord, QueueEntry, QueueId, SelectedEntry};

use super::{IndexSlot, IndexedQueue, QueueIndex, RecordLocation};
use crate::disk::Disk;
use crate::filter::Matcher;
use crate::{DeliveryId, DeliverySet, Journal, ReadPlan, Result};

/// The most bytes that a chunk reads. The limit on its weight counts only a small part of a record with many deliveries.
const MAX_READ_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Queues,
    Intercept,
}

/// The positions of one queue that are still to be scanned. The least cursor goes next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueCursor {
    /// In a scan by record, where the record at `start` was last seen.
    location: Option<RecordLocation>,
    queue: QueueId,
    start: u64,
    /// The queue's tail when the scan began, so that a scan never meets the deliveries that it has moved.
    end: u64,
}

pub struct QueueScan {
    area: Area,
    cursors: BinaryHeap<Reverse<QueueCursor>>,
    matcher: Matcher,
    by_record: bool,
    only: Option<Arc<DeliverySet>>,
    /// In a scan by link, the deliveries that are known not to match, since their record was read for another link.
    rejected: DeliverySet,
}

impl QueueScan {
    /// Starts a scan in the order of link, priority and position.
    pub fn begin(index: &QueueIndex, area: Area, matcher: Matcher, after: Option<DeliveryId>) -> QueueScan {
        let cursors = index.queues().filter_map(|(queue, IndexedQueue { slots, .. })| {
            let start = match after {
                Some(DeliveryId(last, _)) if queue < last => return None,
                Some(DeliveryId(last, position)) if queue == last => position.saturating_add(1),
                _ => 0,
            };
            let is_wanted = matcher.link.is_none_or(|link| link == queue.link)
                && matcher.filter.priority.is_none_or(|priority| priority == queue.priority)
                && if area == Area::Queues { slots.waiting > 0 } else { slots.has_intercepted };
            let cursor = QueueCursor { location: None, queue, start, end: slots.tail() };
            (is_wanted && start < cursor.end).then_some(Reverse(cursor))
        });
        let (cursors, rejected) = (cursors.collect(), DeliverySet::default());
        QueueScan { area, cursors, matcher, by_record: false, only: None, rejected }
    }

    /// Makes the scan go through all queues side by side, each in its own order. The deliveries of one record then come
    /// together, and the record is read only once.
    pub fn by_record(self) -> QueueScan {
        QueueScan { by_record: true, ..self }
    }

    /// Makes the scan skip all deliveries but these, without reading their records.
    pub fn only(self, deliveries: Option<Arc<DeliverySet>>) -> QueueScan {
        let Some(only) = deliveries else { return self };
        let narrow = |Reverse(cursor): Reverse<QueueCursor>| {
            let span = only.span(cursor.queue);
            let (start, end) = (cursor.start.max(span.start), cursor.end.min(span.end));
            (start < end).then_some(Reverse(QueueCursor { start, end, ..cursor }))
        };
        QueueScan { cursors: self.cursors.into_iter().filter_map(narrow).collect(), only: Some(only), ..self }
    }

    pub fn is_finished(&self) -> bool {
        self.cursors.is_empty()
    }

    /// Plans the next chunk, which may be empty. Returns `None` while the queue index is ahead of the disk.
    pub fn next_chunk(&mut self, journal: &Journal) -> Option<ScanChunk<ReadPlan>> {
        let log = journal.readable()?;
        let (mut entries, mut locations) = (Vec::<(QueueEntry, RecordLocation)>::new(), BTreeSet::new());
        let (mut weight, mut bytes, mut seen) = (0, 0, 0);
        'chunk: while let Some(Reverse(QueueCursor { queue, start, end, .. })) = self.cursors.pop() {
            for (position, slot) in log.index.range(queue, start..end) {
                let location = self.by_record.then_some(slot.location);
                // A scan by record keeps the deliveries of one record in one chunk, if it can.
                let is_full = seen >= limits::ACTION_INDEX_SLOTS
                    || (entries.last().map(|(_, last)| *last) != location
                        && (entries.len() >= limits::ACTION_DELIVERIES
                            || weight >= limits::ACTION_READ_BYTES
                            || bytes >= MAX_READ_BYTES));
                let other_is_earlier =
                    self.cursors.peek().is_some_and(|Reverse(next)| next.location < location);
                seen += 1;
                if is_full || other_is_earlier {
                    self.cursors.push(Reverse(QueueCursor { location, queue, start: position, end }));
                    if is_full { break 'chunk } else { continue 'chunk }
                }
                let id = DeliveryId(queue, position);
                if self.is_worth_reading(id, slot) {
                    entries.push((entry(id, slot), slot.location));
                    weight += slot.weight() as usize;
                    bytes += if locations.insert(slot.location) { slot.location.length as usize } else { 0 };
                }
            }
        }
        let locations = Vec::from_iter(locations);
        let numbered = |(entry, location)| (entry, locations.partition_point(|other| *other < location));
        let entries = entries.into_iter().map(numbered).collect();
        Some(ScanChunk { entries, records: log.plan_read(locations) })
    }

    fn is_worth_reading(&self, id: DeliveryId, slot: IndexSlot) -> bool {
        slot.is_waiting() == (self.area == Area::Queues)
            && self.matcher.filter.reason.is_none_or(|reason| slot.reason == Some(reason))
            && self.only.as_ref().is_none_or(|only| only.contains(id))
            && !self.rejected.contains(id)
    }

    /// The deliveries of a chunk that match the filter.
    pub fn selections<'a>(
        &mut self,
        chunk: &'a ScanChunk,
    ) -> impl Iterator<Item = SelectedEntry<'a>> + use<'a> {
        let mut matching = Vec::new();
        for (number, record) in record::split(&chunk.records).enumerate() {
            let Some(message) = MessageRecord::parse(record) else { continue };
            let matches = self.matcher.matches_message(&message);
            let may_come_again = !self.by_record && message.deliveries().nth(1).is_some();
            for delivery in message.deliveries().filter(|delivery| !delivery.is_settled()) {
                let id = DeliveryId::of(&message, &delivery);
                // Only the index knows a delivery's present reason, and `is_worth_reading` has checked that.
                if matches && self.matcher.matches_delivery(&delivery, self.matcher.filter.reason) {
                    matching.push(((number, id), message, delivery));
                } else if may_come_again {
                    self.rejected.insert(id);
                }
            }
        }
        matching.sort_unstable_by_key(|(key, ..)| *key);
        chunk.entries.iter().filter_map(move |&(entry, number)| {
            let at = matching.binary_search_by_key(&(number, entry.into()), |(key, ..)| *key).ok()?;
            Some(SelectedEntry { entry, message: matching[at].1, delivery: matching[at].2 })
        })
    }
}

fn entry(DeliveryId(queue, position): DeliveryId, slot: IndexSlot) -> QueueEntry {
    QueueEntry { queue, position, reason: slot.reason, possible_duplicate: slot.possible_duplicate }
}

/// Whether the index still has a delivery in the state in which a scan found it.
pub fn is_unchanged(index: &QueueIndex, &found: &QueueEntry) -> bool {
    index.get(found.into()).is_some_and(|slot| entry(found.into(), slot) == found)
}

/// Some queue entries, and their records, each once. The records are a [`ReadPlan`] until they are read.
pub struct ScanChunk<Records = BytesMut> {
    /// Each entry comes with the number of its record.
    entries: Vec<(QueueEntry, usize)>,
    records: Records,
}

impl ScanChunk<ReadPlan> {
    pub fn read(self, disk: &dyn Disk) -> Result<ScanChunk> {
        Ok(ScanChunk { entries: self.entries, records: self.records.run(disk)? })
    }
}
