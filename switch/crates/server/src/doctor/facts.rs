//! Gathers facts about the host, a NIC and a disk. Nothing here changes or judges anything.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use matip_config::Config;
use matip_journal::disk::Space;
use matip_net::interfaces::{Interface, Interfaces};
use matip_net::netdev;
use matip_net::xdp::device::{Device, NumaNode, Offloads, read_cores};
use matip_net::xdp::program::{Program, SteeringRules};
use matip_net::xdp::rings;
use matip_net::xdp::uplink::Uplink;
use netlink_packet_route::link::InfoKind;
use rustix::fs::Access;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::runtime::cores;

/// The configuration that the systemd unit uses.
const UNIT_CONFIGURATION: &str = "/etc/matip/matip.toml";
/// The package, the tarball or an operator puts the unit in systemd/system under one of these.
const UNIT_PREFIXES: [&str; 4] = ["/usr/lib", "/lib", "/usr/local/lib", "/etc"];

/// Who runs the switch. This process's privileges say something about the switch's only for `ThisUser`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    ThisUser,
    /// The systemd unit is installed, and stopped.
    Systemd,
    /// The switch is running now.
    Running,
}

impl Runner {
    /// Finds out who runs the configuration in `file`. `in_use` says that its data directory is known to be in use.
    pub fn of(file: &Path, in_use: bool) -> Runner {
        let is_units = fs::canonicalize(UNIT_CONFIGURATION)
            .is_ok_and(|own| fs::canonicalize(file).is_ok_and(|it| it == own))
            && Path::new("/run/systemd/system").exists()
            && UNIT_PREFIXES
                .iter()
                .any(|prefix| Path::new(prefix).join("systemd/system/matip.service").exists());
        // The data directory would show this too, but not every user may read it.
        let unit_runs = || fs::symlink_metadata("/run/systemd/units/invocation:matip.service").is_ok();
        match (in_use || (is_units && unit_runs()), is_units) {
            (true, _) => Runner::Running,
            (false, true) => Runner::Systemd,
            (false, false) => Runner::ThisUser,
        }
    }
}

pub struct Host {
    pub runner: Runner,
    pub release: String,
    /// The outcome of loading the XDP program, which is attached to nothing.
    pub program: Result<()>,
    pub has_multi_buffer: Option<bool>,
    pub page_bytes: u32,
    /// The capabilities that apply to the whole host. Inside a user namespace there are none.
    pub capabilities: CapabilitySet,
    /// The limit on locked memory, if there is one.
    pub lockable_bytes: Option<u64>,
    pub cores: Vec<usize>,
    pub runs_irqbalance: bool,
}

impl Host {
    pub fn gather(runner: Runner) -> Result<Host> {
        let is_confined = fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
        let is_irqbalance =
            |it: fs::DirEntry| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"irqbalance\n");
        Ok(Host {
            runner,
            release: rustix::system::uname().release().to_string_lossy().into_owned(),
            program: Program::load(&SteeringRules::default()).map(drop),
            has_multi_buffer: rings::has_multi_buffer().ok(),
            page_bytes: rustix::param::page_size() as u32,
            capabilities: if is_confined { CapabilitySet::empty() } else { capabilities(None)?.effective },
            lockable_bytes: getrlimit(Resource::Memlock).current,
            cores: cores::allowed()?,
            runs_irqbalance: fs::read_dir("/proc").into_iter().flatten().flatten().any(is_irqbalance),
        })
    }

    /// The limit on the switch's locked memory, if this process's limit applies to it.
    pub fn memory_limit(&self) -> Option<u64> {
        let applies = self.runner == Runner::ThisUser && !self.capabilities.contains(CapabilitySet::IPC_LOCK);
        self.lockable_bytes.filter(|_| applies)
    }

    /// The kernel's major and minor version.
    pub fn version(&self) -> (u32, u32) {
        let mut numbers =
            self.release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}

