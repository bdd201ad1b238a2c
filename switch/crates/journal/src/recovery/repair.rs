//! `matip journal repair`: overwrites each damaged range with a *patch*, a batch of those of its records that are still
//! intact. Then it marks everything queued or intercepted as a possible duplicate, since outcomes may be lost.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_config::Config;
use matip_record::{self as record, MessageRecord, Outcome, OutcomeKind, Record};
use serde::Serialize;

use super::replay::{self, Start};
use super::{RecoveryMode, resume};
use crate::disk::{Disk, identity};
use crate::filter::Filter;
use crate::format::{
    self, BatchHeader, BatchKind, CHECKPOINT, HARD_STATE, HEADER_LEN, ParsedHeader, REPAIRING, Salt,
};
use crate::segments::{BatchReader, newest_marker};
use crate::{Area, During, Error, Journal, Listing, QueueScan, Result};

/// A range of the journal that could not be read as batches.
#[derive(Debug, Default, Serialize)]
pub struct Damage {
    pub file: PathBuf,
    /// Whether the whole file was missing.
    pub missing: bool,
    pub offset: u64,
    pub length: u64,
    /// A copy of the range as it was found.
    pub saved_as: Option<PathBuf>,
    pub messages_saved: usize,
    /// The gaps between the intact records: damaged batch headers, and whatever is lost.
    pub unreadable: Vec<Unreadable>,
}

#[derive(Debug, Serialize)]
pub struct Unreadable {
    pub offset: u64,
    pub length: u64,
    /// The ID that the bytes seem to give, if they still look like a message.
    pub message: Option<String>,
}

pub fn repair(disk: Arc<dyn Disk>, config: &Config, now: Timestamp) -> Result<(Journal, Vec<Damage>)> {
    let listing = &Listing::read(&*disk)?;
    let salt = find_salt(listing)?;
    disk.open(REPAIRING).during("create", &*disk, REPAIRING)?;
    // A node's vote is dropped too, since the repaired log is no longer the one that it voted with.
    listing.remove([CHECKPOINT, HARD_STATE])?;
    disk.sync().during("sync", &*disk, "")?;
    let damage = Patcher { listing, salt, now, last: None, damage: Vec::new() }.patch_all()?;

    let listing = &Listing::read(&*disk)?;
    let recovered = replay::recover(listing, Start::OldestSegment)?;
    let mut journal = resume(disk.clone(), listing, recovered, RecoveryMode::Single(config), salt, now)?;
    journal.mark_all(now)?;
    journal.close(now)?;
    identity::renew_unless_full(&*disk)?;
    disk.remove(REPAIRING).and_then(|()| disk.sync()).during("remove", &*disk, REPAIRING)?;
    Ok((journal, damage))
}

/// Marks every intercepted delivery as a possible duplicate. An operator may have sent it on, in records that are lost,
/// and the send watermark covers only queued deliveries.
pub(crate) fn mark_intercepted(journal: &mut Journal, now: Timestamp) -> Result<()> {
    let everything = Filter::default().bind(&[]).expect("it names no link");
    let mut scan = QueueScan::begin(journal.queue_index(), Area::Intercept, everything, None);
    while !scan.is_finished() {
        let disk = &*journal.appender.disk;
        let chunk = scan.next_chunk(journal).ok_or_else(|| Error::no_space(disk))?.read(disk)?;
        let outcomes = scan.selections(&chunk).filter_map(|selected| {
            let outcome = selected.outcome(OutcomeKind::Intercepted(selected.entry.reason?));
            (!selected.entry.possible_duplicate).then_some(Outcome { possible_duplicate: true, ..outcome })
        });
        let (outcomes, mut records) = (Vec::from_iter(outcomes), BytesMut::new());
        if !outcomes.is_empty() {
            record::write_outcomes(&mut records, now, &outcomes);
            journal.commit_own_records(records, now)?;
        }
    }
    Ok(())
}

