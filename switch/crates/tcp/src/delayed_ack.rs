//! Decides how long an ACK may wait for outgoing data to carry it, which saves a frame (RFC 9293, 3.8.6.3).

use matip_common::time::Time;

use crate::sequence::Seq;
use crate::turn::{MILLISECOND, Nanos};

/// An ACK waits this long while the application is replying to what it receives.
const LONG_DELAY: Nanos = 40 * MILLISECOND;
/// Once an ACK has waited in vain, later ones wait only this long, until the application writes again.
const SHORT_DELAY: Nanos = MILLISECOND / 2;

pub struct DelayedAck {
    /// Last.ACK.sent of RFC 7323.
    last_sent: Seq,
    due: Time,
    expects_reply: bool,
}

impl DelayedAck {
    pub fn new(last_sent: Seq) -> DelayedAck {
        DelayedAck { last_sent, due: Time::NEVER, expects_reply: false }
    }

    #[inline(always)]
    pub fn last_sent(&self) -> Seq {
        self.last_sent
    }

    #[inline(always)]
    pub fn due(&self) -> Time {
        self.due
    }

    /// The bytes up to `next` have arrived in order. Two full segments are acknowledged in the same turn.
    #[inline(always)]
    pub fn received(&mut self, next: Seq, mss: usize, now: Time) {
        if next - self.last_sent >= 2 * mss as Seq {
            self.hurry();
        } else {
            self.due = self.due.min(Time(now.0 + if self.expects_reply { LONG_DELAY } else { SHORT_DELAY }));
        }
    }

    /// Has an ACK sent at the end of this turn.
    #[inline(always)]
    pub fn hurry(&mut self) {
        self.due = Time(0);
    }

    #[inline(always)]
    pub fn expect_reply(&mut self) {
        self.expects_reply = true;
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.expects_reply &= self.due == Time(0) || now < self.due;
    }

    #[inline(always)]
    pub fn sent(&mut self, ack: Seq) {
        (self.last_sent, self.due) = (ack, Time::NEVER);
    }
}
