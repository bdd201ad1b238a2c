//! Reads Ethernet, VLAN, IP and TCP headers far enough to find a frame's connection, and handles their checksums.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use smoltcp::wire::{TcpPacket, TcpSeqNumber};

use crate::checksum::Sum;

pub type Mac = [u8; 6];
/// The destination and source addresses at the start of a frame.
pub type Macs = [u8; 12];

const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xDD];
/// The EtherTypes of VLAN tags: 802.1Q and 802.1ad.
const TAGS: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xA8]];
pub(crate) const TCP: u8 = 6;
const TCP_CHECKSUM: std::ops::Range<usize> = 16..18;

/// The two ends of a connection. An IPv4 address is held in its IPv6-mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowKey {
    local: Ipv6Addr,
    peer: Ipv6Addr,
    local_port: u16,
    peer_port: u16,
}

impl FlowKey {
    pub fn new(local: SocketAddr, peer: SocketAddr) -> FlowKey {
        let mapped = |address: SocketAddr| match address.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        FlowKey { local: mapped(local), peer: mapped(peer), local_port: local.port(), peer_port: peer.port() }
    }

    #[inline]
    pub fn local(&self) -> SocketAddr {
        SocketAddr::new(self.local.to_canonical(), self.local_port)
    }

    #[inline]
    pub fn peer(&self) -> SocketAddr {
        SocketAddr::new(self.peer.to_canonical(), self.peer_port)
    }

    /// Whether each end is a single host.
    pub fn is_unicast(&self) -> bool {
        let is_host = |ip: IpAddr| !(ip.is_multicast() || ip.is_unspecified() || ip == Ipv4Addr::BROADCAST);
        is_host(self.local().ip()) && is_host(self.peer().ip())
    }
}

impl Hash for FlowKey {
    /// Leaves out the local address, since a host has few.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.peer.octets()));
        state.write_u32(u32::from(self.local_port) << 16 | u32::from(self.peer_port));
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

    /// The header for frames to the sender of `segment`.
    pub fn reply_to(segment: &Segment<'_>) -> EthernetHeader {
        EthernetHeader::reversed(segment.ethernet)
    }

    /// Copies a received header, with its source and destination swapped.
    pub fn reversed(received: &[u8]) -> EthernetHeader {
        let mut bytes = [0; 22];
        bytes[..received.len()].copy_from_slice(received);
        bytes[..12].rotate_left(6);
        EthernetHeader { bytes, length: received.len() as u8 }
    }

    #[inline]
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
    source: Ipv6Addr,
    destination: Ipv6Addr,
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
                let address = |at| Some(Ipv4Addr::from(*header[at..].first_chunk::<4>()?).to_ipv6_mapped());
                let header_length = usize::from(header[0] & 0xF) * 4;
                (header[9], address(12)?, address(16)?, header_length, usize::from(word(header, 2)?))
            }
            IPV6 => {
                let header: &[u8; 40] = ip.first_chunk().filter(|header| header[0] >> 4 == 6)?;
                // A mapped address is refused, since it would be mistaken for an IPv4 address.
                let unmapped = |address: &Ipv6Addr| address.to_ipv4_mapped().is_none();
                let address = |at| Some(Ipv6Addr::from(*header[at..].first_chunk::<16>()?)).filter(unmapped);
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
        let (peer_port, local_port) = (word(self.payload, 0)?, word(self.payload, 2)?);
        Some(FlowKey { local: self.destination, peer: self.source, local_port, peer_port })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumError {
    Wrong,
    /// The checksum field holds only the pseudo-header's sum, as a sender that relies on offload leaves it.
    Unfinished,
}

/// A view of a received TCP segment, with its lengths checked.
pub struct Segment<'a> {
    pub key: FlowKey,
    ethernet: &'a [u8],
    /// The IP packet, without Ethernet's padding.
    pub packet: &'a [u8],
    /// The offset of the TCP header in `packet`.
    pub tcp_at: usize,
    pub tcp: TcpPacket<&'a [u8]>,
}

