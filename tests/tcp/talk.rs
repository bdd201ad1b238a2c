//! The peer's side of a conversation with a subject, and the clock.

use std::time::Duration;

use matip_common::time::Time;
use matip_net::Backend;

use crate::segment::{ACK, PEER, PSH, SYN, Segment};
use crate::subject::{Ours, Subject, Wire};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

pub struct Talk<S> {
    pub subject: S,
    pub wire: Wire,
    pub now: Time,
    /// What the subject has read.
    pub received: Vec<u8>,
    /// The sequence number of the subject's first byte.
    pub first: u32,
}

impl<S: Subject> Talk<S> {
    pub fn listening() -> Self {
        let wire = Wire::default();
        Talk { subject: S::listen(wire.clone()), wire, now: Time(0) + SECOND, received: Vec::new(), first: 0 }
    }

    pub fn open() -> Self {
        let mut talk = Self::listening();
        talk.begin();
        assert_eq!(talk.send(&talk.ack(0)), []);
        assert!(talk.subject.is_open());
        talk
    }

    /// The first two steps of the handshake.
    pub fn begin(&mut self) {
        let answers = self.send(&Segment::syn(PEER));
        assert!(
            matches!(answers[..], [Segment { flags, ack: 1000, .. }] if flags == SYN | ACK),
            "{answers:?}"
        );
        self.first = answers[0].sequence.wrapping_add(1);
    }

    /// The sequence number of the subject's byte at `offset`.
    pub fn at(&self, offset: u32) -> u32 {
        self.first.wrapping_add(offset)
    }

    /// Acknowledges `count` bytes, from a peer that has sent none.
    pub fn ack(&self, count: u32) -> Segment {
        Segment { flags: ACK | PSH, sequence: 1000, ack: self.at(count), ..Segment::syn(PEER) }
    }

    /// Like `send_frame` and `write`, this returns the segments that the subject sends at once.
    pub fn send(&mut self, segment: &Segment) -> Vec<Segment> {
        self.send_frame(segment.frame())
    }

    pub fn send_frame(&mut self, frame: Vec<u8>) -> Vec<Segment> {
        self.wire.frames().incoming.push_back(frame);
        self.wait(Duration::ZERO)
    }

    pub fn write(&mut self, length: usize) -> Vec<Segment> {
        self.subject.write(&vec![b'A'; length]);
        self.wait(Duration::ZERO)
    }

    /// Advances the clock until the subject sends something, or by `most`. The subject gets only the turns that it asks
    /// for.
    pub fn wait(&mut self, most: Duration) -> Vec<Segment> {
        let end = self.now + most;
        loop {
            let due = self.subject.turn(self.now, &mut self.received);
            let sent = std::mem::take(&mut self.wire.frames().outgoing);
            if !sent.is_empty() || self.now == end {
                return sent.iter().map(|frame| Segment::read(frame)).collect();
            }
            self.now = due.max(self.now + Duration::from_micros(10)).min(end);
        }
    }

    /// Whether the bytes from `offset` on are the next thing sent, within `most`.
    pub fn repeats(&mut self, offset: u32, most: Duration) -> bool {
        self.wait(most)
            .first()
            .is_some_and(|sent| sent.sequence == self.at(offset) && sent.payload.starts_with(b"A"))
    }
}

impl Talk<Ours> {
    pub fn count(&self, counter: &str) -> u64 {
        self.subject.stack.counters()[counter]
    }
}
