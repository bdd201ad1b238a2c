//! Finds the Ethernet header that the kernel would give a connection's frames.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::frame::{EthernetHeader, FlowKey};
use super::uplink::Uplink;
use crate::interfaces::{Interfaces, VlanTag};
use crate::netlink;

/// How long the list of interfaces is cached, because after an outage every connection asks at once.
const LIST_LIFETIME: Duration = Duration::from_millis(100);

/// A listener's address, with the interface and VLAN that it is configured on.
#[derive(Clone, Debug)]
pub struct LocalAddress {
    pub address: IpAddr,
    pub interface: String,
    /// The VLAN ID to tag frames with, if no VLAN device supplies one.
    pub vlan: Option<u16>,
}

pub struct Resolver {
    uplink: Uplink,
    sources: Vec<LocalAddress>,
    listed: Option<(Instant, Interfaces)>,
}

impl Resolver {
    pub fn new(uplink: Uplink, sources: Vec<LocalAddress>) -> Resolver {
        Resolver { uplink, sources, listed: None }
    }

    /// Routes and neighbours belong to the interface that has the local address, which may be a VLAN, bond or bridge
    /// above the NIC. If the address is elsewhere, such as on loopback, the listener's interface is used.
    pub fn resolve(&mut self, key: FlowKey) -> Option<EthernetHeader> {
        if self.listed.as_ref().is_none_or(|(when, _)| when.elapsed() > LIST_LIFETIME) {
            self.listed = Some((Instant::now(), Interfaces::read().ok()?));
        }
        let ((_, interfaces), local, peer) = (self.listed.as_ref()?, key.local().ip(), key.peer().ip());
        let source = self.sources.iter().find(|source| source.address == local);
        let named = interfaces.named(source.map_or(self.uplink.name(), |source| &source.interface));
        let base = interfaces.get(self.uplink.base.index)?;
        let mut candidates = interfaces.with_address(local).chain(named).chain([base]);
        let (sender, mut tags) = candidates.find_map(|it| Some((it, interfaces.tags_between(it, base)?)))?;
        if tags.is_empty() {
            tags.extend(source.and_then(|source| source.vlan).map(VlanTag::customer));
        }
        let next_hop = netlink::next_hop(sender.index, local, peer).ok()??;
        (tags.len() <= 2).then(|| EthernetHeader::new(next_hop, sender.mac, &tags, peer))
    }
}
