//! One queue's part of the index: from a delivery's position to its location on disk, in sixteen bytes.
//!
//! Most deliveries are finished soon after they are added. So the latest are in a ring, and only those that stay
//! are moved on to [pages](SlotPages).

use std::num::{NonZeroU16, NonZeroU32};
use std::ops::{Range, RangeInclusive};

use matip_record::Reason;

use super::pages::{PAGE_SLOTS, SlotPages};

/// The lengths that a ring can have, in powers of two.
const RING_SLOTS: RangeInclusive<usize> = 8..=4096;

/// Where a message's record is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordLocation {
    pub segment: u32,
    pub offset: u32,
    pub length: u32,
}

/// What the index knows of one live delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexSlot {
    pub location: RecordLocation,
    /// How many live deliveries the record had when it was written.
    pub deliveries: NonZeroU16,
    /// Why the delivery is in the intercept, or `None` if it is waiting for its link.
    pub reason: Option<Reason>,
    /// Whether the delivery may have been sent before it was intercepted.
    pub possible_duplicate: bool,
}

impl IndexSlot {
    /// The bytes of the record that are charged to this delivery: an equal part for each.
    #[inline]
    pub fn weight(&self) -> u64 {
        (self.location.length.wrapping_sub(1) / NonZeroU32::from(self.deliveries)) as u64 + 1
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.reason.is_none()
    }
}

/// The live deliveries of one queue.
#[derive(Clone, Default)]
pub struct QueueSlots {
    /// The position that the next delivery will get.
    tail: u64,
    /// Has a place for each of the last positions before the tail. All that it holds comes after all that the pages do.
    ring: Box<[Option<IndexSlot>]>,
    pages: SlotPages,
    /// How many deliveries are waiting for the link, as opposed to being in the intercept.
    pub(crate) waiting: u64,
    /// Whether any delivery has ever been intercepted. If not, a scan of the intercept skips this queue.
    pub(super) has_intercepted: bool,
}

impl QueueSlots {
    #[inline]
    pub(super) fn tail(&self) -> u64 {
        self.tail
    }

    /// The positions that the ring has places for.
    fn ring_span(&self) -> Range<u64> {
        self.tail.saturating_sub(self.ring.len() as u64)..self.tail
    }

    #[inline]
    fn ring_index(&self, position: u64) -> usize {
        position as usize & self.ring.len().wrapping_sub(1)
    }

    #[inline]
    fn ring_place(&mut self, position: u64) -> Option<&mut Option<IndexSlot>> {
        let is_recent = self.tail.wrapping_add(!position) < self.ring.len() as u64;
        is_recent.then(|| &mut self.ring[self.ring_index(position)])
    }

    fn ring_from(&self, start: u64) -> impl Iterator<Item = (u64, IndexSlot)> {
        let positions = self.ring_span().start.max(start)..self.tail;
        positions.filter_map(|position| Some((position, self.ring[self.ring_index(position)]?)))
    }

    pub(super) fn get(&self, position: u64) -> Option<IndexSlot> {
        let recent = self.ring_span().contains(&position).then(|| self.ring[self.ring_index(position)]);
        recent.flatten().or_else(|| self.pages.get(position))
    }

    /// Adds a waiting delivery at the tail. Returns false, and does nothing, if the ring has no room for it.
    #[inline]
    pub(super) fn try_push(&mut self, slot: &IndexSlot) -> bool {
        let Some(place @ None) = self.ring.get_mut(self.ring_index(self.tail)) else { return false };
        *place = Some(*slot);
        self.tail += 1;
        self.waiting += 1;
        true
    }

    /// Returns the slot that was at `position` before.
    pub(super) fn insert(&mut self, position: u64, slot: IndexSlot) -> Option<IndexSlot> {
        if position >= self.tail {
            self.skip_to(position);
            self.make_room();
            self.tail += 1;
            self.ring[self.ring_index(position)] = Some(slot);
            return self.count(slot, None);
        }
        let old = match self.ring_place(position) {
            Some(Some(old)) => Some(std::mem::replace(old, slot)),
            Some(None) => {
                self.move_to_pages();
                self.pages.insert(position, slot)
            }
            None => self.pages.insert(position, slot),
        };
        self.count(slot, old)
    }

    fn count(&mut self, new: IndexSlot, old: Option<IndexSlot>) -> Option<IndexSlot> {
        self.has_intercepted |= !new.is_waiting();
        self.waiting += u64::from(new.is_waiting());
        old.inspect(|old| self.waiting -= u64::from(old.is_waiting()))
    }

    /// Moves the tail on to `position`, unless it is past that.
    pub(super) fn skip_to(&mut self, position: u64) {
        if position > self.tail {
            self.move_to_pages();
            self.tail = position;
        }
    }

    /// Frees the ring's place for the tail.
    fn make_room(&mut self) {
        if self.ring.get(self.ring_index(self.tail)).is_some_and(Option::is_none) {
            return;
        }
        let length = (2 * self.ring.len()).clamp(*RING_SLOTS.start(), *RING_SLOTS.end());
        let mut ring = vec![None; length];
        if length == self.ring.len() {
            self.move_to_pages();
        }
        self.ring_from(0).for_each(|(position, slot)| ring[position as usize % length] = Some(slot));
        self.ring = ring.into();
    }

