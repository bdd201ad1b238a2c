//! The shares of one priority that wait for one link: the first few in memory, the rest in the log.

mod head;

use std::collections::BTreeSet;

use matip_common::time::Timestamp;
use matip_record::log::StoredQueue;

pub use self::head::Head;
use super::context::Context;
use super::horizon::Horizon;
use super::parcel::Parcel;

pub struct Queue {
    /// What is to be sent next.
    pub head: Head,
    /// Copies are for this link alone. While another carries its messages they have a head of their own, so that
    /// the shares behind them can be reached.
    pub copies: Option<Box<Head>>,
    pub tail: u64,
    /// The head that a fetch is under way for.
    pub fetching: Option<Part>,
    pub horizon: Horizon,
    /// Positions past the head that an operator has emptied, and that a fetch may still bring back.
    struck: BTreeSet<u64>,
}

/// Names one of a queue's two heads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Main,
    Copies,
}

impl Queue {
    pub fn empty(durable: bool) -> Queue {
        let horizon = if durable { Horizon::recovered(0, 0) } else { Horizon::unlimited() };
        Queue { head: Head::at(0), copies: None, tail: 0, fetching: None, horizon, struck: BTreeSet::new() }
    }

    pub fn recovered(stored: &StoredQueue) -> Queue {
        let horizon = Horizon::recovered(stored.positions.send_watermark, stored.positions.tail);
        Queue { head: Head::at(stored.first), tail: stored.positions.tail, horizon, ..Queue::empty(true) }
    }

    /// The head that takes such a share from the log.
    #[inline]
    pub fn part_for(&self, copy: bool) -> Part {
        if copy && self.copies.is_some() { Part::Copies } else { Part::Main }
    }

    #[inline]
    pub fn part(&self, part: Part) -> &Head {
        self.copies.as_deref().filter(|_| part == Part::Copies).unwrap_or(&self.head)
    }

    #[inline]
    pub fn part_mut(&mut self, part: Part) -> &mut Head {
        self.copies.as_deref_mut().filter(|_| part == Part::Copies).unwrap_or(&mut self.head)
    }

    pub fn heads(&self) -> impl Iterator<Item = &Head> {
        [&self.head].into_iter().chain(self.copies.as_deref())
    }

    /// Whether the main head, or the log behind it, has anything.
    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.head.is_empty() || self.head.loaded < self.tail
    }

    /// Adds a share for `part`, which is left to the log if there is no parcel.
    #[inline]
    pub fn append(&mut self, part: Part, arrival: Timestamp, parcel: Option<Box<Parcel>>, cx: &mut Context) {
        self.head.follow(self.tail, arrival, parcel.is_some() || part != Part::Main);
        if let Some(copies) = &mut self.copies {
            copies.follow(self.tail, arrival, parcel.is_some() || part != Part::Copies);
        }
        self.tail += 1;
        parcel.into_iter().for_each(|parcel| self.part_mut(part).push(parcel, cx));
    }

    /// The fetch has brought all up to `until`.
    pub fn fetched(&mut self, part: Part, until: u64) {
        let head = self.part_mut(part);
        (head.loaded, head.next_arrival) = (until, None);
        self.fetching = None;
        self.struck = self.struck.split_off(&self.heads().map(|head| head.loaded).fold(until, u64::min));
    }

    #[cold]
    pub fn set_copies_aside(&mut self) {
        let copies = self.copies.get_or_insert_with(|| Head::at(self.head.loaded).into());
        self.head.move_to(copies, |parcel| parcel.copy);
    }

    /// Has the main head take over the copies that are in memory, and the rest too once both have loaded as far.
    #[cold]
    pub fn take_copies_back(&mut self) {
        let Some(copies) = &mut self.copies else { return };
        let loaded = self.head.loaded;
        if copies.front().is_some_and(|first| first.position < loaded) {
            copies.move_to(&mut self.head, |parcel| parcel.position < loaded);
        }
        self.copies.take_if(|copies| copies.loaded == loaded && self.fetching.is_none());
    }

    pub fn is_struck(&self, position: u64) -> bool {
        self.struck.contains(&position)
    }

    /// Whether the share that the log holds at `position` would leave marked. `None` if it is lent, or gone.
    pub fn standing(&self, position: u64, copy: bool) -> Option<bool> {
        if position >= self.part(self.part_for(copy)).loaded {
            return Some(self.horizon.may_have_left(position));
        }
        self.heads().find_map(|head| Some(head[head.find(position)?].may_have_arrived()))
    }

    /// Takes out a share that has a [standing](Queue::standing).
    pub fn strike(&mut self, position: u64, cx: &mut Context) -> Option<Box<Parcel>> {
        if self.heads().any(|head| position >= head.loaded) {
            self.struck.insert(position);
        }
        let mut heads = [&mut self.head].into_iter().chain(self.copies.as_deref_mut());
        heads.find_map(|head| Some(head.take(head.find(position)?, cx)))
    }

    /// The outcomes of all that was struck have committed, so only a fetch that is under way can bring any back.
    pub fn forget_struck(&mut self) {
        if self.fetching.is_none() {
            self.struck.clear();
        }
    }
}
