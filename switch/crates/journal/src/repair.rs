//! Repair: lays a patch over each damaged stretch, holding the records in it that are still intact, and has
//! everything queued or intercepted marked as a possible duplicate.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_config::Config;
use matip_record as record;
use matip_record::log::RecordBatch;
use matip_record::{MessageRecord, Outcome, OutcomeKind, Record, SelectedEntry, WorkerId};
use serde::Serialize;

use super::batch_reader::BatchReader;
use super::disk::Disk;
use super::error::{During, Result};
use super::filter::Filter;
use super::format::{BatchHeader, BatchKind, CHECKPOINT, HEADER_LEN, REPAIRING, STANDING, Salt};
use super::opening::Role;
use super::queue_scan::{Area, QueueScan};
use super::recovery::Listing;
use super::store::Journal;
use super::{format, identity, newest, opening, recovery};

/// A stretch of the journal that could not be read as batches.
#[derive(Debug, Default, Serialize)]
pub struct Damage {
    pub file: PathBuf,
    /// True if the whole file was missing.
    pub missing: bool,
    pub offset: u64,
    pub length: u64,
    /// A copy of the stretch as it was found.
    pub saved_as: Option<PathBuf>,
    pub messages_saved: usize,
    /// What lay between the intact records: batch headers, and whatever is lost.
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
    let listing = Listing::read(&*disk)?;
    let salt = find_salt(&*disk, &listing)?;
    disk.open(REPAIRING).during("create", &*disk, REPAIRING)?;
    // A repaired log is no longer the one that a node has voted with.
    for name in [CHECKPOINT, STANDING].into_iter().filter(|name| listing.all.contains_key(*name)) {
        disk.remove(name).during("remove", &*disk, name)?;
    }
    disk.sync().during("sync", &*disk, "")?;

    let mut mender = Mender { disk: &*disk, salt, now, last: None, damage: Vec::new() };
    let segments = || listing.segments.keys().copied();
    let (first, last) = (segments().min().unwrap_or(1), segments().max().unwrap_or(0));
    (first..=last).try_for_each(|segment| mender.mend(segment, &listing))?;
    // Segments from before the first, which the last batch still needed.
    let needed = mender.last.map_or(first, |header| header.oldest_needed.max(1));
    (needed..first).rev().try_for_each(|segment| mender.mend(segment, &listing))?;
    let mut damage = mender.damage;
    if let Some(newest) = newest::missing(&listing) {
        let lost = if listing.segments.is_empty() { newest } else { last + 1 }..=newest;
        damage.extend(lost.map(|segment| Damage {
            file: disk.path(&format::segment_name(segment)),
            missing: true,
            ..Damage::default()
        }));
        newest::reset(&*disk, &listing, None)?;
    }

    let listing = Listing::read(&*disk)?;
    let recovered = recovery::recover(&*disk, &listing, true)?;
    let role = Role::Single(&config.links);
    let mut journal = opening::resume(disk.clone(), &listing, recovered, &config.journal, role, salt, now)?;
    journal.mark_all(now)?;
    journal.close(now)?;
    identity::renew_unless_full(&*disk)?;
    disk.remove(REPAIRING).and_then(|()| disk.sync()).during("remove", &*disk, REPAIRING)?;
    Ok((journal, damage))
}

impl Journal {
    /// Has all that is queued or intercepted leave as a possible duplicate. Returns once that is committed.
    pub fn mark_all(&mut self, now: Timestamp) -> Result<()> {
        let disk = self.disk.clone();
        self.queue_index.suspect_all();
        self.write_links();
        opening::settle(self, &*disk, now)?;
        mark_intercept(self, &*disk, now)
    }
}

/// An operator may have sent on what is in the intercept, in records that are lost. No horizon covers that.
fn mark_intercept(journal: &mut Journal, disk: &dyn Disk, now: Timestamp) -> Result<()> {
    let everything = Filter::default().bind(&[]).expect("it names no link");
    let mut walk = QueueScan::begin(journal.queue_index(), Area::Intercept, everything, None);
    while !walk.is_finished() {
        let leg = walk.next_chunk(journal).ok_or_else(|| opening::no_space(disk))?.read(disk)?;
        let marking = |pick: SelectedEntry<'_>| {
            Some(Outcome {
                possible_duplicate: true,
                ..pick.outcome(OutcomeKind::Intercepted(pick.entry.reason?))
            })
        };
        let outcomes: Vec<_> =
            walk.selections(&leg).filter(|pick| !pick.entry.possible_duplicate).filter_map(marking).collect();
        if !outcomes.is_empty() {
            let mut records = BytesMut::new();
            record::write_outcomes(&mut records, now, &outcomes);
            journal.append(RecordBatch { author: WorkerId(0), readers: 0, records });
            opening::settle(journal, disk, now)?;
        }
    }
    Ok(())
}

/// Segments' openings are trusted first, since a message's text cannot be one.
fn find_salt(disk: &dyn Disk, listing: &Listing) -> Result<Salt> {
    let scans = || listing.segments.keys().map(|&segment| listing.scan(disk, segment));
    let openings = scans().map(|scan| scan?.opening()).collect::<Result<Vec<_>>>()?;
    let mut anywhere =
        scans().filter_map(|scan| scan.and_then(|mut scan| scan.find(0, |_| true)).transpose());
    let frame = match openings.into_iter().flatten().next() {
        None => anywhere.next().transpose()?.map(|(_, frame)| frame),
        frame => frame,
    };
    Ok(frame.map_or_else(|| Salt(fastrand::u32(..)), |frame| frame.header.salt))
}

