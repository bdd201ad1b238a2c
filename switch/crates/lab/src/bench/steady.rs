//! The accounting of a steady [`Workload`]: messages of one size, between sessions that stay up.

use std::ops::Range;

use anyhow::Result;
use matip_common::time::Time;

use super::figures::Latencies;
use super::generator::{Awake, Books, WRITE_BYTES};
use super::ledger::Ledger;
use super::pace::Pace;
use super::protocol::{Heard, Protocol};
use super::workload::Workload;

pub struct Steady {
    pub ledger: Ledger,
    pub latencies: Latencies,
    /// None if the protocol has no acknowledgements.
    pub accepted: Option<u64>,
    /// Whether new messages may leave.
    pub sending: bool,
    pace: Pace,
    opened: usize,
    awake: Awake,
}

impl Books for Steady {
    type Protocol = dyn Protocol;

    #[inline]
    fn awake(&mut self) -> &mut Awake {
        &mut self.awake
    }

    fn opened(&self) -> usize {
        self.opened
    }

    #[inline]
    fn delivered(&self) -> u64 {
        self.ledger.totals.delivered
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        if self.sending {
            self.pace.advance(now, |sender| self.awake.add(sender));
        }
    }

    #[inline]
    fn note(&mut self, heard: Heard<'_>, session: usize, now: Time) -> Result<()> {
        match heard {
            // No connection is ever cut here, so even a marked duplicate is an error.
            Heard::Message(copy) | Heard::Marked(copy) => {
                if let Some(delivery) = self.ledger.verify(copy, session)? {
                    self.latencies.record(self.pace.departure(delivery.sender, delivery.sequence), now, 1);
                    self.awake.add(delivery.sender);
                }
            }
            Heard::Accepted(count) => self.accepted = self.accepted.map(|accepted| accepted + count),
            Heard::Opened => self.opened += 1,
            Heard::Nothing => {}
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, session: usize, protocol: &mut Self::Protocol, out: &mut Vec<u8>, now: Time) {
        protocol.end_turn(out);
        let mut sequence = self.ledger.sent(session);
        let allowance = if self.sending { self.pace.allowance(session, &self.ledger) } else { 0 };
        while sequence < allowance && out.len() < WRITE_BYTES && protocol.may_send() {
            self.pace.note_departure(session, sequence, now);
            protocol.send(self.ledger.issue(session), out);
            sequence += 1;
        }
    }
}

impl Steady {
    pub fn new(workload: &Workload, share: &Range<u32>, tag: u32, acknowledged: bool) -> Steady {
        Steady {
            ledger: Ledger::new(workload, share, tag),
            latencies: Latencies::default(),
            accepted: acknowledged.then_some(0),
            sending: false,
            pace: Pace::new(workload, share.len()),
            opened: 0,
            awake: Awake::new(share.len()),
        }
    }

    pub fn start_sending(&mut self, at: Time) {
        self.sending = true;
        self.pace.start(at);
        self.awake.add_all();
    }

    pub fn unacknowledged(&self) -> u64 {
        self.accepted.map_or(0, |accepted| self.ledger.totals.sent.saturating_sub(accepted))
    }

    /// In an open loop, records the messages that were due but never sent as if they arrived `now`. That is a lower
    /// bound of their latency.
    pub fn enter_unsent(&mut self, senders: usize, now: Time) {
        /// A sender's backlog is recorded in at most this many steps.
        const STEPS: u64 = 64;
        if matches!(self.pace, Pace::Closed { .. }) {
            return;
        }
        for sender in 0..senders {
            let (sent, due) = (self.ledger.sent(sender), self.pace.allowance(sender, &self.ledger));
            let step = (due - sent).div_ceil(STEPS).max(1);
            for sequence in (sent..due).step_by(step as usize) {
                self.latencies.record(self.pace.departure(sender, sequence), now, step.min(due - sequence));
            }
        }
    }
}
