//! Loads the XDP program, tells it whose traffic is ours, and attaches it to an interface.
//!
//! The program's source is in `ebpf/`; `cargo xtask build-ebpf` turns it into `program.o`.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData, PerCpuArray, Queue, XskMap};
use aya::programs::{ProgramError, Xdp};
use aya::{Ebpf, EbpfLoader, Pod};
use ipnet::IpNet;
use matip_common::limits::{
    MAX_BOND_MEMBERS, MAX_XDP_DIALLED, MAX_XDP_LISTENERS, MAX_XDP_PREFIXES, MAX_XDP_QUEUES, XDP_RATED_SOURCES,
};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

use super::device::Device;
pub use super::keys::DIAL_PORTS;
use super::keys::{
    Address, DEVICES, Dialled, Endpoint, OVER_TCP, OVER_UDP, SAMPLES_PER_SECOND, Sample, Service, Settings,
    Verdict, Vlans, socket_key,
};
use super::rings::Rings;
use super::startup::{Unavailable, outwait_predecessor};
use super::{attachment, rings};

static OBJECT: &[u8] = aya::include_bytes_aligned!("program.o");
/// The object's two programs. The second takes frames that span several buffers.
const ENTRIES: [&str; 2] = ["matip", "matip_frags"];
/// An IPv4 header with every option, which is more than IPv6's.
const LONGEST_IP_HEADER: u32 = 60;
const _: () = assert!(MAX_BOND_MEMBERS == DEVICES);

/// Whose traffic on an interface is the switch's.
#[derive(Clone, Debug, Default)]
pub struct SteeringRules {
    /// An unspecified address stands for every address of its own family.
    pub listeners: Vec<SocketAddr>,
    /// As `listeners` and `dialled`, which are for TCP.
    pub udp_listeners: Vec<SocketAddr>,
    pub udp_dialled: Vec<(IpAddr, SocketAddr)>,
    /// The listeners that take frames only from one VLAN.
    pub vlans: BTreeMap<SocketAddr, Vlans>,
    /// The sources that may reach a listener.
    pub allowed: Vec<IpNet>,
    /// The most SYNs that one of them may send.
    pub connections_per_second: Option<u32>,
    /// The local address and the remote end of each connection that the switch may dial.
    pub dialled: Vec<(IpAddr, SocketAddr)>,
}

impl SteeringRules {
    /// Each map, what it holds, how many of them and how many it can.
    fn sizes(&self) -> [(&'static str, &'static str, usize, usize); 3] {
        [
            ("LISTENERS", "listeners", self.listeners.len() + self.udp_listeners.len(), MAX_XDP_LISTENERS),
            ("ALLOWED", "allowed prefixes", self.allowed.len(), MAX_XDP_PREFIXES),
            ("DIALLED", "dialled addresses", self.dialled.len() + self.udp_dialled.len(), MAX_XDP_DIALLED),
        ]
    }

    fn prefixes(&self) -> BTreeSet<IpNet> {
        self.allowed.iter().map(IpNet::trunc).collect()
    }

    fn check(&self) -> Result<()> {
        for (_, what, count, limit) in self.sizes() {
            ensure!(count <= limit, "{count} {what} on one interface are more than the limit of {limit}");
        }
        Ok(())
    }
}

/// Where the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AttachMode {
    /// In the driver.
    Native,
    /// In the kernel's receive path, with any driver, more slowly, and never with zero-copy rings.
    Generic,
}

impl fmt::Display for AttachMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Native => "native",
            Self::Generic => "generic",
        })
    }
}

/// Frames seen since the program was loaded, by what became of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdicts {
    /// Not ours, and left to the kernel.
    pub passed: u64,
    /// Sent to an AF_XDP socket.
    pub redirected: u64,
    /// Dropped: for a listener, from a source that is not allowed.
    pub denied: u64,
    /// Dropped: a SYN from a source that has sent too many.
    pub limited: u64,
    /// Dropped: ours, but truncated, a fragment, or behind an IPv6 extension header.
    pub malformed: u64,
    /// Dropped: ours, but on a queue that has no socket.
    pub no_socket: u64,
}

/// Where the program counts its verdicts. Any thread may read it.
#[derive(Clone)]
pub struct VerdictCounters(Arc<PerCpuArray<MapData, u64>>);

