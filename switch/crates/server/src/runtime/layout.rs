//! Which listeners, interfaces and cores a switch has. With a snapshot of each worker, it makes a [`Report`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use matip_config::Config;
use matip_net::xdp::program::{VerdictCounters, Verdicts};

use super::network::Network;
use super::report::{Counts, SwitchReport};
use super::worker::Snapshot;
use super::{network, report};

/// A frame that the program has redirected is in its ring within this time, if it ever is.
const REDIRECT_TIME: Duration = Duration::from_millis(20);

/// By worker: the index of one of its backends, if it has that one.
type Backends = Vec<Option<usize>>;

pub struct Layout {
    pub cores: Vec<usize>,
    pub listeners: Vec<report::Listener>,
    interfaces: Vec<Interface>,
    datagrams: Vec<Backends>,
}

struct Interface {
    /// With no counts yet.
    blank: report::Interface,
    scoreboard: VerdictCounters,
    backends: Backends,
    /// The most frames that have been found missing.
    missed: AtomicU64,
}

impl Interface {
    /// Frames that were redirected, and by the time of the `snapshots` had not come. The kernel counts only some of
    /// the ways to lose one. Later frames that have come hide as many, until the traffic pauses.
    fn missing(&self, verdicts: &Verdicts, snapshots: &[Snapshot]) -> u64 {
        let come =
            |tally: &Counts| tally["frames_received"] + tally["frames_on_backup"] + tally["rx_ring_waiting"];
        verdicts.redirected.saturating_sub(tallies(&self.backends, snapshots).map(come).sum())
    }

    fn report(&self, verdicts: Verdicts, snapshots: &[Snapshot]) -> report::Interface {
        let mut counters = report::sum(tallies(&self.backends, snapshots));
        let dropped: u64 = ["rx_ring_full", "rx_dropped"].iter().filter_map(|&name| counters.get(name)).sum();
        let missed = self.missing(&verdicts, snapshots).max(dropped);
        counters.insert("frames_missed", self.missed.fetch_max(missed, Relaxed).max(missed));
        report::Interface { verdicts, counters, ..self.blank.clone() }
    }
}

impl Layout {
    pub fn new(config: &Config, network: &Network, cores: &[usize]) -> Layout {
        let listeners = config.listeners.iter().zip(&network.listeners).enumerate().map(
            |(index, (listener, &(address, interface)))| report::Listener {
                name: listener.name.clone(),
                address,
                transport: if network.datagrams_of(index).is_some() { "udp" } else { "tcp" },
                backend: if interface.is_some() { "xdp" } else { "kernel" },
                mode: interface.map(|index| network.interfaces[index].attachment.mode()),
            },
        );
        let interface = |network::Interface { attachment, backends, queues, .. }: &network::Interface| {
            let blank = report::Interface {
                name: attachment.uplink.name().to_owned(),
                driver: attachment.driver().to_owned(),
                mode: attachment.mode(),
                controls: attachment.controls(),
                queues: queues.clone(),
                verdicts: Default::default(),
                counters: Counts::new(),
            };
            let scoreboard = attachment.program.counters.clone();
            Interface { blank, scoreboard, backends: backends.clone(), missed: 0.into() }
        };
        Layout {
            cores: cores.to_vec(),
            listeners: listeners.collect(),
            interfaces: network.interfaces.iter().map(interface).collect(),
            datagrams: network.datagrams.iter().map(|datagrams| datagrams.backends.clone()).collect(),
        }
    }

    /// `take` gives a snapshot of each worker.
    pub fn report(&self, take: impl Fn() -> Result<Vec<Snapshot>>) -> Result<SwitchReport> {
        let verdicts = self.interfaces.iter().map(|it| it.scoreboard.read()).collect::<Result<Vec<_>>>()?;
        let (interfaces, mut snapshots) = (self.interfaces.iter().zip(verdicts), take()?);
        if interfaces
            .clone()
            .any(|(it, verdicts)| it.missing(&verdicts, &snapshots) > it.missed.load(Relaxed))
        {
            std::thread::sleep(REDIRECT_TIME);
            snapshots = take()?;
        }
        let snapshots = &snapshots[..];
        let worker = |(&core, snapshot): (_, &Snapshot)| report::Worker {
            core,
            counters: snapshot.counters.named().collect(),
        };
        let workers: Vec<_> = self.cores.iter().zip(snapshots).map(worker).collect();
        Ok(SwitchReport {
            udp: report::sum(self.datagrams.iter().flat_map(|backends| tallies(backends, snapshots))),
            counters: report::sum(workers.iter().map(|worker| &worker.counters)),
            workers,
            listeners: self.listeners.clone(),
            interfaces: interfaces.map(|(it, verdicts)| it.report(verdicts, snapshots)).collect(),
        })
    }
}

fn tallies<'a>(backends: &'a Backends, snapshots: &'a [Snapshot]) -> impl Iterator<Item = &'a Counts> {
    backends.iter().zip(snapshots).filter_map(|(index, of)| Some(&of.backends[(*index)?]))
}
