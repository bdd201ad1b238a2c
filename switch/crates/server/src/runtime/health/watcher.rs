//! The thread that looks at the interfaces, and keeps [`Health`] up to date.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use matip_config::Config;
use matip_net::interfaces::{Interfaces, Notifications};
use matip_net::xdp::device::Device;
use tracing::warn;

use super::sockets::WatchedSockets;
use super::uplink::WatchedUplink;
use super::{Fault, Health, Observation};
use crate::runtime::cores;
use crate::runtime::network::Network;

/// The kernel announces changes of links. Those of addresses and queues are looked for this often.
const PERIOD: Duration = Duration::from_secs(1);
/// After a look the thread rests this many times as long as that took, in case changes never stop.
const REST: u32 = 3;

struct Watcher {
    uplinks: Vec<WatchedUplink>,
    /// The floating address's interface.
    floating: Option<String>,
    sockets: WatchedSockets,
}

/// Looks once, and goes on doing so for as long as the result lives.
pub fn watch(config: &Config, network: &Network, busy_cores: &[usize]) -> Result<Arc<Health>> {
    let health = Arc::new(Health::default());
    let (notifications, interfaces) =
        match Notifications::subscribe().and_then(|it| Ok((it, Interfaces::read()?))) {
            Ok(both) => both,
            // Uplinks and a floating address have needed the same already, so only kernel listeners are left.
            Err(error) => {
                warn!(%error, "cannot watch the interfaces");
                return Ok(health);
            }
        };
    let uplinks =
        network.interfaces.iter().map(|interface| WatchedUplink::new(config, interface, &interfaces));
    let mut watcher = Watcher {
        uplinks: uplinks.collect::<Result<_>>()?,
        floating: config.floating().map(|floating| floating.interface.clone()),
        sockets: WatchedSockets::new(config, &interfaces),
    };
    health.reconfigure(config);
    watcher.look(&health, &interfaces);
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
                Ok(interfaces) => self.look(&health, &interfaces),
                Err(error) => warn!(%error, "cannot list the interfaces"),
            }
            std::thread::sleep((start.elapsed() * REST).min(PERIOD));
        }
    }

    fn look(&mut self, health: &Health, interfaces: &Interfaces) {
        let mut seen: Vec<_> = self.uplinks.iter_mut().flat_map(|uplink| uplink.look(interfaces)).collect();
        seen.extend(self.floating.iter().map(|name| {
            let interface = Device::find(name).ok().and_then(|device| interfaces.get(device.index));
            let fault = interface.map_or(Some(Fault::gone()), Fault::outage_of);
            Observation { interface: name.clone(), is_named: true, fault }
        }));
        if let Some(partners) = health.new_partners.lock().take() {
            self.sockets.set_partners(partners);
        }
        seen.extend(self.sockets.look(interfaces));
        health.update(seen, self.sockets.is_partial());
    }
}
