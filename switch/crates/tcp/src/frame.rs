//! Reads Ethernet, VLAN and IP headers far enough to find a frame's connection, and verifies checksums.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::checksum::Sum;

pub type Mac = [u8; 6];
/// The destination and source addresses at the start of a frame.
pub type Macs = [u8; 12];

const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xDD];
/// The EtherTypes of VLAN tags: 802.1Q and 802.1ad.
const TAGS: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xA8]];
pub(crate) const TCP: u8 = 6;

/// The two ends of a connection. It holds the bytes of a frame as they are, in whole words, so that it is quick to
/// build, hash and compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FlowKey {
    local: AddressBytes,
    peer: AddressBytes,
    /// The peer's port, and then the local one.
    ports: [u8; 4],
}

/// An IPv6 address, or an IPv4 address in its mapped form, read as two little-endian numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct AddressBytes(u64, u64);

impl AddressBytes {
    const MAPPED: u32 = 0xFFFF_0000;

    #[inline(always)]
    fn v4(octets: [u8; 4]) -> AddressBytes {
        AddressBytes(0, u64::from(u32::from_le_bytes(octets)) << 32 | u64::from(AddressBytes::MAPPED))
    }

    #[inline(always)]
    fn v6(octets: [u8; 16]) -> AddressBytes {
        let number = u128::from_le_bytes(octets);
        AddressBytes(number as u64, (number >> 64) as u64)
    }

    #[inline(always)]
    fn is_v4(&self) -> bool {
        self.0 == 0 && self.1 as u32 == AddressBytes::MAPPED
    }

    fn octets(self) -> [u8; 16] {
        (u128::from(self.1) << 64 | u128::from(self.0)).to_le_bytes()
    }

    fn with_port(self, port: [u8; 2]) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.octets()).to_canonical(), u16::from_be_bytes(port))
    }
}

impl FlowKey {
    pub fn new(local: SocketAddr, peer: SocketAddr) -> FlowKey {
        let bytes = |address: SocketAddr| match address.ip() {
            IpAddr::V4(address) => AddressBytes::v4(address.octets()),
            IpAddr::V6(address) => AddressBytes::v6(address.octets()),
        };
        let ports = (u32::from(peer.port()) << 16 | u32::from(local.port())).to_be_bytes();
        FlowKey { local: bytes(local), peer: bytes(peer), ports }
    }

    #[inline]
    pub fn local(&self) -> SocketAddr {
        self.local.with_port([self.ports[2], self.ports[3]])
    }

    #[inline]
    pub fn peer(&self) -> SocketAddr {
        self.peer.with_port([self.ports[0], self.ports[1]])
    }

    /// The length of the IP and TCP headers, without options.
    pub(crate) fn header_bytes(&self) -> usize {
        if self.peer.is_v4() { 40 } else { 60 }
    }

    /// Both addresses and both ports, as the input of a keyed hash.
    pub(crate) fn to_bytes(self) -> [u8; 36] {
        let mut bytes = [0; 36];
        bytes[..32].copy_from_slice([self.local.octets(), self.peer.octets()].as_flattened());
        bytes[32..].copy_from_slice(&self.ports);
        bytes
    }

    /// Whether each end is a single host.
    pub fn is_unicast(&self) -> bool {
        let is_host = |ip: IpAddr| !(ip.is_multicast() || ip.is_unspecified() || ip == Ipv4Addr::BROADCAST);
        is_host(self.local().ip()) && is_host(self.peer().ip())
    }
}

impl fmt::Debug for FlowKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} with {}", self.local(), self.peer())
    }
}

impl Hash for FlowKey {
    /// Leaves out the local address, since a host has few.
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.peer.0);
        state.write_u64(self.peer.1);
        state.write_u32(u32::from_ne_bytes(self.ports));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VlanTag {
    pub ether_type: u16,
    pub id: u16,
}

impl VlanTag {
    /// An ordinary 802.1Q tag.
    pub fn customer(id: u16) -> VlanTag {
        VlanTag { ether_type: u16::from_be_bytes(TAGS[0]), id }
    }
}

/// The Ethernet header for a connection's frames, with up to two VLAN tags. The default means "not known yet".
#[derive(Clone, Copy, Default)]
pub struct EthernetHeader {
    bytes: [u8; 22],
    length: u8,
}

impl EthernetHeader {
    pub fn new(next_hop: Mac, own: Mac, tags: &[VlanTag], peer: IpAddr) -> EthernetHeader {
        let words = tags.iter().flat_map(|tag| [tag.ether_type, tag.id]);
        let tags: Vec<u8> = words.flat_map(u16::to_be_bytes).collect();
        let ether_type = if peer.is_ipv4() { IPV4 } else { IPV6 };
        EthernetHeader::reversed(&[&own[..], &next_hop, &tags, &ether_type].concat())
    }

    /// Copies a received header, with its source and destination swapped.
    pub fn reversed(received: &[u8]) -> EthernetHeader {
        let mut bytes = [0; 22];
        bytes[..received.len()].copy_from_slice(received);
        bytes[..12].rotate_left(6);
        EthernetHeader { bytes, length: received.len() as u8 }
    }

