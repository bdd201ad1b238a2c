//! Measures the ceiling of an interface: raw frames go through AF_XDP to a mirror and back, with no TCP or MATIP.
//!
//! Each frame that comes back is replaced by a new one. A frame carries all that is needed to check and time it, so it
//! may come back on any thread's queue.

pub mod mirror;
mod probe;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use matip_common::time::Time;
use matip_net::xdp::attachment::Attachment;
use matip_net::xdp::frame::{EthernetHeader, FlowKey};
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::next_hop::Resolver;
use matip_net::xdp::program::SteeringRules;
use matip_net::xdp::rings::Rings;
use matip_net::xdp::uplink::Uplink;

use self::mirror::Mirror;
use self::probe::Probe;
use super::figures::{Frames, Latencies, MessageCounts, Reading, ThreadResult, Trial, TrialHost};
use super::host::ResourceUsage;
use super::site::{self, TrialSite};
use super::threads::{GeneratorThread, ThreadGroup};
use super::{RunConfig, Subject};

/// How long to wait for the frames in flight at the end. A lost frame is never sent again.
const LAST_FRAMES: Duration = Duration::from_millis(500);

/// The raw ceiling as a subject. On the bed it starts a mirror; elsewhere the user runs one at the target.
pub struct Reflector;

impl Subject for Reflector {
    fn name(&self) -> String {
        "reflector".to_owned()
    }

    fn trial(&self, site: &TrialSite, config: &RunConfig) -> Result<Trial> {
        ensure!(config.workload.rate.is_none(), "the reflector is measured in a closed loop only");
        let Some(side) = site.server_side() else { return measure(site, config) };
        let allowed = site.sources.iter().map(|&source| source.into()).collect();
        let mirror =
            side.run(|| Mirror::open(&side.interface, site.server, allowed, &config.server_cores, config))?;
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            let mirror = scope.spawn(|| mirror.run(&stop));
            let trial = measure(site, config);
            stop.store(true, Relaxed);
            let (_, end) = mirror.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok(Trial { server: Some(end), ..trial? })
        })
    }
}

/// The XDP attachment of an interface, and the rings of each thread.
type Attached = (Attachment, Vec<Vec<Rings>>);

/// Binds an AF_XDP socket to every queue of `uplink`, and distributes the sockets over the `threads`.
fn attach(uplink: Uplink, rules: SteeringRules, threads: usize, config: &RunConfig) -> Result<Attached> {
    let Uplink { base, devices, .. } = &uplink;
    ensure!(devices.len() == 1, "the reflector measures one NIC, and {} is a bond of several", base.name);
    let mut attachment = Attachment::new(uplink, rules, site::xdp_options(config))?;
    let per_thread = site::distribute_queues(&attachment.uplink, threads)?.into_iter();
    let rings = per_thread.map(|queues| queues.into_iter().map(|queue| attachment.bind(queue)).collect());
    let rings = rings.collect::<Result<_>>()?;
    Ok((attachment, rings))
}

fn ring_drops(queues: &[Rings]) -> Option<u64> {
    queues.iter().map(|rings| rings.drops().ok().map(|drops| drops.rx_ring_full + drops.rx_dropped)).sum()
}

fn measure(site: &TrialSite, config: &RunConfig) -> Result<Trial> {
    let (uplink, threads) = (site.uplink()?, config.generator_cores.len());
    let (attachment, rings) =
        site.at_generator(|| attach(uplink, site.rules(site.server), threads, config))?;
    let link = site.at_generator(|| next_hop(&attachment.uplink, site, config.timeout))?;
    let mtu = attachment.controls().mtu;
    let probe = Probe::new(link, mtu, (site.sources[0], site.server), &config.workload)?;
    let ring_size = site::xdp_options(config).rings.ring_size;
    let in_flight = AtomicU64::new(0);
    let work = |thread: GeneratorThread<'_>, queues| {
        let sessions = config.workload.sessions_of(thread.index, threads).len() as u32;
        let (counts, latencies) = Default::default();
        let room = (sessions * config.workload.window).min(ring_size);
        Prober { thread, queues, probe: &probe, room, counts, latencies }.run(&in_flight)
    };
    let (results, usage) = ThreadGroup::run(config, site, rings, work, || Ok(ResourceUsage::now(None)))?;
    let trial = Trial::new(config, site, results, usage, TrialHost::attached(&attachment), None);
    ensure!(trial.verified <= trial.sent, "duplicate: {} frames came back of {}", trial.verified, trial.sent);
    ensure!(
        trial.messages_per_second > 0.0,
        "no frame came back; is `matip bench --reflect --listen {}` running there, and does it allow this source?",
        site.server
    );
    let message_bits_per_second = trial.messages_per_second * 8.0 * probe.message_bytes() as f64;
    Ok(Trial { message_bits_per_second, ..trial })
}