impl VerdictCounters {
    pub fn read(&self) -> Result<Verdicts> {
        let mut totals = [0; Verdict::COUNT as usize];
        for (total, per_cpu) in totals.iter_mut().zip(self.0.iter()) {
            *total = per_cpu?.iter().sum();
        }
        Ok(Verdicts {
            passed: totals[Verdict::Passed as usize],
            redirected: totals[Verdict::Redirected as usize],
            denied: totals[Verdict::Denied as usize],
            limited: totals[Verdict::Limited as usize],
            malformed: totals[Verdict::Malformed as usize],
            no_socket: totals[Verdict::NoSocket as usize],
        })
    }
}

/// The source of a frame that was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DroppedSource {
    Denied(SocketAddr),
    Limited(SocketAddr),
}

/// What the program tells the driver to do with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Drop,
    Pass,
    Redirect,
}

/// The loaded program, for one uplink. It leaves its devices when this is dropped or the process dies.
pub struct Program {
    links: Vec<OwnedFd>,
    ebpf: Ebpf,
    /// What its maps hold.
    rules: SteeringRules,
    pub counters: VerdictCounters,
}

impl Program {
    pub fn load(rules: &SteeringRules) -> Result<Self> {
        let entries = &ENTRIES[..1 + usize::from(rings::has_multi_buffer()?)];
        let mut loader = EbpfLoader::new();
        loader.btf(None).map_max_entries("SOCKETS", socket_key(0, MAX_XDP_QUEUES as u32));
        loader.map_max_entries("SOURCES", XDP_RATED_SOURCES as u32);
        for (map, _, _, limit) in rules.sizes() {
            loader.map_max_entries(map, limit as u32);
        }
        rules.check()?;
        let load = |loader: &mut EbpfLoader| -> Result<Self> {
            let mut ebpf = loader.load(OBJECT)?;
            for entry in entries {
                <&mut Xdp>::try_from(ebpf.program_mut(entry).context(NO_PROGRAM)?)?.load()?;
            }
            let scoreboard =
                VerdictCounters(Arc::new(ebpf.take_map("VERDICTS").context(NO_MAP)?.try_into()?));
            Ok(Self { links: Vec::new(), ebpf, rules: SteeringRules::default(), counters: scoreboard })
        };
        let mut program = load(&mut loader).map_err(explain_load)?;
        program.set_rules(rules)?;
        Ok(program)
    }

    /// Changes whom it lets through. Whoever is in both the old rules and the new is never turned away.
    pub fn set_rules(&mut self, rules: &SteeringRules) -> Result<()> {
        rules.check()?;
        self.remove_all_but(rules)
            .and_then(|()| self.insert(rules))
            .context("cannot fill the XDP program's maps")?;
        self.rules = rules.clone();
        Ok(())
    }

    /// Lets those of `rules` through as well.
    pub fn add_rules(&mut self, rules: &SteeringRules) -> Result<()> {
        let mut both = self.rules.clone();
        both.allowed = union(&both.allowed, &rules.allowed);
        both.dialled = union(&both.dialled, &rules.dialled);
        both.udp_dialled = union(&both.udp_dialled, &rules.udp_dialled);
        self.set_rules(&both)
    }

    fn remove_all_but(&mut self, rules: &SteeringRules) -> Result<()> {
        let old = self.rules.clone();
        let (before, after) = (old.prefixes(), rules.prefixes());
        let mut allowed = LpmTrie::<_, _, u8>::try_from(self.map_mut("ALLOWED")?)?;
        before.difference(&after).try_for_each(|prefix| allowed.remove(&key_of(prefix)))?;
        let [before, after] = [&old, rules].map(|rules| by_transport(&rules.dialled, &rules.udp_dialled));
        let mut dialled = HashMap::<_, _, Service>::try_from(self.map_mut("DIALLED")?)?;
        for &(local, remote) in before.keys().filter(|key| !after.contains_key(key)) {
            dialled.remove(&Dialled { remote: remote.into(), local: local.into() })?;
        }
        Ok(())
    }

