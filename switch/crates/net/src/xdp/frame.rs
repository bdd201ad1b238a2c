//! Ethernet, VLAN tags, IP and the TCP header, as far as finding a frame's connection takes.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use smoltcp::wire::{TcpPacket, TcpSeqNumber};

use super::checksum::Sum;
use crate::interfaces::VlanTag;

pub type Mac = [u8; 6];
/// The two that a frame starts with.
pub type Macs = [u8; 12];

pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xDD];
pub const TAGS: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xA8]];
const TCP: u8 = libc::IPPROTO_TCP as u8;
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

    pub fn local(&self) -> SocketAddr {
        SocketAddr::new(self.local.to_canonical(), self.local_port)
    }

    pub fn peer(&self) -> SocketAddr {
        SocketAddr::new(self.peer.to_canonical(), self.peer_port)
    }
}

impl Hash for FlowKey {
    /// Leaves out the local address, of which there are few.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.peer.octets()));
        state.write_u32(u32::from(self.local_port) << 16 | u32::from(self.peer_port));
    }
}

/// The Ethernet header for a connection's frames, with up to two VLAN tags. The default is one not known yet.
#[derive(Clone, Copy, Default)]
pub struct EthernetHeader {
    bytes: [u8; 22],
    length: u8,
}

impl EthernetHeader {
    pub fn new(next_hop: Mac, own: Mac, tags: &[VlanTag], peer: IpAddr) -> EthernetHeader {
        let tags: Vec<_> =
            tags.iter().flat_map(|tag| [tag.ether_type, tag.id]).flat_map(u16::to_be_bytes).collect();
        EthernetHeader::reversed(
            &[&own[..], &next_hop, &tags, if peer.is_ipv4() { &IPV4 } else { &IPV6 }].concat(),
        )
    }

    /// The way back to where `segment` came from.
    pub fn reply_to(segment: &Segment<'_>) -> EthernetHeader {
        EthernetHeader::reversed(segment.link)
    }

    /// The way back for a frame with this header.
    pub fn reversed(link: &[u8]) -> EthernetHeader {
        let mut bytes = [0; 22];
        bytes[..link.len()].copy_from_slice(link);
        bytes[..12].rotate_left(6);
        EthernetHeader { bytes, length: link.len() as u8 }
    }

    #[inline]
    pub fn is_known(&self) -> bool {
        self.length > 0
    }

    /// The destination's and the source's.
    pub fn macs(&self) -> Macs {
        *self.bytes.first_chunk().expect("there is room for two addresses")
    }

    /// Whether the two are for the same VLAN, whatever their priorities.
    pub fn has_vlans_of(&self, other: &EthernetHeader) -> bool {
        let numbers = |link: &EthernetHeader| {
            [14, 18]
                .map(|at| (at + 4 <= link.length.into()).then(|| [link.bytes[at] & 0x0F, link.bytes[at + 1]]))
        };
        numbers(self) == numbers(other)
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Checksum,
    /// The checksum field holds only the pseudo-header's sum, as a sender that counts on offload leaves it.
    UnfinishedChecksum,
}

/// A view of one received TCP segment, with every length checked.
pub struct Segment<'a> {
    pub key: FlowKey,
    link: &'a [u8],
    /// The IP packet, without Ethernet's padding.
    pub packet: &'a [u8],
    /// Where the TCP header starts in it.
    pub tcp_at: usize,
    pub tcp: TcpPacket<&'a [u8]>,
}

