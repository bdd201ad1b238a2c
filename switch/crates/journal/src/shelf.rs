//! The journal's segments and spares, and the rules for its room on disk.
//!
//! Room is what is left of the newest segment, plus the spares. Counted in segments, the journal keeps it at
//! three. When a full disk lets it sink, below 2¼ no new message is taken; what lies between there and 1¼ is
//! for batches on their way and for outcomes, and down to 1½ for an operator's changes too; and the rest is for
//! carrying the oldest segment's undelivered messages forward, which is what frees that segment.
//!
//! The first two marks rise with the backlog. A change writes a message anew, and the room of the old one may come back
//! only after all the others have been carried forward. With a fixed room for changes, retrying a disk full of messages
//! would copy them all once for each segment.

use std::collections::VecDeque;
use std::sync::Arc;

use matip_common::time::Timestamp;

use super::queue_index::QueueIndex;
use super::read_plan::Pin;
use super::task::{BackgroundTask, Spare};

/// The segments' worth of room that the journal keeps in hand.
pub const SPARE_SEGMENTS: u64 = 3;
/// Beyond those, it keeps one byte in hand for so many of the backlog.
pub const SPARE_ONE_IN: u64 = 16;
/// Zeros in a spare make a short commit a third quicker. But they double what the disk has to write, and each sync
/// waits for them too, so above this rate a spare only has its space claimed.
const HURRIED_BYTES_PER_SECOND: f64 = 8e6;
/// What a short `retain_for` may have a quiet switch write, in backlog carried forward and again in zeros.
pub const UPKEEP_BYTES_PER_SECOND: u64 = 256 << 10;

pub struct Segment {
    pub number: u32,
    pub length: u64,
    /// The bytes of its batches, or its length if it was not read.
    pub used: u64,
    /// When its first batch was written, if that has been looked up.
    pub opened: Option<Timestamp>,
    pub pin: Pin,
}

pub struct Shelf {
    /// Oldest first, with consecutive numbers, and never empty once the journal is open.
    segments: VecDeque<Segment>,
    total_length: u64,
    total_used: u64,
    /// In the order of their numbers.
    spares: Vec<Spare>,
    spare_bytes: u64,
    pub segment_bytes: u64,
}

impl Shelf {
    pub fn new(segment_bytes: u64, spares: Vec<Spare>) -> Shelf {
        let spare_bytes = spares.iter().map(|spare| spare.length).sum();
        Shelf {
            segments: VecDeque::new(),
            total_length: 0,
            total_used: 0,
            spares,
            spare_bytes,
            segment_bytes,
        }
    }

    pub fn push(&mut self, number: u32, length: u64, used: u64) {
        self.total_length += length;
        self.total_used += used;
        self.segments.push_back(Segment { number, length, used, opened: None, pin: Pin::default() });
    }

    pub fn is_oldest_being_read(&self) -> bool {
        Arc::strong_count(&self.oldest().pin) > 1
    }

    /// Takes the oldest segment off the shelf.
    pub fn pop(&mut self) -> Segment {
        let segment = self.segments.pop_front().expect("there is a segment");
        self.total_length -= segment.length;
        self.total_used -= segment.used;
        segment
    }

    /// Those who read a segment of `other` go on holding it here.
    pub fn take_pins(&mut self, other: &Shelf) {
        for segment in &mut self.segments {
            other.get(segment.number).into_iter().for_each(|theirs| segment.pin = theirs.pin.clone());
        }
    }

    pub fn oldest(&self) -> &Segment {
        &self.segments[0]
    }

