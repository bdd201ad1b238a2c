//! What the XDP program and its loader agree on: the keys of the maps and the verdicts.
//!
//! `ebpf/` compiles this file too, so it uses `core` alone. Keys are made of 16-bit words as they lie in a
//! frame, which leaves no padding and nothing to convert.

use core::ops::RangeInclusive;

/// The local ports of connections that the switch dials. They lie above Linux's ephemeral range, so the
/// kernel's own connections to the same partner keep their replies.
pub const DIAL_PORTS: RangeInclusive<u16> = 61000..=65535;

/// A set of transports has this bit for TCP.
pub const OVER_TCP: u16 = 1;
/// The same for UDP.
pub const OVER_UDP: u16 = 2;

/// An IP address. The version comes first, so that no prefix of one family covers the other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Address {
    /// 4 or 6.
    pub version: u16,
    /// In network order. IPv4 fills the first two and leaves zeros.
    pub words: [u16; 8],
}

impl Address {
    /// The length of the prefix that covers one address.
    pub const BITS: u32 = 8 * size_of::<Self>() as u32;
}

/// An address and a port. As a listener, the address of zeros stands for any of its family.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Endpoint {
    pub address: Address,
    /// In network order.
    pub port: u16,
}

/// The numbers of a frame's VLANs, the outermost first, and zero for a tag that it lacks.
pub type Vlans = [u16; 2];

/// What a listener or a dialled partner takes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Service {
    pub transports: u16,
    /// Zeros stand for any.
    pub vlans: Vlans,
}

/// The devices that one program can be attached to, which are the members of a bond.
pub const DEVICES: usize = 8;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Settings {
    /// Their indexes. One that is not listed counts as the first.
    pub devices: [u32; DEVICES],
    /// A longer datagram may not fit a socket's buffer. Zero if all do.
    pub longest_datagram: u32,
}

/// The key of the socket for a queue of the device at this place in [`Settings::devices`].
#[inline(always)]
pub const fn socket_key(device: usize, queue: u32) -> u32 {
    queue * DEVICES as u32 + device as u32
}

/// A partner that the switch dials, and the address that it dials from.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dialled {
    pub remote: Endpoint,
    pub local: Address,
}

/// How many of the frames that are denied, and of those that are limited, the program passes on for the log.
pub const SAMPLES_PER_SECOND: u32 = 20;

/// Where such a frame came from.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sample {
    pub source: Endpoint,
    pub verdict: u16,
}

/// What became of a frame, and the index of its counter.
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
