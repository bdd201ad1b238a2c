//! Opens the configured listeners and interfaces, and shares them out among the workers.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use tracing::{info, warn};

use super::datagrams::Datagrams;
use super::report::Queue;
use super::switchboard::{Door, Switchboard, Via};
use crate::config::{self, Config, Transport, XdpMode};
use crate::engine::WorkerId;
use crate::mailbox::Bell;
use crate::net::floating::Floating;
use crate::net::kernel::{self, Kernel};
use crate::net::xdp::device::Device;
use crate::net::xdp::half_open::Prefixes;
use crate::net::xdp::lane::Lane;
use crate::net::xdp::nic::{self, Nic};
use crate::net::xdp::program::{Mode, Rules};
use crate::net::xdp::rings;
use crate::net::{Backend, netlink};

pub struct Network {
    /// By listener: where it really listens, and the index of its interface if it has one.
    pub listeners: Vec<(SocketAddr, Option<usize>)>,
    pub interfaces: Vec<Interface>,
    pub datagrams: Vec<Datagrams>,
    /// Not yet held. It is made here, since that takes a privilege which is then given up.
    pub floating: Option<Floating>,
    workers: usize,
}

pub struct Interface {
    pub nic: Nic,
    /// By worker: the index of its backend for this interface, if it has any of the queues.
    pub backends: Vec<Option<usize>>,
    pub queues: Vec<Queue>,
}

fn interface_of(listener: &config::Listener) -> Option<&str> {
    match &listener.backend {
        config::Backend::Xdp { interface } => Some(interface),
        config::Backend::Kernel => None,
    }
}

/// The interfaces that `xdp` listeners name.
pub fn interface_names(config: &Config) -> Vec<&str> {
    let mut names: Vec<&str> = config.listeners.iter().filter_map(interface_of).collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub fn devices(config: &Config) -> Result<Vec<Device>> {
    interface_names(config).into_iter().map(Device::find).collect()
}

impl Network {
    /// Also returns a switchboard for each worker's bell.
    pub fn open(
        config: &Config,
        devices: Vec<Device>,
        cores: &[usize],
        bells: &[Arc<Bell>],
    ) -> Result<(Network, Vec<Switchboard>)> {
        let mut sockets: Vec<Vec<TcpListener>> = bells.iter().map(|_| Vec::new()).collect();
        let mut listeners = Vec::new();
        for listener in &config.listeners {
            let device = devices.iter().position(|device| Some(&*device.name) == interface_of(listener));
            let address = if device.is_some() || listener.transport == Transport::Udp {
                listener.address
            } else {
                listen(listener.address, config, &mut sockets)?
            };
            listeners.push((address, device));
        }
        let kernel = |sockets| Ok(vec![Box::new(Kernel::new(sockets)?) as Box<dyn Backend>]);
        let mut backends = sockets.into_iter().map(kernel).collect::<Result<Vec<_>>>()?;
        let everyone = (0..bells.len()).map(|worker| (worker, None)).collect();
        let mut datagrams =
            vec![Datagrams::open(config, udp_listeners(config, None), everyone, &mut backends)?];
        let interfaces = devices
            .into_iter()
            .map(|device| take_over(device, config, cores, bells, &mut backends, &mut datagrams));
        let interfaces = interfaces.collect::<Result<_>>()?;
        for &(index, address) in datagrams.iter().flat_map(|datagrams| &datagrams.listeners) {
            listeners[index].0 = address;
        }
        let floating = config.floating().map(|floating| Floating::new(&floating.interface, floating.address));
        let network = Network {
            listeners,
            interfaces,
            datagrams,
            floating: floating.transpose()?,
            workers: bells.len(),
        };
        let switchboards = backends.into_iter().enumerate().map(|(worker, backends)| {
            let vias = (0..network.listeners.len()).map(|index| network.via(worker, index));
            let mut switchboard = Switchboard::new(backends, vias.collect());
            switchboard.set_doors(network.doors(worker, config));
            switchboard
        });
        let switchboards = switchboards.collect();
        Ok((network, switchboards))
    }

    /// Has the XDP programs let through the sources and dialled peers of `config` as well.
    pub fn also_allow(&mut self, config: &Config) -> Result<()> {
        let mut nics = self.interfaces.iter_mut().map(|interface| &mut interface.nic);
        nics.try_for_each(|nic| nic.program.add_rules(&rules(&nic.device, config)))
    }

    /// Has them let through no others. Returns the sources, for the backends.
    pub fn allow_only(&mut self, config: &Config) -> Result<Arc<Prefixes>> {
        let mut nics = self.interfaces.iter_mut().map(|interface| &mut interface.nic);
        nics.try_for_each(|nic| nic.program.set_rules(&rules(&nic.device, config)))?;
        Ok(Prefixes::new(&allowed(config)).into())
    }

    /// Tells whether a worker can dial through a listener, which it cannot without a queue of that interface.
    pub fn can_dial(&self) -> impl Fn(WorkerId, usize) -> bool + use<> {
        let of_worker =
            |worker| (0..self.listeners.len()).map(|index| self.via(worker, index).is_some()).collect();
        let table: Vec<Vec<bool>> = (0..self.workers).map(of_worker).collect();
        move |worker, listener| table[worker.index()][listener]
    }

    pub fn doors(&self, worker: usize, config: &Config) -> Vec<Door> {
        let door = |(index, listener): (usize, &config::Listener)| {
            let (backend, address) = (self.via(worker, index)?.backend, self.listeners[index].0);
            Some(Door { backend, address, tls: listener.tls.clone() })
        };
        config.listeners.iter().enumerate().filter_map(door).collect()
    }

    /// `None` for a TCP listener.
    pub fn datagrams_of(&self, listener: usize) -> Option<&Datagrams> {
        self.datagrams
            .iter()
            .find(|datagrams| datagrams.listeners.iter().any(|&(index, _)| index == listener))
    }

    /// How a worker dials through a listener, if it can.
    pub fn via(&self, worker: usize, listener: usize) -> Option<Via> {
        let (address, interface) = self.listeners[listener];
        let backend = match self.datagrams_of(listener) {
            Some(datagrams) => datagrams.backends[worker]?,
            None => interface.map_or(Some(0), |index| self.interfaces[index].backends[worker])?,
        };
        Some(Via { backend, local: Some(address.ip()) })
    }
}

/// The index and address of each UDP listener on an interface, or on kernel sockets.
fn udp_listeners(config: &Config, interface: Option<&str>) -> Vec<(usize, SocketAddr)> {
    let here = |listener: &config::Listener| {
        listener.transport == Transport::Udp && interface_of(listener) == interface
    };
    let listeners = config.listeners.iter().enumerate().filter(|(_, listener)| here(listener));
    listeners.map(|(index, listener)| (index, listener.address)).collect()
}

pub fn explain_listen(address: SocketAddr, error: &std::io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "; a port below 1024 needs root or CAP_NET_BIND_SERVICE",
        ErrorKind::AddrInUse => "; `ss -ltunp` names the program that has it",
        ErrorKind::AddrNotAvailable => "; no interface of this host has that address",
        _ => "",
    };
    anyhow!("cannot listen on {address}: {error}{advice}")
}

