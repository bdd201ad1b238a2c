//! Detects faults of an uplink, by comparing it with its state when the XDP program was attached.

use std::sync::Arc;

use anyhow::Result;
use matip_config::{Config, Floating, Listener};
use matip_net::interfaces::{Interface, Interfaces, VlanTag};
use matip_net::xdp::device::Device;
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::program::AttachMode;
use matip_net::xdp::uplink::Uplink;

use super::{InterfaceFault, Observation};
use crate::runtime::{network, uplinks};

pub struct WatchedUplink {
    uplink: Uplink,
    /// Indexed by device. `None` once a device has left this namespace, which unbinds its sockets even if it returns.
    attached: Vec<Option<AttachedDevice>>,
    handoff: Arc<FlowHandoff>,
    serves_every_queue: bool,
    listeners: Vec<Listener>,
    floating: Option<Floating>,
}

#[derive(Clone, Copy)]
struct AttachedDevice {
    mode: AttachMode,
    carrier_changes: u32,
}

impl WatchedUplink {
    pub fn new(
        config: &Config,
        network::Interface { attachment, handoff, .. }: &network::Interface,
        interfaces: &Interfaces,
    ) -> Result<WatchedUplink> {
        let uplink = attachment.uplink.clone();
        let attached = |(device, &mode): (&Device, _)| {
            Some(AttachedDevice { mode, carrier_changes: interfaces.get(device.index)?.carrier_changes })
        };
        Ok(WatchedUplink {
            attached: uplink.devices.iter().zip(&attachment.attached).map(attached).collect(),
            handoff: handoff.clone(),
            serves_every_queue: uplinks::settings(config, &uplink)?.queues.is_none(),
            listeners: config.listeners.clone(),
            floating: config.floating().cloned(),
            uplink,
        })
    }

    /// Checks each of the uplink's named interfaces for a fault.
    pub fn observe(&mut self, interfaces: &Interfaces) -> Vec<Observation> {
        self.handoff.set_active_devices(self.uplink.active(interfaces));
        for (attached, device) in self.attached.iter_mut().zip(&self.uplink.devices) {
            attached.take_if(|_| interfaces.get(device.index).is_none());
        }
        let observation = |named: &(Interface, _)| Observation {
            interface: named.0.name.clone(),
            is_named: true,
            fault: self.fault(named, interfaces),
        };
        self.uplink.named.iter().map(observation).collect()
    }

    fn fault(
        &self,
        (before, tags): &(Interface, Vec<VlanTag>),
        interfaces: &Interfaces,
    ) -> Option<InterfaceFault> {
        let name = &before.name;
        let now = match Uplink::of(interfaces, name) {
            Ok(now) => now,
            Err(_) if interfaces.named(name).is_none() => return Some(InterfaceFault::gone()),
            Err(error) => return Some(InterfaceFault::Refused(format!("{error:#}"))),
        };
        let (interface, new_tags) = &now.named[0];
        if let Err(refusal) = uplinks::check(&self.listeners, self.floating.as_ref(), interfaces, &now) {
            return Some(InterfaceFault::Refused(refusal.to_string()));
        }
        let is_recreated = now.base.index != self.uplink.base.index || new_tags != tags;
        let has_new_mtu = (interface.mtu, now.base.mtu) != (before.mtu, self.uplink.base.mtu);
        let change = (now.devices.iter().find_map(|device| self.device_change(device, interfaces)))
            .or_else(|| is_recreated.then(|| format!("{name} has been recreated")))
            .or_else(|| has_new_mtu.then(|| format!("the MTU of {name} has changed")));
        // A changed interface causes no restart while it is down, since it may still be being set up.
        let restart = change.filter(|_| interface.is_up).map(InterfaceFault::NeedsRestart);
        let idle = || {
            (now.active(interfaces) == 0).then(|| InterfaceFault::Outage("none of its NICs is active".into()))
        };
        restart.or_else(|| InterfaceFault::outage_of(interface)).or_else(idle)
    }

    fn device_change(&self, device: &Device, interfaces: &Interfaces) -> Option<String> {
        let (name, now) = (&device.name, interfaces.get(device.index)?);
        let mut known = self.uplink.devices.iter().zip(&self.attached);
        let Some((before, Some(attached))) = known.find(|(before, _)| before.index == device.index) else {
            return Some(format!("{name} is new, or was removed and has come back"));
        };
        let has_forgotten = attached.mode == AttachMode::Native
            && device.quirks().forgets_program
            && now.carrier_changes != attached.carrier_changes;
        if now.program.is_none() || has_forgotten {
            return Some(format!("{name} has lost the XDP program"));
        }
        (self.serves_every_queue && device.queues > before.queues)
            .then(|| format!("{name} has more queues than before"))
    }
}