    fn insert(&mut self, rules: &SteeringRules) -> Result<()> {
        let cost = rules.connections_per_second.map_or(0, |rate| 1_000_000_000 / u64::from(rate.max(1)));
        Array::try_from(self.map_mut("CONNECTION_COST")?)?.set(0, cost, 0)?;
        let mut listeners = HashMap::try_from(self.map_mut("LISTENERS")?)?;
        for (listener, transports) in by_transport(&rules.listeners, &rules.udp_listeners) {
            let vlans = rules.vlans.get(&listener).copied().unwrap_or_default();
            listeners.insert(Endpoint::from(listener), Service { transports, vlans }, 0)?;
        }
        // Older kernels refuse even to replace an entry of a full trie.
        let (before, after) = (self.rules.prefixes(), rules.prefixes());
        let mut allowed = LpmTrie::try_from(self.map_mut("ALLOWED")?)?;
        after.difference(&before).try_for_each(|prefix| allowed.insert(&key_of(prefix), 0_u8, 0))?;
        let mut dialled = HashMap::try_from(self.map_mut("DIALLED")?)?;
        for ((local, remote), transports) in by_transport(&rules.dialled, &rules.udp_dialled) {
            let service = Service { transports, ..Service::default() };
            dialled.insert(Dialled { remote: remote.into(), local: local.into() }, service, 0)?;
        }
        Ok(())
    }

    /// Names the devices that it will be attached to. If the sockets carry only a lower `mtu` than those do, it leaves
    /// longer datagrams to the kernel.
    pub fn set_devices(&mut self, devices: &[Device], mtu: Option<u32>) -> Result<()> {
        let settings = Settings {
            devices: std::array::from_fn(|place| devices.get(place).map_or(0, |device| device.index)),
            longest_datagram: mtu.map_or(0, |mtu| mtu - LONGEST_IP_HEADER),
        };
        Ok(Array::try_from(self.map_mut("SETTINGS")?)?.set(0, settings, 0)?)
    }

    pub fn attach(&mut self, device: &Device, how: AttachMode, multi_buffer: bool) -> io::Result<()> {
        let descriptor = || anyhow::Ok(self.entry(multi_buffer)?.fd()?.as_fd().as_raw_fd());
        let program = descriptor().map_err(io::Error::other)?;
        self.links.push(outwait_predecessor(|| create_link(program, device.index, how))?);
        Ok(())
    }

    /// Sends our frames that arrive on `queue` to `rings`, for as long as those exist.
    pub fn register(&mut self, queue: attachment::NicQueue, rings: &Rings) -> Result<()> {
        XskMap::try_from(self.map_mut("SOCKETS")?)?
            .set(socket_key(queue.device, queue.number), rings.as_fd(), 0)
            .with_context(|| format!("cannot give the socket of queue {} to the XDP program", queue.number))
    }

    pub fn verdicts(&self) -> Result<Verdicts> {
        self.counters.read()
    }

    /// A sample of those dropped since the last call. The program takes it at a bounded rate.
    pub fn sample_drops(&mut self) -> Vec<DroppedSource> {
        let Ok(Ok(mut samples)) = self.map_mut("SAMPLES").map(Queue::try_from) else { return Vec::new() };
        let read = |Sample { source, verdict }| match verdict == Verdict::Limited as u16 {
            true => DroppedSource::Limited(source.into()),
            false => DroppedSource::Denied(source.into()),
        };
        std::iter::from_fn(|| samples.pop(0).ok()).take(4 * SAMPLES_PER_SECOND as usize).map(read).collect()
    }

    /// Runs the program on one frame as if it had come on queue 0. The verdict is counted but not carried out.
    pub fn test_run(&self, frame: &[u8]) -> Result<Action> {
        use aya::programs::{TestRun, TestRunOptions};
        let options = TestRunOptions { data_in: Some(frame), ..TestRunOptions::new() };
        Ok(match self.entry(false)?.test_run(options)?.return_value {
            1 => Action::Drop,
            2 => Action::Pass,
            4 => Action::Redirect,
            other => anyhow::bail!("the XDP program returned the unexpected action {other}"),
        })
    }

    fn entry(&self, multi_buffer: bool) -> Result<&Xdp> {
        Ok(self.ebpf.program(ENTRIES[usize::from(multi_buffer)]).context(NO_PROGRAM)?.try_into()?)
    }

    fn map_mut(&mut self, name: &str) -> Result<&mut Map> {
        self.ebpf.map_mut(name).context(NO_MAP)
    }
}

fn key_of(prefix: &IpNet) -> Key<Address> {
    Key::new(Address::BITS - u128::BITS + u32::from(prefix.prefix_len()), prefix.network().into())
}

fn union<T: Copy + Ord>(one: &[T], other: &[T]) -> Vec<T> {
    one.iter().chain(other).copied().collect::<BTreeSet<_>>().into_iter().collect()
}

