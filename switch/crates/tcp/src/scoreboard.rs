//! The segments that have been sent and not cumulatively acknowledged: when each was sent, and what has become of it.

use std::collections::VecDeque;
use std::ops::Range;

use matip_common::prefetch;
use matip_common::time::Time;

use crate::sequence::Seq;

/// An empty scoreboard keeps room for this many segments.
const KEPT_CAPACITY: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    InFlight,
    /// It waits to be retransmitted.
    Lost,
    Sacked,
}

#[derive(Clone, Copy)]
pub struct Sent {
    pub start: Seq,
    /// The time of the latest transmission.
    pub at: Time,
    length: u32,
    pub fate: Fate,
    pub is_retransmitted: bool,
}

impl Sent {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length as usize
    }

    #[inline(always)]
    pub fn end(&self) -> Seq {
        self.start + Seq::from(self.length)
    }
}

#[derive(Default)]
pub struct Scoreboard {
    /// In the order of their sequence numbers, without gaps.
    segments: VecDeque<Sent>,
    /// The bytes of each fate.
    bytes: [usize; 3],
}

impl Scoreboard {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.segments.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    #[inline(always)]
    pub fn bytes(&self, fate: Fate) -> usize {
        self.bytes[fate as usize]
    }

    pub fn get(&self, index: usize) -> Option<Sent> {
        self.segments.get(index).copied()
    }

    /// The index of the segment that holds this number, or else of the first one after it.
    pub fn position(&self, at: Seq) -> usize {
        self.segments.partition_point(|sent| sent.end() <= at)
    }

    /// The indexes of the segments that lie wholly within `range`.
    pub fn within(&self, range: Range<Seq>) -> Range<usize> {
        self.segments.partition_point(|sent| sent.start < range.start)..self.position(range.end)
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.segments
            .front()
            .into_iter()
            .for_each(|oldest| prefetch::lines::<1>((&raw const *oldest).cast()));
    }

    #[inline(always)]
    pub fn push(&mut self, start: Seq, length: usize, at: Time) {
        self.bytes[Fate::InFlight as usize] += length;
        let sent = Sent { start, at, length: length as u32, fate: Fate::InFlight, is_retransmitted: false };
        self.segments.push_back(sent);
    }

    /// Removes all below `ack`, and passes it to `acknowledged`, oldest first. That can end with part of a segment.
    #[inline(always)]
    pub fn acknowledge(&mut self, ack: Seq, mut acknowledged: impl FnMut(&Sent)) {
        while let Some(first) = self.segments.front_mut().filter(|first| first.start < ack) {
            let part = Sent { length: (first.end().min(ack) - first.start) as u32, ..*first };
            if part.length == first.length {
                self.segments.pop_front();
            } else {
                (first.start, first.length) = (ack, first.length - part.length);
            }
            self.bytes[part.fate as usize] -= part.len();
            acknowledged(&part);
        }
        if self.segments.capacity() > KEPT_CAPACITY && self.segments.is_empty() {
            self.segments = VecDeque::new();
        }
    }

    pub fn set_fate(&mut self, index: usize, fate: Fate) {
        let sent = &mut self.segments[index];
        self.bytes[sent.fate as usize] -= sent.len();
        self.bytes[fate as usize] += sent.len();
        sent.fate = fate;
    }

    /// Changes the fate of every segment that is `chosen`.
    pub fn set_fates(&mut self, fate: Fate, chosen: impl Fn(&Sent) -> bool) {
        for index in 0..self.len() {
            if chosen(&self.segments[index]) {
                self.set_fate(index, fate);
            }
        }
    }

    /// Puts a lost segment in flight again, and returns it. It is cut to `limit` bytes, or filled up with the lost
    /// segments that follow it.
    pub fn retransmit(&mut self, index: usize, limit: usize, now: Time) -> Sent {
        let first = self.segments[index];
        let mut length = first.len().min(limit);
        if length < first.len() {
            let rest =
                Sent { start: first.start + length as Seq, length: first.length - length as u32, ..first };
            self.segments.insert(index + 1, rest);
        }
        let mut end = index + 1;
        while let Some(next) =
            self.get(end).filter(|next| next.fate == Fate::Lost && length + next.len() <= limit)
        {
            (length, end) = (length + next.len(), end + 1);
        }
        self.segments.drain(index + 1..end);
        self.segments[index] = Sent { at: now, length: length as u32, is_retransmitted: true, ..first };
        self.set_fate(index, Fate::InFlight);
        self.segments[index]
    }
}
