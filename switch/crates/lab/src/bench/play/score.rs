//! Maps a profile onto the clock of one play, and draws the times at which its messages are due.
//!
//! Throughout the `play` module, a [`Time`] counts from the start of the play.

use std::time::Duration;

use matip_common::time::Time;

use super::Options;
use crate::profile::{Effect, Profile};

pub struct Score {
    /// The intervals in order, from time zero. The last starts at `end`, and has no traffic and no faults.
    pub stretches: Vec<Stretch>,
    /// The events that overlap the play, clipped to it.
    pub cues: Vec<Cue>,
    pub end: Time,
    /// The mean number of messages in the whole play.
    pub expected_messages: f64,
}

/// A period in which no rate changes and no event begins or ends.
pub struct Stretch {
    pub start: Time,
    /// One condition for each entry in the profile's links.
    pub conditions: Vec<Condition>,
}

/// The state of each session of a link during an interval.
#[derive(Clone, Copy, Default)]
pub struct Condition {
    pub messages_per_second: f64,
    pub down: bool,
    /// The least time between two acknowledgements.
    pub ack_interval: Duration,
}

#[derive(Clone, Copy)]
pub struct Cue {
    pub start: Time,
    pub end: Time,
    pub effect: Effect,
}

impl Score {
    pub fn new(profile: &Profile, options: &Options, duration: Duration) -> Score {
        let Options { from, until, scale, .. } = *options;
        let on_clock = |time: Duration| {
            Time(
                ((time.clamp(from, until) - from).as_nanos() * duration.as_nanos()
                    / (until - from).as_nanos()) as u64,
            )
        };
        let mut times = profile.changes();
        times.retain(|time| from < *time && *time < until);
        let times = [&[from], &times[..], &[until]].concat();
        let (mut stretches, mut expected_messages) = (Vec::new(), 0.0);
        for &[time, next] in times.array_windows() {
            let conditions = (0..profile.links.len()).map(|place| condition(profile, place, time, scale));
            stretches.push(Stretch { start: on_clock(time), conditions: conditions.collect() });
            let seconds = (on_clock(next) - on_clock(time)).as_secs_f64();
            expected_messages += scale * profile.offered_per_second(time) * seconds;
        }
        let end = on_clock(until);
        stretches.push(Stretch { start: end, conditions: vec![Condition::default(); profile.links.len()] });
        let cues = profile.events.iter().map(|event| Cue {
            start: on_clock(event.at),
            end: on_clock(event.at + event.lasts),
            effect: event.effect,
        });
        Score { stretches, cues: cues.filter(|cue| cue.start < cue.end).collect(), end, expected_messages }
    }
}

fn condition(profile: &Profile, place: usize, time: Duration, scale: f64) -> Condition {
    let sessions = f64::from(profile.links[place].sessions);
    let messages_per_second = scale * profile.sent_per_second(place, time) / sessions;
    let mut condition = Condition { messages_per_second, ..Condition::default() };
    for event in
        profile.events.iter().filter(|event| event.effect.link() == Some(place) && event.covers(time))
    {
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
    place: usize,
    stretch: usize,
    random: fastrand::Rng,
}

impl Arrivals {
    pub fn new(score: &Score, place: usize, seed: u64) -> Arrivals {
        let mut arrivals =
            Arrivals { due: Time(0), place, stretch: 0, random: fastrand::Rng::with_seed(seed) };
        arrivals.advance(score);
        arrivals
    }

    #[inline]
    pub fn advance(&mut self, score: &Score) {
        // The exponential gap is measured in expected messages, so it carries over into intervals with other rates.
        let mut gap = -(1.0 - self.random.f64()).ln();
        while let [stretch, next, ..] = &score.stretches[self.stretch..] {
            let per_nanosecond = stretch.conditions[self.place].messages_per_second / 1e9;
            let left = next.start.0.saturating_sub(self.due.0) as f64 * per_nanosecond;
            if gap < left {
                self.due.0 += (gap / per_nanosecond).ceil() as u64;
                return;
            }
            (gap, self.due, self.stretch) = (gap - left, next.start, self.stretch + 1);
        }
        self.due = Time::NEVER;
    }
}
