//! A queue's backlog: a sparse array of slots, in pages that are copied on write, so that a checkpoint can clone it and
//! take its time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{IndexSlot, RecordLocation};

/// With this many slots, a page and its counts take just under 2 KiB.
pub(super) const PAGE_SLOTS: u64 = 126;
/// The memory that a delivery takes, including its part of a page's counts.
pub const INDEX_BYTES_PER_DELIVERY: usize = size_of::<Page>().div_ceil(PAGE_SLOTS as usize);

#[derive(Clone, Default)]
pub(super) struct SlotPages {
    /// No page is empty.
    pages: BTreeMap<u64, Arc<Page>>,
    /// No earlier page has a waiting delivery. This way a long run of intercepted ones is skipped only once.
    first_waiting_page: Cell<u64>,
}

#[derive(Clone)]
struct Page {
    slots: [Option<IndexSlot>; PAGE_SLOTS as usize],
    count: u16,
    waiting: u16,
    /// No slot points into an earlier segment.
    oldest: u32,
}

impl Page {
    #[inline]
    fn insert(&mut self, position: u64, slot: IndexSlot) -> Option<IndexSlot> {
        let old = self.slots[(position % PAGE_SLOTS) as usize].replace(slot);
        self.count += u16::from(old.is_none());
        self.waiting += u16::from(slot.is_waiting());
        self.waiting -= u16::from(old.is_some_and(|old| old.is_waiting()));
        self.oldest = self.oldest.min(slot.location.segment);
        old
    }
}

impl SlotPages {
    pub fn get(&self, position: u64) -> Option<IndexSlot> {
        self.pages.get(&(position / PAGE_SLOTS))?.slots[(position % PAGE_SLOTS) as usize]
    }

    /// The page to insert `position` into.
    fn page_for(&mut self, position: u64) -> &mut Page {
        let empty = || Arc::new(Page { slots: [None; _], count: 0, waiting: 0, oldest: u32::MAX });
        Arc::make_mut(self.pages.entry(position / PAGE_SLOTS).or_insert_with(empty))
    }

    /// Returns the slot that was at `position` before.
    pub fn insert(&mut self, position: u64, slot: IndexSlot) -> Option<IndexSlot> {
        if slot.is_waiting() {
            self.first_waiting_page.update(|first| first.min(position / PAGE_SLOTS));
        }
        self.page_for(position).insert(position, slot)
    }

    /// Inserts slots that come in order, and looks each page up once.
    pub fn extend(&mut self, slots: impl Iterator<Item = (u64, IndexSlot)>) {
        let mut slots = slots.peekable();
        while let Some(&(first, _)) = slots.peek() {
            self.first_waiting_page.update(|page| page.min(first / PAGE_SLOTS));
            let (page, end) = (self.page_for(first), (first + 1).next_multiple_of(PAGE_SLOTS));
            while let Some((position, slot)) = slots.next_if(|(position, _)| *position < end) {
                page.insert(position, slot);
            }
        }
    }

    pub fn remove(&mut self, position: u64) -> Option<IndexSlot> {
        let number = position / PAGE_SLOTS;
        let page = Arc::make_mut(self.pages.get_mut(&number)?);
        let old = page.slots[(position % PAGE_SLOTS) as usize].take()?;
        page.count -= 1;
        page.waiting -= u16::from(old.is_waiting());
        if page.count == 0 {
            self.pages.remove(&number);
            if self.pages.is_empty() {
                // A map that has been emptied keeps its root node.
                self.pages = BTreeMap::new();
            }
        }
        Some(old)
    }

    /// No waiting delivery comes before this position, and the first is in its page.
    pub fn waiting_from(&self) -> Option<u64> {
        let first = self.pages.range(self.first_waiting_page.get()..).find(|(_, page)| page.waiting > 0);
        self.first_waiting_page.set(first.map_or(u64::MAX, |(&number, _)| number));
        first.map(|(number, _)| number * PAGE_SLOTS)
    }

    pub fn iter_from(&self, start: u64) -> impl Iterator<Item = (u64, IndexSlot)> {
        let pages = self.pages.range(start / PAGE_SLOTS..);
        let slots = pages.flat_map(|(number, page)| (number * PAGE_SLOTS..).zip(&page.slots));
        slots
            .filter_map(|(position, slot)| Some((position, (*slot)?)))
            .skip_while(move |&(position, _)| position < start)
    }

    /// Adds the locations that are in `segment` to `out`. No slot may point into an earlier segment.
    pub fn add_locations_in(&mut self, segment: u32, out: &mut Vec<RecordLocation>) {
        for page in self.pages.values_mut().filter(|page| page.oldest <= segment) {
            let all = || page.slots.iter().flatten().map(|slot| slot.location);
            out.extend(all().filter(|location| location.segment == segment));
            Arc::make_mut(page).oldest = all().map(|location| location.segment).min().unwrap_or(u32::MAX);
        }
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.pages.len()
    }
}
