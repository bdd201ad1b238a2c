//! Runs one trial of a steady workload against a server: opens the sessions, measures, and verifies every message.

use std::net::SocketAddr;

use anyhow::Result;

use super::RunConfig;
use super::crew::{Crew, Timetable};
use super::driver::{Balance, Driver};
use super::figures::{End, Frames, Reading, Shift, Trial};
use super::generator::{Endpoints, Generator};
use super::host::Usage;
use super::protocol::Protocol;
use super::site::TrialSite;
use super::steady::Steady;

/// A running server, as the generator needs to know it.
pub trait Server {
    fn address(&self) -> SocketAddr;

    /// Creates the generator's end of the session with this number.
    fn protocol(&self, session: u32) -> Box<dyn Protocol>;

    /// The server's process ID, if it runs on this host.
    fn pid(&self) -> Option<u32> {
        None
    }

    /// How many messages the server says it has accepted, if it reports that.
    fn accepted(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The server's description of itself after the traffic, if it gives one.
    fn describe(&mut self) -> Result<Option<End>> {
        Ok(None)
    }
}

/// Loads `server` once. Fails unless every message arrives once, in order and unchanged.
pub fn drive(site: &TrialSite, plan: &RunConfig, server: &mut dyn Server) -> Result<Trial> {
    let (workload, threads, tag) = (&plan.workload, plan.generator_cores.len(), fastrand::u32(..));
    let endpoints = Endpoints { sources: site.sources.clone(), target: server.address() };
    let (attachment, backends) = site.backends(plan, endpoints.target)?;
    let generator = |(thread, backend)| {
        let share = workload.share(thread, threads);
        let protocols: Vec<_> = share.clone().map(|session| server.protocol(session)).collect();
        let books = Steady::new(workload, &share, tag, protocols[0].acknowledges());
        Generator::new(backend, protocols, books, share.start as usize)
    };
    let generators = backends.into_iter().enumerate().map(generator).collect();
    let work = |crew: &Crew<'_>, thread, generator| Driver::new(crew, thread, generator).run(&endpoints);
    let sample = || Ok(Usage { accepted: server.accepted()?, ..Usage::now(server.pid()) });
    let (shifts, usage) = Crew::run(plan, site, generators, work, sample)?;
    let generator = match &attachment {
        Some(attachment) => End::xdp(attachment.driver(), attachment.mode()),
        None => End::kernel(site.driver()),
    };
    Ok(Trial::new(plan, shifts, usage, generator, server.describe()?))
}

impl Driver<'_, Steady> {
    fn run(mut self, endpoints: &Endpoints) -> Result<Shift> {
        let measured = self.open(endpoints).and_then(|timetable| self.measure(timetable));
        let balance = |Generator { books, .. }: &mut Generator<Steady>| {
            let (sent, outstanding) = (books.ledger.totals.sent, books.ledger.outstanding());
            Ok(Balance { sent, outstanding, unacknowledged: books.unacknowledged() })
        };
        let outcome = measured.and_then(|readings| self.drain(balance).map(|()| readings));
        let ring_drops = self.ring_drops();
        self.close(outcome.is_err());
        let books = self.generator.books;
        Ok(Shift {
            readings: outcome?,
            acknowledged: books.accepted.is_some(),
            totals: books.ledger.totals,
            latencies: books.latencies,
            ring_drops,
        })
    }

    fn measure(&mut self, Timetable { start, measure, end }: Timetable) -> Result<[Reading; 2]> {
        self.generator.books.start_sending(start);
        while self.watch.now < measure {
            self.turn()?;
        }
        self.generator.books.latencies.reset();
        let first = self.reading();
        self.turn()?;
        while self.watch.now < end {
            self.turn()?;
        }
        self.generator.books.sending = false;
        let senders = self.generator.sessions();
        self.generator.books.enter_unsent(senders, self.watch.now);
        Ok([first, self.reading()])
    }

    fn reading(&self) -> Reading {
        let (books, tally) = (&self.generator.books, self.generator.backend.counters());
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
            accepted: books.accepted.unwrap_or(0),
            delivered: totals.delivered,
            frames: frames(),
        }
    }
}
