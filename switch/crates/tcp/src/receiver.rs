//! The receiving half of a connection. It puts the peer's bytes in order, keeps those that the application has not
//! taken, reports holes by SACK, and sizes the receive window to the path.

use std::ops::Range;

use matip_common::time::Time;

use crate::buffer::{Pool, Ring};
use crate::ranges::RangeSet;
use crate::sequence::Seq;
use crate::turn::{MILLISECOND, Nanos, Turn};

/// The most that a window holds without scaling, and so the size that it begins with.
pub const UNSCALED_WINDOW: usize = u16::MAX as usize;
/// The window is this many times what arrives in a round trip. A sender in slow start doubles that each time, and one
/// that is repairing a loss needs room for two.
const WINDOW_PER_ROUND_TRIP: usize = 4;
/// On a shorter path, the workers' turns take longer than the round trip.
const MIN_ROUND_TRIP: Nanos = MILLISECOND;
/// The round trip that is assumed until one has been measured.
const ASSUMED_ROUND_TRIP: Nanos = 100 * MILLISECOND;
/// A peer may leave one hole for each of these in the window, which bounds the list of them.
const BYTES_PER_HOLE: usize = 512;
/// The most that one read passes on, so that the application can push back.
const READ_BYTES: Seq = 64 << 10;
const SACK_BLOCKS: usize = 4;

#[derive(Default)]
pub struct Receiver {
    /// RCV.NXT, without the FIN.
    next: Seq,
    /// The next byte for the application.
    read: Seq,
    /// RCV.NXT + RCV.WND. It moves only when the application takes bytes, and so never in silly steps (RFC 9293,
    /// 3.8.6.2.2).
    window_end: Seq,
    /// Where the window ended in our last segment.
    advertised_end: Seq,
    /// The window while nothing is unread, and the most that it can grow to.
    size: usize,
    max_size: usize,
    /// The bytes that have arrived in the current round trip, and when that ends.
    arrived: usize,
    round_end: Time,
    has_finished: bool,
    buffer: Ring,
    /// It exists while there is something to say in a SACK option.
    gaps: Option<Box<Gaps>>,
}

#[derive(Default)]
struct Gaps {
    /// What has arrived beyond RCV.NXT.
    received: RangeSet,
    /// A number from each of the ranges that changed last, newest first (RFC 2018, 4).
    recent: [Seq; SACK_BLOCKS],
    /// Bytes that have arrived twice, until that is reported (RFC 2883).
    duplicate: Option<Range<Seq>>,
    /// A FIN that waits for the bytes before it.
    fin: Option<Seq>,
}

/// How soon a segment's payload has to be acknowledged (RFC 5681, 4.2).
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    InOrder,
    /// The sender is waiting to hear of it.
    FillsHole,
    /// It is out of order, a duplicate or beyond the window. Each such segment gets an ACK of its own.
    Unexpected,
}

impl Receiver {
    pub fn new(first: Seq, max_size: usize) -> Receiver {
        let size = max_size.min(UNSCALED_WINDOW);
        let (window_end, rest) = (first + size as Seq, Receiver::default());
        Receiver { next: first, read: first, window_end, advertised_end: window_end, size, max_size, ..rest }
    }

    /// RCV.NXT.
    #[inline(always)]
    pub fn next(&self) -> Seq {
        self.next + Seq::from(self.has_finished)
    }

    /// No window that has been advertised is larger.
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    pub fn window(&self) -> usize {
        (self.window_end - self.next) as usize
    }

    #[inline(always)]
    pub fn unread(&self) -> usize {
        (self.next - self.read) as usize
    }

    #[inline(always)]
    pub fn has_finished(&self) -> bool {
        self.has_finished
    }

    /// Takes a segment's payload. If it is next for the application, `reader` may take it without a copy.
    #[inline(always)]
    pub fn receive(
        &mut self,
        start: Seq,
        payload: &[u8],
        rtt: Option<Nanos>,
        turn: &mut Turn,
        reader: impl FnOnce(&[u8]) -> bool,
    ) -> Arrival {
        if turn.now >= self.round_end {
            let round_trip = rtt.unwrap_or(ASSUMED_ROUND_TRIP).max(MIN_ROUND_TRIP);
            (self.arrived, self.round_end) = (0, Time(turn.now.0 + round_trip));
        }
        let end = start + payload.len() as Seq;
        let is_next = start == self.next && start == self.read && self.gaps.is_none() && !self.has_finished;
        if is_next && end <= self.window_end && reader(payload) {
            self.arrived += payload.len();
            (self.next, self.read) = (end, end);
            self.open_window(&turn.pool);
            return Arrival::InOrder;
        }
        self.store(start, payload, &mut turn.pool)
    }

