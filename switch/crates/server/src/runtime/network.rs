//! Opens the configured listeners and interfaces, and shares them out among the workers.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use matip_common::mailbox::Waker;
use matip_config as config;
use matip_config::{Config, Transport};
use matip_net::floating::FloatingAddress;
use matip_net::kernel::KernelBackend;
use matip_net::xdp::attachment;
use matip_net::xdp::attachment::Attachment;
use matip_net::xdp::half_open::AllowedPrefixes;
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::udp_queue::UdpQueue;
use matip_net::xdp::uplink::Uplink;
use matip_net::{Backend, kernel};
use matip_record::WorkerId;
use tracing::{info, warn};

use super::datagrams::Datagrams;
use super::io_driver::{Door, IoDriver, Via};
use super::report::Queue;
use super::uplinks;

pub struct Network {
    /// By listener: where it really listens, and the index of its interface if it has one.
    pub listeners: Vec<(SocketAddr, Option<usize>)>,
    pub interfaces: Vec<Interface>,
    pub datagrams: Vec<Datagrams>,
    /// Not yet held. It is made here, since that takes a privilege which is then given up.
    pub floating: Option<FloatingAddress>,
    workers: usize,
}

pub struct Interface {
    pub attachment: Attachment,
    pub exchange: Arc<FlowHandoff>,
    /// By worker: the index of its backend for this interface, if it has any of the queues.
    pub backends: Vec<Option<usize>>,
    pub queues: Vec<Queue>,
}

/// Whether the listener is on that uplink, or without one on kernel sockets.
fn is_on(listener: &config::Listener, uplink: Option<&Uplink>) -> bool {
    match (listener.interface(), uplink) {
        (Some(name), Some(uplink)) => uplink.tags_of(name).is_some(),
        (name, uplink) => name.is_none() && uplink.is_none(),
    }
}

impl Network {
    /// Also returns a switchboard for each worker's bell.
    pub fn open(
        config: &Config,
        uplinks: Vec<Uplink>,
        cores: &[usize],
        bells: &[Arc<Waker>],
    ) -> Result<(Network, Vec<IoDriver>)> {
        let mut sockets: Vec<Vec<TcpListener>> = bells.iter().map(|_| Vec::new()).collect();
        let mut listeners = Vec::new();
        for listener in &config.listeners {
            let uplink = uplinks.iter().position(|uplink| is_on(listener, Some(uplink)));
            let address = if uplink.is_some() || listener.transport == Transport::Udp {
                listener.address
            } else {
                listen(listener.address, config, &mut sockets)?
            };
            listeners.push((address, uplink));
        }
        let kernel = |sockets| Ok(vec![Box::new(KernelBackend::new(sockets)?) as Box<dyn Backend>]);
        let mut backends = sockets.into_iter().map(kernel).collect::<Result<Vec<_>>>()?;
        let everyone = (0..bells.len()).map(|worker| (worker, None)).collect();
        let mut datagrams =
            vec![Datagrams::open(config, udp_listeners(config, None), everyone, &mut backends)?];
        let interfaces = uplinks
            .into_iter()
            .map(|uplink| take_over(uplink, config, cores, bells, &mut backends, &mut datagrams));
        let interfaces = interfaces.collect::<Result<_>>()?;
        for &(index, address) in datagrams.iter().flat_map(|datagrams| &datagrams.listeners) {
            listeners[index].0 = address;
        }
        let floating =
            config.floating().map(|floating| FloatingAddress::new(&floating.interface, floating.address));
        let network = Network {
            listeners,
            interfaces,
            datagrams,
            floating: floating.transpose()?,
            workers: bells.len(),
        };
        let switchboards = backends.into_iter().enumerate().map(|(worker, backends)| {
            let vias = (0..network.listeners.len()).map(|index| network.via(worker, index));
            let mut switchboard = IoDriver::new(backends, vias.collect());
            switchboard.set_doors(network.doors(worker, config));
            switchboard
        });
        let switchboards = switchboards.collect();
        Ok((network, switchboards))
    }

    /// Has the XDP programs let through the sources and dialled peers of `config` as well.
    pub fn also_allow(&mut self, config: &Config) -> Result<()> {
        let mut all = self.interfaces.iter_mut().map(|interface| &mut interface.attachment);
        all.try_for_each(|it| it.program.add_rules(&uplinks::rules(config, &it.uplink)))
    }

    /// Has them let through no others. Returns the sources, for the backends.
    pub fn allow_only(&mut self, config: &Config) -> Result<Arc<AllowedPrefixes>> {
        let mut all = self.interfaces.iter_mut().map(|interface| &mut interface.attachment);
        all.try_for_each(|it| it.program.set_rules(&uplinks::rules(config, &it.uplink)))?;
        Ok(AllowedPrefixes::new(&uplinks::allowed(config)).into())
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

/// The index and address of each UDP listener on an uplink, or on kernel sockets.
fn udp_listeners(config: &Config, uplink: Option<&Uplink>) -> Vec<(usize, SocketAddr)> {
    let here = |listener: &config::Listener| listener.transport == Transport::Udp && is_on(listener, uplink);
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

fn take_over(
    uplink: Uplink,
    config: &Config,
    cores: &[usize],
    bells: &[Arc<Waker>],
    backends: &mut [Vec<Box<dyn Backend>>],
    datagrams: &mut Vec<Datagrams>,
) -> Result<Interface> {
    let (settings, rules) = (uplinks::settings(config, &uplink)?, uplinks::rules(config, &uplink));
    let mut attachment = Attachment::new(uplink, rules, uplinks::options(&settings))?;
    let hands = uplinks::assign_queues(&attachment.uplink.devices, &settings, cores)?;
    let workers: Vec<usize> = (0..cores.len()).filter(|&worker| !hands[worker].is_empty()).collect();
    let crews: Vec<_> =
        workers.iter().map(|&worker| (bells[worker].clone(), hands[worker].clone())).collect();
    let mut stacks = attachment.stacks(&crews, uplinks::sources(config, &attachment.uplink))?;
    let exchange = stacks[0].handoff().clone();
    let udp = udp_listeners(config, Some(&attachment.uplink));
    let lanes = if udp.is_empty() { Vec::new() } else { UdpQueue::attach(&mut stacks, &crews) };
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
    let mut queues = Vec::new();
    for (hand, &core) in hands.iter().zip(cores) {
        queues.extend(hand.iter().map(|&attachment::NicQueue { device, number }| Queue {
            device: attachment.uplink.devices[device].name.clone(),
            queue: number,
            core,
        }));
    }
    let interface = Interface { attachment, exchange, backends: indexes, queues };
    interface.announce()?;
    Ok(interface)
}

impl Interface {
    fn announce(&self) -> Result<()> {
        let (uplink, controls) =
            (&self.attachment.uplink, serde_json::to_string(&self.attachment.controls())?);
        info!(interface = uplink.name(), %controls, queues = %serde_json::to_string(&self.queues)?, "attached");
        for device in &uplink.devices {
            let interface = device.name.as_str();
            let mut queues = self.queues.iter().filter(|queue| queue.device == interface);
            if queues.clone().count() < device.queues as usize {
                warn!(
                    interface,
                    "segments that arrive on the other queues are dropped; `matip doctor` checks RSS"
                );
            }
            if let Some(node) = device.numa_node()
                && let Some(far) = queues.find(|queue| !node.cores.contains(&queue.core))
            {
                warn!(interface, core = far.core, near = ?node.cores, "a worker is not on the NIC's NUMA node");
            }
        }
        Ok(())
    }
}