/// The facts about one NIC. `None` means that the kernel or the driver does not report the value.
pub struct Nic {
    pub device: Device,
    /// The name of the NIC's bond, or else of the NIC.
    pub base: String,
    /// Whether the configuration has a listener on this NIC.
    pub is_configured: bool,
    /// The attached XDP program: its mode as `ip link` names it, and its ID.
    pub program: Option<(&'static str, u32)>,
    pub offloads: Offloads,
    /// Whether a listener on every address would get the frames of a VLAN device above it.
    pub carries_vlans: bool,
    /// The other end of a veth, if that is in this namespace.
    pub peer: Option<(String, Offloads)>,
    pub indirection_table: Option<Vec<u32>>,
    /// Whether RSS hashes the TCP ports, over IPv4 and over IPv6.
    pub hashes_ports: [Option<bool>; 2],
    pub interrupts: Vec<Interrupt>,
    pub node: Option<NumaNode>,
    /// Whether both `napi_defer_hard_irqs` and `gro_flush_timeout` are set.
    pub defers_interrupts: Option<bool>,
}

pub struct Interrupt {
    pub queue: u32,
    pub number: u32,
    pub cores: Vec<usize>,
}

impl Nic {
    pub fn gather(device: Device, uplink: &Uplink, config: &Config, interfaces: &Interfaces) -> Result<Nic> {
        let own = interfaces.get(device.index).context("the interface has gone")?;
        let peer =
            own.parent.filter(|_| own.kind == Some(InfoKind::Veth)).and_then(|index| interfaces.get(index));
        let tags = |listener: &matip_config::Listener| uplink.tags_of(listener.interface()?);
        let mut listeners =
            config.listeners.iter().filter_map(|it| Some((it.address.ip(), tags(it)?))).peekable();
        let is_configured = listeners.peek().is_some();
        let takes_all =
            !is_configured || listeners.any(|(address, tags)| address.is_unspecified() && tags.is_empty());
        let is_vlan = |other: &Interface| other.tag.is_some() && other.parent == Some(uplink.base.index);
        let offloads_of = |name: &str| Device::find(name).ok()?.offloads().ok();
        let [irqs, timeout] =
            ["napi_defer_hard_irqs", "gro_flush_timeout"].map(|file| device.attribute(file));
        Ok(Nic {
            base: uplink.base.name.clone(),
            is_configured,
            program: own.program,
            offloads: device.offloads().context("cannot read the offloads")?,
            carries_vlans: takes_all && interfaces.all.iter().any(is_vlan),
            peer: peer.and_then(|peer| Some((peer.name.clone(), offloads_of(&peer.name)?))),
            indirection_table: device.indirection_table(),
            hashes_ports: device.hashes_ports(),
            interrupts: (0..device.queues).filter_map(|queue| interrupt(&device, queue)).collect(),
            node: device.numa_node(),
            defers_interrupts: irqs.zip(timeout).map(|(irqs, timeout)| irqs != "0" && timeout != "0"),
            device,
        })
    }
}

fn interrupt(device: &Device, queue: u32) -> Option<Interrupt> {
    let number = netdev::interrupt(device.index, queue).ok()?;
    let read = |file| read_cores(&format!("/proc/irq/{number}/{file}"));
    let cores = read("effective_affinity_list").or_else(|| read("smp_affinity_list"))?;
    Some(Interrupt { queue, number, cores })
}

pub struct FileSystem {
    pub directory: PathBuf,
    /// The file system's magic number.
    pub kind: u32,
    pub space: Space,
    pub is_writable: bool,
}

impl FileSystem {
    /// If the directory does not exist yet, its nearest existing ancestor is examined.
    pub fn gather(directory: &Path) -> io::Result<FileSystem> {
        let directory = std::path::absolute(directory)?;
        let existing = directory.ancestors().find(|path| path.exists()).ok_or(io::ErrorKind::NotFound)?;
        if !existing.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(FileSystem {
            kind: rustix::fs::statfs(existing)?.f_type as u32,
            space: rustix::fs::statvfs(existing)?.into(),
            is_writable: rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK).is_ok(),
            directory,
        })
    }
}
