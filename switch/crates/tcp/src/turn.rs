//! What all connections of an endpoint share during a turn: the time, the buffer pool and the counters.

use matip_common::time::Time;

use crate::Transmit;
use crate::buffer::Pool;
use crate::template::{Outgoing, Template};

/// A span of time in nanoseconds. Unlike a `Duration`, it is added to a [`Time`] in one instruction.
pub type Nanos = u64;
pub const MILLISECOND: Nanos = 1_000_000;

/// The timestamp clock, which ticks each millisecond (RFC 7323, 5.4).
#[inline]
pub fn ticks(time: Time) -> u32 {
    (time.0 / MILLISECOND) as u32
}

pub struct Turn {
    pub now: Time,
    pub ticks: u32,
    pub interface_mtu: usize,
    /// The largest receive window. A connection's send buffer may be twice as large.
    pub window_bytes: usize,
    pub pool: Pool,
    pub counters: Counters,
}

#[derive(Default)]
pub struct Counters {
    pub frames_sent: u64,
    pub bytes_sent: u64,
    pub segments_retransmitted: u64,
    pub retransmission_timeouts: u64,
    /// Handshakes that the peer did not complete in time.
    pub handshakes_dropped: u64,
    pub syn_cookies_sent: u64,
    pub syn_cookies_accepted: u64,
    /// ICMP reports that lowered a connection's MTU.
    pub too_big_reports: u64,
    /// Times that a lack of ACKs lowered a connection's MTU.
    pub black_holes: u64,
}

impl Turn {
    #[inline]
    pub fn begin(&mut self, now: Time) {
        (self.now, self.ticks) = (now, ticks(now));
    }

    /// Sends and counts a segment. If `out` has no room, it is lost as it could be anywhere on the path.
    #[inline(always)]
    pub fn send(&mut self, template: &Template, segment: &Outgoing, out: &mut impl Transmit) {
        if let Some(length) = template.send(segment, out) {
            self.counters.frames_sent += 1;
            self.counters.bytes_sent += length as u64;
        }
    }
}
