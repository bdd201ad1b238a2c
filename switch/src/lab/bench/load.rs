//! One trial against a server: opens the sessions, keeps to the timetable, and accounts for every message.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::Plan;
use super::crew::{Crew, Stopwatch, Timetable};
use super::figures::{self, End, Frames, Reading, Shift, Trial};
use super::generator::{Endpoints, Generator};
use super::host::Usage;
use super::protocol::Protocol;
use super::site::Site;
use crate::limits::TCP_LINGER;

/// How long to listen after the last delivery, for a duplicate of it.
const AFTERMATH: Duration = Duration::from_millis(30);

/// A running server, as the generator needs to know it.
pub trait Server {
    fn address(&self) -> SocketAddr;

    /// The generator's end of the session with this number.
    fn protocol(&self, session: u32) -> Box<dyn Protocol>;

    /// Its process, if that is on this host.
    fn pid(&self) -> Option<u32> {
        None
    }

    /// The messages that it has accepted so far by its own count, if it tells.
    fn accepted(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// What it says of itself after the traffic, if anything.
    fn describe(&mut self) -> Result<Option<End>> {
        Ok(None)
    }
}

/// Loads `server` once. Fails unless every message arrives once, in order and unchanged.
pub fn drive(site: &Site, plan: &Plan, server: &mut dyn Server) -> Result<Trial> {
    let (workload, threads, tag) = (&plan.workload, plan.generator_cores.len(), fastrand::u32(..));
    let endpoints = Endpoints { sources: site.sources.clone(), target: server.address() };
    let (nic, backends) = site.backends(plan, endpoints.target)?;
    let generator = |(thread, backend)| {
        let share = workload.share(thread, threads);
        let protocols = share.clone().map(|session| server.protocol(session)).collect();
        Generator::new(backend, protocols, workload, share, tag)
    };
    let generators = backends.into_iter().enumerate().map(generator).collect();
    let work = |crew: &Crew<'_>, thread, generator| {
        Driver { crew, thread, generator, watch: Stopwatch::new(&crew.clock) }.run(&endpoints)
    };
    let sample = || Ok(Usage { accepted: server.accepted()?, ..Usage::now(server.pid()) });
    let (shifts, usage) = Crew::run(plan, site, generators, work, sample)?;
    let generator = match &nic {
        Some(nic) => End::xdp(&nic.device.driver, nic.mode()),
        None => End::kernel(site.driver()),
    };
    Ok(Trial::new(plan, shifts, usage, generator, server.describe()?))
}

struct Driver<'a> {
    crew: &'a Crew<'a>,
    thread: usize,
    generator: Generator,
    watch: Stopwatch<'a>,
}

impl Driver<'_> {
    fn run(mut self, endpoints: &Endpoints) -> Result<Shift> {
        let measured = self.open(endpoints).and_then(|timetable| self.measure(timetable));
        let outcome = measured.and_then(|readings| self.drain().map(|()| readings));
        let ring_drops = figures::ring_drops(|name| self.generator.backend.tally().get(name).copied());
        self.close(outcome.is_err());
        let acknowledged = self.generator.unacknowledged().is_some();
        let books = self.generator.books;
        Ok(Shift {
            readings: outcome?,
            acknowledged,
            totals: books.ledger.totals,
            latencies: books.latencies,
            ring_drops,
        })
    }

    #[inline]
    fn turn(&mut self) -> Result<()> {
        self.crew.check()?;
        let worked = self.generator.turn(self.watch.now, &self.crew.clock)?;
        self.watch.end_turn(worked);
        self.crew.report_delivered(self.thread, self.generator.books.ledger.totals.delivered);
        Ok(())
    }

    /// Takes turns until nothing is `left`, or that has not changed for too long. Returns what is left.
    fn work_off(&mut self, mut left: impl FnMut(&mut Generator) -> Result<u64>) -> Result<u64> {
        let (mut last, mut since) = (0, self.watch.now);
        loop {
            let left = left(&mut self.generator)?;
            if left != last {
                (last, since) = (left, self.watch.now);
            }
            if left == 0 || self.watch.now - since > self.crew.plan.patience {
                return Ok(left);
            }
            self.turn()?;
        }
    }

    fn open(&mut self, endpoints: &Endpoints) -> Result<Timetable> {
        self.turn()?;
        let unopened = self.work_off(|generator| {
            generator.dial(endpoints)?;
            Ok(generator.sessions().saturating_sub(generator.books.opened) as u64)
        })?;
        ensure!(
            unopened == 0,
            "{unopened} sessions did not open within {:?}; is a switch listening on {}, and does it allow this source?",
            self.crew.plan.patience,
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

    fn measure(&mut self, Timetable { start, measure, end }: Timetable) -> Result<[Reading; 2]> {
        self.generator.start_sending(start);
        while self.watch.now < measure {
            self.turn()?;
        }
        self.generator.books.latencies.reset();
        let first = self.reading();
        self.turn()?;
        while self.watch.now < end {
            self.turn()?;
        }
        self.generator.sending = false;
        let senders = self.generator.sessions();
        self.generator.books.enter_unsent(senders, self.watch.now);
        Ok([first, self.reading()])
    }

    fn reading(&self) -> Reading {
        let (books, tally) = (&self.generator.books, self.generator.backend.tally());
        let frames = || {
            Some(Frames {
                sent: *tally.get("frames_sent")?,
                received: *tally.get("frames_received")?,
                bytes_sent: *tally.get("bytes_sent")?,
                bytes_received: *tally.get("bytes_received")?,
            })
        };
        let (at, idle, totals) = (self.watch.now, self.watch.idle, books.ledger.totals);
        Reading {
            at,
            idle,
            sent: totals.sent,
            accepted: books.accepted,
            delivered: totals.delivered,
            frames: frames(),
        }
    }

    fn drain(&mut self) -> Result<()> {
        let left = |generator: &mut Generator| {
            Ok(generator.books.ledger.outstanding() + generator.unacknowledged().unwrap_or(0))
        };
        if self.work_off(left)? > 0 {
            let (ledger, patience) = (&self.generator.books.ledger, self.crew.plan.patience);
            let (sent, unacknowledged) = (ledger.totals.sent, self.generator.unacknowledged().unwrap_or(0));
            match ledger.outstanding() {
                0 => {
                    bail!("unacknowledged: {unacknowledged} of {sent} messages, after a wait of {patience:?}")
                }
                lost => bail!(
                    "lost: {lost} copies of {sent} messages have not arrived, after a wait of {patience:?}"
                ),
            }
        }
        let until = self.watch.now + AFTERMATH;
        self.crew.report_drained();
        while self.watch.now < until || !self.crew.all_drained() {
            self.turn()?;
        }
        Ok(())
    }

    /// An orderly close tells the server that everything has arrived, so that it keeps nothing for the next trial.
    fn close(&mut self, reset: bool) {
        self.generator.close(reset);
        let (backend, until) = (&mut self.generator.backend, self.watch.now + TCP_LINGER);
        while !backend.is_empty() && self.watch.now < until {
            let worked = backend.poll(self.watch.now, &mut Vec::new());
            backend.flush();
            self.watch.end_turn(worked);
        }
    }
}
