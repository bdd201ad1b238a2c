//! Where the undelivered shares of one queue are on disk, in sixteen bytes each.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use matip_record::Reason;

/// As many as make a page, with its counts, just under 2 KiB.
const PAGE_SLOTS: u64 = 126;
/// The memory that a share takes, with its part of a page's counts.
pub const INDEX_BYTES_PER_DELIVERY: usize = size_of::<Page>().div_ceil(PAGE_SLOTS as usize);

/// Where a message's record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub segment: u32,
    pub offset: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub location: Place,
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
        self.location.length.div_ceil(self.sharers.get().into()).into()
    }
}

/// A copy shares its pages with the original until either changes, so a checkpoint is written at leisure.
#[derive(Clone, Default)]
pub struct Index {
    pages: BTreeMap<u64, Arc<Page>>,
    /// The shares that are not in the intercept.
    waiting: u64,
    /// No earlier page has one, so a long run of intercepted shares is passed over only once.
    first_page: Cell<u64>,
    /// Whether any share has been in the intercept. If not, a walk through that passes this queue by.
    pub has_intercepted: bool,
}

#[derive(Clone)]
struct Page {
    slots: [Option<Slot>; PAGE_SLOTS as usize],
    count: u16,
    waiting: u16,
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
        let empty = || Arc::new(Page { slots: [None; _], count: 0, waiting: 0, oldest: u32::MAX });
        let page = Arc::make_mut(self.pages.entry(position / PAGE_SLOTS).or_insert_with(empty));
        let old = page.slots[(position % PAGE_SLOTS) as usize].replace(slot);
        page.count += u16::from(old.is_none());
        let (waits, waited) = (slot.reason.is_none(), old.is_some_and(|old| old.reason.is_none()));
        page.waiting = page.waiting + u16::from(waits) - u16::from(waited);
        self.waiting = self.waiting + u64::from(waits) - u64::from(waited);
        if waits {
            self.first_page.update(|first| first.min(position / PAGE_SLOTS));
        } else {
            self.has_intercepted = true;
        }
        page.oldest = page.oldest.min(slot.location.segment);
        old
    }

    /// The page that holds `tail` is kept even if empty, since the next share goes there.
    #[inline]
    pub fn remove(&mut self, position: u64, tail: u64) -> Option<Slot> {
        let number = position / PAGE_SLOTS;
        let page = Arc::make_mut(self.pages.get_mut(&number)?);
        let old = page.slots[(position % PAGE_SLOTS) as usize].take()?;
        page.count -= 1;
        page.waiting -= u16::from(old.reason.is_none());
        self.waiting -= u64::from(old.reason.is_none());
        if page.count == 0 && number < tail / PAGE_SLOTS {
            self.pages.remove(&number);
        }
        Some(old)
    }

    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// The position of the first share that is not in the intercept, and where its record is.
    pub fn first_waiting(&self) -> Option<(u64, Place)> {
        let mut pages = (self.waiting > 0).then(|| self.pages.range(self.first_page.get()..))?;
        let (&number, _) = pages.find(|(_, page)| page.waiting > 0)?;
        self.first_page.set(number);
        let mut slots = self.range(number * PAGE_SLOTS..u64::MAX);
        slots.find(|(_, slot)| slot.reason.is_none()).map(|(position, slot)| (position, slot.location))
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
            let all = || page.slots.iter().flatten().map(|slot| slot.location);
            places.extend(all().filter(|place| place.segment == segment));
            let oldest = all().map(|place| place.segment).min().unwrap_or(u32::MAX);
            Arc::make_mut(page).oldest = oldest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_and_the_first_of_those_that_wait_agree_with_a_search() {
        let (mut random, mut index) = (fastrand::Rng::with_seed(1), Index::default());
        for round in 0..20_000 {
            // Few wait at a time, so that whole pages hold none.
            let reason = (random.u8(..) > 2).then_some(Reason::Operator);
            let place = Place { segment: 1, offset: round, length: 1 };
            let (position, tail) = (random.u64(..5 * PAGE_SLOTS), 5 * PAGE_SLOTS);
            match random.bool() {
                true => index.insert(
                    position,
                    Slot { location: place, sharers: std::num::NonZeroU16::MIN, reason, marked: false },
                ),
                false => index.remove(position, tail),
            };
            if round % 7 == 0 {
                let waiting = || index.iter().filter(|(_, slot)| slot.reason.is_none());
                assert_eq!(index.waiting(), waiting().count() as u64);
                assert_eq!(
                    index.first_waiting(),
                    waiting().next().map(|(position, slot)| (position, slot.location))
                );
            }
        }
    }
}
