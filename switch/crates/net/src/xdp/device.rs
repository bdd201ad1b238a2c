//! Reads a NIC's properties with ioctls. These answer for the calling thread's network namespace, whereas
//! /sys/class/net shows the namespace of whoever mounted it.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::quirks::Quirks;
use crate::netdev::{self, Features};

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GTXCSUM: u32 = 0x16;
const ETHTOOL_STXCSUM: u32 = 0x17;
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GTSO: u32 = 0x1e;
const ETHTOOL_STSO: u32 = 0x1f;
const ETHTOOL_GFLAGS: u32 = 0x25;
const ETHTOOL_GRXFH: u32 = 0x29;
const ETHTOOL_SGRO: u32 = 0x2c;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETHTOOL_GRXFHINDIR: u32 = 0x38;
const ETHTOOL_GFEATURES: u32 = 0x3a;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
const ETH_SS_FEATURES: u32 = 4;
/// The length of a feature's name, in 32-bit words.
const STRING_WORDS: usize = 8;
const ETH_FLAG_RXVLAN: u32 = 1 << 8;
const ETH_FLAG_LRO: u32 = 1 << 15;
const TCP_V4_FLOW: u32 = 0x01;
const TCP_V6_FLOW: u32 = 0x05;
/// RXH_L4_B_0_1 and RXH_L4_B_2_3.
const HASH_ON_PORTS: u64 = 0b11 << 6;
/// Room for the fixed part of every structure that is asked for here, in 32-bit words.
const ANY_WORDS: usize = 63;
const VIRTIO_F_ACCESS_PLATFORM: usize = 33;

/// An Ethernet interface, as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    pub index: u32,
    pub mac: [u8; 6],
    pub mtu: u32,
    /// The number of receive queues in use.
    pub queues: u32,
    pub driver: String,
    /// Linux reports these only from version 6.3.
    pub features: Option<Features>,
}

/// The state of one feature, as `ethtool -k` shows it.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub is_on: bool,
    pub is_fixed: bool,
}

/// The offloads that are on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offloads {
    pub transmit_checksum: bool,
    pub segmentation: bool,
    pub large_receive: bool,
    pub vlan_stripping: bool,
}

/// The NUMA node that a device is attached to.
#[derive(Clone, Debug)]
pub struct NumaNode {
    pub number: usize,
    pub cores: Vec<usize>,
}

impl Device {
    pub fn find(name: &str) -> Result<Self> {
        Self::find_for(name, "the xdp backend needs; for loopback, tunnels and VPNs use backend = \"kernel\"")
    }

    /// If the interface is not Ethernet, the error names `purpose` as the thing that needs Ethernet.
    pub(crate) fn find_for(name: &str, purpose: &str) -> Result<Self> {
        match Device::read(name) {
            Ok(Some(device)) => Ok(device),
            Ok(None) => bail!("interface {name:?} is not an Ethernet device, which {purpose}"),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => bail!(
                "there is no interface {name:?} in this network namespace; `ip link` lists those there are"
            ),
            Err(error) => Err(error).with_context(|| format!("cannot look up interface {name:?}")),
        }
    }

    /// Returns `None` if the interface is not Ethernet.
    fn read(name: &str) -> io::Result<Option<Device>> {
        let ask = |request| ioctl(name, request, &mut [0; 64]);
        let (index, mtu) = (ask(libc::SIOCGIFINDEX)?, ask(libc::SIOCGIFMTU)?);
        let hardware = ask(libc::SIOCGIFHWADDR)?;
        // SAFETY: each request fills the member of the union that is read from its answer.
        let (index, mtu, hardware) = unsafe { (index.ifru_ifindex, mtu.ifru_mtu, hardware.ifru_hwaddr) };
        if hardware.sa_family != libc::ARPHRD_ETHER {
            return Ok(None);
        }
        let driver = ethtool(name, &[ETHTOOL_GDRVINFO], ANY_WORDS).ok().and_then(|info| text(&info[..8]));
        let device = Device {
            name: name.to_owned(),
            index: index as u32,
            mac: std::array::from_fn(|at| hardware.sa_data[at].to_ne_bytes()[0]),
            mtu: mtu as u32,
            queues: 0,
            driver: driver.unwrap_or_else(|| "unknown".to_owned()),
            features: None,
        };
        Ok(Some(Device { features: device.read_features(), queues: device.count_queues(), ..device }))
    }

