//! Whether the switch can be reached. A thread follows the interfaces that it depends on, and tells the stacks when
//! a bond fails over.

mod sockets;
mod uplink;

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use utoipa::ToSchema;

use self::sockets::WatchedSockets;
use self::uplink::{Change, WatchedUplink};
use super::cores;
use super::network::Network;
use crate::config::Config;
use crate::lock::Mutex;
use crate::net::interfaces::{Interfaces, Notifications};
use crate::net::xdp::device::Device;

/// The kernel announces changes of links. Those of addresses and queues are looked for this often.
const PERIOD: Duration = Duration::from_secs(1);
/// After a look the thread rests this many times as long as that took, in case changes never stop.
const REST: u32 = 3;

/// An interface that partners come through.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InterfaceStatus {
    pub interface: String,
    /// Why they cannot now.
    pub fault: Option<String>,
}

#[derive(Default)]
pub struct Health {
    states: Mutex<Vec<State>>,
    /// Whether partners can reach a kernel listener by a way that is not watched, such as loopback.
    has_unwatched_listener: bool,
    restart: OnceLock<String>,
}

struct State {
    interface: String,
    /// Whether the configuration names it. Otherwise a kernel listener depended on it at start-up.
    is_named: bool,
    /// With the time since which there has been one.
    fault: Option<(String, Instant)>,
}

struct Watched {
    uplinks: Vec<WatchedUplink>,
    /// The floating address's interface.
    floating: Option<String>,
    sockets: WatchedSockets,
}

impl Health {
    /// Looks once, and goes on doing so for as long as the result lives.
    pub fn watch(config: &Config, network: &Network, busy_cores: &[usize]) -> Result<Arc<Health>> {
        let (notifications, interfaces) =
            match Notifications::subscribe().and_then(|it| Ok((it, Interfaces::read()?))) {
                Ok(both) => both,
                // Uplinks and a floating address have needed the same already, so only kernel listeners are left.
                Err(error) => {
                    warn!(%error, "cannot watch the interfaces");
                    return Ok(Arc::default());
                }
            };
        let uplinks =
            network.interfaces.iter().map(|interface| WatchedUplink::new(config, interface, &interfaces));
        let mut watched = Watched {
            uplinks: uplinks.collect::<Result<_>>()?,
            floating: config.floating().map(|floating| floating.interface.clone()),
            sockets: WatchedSockets::new(config, &interfaces),
        };
        let health =
            Arc::new(Health { has_unwatched_listener: watched.sockets.is_partial, ..Health::default() });
        health.look(&mut watched, &interfaces);
        if !health.states.lock().is_empty() {
            let (weak, busy_cores) = (Arc::downgrade(&health), busy_cores.to_vec());
            let follow = move || {
                cores::avoid(&busy_cores);
                follow(&weak, watched, &notifications);
            };
            std::thread::Builder::new()
                .name("interfaces".into())
                .spawn(follow)
                .context("cannot start a thread")?;
        }
        Ok(health)
    }

    fn look(&self, watched: &mut Watched, interfaces: &Interfaces) {
        let mut faults = Vec::new();
        for (name, change) in watched.uplinks.iter_mut().flat_map(|uplink| uplink.look(interfaces)) {
            if let Some(Change::NeedsRestart(cause)) = &change {
                self.restart.get_or_init(|| cause.clone());
            }
            faults.push((
                name,
                true,
                change.map(|(Change::Fault(cause) | Change::NeedsRestart(cause))| cause),
            ));
        }
        if let Some(name) = &watched.floating {
            let interface = Device::find(name).ok().and_then(|device| interfaces.get(device.index));
            faults.push((
                name.clone(),
                true,
                interface.map_or(Some(GONE), |it| it.outage()).map(str::to_owned),
            ));
        }
        faults.extend(watched.sockets.look(interfaces).map(|(name, fault)| (name, false, fault)));
        // An interface may be watched for several reasons, and its first fault counts.
        faults.sort_by_key(|(name, _, fault)| (name.clone(), fault.is_none()));
        for reasons in faults.chunk_by(|one, next| one.0 == next.0) {
            let (name, _, fault) = &reasons[0];
            self.note(name, reasons.iter().any(|&(_, is_named, _)| is_named), fault.as_deref());
        }
    }

    fn note(&self, interface: &str, is_named: bool, fault: Option<&str>) {
        let mut states = self.states.lock();
        let place = states.iter().position(|state| state.interface == interface).unwrap_or_else(|| {
            states.push(State { interface: interface.to_owned(), is_named, fault: None });
            states.len() - 1
        });
        let before = states[place].fault.take();
        let since = before.as_ref().map_or_else(Instant::now, |&(_, since)| since);
        states[place].fault = fault.map(|cause| (cause.to_owned(), since));
        drop(states);
        match (before, fault) {
            (Some((old, _)), Some(cause)) if old == cause => {}
            (_, Some(cause)) => warn!(interface, cause, "an interface cannot serve"),
            (Some(_), None) => info!(interface, "an interface serves again"),
            (None, None) => {}
        }
    }

    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        let status = |State { interface, fault, .. }: &State| InterfaceStatus {
            interface: interface.clone(),
            fault: fault.as_ref().map(|(cause, _)| cause.clone()),
        };
        self.states.lock().iter().map(status).collect()
    }

    /// Fails if an interface that the configuration names cannot serve, or no listener at all can. A VPN that is down
    /// is no reason to turn the other partners away.
    pub fn check(&self) -> Result<()> {
        let states = self.states.lock();
        let is_deaf = !self.has_unwatched_listener && states.iter().all(|state| state.fault.is_some());
        for State { interface, fault, .. } in states.iter().filter(|state| state.is_named || is_deaf) {
            if let Some((cause, _)) = fault {
                bail!("{interface} cannot serve: {cause}");
            }
        }
        Ok(())
    }

    /// An interface that has been unable to serve for at least so long.
    pub fn failed_for(&self, time: Duration) -> Option<String> {
        let has_failed =
            |state: &&State| state.fault.as_ref().is_some_and(|(_, since)| since.elapsed() >= time);
        self.states.lock().iter().find(has_failed).map(|state| state.interface.clone())
    }

    /// Why only a new process can serve again. This one has given up the privileges to attach and bind.
    pub fn reason_to_restart(&self) -> Option<&str> {
        self.restart.get().map(String::as_str)
    }
}

const GONE: &str = "it has gone";

fn follow(health: &Weak<Health>, mut watched: Watched, notifications: &Notifications) {
    loop {
        notifications.wait(PERIOD);
        let (Some(health), start) = (health.upgrade(), Instant::now()) else { return };
        match Interfaces::read() {
            Ok(interfaces) => health.look(&mut watched, &interfaces),
            Err(error) => warn!(%error, "cannot list the interfaces"),
        }
        std::thread::sleep((start.elapsed() * REST).min(PERIOD));
    }
}
