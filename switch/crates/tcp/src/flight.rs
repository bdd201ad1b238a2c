//! What a connection has in flight, and what the ACKs for it say about the path.

use matip_common::time::Time;

use crate::congestion::{Congestion, Delivery};
use crate::rtt::Rtt;
use crate::scoreboard::{Fate, Scoreboard, Sent};
use crate::sequence::Seq;
use crate::turn::{Nanos, Turn};

/// What an acceptable segment tells the sender.
#[derive(Clone, Copy)]
pub struct Ack<'a> {
    /// SEG.SEQ, SEG.ACK, and SEG.WND after scaling.
    pub sequence: Seq,
    pub number: Seq,
    pub window: u32,
    /// Whether the segment takes no sequence number.
    pub is_empty: bool,
    /// The echoed timestamp, in the ticks of the endpoint's clock.
    pub echo: Option<u32>,
    pub sack: &'a [[u8; 8]],
}

/// The segments that one ACK reports for the first time.
pub struct Delivered {
    pub bytes: usize,
    /// When the first and the last of them were sent.
    first_sent: Time,
    last_sent: Time,
    has_retransmission: bool,
}

impl Delivered {
    pub const NONE: Delivered =
        Delivered { bytes: 0, first_sent: Time::NEVER, last_sent: Time(0), has_retransmission: false };

    #[inline(always)]
    pub fn add(&mut self, sent: &Sent) {
        self.bytes += sent.len();
        (self.first_sent, self.last_sent) = (self.first_sent.min(sent.at), self.last_sent.max(sent.at));
        self.has_retransmission |= sent.is_retransmitted;
    }

    /// The round trip since `sent`, unless the ACK may answer either of two transmissions (RFC 6298, 3).
    #[inline(always)]
    fn rtt(&self, sent: Time, now: Time) -> Option<Nanos> {
        (self.bytes > 0 && !self.has_retransmission).then(|| now.0 - sent.0)
    }
}

pub struct Flight {
    /// SND.UNA and SND.NXT. Retransmissions do not move `next` back.
    pub unacked: Seq,
    pub next: Seq,
    /// The payload of a full segment.
    pub mss: usize,
    pub scoreboard: Scoreboard,
    /// The bytes that duplicate ACKs show to have left the network, when the peer does not say which.
    pub departed: usize,
    /// The congestion window held back the sender when it sent the bytes before this number.
    pub limited_until: Seq,
    pub rtt: Rtt,
    pub congestion: Congestion,
}

impl Flight {
    pub fn new(first: Seq, mss: usize, rtt: Rtt) -> Flight {
        let (scoreboard, congestion) = (Scoreboard::default(), Congestion::new(mss));
        Flight {
            unacked: first,
            next: first,
            mss,
            scoreboard,
            departed: 0,
            limited_until: 0,
            rtt,
            congestion,
        }
    }

    /// The bytes that are thought to be in the network (RFC 6675, 2).
    #[inline(always)]
    pub fn pipe(&self) -> usize {
        self.scoreboard.bytes(Fate::InFlight).saturating_sub(self.departed)
    }

    #[inline(always)]
    pub fn has_room_for(&self, length: usize) -> bool {
        self.pipe() + length <= self.congestion.window || self.pipe() == 0
    }

    /// Advances SND.UNA. Passes each segment that had not been SACKed to `each`.
    #[inline(always)]
    pub fn acknowledge(&mut self, number: Seq, mut each: impl FnMut(&Sent, &Rtt)) -> Delivered {
        let mut delivered = Delivered::NONE;
        self.unacked = number;
        self.scoreboard.acknowledge(number, |sent| {
            if sent.fate != Fate::Sacked {
                delivered.add(sent);
                each(sent, &self.rtt);
            }
        });
        delivered
    }

    /// Times the oldest segment, whose ACK was delayed the longest. `echo` counts only if it came with a new SND.UNA
    /// (RFC 7323, 4.1).
    #[inline(always)]
    pub fn measure(&mut self, delivered: &Delivered, echo: Option<u32>, turn: &Turn) {
        match (delivered.rtt(delivered.first_sent, turn.now), echo) {
            (Some(sample), _) => self.rtt.sample(sample),
            (None, Some(echo)) if delivered.bytes > 0 => self.rtt.sample_ticks(turn.ticks.wrapping_sub(echo)),
            (None, _) => {}
        }
    }

    /// Grows the congestion window if it was in use. `unacked` is SND.UNA before the ACK.
    #[inline(always)]
    pub fn grow_window(&mut self, unacked: Seq, delivered: &Delivered, now: Time) {
        if unacked < self.limited_until && delivered.bytes > 0 {
            self.congestion.grow(&Delivery {
                bytes: delivered.bytes,
                mss: self.mss,
                outstanding: self.unacked..self.next,
                latest_rtt: delivered.rtt(delivered.last_sent, now),
                smoothed_rtt: self.rtt.smoothed().unwrap_or(0),
                now,
            });
        }
    }
}