/// Each key once, with a bit for each transport that has it.
fn by_transport<K: Copy + Ord>(tcp: &[K], udp: &[K]) -> BTreeMap<K, u16> {
    let mut transports: BTreeMap<_, _> = tcp.iter().map(|&key| (key, OVER_TCP)).collect();
    udp.iter().for_each(|&key| *transports.entry(key).or_default() |= OVER_UDP);
    transports
}

const NO_PROGRAM: &str = "the XDP object lacks a program; rebuild it with `cargo xtask build-ebpf`";
const NO_MAP: &str = "the XDP object lacks a map; rebuild it with `cargo xtask build-ebpf`";

/// Attaches as a bpf_link, which ends with its descriptor. When that is refused, aya's own `attach` tries
/// netlink, and such an attachment would outlive a killed switch.
fn create_link(program: RawFd, device_index: u32, how: AttachMode) -> io::Result<OwnedFd> {
    const BPF_LINK_CREATE: libc::c_int = 28;
    const BPF_XDP: u32 = 37;
    const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
    const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
    let flags = match how {
        AttachMode::Native => XDP_FLAGS_DRV_MODE,
        AttachMode::Generic => XDP_FLAGS_SKB_MODE,
    };
    let attributes = [program as u32, device_index, BPF_XDP, flags];
    // SAFETY: `attributes` is the start of `bpf_attr.link_create`, and the kernel takes the rest as zeros.
    let link = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &raw const attributes, size_of_val(&attributes))
    };
    if link < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(link as RawFd) })
}

fn explain_load(error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    // Without CAP_PERFMON, most kernels' verifiers refuse a program that skips a header of variable length.
    let trusted = CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
    let is_trusted = || capabilities(None).is_ok_and(|sets| sets.effective.intersects(trusted));
    if code == Some(libc::EPERM) || (code == Some(libc::EACCES) && !is_trusted()) {
        let hint = if is_trusted() { " (on Linux 5.10, `ulimit -l` has to allow its maps too)" } else { "" };
        return Unavailable::not_permitted(&format!("load the XDP program{hint}")).into();
    }
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    match (error.downcast_ref(), code) {
        (Some(ProgramError::LoadError { io_error, verifier_log }), _) => {
            // The log lists the instructions up to the one at fault, then the reason, and then statistics.
            let log = verifier_log.to_string();
            let before_statistics =
                |line: &&str| !line.starts_with("verification time") && !line.starts_with("processed");
            let reason = log.lines().take_while(before_statistics).last().unwrap_or("it gives no reason");
            anyhow::anyhow!("the verifier of Linux {release} refuses the XDP program ({io_error}): {reason}")
        }
        (_, Some(libc::ENOSYS | libc::EINVAL)) => Unavailable::Kernel(format!(
            "Linux {release} lacks CONFIG_BPF_SYSCALL, or a map of the XDP program: {error:#}"
        ))
        .into(),
        _ => error.context("cannot load the XDP program"),
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        let (version, bits) = match address {
            IpAddr::V4(address) => (4, u128::from(address.to_bits()) << 96),
            IpAddr::V6(address) => (6, address.to_bits()),
        };
        Self { version, words: std::net::Ipv6Addr::from_bits(bits).segments().map(u16::to_be) }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(endpoint: SocketAddr) -> Self {
        Self { address: endpoint.ip().into(), port: endpoint.port().to_be() }
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(Endpoint { address, port }: Endpoint) -> Self {
        let long = std::net::Ipv6Addr::from(address.words.map(u16::from_be));
        let short = std::net::Ipv4Addr::from_bits((long.to_bits() >> 96) as u32);
        Self::new(if address.version == 4 { short.into() } else { long.into() }, u16::from_be(port))
    }
}

// SAFETY: `repr(C)` and made of `u16` alone, so there is no padding and every bit pattern is valid.
unsafe impl Pod for Address {}
// SAFETY: as for `Address`.
unsafe impl Pod for Endpoint {}
// SAFETY: as for `Address`.
unsafe impl Pod for Dialled {}
// SAFETY: as for `Address`.
unsafe impl Pod for Sample {}
// SAFETY: as for `Address`.
unsafe impl Pod for Service {}
// SAFETY: as for `Address`, but of `u32`.
unsafe impl Pod for Settings {}
