//! A router between the bed's two sides: a third namespace, whose kernel forwards packets and reports the path MTU.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use matip_net::netlink;

use super::{BedOptions, FAR, NEAR, Side, join};

const ROUTER_HOSTS: &[u8] = &[254];

/// Returns the router's interface towards the switch.
pub fn join_through_router(switch: &Side, peers: &Side, path_mtu: u32, options: &BedOptions) -> Result<Side> {
    let near = Side::new("to-switch0", NEAR, ROUTER_HOSTS)?;
    let far = Side::in_namespace(near.namespace.clone(), "to-peers0", FAR, ROUTER_HOSTS)?;
    near.tune("ipv4/ip_forward", "1")?;
    if !near.ipv6.is_empty() {
        near.tune("ipv6/conf/all/forwarding", "1")?;
    }
    for (side, router, beyond) in [(switch, &near, peers), (peers, &far, switch)] {
        join(side, router, options)?;
        for (gateway, destination) in first_addresses(router).zip(first_addresses(beyond)) {
            let length = if destination.is_ipv4() { 24 } else { 64 };
            add_route(side, IpNet::new(destination, length)?, Some(gateway), None)?;
        }
    }
    // Only the route has the small MTU, so the peers' MSS does not reveal it and the switch has to discover it.
    for peer in first_addresses(peers) {
        add_route(&far, IpNet::new(peer, if peer.is_ipv4() { 25 } else { 120 })?, None, Some(path_mtu))?;
    }
    Ok(near)
}

/// The side's first IPv4 address and its first IPv6 address.
fn first_addresses(side: &Side) -> impl Iterator<Item = IpAddr> {
    let (ipv4, ipv6) = (side.ipv4.iter().take(1), side.ipv6.iter().take(1));
    ipv4.map(|&address| address.into()).chain(ipv6.map(|&address| address.into()))
}

fn add_route(side: &Side, destination: IpNet, gateway: Option<IpAddr>, mtu: Option<u32>) -> Result<()> {
    let index = side.device()?.index;
    let added = side.run(|| netlink::add_route(index, destination, gateway, mtu));
    added.with_context(|| format!("cannot add a route to {destination} on {}", side.interface))
}