impl<'a> Segment<'a> {
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Segment<'a>> {
        let (link, ip) = split_ethernet(frame)?;
        let (peer, local, tcp_at, length) = match *link.last_chunk()? {
            IPV4 => {
                let header: &[u8; 20] = ip.first_chunk()?;
                let fragment = u16::from_be_bytes([header[6], header[7]]) & 0x3FFF != 0;
                if !(0x45..=0x4F).contains(&header[0]) || header[9] != TCP || fragment {
                    return None;
                }
                let address = |at| Some(Ipv4Addr::from(*header[at..].first_chunk::<4>()?).to_ipv6_mapped());
                let length = u16::from_be_bytes([header[2], header[3]]);
                (address(12)?, address(16)?, usize::from(header[0] & 0xF) * 4, usize::from(length))
            }
            IPV6 => {
                let header: &[u8; 40] =
                    ip.first_chunk().filter(|header| header[0] >> 4 == 6 && header[6] == TCP)?;
                // A mapped address would pass for an IPv4 one.
                let address = |at| {
                    Some(Ipv6Addr::from(*header[at..].first_chunk::<16>()?))
                        .filter(|a| a.to_ipv4_mapped().is_none())
                };
                (address(8)?, address(24)?, 40, 40 + usize::from(u16::from_be_bytes([header[4], header[5]])))
            }
            _ => return None,
        };
        let packet = ip.get(..length)?;
        let tcp = TcpPacket::new_checked(packet.get(tcp_at..)?).ok()?;
        let key = FlowKey { local, peer, local_port: tcp.dst_port(), peer_port: tcp.src_port() };
        Some(Segment { key, link, packet, tcp_at, tcp })
    }

    #[inline]
    pub fn verify(&self) -> Result<(), Fault> {
        let (header, tcp) = self.packet.split_at(self.tcp_at);
        let pseudo = Sum::pseudo_header(addresses(header), tcp.len());
        if is_ipv4(header) && !Sum::default().add(header).is_valid() {
            Err(Fault::Checksum)
        } else if pseudo.add(tcp).is_valid() {
            Ok(())
        } else if tcp[TCP_CHECKSUM] == pseudo.fold() {
            Err(Fault::UnfinishedChecksum)
        } else {
            Err(Fault::Checksum)
        }
    }

    #[inline]
    pub fn macs(&self) -> Macs {
        *self.link.first_chunk().expect("a link header has two addresses")
    }

    /// The IP packet, cut off behind the TCP header. Its checksums no longer hold.
    pub fn headers(&self) -> Vec<u8> {
        let mut packet = self.packet[..self.tcp_at + usize::from(self.tcp.header_len())].to_vec();
        let (at, length) = if is_ipv4(&packet) { (2, packet.len()) } else { (4, packet.len() - 40) };
        packet[at..at + 2].copy_from_slice(&(length as u16).to_be_bytes());
        packet
    }

    /// The same as a frame.
    pub fn without_payload(&self) -> Vec<u8> {
        [self.link, &self.headers()].concat()
    }

    /// Whether it asks for a new connection.
    #[inline]
    pub fn is_syn(&self) -> bool {
        self.tcp.syn() && !self.tcp.ack() && !self.tcp.rst() && !self.tcp.fin()
    }
}

/// The Ethernet header with its tags, and the rest.
#[inline(always)]
pub fn split_ethernet(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_tag = |at: usize| TAGS.iter().any(|tag| frame.get(at..at + 2) == Some(tag));
    frame.split_at_checked([12, 16, 20].into_iter().find(|&at| !is_tag(at))? + 2)
}

#[inline]
fn is_ipv4(packet: &[u8]) -> bool {
    packet[0] >> 4 == 4
}

#[inline]
fn addresses(header: &[u8]) -> &[u8] {
    if is_ipv4(header) { &header[12..20] } else { &header[8..40] }
}

/// Puts the pseudo-header's sum in a segment's checksum field, as a device that is to finish it expects. Returns
/// where the TCP header starts in the frame, and where the field is in that.
pub fn leave_checksum_unfinished(frame: &mut [u8]) -> Option<(u16, u16)> {
    let Segment { link, packet, tcp_at, .. } = Segment::parse(frame)?;
    let (start, sum) = (link.len() + tcp_at, Sum::pseudo_header(addresses(packet), packet.len() - tcp_at));
    frame[start..][TCP_CHECKSUM].copy_from_slice(&sum.fold());
    Some((start as u16, TCP_CHECKSUM.start as u16))
}

/// Fills in the checksums of a packet of ours, in which they are zero. If it is a SYN, returns its
/// sequence number.
#[inline]
pub fn fill_checksums(packet: &mut [u8], tcp_is_offloaded: bool) -> Option<TcpSeqNumber> {
    let (header, tcp) = packet.split_at_mut(if is_ipv4(packet) { 20 } else { 40 });
    if is_ipv4(header) {
        let sum = Sum::default().add(header);
        header[10..12].copy_from_slice(&sum.complement());
    }
    if !tcp_is_offloaded {
        let sum = Sum::pseudo_header(addresses(header), tcp.len()).add(tcp);
        tcp[TCP_CHECKSUM].copy_from_slice(&sum.complement());
    }
    let tcp = TcpPacket::new_unchecked(&*tcp);
    tcp.syn().then(|| tcp.seq_number())
}
