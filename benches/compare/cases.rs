//! The subjects and workloads of the comparison.

use std::fmt;

use clap::ValueEnum;
use matip_lab::bench::reflect::Reflector;
use matip_lab::bench::site::{Location, SocketKind};
use matip_lab::bench::switch::{LocalSwitch, SwitchSettings};
use matip_lab::bench::workload::{Preset, Workload};
use matip_lab::bench::{RunConfig, Subject};

use crate::nats::Nats;
use crate::replicated::Replicated;

/// The binary under test.
pub const MATIP: &str = env!("CARGO_BIN_EXE_matip-under-bench");

/// One measurement of the comparison.
pub type Entry = (Case, SubjectName);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SubjectName {
    Xdp,
    Kernel,
    XdpBatap,
    XdpSync,
    KernelSync,
    XdpCluster,
    Nats,
    Jetstream,
    JetstreamCluster,
    Reflector,
}

pub fn switch(backend: SocketKind, batap: bool, sync: bool) -> LocalSwitch {
    LocalSwitch { program: MATIP.into(), settings: SwitchSettings { backend, batap, sync } }
}

impl SubjectName {
    pub fn subject(self) -> Box<dyn Subject> {
        let local = |backend, batap, sync| Box::new(switch(backend, batap, sync));
        match self {
            SubjectName::Xdp => local(SocketKind::Xdp, false, false),
            SubjectName::Kernel => local(SocketKind::Kernel, false, false),
            SubjectName::XdpBatap => local(SocketKind::Xdp, true, false),
            SubjectName::XdpSync => local(SocketKind::Xdp, true, true),
            SubjectName::KernelSync => local(SocketKind::Kernel, true, true),
            SubjectName::XdpCluster => Box::new(Replicated(*local(SocketKind::Xdp, true, true))),
            SubjectName::Nats => Box::new(Nats { replicas: 0 }),
            SubjectName::Jetstream => Box::new(Nats { replicas: 1 }),
            SubjectName::JetstreamCluster => Box::new(Nats { replicas: 3 }),
            SubjectName::Reflector => Box::new(Reflector),
        }
    }

    pub fn is_nats(self) -> bool {
        matches!(self, SubjectName::Nats | SubjectName::Jetstream | SubjectName::JetstreamCluster)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    Hub,
    Chatty,
    Windowed,
    Bulk,
    Stored,
    Replicated,
    Crowd,
    Offloads,
    Sockets,
    Latency,
}

impl Case {
    pub fn subjects(self) -> &'static [SubjectName] {
        use SubjectName::{Jetstream, JetstreamCluster, Kernel, KernelSync, Nats, Reflector};
        use SubjectName::{Xdp, XdpBatap, XdpCluster, XdpSync};
        match self {
            Case::Hub => &[XdpSync, KernelSync, Jetstream],
            Case::Chatty => &[Xdp, Kernel, Nats, Reflector],
            Case::Windowed | Case::Bulk | Case::Offloads => &[Xdp, Kernel, Nats],
            Case::Stored => &[XdpBatap, XdpSync, Jetstream],
            Case::Replicated => &[XdpSync, XdpCluster, JetstreamCluster],
            Case::Crowd => &[Xdp],
            Case::Sockets | Case::Latency => &[Xdp, Kernel],
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Case::Hub => "200 links, mixed sizes and fan-out, every message stored",
            Case::Chatty => "256 sessions, 1 message in flight each",
            Case::Windowed => "256 sessions, 10 each",
            Case::Bulk => "16 sessions, 256 each",
            Case::Stored => "windowed, every message acknowledged",
            Case::Replicated => "stored, on one node or on a majority of three",
            Case::Crowd => "10,000 sessions, 1 each, 100,000 routes",
            Case::Offloads => "bulk, generator on kernel sockets, offloads on",
            Case::Sockets => "chatty, generator on kernel sockets",
            Case::Latency => "chatty, open loop at half of kernel's top rate",
        }
    }

    /// The `workload` field of this case's JSON rows. `stored` is `windowed` traffic on subjects that store it.
    pub fn label(self) -> String {
        if self == Case::Stored { Case::Windowed } else { self }.to_string()
    }

    /// The caller adds the rate of [`Case::Latency`].
    pub fn config(self, base: &RunConfig) -> RunConfig {
        let workload = match self {
            Case::Hub => Preset::Hub.into(),
            Case::Chatty | Case::Sockets | Case::Latency => Preset::Chatty.into(),
            Case::Windowed | Case::Stored | Case::Replicated => Preset::Windowed.into(),
            Case::Bulk | Case::Offloads => Preset::Bulk.into(),
            Case::Crowd => Workload { sessions: 10_000, routes: 100_000, ..Preset::Chatty.into() },
        };
        let on_kernel = matches!(self, Case::Offloads | Case::Sockets);
        let generator = if on_kernel { SocketKind::Kernel } else { SocketKind::Xdp };
        let location = Location::Bed { offloads: self == Case::Offloads };
        RunConfig { workload, location, generator, ..base.clone() }
    }
}

fn write_name(value: &impl ValueEnum, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    formatter.pad(value.to_possible_value().expect("no value is hidden").get_name())
}

impl fmt::Display for SubjectName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, formatter)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, formatter)
    }
}
