//! The accounting of a steady [`Workload`]: messages between sessions that stay up.

use anyhow::Result;
use matip_common::time::Time;

use super::figures::{Latencies, MessageCounts};
use super::generator::{Accounting, ReadySessions, WRITE_BYTES};
use super::pacing::Pacing;
use super::protocol::{Protocol, ProtocolEvent};
use super::workload::Workload;

/// Makes the messages of one thread's sessions, and verifies their copies. A session is named by its index.
pub trait Traffic {
    fn counts(&self) -> &MessageCounts;

    fn count_accepted(&mut self, count: u64);

    fn sent(&self, sender: usize) -> u64;

    /// How many messages `sender` may have sent by now, if a `window` of them may be undelivered.
    fn allowance(&self, sender: usize, window: u64) -> u64;

    /// Builds the next message of `sender`, and counts it as sent.
    fn issue(&mut self, sender: usize) -> &[u8];

    /// Checks and counts a copy, and returns its sender and sequence number. Returns None if it is from another run.
    fn verify(&mut self, copy: &[u8], receiver: usize) -> Result<Option<(usize, u64)>>;
}

pub struct SteadyLoad<T> {
    pub traffic: T,
    pub latencies: Latencies,
    /// When the copies left that have arrived in this turn.
    departures: Vec<Time>,
    /// Whether new messages may leave.
    sending: bool,
    pacing: Pacing,
}

impl<T: Traffic> Accounting for SteadyLoad<T> {
    type Protocol = dyn Protocol;

    #[inline]
    fn counts(&self) -> &MessageCounts {
        self.traffic.counts()
    }

    #[inline]
    fn advance(&mut self, now: Time, ready: &mut ReadySessions) {
        for together in self.departures.chunk_by(Time::eq) {
            self.latencies.record(together[0], now, together.len() as u64);
        }
        self.departures.clear();
        if self.sending {
            self.pacing.advance(now, |sender| ready.add(sender));
        }
    }

    #[inline]
    fn on_event(&mut self, event: ProtocolEvent<'_>, session: usize, _: Time) -> Result<Option<usize>> {
        match event {
            // No connection is ever cut here, so even a marked duplicate is an error.
            ProtocolEvent::Message(copy) | ProtocolEvent::Marked(copy) => {
                if let Some((sender, sequence)) = self.traffic.verify(copy, session)? {
                    self.departures.push(self.pacing.departure(sender, sequence));
                    return Ok(Some(sender));
                }
            }
            ProtocolEvent::Accepted(count) => self.traffic.count_accepted(count),
            ProtocolEvent::Opened | ProtocolEvent::Nothing => {}
        }
        Ok(None)
    }

    #[inline]
    fn write(&mut self, session: usize, protocol: &mut Self::Protocol, out: &mut Vec<u8>, now: Time) {
        protocol.end_turn(out);
        let mut sequence = self.traffic.sent(session);
        let allowance = if self.sending { self.pacing.allowance(session, &self.traffic) } else { 0 };
        while sequence < allowance && out.len() < WRITE_BYTES && protocol.may_send() {
            self.pacing.record_departure(session, sequence, now);
            protocol.send(self.traffic.issue(session), out);
            sequence += 1;
        }
    }
}

impl<T: Traffic> SteadyLoad<T> {
    pub fn new(workload: &Workload, sessions: usize, traffic: T) -> Self {
        SteadyLoad {
            traffic,
            latencies: Latencies::default(),
            departures: Vec::new(),
            sending: false,
            pacing: Pacing::new(workload, sessions),
        }
    }

    pub fn start_sending(&mut self, at: Time) {
        self.sending = true;
        self.pacing.start(at);
    }

    /// In an open loop, records the messages that were due but never sent as if they arrived `now`. That is a lower
    /// bound of their latency.
    pub fn stop_sending(&mut self, now: Time) {
        /// A sender's backlog is recorded in at most this many steps.
        const STEPS: u64 = 64;
        self.sending = false;
        let Pacing::Open { senders, .. } = self.pacing else { return };
        for sender in 0..senders as usize {
            let (sent, due) = (self.traffic.sent(sender), self.pacing.allowance(sender, &self.traffic));
            let step = (due - sent).div_ceil(STEPS).max(1);
            for sequence in (sent..due).step_by(step as usize) {
                self.latencies.record(self.pacing.departure(sender, sequence), now, step.min(due - sequence));
            }
        }
    }
}
