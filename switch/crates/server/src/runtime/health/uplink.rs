//! Detects faults of an uplink, by comparing it with its state when the XDP program was attached.

use std::sync::Arc;

use anyhow::Result;
use matip_config::{Config, Floating, Listener};
use matip_net::interfaces::{Interface, Interfaces, VlanTag};
use matip_net::xdp::device::Device;
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::program::AttachMode;
use matip_net::xdp::uplink::Uplink;

use super::InterfaceFault::{self, NeedsRestart, Outage, Refused};
use super::{GONE, Observation, outage_of};
use crate::runtime::{network, uplinks};

pub struct WatchedUplink {
    uplink: Uplink,
    /// For each device, how the program was attached, and its count of carrier changes at that time. The entry is
    /// `None` once the device has left this namespace, which unbinds its sockets even if it returns.
    attached: Vec<Option<(AttachMode, u32)>>,
    handoff: Arc<FlowHandoff>,
    serves_every_queue: bool,
    listeners: Vec<Listener>,
    floating: Option<Floating>,
}

impl WatchedUplink {
    pub fn new(
        config: &Config,
        own: &network::AttachedInterface,
        interfaces: &Interfaces,
    ) -> Result<WatchedUplink> {
        let uplink = own.attachment.uplink.clone();
        let attached = |(it, &mode): (&Device, _)| Some((mode, interfaces.get(it.index)?.carrier_changes));
        Ok(WatchedUplink {
            attached: uplink.devices.iter().zip(&own.attachment.attached).map(attached).collect(),
            handoff: own.handoff.clone(),
            serves_every_queue: uplinks::settings(config, &uplink)?.queues.is_none(),
            listeners: config.listeners.clone(),
            floating: config.floating().cloned(),
            uplink,
        })
    }

    pub fn observe(&mut self, interfaces: &Interfaces) -> Vec<Observation> {
        self.handoff.set_active_devices(self.uplink.active(interfaces));
        for (attached, device) in self.attached.iter_mut().zip(&self.uplink.devices) {
            attached.take_if(|_| interfaces.get(device.index).is_none());
        }
        let observation = |(before, tags): &(Interface, Vec<VlanTag>)| {
            let fault = self.fault(before, tags, interfaces);
            Observation { interface: before.name.clone(), is_named: true, fault }
        };
        self.uplink.named.iter().map(observation).collect()
    }

    fn fault(&self, before: &Interface, tags: &[VlanTag], interfaces: &Interfaces) -> Option<InterfaceFault> {
        let name = &before.name;
        let now = match Uplink::of(interfaces, name) {
            Ok(now) => now,
            Err(_) if interfaces.named(name).is_none() => return Some(Refused(GONE.into())),
            Err(error) => return Some(Refused(format!("{error:#}"))),
        };
        let (interface, new_tags) = &now.named[0];
        if let Err(refusal) = uplinks::check(&self.listeners, self.floating.as_ref(), interfaces, &now) {
            return Some(Refused(refusal.to_string()));
        }
        let is_recreated = now.base.index != self.uplink.base.index || new_tags != tags;
        let has_new_mtu = (interface.mtu, now.base.mtu) != (before.mtu, self.uplink.base.mtu);
        let change = (now.devices.iter().find_map(|device| self.device_change(device, interfaces)))
            .or_else(|| is_recreated.then(|| format!("{name} has been recreated")))
            .or_else(|| has_new_mtu.then(|| format!("the MTU of {name} has changed")));
        // A changed interface causes no restart while it is down, since it may still be being set up.
        let restart = change.filter(|_| interface.is_up).map(NeedsRestart);
        let idle = || (now.active(interfaces) == 0).then(|| Outage("none of its NICs is active".into()));
        restart.or_else(|| outage_of(interface)).or_else(idle)
    }

    fn device_change(&self, device: &Device, interfaces: &Interfaces) -> Option<String> {
        let (name, now) = (&device.name, interfaces.get(device.index)?);
        let mut known = self.uplink.devices.iter().zip(&self.attached);
        let Some((before, &Some((mode, changes)))) = known.find(|(it, _)| it.index == device.index) else {
            return Some(format!("{name} is new, or was removed and has come back"));
        };
        let may_forget = mode == AttachMode::Native && device.quirks().forgets_program;
        if now.program.is_none() || (may_forget && now.carrier_changes != changes) {
            return Some(format!("{name} has lost the XDP program"));
        }
        (self.serves_every_queue && device.queues > before.queues)
            .then(|| format!("{name} has more queues than before"))
    }
}
