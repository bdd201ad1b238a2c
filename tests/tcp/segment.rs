//! Frames between the switch at 192.0.2.1:351 and a peer, written and read without the switch's own code.

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::icmpv4::DestUnreachableHeader::FragmentationNeeded;
use etherparse::{Icmpv4Type, Ipv4Slice, PacketBuilder, TcpHeader, TcpSlice};

pub const SWITCH: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 351);
pub const PEER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 16), 40_000);
pub const SWITCH_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const ETHERNET_BYTES: usize = 14;

const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub peer: SocketAddrV4,
    pub flags: u8,
    pub sequence: u32,
    pub ack: u32,
    pub window: u16,
    pub payload: Vec<u8>,
}

impl Segment {
    pub fn syn(peer: SocketAddrV4) -> Segment {
        Segment { peer, flags: SYN, sequence: 999, ack: 0, window: 60_000, payload: Vec::new() }
    }

    /// Encodes a segment from the peer. A SYN announces an MSS of 1460 bytes.
    pub fn frame(&self) -> Vec<u8> {
        let mut tcp = TcpHeader::new(self.peer.port(), SWITCH.port(), self.sequence, self.window);
        [tcp.fin, tcp.syn, tcp.rst, tcp.psh, tcp.ack] =
            [FIN, SYN, RST, PSH, ACK].map(|it| self.flags & it != 0);
        tcp.acknowledgment_number = self.ack;
        tcp.set_options_raw(if tcp.syn { &[2, 4, 0x05, 0xB4] } else { &[] }).unwrap();
        let ip = PacketBuilder::ethernet2(PEER_MAC, SWITCH_MAC).ipv4(
            self.peer.ip().octets(),
            SWITCH.ip().octets(),
            64,
        );
        let mut frame = Vec::new();
        ip.tcp_header(tcp).write(&mut frame, &self.payload).unwrap();
        frame
    }

    /// Decodes a segment from the switch.
    pub fn read(frame: &[u8]) -> Segment {
        let ip = Ipv4Slice::from_slice(&frame[ETHERNET_BYTES..]).unwrap();
        let tcp = TcpSlice::from_slice(ip.payload().payload).unwrap();
        Segment {
            peer: SocketAddrV4::new(ip.header().destination_addr(), tcp.destination_port()),
            flags: tcp.slice()[13] & (SYN | RST | ACK),
            sequence: tcp.sequence_number(),
            ack: tcp.acknowledgment_number(),
            window: tcp.window_size(),
            payload: tcp.payload().to_vec(),
        }
    }
}

/// Builds a router's ICMP report that the switch's segment to `peer` with this sequence number was longer than `mtu`.
pub fn too_big(peer: SocketAddrV4, sequence: u32, mtu: u16) -> Vec<u8> {
    let (mut quoted, mut frame) = (Vec::new(), Vec::new());
    let ours = PacketBuilder::ipv4(SWITCH.ip().octets(), peer.ip().octets(), 63);
    ours.tcp(SWITCH.port(), peer.port(), sequence, 0).write(&mut quoted, &[0; 1460]).unwrap();
    let ip = PacketBuilder::ethernet2(PEER_MAC, SWITCH_MAC).ipv4([203, 0, 113, 1], SWITCH.ip().octets(), 64);
    let report = Icmpv4Type::DestinationUnreachable(FragmentationNeeded { next_hop_mtu: mtu });
    ip.icmpv4(report).write(&mut frame, &quoted[..28]).unwrap();
    frame
}
