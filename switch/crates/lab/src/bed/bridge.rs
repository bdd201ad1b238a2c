//! A test bed for a cluster: each switch has a namespace of its own, and a bridge joins them to the peers.

use anyhow::{Context, Result};
use matip_net::netlink;
use matip_net::xdp::device::Device;

use super::{Bed, BedOptions, NEAR, PEER_HOSTS, Side, add_port, new_namespace};

const BRIDGE: &str = "bridge0";

impl Bed {
    /// Returns one bed for each switch, at 192.0.2.1 and up. The beds share their peers and the bridge.
    pub fn bridged(switches: u8) -> Result<Vec<Bed>> {
        let middle = new_namespace()?;
        middle.tune("ipv6/conf/default/disable_ipv6", "1");
        let make = || -> Result<u32> {
            netlink::add_bridge(BRIDGE).context("cannot make a bridge; try `modprobe bridge`")?;
            let index = Device::find(BRIDGE)?.index;
            Ok(netlink::set_up(index, true).map(|()| index)?)
        };
        let bridge = middle.run(make)?;
        let plug_in = |side: &Side| -> Result<Side> {
            let port = add_port(&middle, &side.ipv4[0].to_string(), side, &BedOptions::default())?;
            let index = port.device()?.index;
            middle.run(|| netlink::add_bridge_port(index, bridge))?;
            Ok(port)
        };
        let peers = Side::new("peers0", NEAR, PEER_HOSTS)?;
        plug_in(&peers)?;
        let bed = |host| {
            let switch = Side::new("switch0", NEAR, &[host])?;
            Ok(Bed { router: Some(plug_in(&switch)?), switch, peers: peers.clone(), forwarder: None })
        };
        (1..=switches).map(bed).collect()
    }
}
