//! The round-trip time, and the retransmission timeout that follows from it (RFC 6298).

use matip_common::limits;

use crate::turn::{MILLISECOND, Nanos};

/// The timeout until there is a sample (2.1).
const INITIAL_TIMEOUT: Nanos = 1000 * MILLISECOND;
/// The same, if the handshake had to be repeated (5.7).
const CAUTIOUS_TIMEOUT: Nanos = 3000 * MILLISECOND;
/// The longest that a peer is expected to delay an ACK. As on Linux, the timeout exceeds the round-trip time by at
/// least this much, in place of the floor of one second in 2.4.
pub const MAX_ACK_DELAY: Nanos = 200 * MILLISECOND;
/// No timeout is longer, so that a connection resumes soon after an outage. Section 2.5 asks for at least a minute.
const MAX_TIMEOUT: Nanos = limits::TCP_KEEP_ALIVE.as_nanos() as Nanos;

pub struct Rtt {
    /// SRTT, or zero until there is a sample.
    smoothed: Nanos,
    /// RTTVAR.
    variation: Nanos,
    minimum: Nanos,
    /// RTO, with any backoff.
    timeout: Nanos,
}

impl Rtt {
    pub fn new(handshake_was_repeated: bool) -> Rtt {
        let timeout = if handshake_was_repeated { CAUTIOUS_TIMEOUT } else { INITIAL_TIMEOUT };
        Rtt { smoothed: 0, variation: 0, minimum: Nanos::MAX, timeout }
    }

    /// Takes the round trip of a segment that was sent only once (Karn's algorithm, section 3).
    #[inline(always)]
    pub fn sample(&mut self, sample: Nanos) {
        self.minimum = self.minimum.min(sample);
        self.smooth(sample);
    }

    /// Takes the age of an echoed timestamp, which is unambiguous even after a retransmission (RFC 7323, 4.1). It is
    /// too coarse for the minimum, and is ignored if it cannot be true.
    pub fn sample_ticks(&mut self, ticks: u32) {
        let sample = Nanos::from(ticks) * MILLISECOND;
        if sample < limits::TCP_SILENCE.as_nanos() as Nanos {
            self.smooth(sample);
        }
    }

    /// Sections 2.2 and 2.3.
    #[inline(always)]
    fn smooth(&mut self, sample: Nanos) {
        if self.smoothed == 0 {
            (self.smoothed, self.variation) = (sample.max(1), sample / 2);
        } else {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
            self.smoothed = (7 * self.smoothed + sample).div_ceil(8);
        }
        self.end_backoff();
    }

    /// Section 5.5.
    pub fn back_off(&mut self) {
        self.timeout = MAX_TIMEOUT.min(2 * self.timeout);
    }

    #[inline(always)]
    pub fn end_backoff(&mut self) {
        let margin = MAX_ACK_DELAY.max(4 * self.variation);
        self.timeout = self.smoothed().map_or(INITIAL_TIMEOUT, |it| MAX_TIMEOUT.min(it + margin));
    }

    #[inline(always)]
    pub fn timeout(&self) -> Nanos {
        self.timeout
    }

    #[inline(always)]
    pub fn smoothed(&self) -> Option<Nanos> {
        (self.smoothed > 0).then_some(self.smoothed)
    }

    /// The shortest round trip seen, or zero.
    pub fn minimum(&self) -> Nanos {
        self.minimum.min(self.smoothed)
    }
}