/// Trusts a header at the start of a segment before any other, since a message's text cannot forge that one.
fn find_salt(listing: &Listing<'_>) -> Result<Salt> {
    let readers = || listing.segments.keys().map(|&segment| listing.open_segment(segment));
    let openings = readers().map(|reader| reader?.header_at(0)).collect::<Result<Vec<_>>>()?;
    let mut anywhere = readers().filter_map(|it| it.and_then(|mut it| it.find(0, |_| true)).transpose());
    let header = match openings.into_iter().flatten().next() {
        None => anywhere.next().transpose()?.map(|(_, header)| header),
        header => header,
    };
    Ok(header.map_or_else(|| Salt(fastrand::u32(..)), |header| header.journal_salt()))
}

struct Patcher<'a> {
    listing: &'a Listing<'a>,
    salt: Salt,
    now: Timestamp,
    /// The header of the last batch that was read or patched in.
    last: Option<BatchHeader>,
    damage: Vec<Damage>,
}

impl Patcher<'_> {
    fn patch_all(mut self) -> Result<Vec<Damage>> {
        let segments = self.listing.segments.keys().copied();
        let (first, last) = (segments.clone().min().unwrap_or(1), segments.max().unwrap_or(0));
        (first..=last).try_for_each(|segment| self.patch_segment(segment))?;
        // The last batch may still need segments from before the first one that is left.
        let needed = self.last.map_or(first, |header| header.oldest_needed.max(1));
        (needed..first).rev().try_for_each(|segment| self.patch_segment(segment))?;
        if let Some(newest) = newest_marker::missing_segment(self.listing) {
            let lost = if self.listing.segments.is_empty() { newest } else { last + 1 }..=newest;
            let files = lost.map(|segment| self.listing.disk.path(&format::segment_name(segment)));
            self.damage.extend(files.map(|file| Damage { file, missing: true, ..Damage::default() }));
            newest_marker::reset(self.listing, None)?;
        }
        Ok(self.damage)
    }

    fn patch_segment(&mut self, segment: u32) -> Result<()> {
        let length = self.listing.segments.get(&segment).copied().unwrap_or(0);
        let (mut reader, mut offset) = (BatchReader::segment(self.listing.disk, segment, length)?, 0);
        let own = self.header_for(&mut reader, segment)?;
        loop {
            // An intact batch that is out of sequence counts as damage too.
            while let Some((parsed, _)) = reader.batch(offset, own.salt)?
                && parsed.header.follows(self.last)
            {
                (self.last, offset) = (Some(parsed.header), offset + parsed.length());
            }
            let next = next_intact_batch(&mut reader, offset, own.salt)?;
            let end = next.map_or_else(|| erase_stale(&mut reader, offset, &own), Ok)?;
            if end > offset || offset == 0 || self.is_cut_short(segment)? {
                // A torn record can end in zeros, and a patch needs room for its header.
                let end = next.unwrap_or(end + record::PREFIX_LEN as u64 + HEADER_LEN as u64);
                self.patch(&mut reader, offset..end, segment, &own)?;
            }
            let Some(next) = next else { return Ok(()) };
            offset = next;
        }
    }

    /// A header with the salt of `segment`. The first header that is left in its file shows that the file was reused, by
    /// saying so or by being from before the segment.
    fn header_for(&self, reader: &mut BatchReader<'_>, segment: u32) -> Result<BatchHeader> {
        let is_older = |it: BatchHeader| self.last.is_some_and(|last| it.index < last.index);
        let reused_as = match reader.find(0, |it| it.journal_salt() == self.salt)? {
            Some((0, opening)) => opening.reused_as,
            Some((_, first)) if first.reused_as != 0 || is_older(first) => segment,
            _ => 0,
        };
        Ok(BatchHeader { salt: self.salt, ..BatchHeader::default() }.reused_as(reused_as))
    }

    /// Whether batches are missing between the last one read and the next segment.
    fn is_cut_short(&self, segment: u32) -> Result<bool> {
        let Some(mut next) = self.listing.open(&format::segment_name(segment + 1))? else { return Ok(false) };
        let salt = self.header_for(&mut next, segment + 1)?.salt;
        Ok(next.batch(0, salt)?.is_some_and(|(parsed, _)| !parsed.header.follows(self.last)))
    }

    fn patch(
        &mut self,
        reader: &mut BatchReader<'_>,
        range: Range<u64>,
        segment: u32,
        own: &BatchHeader,
    ) -> Result<()> {
        let (disk, offset, length) = (self.listing.disk, range.start, range.end - range.start);
        let (file, missing) = (disk.path(&reader.name), !self.listing.segments.contains_key(&segment));
        let copy = (!missing).then(|| reader.save_aside(range.clone(), "damaged")).transpose()?;
        let saved_as = copy.map(|name| disk.path(&name));
        let mut damage = Damage { file, missing, offset, length, saved_as, ..Damage::default() };
        let mut patch = vec![0; HEADER_LEN];
        damage.salvage(reader.bytes(range)?, own.salt, &mut patch);
        patch.resize(patch.len().max(length as usize), 0);
        let last = self.last.unwrap_or(BatchHeader { oldest_needed: segment, ..BatchHeader::default() });
        let (kind, index) = (BatchKind::Patch, last.index + 1);
        let header = BatchHeader { kind, salt: self.salt, reused_as: 0, index, time: self.now, ..last };
        self.last.insert(header.reused_as(own.reused_as)).write(&mut patch);
        self.damage.push(damage);
        reader.overwrite(offset, &patch)
    }
}

