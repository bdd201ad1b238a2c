//! The journal's segments and spares, and the rules for its room on disk and for retention.
//!
//! Room is what is left of the newest segment, plus the spares. Counted in segments, the journal keeps it at
//! three. When a full disk lets it sink, below 2¼ no new message is taken; what lies between there and 1¼ is
//! for batches on their way and for outcomes; and the rest is for carrying the oldest segment's undelivered
//! messages forward, which is what frees that segment.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::chore::{Chore, Spare};
use super::ledger::Ledger;
use super::reading::Pin;
use crate::config;
use crate::time::Timestamp;

/// The segments' worth of room that the journal keeps in hand.
pub const SPARE_SEGMENTS: u64 = 3;
/// Zeros in a spare make a short commit a third quicker. But they double what the disk has to write, and each sync
/// waits for them too, so above this rate a spare only has its space claimed.
const HURRIED_BYTES_PER_SECOND: f64 = 8e6;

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
    pub spares: Vec<Spare>,
    pub segment_bytes: u64,
    retain_for: Duration,
    retain_bytes: u64,
}

/// Why room is needed at the archive's expense.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    DiskFull,
    /// Not even outcomes can be written.
    Stuck,
}

impl Shelf {
    pub fn new(settings: &config::Journal, segment_bytes: u64, spares: Vec<Spare>) -> Shelf {
        let (retain_for, retain_bytes) = (settings.retain_for, settings.retain_size);
        Shelf {
            segments: VecDeque::new(),
            total_length: 0,
            total_used: 0,
            spares,
            segment_bytes,
            retain_for,
            retain_bytes,
        }
    }

    pub fn push(&mut self, number: u32, length: u64, used: u64) {
        self.total_length += length;
        self.total_used += used;
        self.segments.push_back(Segment { number, length, used, opened: None, pin: Pin::default() });
    }

    /// Takes the oldest segment off the shelf, unless it is being read.
    pub fn pop(&mut self) -> Option<Segment> {
        let segment = self.segments.pop_front_if(|segment| Arc::strong_count(&segment.pin) == 1)?;
        self.total_length -= segment.length;
        self.total_used -= segment.used;
        Some(segment)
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
        let room = self.left() + self.spares.iter().map(|spare| spare.length).sum::<u64>();
        room.checked_sub(self.segment_bytes.max(self.oldest().length) / 4 * quarters)
    }

    pub fn wants_spare(&self) -> bool {
        self.room_beyond(4 * SPARE_SEGMENTS).is_none()
    }

    pub fn has_room_for_messages(&self) -> bool {
        self.room_beyond(9).is_some()
    }

    /// What the workers' batches may take. With nothing to carry, that is all.
    pub fn room_for_batches(&self, ledger: &Ledger) -> u64 {
        let sealed_live = ledger.live_bytes > ledger.live_bytes_in(self.newest().number);
        self.room_beyond(if sealed_live { 5 } else { 0 }).unwrap_or(0)
    }

    /// The chore that makes the next spare.
    pub fn prepare(&self, length: u64, recycle: Option<u32>) -> Chore {
        let number = (0..).find(|number| self.spares.iter().all(|spare| spare.number != *number));
        let spare = Spare { number: number.expect("there are few spares"), length };
        Chore::Prepare { spare, recycle, hurried: self.is_hurried() }
    }

    /// Whether the last whole segment filled fast.
    fn is_hurried(&self) -> bool {
        let mut newest_first = self.segments.iter().rev();
        let (Some(next), Some(last)) = (newest_first.next(), newest_first.next()) else { return false };
        let took = next.opened.zip(last.opened).map(|(closed, opened)| closed.since(opened));
        took.is_some_and(|took| last.used as f64 > HURRIED_BYTES_PER_SECOND * took.as_secs_f64())
    }

    /// Whether the newest segment is to be closed although it has room. Otherwise a quiet switch would keep its
    /// messages long past their age.
    pub fn is_stale(&self, now: Timestamp) -> bool {
        self.newest()
            .opened
            .is_some_and(|opened| now.since(opened) > (self.retain_for / 8).max(Duration::from_secs(1)))
    }

    /// Whether the oldest segment is to go. Since that means rewriting what is undelivered in it, lack of space is
    /// a reason only if enough can be gained, there or behind it.
    pub fn should_retire(&self, ledger: &Ledger, pressure: Pressure, now: Timestamp) -> bool {
        let Some(next) = self.segments.get(1) else { return false };
        let (live, garbage) = (ledger.live_bytes, self.total_used.saturating_sub(ledger.live_bytes));
        let mostly_dead = ledger.live_bytes_in(self.oldest().number) <= self.oldest().used / 2;
        let gains = |least: u64| mostly_dead || garbage >= least.max(self.segment_bytes);
        next.opened.is_some_and(|closed| now.since(closed) >= self.retain_for)
            || (self.total_length > self.retain_bytes && gains(live))
            || (pressure >= Pressure::DiskFull && gains(live / 4))
            || pressure == Pressure::Stuck
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_segment_that_filled_fast_hurries_the_next_spare() {
        let (segment_size, retain_for) = (64 << 20, Duration::MAX);
        let settings = config::Journal { segment_size, retain_for, retain_size: u64::MAX, core: None };
        let mut shelf = Shelf::new(&settings, segment_size, Vec::new());
        for (number, (second, hurried)) in (0..).zip([(0, false), (1, true), (61, false), (65, true)]) {
            shelf.push(number, segment_size, segment_size);
            shelf.set_opened(number, Timestamp(second * 1_000_000));
            assert_eq!(shelf.is_hurried(), hurried, "at second {second}");
        }
    }
}