    pub(crate) fn is_known(&self) -> bool {
        self.length > 0
    }

    pub(crate) fn macs(&self) -> &[u8] {
        &self.bytes[..12]
    }

    /// Whether the two headers are for the same VLAN, whatever their priorities.
    pub(crate) fn has_vlans_of(&self, other: &EthernetHeader) -> bool {
        let ids = |EthernetHeader { bytes, length }: &EthernetHeader| {
            [14, 18].map(|at| (at + 4 <= usize::from(*length)).then(|| [bytes[at] & 0x0F, bytes[at + 1]]))
        };
        ids(self) == ids(other)
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

/// A view of a received IP packet that is not a fragment, with its lengths checked.
pub struct IpPacket<'a> {
    pub ethernet: &'a [u8],
    pub protocol: u8,
    pub header: &'a [u8],
    pub payload: &'a [u8],
    source: AddressBytes,
    destination: AddressBytes,
}

impl<'a> IpPacket<'a> {
    #[inline(always)]
    pub fn parse(frame: &'a [u8]) -> Option<IpPacket<'a>> {
        let (ethernet, ip) = split_ethernet(frame)?;
        let (protocol, source, destination, header_length, length) = match *ethernet.last_chunk()? {
            IPV4 => {
                let header: &[u8; 20] = ip.first_chunk()?;
                let is_fragment = word(header, 6)? & 0x3FFF != 0;
                if !(0x45..=0x4F).contains(&header[0]) || is_fragment {
                    return None;
                }
                let address = |at| Some(AddressBytes::v4(*header[at..].first_chunk()?));
                let header_length = usize::from(header[0] & 0xF) * 4;
                (header[9], address(12)?, address(16)?, header_length, usize::from(word(header, 2)?))
            }
            IPV6 => {
                let header: &[u8; 40] = ip.first_chunk().filter(|header| header[0] >> 4 == 6)?;
                // A mapped address is refused, since it would be mistaken for an IPv4 address.
                let address =
                    |at| Some(AddressBytes::v6(*header[at..].first_chunk()?)).filter(|it| !it.is_v4());
                (header[6], address(8)?, address(24)?, 40, 40 + usize::from(word(header, 4)?))
            }
            _ => return None,
        };
        let (header, payload) = ip.get(..length)?.split_at_checked(header_length)?;
        Some(IpPacket { ethernet, protocol, header, payload, source, destination })
    }

    /// The connection of a TCP or UDP packet, as its receiver sees it.
    #[inline(always)]
    pub fn flow_key(&self) -> Option<FlowKey> {
        Some(FlowKey { local: self.destination, peer: self.source, ports: *self.payload.first_chunk()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumError {
    Wrong,
    /// The checksum field holds only the pseudo-header's sum, as a sender that relies on offload leaves it.
    Unfinished,
}

/// Splits a frame after its Ethernet header and VLAN tags.
#[inline(always)]
pub fn split_ethernet(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_tag =
        |at: usize| frame.get(at..).and_then(<[u8]>::first_chunk).is_some_and(|it| TAGS.contains(it));
    frame.split_at_checked(match () {
        () if !is_tag(12) => 14,
        () if !is_tag(16) => 18,
        () => 22,
    })
}

/// Reads the big-endian 32-bit number at this offset.
#[inline(always)]
pub(crate) fn long(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Reads the big-endian 16-bit number at this offset.
#[inline(always)]
pub fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline]
pub fn is_ipv4(packet: &[u8]) -> bool {
    packet[0] >> 4 == 4
}

/// The sum of the pseudo-header for `length` bytes of TCP, UDP or ICMPv6 behind this IP header.
#[inline(always)]
pub fn pseudo_header(ip_header: &[u8], protocol: u8, length: usize) -> Sum {
    let sum = Sum::default().plus_fields([u32::from(protocol) + length as u32]);
    if is_ipv4(ip_header) { sum.plus(&ip_header[12..20]) } else { sum.plus(&ip_header[8..40]) }
}

/// Verifies the checksum of an IPv4 header, and the TCP or UDP checksum at the offset `at` of `payload`.
#[inline(always)]
pub fn verify_checksums(header: &[u8], protocol: u8, payload: &[u8], at: usize) -> Result<(), ChecksumError> {
    let pseudo = pseudo_header(header, protocol, payload.len());
    if is_ipv4(header) && !is_valid_ipv4(header) {
        Err(ChecksumError::Wrong)
    } else if pseudo.plus(payload).is_valid() {
        Ok(())
    } else if payload[at..at + 2] == pseudo.fold() {
        Err(ChecksumError::Unfinished)
    } else {
        Err(ChecksumError::Wrong)
    }
}

/// The common header without options is summed without a loop.
#[inline(always)]
fn is_valid_ipv4(header: &[u8]) -> bool {
    match <&[u8; 20]>::try_from(header) {
        Ok(plain) => Sum::default().plus(plain).is_valid(),
        Err(_) => Sum::default().plus(header).is_valid(),
    }
}