    /// Counts the receive and the transmit queues, if the driver says. One with a single queue usually does not.
    pub(super) fn channels(&self) -> Option<[u32; 2]> {
        let words = ethtool(&self.name, &[ETHTOOL_GCHANNELS], ANY_WORDS).ok()?;
        let [_, _, _, _, receive, transmit, _, combined] = *words.first_chunk()?;
        Some([receive, transmit].map(|only| (only + combined).max(1)))
    }

    /// Falls back on /sys, because some drivers do not report their queues, such as vmxnet3 on Linux 5.10.
    fn count_queues(&self) -> u32 {
        let is_listed =
            |queue: &u32| self.own_folder().is_some_and(|it| it.join(format!("queues/rx-{queue}")).exists());
        self.channels().map_or_else(|| 1 + (1..).take_while(is_listed).count() as u32, |[receive, _]| receive)
    }

    fn read_features(&self) -> Option<Features> {
        let mut features = netdev::features(self.index).ok()?;
        // virtio_net claims zero-copy on every device, and has it only on those that use the DMA interface.
        if self.driver == "virtio_net"
            && let Some(bits) = self.attribute("device/features")
        {
            features.zero_copy &= bits.as_bytes().get(VIRTIO_F_ACCESS_PLATFORM) == Some(&b'1');
        }
        Some(features)
    }

    pub fn quirks(&self) -> Quirks {
        Quirks::of(&self.driver)
    }

    /// Looks a feature up by the kernel's name for it. Returns `None` if the kernel has no such feature.
    pub fn feature(&self, name: &str) -> Option<Feature> {
        let ask = |head: &[u32], length| ethtool(&self.name, head, length).ok();
        let set = (1_u64 << ETH_SS_FEATURES).to_ne_bytes();
        let [first, second] = [0, 1].map(|half| u32::from_ne_bytes(set.as_chunks().0[half]));
        let count = ask(&[ETHTOOL_GSSET_INFO, 0, first, second], 1)?[0];
        let names = ask(&[ETHTOOL_GSTRINGS, ETH_SS_FEATURES, count], count as usize * STRING_WORDS)?;
        let bit = names.chunks(STRING_WORDS).position(|words| text(words).as_deref() == Some(name))?;
        let blocks = count.div_ceil(u32::BITS);
        let states = ask(&[ETHTOOL_GFEATURES, blocks], 4 * blocks as usize)?;
        let [changeable, _, active, _] =
            states.as_chunks().0[bit / 32].map(|word| word >> (bit % 32) & 1 == 1);
        Some(Feature { is_on: active, is_fixed: !changeable })
    }

    /// Makes the kernel compute checksums and split segments itself, so that frames look as they would on a wire.
    pub fn disable_transmit_offloads(&self) -> Result<()> {
        let turn_off = |command| ethtool(&self.name, &[command, 0], 0).map(drop);
        let outcome = [ETHTOOL_STSO, ETHTOOL_STXCSUM].into_iter().try_for_each(turn_off);
        outcome.with_context(|| format!("cannot turn off the offloads of {}", self.name))
    }

    pub fn set_gro(&self, is_on: bool) -> io::Result<()> {
        ethtool(&self.name, &[ETHTOOL_SGRO, is_on.into()], 0).map(drop)
    }

