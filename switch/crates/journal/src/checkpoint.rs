//! A copy of the ledger's index as of the start of a segment, so that recovery need not read what is before.
//!
//! It is only a short cut. If it is missing, stale or damaged, recovery reads every segment instead.

use std::io;
use std::num::NonZeroU16;

use bytes::{Buf, BufMut};
use matip_record::{LinkId, QueueId, Reason};
use matip_wire::Priority;

use super::batch_reader::BatchReader;
use super::disk::{AlignedBuffer, Disk};
use super::error::Result;
use super::format::{BatchHeader, BatchKind, CHECKPOINT, HEADER_LEN, NEXT_CHECKPOINT};
use super::index::{Index, Place, Slot};
use super::queue_index::QueueIndex;

pub const ENTRY_LEN: usize = 28;
/// Added to an entry's reason.
const MARKED: u8 = 0x80;
/// Added to the priority of an entry whose reason is a special case. A release that would misread the reason cannot read
/// the priority either, and goes by the segments.
const SPECIAL: u8 = 0x80;
const PART_BYTES: usize = 1 << 20;
const PARTS_AT_A_TIME: usize = 4;

pub struct Checkpoint {
    /// That of the segment's opening batch, with the segment's number for `oldest_needed`.
    header: BatchHeader,
    /// What is still to be written, starting at `position` in the last one.
    indexes: Vec<(QueueId, Index)>,
    position: u64,
    /// The file's last, partial block, which is at `offset`.
    blocks: AlignedBuffer,
    offset: u64,
}

impl Checkpoint {
    pub fn take(ledger: &QueueIndex, segment: u32, opening: BatchHeader) -> Checkpoint {
        let indexes = ledger.all_slots().filter(|(_, index)| index.iter().next().is_some());
        Checkpoint {
            header: BatchHeader { kind: BatchKind::Checkpoint, oldest_needed: segment, ..opening },
            indexes: indexes.map(|(id, index)| (id, index.clone())).collect(),
            position: 0,
            blocks: AlignedBuffer::default(),
            offset: 0,
        }
    }

    /// Writes the next few parts, and returns what is left. Spares are prepared in between: waiting for the whole
    /// of a long backlog's checkpoint, the journal would run out of room and hold up every sender.
    pub fn write_some(mut self, disk: &dyn Disk) -> io::Result<Option<Checkpoint>> {
        let file = disk.open(NEXT_CHECKPOINT)?;
        for _ in 0..PARTS_AT_A_TIME {
            let start = self.blocks.len();
            self.blocks.resize(start + HEADER_LEN);
            self.add_entries();
            let last = self.blocks.len() == start + HEADER_LEN;
            self.header.write(&mut self.blocks[start..]);
            self.blocks.write(&*file, self.offset)?;
            self.offset += self.blocks.keep_tail() as u64;
            if last {
                file.sync()?;
                disk.rename(NEXT_CHECKPOINT, CHECKPOINT)?;
                return disk.sync().map(|()| None);
            }
        }
        Ok(Some(self))
    }

    /// Adds entries until the part is full or none is left.
    fn add_entries(&mut self) {
        while let Some((id, index)) = self.indexes.last() {
            for (position, slot) in index.range(self.position..u64::MAX) {
                if self.blocks.len() >= PART_BYTES {
                    return self.position = position;
                }
                self.blocks.extend(&encode(*id, (position, slot)));
            }
            self.indexes.pop();
            self.position = 0;
        }
    }
}

fn encode(id: QueueId, (position, slot): (u64, Slot)) -> [u8; ENTRY_LEN] {
    let mut entry = [0; ENTRY_LEN];
    let mut out = &mut entry[..];
    out.put_u32_le(id.link.0);
    out.put_u8(
        id.priority.index() as u8
            | if slot.reason.is_some_and(Reason::is_special_case) { SPECIAL } else { 0 },
    );
    out.put_u8(slot.reason.map_or(0, Reason::code) | if slot.marked { MARKED } else { 0 });
    out.put_u16_le(slot.sharers.get());
    out.put_u64_le(position);
    [slot.location.segment, slot.location.offset, slot.location.length]
        .into_iter()
        .for_each(|part| out.put_u32_le(part));
    entry
}

fn decode(mut entry: &[u8], ledger: &mut QueueIndex) -> Option<()> {
    let (link, priority) = (LinkId(entry.get_u32_le()), entry.get_u8() & !SPECIAL);
    let id = QueueId { link, priority: Priority::from_index(priority.into())? };
    let (reason, sharers) = (entry.get_u8(), NonZeroU16::new(entry.get_u16_le())?);
    let position = entry.get_u64_le();
    let [segment, offset, length] = [(); 3].map(|()| entry.get_u32_le());
    let place = Some(Place { segment, offset, length }).filter(|_| length > 0)?;
    let (reason, marked) = (Reason::from_code(reason & !MARKED), reason & MARKED != 0);
    ledger.insert(id, position, Slot { location: place, sharers, reason, marked })
}

/// The ledger, and the segment to go on from, if the checkpoint is whole and `opening` gives that segment the
/// opening that it was taken at.
pub fn load(
    disk: &dyn Disk,
    length: u64,
    opening: impl Fn(u32) -> Result<Option<BatchHeader>>,
) -> Result<Option<(QueueIndex, u32)>> {
    let mut scan = BatchReader::open(disk, CHECKPOINT.to_owned(), length)?;
    let Some(header) = scan.opening()?.map(|frame| frame.header) else { return Ok(None) };
    let segment = header.oldest_needed;
    if opening(segment)?
        .is_none_or(|own| (own.salt, own.index, own.time) != (header.salt, header.index, header.time))
    {
        return Ok(None);
    }
    let (mut ledger, mut offset) = (QueueIndex::default(), 0);
    while let Some((frame, body)) =
        scan.batch(offset, header.salt)?.filter(|(frame, _)| frame.header == header)
    {
        if body.is_empty() {
            return Ok(Some((ledger, segment)));
        }
        if body.chunks_exact(ENTRY_LEN).try_for_each(|entry| decode(entry, &mut ledger)).is_none() {
            break;
        }
        offset += frame.length();
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_comes_back_and_none_above_13_has_a_plain_priority() {
        let id = QueueId { link: LinkId(0), priority: Priority::Deferred };
        for reason in Reason::ALL {
            let place = Place { segment: 1, offset: 2, length: 3 };
            let slot = Slot { location: place, sharers: NonZeroU16::MIN, reason: Some(reason), marked: true };
            let (entry, mut ledger) = (encode(id, (7, slot)), QueueIndex::default());
            decode(&entry, &mut ledger).unwrap();
            assert_eq!(ledger.index(id).unwrap().get(7).unwrap().reason, Some(reason));
            assert_eq!(entry[4] > 3, reason.code() > 13, "{reason:?}");
        }
    }
}
