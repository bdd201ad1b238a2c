//! Frames between the switch at 192.0.2.1:351 and a peer, written and read without the switch's own code.

use std::net::{Ipv4Addr, SocketAddrV4};

pub const SWITCH: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 351);
pub const PEER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 16), 40_000);
pub const ETHERNET: [u8; 14] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x08, 0x00];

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
        let options: &[u8] = if self.flags & SYN == 0 { &[] } else { &[2, 4, 0x05, 0xB4] };
        let mut tcp = [
            &self.peer.port().to_be_bytes()[..],
            &SWITCH.port().to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &self.ack.to_be_bytes(),
            &[(20 + options.len() as u8) << 2, self.flags],
            &self.window.to_be_bytes(),
            &[0; 4],
            options,
            &self.payload,
        ]
        .concat();
        let length = (tcp.len() as u16).to_be_bytes();
        let sum =
            checksum(&[&self.peer.ip().octets()[..], &SWITCH.ip().octets(), &[0, 6], &length, &tcp].concat());
        tcp[16..18].copy_from_slice(&sum);
        to_switch(*self.peer.ip(), 6, &tcp)
    }

    /// Decodes a segment from the switch.
    pub fn read(frame: &[u8]) -> Segment {
        let word = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
        let long = |at: usize| u32::from(word(at)) << 16 | u32::from(word(at + 2));
        Segment {
            peer: SocketAddrV4::new(long(30).into(), word(36)),
            flags: frame[47] & (SYN | RST | ACK),
            sequence: long(38),
            ack: long(42),
            window: word(48),
            payload: frame[34 + usize::from(frame[46] >> 2)..].to_vec(),
        }
    }
}

/// Builds a router's ICMP report that the switch's segment to `peer` with this sequence number was longer than `mtu`.
pub fn too_big(peer: SocketAddrV4, sequence: u32, mtu: u16) -> Vec<u8> {
    let mut icmp = [
        &[3, 4, 0, 0, 0, 0][..],
        &mtu.to_be_bytes(),
        &[0x45, 0, 0x05, 0xDC, 0, 0, 0x40, 0, 63, 6, 0, 0],
        &SWITCH.ip().octets(),
        &peer.ip().octets(),
        &SWITCH.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &sequence.to_be_bytes(),
    ]
    .concat();
    let sum = checksum(&icmp);
    icmp[2..4].copy_from_slice(&sum);
    to_switch(Ipv4Addr::new(203, 0, 113, 1), 1, &icmp)
}

fn to_switch(source: Ipv4Addr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let start = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, protocol, 0, 0];
    let mut header = [&start[..], &source.octets(), &SWITCH.ip().octets()].concat();
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum);
    [&ETHERNET[..], &header, payload].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum = bytes.chunks(2).fold(0_u32, |sum, pair| {
        let sum = sum + (u32::from(pair[0]) << 8) + u32::from(*pair.get(1).unwrap_or(&0));
        (sum & 0xFFFF) + (sum >> 16)
    });
    (!sum as u16).to_be_bytes()
}