    pub fn newest(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    pub fn get(&self, number: u32) -> Option<&Segment> {
        self.segments.get(number.checked_sub(self.oldest().number)? as usize)
    }

    /// How many segments there are, and their bytes.
    pub fn size(&self) -> (usize, u64) {
        (self.segments.len(), self.total_length)
    }

    /// The bytes of their batches.
    pub fn used(&self) -> u64 {
        self.total_used
    }

    pub fn spare_bytes(&self) -> u64 {
        self.spare_bytes
    }

    pub fn add_spare(&mut self, spare: Spare) {
        self.spare_bytes += spare.length;
        self.spares.push(spare);
    }

    pub fn take_spare(&mut self) -> Option<Spare> {
        self.spares.pop().inspect(|spare| self.spare_bytes -= spare.length)
    }

    pub fn set_opened(&mut self, number: u32, opened: Timestamp) {
        let index = (number - self.oldest().number) as usize;
        self.segments[index].opened = Some(opened);
    }

    pub fn add_used(&mut self, bytes: u64) {
        self.total_used += bytes;
        self.segments.back_mut().expect("there is a segment").used += bytes;
    }

    /// What is left of the newest segment.
    pub fn left(&self) -> u64 {
        self.newest().length.saturating_sub(self.newest().used)
    }

    /// How far the room exceeds so many quarters of a segment.
    fn room_beyond(&self, quarters: u64) -> Option<u64> {
        let room = self.left() + self.spare_bytes;
        room.checked_sub(self.segment_bytes.max(self.oldest().length) / 4 * quarters)
    }

    pub fn wants_spare(&self, backlog_bytes: u64) -> bool {
        self.room_beyond(4 * SPARE_SEGMENTS).is_none_or(|room| room < backlog_bytes / SPARE_ONE_IN)
    }

    pub fn has_room_for_messages(&self, backlog_bytes: u64) -> bool {
        self.room_beyond(9).is_some_and(|room| room >= backlog_bytes / SPARE_ONE_IN)
    }

    pub fn has_room_for_changes(&self, bytes: u64) -> bool {
        self.room_beyond(6).is_some_and(|room| room >= bytes)
    }

    /// What the workers' batches may take. With nothing to carry, that is all.
    pub fn room_for_batches(&self, ledger: &QueueIndex) -> u64 {
        let sealed_live = ledger.live_bytes > ledger.live_bytes_in(self.newest().number);
        self.room_beyond(if sealed_live { 5 } else { 0 }).unwrap_or(0)
    }

    /// The chore that makes the next spare. Senders do not wait for zeros in the room for a backlog, which may be vast.
    pub fn prepare(&self, length: u64, recycle: Option<u32>, backlog_bytes: u64) -> BackgroundTask {
        let is_for_backlog = self.has_room_for_messages(0) && !self.has_room_for_messages(backlog_bytes);
        let spare = Spare { number: self.spares.last().map_or(0, |last| last.number + 1), length };
        BackgroundTask::Prepare { spare, recycle, hurried: is_for_backlog || self.is_hurried() }
    }

    /// Whether the last whole segment filled fast, or was closed so soon that its zeros were wasted.
    fn is_hurried(&self) -> bool {
        let mut newest_first = self.segments.iter().rev();
        let (Some(next), Some(last)) = (newest_first.next(), newest_first.next()) else { return false };
        let took = next.opened.zip(last.opened).map(|(closed, opened)| closed.since(opened));
        took.is_some_and(|took| {
            last.used as f64 > HURRIED_BYTES_PER_SECOND * took.as_secs_f64()
                || last.length.saturating_sub(last.used) / UPKEEP_BYTES_PER_SECOND > took.as_secs()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_segment_that_filled_fast_or_was_closed_soon_hurries_the_next_spare() {
        const FULL: u64 = 64 << 20;
        let mut shelf = Shelf::new(FULL, Vec::new());
        let segments = [
            (0, FULL, false),
            (1, FULL, true),
            (61, FULL, false),
            (65, 1, true),
            (125, 1, true),
            (999, 1, false),
        ];
        for (number, (second, used, hurried)) in (0..).zip(segments) {
            shelf.push(number, FULL, used);
            shelf.set_opened(number, Timestamp(second * 1_000_000));
            assert_eq!(shelf.is_hurried(), hurried, "at second {second}");
        }
    }
}
