//! The thread that watches the interfaces and keeps [`Health`] up to date.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use matip_config::Config;
use matip_net::interfaces::{Interfaces, Notifications};
use matip_net::xdp::device::Device;
use tracing::warn;

use super::sockets::WatchedSockets;
use super::uplink::WatchedUplink;
use super::{GONE, Health, InterfaceFault, Observation, outage_of};
use crate::runtime::cores;
use crate::runtime::network::Network;

/// The kernel announces changes of links. Changes of addresses and queues are polled for this often.
const PERIOD: Duration = Duration::from_secs(1);
/// After each check the thread sleeps this many times as long as the check took, in case changes never stop.
const REST: u32 = 3;

struct Watcher {
    uplinks: Vec<WatchedUplink>,
    /// The floating address's interface.
    floating: Option<String>,
    sockets: WatchedSockets,
}

/// Checks the interfaces once, and starts a thread that goes on doing so until the result is dropped.
pub fn watch(config: &Config, network: &Network, busy_cores: &[usize]) -> Result<Arc<Health>> {
    let health = Arc::new(Health::default());
    let watchable = Notifications::subscribe().and_then(|it| Ok((it, Interfaces::read()?)));
    // Uplinks and a floating address would have failed earlier, so only kernel listeners can go unwatched.
    let watchable = watchable.inspect_err(|error| warn!(%error, "cannot watch the interfaces"));
    let Ok((notifications, interfaces)) = watchable else { return Ok(health) };
    let uplinks = network.interfaces.iter().map(|it| WatchedUplink::new(config, it, &interfaces));
    let mut watcher = Watcher {
        uplinks: uplinks.collect::<Result<_>>()?,
        floating: config.floating().map(|floating| floating.interface.clone()),
        sockets: WatchedSockets::new(config, &interfaces),
    };
    health.reconfigure(config);
    watcher.observe(&health, &interfaces);
    let (weak, busy_cores) = (Arc::downgrade(&health), busy_cores.to_vec());
    let follow = move || {
        cores::avoid(&busy_cores);
        watcher.follow(&weak, &notifications);
    };
    std::thread::Builder::new().name("interfaces".into()).spawn(follow).context("cannot start a thread")?;
    Ok(health)
}

impl Watcher {
    fn follow(&mut self, health: &Weak<Health>, notifications: &Notifications) {
        loop {
            notifications.wait(PERIOD);
            let (Some(health), start) = (health.upgrade(), Instant::now()) else { return };
            match Interfaces::read() {
                Ok(interfaces) => self.observe(&health, &interfaces),
                Err(error) => warn!(%error, "cannot list the interfaces"),
            }
            std::thread::sleep((start.elapsed() * REST).min(PERIOD));
        }
    }

    fn observe(&mut self, health: &Health, interfaces: &Interfaces) {
        let mut seen: Vec<_> = self.uplinks.iter_mut().flat_map(|it| it.observe(interfaces)).collect();
        seen.extend(self.floating.iter().map(|name| {
            let interface = Device::find(name).ok().and_then(|device| interfaces.get(device.index));
            let fault = interface.map_or(Some(InterfaceFault::Refused(GONE.into())), outage_of);
            Observation { interface: name.clone(), is_named: true, fault }
        }));
        if let Some(partners) = health.new_partners.lock().take() {
            self.sockets.set_partners(partners);
        }
        seen.extend(self.sockets.observe(interfaces));
        health.update(seen, self.sockets.is_partial());
    }
}
