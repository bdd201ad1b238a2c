//! Sends messages from one session to another as fast as the switch takes them, and verifies each that arrives.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::endpoint::{self, Endpoint};
use crate::bench::RunConfig;
use crate::bench::protocol::ProtocolEvent;
use crate::bench::steady::Traffic;
use crate::bench::verifier::Verifier;
use crate::bench::workload::{Preset, Workload};

/// What the receiver has had up to one moment.
pub struct Received {
    pub at: Instant,
    pub messages: u64,
    pub bytes: u64,
}

pub struct Transfer<'a> {
    sender: Endpoint,
    receiver: Endpoint,
    /// The most messages that may be undelivered.
    backlog: u64,
    verifier: Verifier,
    last_delivery: Instant,
    config: &'a RunConfig,
}

impl<'a> Transfer<'a> {
    /// The sessions must have the numbers 0 and 1.
    pub fn new(sender: Endpoint, receiver: Endpoint, backlog: u64, config: &'a RunConfig) -> Self {
        let workload = Workload { sessions: 2, routes: 2, ..Preset::Bulk.into() };
        let verifier = Verifier::new(&workload, &(0..2), fastrand::u32(..));
        Self { sender, receiver, backlog, verifier, last_delivery: Instant::now(), config }
    }

    pub fn run_for(&mut self, duration: Duration) -> Result<Received> {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            while self.verifier.counts().outstanding() < self.backlog && self.sender.may_send() {
                self.sender.send(self.verifier.issue(self.sender.session as usize));
            }
            self.turn()?;
        }
        let (messages, bytes) = (self.verifier.counts().delivered, self.receiver.received_bytes);
        Ok(Received { at: Instant::now(), messages, bytes })
    }

    /// Waits until every message has arrived, and returns their number.
    pub fn drain(mut self) -> Result<u64> {
        while self.verifier.counts().outstanding() > 0 {
            self.turn()?;
        }
        Ok(self.verifier.counts().delivered)
    }

    fn turn(&mut self) -> Result<()> {
        let Self { sender, receiver, verifier, config, .. } = self;
        endpoint::wait([sender, receiver]);
        let before = verifier.counts().delivered;
        for endpoint in [sender, receiver] {
            let session = endpoint.session as usize;
            endpoint.exchange(|event| match event {
                ProtocolEvent::Message(copy) => verifier.verify(copy, session).map(drop),
                ProtocolEvent::Marked(_) => bail!("a message is marked as a possible duplicate"),
                ProtocolEvent::Opened | ProtocolEvent::Accepted(_) | ProtocolEvent::Nothing => Ok(()),
            })?;
        }
        if verifier.counts().delivered > before {
            self.last_delivery = Instant::now();
        }
        ensure!(!config.is_interrupted(), "interrupted");
        ensure!(
            self.last_delivery.elapsed() < config.timeout,
            "stalled: none of {} outstanding messages has arrived within {:?}",
            verifier.counts().outstanding(),
            config.timeout
        );
        Ok(())
    }
}
