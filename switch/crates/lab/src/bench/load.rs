//! Runs one trial of a steady workload against a server: opens the sessions, measures, and verifies every message.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::Result;
use matip_common::time::Time;

use super::RunConfig;
use super::figures::{Frames, Reading, ThreadResult, Trial, TrialHost};
use super::generator::{Endpoints, Generator};
use super::host::ResourceUsage;
use super::hub::verifier::HubVerifier;
use super::protocol::Protocol;
use super::site::TrialSite;
use super::steady::{SteadyLoad, Traffic};
use super::threads::{GeneratorThread, ThreadGroup};
use super::verifier::Verifier;

/// A running server, as the generator needs to know it.
pub trait Server {
    fn address(&self) -> SocketAddr;

    /// Creates the generator's end of the session with this number.
    fn protocol(&self, session: u32) -> Box<dyn Protocol>;

    /// Whether it writes each copy's envelope as a MATIP switch does. If not, it passes a message on as it came.
    fn writes_envelopes(&self) -> bool {
        true
    }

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
    let (tag, rewritten) = (fastrand::u32(..), server.writes_envelopes());
    match config.workload.hub {
        true => {
            drive_with(site, config, server, |sessions| HubVerifier::new(sessions, tag as u16, rewritten))
        }
        false => drive_with(site, config, server, |sessions| Verifier::new(&config.workload, sessions, tag)),
    }
}

fn drive_with<T: Traffic>(
    site: &TrialSite,
    config: &RunConfig,
    server: &mut dyn Server,
    traffic: impl Fn(&Range<u32>) -> T + Sync,
) -> Result<Trial> {
    let (workload, threads) = (&config.workload, config.generator_cores.len());
    let endpoints = Endpoints::new(site, server.address());
    let (attachment, backends) = site.backends(config, endpoints.target)?;
    let member = |(thread, backend)| {
        let sessions = workload.sessions_of(thread, threads);
        (backend, sessions.clone().map(|session| server.protocol(session)).collect(), sessions)
    };
    let members = backends.into_iter().enumerate().map(member).collect();
    let work = |thread: GeneratorThread<'_>, (backend, protocols, sessions): (_, _, Range<u32>)| {
        let load = SteadyLoad::new(workload, sessions.len(), traffic(&sessions));
        run_thread(Generator::new(thread, &endpoints, backend, protocols, load, sessions.start as usize))
    };
    let sample = || Ok(ResourceUsage { accepted: server.accepted()?, ..ResourceUsage::now(server.pid()) });
    let (results, usage) = ThreadGroup::run(config, site, members, work, sample)?;
    let generator = attachment.as_ref().map_or_else(|| TrialHost::kernel(site.driver()), TrialHost::attached);
    Ok(Trial::new(config, site, results, usage, generator, server.describe()?))
}

fn run_thread<T: Traffic>(mut generator: Generator<'_, SteadyLoad<T>>) -> Result<ThreadResult> {
    let readings = measure(&mut generator);
    let (ring_drops, acknowledged) = (generator.close(readings.is_err()), generator.acknowledges());
    let SteadyLoad { traffic, latencies, .. } = generator.accounting;
    Ok(ThreadResult { readings: readings?, acknowledged, counts: *traffic.counts(), latencies, ring_drops })
}

fn measure<T: Traffic>(generator: &mut Generator<'_, SteadyLoad<T>>) -> Result<[Reading; 2]> {
    let start = generator.open()?;
    generator.accounting.start_sending(start);
    generator.ready.add_all();
    let phases = generator.thread.group.wait_for_phases(|| generator.turn())?;
    let first = run_until(generator, phases.measure)?;
    generator.accounting.latencies.reset();
    // A further turn keeps the two readings apart in time.
    generator.turn()?;
    let last = run_until(generator, phases.end)?;
    generator.accounting.stop_sending(last.at);
    generator.drain(|_| Ok(())).map(|()| [first, last])
}

fn run_until<T: Traffic>(generator: &mut Generator<'_, SteadyLoad<T>>, end: Time) -> Result<Reading> {
    while generator.thread.now < end {
        generator.turn()?;
    }
    let counters = generator.backend.counters();
    let frames = || {
        Some(Frames {
            sent: *counters.get("frames_sent")?,
            received: *counters.get("frames_received")?,
            bytes_sent: *counters.get("bytes_sent")?,
            bytes_received: *counters.get("bytes_received")?,
        })
    };
    let GeneratorThread { now: at, idle, .. } = generator.thread;
    Ok(Reading { at, idle, counts: *generator.accounting.traffic.counts(), frames: frames() })
}
