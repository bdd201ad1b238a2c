//! Decides how long an ACK may wait for outgoing data to carry it, which saves a frame. By itself smoltcp sends an ACK
//! as soon as more than one segment is unacknowledged. RFC 9293 (3.8.6.3) asks for that only after two full segments.

use std::time::Duration;

use matip_common::time::Time;

/// An ACK waits this long while the application is replying to what it receives.
pub const LONG_DELAY: Duration = Duration::from_millis(40);
/// Once an ACK has waited in vain, later ones wait only this long, until the application writes again.
pub const SHORT_DELAY: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct DelayedAck {
    expects_reply: bool,
    /// The bytes received since we last sent anything.
    unacked: usize,
    /// The bytes written and not yet sent. After a retransmission it may be too low for a while.
    unsent: usize,
    until: Time,
}

impl DelayedAck {
    /// Records that the next `payload` bytes of the stream have arrived.
    #[inline]
    pub fn received(&mut self, payload: usize, segment_bytes: usize, now: Time) {
        if self.unacked == 0 && payload > 0 {
            self.until = now + LONG_DELAY;
        }
        self.unacked += payload;
        if self.unacked >= 2 * segment_bytes {
            self.stop_waiting();
        }
    }

    /// Ends the wait, because a segment has arrived that may need an immediate answer.
    #[inline]
    pub fn stop_waiting(&mut self) {
        self.until = Time(0);
    }

    #[inline]
    pub fn wrote(&mut self, bytes: usize) {
        self.expects_reply = true;
        self.unsent += bytes;
    }

    /// Records that smoltcp has sent a segment with `payload` bytes.
    #[inline]
    pub fn sent(&mut self, payload: usize) {
        self.unsent = self.unsent.saturating_sub(payload);
        (self.unacked, self.until) = (0, Time(0));
    }

    pub fn expect_no_reply(&mut self) {
        self.expects_reply = false;
    }

    /// If there is nothing to send but an ACK that may wait, returns until when.
    #[inline]
    pub fn waits_until(&self, now: Time) -> Option<Time> {
        (self.expects_reply && self.unsent == 0 && now < self.until).then_some(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_waits_only_for_a_likely_reply_and_for_less_than_two_full_segments() {
        let (mut ack, now) = (DelayedAck::default(), Time(1));
        ack.received(100, 1460, now);
        assert_eq!(ack.waits_until(now), None, "the peer has had nothing from us");
        ack.wrote(200);
        ack.sent(150);
        ack.received(1460, 1460, now);
        assert_eq!(ack.waits_until(now), None, "there is more to send");
        ack.sent(50);
        ack.received(1460, 1460, now);
        ack.received(1459, 1460, now + SHORT_DELAY);
        assert_eq!([ack.waits_until(now), ack.waits_until(now + LONG_DELAY)], [Some(now + LONG_DELAY), None]);
        ack.received(1, 1460, now);
        assert_eq!(ack.waits_until(now), None);
    }
}
