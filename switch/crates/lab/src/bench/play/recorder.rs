//! Observes a play: samples its timeline, tracks each event until it has drained, and times the generator.

use std::time::Duration;

use matip_common::time::Time;

use super::player::Player;
use super::schedule::{Schedule, ScheduledEvent};
use crate::bench::summary::MIN_IDLE_SHARE;
use crate::profile::Effect;

/// The number of samples while messages are offered. A short play has fewer, none shorter than `MIN_SAMPLE`.
const SAMPLES: u32 = 240;
const MIN_SAMPLE: Duration = Duration::from_millis(20);
/// A longer gap between two ticks means that the generator had no CPU.
const STALL: Duration = Duration::from_millis(20);

/// The running totals at one moment.
#[derive(Clone, Copy, Default)]
pub struct TimelineReading {
    pub at: Time,
    pub idle: Duration,
    pub accepted: u64,
    pub delivered: u64,
    pub backlog: u64,
    /// The 99th percentile of latency since the previous reading.
    pub p99: Option<Duration>,
}

pub struct TrackedEvent {
    pub scheduled: ScheduledEvent,
    pub peak_backlog: u64,
    pub drained: Option<Time>,
}

#[derive(Default)]
pub struct Recorder {
    /// The first reading is at time zero, and one is at the first tick after the schedule's end.
    pub readings: Vec<TimelineReading>,
    pub events: Vec<TrackedEvent>,
    pub peak_backlog: u64,
    /// How long the generator had almost no idle turn (`saturated`), and how long it did not run (`stalled`).
    pub saturated: Duration,
    pub stalled: Duration,
    /// The copies that were still in the switch when the recording stopped.
    pub left_over: u64,
    interval: Duration,
    next_reading: Time,
    last_tick: Time,
}

impl Recorder {
    /// `idle` is the generator thread's idle time so far.
    pub fn new(schedule: &Schedule, idle: Duration) -> Recorder {
        let interval = ((schedule.end - Time(0)) / SAMPLES).max(MIN_SAMPLE);
        let track = |&scheduled| TrackedEvent { scheduled, peak_backlog: 0, drained: None };
        Recorder {
            readings: vec![TimelineReading { idle, ..TimelineReading::default() }],
            events: schedule.events.iter().map(track).collect(),
            interval,
            next_reading: (Time(0) + interval).min(schedule.end),
            ..Recorder::default()
        }
    }

    pub fn observe(&mut self, player: &mut Player<'_>, idle: Duration, now: Time) {
        let pause = now - std::mem::replace(&mut self.last_tick, now);
        if pause > STALL {
            self.stalled += pause;
        }
        self.peak_backlog = self.peak_backlog.max(player.backlog(None));
        let is_active = |event: &&mut TrackedEvent| event.scheduled.start <= now && event.drained.is_none();
        self.events.iter_mut().filter(is_active).for_each(|event| event.track(player, now));
        if now >= self.next_reading {
            self.read(player, idle, now);
        }
    }

    pub fn stop(&mut self, player: &mut Player<'_>, idle: Duration, now: Time) {
        self.left_over = player.verifier.counts.outstanding();
        if self.readings.last().is_some_and(|last| last.at < now) {
            self.read(player, idle, now);
        }
    }

    fn read(&mut self, player: &mut Player<'_>, idle: Duration, now: Time) {
        let last = self.readings.last().copied().unwrap_or_default();
        if idle - last.idle < (now - last.at).mul_f64(MIN_IDLE_SHARE) {
            self.saturated += now - last.at;
        }
        let recent = &player.recent.0;
        self.readings.push(TimelineReading {
            at: now,
            idle,
            accepted: player.verifier.counts.accepted,
            delivered: player.verifier.counts.delivered,
            backlog: player.backlog(None),
            p99: (!recent.is_empty()).then(|| Duration::from_nanos(recent.value_at_quantile(0.99))),
        });
        player.recent.reset();
        // A very short sample before the end would give a noisy rate, so it is merged into the one before.
        let (next, end) = (now + self.interval, player.schedule.end);
        self.next_reading = if now < end && next + self.interval / 2 > end { end } else { next };
    }
}

impl TrackedEvent {
    /// An event has drained once the backlog of each affected receiver fits into its windows, and each affected sender
    /// has caught up.
    fn track(&mut self, player: &Player<'_>, now: Time) {
        let ScheduledEvent { end, effect, .. } = self.scheduled;
        let senders = effect.link();
        let receivers = senders.filter(|_| !matches!(effect, Effect::Burst { .. }));
        self.peak_backlog = self.peak_backlog.max(player.backlog(receivers));
        let links = &player.profile.links;
        let mut entries = receivers.map_or(0..links.len(), |entry| entry..entry + 1);
        let mut peers = player.peers.iter().filter(|peer| senders.is_none_or(|entry| entry == peer.entry));
        if now >= end
            && entries.all(|entry| player.backlog(Some(entry)) <= links[entry].window_slots().into())
            && peers.all(|peer| peer.has_caught_up(end, now))
        {
            self.drained = Some(now);
        }
    }
}
