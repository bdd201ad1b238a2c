//! A rate with a burst. Its whole state is one time: when all that has passed would have, at the steady rate.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use matip_common::time::Time;
use matip_config::Rate;

#[derive(Clone, Copy)]
pub struct Pace {
    interval: Duration,
    /// How far ahead of the steady rate it may get.
    lead: Duration,
}

impl Pace {
    pub fn new(Rate { per_second, burst }: Rate) -> Pace {
        let interval = Duration::from_secs(1) / per_second;
        Pace { interval, lead: interval * (burst - 1) }
    }

    pub fn allows(self, booked: Time, now: Time) -> bool {
        booked <= now + self.lead
    }

    /// The earliest time that it allows.
    pub fn opens_at(self, booked: Time) -> Time {
        Time(0) + (booked - (Time(0) + self.lead))
    }

    pub fn book(self, booked: Time, now: Time) -> Time {
        booked.max(now) + self.interval
    }
}

/// The pace of a link, whose sessions may be on any workers. Each of them can overshoot it by one message,
/// which is then made up for. The time guards no other memory, so it is relaxed.
pub struct SharedPace(Pace, AtomicU64);

impl SharedPace {
    pub fn new(rate: Rate) -> SharedPace {
        SharedPace(Pace::new(rate), AtomicU64::new(0))
    }

    pub fn allows(&self, now: Time) -> bool {
        self.0.allows(Time(self.1.load(Relaxed)), now)
    }

    pub fn book(&self, now: Time) {
        self.1.update(Relaxed, Relaxed, |booked| self.0.book(Time(booked), now).0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_at_once_and_then_the_rate() {
        let pace = SharedPace::new(Rate { per_second: 10, burst: 3 });
        let passing = |milliseconds| {
            let now = Time(0) + Duration::from_millis(milliseconds);
            (0..100).take_while(|_| pace.allows(now)).inspect(|_| pace.book(now)).count()
        };
        assert_eq!([0, 99, 100, 300, 60_000].map(passing), [3, 0, 1, 2, 3]);
    }
}
