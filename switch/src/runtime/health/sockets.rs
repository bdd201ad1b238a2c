//! The interfaces that kernel listeners depend on. They name none, so these are found at start-up.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::GONE;
use crate::config::Config;
use crate::limits::WATCHED_PREFIXES;
use crate::net::interfaces::Interfaces;
use crate::net::netlink;

pub struct WatchedSockets {
    /// Each interface, with the address for whose sake it is watched. None for a listener on every address.
    watched: BTreeSet<(String, Option<IpAddr>)>,
    /// Whether some partners may come by another way.
    pub is_partial: bool,
}

impl WatchedSockets {
    /// A listener on one address depends on the interface that has it. One on every address depends on those that the
    /// routes to the partners go through.
    pub fn new(config: &Config, interfaces: &Interfaces) -> WatchedSockets {
        let on_kernel = config.listeners.iter().filter(|listener| listener.interface().is_none());
        let addresses: BTreeSet<_> = on_kernel.map(|listener| listener.address.ip()).collect();
        let mut ways = BTreeSet::new();
        for address in addresses.into_iter().filter(|&address| !config.floats(address)) {
            if address.is_unspecified() {
                let indexes: BTreeSet<_> =
                    partners(config, address).map(netlink::interface_towards).collect();
                ways.extend(
                    indexes.into_iter().map(|index| Some((interfaces.get(index?)?.name.clone(), None))),
                );
            } else {
                let holder = interfaces.holders(address).next().filter(|_| !address.is_loopback());
                ways.insert(holder.map(|holder| (holder.name.clone(), Some(address))));
            }
        }
        WatchedSockets { is_partial: ways.contains(&None), watched: ways.into_iter().flatten().collect() }
    }

    /// What is amiss with each interface.
    pub fn look(&self, interfaces: &Interfaces) -> impl Iterator<Item = (String, Option<String>)> {
        self.watched.iter().map(|(name, address)| {
            let outage = match address {
                Some(address) => interfaces.holders(*address).map(|holder| holder.outage()).min(),
                None => interfaces.named(name).map(|interface| interface.outage()),
            };
            let loss =
                || address.map_or(GONE.to_owned(), |address| format!("it has lost the address {address}"));
            (name.clone(), outage.map_or_else(|| Some(loss()), |outage| outage.map(str::to_owned)))
        })
    }
}

/// An address from each allowed prefix of the listener's family.
fn partners(config: &Config, listener: IpAddr) -> impl Iterator<Item = IpAddr> {
    let allowed = config.links.iter().flat_map(|link| &link.allow);
    let prefixes: BTreeSet<_> =
        allowed.filter(|prefix| prefix.addr().is_ipv4() == listener.is_ipv4()).collect();
    // The middle of a prefix is neither its network's address nor its broadcast, and seldom a router's or our own.
    let middle = |prefix: &IpNet| {
        let upper_half = prefix.subnets(prefix.prefix_len() + 1).ok().and_then(|halves| halves.last());
        upper_half.unwrap_or(*prefix).network()
    };
    let step = prefixes.len().div_ceil(WATCHED_PREFIXES).max(1);
    prefixes.into_iter().step_by(step).map(middle)
}
