//! Tells a stall from a wait that the network or a reader has caused.
//!
//! A retransmission or probe timer may have backed off to a few times the longest wait so far. If nothing moves for
//! longer than that after the last fault, a timer is missing. The bound is usually far below the keep-alive interval,
//! so a keep-alive cannot hide a stall.

use std::time::Duration;

use crate::support::SECOND;

pub struct Watchdog {
    /// The longest round trip that the path can have.
    round_trip: Duration,
    /// The largest retransmission timeout of the sender.
    longest_timeout: Duration,
    longest_wait: Duration,
    /// When the wait began, if there is one.
    since: Option<Duration>,
    excused_until: Duration,
}

impl Watchdog {
    /// smoltcp's backoff outlasts progress, so it is always given its largest timeout.
    pub fn new(round_trip: Duration, sender_is_smoltcp: bool) -> Watchdog {
        let (longest_timeout, longest_wait) =
            if sender_is_smoltcp { (60 * SECOND, 60 * SECOND) } else { (20 * SECOND, Duration::ZERO) };
        Watchdog { round_trip, longest_timeout, longest_wait, since: None, excused_until: Duration::ZERO }
    }

    /// Records a fault, or a pause of the reader, that lasts until this time.
    pub fn excuse(&mut self, until: Duration) {
        self.excused_until = self.excused_until.max(until);
        self.note_wait(until);
    }

    pub fn update(&mut self, now: Duration, has_moved: bool, is_waiting: bool) {
        if has_moved || !is_waiting {
            self.note_wait(now);
            self.since = None;
        }
        self.since = self.since.or(is_waiting.then_some(now));
    }

    /// When the wait will count as a stall.
    pub fn deadline(&self) -> Option<Duration> {
        // The timeout is 3 s after a repeated SYN (RFC 6298, 5.7).
        let timeout = self.longest_timeout.min(4 * self.longest_wait + 3 * SECOND + 5 * self.round_trip);
        self.since.map(|since| since.max(self.excused_until) + timeout + SECOND + 2 * self.round_trip)
    }

    fn note_wait(&mut self, until: Duration) {
        self.longest_wait = self.longest_wait.max(until.saturating_sub(self.since.unwrap_or(until)));
    }
}