fn next_hop(uplink: &Uplink, site: &TrialSite, timeout: Duration) -> Result<EthernetHeader> {
    let (deadline, key) = (Instant::now() + timeout, FlowKey::new((site.sources[0], 0).into(), site.server));
    let mut resolver = Resolver::new(uplink.clone(), Vec::new());
    while Instant::now() < deadline {
        match resolver.resolve(key) {
            Some(link) => return Ok(link),
            None => thread::sleep(Duration::from_millis(5)),
        }
    }
    bail!("{} has no route through {}, or does not answer there", site.server.ip(), uplink.name())
}

/// One generator thread of the reflector benchmark.
struct Prober<'a> {
    thread: GeneratorThread<'a>,
    queues: Vec<Rings>,
    probe: &'a Probe,
    /// How many more frames the window allows.
    room: u32,
    counts: MessageCounts,
    latencies: Latencies,
}

impl Prober<'_> {
    /// `in_flight` is used only once sending has ended. It may wrap until every thread has added its part.
    fn run(mut self, in_flight: &AtomicU64) -> Result<ThreadResult> {
        let group = self.thread.group;
        group.wait_for_start(|| self.turn(false))?;
        let phases = group.wait_for_phases(|| self.turn(true))?;
        let first = self.send_until(phases.measure)?;
        self.latencies.reset();
        let readings = [first, self.send_until(phases.end)?];
        in_flight.fetch_add(self.counts.sent.wrapping_sub(self.counts.delivered), Relaxed);
        group.report_drained();
        let until = self.thread.now + LAST_FRAMES;
        while !group.all_drained() || (in_flight.load(Relaxed) != 0 && self.thread.now < until) {
            let before = self.counts.delivered;
            self.turn(false)?;
            in_flight.fetch_sub(self.counts.delivered - before, Relaxed);
        }
        let Prober { counts, latencies, queues, .. } = self;
        Ok(ThreadResult { readings, acknowledged: false, counts, latencies, ring_drops: ring_drops(&queues) })
    }

    fn send_until(&mut self, end: Time) -> Result<Reading> {
        self.turn(true)?;
        while self.thread.now < end {
            self.turn(true)?;
        }
        let (sent, received, length) = (self.counts.sent, self.counts.delivered, self.probe.length() as u64);
        let frames = Frames { sent, received, bytes_sent: sent * length, bytes_received: received * length };
        Ok(Reading { at: self.thread.now, idle: self.thread.idle, counts: self.counts, frames: Some(frames) })
    }

    fn turn(&mut self, sending: bool) -> Result<()> {
        let clock = &self.thread.group.clock;
        let Prober { probe, room, counts, latencies, .. } = self;
        let (before, mut damaged) = (counts.sent + counts.delivered, false);
        for rings in &mut self.queues {
            let mut now = None;
            let mut now = || *now.get_or_insert_with(|| clock.now());
            let count = rings.receive(site::BATCH, |frame, _| match probe.departure(frame) {
                Some(departure) => latencies.record(departure, now(), 1),
                None => damaged = true,
            });
            counts.delivered += count as u64;
            *room += count as u32;
            for _ in 0..if sending { (*room).min(site::BATCH as u32) } else { 0 } {
                if rings.transmit(probe.length(), |frame| probe.fill(frame, counts.sent, now())) {
                    counts.sent += 1;
                    *room -= 1;
                }
            }
            rings.flush();
        }
        ensure!(
            !damaged,
            "a frame that came back is none that was sent: it is corrupt, or the target is no reflector"
        );
        self.thread.end_turn(counts.sent + counts.delivered > before, counts.delivered)
    }
}
