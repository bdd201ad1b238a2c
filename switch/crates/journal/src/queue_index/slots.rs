//! One queue's part of the index: a sparse array from position to the location on disk, in sixteen bytes a delivery.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;

use matip_record::Reason;

/// With this many slots, a page and its counts take just under 2 KiB.
const PAGE_SLOTS: u64 = 126;
/// The memory that a delivery takes, including its part of a page's counts.
pub const INDEX_BYTES_PER_DELIVERY: usize = size_of::<SlotPage>().div_ceil(PAGE_SLOTS as usize);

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
    pub fn weight(&self) -> u64 {
        self.location.length.div_ceil(self.deliveries.get().into()).into()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.reason.is_none()
    }
}

/// The live deliveries of one queue. Pages are copied on write, so a checkpoint can clone it and take its time.
#[derive(Clone, Default)]
pub struct QueueSlots {
    pages: BTreeMap<u64, Arc<SlotPage>>,
    /// How many deliveries are waiting for the link, as opposed to being in the intercept.
    pub(crate) waiting: u64,
    /// No earlier page has a waiting delivery. This way a long run of intercepted ones is skipped only once.
    first_waiting_page: Cell<u64>,
    /// Whether any delivery has ever been intercepted. If not, a scan of the intercept skips this queue.
    pub(super) has_intercepted: bool,
}

#[derive(Clone)]
struct SlotPage {
    slots: [Option<IndexSlot>; PAGE_SLOTS as usize],
    count: u16,
    waiting: u16,
    /// No slot points into an earlier segment.
    oldest: u32,
}

impl QueueSlots {
    pub(super) fn get(&self, position: u64) -> Option<IndexSlot> {
        self.pages.get(&(position / PAGE_SLOTS))?.slots[(position % PAGE_SLOTS) as usize]
    }

    /// Returns the slot that was at `position` before.
    #[inline]
    pub(super) fn insert(&mut self, position: u64, slot: IndexSlot) -> Option<IndexSlot> {
        let empty = || Arc::new(SlotPage { slots: [None; _], count: 0, waiting: 0, oldest: u32::MAX });
        let page = Arc::make_mut(self.pages.entry(position / PAGE_SLOTS).or_insert_with(empty));
        let old = page.slots[(position % PAGE_SLOTS) as usize].replace(slot);
        page.count += u16::from(old.is_none());
        let (waits, waited) = (slot.is_waiting(), old.is_some_and(|old| old.is_waiting()));
        page.waiting = page.waiting + u16::from(waits) - u16::from(waited);
        self.waiting = self.waiting + u64::from(waits) - u64::from(waited);
        if waits {
            self.first_waiting_page.update(|first| first.min(position / PAGE_SLOTS));
        } else {
            self.has_intercepted = true;
        }
        page.oldest = page.oldest.min(slot.location.segment);
        old
    }

    /// Frees a page that becomes empty, unless it holds `tail`, where the next delivery goes.
    #[inline]
    pub(super) fn remove(&mut self, position: u64, tail: u64) -> Option<IndexSlot> {
        let number = position / PAGE_SLOTS;
        let page = Arc::make_mut(self.pages.get_mut(&number)?);
        let old = page.slots[(position % PAGE_SLOTS) as usize].take()?;
        page.count -= 1;
        page.waiting -= u16::from(old.is_waiting());
        self.waiting -= u64::from(old.is_waiting());
        if page.count == 0 && number < tail / PAGE_SLOTS {
            self.pages.remove(&number);
        }
        Some(old)
    }

    /// Frees the page that was kept for the next delivery, if it is empty.
    pub(super) fn free_empty_page(&mut self) {
        if let Some(last) = self.pages.last_entry().filter(|last| last.get().count == 0) {
            last.remove();
        }
        if self.pages.is_empty() {
            // A map that has been emptied keeps its root node.
            self.pages = BTreeMap::new();
        }
    }

    /// The position of the first waiting delivery, and where its record is.
    pub(crate) fn first_waiting(&self) -> Option<(u64, RecordLocation)> {
        let mut pages = (self.waiting > 0).then(|| self.pages.range(self.first_waiting_page.get()..))?;
        let (&number, _) = pages.find(|(_, page)| page.waiting > 0)?;
        self.first_waiting_page.set(number);
        let mut slots = self.range(number * PAGE_SLOTS..u64::MAX);
        slots.find(|(_, slot)| slot.is_waiting()).map(|(position, slot)| (position, slot.location))
    }

    pub(super) fn range(&self, positions: Range<u64>) -> impl Iterator<Item = (u64, IndexSlot)> {
        let pages = self.pages.range(positions.start / PAGE_SLOTS..);
        let slots = pages.flat_map(|(number, page)| (number * PAGE_SLOTS..).zip(&page.slots));
        slots
            .filter_map(|(position, slot)| Some((position, (*slot)?)))
            .skip_while(move |&(position, _)| position < positions.start)
            .take_while(move |&(position, _)| position < positions.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, IndexSlot)> {
        self.range(0..u64::MAX)
    }

    /// Adds the locations that are in `segment` to `out`. No slot may point into an earlier segment.
    pub(super) fn add_locations_in(&mut self, segment: u32, out: &mut Vec<RecordLocation>) {
        for page in self.pages.values_mut().filter(|page| page.oldest <= segment) {
            let all = || page.slots.iter().flatten().map(|slot| slot.location);
            out.extend(all().filter(|location| location.segment == segment));
            Arc::make_mut(page).oldest = all().map(|location| location.segment).min().unwrap_or(u32::MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_page_is_freed() {
        let location = RecordLocation { segment: 1, offset: 0, length: 1 };
        let slot =
            IndexSlot { location, deliveries: NonZeroU16::MIN, reason: None, possible_duplicate: false };
        let mut slots = QueueSlots::default();
        for position in 0..2 {
            slots.insert(position, slot);
            slots.free_empty_page();
            assert_eq!(slots.first_waiting(), Some((position, location)));
            assert_eq!((slots.remove(position, position + 1), slots.pages.len()), (Some(slot), 1));
            slots.free_empty_page();
            assert!(slots.pages.is_empty());
        }
    }

    #[test]
    fn the_count_and_the_first_of_the_waiting_deliveries_agree_with_a_search() {
        let (mut random, mut slots) = (fastrand::Rng::with_seed(1), QueueSlots::default());
        for round in 0..20_000 {
            // Few deliveries wait at a time, so that whole pages have none.
            let reason = (random.u8(..) > 2).then_some(Reason::Operator);
            let location = RecordLocation { segment: 1, offset: round, length: 1 };
            let slot = IndexSlot { location, deliveries: NonZeroU16::MIN, reason, possible_duplicate: false };
            let (position, tail) = (random.u64(..5 * PAGE_SLOTS), 5 * PAGE_SLOTS);
            let _ = if random.bool() { slots.insert(position, slot) } else { slots.remove(position, tail) };
            if round % 7 == 0 {
                let waiting = || slots.iter().filter(|(_, slot)| slot.reason.is_none());
                assert_eq!(slots.waiting, waiting().count() as u64);
                assert_eq!(slots.first_waiting(), waiting().next().map(|(at, slot)| (at, slot.location)));
            }
        }
    }
}
