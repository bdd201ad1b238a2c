//! The shares of one priority that wait for one link: the first few in memory, the rest in the log.

use std::collections::{BTreeSet, VecDeque};

use super::context::Context;
use super::horizon::Horizon;
use super::log::StoredQueue;
use super::parcel::Parcel;

pub struct Queue {
    /// In order of position.
    pub head: VecDeque<Box<Parcel>>,
    pub head_bytes: usize,
    /// The positions from `loaded` up to `tail` are in the log alone.
    pub loaded: u64,
    pub tail: u64,
    pub fetching: bool,
    pub horizon: Horizon,
    /// Positions past the head that an operator has emptied, and that a fetch may still bring back.
    struck: BTreeSet<u64>,
}

impl Queue {
    pub fn empty(durable: bool) -> Queue {
        let horizon = if durable { Horizon::recovered(0, 0) } else { Horizon::unlimited() };
        let (head, struck) = Default::default();
        Queue { head, head_bytes: 0, loaded: 0, tail: 0, fetching: false, horizon, struck }
    }

    pub fn recovered(stored: &StoredQueue) -> Queue {
        let horizon = Horizon::recovered(stored.marks.horizon, stored.marks.tail);
        Queue { loaded: stored.first, tail: stored.marks.tail, horizon, ..Queue::empty(true) }
    }

    #[inline]
    pub fn has_spilled(&self) -> bool {
        self.loaded < self.tail
    }

    #[inline]
    pub fn push(&mut self, parcel: Box<Parcel>, cx: &mut Context) {
        self.head_bytes += parcel.weight();
        cx.queued_bytes += parcel.weight();
        self.head.push_back(parcel);
    }

    /// Puts a parcel that came back where it was.
    pub fn put_back(&mut self, parcel: Box<Parcel>, cx: &mut Context) {
        self.head_bytes += parcel.weight();
        cx.queued_bytes += parcel.weight();
        self.head.insert(self.head.partition_point(|other| other.position < parcel.position), parcel);
    }

    #[inline]
    pub fn take(&mut self, index: usize, cx: &mut Context) -> Box<Parcel> {
        let parcel = if index == 0 { self.head.pop_front() } else { self.head.remove(index) };
        let parcel = parcel.expect("the index is of a parcel in the head");
        self.head_bytes -= parcel.weight();
        cx.queued_bytes -= parcel.weight();
        parcel
    }

    /// A fetch has brought all up to `until`.
    pub fn fetched(&mut self, until: u64) {
        (self.loaded, self.fetching) = (until, false);
        self.struck = self.struck.split_off(&until);
    }

    pub fn is_struck(&self, position: u64) -> bool {
        self.struck.contains(&position)
    }

    /// Whether the share that the log holds at `position` would leave marked. `None` if it is lent, or gone.
    pub fn standing(&self, position: u64) -> Option<bool> {
        if position >= self.loaded {
            return Some(self.horizon.may_have_left(position));
        }
        Some(self.head[self.find(position)?].marked)
    }

    /// Takes out a share that has a [standing](Queue::standing).
    pub fn strike(&mut self, position: u64, cx: &mut Context) -> Option<Box<Parcel>> {
        if position >= self.loaded {
            self.struck.insert(position);
        }
        Some(self.take(self.find(position)?, cx))
    }

    /// The outcomes of all that was struck have committed, so only a fetch that is under way can bring any back.
    pub fn forget_struck(&mut self) {
        if !self.fetching {
            self.struck.clear();
        }
    }

    fn find(&self, position: u64) -> Option<usize> {
        self.head.binary_search_by_key(&position, |parcel| parcel.position).ok()
    }
}
