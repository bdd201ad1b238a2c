//! Rebuilds the ledger from the files, and tells a torn tail from damage. It changes nothing on disk.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use matip_record as record;

use super::batch_reader::BatchReader;
use super::disk::Disk;
use super::error::{During, Error, Result};
use super::format::{BatchHeader, BatchKind, CHECKPOINT, HEADER_LEN, REPAIRING};
use super::queue_index::QueueIndex;
use super::replica::Spot;
use super::{checkpoint, format, newest};

/// The files of a data directory, with their lengths.
pub struct Listing {
    pub segments: BTreeMap<u32, u64>,
    pub spares: BTreeMap<u32, u64>,
    pub all: BTreeMap<String, u64>,
}

impl Listing {
    pub fn read(disk: &dyn Disk) -> Result<Listing> {
        let all: BTreeMap<String, u64> = disk.list().during("list", disk, "")?.into_iter().collect();
        let by = |number: fn(&str) -> Option<u32>| {
            all.iter().filter_map(|(name, &size)| Some((number(name)?, size))).collect()
        };
        Ok(Listing { segments: by(format::segment_number), spares: by(format::spare_number), all })
    }

    /// A journal that is half repaired may read well, and yet its queues are not marked.
    pub fn read_unless_repairing(disk: &dyn Disk) -> Result<Listing> {
        let listing = Listing::read(disk)?;
        if listing.all.contains_key(REPAIRING) {
            Err(Error::Repairing { path: disk.path("") })
        } else {
            Ok(listing)
        }
    }

    pub fn scan<'a>(&self, disk: &'a dyn Disk, segment: u32) -> Result<BatchReader<'a>> {
        let name = format::segment_name(segment);
        let length = self.segments.get(&segment).ok_or_else(|| Error::Missing { path: disk.path(&name) })?;
        BatchReader::open(disk, name, *length)
    }
}

#[derive(Default)]
pub struct Recovered {
    pub ledger: QueueIndex,
    /// The header of the last intact batch. `None` if there is no segment.
    pub last: Option<BatchHeader>,
    /// Whether that batch has records and is not a segment's opening, so that damage to it would pass for a tear.
    pub unvouched: bool,
    /// Where the batches end, in each segment that was read.
    pub ends: BTreeMap<u32, u64>,
    /// What the last segment holds after its last intact batch: a commit that was never finished.
    pub torn: Option<Range<u64>>,
}

/// Reads every segment if `thorough`, and otherwise only those after the checkpoint.
pub fn recover(disk: &dyn Disk, listing: &Listing, thorough: bool) -> Result<Recovered> {
    if let Some(segment) = newest::missing(listing) {
        return Err(missing(disk, segment));
    }
    let mut recovered = read(disk, listing, thorough, None)?;
    if let Some((header, &last)) = recovered.last.zip(listing.segments.keys().next_back()) {
        recovered.examine_tail(listing.scan(disk, last)?, last, header)?;
    }
    recovered.check_needed(disk, listing)?;
    Ok(recovered)
}

/// The ledger as it stood before the batch at `until`. The journal may be written to meanwhile.
pub fn recover_until(disk: &dyn Disk, listing: &Listing, until: Spot) -> Result<QueueIndex> {
    let recovered = read(disk, listing, false, Some(until))?;
    recovered.check_needed(disk, listing)?;
    Ok(recovered.ledger)
}

fn missing(disk: &dyn Disk, segment: u32) -> Error {
    Error::Missing { path: disk.path(&format::segment_name(segment)) }
}

