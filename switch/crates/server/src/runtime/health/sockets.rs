//! Finds and watches the interfaces that kernel listeners depend on, since their configuration names none.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use matip_common::limits::WATCHED_PREFIXES;
use matip_config::Config;
use matip_net::interfaces::Interfaces;
use matip_net::netlink;

use super::InterfaceFault::{self, Outage, Refused};
use super::{GONE, Observation, outage_of};

/// How often the routes are looked up while all is well.
const ROUTE_LIFETIME: Duration = Duration::from_secs(10);

/// In both maps, `None` stands for a path that is not watched, such as loopback.
pub struct WatchedSockets {
    /// For a listener on one address, the interface that had it at start-up.
    holders: BTreeMap<IpAddr, Option<String>>,
    /// For a listener on every address, the interface of the latest route to each partner.
    routes: BTreeMap<IpAddr, Option<String>>,
    routes_expire: Instant,
}

fn addresses(config: &Config) -> impl Iterator<Item = IpAddr> {
    let on_kernel = config.listeners.iter().filter(|listener| listener.interface().is_none());
    on_kernel.map(|listener| listener.address.ip()).filter(|&address| !config.floats(address))
}

/// Picks one address from each allowed prefix whose partners may connect to a wildcard kernel listener.
pub fn partners(config: &Config) -> Vec<IpAddr> {
    let wildcards: Vec<_> = addresses(config).filter(IpAddr::is_unspecified).collect();
    let has_wildcard = |prefix: &&IpNet| wildcards.iter().any(|any| any.is_ipv4() == prefix.addr().is_ipv4());
    let prefixes = BTreeSet::from_iter(config.links.iter().flat_map(|link| &link.allow).filter(has_wildcard));
    // The middle of a prefix is neither its network's address nor its broadcast, and seldom our own.
    let middle = |prefix: &IpNet| {
        let upper_half = prefix.subnets(prefix.prefix_len() + 1).ok().and_then(|halves| halves.last());
        upper_half.unwrap_or(*prefix).network()
    };
    let step = prefixes.len().div_ceil(WATCHED_PREFIXES).max(1);
    prefixes.into_iter().step_by(step).map(middle).collect()
}

impl WatchedSockets {
    pub fn new(config: &Config, interfaces: &Interfaces) -> WatchedSockets {
        let holder = |address: IpAddr| {
            let holder = interfaces.with_address(address).next().filter(|_| !address.is_loopback());
            (address, holder.map(|holder| holder.name.clone()))
        };
        let holders = addresses(config).filter(|address| !address.is_unspecified()).map(holder).collect();
        WatchedSockets { holders, routes: BTreeMap::new(), routes_expire: Instant::now() }
    }

    pub fn set_partners(&mut self, partners: Vec<IpAddr>) {
        let routes = partners.into_iter().map(|partner| (partner, self.routes.remove(&partner).flatten()));
        (self.routes, self.routes_expire) = (routes.collect(), Instant::now());
    }

    pub fn is_partial(&self) -> bool {
        self.holders.values().chain(self.routes.values()).any(Option::is_none)
    }

    pub fn observe(&mut self, interfaces: &Interfaces) -> Vec<Observation> {
        // The kernel may have routed around a fault. If it has no route at all, the last known one is still watched.
        if Instant::now() >= self.routes_expire || self.routed(interfaces).any(|(_, fault)| fault.is_some()) {
            for (&partner, way) in &mut self.routes {
                let found = netlink::interface_towards(partner).and_then(|index| interfaces.get(index));
                *way = found.map(|interface| interface.name.clone()).or(way.take());
            }
            self.routes_expire = Instant::now() + ROUTE_LIFETIME;
        }
        let held = self.holders.iter().filter_map(|(&address, name)| {
            let best = interfaces.with_address(address).min_by_key(|holder| holder.outage());
            let lost = || Some(Refused(format!("it has lost the address {address}")));
            Some((name.as_ref()?, best.map_or_else(lost, outage_of)))
        });
        let observation =
            |(name, fault): (&String, _)| Observation { interface: name.clone(), is_named: false, fault };
        held.chain(self.routed(interfaces)).map(observation).collect()
    }

    fn routed(&self, interfaces: &Interfaces) -> impl Iterator<Item = (&String, Option<InterfaceFault>)> {
        let gone = || Some(Outage(GONE.into()));
        let names: BTreeSet<_> = self.routes.values().flatten().collect();
        names.into_iter().map(move |name| (name, interfaces.named(name).map_or_else(gone, outage_of)))
    }
}
