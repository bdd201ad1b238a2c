//! One connection as a whole. It holds what the two applications know against each other and against the wire.

use std::io::ErrorKind;
use std::time::Duration;

use matip_common::limits::{CONNECT_DEADLINE, TCP_LINGER, TCP_SILENCE};

use super::application::{Application, Phase, Status};
use super::check::Occurrence;
use super::observer::Observer;
use super::scenario::Scenario;
use super::stack::Stack;
use super::watchdog::Watchdog;
use super::{CLIENT, SERVER};
use crate::support::packet::Packet;

pub struct Connection {
    pub applications: [Application; 2],
    pub observer: Observer,
    index: usize,
    smoltcp: Option<usize>,
    dials_at: Duration,
    /// By the side that sends.
    watchdogs: [Watchdog; 2],
    /// What `review` saw last.
    statuses: [Status; 2],
    /// When each side last got a segment.
    heard: [Duration; 2],
    last_fault: Option<Duration>,
    abandoned: Option<Occurrence>,
}

impl Connection {
    pub fn new(scenario: &Scenario, index: usize) -> Connection {
        let (plan, smoltcp) = (&scenario.connections[index], scenario.smoltcp);
        let round_trip = scenario.paths.iter().map(|path| path.longest_delay()).sum();
        let application = |side| {
            Application::new(index, side, &plan.applications, (side == CLIENT).then_some(plan.dial_after))
        };
        let watchdog = |side| Watchdog::new(round_trip, smoltcp == Some(side));
        Connection {
            applications: [CLIENT, SERVER].map(application),
            observer: Observer::new(index, scenario.hosts.each_ref().map(|host| host.pool_bytes < 1 << 20)),
            index,
            smoltcp,
            dials_at: plan.dial_after,
            watchdogs: [CLIENT, SERVER].map(watchdog),
            statuses: Default::default(),
            heard: [plan.dial_after; 2],
            last_fault: None,
            abandoned: None,
        }
    }

    /// Records that a packet from `side` has reached the other.
    pub fn arrived(&mut self, now: Duration, side: usize, packet: &Packet) {
        self.observer.arrived(side, packet);
        self.heard[1 - side] = now;
    }

    /// Records that a frame may have been lost.
    pub fn note_fault(&mut self, now: Duration) {
        self.last_fault = Some(now);
        self.watchdogs.iter_mut().for_each(|watchdog| watchdog.excuse(now));
    }

    /// When `review` has to be called although nothing has happened.
    pub fn due(&self) -> Option<Duration> {
        self.watchdogs.iter().filter_map(Watchdog::deadline).min().filter(|_| self.abandoned.is_none())
    }

    /// When the later application closed, if both are done with the connection.
    pub fn ended(&self) -> Option<Duration> {
        let end = |side: usize| match self.statuses[side].phase {
            Phase::Closed(time) => Some(time),
            Phase::Absent => self.abandoned.map(|_| Duration::ZERO),
            _ => None,
        };
        Some(end(CLIENT)?.max(end(SERVER)?))
    }

    /// Whether a side has no reason to hold a buffer.
    pub fn is_idle(&self, side: usize) -> bool {
        let Status { written, acknowledged, read, .. } = self.statuses[side];
        written == acknowledged && self.observer.is_all_read(side, read)
    }

    pub fn review(&mut self, now: Duration, stacks: &mut [Box<dyn Stack>; 2]) {
        let before = self.statuses;
        self.statuses = [CLIENT, SERVER].map(|side| self.applications[side].status);
        for side in [CLIENT, SERVER] {
            let (own, known) = (self.statuses[side], self.observer.acknowledged(side));
            check!(
                Delivery,
                own.acknowledged <= known,
                "{} bytes count as delivered, and not {known}",
                own.acknowledged
            );
            if self.abandoned.is_none() {
                self.watch(now, side, before);
                self.abandoned = self.reason_to_abandon(now, side, &mut *stacks[side]);
            }
        }
        if self.abandoned.is_some() {
            self.applications.iter_mut().for_each(|application| application.is_abandoned = true);
        }
    }

    /// Keeps the watchdog of the stream that `side` sends up to date.
    fn watch(&mut self, now: Duration, side: usize, before: [Status; 2]) {
        let (sender, receiver) = (self.statuses[side], self.statuses[1 - side]);
        let is_waiting = match sender.phase {
            Phase::Absent => false,
            Phase::Dialling => true,
            Phase::Open => sender.is_blocked || sender.written > sender.acknowledged.min(receiver.read),
            Phase::Closed(_) => receiver.phase == Phase::Open && !receiver.has_read_end,
        };
        let marks = |all: [Status; 2]| (all[side].phase, all[side].acknowledged, all[1 - side].read);
        self.watchdogs[side].update(now, marks(before) != marks(self.statuses), is_waiting);
        self.watchdogs[side].excuse(receiver.paused_until);
    }

    /// Whether our TCP has had the right to drop what `side` wrote, going by this count of acknowledged bytes.
    fn has_outlasted_linger(&self, now: Duration, side: usize, acknowledged: usize) -> bool {
        let Status { phase, written, .. } = self.statuses[side];
        let is_over = matches!(phase, Phase::Closed(time) if now >= time + TCP_LINGER);
        is_over && acknowledged < written && self.smoltcp != Some(side)
    }

    /// Fails the run if `side` has broken or stalled without a reason.
    fn reason_to_abandon(&self, now: Duration, side: usize, stack: &mut dyn Stack) -> Option<Occurrence> {
        let (index, statuses) = (self.index, &self.statuses);
        if self.has_outlasted_linger(now, side, self.observer.acknowledged(side)) {
            return Some(Occurrence::LingerExpired);
        }
        if let Some(error) = statuses[side].failure {
            let is_half_open = statuses[SERVER].phase == Phase::Absent && self.last_fault.is_some();
            let reason = if is_half_open && now >= self.dials_at + CONNECT_DEADLINE {
                Some(Occurrence::SlowHandshake)
            } else if self.has_outlasted_linger(now, 1 - side, statuses[1 - side].acknowledged) {
                Some(Occurrence::LingerExpired)
            } else {
                let is_silent = error == ErrorKind::TimedOut && now >= self.heard[side] + TCP_SILENCE;
                is_silent.then_some(Occurrence::LongSilence)
            };
            check!(Close, reason.is_some(), "side {side} of connection {index} breaks: {statuses:?}");
            return reason;
        }
        if self.watchdogs[side].deadline().is_some_and(|deadline| now >= deadline) {
            check!(
                Stall,
                stack.has_known_stall(index),
                "side {side} of connection {index} stalls: {statuses:?}"
            );
            return Some(Occurrence::SmoltcpStalls);
        }
        None
    }

    /// Checks the close, long after it. Returns what has happened to the connection.
    pub fn finish(&self) -> impl Iterator<Item = Occurrence> {
        if self.abandoned.is_none() && self.last_fault.is_none() {
            let is_orderly = self.observer.has_seen_both_fins_acknowledged();
            check!(Close, is_orderly, "connection {} does not exchange its FINs", self.index);
        }
        let with_smoltcp =
            self.smoltcp.filter(|_| self.abandoned.is_none()).map(|_| Occurrence::CompletedWithSmoltcp);
        let end = self.abandoned.unwrap_or(Occurrence::Completed);
        self.observer.occurrences.iter().copied().chain(with_smoltcp).chain([end])
    }
}
