//! Opens the configured listeners and interfaces, and shares them out among the workers.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::switchboard::{Switchboard, Via};
use crate::config::{self, Config, XdpMode};
use crate::mailbox::Bell;
use crate::net::kernel::{self, Kernel};
use crate::net::xdp::device::Device;
use crate::net::xdp::nic::{self, Nic};
use crate::net::xdp::program::{Mode, Rules};
use crate::net::{Backend, netlink};

pub struct Network {
    /// By listener: where it really listens, and the index of its interface if it has one.
    pub listeners: Vec<(SocketAddr, Option<usize>)>,
    pub interfaces: Vec<Interface>,
}

pub struct Interface {
    pub nic: Nic,
    /// By worker: the index of its backend for this interface, if it has any of the queues.
    pub backends: Vec<Option<usize>>,
}

fn interface_of(listener: &config::Listener) -> Option<&str> {
    match &listener.backend {
        config::Backend::Xdp { interface } => Some(interface),
        config::Backend::Kernel => None,
    }
}

/// The devices that `xdp` listeners name.
pub fn devices(config: &Config) -> Result<Vec<Device>> {
    let mut names: Vec<&str> = config.listeners.iter().filter_map(interface_of).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(Device::find).collect()
}

impl Network {
    /// Also returns a switchboard for each worker's bell.
    pub fn open(config: &Config, devices: Vec<Device>, bells: &[Arc<Bell>]) -> Result<(Network, Vec<Switchboard>)> {
        let mut sockets: Vec<Vec<TcpListener>> = bells.iter().map(|_| Vec::new()).collect();
        let mut listeners = Vec::new();
        for listener in &config.listeners {
            let device = devices.iter().position(|device| Some(&*device.name) == interface_of(listener));
            let address = if device.is_some() { listener.address } else { listen(listener.address, &mut sockets)? };
            listeners.push((address, device));
        }
        let kernel = |sockets| Ok(vec![Box::new(Kernel::new(sockets)?) as Box<dyn Backend>]);
        let mut backends = sockets.into_iter().map(kernel).collect::<Result<Vec<_>>>()?;
        let interfaces = devices.into_iter().map(|device| take_over(device, config, bells, &mut backends));
        let network = Network { listeners, interfaces: interfaces.collect::<Result<_>>()? };
        let switchboards = backends.into_iter().enumerate().map(|(worker, backends)| {
            Switchboard::new(backends, (0..network.listeners.len()).map(|index| network.via(worker, index)).collect())
        });
        let switchboards = switchboards.collect();
        Ok((network, switchboards))
    }

    /// How a worker dials through a listener, if it can.
    pub fn via(&self, worker: usize, listener: usize) -> Option<Via> {
        let (address, interface) = self.listeners[listener];
        let backend = interface.map_or(Some(0), |index| self.interfaces[index].backends[worker])?;
        Some(Via { backend, local: Some(address.ip()) })
    }
}

fn listen(address: SocketAddr, sockets: &mut [Vec<TcpListener>]) -> Result<SocketAddr> {
    let bound = kernel::listen(address, sockets.len()).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::PermissionDenied => "; a port below 1024 needs root or CAP_NET_BIND_SERVICE",
            ErrorKind::AddrInUse => "; `ss -ltnp` names the program that has it",
            ErrorKind::AddrNotAvailable => "; no interface of this host has that address",
            _ => "",
        };
        anyhow!("cannot listen on {address}: {error}{advice}")
    })?;
    let address = bound[0].local_addr()?;
    sockets.iter_mut().zip(bound).for_each(|(own, socket)| own.push(socket));
    Ok(address)
}

/// Queue `q` goes to worker `q` modulo the number of workers.
fn take_over(device: Device, config: &Config, bells: &[Arc<Bell>], backends: &mut [Vec<Box<dyn Backend>>]) -> Result<Interface> {
    let rules = rules(&device, config)?;
    let crew = |worker: usize| (bells[worker].clone(), (worker as u32..device.queues).step_by(bells.len()).collect());
    let crews: Vec<_> = (0..bells.len().min(device.queues as usize)).map(crew).collect();
    let options = options(&config.interface(&device.name));
    let (nic, stacks) = Nic::open(device, &rules, &options, &crews)?;
    let mut indexes = vec![None; bells.len()];
    for (worker, stack) in stacks.into_iter().enumerate() {
        indexes[worker] = Some(backends[worker].len());
        backends[worker].push(Box::new(stack));
    }
    Ok(Interface { nic, backends: indexes })
}

fn options(settings: &config::Interface) -> nic::Options {
    let mut options = nic::Options::default();
    options.rings.zero_copy = settings.zero_copy;
    options.mode = match settings.mode {
        XdpMode::Auto => Mode::Auto,
        XdpMode::Native => Mode::Native,
        XdpMode::Generic => Mode::Generic,
    };
    options
}

fn rules(device: &Device, config: &Config) -> Result<Rules> {
    let here = |listener: &&config::Listener| interface_of(listener) == Some(&device.name);
    let listeners: Vec<SocketAddr> = config.listeners.iter().filter(here).map(|listener| listener.address).collect();
    let own = netlink::addresses(device.index).with_context(|| format!("cannot list the addresses of {}", device.name))?;
    for address in listeners.iter().map(SocketAddr::ip).filter(|ip| !ip.is_unspecified() && !own.contains(ip)) {
        // It may be on a VLAN or a bond above the device, but somebody has to answer ARP for it.
        ensure!(
            std::net::UdpSocket::bind((address, 0)).is_ok(),
            "no interface has the address {address}, so no peer could find it; add it to {} with `ip address add`",
            device.name
        );
    }
    let mut dialled = Vec::new();
    for link in &config.links {
        if let Some(listener) = link.via.map(|index| &config.listeners[index]).filter(here) {
            dialled.extend(link.dial.iter().map(|&peer| (listener.address.ip(), peer)));
        }
    }
    Ok(Rules { listeners, allowed: config.links.iter().flat_map(|link| link.allow.clone()).collect(), dialled })
}
