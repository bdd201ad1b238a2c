//! The steps that every generator thread goes through: open the sessions, take turns, drain, and close.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use matip_common::limits::TCP_LINGER;

use super::crew::{Crew, Stopwatch, Timetable};
use super::figures;
use super::generator::{Books, Endpoints, Generator};

/// How long to keep listening after the last delivery, in case a duplicate of it follows.
const AFTERMATH: Duration = Duration::from_millis(30);

pub struct Driver<'a, B: Books> {
    pub generator: Generator<B>,
    pub watch: Stopwatch<'a>,
    crew: &'a Crew<'a>,
    thread: usize,
}

/// What the server still owes.
pub struct Balance {
    pub sent: u64,
    /// Copies that are yet to arrive.
    pub outstanding: u64,
    pub unacknowledged: u64,
}

impl<'a, B: Books> Driver<'a, B> {
    pub fn new(crew: &'a Crew<'a>, thread: usize, generator: Generator<B>) -> Self {
        Driver { crew, thread, generator, watch: Stopwatch::new(&crew.clock) }
    }

    #[inline]
    pub fn turn(&mut self) -> Result<()> {
        self.crew.check()?;
        let worked = self.generator.turn(self.watch.now, &self.crew.clock)?;
        self.watch.end_turn(worked);
        self.crew.report_delivered(self.thread, self.generator.books.delivered());
        Ok(())
    }

    /// Takes turns until `left` returns zero, or makes no progress within the timeout. Returns its last value.
    fn work_off(&mut self, mut left: impl FnMut(&mut Generator<B>) -> Result<u64>) -> Result<u64> {
        let (mut last, mut since) = (0, self.watch.now);
        loop {
            let left = left(&mut self.generator)?;
            if left != last {
                (last, since) = (left, self.watch.now);
            }
            if left == 0 || self.watch.now - since > self.crew.plan.timeout {
                return Ok(left);
            }
            self.turn()?;
        }
    }

    pub fn open(&mut self, endpoints: &Endpoints) -> Result<Timetable> {
        self.turn()?;
        let unopened = self.work_off(|generator| {
            generator.dial_more(endpoints)?;
            Ok(generator.sessions().saturating_sub(generator.books.opened()) as u64)
        })?;
        ensure!(
            unopened == 0,
            "{unopened} sessions did not open within {:?}; is a switch listening on {}, and does it allow this source?",
            self.crew.plan.timeout,
            endpoints.target
        );
        self.crew.report_ready();
        loop {
            match self.crew.timetable() {
                Some(timetable) => return Ok(timetable),
                None => self.turn()?,
            }
        }
    }

    /// Fails unless the server makes good the whole `balance`.
    pub fn drain(&mut self, mut balance: impl FnMut(&mut Generator<B>) -> Result<Balance>) -> Result<()> {
        self.work_off(|generator| balance(generator).map(|owed| owed.outstanding + owed.unacknowledged))?;
        let Balance { sent, outstanding, unacknowledged } = balance(&mut self.generator)?;
        let patience = self.crew.plan.timeout;
        if outstanding > 0 {
            bail!(
                "lost: {outstanding} copies of {sent} messages have not arrived, after a wait of {patience:?}"
            );
        }
        if unacknowledged > 0 {
            bail!("unacknowledged: {unacknowledged} of {sent} messages, after a wait of {patience:?}");
        }
        let until = self.watch.now + AFTERMATH;
        self.crew.report_drained();
        while self.watch.now < until || !self.crew.all_drained() {
            self.turn()?;
        }
        Ok(())
    }

    pub fn ring_drops(&self) -> Option<u64> {
        figures::ring_drops(|name| self.generator.backend.counters().get(name).copied())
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
