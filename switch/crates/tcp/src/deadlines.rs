//! The next deadline of each flow. Nearly every segment postpones its flow's deadline, so postponing must cost only a
//! store. It must not move an entry in a heap, or cause a wake-up that loads the flow into the cache for nothing.

use std::time::Duration;

use matip_common::time::{Time, Timers};

/// Only deadlines this close go into the heap. It is below any retransmission timeout, so a healthy flow stays out.
const NEAR: Duration = Duration::from_millis(64);

#[derive(Default)]
pub struct Deadlines {
    all: Vec<Time>,
    /// Holds every deadline up to `near_until`, and some that have since been postponed.
    near: Timers,
    near_until: Time,
    /// No deadline past `near_until` is earlier than this.
    first_far: Time,
}

impl Deadlines {
    #[inline]
    pub fn set(&mut self, key: usize, at: Time) {
        if key >= self.all.len() {
            self.all.resize(key + 1, Time::NEVER);
        }
        self.all[key] = at;
        if at <= self.near_until {
            self.near.wake_by(key, at);
        } else {
            self.first_far = self.first_far.min(at);
        }
    }

    /// No deadline is earlier than this.
    pub fn next(&self) -> Time {
        self.near.next().min(self.first_far)
    }

    /// Returns a key whose deadline has passed, and clears that deadline.
    #[inline]
    pub fn pop_due(&mut self, now: Time) -> Option<usize> {
        if self.first_far <= now {
            self.sweep(now);
        }
        while let Some(key) = self.near.pop_due(now) {
            match std::mem::replace(&mut self.all[key], Time::NEVER) {
                at if at <= now => return Some(key),
                at => self.set(key, at),
            }
        }
        None
    }

    /// Moves the deadlines that are now near into the heap. This scans all flows, but at most once in [`NEAR`].
    #[cold]
    fn sweep(&mut self, now: Time) {
        (self.near_until, self.first_far) = (now + NEAR, Time::NEVER);
        (0..self.all.len()).for_each(|key| self.set(key, self.all[key]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_due_exactly_at_the_deadline_last_set() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut deadlines, mut model) = (Deadlines::default(), [Time::NEVER; 200]);
        let mut fired = 0;
        for now in (0..20_000).map(|milliseconds| Time(0) + Duration::from_millis(milliseconds)) {
            let key = random.usize(..model.len());
            model[key] = now + Duration::from_millis(random.u64(..300));
            deadlines.set(key, model[key]);
            while let Some(key) = deadlines.pop_due(now) {
                assert_eq!(std::mem::replace(&mut model[key], Time::NEVER), now);
                fired += 1;
            }
            assert!(now < deadlines.next() && model.iter().all(|&at| deadlines.next() <= at));
        }
        assert!(fired > 5000, "{fired}");
    }
}
