//! The active open: SYN-SENT (RFC 9293, 3.10.7.3), and SYN-RECEIVED if the peer's SYN crosses ours (3.10.7.4).

use matip_common::time::Time;

use crate::Transmit;
use crate::frame::FlowKey;
use crate::handshake::Handshake;
use crate::rtt::Rtt;
use crate::segment::{ACK, RST, SYN, Segment};
use crate::template::Template;
use crate::turn::Turn;

pub struct Opening {
    handshake: Handshake,
    repeat_at: Time,
    /// It has no samples, and only times the repeats.
    rtt: Rtt,
}

/// What a segment does to an open.
pub enum Step {
    Ignore,
    /// The segment belongs to an older connection.
    Reject,
    /// The SYN is to be sent again, now with an ACK.
    Answer,
    Refused,
    Established(Handshake),
}

impl Opening {
    pub fn new(handshake: Handshake) -> Opening {
        Opening { handshake, repeat_at: Time::NEVER, rtt: Rtt::new(false) }
    }

    pub fn send_syn(&mut self, key: &FlowKey, template: &Template, turn: &mut Turn, out: &mut impl Transmit) {
        self.handshake.send(key, template, turn, out);
        self.repeat_at = Time(turn.now.0 + self.rtt.timeout());
    }

    /// Payload that comes with the handshake is left for the peer to send again.
    pub fn handle_segment(&mut self, segment: &Segment) -> Step {
        let handshake = &mut self.handshake;
        let is_acknowledged = handshake.sent_at.is_some() && handshake.is_acknowledged_by(segment);
        let is_next = handshake.peer_initial.map(|initial| initial.wrapping_add(1) == segment.sequence());
        if segment.has(RST) {
            return if is_next.unwrap_or(is_acknowledged) { Step::Refused } else { Step::Ignore };
        } else if segment.has(ACK) && !is_acknowledged {
            return Step::Reject;
        } else if segment.has(SYN) {
            handshake.take_syn(segment);
        } else if is_next != Some(true) || !is_acknowledged {
            return Step::Ignore;
        }
        if is_acknowledged { Step::Established(*handshake) } else { Step::Answer }
    }

    pub fn deadline(&self) -> Time {
        self.repeat_at
    }

    /// Returns whether the SYN is to be sent again.
    pub fn handle_timeout(&mut self, now: Time) -> bool {
        let is_due = self.repeat_at <= now;
        if is_due {
            self.rtt.back_off();
            self.repeat_at = Time::NEVER;
        }
        is_due
    }
}
