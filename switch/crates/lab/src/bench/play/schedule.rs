//! Maps a profile onto the clock of one play, and draws the times at which its messages are due.
//!
//! Throughout the `play` module, a [`Time`] counts from the start of the play.

use std::time::Duration;

use matip_common::time::Time;

use super::PlayOptions;
use crate::profile::{Effect, Profile};

pub struct Schedule {
    /// The intervals in order, from time zero. The last starts at `end`, and has no traffic and no faults.
    pub intervals: Vec<Interval>,
    /// The events that overlap the play, clipped to it.
    pub events: Vec<ScheduledEvent>,
    pub end: Time,
    /// The mean number of messages in the whole play.
    pub expected_messages: f64,
}

/// A period in which no rate changes and no event begins or ends.
pub struct Interval {
    pub start: Time,
    /// One condition for each entry in the profile's links.
    pub conditions: Vec<LinkCondition>,
}

/// The state of each session of a link during an interval.
#[derive(Clone, Copy, Default)]
pub struct LinkCondition {
    pub messages_per_second: f64,
    pub down: bool,
    /// The least time between two acknowledgements.
    pub ack_interval: Duration,
}

#[derive(Clone, Copy)]
pub struct ScheduledEvent {
    pub start: Time,
    pub end: Time,
    pub effect: Effect,
}

impl Schedule {
    pub fn new(profile: &Profile, options: &PlayOptions, duration: Duration) -> Schedule {
        let PlayOptions { from, until, scale, .. } = *options;
        let on_clock = |time: Duration| {
            let elapsed = time.clamp(from, until) - from;
            Time((elapsed.as_nanos() * duration.as_nanos() / (until - from).as_nanos()) as u64)
        };
        let mut times = profile.changes();
        times.retain(|time| from < *time && *time < until);
        let times = [&[from], &times[..], &[until]].concat();
        let (mut intervals, mut expected_messages) = (Vec::new(), 0.0);
        for &[time, next] in times.array_windows() {
            let conditions = (0..profile.links.len()).map(|entry| condition(profile, entry, time, scale));
            intervals.push(Interval { start: on_clock(time), conditions: conditions.collect() });
            let seconds = (on_clock(next) - on_clock(time)).as_secs_f64();
            expected_messages += scale * profile.offered_per_second(time) * seconds;
        }
        let end = on_clock(until);
        intervals
            .push(Interval { start: end, conditions: vec![LinkCondition::default(); profile.links.len()] });
        let events = profile.events.iter().map(|event| ScheduledEvent {
            start: on_clock(event.at),
            end: on_clock(event.at + event.lasts),
            effect: event.effect,
        });
        let events = events.filter(|event| event.start < event.end).collect();
        Schedule { intervals, events, end, expected_messages }
    }
}

fn condition(profile: &Profile, entry: usize, time: Duration, scale: f64) -> LinkCondition {
    let sessions = f64::from(profile.links[entry].sessions);
    let messages_per_second = scale * profile.sent_per_second(entry, time) / sessions;
    let mut condition = LinkCondition { messages_per_second, ..LinkCondition::default() };
    let events = profile.events.iter().filter(|event| event.effect.link() == Some(entry));
    for event in events.filter(|event| event.covers(time)) {
        match event.effect {
            Effect::Outage { .. } => condition.down = true,
            Effect::Slowdown { rate, .. } => {
                condition.ack_interval = Duration::from_nanos((1e9 * sessions / rate) as u64);
            }
            Effect::Burst { .. } => {}
        }
    }
    condition
}

/// One session's due times, as a Poisson process. Only the next time is stored, so a backlog takes no memory.
pub struct Arrivals {
    /// When the next message is due, or [`Time::NEVER`] after the last.
    pub due: Time,
    entry: usize,
    interval: usize,
    random: fastrand::Rng,
}

impl Arrivals {
    pub fn new(schedule: &Schedule, entry: usize, seed: u64) -> Arrivals {
        let mut arrivals =
            Arrivals { due: Time(0), entry, interval: 0, random: fastrand::Rng::with_seed(seed) };
        arrivals.advance(schedule);
        arrivals
    }

    #[inline]
    pub fn advance(&mut self, schedule: &Schedule) {
        // The exponential gap is measured in expected messages, so it carries over into intervals with other rates.
        let mut gap = -(1.0 - self.random.f64()).ln();
        while let [interval, next, ..] = &schedule.intervals[self.interval..] {
            let per_nanosecond = interval.conditions[self.entry].messages_per_second / 1e9;
            let left = next.start.0.saturating_sub(self.due.0) as f64 * per_nanosecond;
            if gap < left {
                self.due.0 += (gap / per_nanosecond).ceil() as u64;
                return;
            }
            (gap, self.due, self.interval) = (gap - left, next.start, self.interval + 1);
        }
        self.due = Time::NEVER;
    }
}
