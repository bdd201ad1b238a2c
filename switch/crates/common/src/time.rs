//! Time as a value, so that the engine and the TCP stack run alike on the real clock and a virtual one.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant, SystemTime};

/// A point on the monotonic clock, in nanoseconds since an arbitrary start. All timers use it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Time = Time(u64::MAX);
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// The time since `earlier`, or zero if that is in fact later.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A point on the wall clock, in microseconds since 1970. Records use it, since it survives a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn now() -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64)
    }

    /// The time since `earlier`. It is zero if that is in fact later, as after a step of the wall clock.
    pub fn since(self, earlier: Timestamp) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> jiff::Timestamp {
        let micros = i64::try_from(time.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX)
    }
}

/// The monotonic clock and the wall clock. The wall clock is derived from the other, which saves reading it.
#[derive(Clone)]
pub struct Clock {
    start: Instant,
    compared: (Time, Timestamp),
}

impl Default for Clock {
    fn default() -> Clock {
        Clock { start: Instant::now(), compared: (Time(0), Timestamp::now()) }
    }
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Time {
        Time(0) + self.start.elapsed()
    }

    /// The wall clock at `now`. It follows a step of the system's clock within a second.
    #[inline]
    pub fn timestamp(&mut self, now: Time) -> Timestamp {
        if now.0 - self.compared.0.0 > 1_000_000_000 {
            self.compared = (now, Timestamp::now());
        }
        Timestamp(self.compared.1.0 + (now.0 - self.compared.0.0) / 1000)
    }
}

/// At most one wake-up for each small integer key, in a binary heap that knows where each key is.
///
/// A wake-up can be made earlier, but is never postponed or cancelled. When it fires, its owner checks whether the
/// deadline has really passed, and sets it again if not. So postponing a deadline costs only one comparison.
#[derive(Default)]
pub struct Timers {
    heap: Vec<(Time, usize)>,
    /// For each key, when it is due and where it stands in the heap.
    keys: Vec<(Time, usize)>,
}

impl Timers {
    /// Makes sure that `key` is woken no later than `at`.
    #[inline]
    pub fn wake_by(&mut self, key: usize, at: Time) {
        if at < self.keys.get(key).map_or(Time::NEVER, |entry| entry.0) {
            self.bring_forward(key, at);
        }
    }

    pub fn next(&self) -> Time {
        self.heap.first().map_or(Time::NEVER, |entry| entry.0)
    }

    #[inline]
    pub fn pop_due(&mut self, now: Time) -> Option<usize> {
        (self.next() <= now).then(|| self.pop())
    }

    fn bring_forward(&mut self, key: usize, at: Time) {
        if key >= self.keys.len() {
            self.keys.resize(key + 1, (Time::NEVER, 0));
        }
        let mut hole = self.keys[key].1;
        if self.keys[key].0 == Time::NEVER {
            hole = self.heap.len();
            self.heap.push((at, key));
        }
        while hole > 0 && self.heap[(hole - 1) / 2].0 > at {
            self.place(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        self.place(hole, (at, key));
    }

    fn pop(&mut self) -> usize {
        let (_, key) = self.heap.swap_remove(0);
        self.keys[key].0 = Time::NEVER;
        let Some(&moved) = self.heap.first() else { return key };
        let mut hole = 0;
        while let Some(child) = (2 * hole + 1..self.heap.len()).take(2).min_by_key(|&at| self.heap[at].0)
            && self.heap[child].0 < moved.0
        {
            self.place(hole, self.heap[child]);
            hole = child;
        }
        self.place(hole, moved);
        key
    }

    fn place(&mut self, index: usize, (at, key): (Time, usize)) {
        self.heap[index] = (at, key);
        self.keys[key] = (at, index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_once_at_the_earliest_time_asked_for() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut model) = (Timers::default(), [Time::NEVER; 50]);
        for now in (0..20_000).map(Time) {
            let (key, at) = (random.usize(..model.len()), Time(now.0 + random.u64(..200)));
            timers.wake_by(key, at);
            model[key] = model[key].min(at);
            while let Some(key) = timers.pop_due(now) {
                assert_eq!(std::mem::replace(&mut model[key], Time::NEVER), now);
            }
            assert_eq!(Some(&timers.next()), model.iter().min());
        }
    }
}
