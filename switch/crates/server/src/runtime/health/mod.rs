//! Tracks whether partners can reach the switch. A [`watcher`] thread follows the interfaces that they come through,
//! and tells the TCP stacks when a bond fails over.

mod sockets;
mod uplink;
mod watcher;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use matip_config::Config;
use matip_net::interfaces::Interface;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use utoipa::ToSchema;

use self::InterfaceFault::{NeedsRestart, Outage, Refused};
pub use self::watcher::watch;

const GONE: &str = "it has gone";

/// An interface that partners come through.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InterfaceStatus {
    pub interface: String,
    /// Why partners cannot come through it now.
    pub fault: Option<String>,
}

/// How badly faulty interfaces impair a switch. Less is better. The nodes of a cluster send it to each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Impairment {
    /// Whether the faults make the switch unready.
    pub is_cut_off: bool,
    pub faulty_interfaces: u32,
}

/// Why an interface cannot serve. Each variant holds the cause in words.
enum InterfaceFault {
    /// No frame passes, but a switch would start.
    Outage(String),
    /// A switch would refuse to start.
    Refused(String),
    /// Only a new process can serve, since this one has dropped the privileges to attach and bind.
    NeedsRestart(String),
}

fn outage_of(interface: &Interface) -> Option<InterfaceFault> {
    interface.outage().map(|cause| Outage(cause.into()))
}

struct Observation {
    interface: String,
    /// Whether the configuration names the interface. Otherwise a kernel listener depends on it.
    is_named: bool,
    fault: Option<InterfaceFault>,
}

#[derive(Default)]
pub struct Health {
    state: Mutex<HealthState>,
    restart: OnceLock<String>,
    /// The partners' addresses from a new configuration, until the watcher takes them.
    new_partners: Mutex<Option<Vec<IpAddr>>>,
}

#[derive(Default)]
struct HealthState {
    interfaces: BTreeMap<String, InterfaceState>,
    /// Whether partners can reach a kernel listener by a path that is not watched, such as loopback.
    is_partial: bool,
}

#[derive(Default)]
struct InterfaceState {
    is_named: bool,
    /// The cause of the current fault, and since when the interface has been faulty.
    fault: Option<(String, Instant)>,
}

impl HealthState {
    /// Lists the interfaces that have been faulty for at least `lasting`, each with the cause and whether it makes the
    /// switch unready. A kernel listener's interface does so only if no listener is left: a VPN that is down is no
    /// reason to turn the other partners away.
    fn faults(&self, lasting: Duration) -> impl Iterator<Item = (&String, &String, bool)> {
        let is_unreachable = !self.is_partial && self.interfaces.values().all(|state| state.fault.is_some());
        self.interfaces.iter().filter_map(move |(name, InterfaceState { is_named, fault })| {
            let (cause, _) = fault.as_ref().filter(|(_, since)| since.elapsed() >= lasting)?;
            Some((name, cause, *is_named || is_unreachable))
        })
    }
}

impl Health {
    pub fn reconfigure(&self, config: &Config) {
        *self.new_partners.lock() = Some(sockets::partners(config));
    }

    /// Replaces the state with what the watcher has `seen`. Of several faults of one interface, the first counts.
    fn update(&self, seen: Vec<Observation>, is_partial: bool) {
        // No restart is requested while it would fail, so that the healthy interfaces go on serving.
        let would_start = !seen.iter().any(|it| matches!(it.fault, Some(Refused(_))));
        let (mut state, mut now) = (self.state.lock(), BTreeMap::<_, InterfaceState>::new());
        for Observation { interface, is_named, fault } in seen {
            if let Some(NeedsRestart(cause)) = fault.as_ref().filter(|_| would_start) {
                self.restart.get_or_init(|| cause.clone());
            }
            let before = state.interfaces.get(&interface).and_then(|state| state.fault.as_ref());
            let since = before.map_or_else(Instant::now, |&(_, since)| since);
            let cause = fault.map(|(Outage(cause) | Refused(cause) | NeedsRestart(cause))| cause);
            let state = now.entry(interface).or_default();
            state.is_named |= is_named;
            state.fault = state.fault.take().or(cause.map(|cause| (cause, since)));
        }
        for (interface, InterfaceState { fault, .. }) in &now {
            match (state.interfaces.get(interface).and_then(|state| state.fault.as_ref()), fault) {
                (before, Some((cause, _))) if before.is_none_or(|(old, _)| old != cause) => {
                    warn!(interface, cause, "an interface cannot serve");
                }
                (Some(_), None) => info!(interface, "an interface serves again"),
                _ => {}
            }
        }
        *state = HealthState { interfaces: now, is_partial };
    }

    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        let status = |(interface, state): (&String, &InterfaceState)| InterfaceStatus {
            interface: interface.clone(),
            fault: state.fault.as_ref().map(|(cause, _)| cause.clone()),
        };
        self.state.lock().interfaces.iter().map(status).collect()
    }

    /// Fails if an interface that the configuration names cannot serve, or no listener at all can.
    pub fn check(&self) -> Result<()> {
        for (interface, cause, makes_unready) in self.state.lock().faults(Duration::ZERO) {
            ensure!(!makes_unready, "{interface} cannot serve: {cause}");
        }
        Ok(())
    }

    /// Sums up the faults that have lasted for at least `lasting`.
    pub fn impairment(&self, lasting: Duration) -> Impairment {
        let unready = Vec::from_iter(self.state.lock().faults(lasting).map(|(.., unready)| unready));
        Impairment { is_cut_off: unready.contains(&true), faulty_interfaces: unready.len() as u32 }
    }

    /// Why this process should exit and be restarted, if it should.
    pub fn reason_to_restart(&self) -> Option<&str> {
        self.restart.get().map(String::as_str)
    }
}
