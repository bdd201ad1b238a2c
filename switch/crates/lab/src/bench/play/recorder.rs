//! Observes a play: samples its timeline, tracks each event until it has drained, and times the generator.

use std::time::Duration;

use matip_common::time::Time;

use super::player::Player;
use super::schedule::{Schedule, ScheduledEvent};
use crate::bench::summary::MIN_IDLE_SHARE;
use crate::bench::threads::Stopwatch;
use crate::profile::{Effect, Profile};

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
    /// For each entry in the profile's links, how many copies its windows hold.
    windows: Vec<u64>,
}

impl Recorder {
    pub fn new(profile: &Profile, schedule: &Schedule) -> Recorder {
        let interval = ((schedule.end - Time(0)) / SAMPLES).max(MIN_SAMPLE);
        Recorder {
            readings: Vec::new(),
            events: schedule
                .events
                .iter()
                .map(|&scheduled| TrackedEvent { scheduled, peak_backlog: 0, drained: None })
                .collect(),
            peak_backlog: 0,
            saturated: Duration::ZERO,
            stalled: Duration::ZERO,
            left_over: 0,
            interval,
            next_reading: (Time(0) + interval).min(schedule.end),
            last_tick: Time(0),
            windows: profile.links.iter().map(|link| link.window_slots().into()).collect(),
        }
    }

    pub fn start(&mut self, watch: &Stopwatch<'_>) {
        self.readings.push(TimelineReading { idle: watch.idle, ..TimelineReading::default() });
    }

    pub fn observe(&mut self, player: &mut Player<'_>, watch: &Stopwatch<'_>, now: Time) {
        let pause = now - std::mem::replace(&mut self.last_tick, now);
        if pause > STALL {
            self.stalled += pause;
        }
        self.peak_backlog = self.peak_backlog.max(player.backlog(None));
        for event in
            self.events.iter_mut().filter(|event| event.scheduled.start <= now && event.drained.is_none())
        {
            event.track(player, &self.windows, now);
        }
        if now >= self.next_reading {
            self.read(player, watch, now);
        }
    }

    pub fn stop(&mut self, player: &mut Player<'_>, watch: &Stopwatch<'_>, now: Time) {
        self.left_over = player.verifier.counts.outstanding();
        if self.readings.last().is_some_and(|last| last.at < now) {
            self.read(player, watch, now);
        }
    }

    fn read(&mut self, player: &mut Player<'_>, watch: &Stopwatch<'_>, now: Time) {
        let last = self.readings.last().copied().unwrap_or_default();
        if watch.idle - last.idle < (now - last.at).mul_f64(MIN_IDLE_SHARE) {
            self.saturated += now - last.at;
        }
        let recent = &player.recent.0;
        self.readings.push(TimelineReading {
            at: now,
            idle: watch.idle,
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
    fn track(&mut self, player: &Player<'_>, windows: &[u64], now: Time) {
        let ScheduledEvent { end, effect, .. } = self.scheduled;
        let senders = effect.link();
        let receivers = senders.filter(|_| !matches!(effect, Effect::Burst { .. }));
        self.peak_backlog = self.peak_backlog.max(player.backlog(receivers));
        let mut entries = receivers.map_or(0..windows.len(), |entry| entry..entry + 1);
        let mut peers = player.peers.iter().filter(|peer| senders.is_none_or(|entry| entry == peer.entry));
        if now >= end
            && entries.all(|entry| player.backlog(Some(entry)) <= windows[entry])
            && peers.all(|peer| peer.has_caught_up(end, now))
        {
            self.drained = Some(now);
        }
    }
}
