//! The steps that every generator thread goes through: open the sessions, take turns, drain, and close.

use std::time::Duration;

use anyhow::{Result, ensure};
use matip_common::limits::TCP_LINGER;

use super::figures;
use super::generator::{Accounting, Endpoints, Generator};
use super::threads::{Phases, Stopwatch, ThreadGroup};

/// How long to keep listening after the last delivery, in case a duplicate of it follows.
const DUPLICATE_WAIT: Duration = Duration::from_millis(30);

pub struct GeneratorThread<'a, A: Accounting> {
    pub generator: Generator<A>,
    pub watch: Stopwatch<'a>,
    group: &'a ThreadGroup<'a>,
    thread: usize,
}

impl<'a, A: Accounting> GeneratorThread<'a, A> {
    pub fn new(group: &'a ThreadGroup<'a>, thread: usize, generator: Generator<A>) -> Self {
        GeneratorThread { group, thread, generator, watch: Stopwatch::new(&group.clock) }
    }

    #[inline]
    pub fn turn(&mut self) -> Result<()> {
        self.group.check()?;
        let worked = self.generator.turn(self.watch.now, &self.group.clock)?;
        self.watch.end_turn(worked);
        self.group.report_delivered(self.thread, self.generator.accounting.counts().delivered);
        Ok(())
    }

    /// Takes turns until `left` returns zero, or makes no progress within the timeout. Returns its last value.
    fn run_until_zero(&mut self, mut left: impl FnMut(&mut Generator<A>) -> Result<u64>) -> Result<u64> {
        let (mut last, mut since) = (0, self.watch.now);
        loop {
            let left = left(&mut self.generator)?;
            if left != last {
                (last, since) = (left, self.watch.now);
            }
            if left == 0 || self.watch.now - since > self.group.config.timeout {
                return Ok(left);
            }
            self.turn()?;
        }
    }

    pub fn open(&mut self, endpoints: &Endpoints) -> Result<Phases> {
        self.turn()?;
        let unopened = self.run_until_zero(|generator| generator.dial_more(endpoints))?;
        ensure!(
            unopened == 0,
            "{unopened} sessions did not open within {:?}; is a switch listening on {}, and does it allow this source?",
            self.group.config.timeout,
            endpoints.target
        );
        self.group.report_ready();
        loop {
            match self.group.phases() {
                Some(phases) => return Ok(phases),
                None => self.turn()?,
            }
        }
    }

    /// Waits until every message has been delivered and acknowledged, or fails. Calls `redial` before each turn.
    pub fn drain(&mut self, mut redial: impl FnMut(&mut Generator<A>) -> Result<()>) -> Result<()> {
        self.run_until_zero(|generator| {
            redial(generator)?;
            Ok(generator.accounting.counts().outstanding() + generator.unacknowledged())
        })?;
        let (counts, timeout) = (self.generator.accounting.counts(), self.group.config.timeout);
        let (sent, lost, unacknowledged) =
            (counts.sent, counts.outstanding(), self.generator.unacknowledged());
        ensure!(
            lost == 0,
            "lost: {lost} copies of {sent} messages have not arrived, after a wait of {timeout:?}"
        );
        ensure!(
            unacknowledged == 0,
            "unacknowledged: {unacknowledged} of {sent} messages, after a wait of {timeout:?}"
        );
        let until = self.watch.now + DUPLICATE_WAIT;
        self.group.report_drained();
        while self.watch.now < until || !self.group.all_drained() {
            self.turn()?;
        }
        Ok(())
    }

    pub fn ring_drops(&self) -> Option<u64> {
        figures::ring_drops(&self.generator.backend.counters())
    }

    /// A clean close tells the server that everything has arrived, so that it keeps nothing for the next trial.
    pub fn close(&mut self, reset: bool) {
        self.generator.close(reset);
        let (backend, until) = (&mut self.generator.backend, self.watch.now + TCP_LINGER);
        while !backend.is_empty() && self.watch.now < until {
            let worked = backend.poll(self.watch.now, &mut Vec::new());
            backend.flush();
            self.watch.end_turn(worked);
        }
    }
}
