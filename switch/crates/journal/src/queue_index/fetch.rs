//! Reads a backlog back from disk for its link.
//!
//! A message for thousands of links has one long, *wide* record, which each of the links asks for. Such a record is
//! read once and cached, and each link gets only its own deliveries from it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use foldhash::HashMap;
use matip_record::log::{FetchRequest, LogResponse};
use matip_record::{self as record, LinkId, MessageRecord, WorkerId};
use parking_lot::Mutex;

use super::{IndexSlot, RecordLocation};
use crate::appender::Appender;
use crate::disk::Disk;
use crate::{ReadPlan, Result};

/// A record with at least this many deliveries is wide.
const WIDE_DELIVERIES: u16 = 16;
const CACHE_BYTES: usize = 16 << 20;

/// The commit thread never locks the cache: only the threads that run the fetches do.
pub type SharedCache = Arc<Mutex<WideRecordCache>>;

/// A fetch whose records have been located, so that any thread can run it.
pub struct PlannedFetch {
    request: FetchRequest,
    slots: Vec<IndexSlot>,
    reads: ReadPlan,
    cache: SharedCache,
}

impl PlannedFetch {
    pub(crate) fn new(mut request: FetchRequest, log: &Appender, cache: &SharedCache) -> PlannedFetch {
        let (mut slots, mut bytes) = (Vec::new(), 0);
        let live = log.index.range(request.queue, request.from..request.until);
        for (position, slot) in live.filter(|(_, slot)| slot.is_waiting()) {
            if bytes >= request.bytes {
                request.until = position;
                break;
            }
            bytes += slot.location.length as usize;
            slots.push(slot);
        }
        let reads = log.plan_read(slots.iter().map(|slot| slot.location).collect());
        PlannedFetch { request, slots, reads, cache: cache.clone() }
    }

    /// Reads the records, and returns the worker that asked, with its response.
    pub fn run(mut self, disk: &dyn Disk) -> Result<(WorkerId, LogResponse)> {
        let FetchRequest { reader, queue, until, .. } = self.request;
        let respond =
            |records: BytesMut| (reader, LogResponse::Fetched { queue, until, records: records.freeze() });
        let is_wide = |slot: &IndexSlot| slot.deliveries.get() >= WIDE_DELIVERIES;
        if !self.slots.iter().any(is_wide) {
            return self.reads.run(disk).map(respond);
        }
        let mut cache = self.cache.lock();
        let cached: Vec<_> =
            self.slots.iter().map(|slot| cache.records.get(&slot.location).cloned()).collect();
        self.reads.locations.retain(|location| !cache.records.contains_key(location));
        let read = self.reads.run(disk)?;
        let (mut read, mut records) = (record::split(&read), BytesMut::new());
        for (slot, cached) in self.slots.iter().zip(cached) {
            let mut next = || read.next().expect("each record that is not cached was read");
            match cached {
                Some(wide) => wide.write_for(queue.link, &mut records),
                None if is_wide(slot) => cache.add(slot.location, next()).write_for(queue.link, &mut records),
                None => records.extend_from_slice(next()),
            }
        }
        Ok(respond(records))
    }
}

/// The wide records that were read last, up to [`CACHE_BYTES`].
#[derive(Default)]
pub struct WideRecordCache {
    records: HashMap<RecordLocation, Arc<WideRecord>>,
    oldest_first: VecDeque<RecordLocation>,
    bytes: usize,
}

impl WideRecordCache {
    fn add(&mut self, location: RecordLocation, record: &[u8]) -> Arc<WideRecord> {
        let wide = Arc::new(WideRecord::new(record));
        self.bytes += wide.memory();
        self.bytes -= self.records.insert(location, wide.clone()).map_or(0, |same| same.memory());
        self.oldest_first.push_back(location);
        while let Some(oldest) = self.oldest_first.pop_front_if(|_| self.bytes > CACHE_BYTES) {
            self.bytes -= self.records.remove(&oldest).map_or(0, |wide| wide.memory());
        }
        wide
    }
}

struct WideRecord {
    record: Box<[u8]>,
    /// The part of the record that holds the deliveries.
    deliveries: Range<usize>,
    /// Each delivery's link number and its part of the record, sorted by link.
    by_link: Vec<(u32, Range<u32>)>,
}

impl WideRecord {
    fn new(record: &[u8]) -> WideRecord {
        let message = MessageRecord::parse(record).expect("only messages are queued");
        let start = record::message_length(message.bytes.len(), 0, 0);
        let (mut by_link, mut end) = (Vec::new(), start);
        for delivery in message.deliveries() {
            let length = record::DELIVERY_HEADER_LEN + delivery.addressee_count() * record::ADDRESSEE_LEN;
            by_link.push((delivery.link().0, end as u32..(end + length) as u32));
            end += length;
        }
        by_link.sort_by_key(|(link, _)| *link);
        WideRecord { record: record.into(), deliveries: start..end, by_link }
    }

    fn memory(&self) -> usize {
        self.record.len() + size_of_val(&self.by_link[..])
    }

    /// Writes the record without the deliveries of other links. The copy's checksum is no longer valid.
    fn write_for(&self, link: LinkId, out: &mut BytesMut) {
        let start = out.len();
        out.extend_from_slice(&self.record[..self.deliveries.start]);
        let first = self.by_link.partition_point(|(other, _)| *other < link.0);
        for (_, bytes) in self.by_link[first..].iter().take_while(|(other, _)| *other == link.0) {
            out.extend_from_slice(&self.record[bytes.start as usize..bytes.end as usize]);
        }
        out.extend_from_slice(&self.record[self.deliveries.end..]);
        let length = (out.len() - start) as u32;
        out[start + 4..start + 8].copy_from_slice(&length.to_le_bytes());
    }
}
