//! The test bed: two network namespaces joined by a veth pair, one for the switch and one for its peers.
//!
//! It touches none of the host's interfaces, runs no other program, and leaves nothing behind, even when killed.

mod bottleneck;
mod bridge;
mod forwarder;
mod namespace;
mod napi;
mod router;

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use bottleneck::Bottleneck;
use forwarder::Forwarder;
pub use forwarder::{Faults, ForwarderCounts};
use ipnet::IpNet;
use matip_net::interfaces::Interfaces;
use matip_net::netlink;
use matip_net::xdp::device::Device;
use matip_net::xdp::program::{Program, SteeringRules};
use matip_net::xdp::startup::Unavailable;
pub use namespace::Namespace;
pub use napi::NapiMode;

const LOOPBACK_INDEX: u32 = 1;
const CARRIER_WITHIN: Duration = Duration::from_secs(5);

/// The first three bytes of a network's IPv4 addresses, and the third word of its IPv6 ones.
type Network = ([u8; 3], u16);
const NEAR: Network = ([192, 0, 2], 0);
const FAR: Network = ([198, 51, 100], 1);

/// The host part of each side's addresses.
const SWITCH_HOSTS: &[u8] = &[1];
const PEER_HOSTS: &[u8] = &[16, 17, 18, 19, 20, 21, 22, 23];

#[derive(Clone, Copy, Debug)]
pub struct BedOptions {
    /// The number of queues in each direction. The kernel spreads its connections over them at random.
    pub queues: u32,
    pub mtu: u32,
    /// Turns on segmentation and checksum offloads, whose frames only another kernel socket accepts.
    pub offloads: bool,
    /// Puts a forwarder between the sides, which injects these faults.
    pub faults: Option<Faults>,
    /// Puts a router between the sides, with this path MTU towards the peers.
    pub router: Option<u32>,
}

impl Default for BedOptions {
    fn default() -> Self {
        Self { queues: 1, mtu: 1500, offloads: false, faults: None, router: None }
    }
}

pub struct Bed {
    /// The switch has 192.0.2.1 and 2001:db8::1.
    pub switch: Side,
    /// The peers have 192.0.2.16 to 192.0.2.23, and 2001:db8::10 to 2001:db8::17. Behind a router they are in
    /// 198.51.100.0/24 and 2001:db8:1::/64.
    pub peers: Side,
    /// The interface of the router or bridge that faces the switch.
    pub router: Option<Side>,
    forwarder: Option<Forwarder>,
}

impl Bed {
    /// Returns the privilege or kernel feature that this process lacks to build a bed and use AF_XDP on it. Any other
    /// failure, such as a program that the verifier refuses, is an error.
    pub fn unavailable() -> Result<Option<Unavailable>> {
        let attempt = || {
            let sides = [new_namespace()?, new_namespace()?];
            Program::load(&SteeringRules::default())?;
            let ends = [("near", sides[0].as_fd()), ("far", sides[1].as_fd())];
            sides[0].run(|| netlink::add_veth(ends, 1, 1500)).map_err(|error| match error.raw_os_error() {
                Some(libc::EOPNOTSUPP) => {
                    Unavailable::Kernel("the kernel has no veth; try `modprobe veth`".into()).into()
                }
                Some(libc::EPERM) => Unavailable::not_permitted("make a veth pair").into(),
                _ => anyhow::Error::new(error).context("cannot make a veth pair"),
            })
        };
        attempt().err().map(anyhow::Error::downcast).transpose()
    }

    /// Fails unless this process can build a bed and use AF_XDP on it.
    pub fn available() -> Result<()> {
        Bed::unavailable()?.map_or(Ok(()), |reason| Err(reason.into()))
    }

    pub fn new(options: BedOptions) -> Result<Self> {
        let clash = options.offloads && options.faults.is_some();
        ensure!(
            !clash,
            "the test bed cannot have both faults and offloads: the forwarder needs finished frames"
        );
        let switch = Side::new("switch0", NEAR, SWITCH_HOSTS)?;
        if let Some(path_mtu) = options.router {
            ensure!(options.faults.is_none(), "the test bed cannot have both faults and a router");
            let peers = Side::new("peers0", FAR, PEER_HOSTS)?;
            let router = router::join_through_router(&switch, &peers, path_mtu, &options)?;
            return Ok(Self { switch, peers, router: Some(router), forwarder: None });
        }
        let peers = Side::new("peers0", NEAR, PEER_HOSTS)?;
        let forwarder = match options.faults {
            None => join(&switch, &peers, &options).map(|()| None)?,
            Some(faults) => Some(join_through_forwarder([&switch, &peers], faults, &options)?),
        };
        Ok(Self { switch, peers, router: None, forwarder })
    }

    /// Creates the veth pair again, after a test has deleted it.
    pub fn replug(&self) -> Result<()> {
        join(&self.switch, &self.peers, &BedOptions::default())
    }

    /// The counts are all zero in a bed without faults.
    pub fn forwarder_counts(&self) -> ForwarderCounts {
        self.forwarder.as_ref().map(Forwarder::counts).unwrap_or_default()
    }
}

/// One host of the bed.
#[derive(Clone, Debug)]
pub struct Side {
    pub interface: String,
    /// A socket gets the first address by default.
    pub ipv4: Vec<Ipv4Addr>,
    /// Empty if the kernel has no IPv6.
    pub ipv6: Vec<Ipv6Addr>,
    namespace: Namespace,
}

