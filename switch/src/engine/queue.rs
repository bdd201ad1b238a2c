//! The shares of one priority that wait for one link: the first few in memory, the rest in the log.

use std::collections::VecDeque;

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
}

impl Queue {
    pub fn empty(durable: bool) -> Queue {
        let horizon = if durable { Horizon::recovered(0, 0) } else { Horizon::unlimited() };
        Queue { head: VecDeque::new(), head_bytes: 0, loaded: 0, tail: 0, fetching: false, horizon }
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
}
