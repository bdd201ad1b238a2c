//! Which listeners, interfaces and cores a switch has. With a snapshot of each worker, it makes a [`Report`].

use anyhow::Result;

use super::network::{self, Network};
use super::report::{self, Counts, Report};
use super::worker::Snapshot;
use crate::config::Config;
use crate::net::xdp::program::Scoreboard;

/// By worker: the index of one of its backends, if it has that one.
type Backends = Vec<Option<usize>>;

pub struct Layout {
    pub cores: Vec<usize>,
    pub listeners: Vec<report::Listener>,
    /// Each with no counts yet.
    interfaces: Vec<(report::Interface, Scoreboard, Backends)>,
    datagrams: Vec<Backends>,
}

impl Layout {
    pub fn new(config: &Config, network: &Network, cores: &[usize]) -> Layout {
        let listeners = config.listeners.iter().zip(&network.listeners).enumerate().map(
            |(index, (listener, &(address, interface)))| report::Listener {
                name: listener.name.clone(),
                address,
                transport: if network.datagrams_of(index).is_some() { "udp" } else { "tcp" },
                backend: if interface.is_some() { "xdp" } else { "kernel" },
                mode: interface.map(|index| network.interfaces[index].nic.mode()),
            },
        );
        let interface = |network::Interface { nic, backends, queues, .. }: &network::Interface| {
            let blank = report::Interface {
                name: nic.device.name.clone(),
                driver: nic.device.driver.clone(),
                mode: nic.mode(),
                controls: nic.controls.clone(),
                queues: queues.clone(),
                verdicts: Default::default(),
                counters: Counts::new(),
            };
            (blank, nic.program.scoreboard.clone(), backends.clone())
        };
        Layout {
            cores: cores.to_vec(),
            listeners: listeners.collect(),
            interfaces: network.interfaces.iter().map(interface).collect(),
            datagrams: network.datagrams.iter().map(|datagrams| datagrams.backends.clone()).collect(),
        }
    }

    pub fn report(&self, snapshots: &[Snapshot]) -> Result<Report> {
        let worker = |(&core, snapshot): (_, &Snapshot)| report::Worker {
            core,
            counters: snapshot.counters.named().collect(),
        };
        let workers: Vec<_> = self.cores.iter().zip(snapshots).map(worker).collect();
        let interface = |(blank, scoreboard, backends): &(report::Interface, Scoreboard, Backends)| {
            let (verdicts, counters) = (scoreboard.read()?, report::sum(tallies(backends, snapshots)));
            Ok(report::Interface { verdicts, counters, ..blank.clone() })
        };
        Ok(Report {
            udp: report::sum(self.datagrams.iter().flat_map(|backends| tallies(backends, snapshots))),
            counters: report::sum(workers.iter().map(|worker| &worker.counters)),
            workers,
            listeners: self.listeners.clone(),
            interfaces: self.interfaces.iter().map(interface).collect::<Result<_>>()?,
        })
    }
}

fn tallies<'a>(backends: &'a Backends, snapshots: &'a [Snapshot]) -> impl Iterator<Item = &'a Counts> {
    backends.iter().zip(snapshots).filter_map(|(index, of)| Some(&of.backends[(*index)?]))
}