    /// Frees the ring, unless it is in use and no larger than the page that would take its place.
    pub(super) fn compact(&mut self) {
        if self.waiting == 0 || self.ring.len() > PAGE_SLOTS.next_power_of_two() as usize {
            self.move_to_pages();
        }
    }

    /// Moves the ring's slots to the pages, and frees the ring.
    fn move_to_pages(&mut self) {
        if !self.ring.is_empty() {
            let mut pages = std::mem::take(&mut self.pages);
            pages.extend(self.ring_from(0));
            (self.pages, self.ring) = (pages, Box::default());
        }
    }

    /// Removes a waiting delivery, if it is in the ring and its record is in `segment`.
    #[inline]
    pub(super) fn try_remove(&mut self, position: u64, segment: u32) -> Option<IndexSlot> {
        let place = self.ring_place(position)?;
        let old = place.filter(|slot| slot.is_waiting() && slot.location.segment == segment)?;
        *place = None;
        self.waiting -= 1;
        Some(old)
    }

    pub(super) fn remove(&mut self, position: u64) -> Option<IndexSlot> {
        let old = self.ring_place(position).and_then(Option::take).or_else(|| self.pages.remove(position))?;
        self.waiting -= u64::from(old.is_waiting());
        Some(old)
    }

    /// The position of the first waiting delivery, and where its record is.
    pub(crate) fn first_waiting(&self) -> Option<(u64, RecordLocation)> {
        let is_waiting = |(_, slot): &(u64, IndexSlot)| slot.is_waiting();
        let first = match (self.waiting > 0).then(|| self.pages.waiting_from())? {
            Some(start) => self.pages.iter_from(start).find(is_waiting),
            None => self.ring_from(0).find(is_waiting),
        };
        first.map(|(position, slot)| (position, slot.location))
    }

    pub(super) fn range(&self, positions: Range<u64>) -> impl Iterator<Item = (u64, IndexSlot)> {
        let all = self.pages.iter_from(positions.start).chain(self.ring_from(positions.start));
        all.take_while(move |&(position, _)| position < positions.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, IndexSlot)> {
        self.range(0..u64::MAX)
    }

    /// Adds the locations that are in `segment` to `out`. No slot may point into an earlier segment.
    pub(super) fn add_locations_in(&mut self, segment: u32, out: &mut Vec<RecordLocation>) {
        self.pages.add_locations_in(segment, out);
        let recent = self.ring.iter().flatten().map(|slot| slot.location);
        out.extend(recent.filter(|location| location.segment == segment));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn slot(offset: u32, reason: Option<Reason>) -> IndexSlot {
        let location = RecordLocation { segment: 1, offset, length: 1 };
        IndexSlot { location, deliveries: NonZeroU16::MIN, reason, possible_duplicate: false }
    }

    #[test]
    fn a_queue_that_flows_needs_no_page_and_an_idle_one_no_memory() {
        let mut slots = QueueSlots::default();
        for position in 0..10_000 {
            slots.insert(position, slot(0, None));
            position.checked_sub(10).inspect(|&oldest| assert!(slots.remove(oldest).is_some()));
            assert!(slots.pages.count() == 0 && slots.ring.len() <= 16);
        }
        slots.compact();
        assert!((9_990..10_000).all(|position| slots.try_remove(position, 1).is_some()));
        slots.compact();
        assert_eq!((slots.pages.count(), slots.ring.len()), (0, 0));
    }

    #[test]
    fn a_delivery_that_stays_takes_one_page_however_many_pass_it() {
        let mut slots = QueueSlots::default();
        slots.insert(0, slot(7, None));
        for position in 1..10 * *RING_SLOTS.end() as u64 {
            slots.insert(position, slot(0, None));
            slots.remove(position);
        }
        assert_eq!((slots.get(0), slots.pages.count()), (Some(slot(7, None)), 1));
        assert!(RING_SLOTS.contains(&slots.ring.len()));
    }

    #[test]
    fn the_slots_agree_with_a_map() {
        let (mut random, mut slots) = (fastrand::Rng::with_seed(1), QueueSlots::default());
        let mut map = BTreeMap::new();
        for round in 0..20_000 {
            // Few deliveries wait at a time, so that whole pages have none.
            let new = slot(round, (random.u8(..) > 8).then_some(Reason::Operator));
            let (tail, span) = (slots.tail, [10, 5 * PAGE_SLOTS][random.usize(..2)]);
            let near = random.u64(tail.saturating_sub(span)..tail + 2);
            match random.u16(..1000) {
                0 => slots.move_to_pages(),
                1..300 => {
                    let is_pushed = new.is_waiting() && slots.try_push(&new);
                    assert_eq!(if is_pushed { None } else { slots.insert(tail, new) }, map.insert(tail, new));
                }
                300..320 => assert_eq!(slots.insert(near, new), map.insert(near, new)),
                _ => assert_eq!(slots.try_remove(near, 1).or_else(|| slots.remove(near)), map.remove(&near)),
            }
            if round % 7 == 0 {
                let waiting = || map.iter().filter(|(_, slot)| slot.is_waiting());
                assert_eq!(slots.waiting, waiting().count() as u64);
                assert_eq!(slots.first_waiting(), waiting().next().map(|(&at, slot)| (at, slot.location)));
                assert_eq!(slots.get(near), map.get(&near).copied());
                let range = near..near + span;
                assert!(slots.range(range.clone()).eq(map.range(range).map(|(&at, &slot)| (at, slot))));
            }
        }
    }
}