fn listen(address: SocketAddr, config: &Config, sockets: &mut [Vec<TcpListener>]) -> Result<SocketAddr> {
    let bound = kernel::listen(address, config.floats(address.ip()), sockets.len())
        .map_err(|error| explain_listen(address, &error))?;
    let address = bound[0].local_addr()?;
    sockets.iter_mut().zip(bound).for_each(|(own, socket)| own.push(socket));
    Ok(address)
}

/// The queues of each worker: those to be served, dealt in turn to the interface's cores.
pub fn deal(device: &Device, settings: &config::Interface, cores: &[usize]) -> Result<Vec<Vec<u32>>> {
    let Device { name, queues: count, .. } = device;
    let queues = settings.queues.clone().unwrap_or_else(|| (0..*count).collect());
    let mut hands = vec![Vec::new(); cores.len()];
    for (queue, core) in queues.into_iter().zip(settings.cores.as_deref().unwrap_or(cores).iter().cycle()) {
        ensure!(queue < *count, "`queues` names queue {queue}, and {name} has {count}, numbered from 0");
        hands[cores.iter().position(|own| own == core).expect("the configuration was checked")].push(queue);
    }
    Ok(hands)
}

fn take_over(
    device: Device,
    config: &Config,
    cores: &[usize],
    bells: &[Arc<Bell>],
    backends: &mut [Vec<Box<dyn Backend>>],
    datagrams: &mut Vec<Datagrams>,
) -> Result<Interface> {
    let settings = config.interface(&device.name);
    let hands = deal(&device, &settings, cores)?;
    let workers: Vec<usize> = (0..cores.len()).filter(|&worker| !hands[worker].is_empty()).collect();
    let crews: Vec<_> =
        workers.iter().map(|&worker| (bells[worker].clone(), hands[worker].clone())).collect();
    let rules = rules(&device, config);
    check_addresses(&device, &rules, config)?;
    let here = config.listeners.iter().filter(|listener| interface_of(listener) == Some(&device.name));
    let vlans = here.filter_map(|listener| Some((listener.address.ip(), listener.vlan?))).collect();
    let (nic, mut stacks) = Nic::open(device, &rules, &nic::Options { vlans, ..options(&settings) }, &crews)?;
    let udp = udp_listeners(config, Some(&nic.device.name));
    let lanes = if udp.is_empty() { Vec::new() } else { Lane::lay(&mut stacks, &crews, &nic.device) };
    let mut indexes = vec![None; bells.len()];
    for (&worker, stack) in workers.iter().zip(stacks) {
        indexes[worker] = Some(backends[worker].len());
        backends[worker].push(Box::new(stack));
    }
    // These come after the stacks, whose flush then puts a turn's frames out ahead of what takes a socket.
    datagrams.push(Datagrams::open(
        config,
        udp,
        workers.iter().copied().zip(lanes.into_iter().map(Some)).collect(),
        backends,
    )?);
    let of_worker =
        |&worker: &usize| hands[worker].iter().map(move |&queue| Queue { queue, core: cores[worker] });
    let interface =
        Interface { nic, backends: indexes, queues: workers.iter().flat_map(of_worker).collect() };
    interface.announce()?;
    Ok(interface)
}

