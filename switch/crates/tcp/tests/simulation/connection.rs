//! One connection as a whole. It holds what the two applications know against each other and against the wire.

use std::io::ErrorKind;
use std::mem::replace;
use std::time::Duration;

use matip_common::limits::{CONNECT_DEADLINE, TCP_KEEP_ALIVE, TCP_LINGER, TCP_SILENCE, TCP_TIME_WAIT};

use super::application::{Application, Phase, Status};
use super::check::Occurrence;
use super::observer::Observer;
use super::scenario::Scenario;
use super::stack::Stack;
use super::watchdog::Watchdog;
use super::{CLIENT, SERVER};
use crate::support::packet::{Packet, SYN};

pub struct Connection {
    pub applications: [Application; 2],
    pub observer: Observer,
    index: usize,
    smoltcp: Option<usize>,
    dials_at: Duration,
    /// The longest that the path can have.
    round_trip: Duration,
    /// By the side that sends.
    watchdogs: [Watchdog; 2],
    /// What `review` saw last.
    statuses: [Status; 2],
    /// How far each side's stream has come.
    positions: [(Phase, usize); 2],
    /// When each side last got a segment.
    heard: [Duration; 2],
    last_fault: Option<Duration>,
    /// Why and when it has become clear that the streams will not be completed.
    cut: Option<(Occurrence, Duration)>,
    is_abandoned: bool,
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
            round_trip,
            watchdogs: [CLIENT, SERVER].map(watchdog),
            statuses: Default::default(),
            positions: Default::default(),
            heard: [plan.dial_after; 2],
            last_fault: None,
            cut: None,
            is_abandoned: false,
        }
    }

    /// Records that a packet from `side` has reached the other.
    pub fn arrived(&mut self, now: Duration, side: usize, packet: &Packet) {
        self.observer.arrived(side, packet);
        // A repeated SYN is no sign of life, since anybody can send one.
        if !packet.has(SYN) || self.statuses[1 - side].phase == Phase::Dialling {
            self.heard[1 - side] = now;
        }
    }

    /// Records that a frame may have been lost.
    pub fn note_fault(&mut self, now: Duration) {
        self.last_fault = Some(now);
        self.watchdogs.iter_mut().for_each(|watchdog| watchdog.excuse(now));
    }

    /// When `review` has to be called although nothing has happened.
    pub fn due(&self) -> Option<Duration> {
        match self.cut {
            None => self.watchdogs.iter().filter_map(Watchdog::deadline).min(),
            Some((_, time)) => Some(time + 2 * TCP_SILENCE).filter(|_| !self.is_abandoned),
        }
    }

    /// When the later application closed, if both are done with the connection.
    pub fn ended(&self) -> Option<Duration> {
        let end = |side: usize| match self.statuses[side].phase {
            Phase::Closed(time) => Some(time),
            Phase::Absent => self.is_abandoned.then_some(Duration::ZERO),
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
        self.statuses = [CLIENT, SERVER].map(|side| self.applications[side].status);
        for side in [CLIENT, SERVER] {
            let (own, known) = (self.statuses[side], self.observer.acknowledged(side));
            check!(
                Delivery,
                own.acknowledged <= known,
                "{} bytes count as delivered, and not {known}",
                own.acknowledged
            );
            if own.failure.is_some() && self.smoltcp != Some(side) {
                let promised = self.observer.acknowledged(1 - side);
                check!(
                    Delivery,
                    own.read >= promised,
                    "{promised} bytes were acknowledged, and {} read",
                    own.read
                );
            }
            if self.cut.is_none() {
                self.watch(now, side);
                self.cut = self.reason_to_cut(now, side, &mut *stacks[side]).map(|reason| (reason, now));
            }
        }
        if self.cut.is_some() && self.due().is_some_and(|due| now >= due) {
            self.abandon();
        }
    }

    /// Our TCP has had time to find that its peer is gone. smoltcp sends no keep-alives, and may never find it.
    fn abandon(&mut self) {
        let is_stalled = self.cut.is_some_and(|cut| cut.0 == Occurrence::SmoltcpStalls);
        for side in [CLIENT, SERVER].into_iter().filter(|&side| self.smoltcp != Some(side) && !is_stalled) {
            let status = self.statuses[side];
            let is_waiting = matches!(status.phase, Phase::Dialling | Phase::Open) && !status.has_read_end;
            check!(Stall, !is_waiting, "side {side} of connection {} is never told of its end", self.index);
        }
        self.is_abandoned = true;
        self.applications.iter_mut().for_each(|application| application.aborts_at = Some(Duration::ZERO));
    }

    /// Keeps the watchdog of the stream that `side` sends up to date.
    fn watch(&mut self, now: Duration, side: usize) {
        let (sender, receiver) = (self.statuses[side], self.statuses[1 - side]);
        let is_waiting = match sender.phase {
            // A slow handshake lengthens the server's first timeouts, so it counts as a wait.
            Phase::Absent => receiver.phase != Phase::Absent,
            Phase::Dialling => true,
            Phase::Open => sender.is_blocked || sender.written > sender.acknowledged.min(receiver.read),
            Phase::Closed(_) => receiver.phase == Phase::Open && !receiver.has_read_end,
        };
        let position = (sender.phase, self.observer.acknowledged(side).min(receiver.read));
        self.watchdogs[side].update(
            now,
            replace(&mut self.positions[side], position) != position,
            is_waiting,
        );
        self.watchdogs[side].excuse(receiver.paused_until);
        // smoltcp does not answer a repeated SYN. It repeats its SYN-ACK by its own timer.
        let is_slow_dial =
            sender.phase == Phase::Dialling && self.smoltcp == Some(SERVER) && self.last_fault.is_some();
        if is_slow_dial || sender.phase == Phase::Absent {
            self.watchdogs[side].excuse(now);
        }
    }

    /// Whether our TCP has had the right to drop what `side` wrote, going by this count of acknowledged bytes.
    fn has_outlasted_linger(&self, now: Duration, side: usize, acknowledged: usize) -> bool {
        let Status { phase, written, .. } = self.statuses[side];
        let is_over = matches!(phase, Phase::Closed(time) if now >= time + TCP_LINGER);
        is_over && acknowledged < written && self.smoltcp != Some(side)
    }

    /// Whether faults have lasted until the last retransmission that our TCP had time for after `side` closed.
    fn faults_outlast_close(&self, side: usize) -> bool {
        let Phase::Closed(closed) = self.statuses[side].phase else { return false };
        self.smoltcp != Some(side)
            && self.last_fault.is_some_and(|fault| fault + TCP_KEEP_ALIVE >= closed + TCP_TIME_WAIT)
    }

    /// Fails the run if `side` has broken or stalled without a reason.
    fn reason_to_cut(&self, now: Duration, side: usize, stack: &mut dyn Stack) -> Option<Occurrence> {
        let (index, statuses) = (self.index, &self.statuses);
        if self.has_outlasted_linger(now, side, self.observer.acknowledged(side)) {
            return Some(Occurrence::LingerExpired);
        }
        let is_half_open = statuses[SERVER].phase == Phase::Absent && self.last_fault.is_some();
        let has_client_ended = matches!(statuses[CLIENT].phase, Phase::Closed(_));
        if is_half_open && has_client_ended && now >= self.dials_at + CONNECT_DEADLINE {
            return Some(Occurrence::SlowHandshake);
        }
        if let Some(error) = statuses[side].failure {
            let reason = if self.has_outlasted_linger(now, 1 - side, statuses[1 - side].acknowledged) {
                Some(Occurrence::LingerExpired)
            } else if self.faults_outlast_close(1 - side) {
                Some(Occurrence::LongSilence)
            } else {
                // The last segments to arrive may have been old ones, which do not count.
                let is_silent = now + self.round_trip >= self.heard[side] + TCP_SILENCE;
                (is_silent && error == ErrorKind::TimedOut).then_some(Occurrence::LongSilence)
            };
            check!(Close, reason.is_some(), "side {side} of connection {index} breaks: {statuses:?}");
            return reason;
        }
        if statuses[side].has_aborted {
            return Some(Occurrence::Aborted);
        }
        if self.watchdogs[side].deadline().is_some_and(|deadline| now >= deadline) {
            if self.faults_outlast_close(side) {
                return Some(Occurrence::LongSilence);
            }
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
        if self.cut.is_none() && self.last_fault.is_none() {
            let is_orderly = self.observer.has_seen_both_fins_acknowledged();
            check!(Close, is_orderly, "connection {} does not exchange its FINs", self.index);
        }
        let with_smoltcp =
            self.smoltcp.filter(|_| self.cut.is_none()).map(|_| Occurrence::CompletedWithSmoltcp);
        let end = self.cut.map_or(Occurrence::Completed, |cut| cut.0);
        self.observer.occurrences.iter().copied().chain(with_smoltcp).chain([end])
    }
}
