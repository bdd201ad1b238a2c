//! Reads a backlog back for its link.
//!
//! A message for thousands of links has one long record, which each of them asks for. So such a record is read once and
//! kept for a while, and each link is given only its own shares of it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use foldhash::HashMap;
use matip_record as record;
use matip_record::log::{FetchRequest, LogResponse};
use matip_record::{LinkId, MessageRecord, WorkerId};
use parking_lot::Mutex;

use super::disk::Disk;
use super::error::Result;
use super::index::{Place, Slot};
use super::read_plan::ReadPlan;

/// A record with so many shares is worth keeping.
const WIDE_SHARES: u16 = 16;
const CACHE_BYTES: usize = 16 << 20;

/// A fetch, ready to be carried out on any thread.
pub struct PlannedFetch {
    pub(super) fetch: FetchRequest,
    pub(super) slots: Vec<Slot>,
    /// Of the same places.
    pub(super) reading: ReadPlan,
    pub(super) cache: Arc<Mutex<WideRecords>>,
}

impl PlannedFetch {
    pub fn run(self, disk: &dyn Disk) -> Result<(WorkerId, LogResponse)> {
        let FetchRequest { reader, queue, until, .. } = self.fetch;
        let is_wide = |slot: &Slot| slot.sharers.get() >= WIDE_SHARES;
        if !self.slots.iter().any(is_wide) {
            return Ok((
                reader,
                LogResponse::Fetched { queue, until, records: self.reading.run(disk)?.freeze() },
            ));
        }
        let mut cache = self.cache.lock();
        let kept: Vec<_> = self.slots.iter().map(|slot| cache.records.get(&slot.location).cloned()).collect();
        let read = self.reading.only(|place| !cache.records.contains_key(place)).run(disk)?;
        let (mut read, mut records) = (record::split(&read), BytesMut::new());
        for (slot, kept) in self.slots.iter().zip(kept) {
            let mut next = || read.next().expect("each record that is not kept was read");
            match kept {
                Some(wide) => wide.write_for(queue.link, &mut records),
                None if is_wide(slot) => {
                    cache.keep(slot.location, next()).write_for(queue.link, &mut records)
                }
                None => records.extend_from_slice(next()),
            }
        }
        Ok((reader, LogResponse::Fetched { queue, until, records: records.freeze() }))
    }
}

/// Those that were read last.
#[derive(Default)]
pub struct WideRecords {
    records: HashMap<Place, Arc<Wide>>,
    oldest_first: VecDeque<Place>,
    bytes: usize,
}

impl WideRecords {
    fn keep(&mut self, place: Place, record: &[u8]) -> Arc<Wide> {
        let wide = Arc::new(Wide::new(record));
        self.bytes += wide.weight();
        self.bytes -= self.records.insert(place, wide.clone()).map_or(0, |same| same.weight());
        self.oldest_first.push_back(place);
        while let Some(oldest) = self.oldest_first.pop_front_if(|_| self.bytes > CACHE_BYTES) {
            self.bytes -= self.records.remove(&oldest).map_or(0, |wide| wide.weight());
        }
        wide
    }
}

struct Wide {
    record: Box<[u8]>,
    /// Where all its shares are.
    all: Range<usize>,
    /// Where each is, by its link.
    shares: Vec<(u32, Range<u32>)>,
}

impl Wide {
    fn new(record: &[u8]) -> Wide {
        let message = MessageRecord::parse(record).expect("only messages are queued");
        let start = record::message_length(message.bytes.len(), 0, 0);
        let (mut shares, mut end) = (Vec::new(), start);
        for share in message.deliveries() {
            let length =
                record::message_length(0, 1, share.addressees().count()) - record::message_length(0, 0, 0);
            shares.push((share.link().0, end as u32..(end + length) as u32));
            end += length;
        }
        shares.sort_by_key(|(link, _)| *link);
        Wide { record: record.into(), all: start..end, shares }
    }

    fn weight(&self) -> usize {
        self.record.len() + size_of_val(&self.shares[..])
    }

    /// The record without the shares of other links. Its checksum no longer holds.
    fn write_for(&self, link: LinkId, out: &mut BytesMut) {
        let start = out.len();
        out.extend_from_slice(&self.record[..self.all.start]);
        let from_its_first = &self.shares[self.shares.partition_point(|(other, _)| *other < link.0)..];
        for (_, bytes) in from_its_first.iter().take_while(|(other, _)| *other == link.0) {
            out.extend_from_slice(&self.record[bytes.start as usize..bytes.end as usize]);
        }
        out.extend_from_slice(&self.record[self.all.end..]);
        let length = (out.len() - start) as u32;
        out[start + 4..start + 8].copy_from_slice(&length.to_le_bytes());
    }
}
