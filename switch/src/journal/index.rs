//! Where the undelivered shares of one queue are on disk, in sixteen bytes each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::Reason;

/// As many as make a page, with its counts, just under 2 KiB.
const PAGE_SLOTS: u64 = 126;

/// Where a message's record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub segment: u32,
    pub offset: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub place: Place,
    /// How many undelivered shares the record had when it was written.
    pub sharers: std::num::NonZeroU16,
    /// Set if the share is in the intercept, and so no longer waits for its link.
    pub reason: Option<Reason>,
    /// Whether it may have left before it was intercepted.
    pub marked: bool,
}

impl Slot {
    /// This share's part of the record.
    pub fn weight(&self) -> u64 {
        self.place.length.div_ceil(self.sharers.get().into()).into()
    }
}

/// A copy shares its pages with the original until either changes, so a checkpoint is written at leisure.
#[derive(Clone, Default)]
pub struct Index {
    pages: BTreeMap<u64, Arc<Page>>,
}

#[derive(Clone)]
struct Page {
    slots: [Option<Slot>; PAGE_SLOTS as usize],
    count: u32,
    /// No slot is in an earlier segment.
    oldest: u32,
}

impl Index {
    pub fn get(&self, position: u64) -> Option<Slot> {
        self.pages.get(&(position / PAGE_SLOTS))?.slots[(position % PAGE_SLOTS) as usize]
    }

    /// Returns what was there.
    #[inline]
    pub fn insert(&mut self, position: u64, slot: Slot) -> Option<Slot> {
        let empty = || Arc::new(Page { slots: [None; _], count: 0, oldest: u32::MAX });
        let page = Arc::make_mut(self.pages.entry(position / PAGE_SLOTS).or_insert_with(empty));
        let old = page.slots[(position % PAGE_SLOTS) as usize].replace(slot);
        page.count += u32::from(old.is_none());
        page.oldest = page.oldest.min(slot.place.segment);
        old
    }

    /// The page that holds `tail` is kept even if empty, since the next share goes there.
    #[inline]
    pub fn remove(&mut self, position: u64, tail: u64) -> Option<Slot> {
        let number = position / PAGE_SLOTS;
        let page = Arc::make_mut(self.pages.get_mut(&number)?);
        let old = page.slots[(position % PAGE_SLOTS) as usize].take()?;
        page.count -= 1;
        if page.count == 0 && number < tail / PAGE_SLOTS {
            self.pages.remove(&number);
        }
        Some(old)
    }

    pub fn range(&self, positions: Range<u64>) -> impl Iterator<Item = (u64, Slot)> {
        let pages = self.pages.range(positions.start / PAGE_SLOTS..);
        let slots = pages.flat_map(|(number, page)| (number * PAGE_SLOTS..).zip(&page.slots));
        slots
            .filter_map(|(position, slot)| Some((position, (*slot)?)))
            .skip_while(move |&(position, _)| position < positions.start)
            .take_while(move |&(position, _)| position < positions.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Slot)> {
        self.range(0..u64::MAX)
    }

    /// Adds the places in `segment`, before which there are none.
    pub fn places_in(&mut self, segment: u32, places: &mut Vec<Place>) {
        for page in self.pages.values_mut().filter(|page| page.oldest <= segment) {
            let all = || page.slots.iter().flatten().map(|slot| slot.place);
            places.extend(all().filter(|place| place.segment == segment));
            let oldest = all().map(|place| place.segment).min().unwrap_or(u32::MAX);
            Arc::make_mut(page).oldest = oldest;
        }
    }
}
