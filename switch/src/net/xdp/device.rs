//! What the kernel knows about a network interface. It is asked by ioctl, which answers for the calling
//! thread's network namespace; /sys/class/net answers for whichever mounted it.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_STXCSUM: u32 = 0x17;
const ETHTOOL_STSO: u32 = 0x1f;
const ETHTOOL_GCHANNELS: u32 = 0x3c;

/// An Ethernet interface, as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    pub index: u32,
    pub mac: [u8; 6],
    pub mtu: u32,
    /// Receive queues in use.
    pub queues: u32,
    pub driver: String,
}

impl Device {
    pub fn find(name: &str) -> Result<Self> {
        match Control::open(name).and_then(|control| control.describe(name)) {
            Ok(Some(device)) => Ok(device),
            Ok(None) => bail!(
                "interface {name:?} is not an Ethernet device, which the xdp backend needs; \
                 for loopback, tunnels and VPNs use backend = \"kernel\""
            ),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {
                bail!("there is no interface {name:?} in this network namespace; `ip link` lists those there are")
            }
            Err(error) => Err(error).with_context(|| format!("cannot look up interface {name:?}")),
        }
    }

    /// Makes the kernel finish checksums and cut segments itself, as a NIC would before the wire.
    pub fn disable_transmit_offloads(&self) -> Result<()> {
        let control = Control::open(&self.name)?;
        for command in [ETHTOOL_STSO, ETHTOOL_STXCSUM] {
            control.ethtool(command).with_context(|| format!("cannot turn off the offloads of {}", self.name))?;
        }
        Ok(())
    }

    /// Fails unless a frame buffer of `capacity` bytes holds the longest frame that can arrive.
    pub(super) fn check_frames_fit(&self, capacity: u32) -> Result<()> {
        let Self { name, mtu, .. } = self;
        let largest = capacity - LINK_HEADERS;
        ensure!(
            *mtu <= largest,
            "the MTU of {name} is {mtu}, and AF_XDP frames of this size hold at most {largest}; \
             lower it with `ip link set {name} mtu 1500`"
        );
        Ok(())
    }
}

/// An Ethernet header with two VLAN tags.
const LINK_HEADERS: u32 = 22;

/// A socket to ask through, and the interface to ask about.
struct Control {
    socket: OwnedFd,
    name: [libc::c_char; libc::IFNAMSIZ],
}

impl Control {
    fn open(interface: &str) -> io::Result<Self> {
        let mut name = [0; libc::IFNAMSIZ];
        // The kernel would cut such a name short, and might find another interface.
        if interface.len() >= name.len() || interface.contains(['\0', ':']) {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        name.iter_mut().zip(interface.bytes()).for_each(|(to, from)| *to = from as libc::c_char);
        let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        Ok(Self { socket, name })
    }

    /// None if the interface is not Ethernet.
    fn describe(&self, name: &str) -> io::Result<Option<Device>> {
        let ask = |request| self.ioctl(request, &mut [0; 64]);
        // SAFETY: each request fills the member of the union that is read from its answer.
        let (index, mtu, hardware) = unsafe {
            (
                ask(libc::SIOCGIFINDEX)?.ifru_ifindex,
                ask(libc::SIOCGIFMTU)?.ifru_mtu,
                ask(libc::SIOCGIFHWADDR)?.ifru_hwaddr,
            )
        };
        Ok((hardware.sa_family == libc::ARPHRD_ETHER).then(|| Device {
            name: name.to_owned(),
            index: index as u32,
            mac: std::array::from_fn(|at| hardware.sa_data[at].to_ne_bytes()[0]),
            mtu: mtu as u32,
            queues: self.queues().unwrap_or(1),
            driver: self.driver().unwrap_or_else(|| "unknown".to_owned()),
        }))
    }

    /// None if the driver does not say, as those with a single queue do not.
    fn queues(&self) -> Option<u32> {
        let [_, _, _, _, _, receive_only, _, _, combined, ..] = self.ethtool(ETHTOOL_GCHANNELS).ok()?;
        Some((receive_only + combined).max(1))
    }

    fn driver(&self) -> Option<String> {
        let name: Vec<u8> = self.ethtool(ETHTOOL_GDRVINFO).ok()?[1..9].iter().flat_map(|word| word.to_ne_bytes()).collect();
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
    }

    /// Runs a command whose arguments are all zero, and returns its structure from linux/ethtool.h as words.
    fn ethtool(&self, command: u32) -> io::Result<[u32; 64]> {
        let mut words = [0; 64];
        words[0] = command;
        self.ioctl(libc::SIOCETHTOOL, &mut words)?;
        Ok(words)
    }

    fn ioctl(&self, request: libc::c_ulong, data: &mut [u32; 64]) -> io::Result<libc::__c_anonymous_ifr_ifru> {
        // SAFETY: `ifreq` is plain data, for which zeros are valid.
        let mut argument: libc::ifreq = unsafe { std::mem::zeroed() };
        argument.ifr_name = self.name;
        argument.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
        // SAFETY: every request made here takes an `ifreq`, and `data` is larger than what any of them writes.
        if unsafe { libc::ioctl(self.socket.as_raw_fd(), request as _, &raw mut argument) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(argument.ifr_ifru)
    }
}
