//! What the XDP program and its loader agree on: the keys of the maps and the verdicts.
//!
//! `ebpf/` compiles this file too, so it uses `core` alone. Keys are made of 16-bit words as they lie in a
//! frame, which leaves no padding and nothing to convert.

use core::ops::RangeInclusive;

/// The local ports of connections that the switch dials. They lie above Linux's ephemeral range, so the
/// kernel's own connections to the same partner keep their replies.
pub const DIAL_PORTS: RangeInclusive<u16> = 61000..=65535;

/// The bits in a set of transports.
pub const OVER_TCP: u16 = 1;
pub const OVER_UDP: u16 = 2;

/// An IP address. The version comes first, so that no prefix of one family covers the other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AddressKey {
    /// 4 or 6.
    pub version: u16,
    /// The address in network byte order. IPv4 fills the first two words and leaves the rest zero.
    pub words: [u16; 8],
}

impl AddressKey {
    /// The length of the prefix that covers one address.
    pub const BITS: u32 = 8 * size_of::<Self>() as u32;
}

/// An address and a port. For a listener, the all-zero address matches any address of its family.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EndpointKey {
    pub address: AddressKey,
    /// The port in network byte order.
    pub port: u16,
}

/// A frame's VLAN IDs, the outermost first. A missing tag is zero.
pub type Vlans = [u16; 2];

/// The transports and VLAN on which a listener or a dialled partner is served.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Service {
    pub transports: u16,
    /// All zeros match any VLAN.
    pub vlans: Vlans,
}

/// The most devices that one program can be attached to, which limits the members of a bond.
pub const DEVICES: usize = 8;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ProgramSettings {
    /// The interface index of each device. A device that is not listed counts as the first.
    pub devices: [u32; DEVICES],
    /// Longer datagrams go to the kernel, since they may not fit a socket's buffer. Zero means no limit.
    pub longest_datagram: u32,
}

/// The key of a queue's socket in the socket map. `device` is an index into the settings' `devices`.
#[inline(always)]
pub const fn socket_key(device: usize, queue: u32) -> u32 {
    queue * DEVICES as u32 + device as u32
}

/// A partner that the switch dials, and the address that it dials from.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dialled {
    pub remote: EndpointKey,
    pub local: AddressKey,
}

/// How many denied frames a second the program reports for the log. Rate-limited frames have the same allowance.
pub const SAMPLES_PER_SECOND: u32 = 20;

/// The source of a dropped frame, and why it was dropped.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DropSample {
    pub source: EndpointKey,
    pub verdict: u16,
}

/// What the program did with a frame. The value is also the index of its counter.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Verdict {
    Passed,
    Redirected,
    Denied,
    Malformed,
    Limited,
    NoSocket,
}

impl Verdict {
    pub const COUNT: u32 = Self::NoSocket as u32 + 1;
}
