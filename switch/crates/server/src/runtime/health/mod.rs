//! Whether partners can reach the switch. A [`watcher`] follows the interfaces that they come through, and tells the
//! stacks when a bond fails over.

mod sockets;
mod uplink;
mod watcher;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use matip_config::Config;
use matip_net::interfaces::Interface;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use utoipa::ToSchema;

pub use self::watcher::watch;

/// An interface that partners come through.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InterfaceStatus {
    pub interface: String,
    /// Why they cannot now.
    pub fault: Option<String>,
}

/// How badly a switch is off. Less is better. The nodes of a cluster send it to each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Impairment {
    /// Whether it is not ready for that reason.
    pub is_cut_off: bool,
    pub faulty_interfaces: u32,
}

/// Each holds its cause.
enum Fault {
    /// No frame passes, but a switch would start.
    Outage(String),
    /// A switch would not start.
    Refused(String),
    /// Only a new process can serve. This one has given up the privileges to attach and bind.
    NeedsRestart(String),
}

impl Fault {
    fn gone() -> Fault {
        Fault::Refused("it has gone".into())
    }

    fn outage_of(interface: &Interface) -> Option<Fault> {
        interface.outage().map(|cause| Fault::Outage(cause.into()))
    }
}

struct Observation {
    interface: String,
    /// Whether the configuration names it. Otherwise a kernel listener depends on it.
    is_named: bool,
    fault: Option<Fault>,
}

#[derive(Default)]
pub struct Health {
    view: Mutex<View>,
    restart: OnceLock<String>,
    /// From a new configuration, until the watcher has taken them.
    new_partners: Mutex<Option<Vec<IpAddr>>>,
}

#[derive(Default)]
struct View {
    interfaces: BTreeMap<String, State>,
    /// Whether partners can reach a kernel listener by a way that is not watched, such as loopback.
    is_partial: bool,
}

#[derive(Default)]
struct State {
    is_named: bool,
    /// The cause, and the time since which there has been one.
    fault: Option<(String, Instant)>,
}

impl View {
    /// The interfaces that have been unable to serve for at least so long, each with the cause and whether that makes
    /// the switch unready. A kernel listener's does only if no listener is left: a VPN that is down is no reason to
    /// turn the other partners away.
    fn faults(&self, lasting: Duration) -> impl Iterator<Item = (&String, &String, bool)> {
        let is_deaf = !self.is_partial && self.interfaces.values().all(|state| state.fault.is_some());
        self.interfaces.iter().filter_map(move |(name, State { is_named, fault })| {
            let (cause, _) = fault.as_ref().filter(|(_, since)| since.elapsed() >= lasting)?;
            Some((name, cause, *is_named || is_deaf))
        })
    }
}

impl Health {
    pub fn reconfigure(&self, config: &Config) {
        *self.new_partners.lock() = Some(sockets::partners(config));
    }

    /// An interface may be seen for several reasons, and its first fault counts.
    fn update(&self, seen: Vec<Observation>, is_partial: bool) {
        // While a restart would fail, the interfaces that are well go on serving.
        let would_start = !seen.iter().any(|it| matches!(it.fault, Some(Fault::Refused(_))));
        let (mut view, mut now) = (self.view.lock(), BTreeMap::<_, State>::new());
        for Observation { interface, is_named, fault } in seen {
            if let Some(Fault::NeedsRestart(cause)) = fault.as_ref().filter(|_| would_start) {
                self.restart.get_or_init(|| cause.clone());
            }
            let before = view.interfaces.get(&interface).and_then(|state| state.fault.as_ref());
            let since = before.map_or_else(Instant::now, |&(_, since)| since);
            let cause = fault
                .map(|(Fault::Outage(cause) | Fault::Refused(cause) | Fault::NeedsRestart(cause))| cause);
            let state = now.entry(interface).or_default();
            state.is_named |= is_named;
            state.fault = state.fault.take().or(cause.map(|cause| (cause, since)));
        }
        for (interface, State { fault, .. }) in &now {
            match (view.interfaces.get(interface).and_then(|state| state.fault.as_ref()), fault) {
                (before, Some((cause, _))) if before.is_none_or(|(old, _)| old != cause) => {
                    warn!(interface, cause, "an interface cannot serve");
                }
                (Some(_), None) => info!(interface, "an interface serves again"),
                _ => {}
            }
        }
        *view = View { interfaces: now, is_partial };
    }

    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        let status = |(interface, state): (&String, &State)| InterfaceStatus {
            interface: interface.clone(),
            fault: state.fault.as_ref().map(|(cause, _)| cause.clone()),
        };
        self.view.lock().interfaces.iter().map(status).collect()
    }

    /// Fails if an interface that the configuration names cannot serve, or no listener at all can.
    pub fn check(&self) -> Result<()> {
        match self.view.lock().faults(Duration::ZERO).find(|&(_, _, makes_unready)| makes_unready) {
            Some((interface, cause, _)) => bail!("{interface} cannot serve: {cause}"),
            None => Ok(()),
        }
    }

    /// By the faults that have been `lasting` so long.
    pub fn impairment(&self, lasting: Duration) -> Impairment {
        self.view.lock().faults(lasting).fold(Impairment::default(), |sum, (_, _, makes_unready)| {
            Impairment {
                is_cut_off: sum.is_cut_off || makes_unready,
                faulty_interfaces: sum.faulty_interfaces + 1,
            }
        })
    }

    /// Why this process should make way for a new one.
    pub fn reason_to_restart(&self) -> Option<&str> {
        self.restart.get().map(String::as_str)
    }
}
