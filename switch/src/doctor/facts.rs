//! What the kernel says of the host, a NIC and a disk. Nothing here changes or judges anything.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage, LinkXdp};
use rustix::fs::Access;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::net::netdev::{self, Features};
use crate::net::netlink;
use crate::net::xdp::device::{Device, Node, Offloads, read_cores};
use crate::runtime::cores;

pub struct Host {
    pub program: String,
    pub release: String,
    pub has_xdp_sockets: bool,
    /// Those that count for the whole host, which inside a user namespace are none.
    pub capabilities: CapabilitySet,
    /// None if there is no limit.
    pub lockable_bytes: Option<u64>,
    pub cores: Vec<usize>,
    pub runs_irqbalance: bool,
}

impl Host {
    pub fn gather() -> Result<Host> {
        let is_confined = fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
        let socket = rustix::net::socket(AddressFamily::XDP, SocketType::RAW, None);
        let is_irqbalance = |process: fs::DirEntry| {
            fs::read(process.path().join("comm")).is_ok_and(|name| name == b"irqbalance\n")
        };
        Ok(Host {
            program: std::env::current_exe()
                .map_or_else(|_| "matip".to_owned(), |path| path.display().to_string()),
            release: rustix::system::uname().release().to_string_lossy().into_owned(),
            has_xdp_sockets: socket.err() != Some(rustix::io::Errno::AFNOSUPPORT),
            capabilities: if is_confined {
                CapabilitySet::empty()
            } else {
                rustix::thread::capabilities(None)?.effective
            },
            lockable_bytes: getrlimit(Resource::Memlock).current,
            cores: cores::allowed()?,
            runs_irqbalance: fs::read_dir("/proc").into_iter().flatten().flatten().any(is_irqbalance),
        })
    }

    /// The first two numbers of the release.
    pub fn version(&self) -> (u32, u32) {
        let mut numbers =
            self.release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}

/// A `None` is something that the kernel or the driver does not say.
pub struct Nic {
    pub device: Device,
    pub is_up: bool,
    pub has_carrier: bool,
    pub features: Option<Features>,
    /// An attached XDP program: the word that `ip link` has for its mode, and its identifier.
    pub program: Option<(&'static str, u32)>,
    pub offloads: Offloads,
    /// Whether a VLAN device of this namespace sits on it.
    pub carries_vlans: bool,
    /// The other end of a veth, if that is in this namespace.
    pub peer: Option<(String, Offloads)>,
    pub indirection_table: Option<Vec<u32>>,
    /// Over IPv4 and IPv6.
    pub hashes_ports: [Option<bool>; 2],
    pub interrupts: Vec<Interrupt>,
    pub node: Option<Node>,
    /// Whether both `napi_defer_hard_irqs` and `gro_flush_timeout` are set.
    pub defers_interrupts: Option<bool>,
}

pub struct Interrupt {
    pub queue: u32,
    pub number: u32,
    pub cores: Vec<usize>,
}

impl Nic {
    pub fn gather(device: Device) -> Result<Nic> {
        let links = netlink::links().context("cannot list the interfaces")?;
        let link =
            links.iter().find(|link| link.header.index == device.index).context("the interface has gone")?;
        let peer = links.iter().find(|other| is_joined(other, &InfoKind::Veth, device.index));
        let is_set = |file| Some(device.attribute(file)? != "0");
        Ok(Nic {
            is_up: link.header.flags.contains(LinkFlags::Up),
            has_carrier: link.header.flags.contains(LinkFlags::LowerUp),
            features: netdev::features(device.index).ok(),
            program: program(link),
            offloads: device.offloads().context("cannot read the offloads")?,
            carries_vlans: links.iter().any(|other| is_joined(other, &InfoKind::Vlan, device.index)),
            peer: peer.and_then(name_and_offloads),
            indirection_table: device.indirection_table(),
            hashes_ports: device.hashes_ports(),
            interrupts: (0..device.queues).filter_map(|queue| interrupt(&device, queue)).collect(),
            node: device.node(),
            defers_interrupts: is_set("napi_defer_hard_irqs")
                .zip(is_set("gro_flush_timeout"))
                .map(|(a, b)| a && b),
            device,
        })
    }
}

/// Whether `link` is of this kind, and its parent or peer is the interface `index` of this namespace.
fn is_joined(link: &LinkMessage, kind: &InfoKind, index: u32) -> bool {
    let kind = LinkInfo::Kind(kind.clone());
    link.attributes.contains(&LinkAttribute::Link(index))
        && link
            .attributes
            .iter()
            .any(|attribute| matches!(attribute, LinkAttribute::LinkInfo(info) if info.contains(&kind)))
        && !link.attributes.iter().any(|attribute| matches!(attribute, LinkAttribute::LinkNetNsId(_)))
}

fn name_and_offloads(link: &LinkMessage) -> Option<(String, Offloads)> {
    link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::IfName(name) => Some((name.clone(), Device::find(name).ok()?.offloads().ok()?)),
        _ => None,
    })
}

fn program(link: &LinkMessage) -> Option<(&'static str, u32)> {
    let attached = |detail: &LinkXdp| match *detail {
        LinkXdp::DrvProgId(id) => Some(("xdpdrv", id)),
        LinkXdp::SkbProgId(id) => Some(("xdpgeneric", id)),
        _ => None,
    };
    link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Xdp(details) => details.iter().find_map(attached),
        _ => None,
    })
}

fn interrupt(device: &Device, queue: u32) -> Option<Interrupt> {
    let number = netdev::interrupt(device.index, queue).ok()?;
    let read = |file| read_cores(&format!("/proc/irq/{number}/{file}"));
    Some(Interrupt {
        queue,
        number,
        cores: read("effective_affinity_list").or_else(|| read("smp_affinity_list"))?,
    })
}

pub struct Disk {
    pub directory: PathBuf,
    /// The file system's magic number.
    pub kind: u32,
    pub free_bytes: u64,
    pub is_writable: bool,
}

impl Disk {
    /// A directory that is yet to be made is judged by the nearest one above it.
    pub fn gather(directory: &Path) -> io::Result<Disk> {
        let directory = std::path::absolute(directory)?;
        let existing = directory.ancestors().find(|path| path.exists()).ok_or(io::ErrorKind::NotFound)?;
        if !existing.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let space = rustix::fs::statvfs(existing)?;
        Ok(Disk {
            kind: rustix::fs::statfs(existing)?.f_type as u32,
            free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
            is_writable: rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK).is_ok(),
            directory,
        })
    }
}
