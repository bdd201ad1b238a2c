//! A snapshot is the links' records and the undelivered messages, as retention would carry them forward. None is
//! kept: it is made from the journal when another node needs one.

use bytes::{Bytes, BytesMut};
use matip_record as record;
use matip_record::MessageId;

use super::entries::Shelved;
use super::log_metadata;
use super::log_metadata::EntryId;
use crate::error::{Error, Result};
use crate::index::Place;
use crate::queue_index::QueueIndex;
use crate::read_plan::{Pin, ReadPlan};
use crate::recovery;
use crate::recovery::Listing;

const PART_BYTES: u64 = 1 << 20;

pub struct SnapshotReader {
    shelved: Shelved,
    ledger: QueueIndex,
    links: Option<Vec<u8>>,
    /// Those still to be read, the next one last.
    places: Vec<Place>,
}

impl SnapshotReader {
    /// The running ledger is ahead of what is committed, so the one as of `last` is read from the files.
    pub fn as_of(shelved: Shelved, last: Option<EntryId>) -> Result<SnapshotReader> {
        let mut listing = Listing::read(&*shelved.disk)?;
        listing.segments = shelved.segments.iter().map(|&(number, length, _)| (number, length)).collect();
        let until = shelved.locate(log_metadata::count(last))?.unwrap_or(shelved.end);
        let ledger = recovery::recover_until(&*shelved.disk, &listing, until)?;
        if ledger.log_metadata.last() != last {
            return Err(Error::Overtaken { path: shelved.disk.path("") });
        }
        let slots = ledger.all_slots().flat_map(|(_, index)| index.iter());
        let mut places: Vec<_> = slots.map(|(_, slot)| slot.location).collect();
        places.sort_unstable_by(|a, b| b.cmp(a));
        places.dedup();
        let mut links = Vec::new();
        ledger.write_links(&mut links);
        Ok(SnapshotReader { shelved, ledger, links: Some(links), places })
    }

    pub fn next_id(&self) -> MessageId {
        self.ledger.next_id
    }

    /// Some more whole records, or `None` at the end.
    pub fn next_part(&mut self) -> Result<Option<Bytes>> {
        if let Some(links) = self.links.take() {
            return Ok(Some(links.into()));
        }
        let (mut places, mut bytes) = (Vec::new(), 0);
        while let Some(place) = self.places.pop_if(|_| bytes < PART_BYTES) {
            bytes += u64::from(place.length);
            places.push(place);
        }
        let mut records: BytesMut =
            ReadPlan::new(places, self.shelved.salt, |_| Pin::default()).run(&*self.shelved.disk)?;
        let mut rest = &mut records[..];
        while let Some(record) = record::length(rest).and_then(|length| rest.split_off_mut(..length)) {
            self.ledger.bring_up_to_date(record);
        }
        Ok((bytes > 0).then(|| records.freeze()))
    }
}
