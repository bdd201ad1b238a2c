//! A copy of the queue index as of the start of a segment, so that recovery need not read the earlier segments.
//!
//! It is only an optimisation. If it is missing, stale or damaged, recovery reads every segment instead.

use std::io;
use std::num::NonZeroU16;

use bytes::{Buf, BufMut};
use matip_record::{LinkId, QueueId, Reason};
use matip_wire::Priority;

use super::{DeliveryId, IndexSlot, QueueIndex, QueueSlots, RecordLocation};
use crate::Result;
use crate::disk::{AlignedBuffer, Disk};
use crate::format::{BatchHeader, BatchKind, CHECKPOINT, HEADER_LEN, NEXT_CHECKPOINT};
use crate::segments::BatchReader;

pub const CHECKPOINT_BYTES_PER_DELIVERY: usize = 28;
/// A flag in an entry's reason.
const POSSIBLE_DUPLICATE: u8 = 0x80;
/// A flag in the priority of an entry whose reason is a special case. An older release that would misread the reason
/// then cannot read the priority either, and replays the segments instead.
const SPECIAL_CASE: u8 = 0x80;
const BATCH_BYTES: usize = 1 << 20;
const BATCHES_PER_TASK: usize = 4;

/// A checkpoint that is being written.
pub struct Checkpoint {
    /// The header of the segment's opening batch, with the segment's number as `oldest_needed`.
    header: BatchHeader,
    /// The queues that are still to be written. The last one is next, from `position` on.
    queues: Vec<(QueueId, QueueSlots)>,
    position: u64,
    /// The file's last, partial block, which starts at `offset`.
    buffer: AlignedBuffer,
    offset: u64,
}

impl Checkpoint {
    pub(crate) fn take(index: &QueueIndex, segment: u32, opening: BatchHeader) -> Checkpoint {
        let header = BatchHeader { kind: BatchKind::Checkpoint, oldest_needed: segment, ..opening };
        let queues = index.all_slots().filter(|(_, slots)| slots.iter().next().is_some());
        let queues = queues.map(|(id, slots)| (id, slots.clone())).collect();
        Checkpoint { header, queues, position: 0, buffer: AlignedBuffer::default(), offset: 0 }
    }

    /// Writes the next few batches, and returns what is left. Spares get prepared in between. If they had to wait for
    /// the whole checkpoint of a long backlog, the journal would run out of room and hold up every sender.
    pub(crate) fn write_some(mut self, disk: &dyn Disk) -> io::Result<Option<Checkpoint>> {
        let file = disk.open(NEXT_CHECKPOINT)?;
        for _ in 0..BATCHES_PER_TASK {
            let start = self.buffer.len();
            self.buffer.resize(start + HEADER_LEN);
            self.fill_batch();
            let is_last = self.buffer.len() == start + HEADER_LEN;
            self.header.write(&mut self.buffer[start..]);
            self.buffer.write(&*file, self.offset)?;
            self.offset += self.buffer.keep_tail() as u64;
            if is_last {
                file.sync()?;
                disk.rename(NEXT_CHECKPOINT, CHECKPOINT)?;
                return disk.sync().map(|()| None);
            }
        }
        Ok(Some(self))
    }

    /// Adds entries until the batch is full or none is left.
    fn fill_batch(&mut self) {
        while let Some((queue, slots)) = self.queues.last() {
            for (position, slot) in slots.range(self.position..u64::MAX) {
                if self.buffer.len() >= BATCH_BYTES {
                    return self.position = position;
                }
                self.buffer.extend(&encode(DeliveryId(*queue, position), slot));
            }
            self.queues.pop();
            self.position = 0;
        }
    }
}

fn encode(DeliveryId(queue, position): DeliveryId, slot: IndexSlot) -> [u8; CHECKPOINT_BYTES_PER_DELIVERY] {
    let (mut entry, RecordLocation { segment, offset, length }) = ([0; _], slot.location);
    let mut out = &mut entry[..];
    let special_case = if slot.reason.is_some_and(Reason::is_special_case) { SPECIAL_CASE } else { 0 };
    let duplicate = if slot.possible_duplicate { POSSIBLE_DUPLICATE } else { 0 };
    out.put_u32_le(queue.link.0);
    out.put_u8(queue.priority.index() as u8 | special_case);
    out.put_u8(slot.reason.map_or(0, Reason::code) | duplicate);
    out.put_u16_le(slot.deliveries.get());
    out.put_u64_le(position);
    out.put_slice([segment, offset, length].map(u32::to_le_bytes).as_flattened());
    entry
}

fn decode(mut entry: &[u8], index: &mut QueueIndex) -> Option<()> {
    let (link, priority) = (LinkId(entry.get_u32_le()), entry.get_u8() & !SPECIAL_CASE);
    let (code, deliveries) = (entry.get_u8(), NonZeroU16::new(entry.get_u16_le())?);
    let id =
        DeliveryId(QueueId { link, priority: Priority::from_index(priority.into())? }, entry.get_u64_le());
    let [segment, offset, length] = [(); 3].map(|()| entry.get_u32_le());
    let location = Some(RecordLocation { segment, offset, length }).filter(|_| length > 0)?;
    let (reason, possible_duplicate) =
        (Reason::from_code(code & !POSSIBLE_DUPLICATE), code & POSSIBLE_DUPLICATE != 0);
    index.insert(id, IndexSlot { location, deliveries, reason, possible_duplicate })
}

/// Returns the index, and the segment from which to replay. Returns `None` if the checkpoint is incomplete, or if that
/// segment's `opening_header` is no longer the one at which the checkpoint was taken.
pub fn load(
    mut file: BatchReader<'_>,
    opening_header: impl Fn(u32) -> Result<Option<BatchHeader>>,
) -> Result<Option<(QueueIndex, u32)>> {
    let Some(header) = file.header_at(0)? else { return Ok(None) };
    let (segment, identity) = (header.oldest_needed, |it: BatchHeader| (it.salt, it.index, it.time));
    if opening_header(segment)?.map(identity) != Some(identity(header)) {
        return Ok(None);
    }
    let (mut index, mut offset) = (QueueIndex::default(), 0);
    while let Some((parsed, body)) = file.batch(offset, header.salt)?
        && parsed.header == header
        && body.chunks_exact(CHECKPOINT_BYTES_PER_DELIVERY).all(|entry| decode(entry, &mut index).is_some())
    {
        if body.is_empty() {
            return Ok(Some((index, segment)));
        }
        offset += parsed.length();
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_is_read_back_and_those_above_13_flag_the_priority() {
        let id = DeliveryId(QueueId { link: LinkId(0), priority: Priority::Deferred }, 7);
        for reason in Reason::ALL {
            let (location, deliveries) =
                (RecordLocation { segment: 1, offset: 2, length: 3 }, NonZeroU16::MIN);
            let slot = IndexSlot { location, deliveries, reason: Some(reason), possible_duplicate: true };
            let (entry, mut index) = (encode(id, slot), QueueIndex::default());
            decode(&entry, &mut index).unwrap();
            assert_eq!(index.get(id), Some(slot));
            assert_eq!(entry[4] > 3, reason.code() > 13, "{reason:?}");
        }
    }
}