struct Mender<'a> {
    disk: &'a dyn Disk,
    salt: Salt,
    now: Timestamp,
    last: Option<BatchHeader>,
    damage: Vec<Damage>,
}

impl Mender<'_> {
    fn mend(&mut self, segment: u32, listing: &Listing) -> Result<()> {
        let length = listing.segments.get(&segment).copied();
        let mut scan = BatchReader::open(self.disk, format::segment_name(segment), length.unwrap_or(0))?;
        let (salt, mut offset) = (self.salt, 0);
        loop {
            // An intact batch in the wrong place is damage too.
            if let Some((frame, _)) =
                scan.batch(offset, salt)?.filter(|(frame, _)| recovery::follows(self.last, frame.header))
            {
                (self.last, offset) = (Some(frame.header), offset + frame.length());
                continue;
            }
            let next = self.next_intact(&mut scan, offset)?;
            let end = next.map_or_else(|| scan.written_end(offset), Ok)?;
            if end > offset || offset == 0 || self.is_cut_short(segment, listing)? {
                // A torn record can end in zeros, and a patch needs room for its header.
                let end = next.unwrap_or(end + record::PREFIX_LEN as u64 + HEADER_LEN as u64);
                self.patch(&mut scan, offset..end, segment, length.is_none())?;
            }
            match next {
                Some(next) => offset = next,
                None => return Ok(()),
            }
        }
    }

    fn next_intact(&self, scan: &mut BatchReader<'_>, damaged: u64) -> Result<Option<u64>> {
        let mut from = damaged + HEADER_LEN as u64;
        while let Some((at, _)) = scan.find(from, |frame| frame.header.salt == self.salt)? {
            if scan.batch(at, self.salt)?.is_some() {
                return Ok(Some(at));
            }
            from = at + 1;
        }
        Ok(None)
    }

    /// Whether batches are missing between the last one read and the next segment.
    fn is_cut_short(&self, segment: u32, listing: &Listing) -> Result<bool> {
        if !listing.segments.contains_key(&(segment + 1)) {
            return Ok(false);
        }
        let mut next = listing.scan(self.disk, segment + 1)?;
        Ok(next.batch(0, self.salt)?.is_some_and(|(frame, _)| !recovery::follows(self.last, frame.header)))
    }

    fn patch(
        &mut self,
        scan: &mut BatchReader<'_>,
        range: Range<u64>,
        segment: u32,
        missing: bool,
    ) -> Result<()> {
        let length = range.end - range.start;
        let saved_as = (!missing).then(|| scan.save_aside(range.clone(), "damaged")).transpose()?;
        let mut patch = vec![0; HEADER_LEN];
        let (messages_saved, unreadable) =
            salvage(scan.bytes(range.clone())?, range.start, self.salt, &mut patch);
        patch.resize(patch.len().max(length as usize), 0);
        let last = self.last.unwrap_or(BatchHeader { oldest_needed: segment, ..BatchHeader::default() });
        let header = BatchHeader {
            kind: BatchKind::Patch,
            salt: self.salt,
            index: last.index + 1,
            time: self.now,
            ..last
        };
        header.write(&mut patch);
        scan.overwrite(range.start, &patch)?;
        self.last = Some(header);
        let (file, saved_as) = (self.disk.path(&scan.name), saved_as.map(|name| self.disk.path(&name)));
        self.damage.push(Damage {
            file,
            missing,
            offset: range.start,
            length,
            saved_as,
            messages_saved,
            unreadable,
        });
        Ok(())
    }
}

/// Copies the intact records of a stretch, which starts where a batch did, to `out`. Returns how many were
/// messages, and what was neither a record nor a header nor zeros.
fn salvage(bytes: &[u8], offset: u64, salt: Salt, out: &mut Vec<u8>) -> (usize, Vec<Unreadable>) {
    let (mut messages, mut unreadable) = (0, Vec::new());
    let mut note = |gap: Range<usize>| {
        let lost = &bytes[gap.clone()];
        if lost.iter().any(|&byte| byte != 0) {
            let message = record::length(lost).and_then(|length| MessageRecord::parse(&lost[..length]));
            let message = message.map(|message| message.id().to_string());
            unreadable.push(Unreadable {
                offset: offset + gap.start as u64,
                length: gap.len() as u64,
                message,
            });
        }
    };
    let (mut at, mut gap) = (0, 0);
    while at < bytes.len() {
        let rest = &bytes[at..];
        let is_record = |length| at >= HEADER_LEN && Record::parse(&rest[..length]).is_some();
        let record = record::length(rest).filter(|&length| is_record(length)).and_then(|_| salt.record(rest));
        let header = || {
            format::ParsedHeader::parse(rest)
                .is_ok_and(|frame| frame.header.salt == salt)
                .then_some(HEADER_LEN)
        };
        let Some(length) = record.map(<[u8]>::len).or_else(header) else {
            at += 1;
            continue;
        };
        note(gap..at);
        out.extend_from_slice(record.unwrap_or_default());
        messages += usize::from(record.and_then(MessageRecord::parse).is_some());
        at += length;
        gap = at;
    }
    note(gap..bytes.len());
    (messages, unreadable)
}