impl Interface {
    fn announce(&self) -> Result<()> {
        let (device, interface) = (&self.nic.device, self.nic.device.name.as_str());
        let (controls, queues) =
            (serde_json::to_string(&self.nic.controls)?, serde_json::to_string(&self.queues)?);
        info!(interface, %controls, %queues, "attached");
        if self.queues.len() < device.queues as usize {
            warn!(
                interface,
                "segments that arrive on the other queues are dropped; `matip doctor` checks RSS"
            );
        }
        if let Some(node) = device.node()
            && let Some(far) = self.queues.iter().find(|queue| !node.cores.contains(&queue.core))
        {
            warn!(interface, core = far.core, near = ?node.cores, "a worker is not on the NIC's NUMA node");
        }
        Ok(())
    }
}

pub fn options(settings: &config::Interface) -> nic::Options {
    let mut options = nic::Options::default();
    options.rings = rings::Options {
        zero_copy: settings.zero_copy,
        ring_size: settings.ring_size.unwrap_or(options.rings.ring_size),
        frame_size: settings.frame_size,
        need_wakeup: settings.need_wakeup.unwrap_or(options.rings.need_wakeup),
        busy_poll: settings.busy_poll,
        checksum_offload: settings.checksum_offload,
    };
    options.batch = settings.batch.unwrap_or(options.batch);
    options.window_bytes = settings.tcp_window.unwrap_or(options.window_bytes);
    options.mode = match settings.mode {
        XdpMode::Auto => Mode::Auto,
        XdpMode::Native => Mode::Native,
        XdpMode::Generic => Mode::Generic,
    };
    options
}

fn check_addresses(device: &Device, rules: &Rules, config: &Config) -> Result<()> {
    let listeners = [&rules.listeners[..], &rules.udp_listeners].concat();
    let own = netlink::addresses(device.index)
        .with_context(|| format!("cannot list the addresses of {}", device.name))?;
    for address in listeners.iter().map(SocketAddr::ip).filter(|ip| !ip.is_unspecified() && !own.contains(ip))
    {
        // It may be on a VLAN or a bond above the device, but somebody has to answer ARP for it.
        ensure!(
            config.floats(address) || std::net::UdpSocket::bind((address, 0)).is_ok(),
            "no interface has the address {address}, so no peer could find it; add it to {} with `ip address add`",
            device.name
        );
    }
    Ok(())
}

fn allowed(config: &Config) -> Vec<IpNet> {
    config.links.iter().flat_map(|link| link.allow.clone()).collect()
}

fn rules(device: &Device, config: &Config) -> Rules {
    let here = |listener: &&config::Listener| interface_of(listener) == Some(&device.name);
    let listening = |transport| {
        let listeners =
            config.listeners.iter().filter(here).filter(|listener| listener.transport == transport);
        listeners.map(|listener| listener.address).collect()
    };
    let dialled = |transport| {
        let mut dialled = Vec::new();
        for link in &config.links {
            if let Some(listener) = link.via.map(|index| &config.listeners[index]).filter(here)
                && listener.transport == transport
            {
                dialled.extend(link.dial.iter().map(|&peer| (listener.address.ip(), peer)));
            }
        }
        dialled
    };
    Rules {
        connections_per_second: Some(config.connections_per_second),
        listeners: listening(Transport::Tcp),
        udp_listeners: listening(Transport::Udp),
        udp_dialled: dialled(Transport::Udp),
        allowed: allowed(config),
        dialled: dialled(Transport::Tcp),
    }
}