/// Reads up to the end, or up to the batch at `until`.
fn read(disk: &dyn Disk, listing: &Listing, thorough: bool, until: Option<Spot>) -> Result<Recovered> {
    let Some((&first, &last)) = listing.segments.keys().next().zip(listing.segments.keys().next_back())
    else {
        return Ok(Recovered::default());
    };
    if let Some(segment) = (first..last).find(|segment| !listing.segments.contains_key(segment)) {
        return Err(missing(disk, segment));
    }
    let opening = |segment| match listing.segments.contains_key(&segment)
        && until.is_none_or(|until| segment <= until.segment)
    {
        true => Ok(listing.scan(disk, segment)?.opening()?.map(|frame| frame.header)),
        false => Ok(None),
    };
    let short_cut = listing
        .all
        .get(CHECKPOINT)
        .filter(|_| !thorough)
        .map(|&length| checkpoint::load(disk, length, opening));
    let (ledger, start) = short_cut.transpose()?.flatten().unwrap_or((QueueIndex::default(), first));

    let mut recovered = Recovered { ledger, ..Recovered::default() };
    for segment in start..=last {
        if recovered.replay(disk, listing, segment, until)?.is_break() {
            break;
        }
    }
    Ok(recovered)
}

/// Whether a batch with the header `next` may stand after one with the header `last`.
pub fn follows(last: Option<BatchHeader>, next: BatchHeader) -> bool {
    let in_sequence =
        |last: BatchHeader| last.kind == BatchKind::Patch || next.index == last.index.wrapping_add(1);
    matches!(next.kind, BatchKind::Records | BatchKind::Patch)
        && last.is_none_or(|last| next.salt == last.salt && in_sequence(last))
}

impl Recovered {
    fn replay(
        &mut self,
        disk: &dyn Disk,
        listing: &Listing,
        segment: u32,
        until: Option<Spot>,
    ) -> Result<ControlFlow<()>> {
        // A segment gets its name only once its opening batch is synced, so that is never torn.
        let mut scan = listing.scan(disk, segment)?;
        let opening = scan.opening()?.map(|frame| frame.header).filter(|&header| follows(None, header));
        let opening = opening.ok_or_else(|| scan.damaged(0))?;
        if !follows(self.last, opening) {
            return Err(listing.scan(disk, segment - 1)?.damaged(self.ends[&(segment - 1)]));
        }
        let mut offset = 0;
        while let Some((frame, body)) =
            scan.batch(offset, opening.salt)?.filter(|(frame, _)| follows(self.last, frame.header))
        {
            if until.is_some_and(|until| Spot { segment, offset } >= until) {
                return Ok(ControlFlow::Break(()));
            }
            let mut at = offset + HEADER_LEN as u64;
            let sound = record::split(body).all(|record| {
                at += record.len() as u64;
                self.ledger.apply(record, segment, at - record.len() as u64).is_some()
            });
            if !sound {
                return Err(scan.damaged(offset));
            }
            self.ledger.next_id = self.ledger.next_id.max(frame.header.next_id);
            (self.last, self.unvouched) = (Some(frame.header), offset > 0 && !body.is_empty());
            offset += frame.length();
        }
        self.ends.insert(segment, offset);
        if offset == 0 { Err(scan.damaged(0)) } else { Ok(ControlFlow::Continue(())) }
    }

    fn check_needed(&self, disk: &dyn Disk, listing: &Listing) -> Result<()> {
        let needed =
            self.last.map(|header| header.oldest_needed).into_iter().chain(self.ledger.oldest_live_segment());
        match needed.min().zip(listing.segments.keys().next()) {
            Some((needed, &first)) if needed < first => Err(missing(disk, needed)),
            _ => Ok(()),
        }
    }

    /// If any later header vouches that the first unreadable batch was synced, it was not torn but damaged.
    fn examine_tail(&mut self, mut scan: BatchReader<'_>, segment: u32, last: BatchHeader) -> Result<()> {
        let end = self.ends[&segment];
        let written = scan.written_end(end)?;
        if written > end {
            if scan
                .find(end, |frame| frame.header.salt == last.salt && frame.header.synced > last.index)?
                .is_some()
            {
                return Err(scan.damaged(end));
            }
            self.torn = Some(end..written);
        }
        Ok(())
    }
}
