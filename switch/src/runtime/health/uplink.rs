//! Compares an uplink with what it was when the program was attached.

use std::sync::Arc;

use anyhow::Result;

use super::GONE;
use crate::config::{Config, Floating, Listener};
use crate::net::interfaces::{Interface, Interfaces, Tag};
use crate::net::xdp::device::Device;
use crate::net::xdp::exchange::Exchange;
use crate::net::xdp::program::Attached;
use crate::net::xdp::uplink::Uplink;
use crate::runtime::{network, uplinks};

pub enum Change {
    /// It may pass, and a restart would not help.
    Fault(String),
    NeedsRestart(String),
}

pub struct WatchedUplink {
    uplink: Uplink,
    /// By device. None once it has left this namespace, which unbinds its sockets even if it returns.
    held: Vec<Option<Held>>,
    exchange: Arc<Exchange>,
    serves_every_queue: bool,
    listeners: Vec<Listener>,
    floating: Option<Floating>,
}

#[derive(Clone, Copy)]
struct Held {
    how: Attached,
    carrier_changes: u32,
}

impl WatchedUplink {
    pub fn new(
        config: &Config,
        network::Interface { attachment, exchange, .. }: &network::Interface,
        interfaces: &Interfaces,
    ) -> Result<WatchedUplink> {
        let uplink = attachment.uplink.clone();
        let held = |(device, &how): (&Device, _)| {
            Some(Held { how, carrier_changes: interfaces.get(device.index)?.carrier_changes })
        };
        Ok(WatchedUplink {
            held: uplink.devices.iter().zip(&attachment.attached).map(held).collect(),
            exchange: exchange.clone(),
            serves_every_queue: uplinks::settings(config, &uplink)?.queues.is_none(),
            listeners: config.listeners.clone(),
            floating: config.floating().cloned(),
            uplink,
        })
    }

    /// What is amiss with each of its named interfaces.
    pub fn look(&mut self, interfaces: &Interfaces) -> Vec<(String, Option<Change>)> {
        self.exchange.set_active_devices(self.uplink.active(interfaces));
        for (held, device) in self.held.iter_mut().zip(&self.uplink.devices) {
            held.take_if(|_| interfaces.get(device.index).is_none());
        }
        let change = |named: &(Interface, _)| (named.0.name.clone(), self.change(named, interfaces));
        self.uplink.named.iter().map(change).collect()
    }

    /// A restart is asked for only once it would succeed. Until then the other interfaces go on serving.
    fn change(&self, (before, tags): &(Interface, Vec<Tag>), interfaces: &Interfaces) -> Option<Change> {
        let name = &before.name;
        let now = match Uplink::of(interfaces, name) {
            Ok(now) => now,
            Err(_) if interfaces.named(name).is_none() => return Some(Change::Fault(GONE.into())),
            Err(error) => return Some(Change::Fault(format!("{error:#}"))),
        };
        let (interface, new_tags) = &now.named[0];
        if interface.is_up {
            if let Err(refusal) = uplinks::check(&self.listeners, self.floating.as_ref(), interfaces, &now) {
                return Some(Change::Fault(refusal.to_string()));
            }
            let cause =
                if let Some(cause) = now.devices.iter().find_map(|it| self.device_change(it, interfaces)) {
                    Some(cause)
                } else if now.base.index != self.uplink.base.index || new_tags != tags {
                    Some(format!("{name} has been made anew"))
                } else {
                    ((interface.mtu, now.base.mtu) != (before.mtu, self.uplink.base.mtu))
                        .then(|| format!("the MTU of {name} has changed"))
                };
            if let Some(cause) = cause {
                return Some(Change::NeedsRestart(cause));
            }
        }
        let is_idle = (now.active(interfaces) == 0).then_some("none of its NICs is active");
        interface.outage().or(is_idle).map(|cause| Change::Fault(cause.into()))
    }

    fn device_change(&self, device: &Device, interfaces: &Interfaces) -> Option<String> {
        let (name, now) = (&device.name, interfaces.get(device.index)?);
        let mut known = self.uplink.devices.iter().zip(&self.held);
        let Some((before, Some(held))) = known.find(|(before, _)| before.index == device.index) else {
            return Some(format!("{name} is new, or was removed and has come back"));
        };
        let has_forgotten = held.how == Attached::Native
            && device.quirks().forgets_program
            && now.carrier_changes != held.carrier_changes;
        if now.program.is_none() || has_forgotten {
            return Some(format!("{name} has lost the XDP program"));
        }
        (self.serves_every_queue && device.queues > before.queues)
            .then(|| format!("{name} has more queues than before"))
    }
}
