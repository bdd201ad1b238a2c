//! Sets up the network and the scratch folder of one trial, and the generator's backends on that network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use matip_common::mailbox::Waker;
use matip_config::Transport;
use matip_net::kernel::KernelBackend;
use matip_net::udp::UdpBackend;
use matip_net::xdp::attachment::{self, Attachment, NicQueue, XdpOptions};
use matip_net::xdp::device::Device;
use matip_net::xdp::program::SteeringRules;
use matip_net::xdp::udp_queue::UdpQueue;
use matip_net::xdp::uplink::Uplink;
use matip_net::{Backend, netlink};
use matip_tls::TlsPeer;
use matip_wire::matip;
use tempfile::TempDir;

use super::{RunConfig, certificate, tuning};
use crate::bed::{self, Bed, NapiMode, Side};

/// How many frames the generator and the mirror take from a ring at a time.
pub(super) const BATCH: usize = 64;
const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Clone, Debug)]
pub enum Location {
    /// A fresh veth bed for each trial.
    Bed {
        offloads: bool,
    },
    Loopback,
    /// The user runs the server on another host. If `sources` is empty, the interface's addresses are used.
    Remote {
        target: SocketAddr,
        interface: Option<String>,
        sources: Vec<IpAddr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SocketKind {
    /// AF_XDP and TCP in user space
    Xdp,
    /// Ordinary sockets
    Kernel,
}

pub struct TrialSite {
    /// Where the server is to listen. On loopback the port is 0.
    pub server: SocketAddr,
    /// The generator's addresses.
    pub sources: Vec<IpAddr>,
    pub transport: Transport,
    /// With TLS, the identity that the server must prove. Its certificate is in the folder.
    pub tls: Option<TlsPeer>,
    interface: Option<String>,
    bed: Option<Bed>,
    napi: OnceLock<NapiMode>,
    folder: Option<TempDir>,
}

impl TrialSite {
    pub fn new(config: &RunConfig) -> Result<TrialSite> {
        let (server, sources, interface, bed) = match &config.location {
            &Location::Bed { offloads } => {
                let queues = config.generator_cores.len().max(config.server_cores.len()) as u32;
                let bed = Bed::new(bed::BedOptions { queues, offloads, ..Default::default() })?;
                let sources = bed.peers.ipv4.iter().map(|&address| address.into()).collect();
                let server = (bed.switch.ipv4[0], matip::PORT).into();
                (server, sources, Some(bed.peers.interface.clone()), Some(bed))
            }
            Location::Loopback => ((LOCALHOST, 0).into(), vec![LOCALHOST], None, None),
            Location::Remote { target, interface, sources } if sources.is_empty() => {
                (*target, own_sources(*target, interface.as_deref())?, interface.clone(), None)
            }
            Location::Remote { target, interface, sources } => {
                (*target, sources.clone(), interface.clone(), None)
            }
        };
        let is_local = !matches!(config.location, Location::Remote { .. });
        let folder = is_local.then(|| scratch_folder(config)).transpose()?;
        let (transport, napi) = (config.transport, OnceLock::new());
        let mut site = TrialSite { server, sources, transport, tls: None, interface, bed, napi, folder };
        if config.tls {
            site.tls = Some(certificate::issue(site.folder()?)?);
        }
        Ok(site)
    }

    /// The server's side of the bed, if there is one.
    pub fn server_side(&self) -> Option<&Side> {
        self.bed.as_ref().map(|bed| &bed.switch)
    }

    /// Sets the bed's NAPI mode, once traffic flows. `delivered` counts the messages so far.
    pub(super) fn tune(&self, config: &RunConfig, delivered: impl Fn() -> u64) -> Result<()> {
        let Some(bed) = &self.bed else { return Ok(()) };
        let set = |mode| bed.set_napi_mode(mode, [&config.server_cores, &config.generator_cores]);
        // An open loop measures latency, which a thread would add to. Over UDP, a frame lost in a change fails the run.
        let may_tune = config.workload.rate.is_none() && self.transport == Transport::Tcp;
        let mode = match config.napi {
            None if may_tune => tuning::tune(set, delivered, config.warm_up)?,
            None | Some(NapiMode::Softirq) => NapiMode::Softirq,
            Some(mode) => set(mode).map(|()| mode)?,
        };
        self.napi.get_or_init(|| mode);
        Ok(())
    }

    /// The mode in which the bed was measured.
    pub(super) fn napi(&self) -> Option<NapiMode> {
        self.napi.get().copied()
    }

    /// The folder for the server's files, which is removed after the trial.
    pub fn folder(&self) -> Result<&Path> {
        self.folder.as_ref().map(TempDir::path).context("a server cannot be started on another host")
    }

    /// Runs `work` in the generator's network namespace.
    pub fn at_generator<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.bed {
            Some(bed) => bed.peers.run(work),
            None => work(),
        }
    }

    pub(super) fn uplink(&self) -> Result<Uplink> {
        let name = self.interface.as_deref().context("AF_XDP needs the test bed, or --interface")?;
        self.at_generator(|| Uplink::find(name))
    }

    pub(super) fn driver(&self) -> Option<String> {
        self.uplink().ok().map(|mut uplink| uplink.devices.swap_remove(0).driver)
    }

    /// The XDP rules that steer the replies from `target` to the generator.
    pub(super) fn rules(&self, target: SocketAddr) -> SteeringRules {
        let dialled = self.sources.iter().map(|&source| (source, target)).collect();
        match self.transport {
            Transport::Tcp => SteeringRules { dialled, ..SteeringRules::default() },
            Transport::Udp => SteeringRules { udp_dialled: dialled, ..SteeringRules::default() },
        }
    }

    /// Creates a backend for each generator thread, and the XDP attachment if they use AF_XDP.
    pub(super) fn backends(
        &self,
        config: &RunConfig,
        target: SocketAddr,
    ) -> Result<(Option<Attachment>, Backends)> {
        let threads = config.generator_cores.len();
        if config.generator == SocketKind::Kernel {
            let kernel = |_| {
                Ok(match self.transport {
                    Transport::Tcp => Box::new(KernelBackend::new(Vec::new())?) as Box<dyn Backend>,
                    Transport::Udp => Box::new(UdpBackend::new(Vec::new(), None)?),
                })
            };
            return Ok((None, (0..threads).map(kernel).collect::<Result<_>>()?));
        }
        let uplink = self.uplink()?;
        let mut attachment =
            self.at_generator(|| Attachment::new(uplink, self.rules(target), xdp_options(config)))?;
        let queues = distribute_queues(&attachment.uplink, threads)?.into_iter();
        let workers = queues.map(|queues| Ok((Waker::new()?, queues))).collect::<Result<Vec<_>>>()?;
        let mut stacks = self.at_generator(|| attachment.stacks(&workers, Vec::new()))?;
        if self.transport == Transport::Udp {
            let queues = UdpQueue::attach(&mut stacks, &workers);
            let udp = |(queue, stack)| {
                Ok(Box::new(UdpBackend::new(Vec::new(), Some(queue))?.with_stack(Box::new(stack))) as _)
            };
            return Ok((Some(attachment), queues.into_iter().zip(stacks).map(udp).collect::<Result<_>>()?));
        }
        Ok((Some(attachment), stacks.into_iter().map(|stack| Box::new(stack) as Box<dyn Backend>).collect()))
    }
}

type Backends = Vec<Box<dyn Backend>>;

/// Makes a folder for a server's files, which is removed when it is dropped.
pub(super) fn scratch_folder(config: &RunConfig) -> Result<TempDir> {
    TempDir::with_prefix_in("matip-bench-", &config.scratch)
        .with_context(|| format!("cannot make a folder in {}", config.scratch.display()))
}

/// Distributes all the queues over the threads, since a reply can arrive on any queue.
pub(super) fn distribute_queues(uplink: &Uplink, threads: usize) -> Result<Vec<Vec<NicQueue>>> {
    for Device { name, queues, .. } in &uplink.devices {
        ensure!(
            threads <= *queues as usize,
            "each of {threads} threads needs a queue, and {name} has {queues}; try `ethtool -L {name} combined {threads}`"
        );
    }
    attachment::assign_queues(&uplink.devices, None, threads)
}

/// Sizes the rings to hold all that can be in flight, but no larger, so that they stay in the cache.
pub(super) fn xdp_options(config: &RunConfig) -> XdpOptions {
    let mut options = XdpOptions { batch: BATCH, ..Default::default() };
    options.rings.ring_size = ring_size(&config.workload);
    options
}

/// The default ring size, unless more frames can be in flight. Small writes may leave frames half empty.
pub(super) fn ring_size(workload: &super::Workload) -> u32 {
    let bytes = workload.link_window() * workload.message_bytes as u32;
    let frames = workload.sessions.saturating_mul(bytes.div_ceil(700));
    let usual = XdpOptions::default().rings.ring_size;
    frames.min(matip_common::limits::MAX_RING_SIZE).next_power_of_two().max(usual)
}

/// The interface's addresses that can reach `target`, or else the one that the kernel would choose.
fn own_sources(target: SocketAddr, interface: Option<&str>) -> Result<Vec<IpAddr>> {
    let Some(name) = interface else {
        let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(target).with_context(|| format!("there is no route to {target}"))?;
        return Ok(vec![socket.local_addr()?.ip()]);
    };
    let mut sources = netlink::addresses(Device::find(name)?.index)?;
    sources.retain(|source| match source {
        IpAddr::V4(_) => target.is_ipv4(),
        IpAddr::V6(source) => target.is_ipv6() && !source.is_unicast_link_local(),
    });
    let remedy = "add one with `ip address add`";
    ensure!(!sources.is_empty(), "{name} has no address from which to reach {target}; {remedy}");
    Ok(sources)
}
