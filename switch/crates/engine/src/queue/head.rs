//! The first few shares of a queue, which are in memory.

use std::collections::VecDeque;
use std::ops::Deref;

use matip_common::time::Timestamp;

use crate::context::Context;
use crate::parcel::{Depot, Parcel};

#[derive(Default)]
pub struct Head {
    /// In order of position.
    parcels: VecDeque<Box<Parcel>>,
    bytes: usize,
    /// From this position on, the shares are in the log alone.
    pub loaded: u64,
    /// When the first of those arrived, if that is known. It need not be read before it is due to expire.
    pub next_arrival: Option<Timestamp>,
}

impl Deref for Head {
    type Target = VecDeque<Box<Parcel>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.parcels
    }
}

impl Head {
    pub fn at(loaded: u64) -> Head {
        Head { loaded, ..Head::default() }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn push(&mut self, parcel: Box<Parcel>, cx: &mut Context) {
        self.bytes += parcel.weight();
        cx.queued_bytes += parcel.weight();
        self.parcels.push_back(parcel);
    }

    /// Puts a parcel that came back where it was.
    pub fn put_back(&mut self, parcel: Box<Parcel>, cx: &mut Context) {
        self.bytes += parcel.weight();
        cx.queued_bytes += parcel.weight();
        self.parcels.insert(self.partition_point(|other| other.position < parcel.position), parcel);
    }

    #[inline]
    pub fn take(&mut self, index: usize, cx: &mut Context) -> Box<Parcel> {
        let parcel = if index == 0 { self.parcels.pop_front() } else { self.parcels.remove(index) };
        let parcel = parcel.expect("the index is of a parcel in the head");
        self.bytes -= parcel.weight();
        cx.queued_bytes -= parcel.weight();
        parcel
    }

    pub fn find(&self, position: u64) -> Option<usize> {
        self.binary_search_by_key(&position, |parcel| parcel.position).ok()
    }

    pub fn find_origins(&mut self) {
        self.parcels.iter_mut().for_each(|parcel| parcel.find_origin());
    }

    /// A share has entered the queue. Unless it is `dealt_with`, here or in another head, loading stops before it.
    #[inline]
    pub fn follow(&mut self, position: u64, arrival: Timestamp, dealt_with: bool) {
        if self.loaded == position {
            self.loaded += u64::from(dealt_with);
            self.next_arrival = (!dealt_with).then_some(arrival);
        }
    }

    pub fn move_to(&mut self, other: &mut Head, moves: impl Fn(&Parcel) -> bool) {
        for parcel in std::mem::take(&mut self.parcels) {
            if moves(&parcel) {
                self.bytes -= parcel.weight();
                other.bytes += parcel.weight();
                other.parcels.push_back(parcel);
            } else {
                self.parcels.push_back(parcel);
            }
        }
        other.parcels.make_contiguous().sort_by_key(|parcel| parcel.position);
    }

    /// Leaves its last shares to the log, as long as it stays at its limit, so that none is fetched again at once. It
    /// stops at a share that has left before, and at a gap: a fetch could bring back what was there, if the outcome has
    /// yet to commit.
    pub fn shed(&mut self, flows: bool, depot: &mut Depot, cx: &mut Context) {
        while let Some(last) = self.back()
            && self.bytes - last.weight() >= cx.head_limit(flows)
            && last.position + 1 == self.loaded
            && !last.has_left()
        {
            let parcel = self.take(self.len() - 1, cx);
            (self.loaded, self.next_arrival) = (parcel.position, Some(parcel.received));
            depot.give_back(parcel);
        }
    }
}