fn next_intact_batch(reader: &mut BatchReader<'_>, damaged: u64, salt: Salt) -> Result<Option<u64>> {
    let mut from = damaged + HEADER_LEN as u64;
    while let Some((at, _)) = reader.find(from, |header| header.salt == salt)? {
        if reader.batch(at, salt)?.is_some() {
            return Ok(Some(at));
        }
        from = at + 1;
    }
    Ok(None)
}

/// Erases the old bytes of a reused file whose last intact batch ends at `from`. Returns where its own bytes end.
fn erase_stale(reader: &mut BatchReader<'_>, from: u64, own: &BatchHeader) -> Result<u64> {
    let mut end = reader.own_end(from, own)?;
    if own.reused_as != 0 {
        let (mut records, written_end) = (Vec::new(), reader.written_end(from)?);
        // A write that the disk has dropped leaves an old header in the midst of the segment's own records.
        let intact = Damage::default().salvage(reader.bytes(from..written_end)?, own.salt, &mut records);
        end = end.max(from + intact as u64);
        if records.is_empty() && !reader.was_written_at(from, own)? {
            end = from;
        }
        reader.zero(end..written_end.max(end))?;
    }
    Ok(end)
}

impl Damage {
    /// Copies the intact records in the damaged `bytes`, which start where a batch did, to `out`. It counts the
    /// messages among them, and notes the gaps between them. Returns where the last intact record or header ends.
    fn salvage(&mut self, bytes: &[u8], salt: Salt, out: &mut Vec<u8>) -> usize {
        let (mut at, mut gap_start) = (0, 0);
        while at < bytes.len() {
            let rest = &bytes[at..];
            let is_record = |&length: &usize| at >= HEADER_LEN && Record::parse(&rest[..length]).is_some();
            let record = record::length(rest).filter(is_record).and_then(|_| salt.record(rest));
            let is_header = || ParsedHeader::parse(rest).is_ok_and(|parsed| parsed.header.salt == salt);
            let Some(length) = record.map(<[u8]>::len).or_else(|| is_header().then_some(HEADER_LEN)) else {
                at += 1;
                continue;
            };
            self.note_gap(gap_start, &bytes[gap_start..at]);
            out.extend_from_slice(record.unwrap_or_default());
            self.messages_saved += usize::from(record.and_then(MessageRecord::parse).is_some());
            at += length;
            gap_start = at;
        }
        self.note_gap(gap_start, &bytes[gap_start..]);
        gap_start
    }

    fn note_gap(&mut self, start: usize, lost: &[u8]) {
        if lost.iter().any(|&byte| byte != 0) {
            let message =
                record::split(lost).next().and_then(MessageRecord::parse).map(|it| it.id().to_string());
            let (offset, length) = (self.offset + start as u64, lost.len() as u64);
            self.unreadable.push(Unreadable { offset, length, message });
        }
    }
}
