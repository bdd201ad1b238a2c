//! The journal's files: their names, and the batches in them. docs/journal.md describes both.

use bytes::{Buf, BufMut};
use matip_common::time::Timestamp;
use matip_record as record;
use matip_record::MessageId;

pub const VERSION: u16 = 1;
pub const MAGIC: &[u8; 4] = b"MTJB";
pub const HEADER_LEN: usize = 72;

pub const CHECKPOINT: &str = "checkpoint";
pub const NEXT_CHECKPOINT: &str = "checkpoint.new";
/// A segment that is being filled with zeros.
pub const PREPARING: &str = "spare.new";
/// Exists while a repair has patched the damage and not yet marked the queues.
pub const REPAIRING: &str = "repairing";
/// A node's identity and vote.
pub const STANDING: &str = "cluster";
/// The jumps of the clock that retention does not count.
pub const CLOCK: &str = "clock";

pub fn segment_name(number: u32) -> String {
    format!("{number:010}.segment")
}

pub fn segment_number(name: &str) -> Option<u32> {
    name.strip_suffix(".segment").filter(|digits| digits.len() == 10)?.parse().ok()
}

pub fn spare_name(number: u32) -> String {
    format!("{number}.spare")
}

pub fn spare_number(name: &str) -> Option<u32> {
    name.strip_suffix(".spare")?.parse().ok()
}

/// A secret of one journal that goes into every checksum, so that a message's text cannot pass for a batch or a
/// record when damage is searched through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Salt(pub u32);

impl Salt {
    pub fn random() -> std::io::Result<Salt> {
        getrandom::u32().map(Salt).map_err(std::io::Error::other)
    }

    #[inline]
    fn checksum(self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(bytes);
        hasher.finalize()
    }

    #[inline]
    pub fn sign(self, record: &mut [u8]) {
        let checksum = self.checksum(&record[4..]);
        record[..4].copy_from_slice(&checksum.to_le_bytes());
    }

    /// The record that `bytes` start with, if it is whole and intact.
    pub fn record(self, bytes: &[u8]) -> Option<&[u8]> {
        let record = &bytes[..record::length(bytes)?];
        (record[..4] == self.checksum(&record[4..]).to_le_bytes()).then_some(record)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BatchKind {
    #[default]
    Records = 0,
    /// Laid over damage by a repair. Any index may follow it.
    Patch = 1,
    /// Part of a checkpoint. An empty one ends it.
    Checkpoint = 2,
    /// One of the two blocks of [`STANDING`].
    Standing = 3,
    /// All of [`CLOCK`].
    Clock = 4,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchHeader {
    pub kind: BatchKind,
    pub salt: Salt,
    /// Batches are numbered from 1, across segments.
    pub index: u64,
    /// The last batch that was known to be on stable storage when this one was written.
    pub synced: u64,
    pub time: Timestamp,
    /// Above every ID so far.
    pub next_id: MessageId,
    /// No segment before this one holds anything undelivered.
    pub oldest_needed: u32,
}

/// An intact header, with what it says of the body behind it.
#[derive(Clone, Copy)]
pub struct ParsedHeader {
    pub header: BatchHeader,
    pub body_length: usize,
    body_checksum: u32,
}

pub enum NoFrame {
    Damaged,
    /// The first ten bytes and the checksum keep their meaning in every version.
    Version(u16),
}

impl BatchHeader {
    /// Fills in the first [`HEADER_LEN`] bytes of `batch`, whose body follows them.
    pub fn write(&self, batch: &mut [u8]) {
        let (head, body) = batch.split_at_mut(HEADER_LEN);
        let mut out = &mut head[8..];
        out.put_u16_le(VERSION);
        out.put_u16_le(self.kind as u16);
        out.put_u32_le(self.salt.0);
        out.put_u32_le(body.len() as u32);
        out.put_u32_le(self.salt.checksum(body));
        // Reserved.
        out.put_u64_le(0);
        out.put_u64_le(self.index);
        out.put_u64_le(self.synced);
        out.put_u64_le(self.time.0);
        out.put_u64_le(self.next_id.0);
        out.put_u64_le(self.oldest_needed.into());
        let checksum = crc32fast::hash(&head[8..]);
        head[..4].copy_from_slice(MAGIC);
        head[4..8].copy_from_slice(&checksum.to_le_bytes());
    }
}

impl ParsedHeader {
    pub fn parse(bytes: &[u8]) -> Result<ParsedHeader, NoFrame> {
        let mut bytes =
            bytes.get(..HEADER_LEN).and_then(|head| head.strip_prefix(MAGIC)).ok_or(NoFrame::Damaged)?;
        if bytes.get_u32_le() != crc32fast::hash(bytes) {
            return Err(NoFrame::Damaged);
        }
        let kind = match (bytes.get_u16_le(), bytes.get_u16_le()) {
            (VERSION, 0) => BatchKind::Records,
            (VERSION, 1) => BatchKind::Patch,
            (VERSION, 2) => BatchKind::Checkpoint,
            (VERSION, 3) => BatchKind::Standing,
            (VERSION, 4) => BatchKind::Clock,
            (VERSION, _) => return Err(NoFrame::Damaged),
            (version, _) => return Err(NoFrame::Version(version)),
        };
        let (salt, body_length, body_checksum) =
            (Salt(bytes.get_u32_le()), bytes.get_u32_le() as usize, bytes.get_u32_le());
        let [_reserved, index, synced, time, next_id, oldest_needed] = [(); 6].map(|()| bytes.get_u64_le());
        let (time, next_id, oldest_needed) = (Timestamp(time), MessageId(next_id), oldest_needed as u32);
        Ok(ParsedHeader {
            header: BatchHeader { kind, salt, index, synced, time, next_id, oldest_needed },
            body_length,
            body_checksum,
        })
    }

    pub fn matches_body(&self, body: &[u8]) -> bool {
        body.len() == self.body_length && self.header.salt.checksum(body) == self.body_checksum
    }

    pub fn length(&self) -> u64 {
        (HEADER_LEN + self.body_length) as u64
    }
}
