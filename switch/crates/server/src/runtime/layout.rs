//! The listeners, interfaces and cores of a switch. With a snapshot of each worker, they make a [`SwitchReport`].

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use matip_config::{Config, Listener, Transport};
use matip_engine::Counters;
use matip_net::xdp::program::{VerdictCounters, Verdicts};

use super::io_driver::IoDriver;
use super::network::{self, BackendIndexes, BoundListener, Network};
use super::report::{self, Counts, SwitchReport};

/// A frame that the XDP program has redirected reaches its ring within this time, unless it is lost.
const REDIRECT_TIME: Duration = Duration::from_millis(20);

/// One worker's counters, and those of each of its backends.
pub struct Snapshot {
    counters: Counts,
    backends: Vec<Counts>,
}

impl Snapshot {
    pub fn take(counters: &Counters, io: &IoDriver) -> Snapshot {
        let owned = |(name, count): (&str, u64)| (name.to_owned(), count);
        let backends = io.backends.iter().map(|backend| backend.counters().into_iter().map(owned).collect());
        Snapshot { counters: counters.named().map(owned).collect(), backends: backends.collect() }
    }
}

pub struct Layout {
    pub cores: Vec<usize>,
    pub listeners: Vec<report::Listener>,
    interfaces: Vec<ReportedInterface>,
    udp: Vec<BackendIndexes>,
}

struct ReportedInterface {
    /// The interface's report, with its counters still empty.
    blank: report::Interface,
    verdicts: VerdictCounters,
    backends: BackendIndexes,
    /// The highest count of missing frames so far.
    missed: AtomicU64,
}

impl ReportedInterface {
    /// Counts the frames that were redirected but had not reached a ring when the `snapshots` were taken. The kernel
    /// counts only some of the ways to lose a frame. While traffic flows, newer frames hide some of the losses.
    fn missing(&self, verdicts: &Verdicts, snapshots: &[Snapshot]) -> u64 {
        let arrived = |of: &Counts| of["frames_received"] + of["frames_on_backup"] + of["rx_ring_waiting"];
        verdicts.redirected.saturating_sub(counters_of(&self.backends, snapshots).map(arrived).sum())
    }

    fn report(&self, verdicts: Verdicts, snapshots: &[Snapshot]) -> report::Interface {
        let mut counters = sum(counters_of(&self.backends, snapshots));
        let dropped: u64 = ["rx_ring_full", "rx_dropped"].iter().filter_map(|&name| counters.get(name)).sum();
        let missed = self.missing(&verdicts, snapshots).max(dropped);
        counters.insert("frames_missed".into(), self.missed.fetch_max(missed, Relaxed).max(missed));
        report::Interface { verdicts, counters, ..self.blank.clone() }
    }
}

impl Layout {
    pub fn new(config: &Config, network: &Network, cores: &[usize]) -> Layout {
        let listener = |(listener, bound): (&Listener, &BoundListener)| report::Listener {
            name: listener.name.clone(),
            address: bound.address,
            transport: if bound.transport == Transport::Udp { "udp" } else { "tcp" }.into(),
            backend: if bound.interface.is_some() { "xdp" } else { "kernel" }.into(),
            mode: bound.interface.map(|index| network.interfaces[index].attachment.mode()),
        };
        let interface =
            |network::AttachedInterface { attachment, backends, queues, .. }: &network::AttachedInterface| {
                let blank = report::Interface {
                    name: attachment.uplink.name().to_owned(),
                    driver: attachment.driver().to_owned(),
                    mode: attachment.mode(),
                    controls: attachment.controls(),
                    queues: queues.clone(),
                    ..Default::default()
                };
                let verdicts = attachment.program.counters.clone();
                ReportedInterface { blank, verdicts, backends: backends.clone(), missed: 0.into() }
            };
        Layout {
            cores: cores.to_vec(),
            listeners: config.listeners.iter().zip(&network.listeners).map(listener).collect(),
            interfaces: network.interfaces.iter().map(interface).collect(),
            udp: network.udp.clone(),
        }
    }

    /// Builds a report. `take` returns a snapshot of each worker, and is called again if frames seem to be missing.
    pub fn report(&self, take: impl Fn() -> Result<Vec<Snapshot>>) -> Result<SwitchReport> {
        let verdicts = self.interfaces.iter().map(|it| it.verdicts.read()).collect::<Result<Vec<_>>>()?;
        let (interfaces, mut snapshots) = (self.interfaces.iter().zip(verdicts), take()?);
        let misses_more = |(it, verdicts): (&ReportedInterface, _)| {
            it.missing(&verdicts, &snapshots) > it.missed.load(Relaxed)
        };
        if interfaces.clone().any(misses_more) {
            std::thread::sleep(REDIRECT_TIME);
            snapshots = take()?;
        }
        let workers = self.cores.iter().zip(&snapshots);
        Ok(SwitchReport {
            udp: sum(self.udp.iter().flat_map(|backends| counters_of(backends, &snapshots))),
            counters: sum(snapshots.iter().map(|snapshot| &snapshot.counters)),
            workers: workers
                .map(|(&core, it)| report::Worker { core, counters: it.counters.clone() })
                .collect(),
            listeners: self.listeners.clone(),
            interfaces: interfaces.map(|(it, verdicts)| it.report(verdicts, &snapshots)).collect(),
        })
    }
}

fn counters_of<'a>(backends: &'a BackendIndexes, all: &'a [Snapshot]) -> impl Iterator<Item = &'a Counts> {
    backends.iter().zip(all).filter_map(|(index, of)| Some(&of.backends[(*index)?]))
}

fn sum<'a>(parts: impl Iterator<Item = &'a Counts>) -> Counts {
    let mut sum = Counts::new();
    for (name, count) in parts.flatten() {
        *sum.entry(name.clone()).or_default() += count;
    }
    sum
}