impl Side {
    /// Runs `work` on a thread in this side's namespace, and waits for it. Sockets made there can be used from any
    /// thread, and threads started there stay in the namespace.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.namespace.run(work)
    }

    /// A command that runs inside this side. The kernel kills the child when the *thread* that spawned it ends,
    /// so spawn it from one that lasts, and never within [`Side::run`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.namespace.command(program)
    }

    pub fn device(&self) -> Result<Device> {
        self.run(|| Device::find(&self.interface))
    }

    /// Sets a value under /proc/sys/net, for this side alone.
    pub fn tune(&self, setting: &str, value: &str) -> Result<()> {
        let written = self.run(|| std::fs::write(format!("/proc/sys/net/{setting}"), value));
        written.with_context(|| format!("cannot set {setting} on the test bed"))
    }

    fn new(interface: &str, network: Network, hosts: &[u8]) -> Result<Self> {
        let namespace = new_namespace()?;
        namespace.tune("ipv6/conf/default/accept_dad", "0");
        namespace.tune("ipv6/conf/default/router_solicitations", "0");
        // A NIC keeps a connection on one queue. On veth the sender picks the queue, and would rehash after a timeout.
        namespace.tune("core/txrehash", "0");
        let loopback = namespace.run(|| netlink::set_up(LOOPBACK_INDEX, true));
        loopback.context("cannot bring up the test bed's loopback")?;
        Self::in_namespace(namespace, interface, network, hosts)
    }

    fn in_namespace(namespace: Namespace, interface: &str, network: Network, hosts: &[u8]) -> Result<Self> {
        let ([a, b, c], subnet) = network;
        let has_ipv6 = namespace.run(|| netlink::addresses(LOOPBACK_INDEX))?.iter().any(IpAddr::is_ipv6);
        let ipv6 = |&host: &u8| Ipv6Addr::new(0x2001, 0xdb8, subnet, 0, 0, 0, 0, host.into());
        Ok(Self {
            interface: interface.to_owned(),
            ipv4: hosts.iter().map(|&host| Ipv4Addr::new(a, b, c, host)).collect(),
            ipv6: hosts.iter().filter(|_| has_ipv6).map(ipv6).collect(),
            namespace,
        })
    }

    fn bring_up(&self, options: &BedOptions) -> Result<()> {
        let device = Device::find(&self.interface)?;
        if !options.offloads {
            device.disable_transmit_offloads()?;
        }
        Ok(netlink::set_up(device.index, true)?)
    }

    fn add_addresses_once_running(&self) -> Result<()> {
        let index = Device::find(&self.interface)?.index;
        // The kernel notices a carrier in the background, and drops what is sent before then.
        let deadline = Instant::now() + CARRIER_WITHIN;
        while !Interfaces::read()?.get(index).is_some_and(|interface| interface.has_carrier) {
            ensure!(Instant::now() < deadline, "{} got no carrier", self.interface);
            std::thread::sleep(Duration::from_millis(1));
        }
        for &address in &self.ipv4 {
            netlink::add_address(index, IpNet::new(address.into(), 24)?)?;
        }
        // Among equal IPv6 addresses the kernel prefers the one added last.
        for &address in self.ipv6.iter().rev() {
            netlink::add_address(index, IpNet::new(address.into(), 64)?)?;
        }
        Ok(())
    }
}

fn new_namespace() -> Result<Namespace> {
    Namespace::new().map_err(|error| {
        let cause = format!("cannot make a network namespace ({error})");
        let needs_root = format!("{cause}: the test bed needs root, or a privileged container");
        let needs_kernel = format!("{cause}: the kernel lacks CONFIG_NET_NS");
        match error.raw_os_error() {
            Some(libc::EPERM | libc::ENOSPC) => Unavailable::Privileges(needs_root).into(),
            Some(libc::EINVAL) => Unavailable::Kernel(needs_kernel).into(),
            _ => anyhow::anyhow!(cause),
        }
    })
}

fn join(left: &Side, right: &Side, options: &BedOptions) -> Result<()> {
    let BedOptions { queues, mtu, .. } = *options;
    let ends = [left, right].map(|side| (side.interface.as_str(), side.namespace.as_fd()));
    left.run(|| netlink::add_veth(ends, queues, mtu))
        .with_context(|| format!("cannot make a veth pair with {queues} queues and an MTU of {mtu}"))?;
    for side in [left, right] {
        side.run(|| side.bring_up(options)).with_context(|| format!("cannot bring up {}", side.interface))?;
    }
    for side in [left, right] {
        side.run(|| side.add_addresses_once_running())
            .with_context(|| format!("cannot set up {}", side.interface))?;
    }
    Ok(())
}

/// Joins `side` to a new interface in the `middle` namespace, which gets no addresses. Returns that interface.
fn add_port(middle: &Namespace, name: &str, side: &Side, options: &BedOptions) -> Result<Side> {
    middle.tune("ipv6/conf/default/disable_ipv6", "1");
    let interface = format!("to-{name}");
    let port = Side { interface, ipv4: Vec::new(), ipv6: Vec::new(), namespace: middle.clone() };
    join(side, &port, options).map(|()| port)
}

/// Joins each side to a third namespace, which has no addresses and lives as long as the forwarder's sockets.
fn join_through_forwarder(sides: [&Side; 2], faults: Faults, options: &BedOptions) -> Result<Forwarder> {
    let middle = new_namespace()?;
    let connect =
        |side: &Side| add_port(&middle, &side.interface, side, options)?.device().map(|port| port.index);
    let indexes = [connect(sides[0])?, connect(sides[1])?];
    middle.run(|| Forwarder::start(indexes, faults)).context("cannot start the test bed's forwarder")
}