impl<'a> Segment<'a> {
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Segment<'a>> {
        let ip = IpPacket::parse(frame).filter(|ip| ip.protocol == TCP)?;
        let (tcp, tcp_at) = (TcpPacket::new_checked(ip.payload).ok()?, ip.header.len());
        let packet = &frame[ip.ethernet.len()..][..tcp_at + ip.payload.len()];
        Some(Segment { key: ip.flow_key()?, ethernet: ip.ethernet, packet, tcp_at, tcp })
    }

    #[inline]
    pub fn verify(&self) -> Result<(), ChecksumError> {
        let (header, tcp) = self.packet.split_at(self.tcp_at);
        verify_checksums(header, TCP, tcp, TCP_CHECKSUM.start)
    }

    #[inline]
    pub fn macs(&self) -> Macs {
        *self.ethernet.first_chunk().expect("an Ethernet header has two addresses")
    }

    /// Copies the IP packet without the TCP payload. The checksums are not updated.
    pub(crate) fn headers(&self) -> Vec<u8> {
        let mut packet = self.packet[..self.tcp_at + usize::from(self.tcp.header_len())].to_vec();
        let (at, length) = if is_ipv4(&packet) { (2, packet.len()) } else { (4, packet.len() - 40) };
        packet[at..at + 2].copy_from_slice(&(length as u16).to_be_bytes());
        packet
    }

    /// Copies the whole frame without the TCP payload. The checksums are not updated.
    pub(crate) fn without_payload(&self) -> Vec<u8> {
        [self.ethernet, &self.headers()].concat()
    }

    /// Whether the segment asks for a new connection.
    #[inline]
    pub fn is_syn(&self) -> bool {
        self.tcp.syn() && !self.tcp.ack() && !self.tcp.rst() && !self.tcp.fin()
    }
}

/// Splits a frame after its Ethernet header and VLAN tags.
#[inline(always)]
pub fn split_ethernet(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_tag = |at: usize| TAGS.iter().any(|tag| frame.get(at..at + 2) == Some(tag));
    frame.split_at_checked([12, 16, 20].into_iter().find(|&at| !is_tag(at))? + 2)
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
#[inline]
pub fn pseudo_header(ip_header: &[u8], protocol: u8, length: usize) -> Sum {
    let addresses = if is_ipv4(ip_header) { &ip_header[12..20] } else { &ip_header[8..40] };
    let [high, low] = (length as u16).to_be_bytes();
    Sum::default().plus(addresses).plus(&[0, protocol, high, low])
}

/// Verifies the checksum of an IPv4 header, and the TCP or UDP checksum at the offset `at` of `payload`.
#[inline]
pub fn verify_checksums(header: &[u8], protocol: u8, payload: &[u8], at: usize) -> Result<(), ChecksumError> {
    let pseudo = pseudo_header(header, protocol, payload.len());
    if is_ipv4(header) && !Sum::default().plus(header).is_valid() {
        Err(ChecksumError::Wrong)
    } else if pseudo.plus(payload).is_valid() {
        Ok(())
    } else if payload[at..at + 2] == pseudo.fold() {
        Err(ChecksumError::Unfinished)
    } else {
        Err(ChecksumError::Wrong)
    }
}

/// Puts the pseudo-header's sum in a segment's checksum field, as a device with checksum offload expects. Returns the
/// offset of the TCP header in the frame, and the offset of the field in that header.
pub fn leave_checksum_unfinished(frame: &mut [u8]) -> Option<(u16, u16)> {
    let Segment { ethernet, packet, tcp_at, .. } = Segment::parse(frame)?;
    let (start, sum) = (ethernet.len() + tcp_at, pseudo_header(packet, TCP, packet.len() - tcp_at));
    frame[start..][TCP_CHECKSUM].copy_from_slice(&sum.fold());
    Some((start as u16, TCP_CHECKSUM.start as u16))
}

/// Fills in the checksums of an outgoing TCP packet, in which they are zero. Returns the sequence number of a SYN.
#[inline]
pub fn fill_checksums(packet: &mut [u8], tcp_is_offloaded: bool) -> Option<TcpSeqNumber> {
    let (header, tcp) = packet.split_at_mut(if is_ipv4(packet) { 20 } else { 40 });
    if is_ipv4(header) {
        let sum = Sum::default().plus(header);
        header[10..12].copy_from_slice(&sum.complement());
    }
    if !tcp_is_offloaded {
        let sum = pseudo_header(header, TCP, tcp.len()).plus(tcp);
        tcp[TCP_CHECKSUM].copy_from_slice(&sum.complement());
    }
    let tcp = TcpPacket::new_unchecked(&*tcp);
    tcp.syn().then(|| tcp.seq_number())
}
