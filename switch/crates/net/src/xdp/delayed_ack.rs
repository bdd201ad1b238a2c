//! When an ACK may wait for a message to ride on. Frames are the cost, and smoltcp by itself hurries an ACK as
//! soon as more than one segment is owed, where RFC 9293 (3.8.6.3) asks for one after two full segments.

use std::time::Duration;

use matip_common::time::Time;

/// While a peer converses, an ACK waits this long. Once one has waited in vain, they hurry.
pub const PATIENT: Duration = Duration::from_millis(40);
pub const PROMPT: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct DelayedAck {
    conversing: bool,
    /// The bytes received since we last sent anything.
    owed: usize,
    /// The bytes written and not yet sent. After a retransmission it may be too low for a while.
    unsent: usize,
    until: Time,
}

impl DelayedAck {
    /// The next `payload` bytes of the stream have come.
    #[inline]
    pub fn received(&mut self, payload: usize, segment_bytes: usize, now: Time) {
        if self.owed == 0 && payload > 0 {
            self.until = now + PATIENT;
        }
        self.owed += payload;
        if self.owed >= 2 * segment_bytes {
            self.interrupt();
        }
    }

    /// A segment has come that may call for an answer.
    #[inline]
    pub fn interrupt(&mut self) {
        self.until = Time(0);
    }

    #[inline]
    pub fn wrote(&mut self, bytes: usize) {
        self.conversing = true;
        self.unsent += bytes;
    }

    /// smoltcp has had its turn, and has sent `payload` bytes in one or more segments.
    #[inline]
    pub fn sent(&mut self, payload: usize) {
        self.unsent = self.unsent.saturating_sub(payload);
        (self.owed, self.until) = (0, Time(0));
    }

    pub fn hurry(&mut self) {
        self.conversing = false;
    }

    /// Until when smoltcp need not be asked to send, if there is nothing to send but an ACK that may wait.
    #[inline]
    pub fn wait(&self, now: Time) -> Option<Time> {
        (self.conversing && self.unsent == 0 && now < self.until).then_some(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_waits_only_in_a_conversation_and_for_less_than_two_full_segments() {
        let (mut ack, now) = (DelayedAck::default(), Time(1));
        ack.received(100, 1460, now);
        assert_eq!(ack.wait(now), None, "the peer has had nothing from us");
        ack.wrote(200);
        ack.sent(150);
        ack.received(1460, 1460, now);
        assert_eq!(ack.wait(now), None, "there is more to send");
        ack.sent(50);
        ack.received(1460, 1460, now);
        ack.received(1459, 1460, now + PROMPT);
        assert_eq!([ack.wait(now), ack.wait(now + PATIENT)], [Some(now + PATIENT), None]);
        ack.received(1, 1460, now);
        assert_eq!(ack.wait(now), None);
    }
}