    pub fn offloads(&self) -> io::Result<Offloads> {
        let value = |command| ethtool(&self.name, &[command], 1).map(|words| words[0]);
        let flags = value(ETHTOOL_GFLAGS)?;
        Ok(Offloads {
            transmit_checksum: value(ETHTOOL_GTXCSUM)? != 0,
            segmentation: value(ETHTOOL_GTSO)? != 0,
            large_receive: flags & ETH_FLAG_LRO != 0,
            vlan_stripping: flags & ETH_FLAG_RXVLAN != 0,
        })
    }

    /// The queue for each value of the RSS hash. None if the driver has no such table.
    pub fn indirection_table(&self) -> Option<Vec<u32>> {
        let size = ethtool(&self.name, &[ETHTOOL_GRXFHINDIR], ANY_WORDS).ok()?[0];
        ethtool(&self.name, &[ETHTOOL_GRXFHINDIR, size], size as usize).ok().filter(|table| !table.is_empty())
    }

    /// Whether RSS hashes TCP's ports, over IPv4 and over IPv6. None where the driver does not say.
    pub fn hashes_ports(&self) -> [Option<bool>; 2] {
        [TCP_V4_FLOW, TCP_V6_FLOW].map(|flow| {
            let words = ethtool(&self.name, &[ETHTOOL_GRXFH, flow], ANY_WORDS).ok()?;
            let fields =
                u64::from_ne_bytes(*[words[0], words[1]].map(u32::to_ne_bytes).as_flattened().first_chunk()?);
            Some(fields & HASH_ON_PORTS == HASH_ON_PORTS)
        })
    }

    /// The device's folder in /sys, unless that shows another namespace's device of the same name.
    fn own_folder(&self) -> Option<PathBuf> {
        let folder = Path::new("/sys/class/net").join(&self.name);
        let mac = self.mac.map(|byte| format!("{byte:02x}")).join(":");
        let shows = |file, value| read_line(&folder.join(file)) == Some(value);
        (shows("ifindex", self.index.to_string()) && shows("address", mac)).then_some(folder)
    }

    /// Reads a file in the device's folder in /sys.
    pub fn attribute(&self, file: &str) -> Option<String> {
        read_line(&self.own_folder()?.join(file))
    }

    /// Returns `None` if the device is virtual, or the firmware does not report its node.
    pub fn numa_node(&self) -> Option<NumaNode> {
        // In /sys, a virtio device is one level below its PCI function.
        let number = self.attribute("device/numa_node").or_else(|| self.attribute("device/../numa_node"))?;
        let number = number.parse().ok()?;
        let cores = read_cores(&format!("/sys/devices/system/node/node{number}/cpulist"))?;
        Some(NumaNode { number, cores })
    }
}

fn read_line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Reads one of the kernel's lists of CPUs, such as `0-3,8`.
pub fn read_cores(path: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for range in fs::read_to_string(path).ok()?.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cores)
}

/// Decodes a NUL-terminated string.
fn text(words: &[u32]) -> Option<String> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
}

/// Runs an ethtool command whose structure in linux/ethtool.h is `head` and then `length` words. Returns those words.
fn ethtool(interface: &str, head: &[u32], length: usize) -> io::Result<Vec<u32>> {
    let mut words = [head, &vec![0; length]].concat();
    ioctl(interface, libc::SIOCETHTOOL, &mut words)?;
    Ok(words.split_off(head.len()))
}

fn ioctl(name: &str, request: libc::c_ulong, data: &mut [u32]) -> io::Result<libc::__c_anonymous_ifr_ifru> {
    // The kernel would truncate such a name, and might find another interface.
    if name.len() >= libc::IFNAMSIZ || name.contains(['\0', ':']) {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: `ifreq` is plain data, for which zeros are valid.
    let mut argument: libc::ifreq = unsafe { std::mem::zeroed() };
    argument.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as libc::c_char);
    argument.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
    // SAFETY: every request made here takes an `ifreq`, and each caller's `data` holds all that its request writes.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &raw mut argument) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(argument.ifr_ifru) }
}