    #[inline(never)]
    fn store(&mut self, start: Seq, payload: &[u8], pool: &mut Pool) -> Arrival {
        let end = start + payload.len() as Seq;
        if start < self.next {
            self.gaps.get_or_insert_default().duplicate = Some(start..end.min(self.next));
        }
        let mut new = start.max(self.next)..end.min(self.window_end);
        if new.is_empty() || self.has_finished || self.has_too_many_holes(&new) {
            return Arrival::Unexpected;
        }
        let highest = self.gaps.as_ref().and_then(|gaps| gaps.received.end()).unwrap_or(self.next);
        let room_end = self.buffer.reserve(self.read..highest, new.end.max(highest), pool);
        if room_end < new.end && new.start == self.next {
            // The pool is used up. Taking the window back makes the peer wait, where it would otherwise time out.
            self.window_end = room_end;
        }
        new.end = new.end.min(room_end);
        let mut keep = |part: Range<Seq>| {
            self.buffer
                .write(part.start, &payload[(part.start - start) as usize..(part.end - start) as usize]);
            self.arrived += (part.end - part.start) as usize;
        };
        let is_in_order = new.start == self.next;
        if new.is_empty() {
            self.release_if_empty(pool);
        } else if is_in_order && highest == self.next {
            keep(new.clone());
            self.next = new.end;
        } else {
            let gaps = self.gaps.get_or_insert_default();
            self.next = gaps.insert(new.clone(), self.next, keep);
        }
        match () {
            () if !is_in_order || new != (start..end) => Arrival::Unexpected,
            () if highest > start || self.gaps.is_some() => Arrival::FillsHole,
            () => Arrival::InOrder,
        }
    }

    fn has_too_many_holes(&self, new: &Range<Seq>) -> bool {
        self.gaps.as_deref().is_some_and(|Gaps { received, .. }| {
            received.len() >= self.size / BYTES_PER_HOLE
                && new.start > self.next
                && received.overlapping(new.start - 1..new.end + 1).is_none()
        })
    }

    /// Takes the FIN of this segment, or of an earlier one, if every byte before it has arrived.
    pub fn finish(&mut self, fin: Option<Seq>, pool: &mut Pool) -> bool {
        if fin.is_some_and(|fin| fin > self.next) && !self.has_finished {
            self.gaps.get_or_insert_default().fin = fin;
        }
        let fin = fin.or_else(|| self.gaps.as_ref()?.fin);
        let is_next = fin == Some(self.next) && !self.has_finished;
        if is_next {
            (self.has_finished, self.gaps) = (true, None);
            self.release_if_empty(pool);
        }
        is_next
    }

    /// Passes unread bytes to `sink`.
    #[inline]
    pub fn read(&mut self, sink: &mut dyn FnMut(&[u8]), pool: &mut Pool) {
        let end = self.next.min(self.read + READ_BYTES);
        if self.read < end {
            self.buffer.slices(self.read..end).into_iter().filter(|part| !part.is_empty()).for_each(sink);
            self.read = end;
            self.release_if_empty(pool);
            self.open_window(pool);
        }
    }

    pub fn discard(&mut self, pool: &mut Pool) {
        (self.read, self.gaps) = (self.next, None);
        self.buffer.release(pool);
    }

    #[inline]
    fn release_if_empty(&mut self, pool: &mut Pool) {
        if self.read == self.next && self.gaps.as_ref().is_none_or(|gaps| gaps.received.is_empty()) {
            self.buffer.release(pool);
        }
    }

    #[inline(always)]
    fn open_window(&mut self, pool: &Pool) {
        self.size = self.size.max(self.max_size.min(WINDOW_PER_ROUND_TRIP * self.arrived));
        self.window_end = self.window_end.max(self.read + self.size.min(pool.available()) as Seq);
    }

    /// Whether the window is at least twice what the peer knows of.
    #[inline(always)]
    pub fn has_window_update(&self) -> bool {
        self.window_end + self.next > 2 * self.advertised_end && !self.has_finished
    }

    /// Returns the window field of an outgoing segment. Scaling rounds it down, and the rest is accepted all the same
    /// (RFC 7323, 2.4).
    #[inline(always)]
    pub fn advertise(&mut self, scale: u8) -> u16 {
        self.advertised_end = self.window_end;
        (self.window() >> scale) as u16
    }

    #[inline(always)]
    pub fn has_gaps(&self) -> bool {
        self.gaps.is_some()
    }

    /// Passes up to `most` SACK blocks to `each`, in the order in which they are to be sent.
    pub fn report_gaps(&mut self, most: usize, each: impl FnMut(Range<Seq>)) {
        let Some(gaps) = &mut self.gaps else { return };
        let duplicate = gaps.duplicate.take();
        let mut blocks = gaps.recent.map(|at| gaps.received.overlapping(at..at + 1));
        for index in 1..SACK_BLOCKS {
            if blocks[..index].contains(&blocks[index]) {
                blocks[index] = None;
            }
        }
        duplicate.into_iter().chain(blocks.into_iter().flatten()).take(most).for_each(each);
        if gaps.received.is_empty() && gaps.fin.is_none_or(|fin| fin < self.next) {
            self.gaps = None;
        }
    }
}

impl Gaps {
    /// Passes the parts of `new` that are not here yet to `keep`. Returns the new RCV.NXT.
    fn insert(&mut self, new: Range<Seq>, next: Seq, keep: impl FnMut(Range<Seq>)) -> Seq {
        let known = self.received.overlapping(new.clone());
        let duplicate = known.map(|known| known.start.max(new.start)..known.end.min(new.end));
        self.duplicate = self.duplicate.take().or(duplicate);
        self.received.insert(new.clone(), keep);
        let merged = self.received.overlapping(new.clone()).expect("it was just inserted");
        if merged.start == next {
            self.received.remove_below(merged.end);
            return merged.end;
        }
        let replaced = self.recent.iter().position(|at| merged.contains(at) || *at < next);
        self.recent[..=replaced.unwrap_or(SACK_BLOCKS - 1)].rotate_right(1);
        self.recent[0] = new.start;
        next
    }
}
