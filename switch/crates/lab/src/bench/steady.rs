//! The accounting of a steady [`Workload`]: messages of one size, between sessions that stay up.

use std::ops::Range;

use anyhow::Result;
use matip_common::time::Time;

use super::figures::{Latencies, MessageCounts};
use super::generator::{Accounting, ReadySessions, WRITE_BYTES};
use super::pacing::Pacing;
use super::protocol::{Protocol, ProtocolEvent};
use super::verifier::Verifier;
use super::workload::Workload;

pub struct SteadyLoad {
    pub verifier: Verifier,
    pub latencies: Latencies,
    /// Whether new messages may leave.
    sending: bool,
    pacing: Pacing,
}

impl Accounting for SteadyLoad {
    type Protocol = dyn Protocol;

    #[inline]
    fn counts(&self) -> &MessageCounts {
        &self.verifier.counts
    }

    #[inline]
    fn advance(&mut self, now: Time, ready: &mut ReadySessions) {
        if self.sending {
            self.pacing.advance(now, |sender| ready.add(sender));
        }
    }

    #[inline]
    fn on_event(&mut self, event: ProtocolEvent<'_>, session: usize, now: Time) -> Result<Option<usize>> {
        match event {
            // No connection is ever cut here, so even a marked duplicate is an error.
            ProtocolEvent::Message(copy) | ProtocolEvent::Marked(copy) => {
                if let Some((sender, sequence)) = self.verifier.verify(copy, session)? {
                    self.latencies.record(self.pacing.departure(sender, sequence), now, 1);
                    return Ok(Some(sender));
                }
            }
            ProtocolEvent::Accepted(count) => self.verifier.counts.accepted += count,
            ProtocolEvent::Opened | ProtocolEvent::Nothing => {}
        }
        Ok(None)
    }

    #[inline]
    fn write(&mut self, session: usize, protocol: &mut Self::Protocol, out: &mut Vec<u8>, now: Time) {
        protocol.end_turn(out);
        let mut sequence = self.verifier.sent(session);
        let allowance = if self.sending { self.pacing.allowance(session, &self.verifier) } else { 0 };
        while sequence < allowance && out.len() < WRITE_BYTES && protocol.may_send() {
            self.pacing.record_departure(session, sequence, now);
            protocol.send(self.verifier.issue(session), out);
            sequence += 1;
        }
    }
}

impl SteadyLoad {
    pub fn new(workload: &Workload, sessions: &Range<u32>, tag: u32) -> SteadyLoad {
        SteadyLoad {
            verifier: Verifier::new(workload, sessions, tag),
            latencies: Latencies::default(),
            sending: false,
            pacing: Pacing::new(workload, sessions.len()),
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
            let (sent, due) = (self.verifier.sent(sender), self.pacing.allowance(sender, &self.verifier));
            let step = (due - sent).div_ceil(STEPS).max(1);
            for sequence in (sent..due).step_by(step as usize) {
                self.latencies.record(self.pacing.departure(sender, sequence), now, step.min(due - sequence));
            }
        }
    }
}
