//! Runs one trial of a steady workload against a server: opens the sessions, measures, and verifies every message.

use std::net::SocketAddr;

use anyhow::Result;

use super::RunConfig;
use super::figures::{Frames, Reading, ThreadResult, Trial, TrialHost};
use super::generator::{Endpoints, Generator};
use super::generator_thread::GeneratorThread;
use super::host::ResourceUsage;
use super::protocol::Protocol;
use super::site::TrialSite;
use super::steady::SteadyLoad;
use super::threads::{Phases, ThreadGroup};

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
    fn describe(&mut self) -> Result<Option<TrialHost>> {
        Ok(None)
    }
}

/// Loads `server` once. Fails unless every message arrives once, in order and unchanged.
pub fn drive(site: &TrialSite, config: &RunConfig, server: &mut dyn Server) -> Result<Trial> {
    let (workload, threads, tag) = (&config.workload, config.generator_cores.len(), fastrand::u32(..));
    let endpoints = Endpoints { sources: site.sources.clone(), target: server.address() };
    let (attachment, backends) = site.backends(config, endpoints.target)?;
    let generator = |(thread, backend)| {
        let sessions = workload.sessions_of(thread, threads);
        let protocols = sessions.clone().map(|session| server.protocol(session)).collect();
        Generator::new(backend, protocols, SteadyLoad::new(workload, &sessions, tag), sessions.start as usize)
    };
    let generators = backends.into_iter().enumerate().map(generator).collect();
    let work = |group: &ThreadGroup<'_>, thread, generator| {
        GeneratorThread::new(group, thread, generator).run(&endpoints)
    };
    let sample = || Ok(ResourceUsage { accepted: server.accepted()?, ..ResourceUsage::now(server.pid()) });
    let (results, usage) = ThreadGroup::run(config, site, generators, work, sample)?;
    let generator = match &attachment {
        Some(attachment) => TrialHost::xdp(attachment.driver(), attachment.mode()),
        None => TrialHost::kernel(site.driver()),
    };
    Ok(Trial::new(config, results, usage, generator, server.describe()?))
}

impl GeneratorThread<'_, SteadyLoad> {
    fn run(mut self, endpoints: &Endpoints) -> Result<ThreadResult> {
        let measured = self.open(endpoints).and_then(|phases| self.measure(phases));
        let outcome = measured.and_then(|readings| self.drain(|_| Ok(())).map(|()| readings));
        let (ring_drops, acknowledged) = (self.ring_drops(), self.generator.acknowledges());
        self.close(outcome.is_err());
        let SteadyLoad { verifier, latencies, .. } = self.generator.accounting;
        Ok(ThreadResult { readings: outcome?, acknowledged, counts: verifier.counts, latencies, ring_drops })
    }

    fn measure(&mut self, Phases { start, measure, end }: Phases) -> Result<[Reading; 2]> {
        self.generator.accounting.start_sending(start);
        self.generator.ready.add_all();
        while self.watch.now < measure {
            self.turn()?;
        }
        self.generator.accounting.latencies.reset();
        let first = self.reading();
        self.turn()?;
        while self.watch.now < end {
            self.turn()?;
        }
        self.generator.accounting.sending = false;

        self.generator.accounting.record_unsent(self.watch.now);
        Ok([first, self.reading()])
    }

    fn reading(&self) -> Reading {
        let counters = self.generator.backend.counters();
        let frames = || {
            Some(Frames {
                sent: *counters.get("frames_sent")?,
                received: *counters.get("frames_received")?,
                bytes_sent: *counters.get("bytes_sent")?,
                bytes_received: *counters.get("bytes_received")?,
            })
        };
        let counts = self.generator.accounting.verifier.counts;
        Reading { at: self.watch.now, idle: self.watch.idle, counts, frames: frames() }
    }
}
