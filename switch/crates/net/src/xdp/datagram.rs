//! Reads and writes Ethernet frames that hold a UDP datagram (RFC 768).

use std::net::IpAddr;

use matip_tcp::checksum::Sum;
use matip_tcp::frame::{self, ChecksumError, EthernetHeader, FlowKey, IpPacket, pseudo_header};

const UDP: u8 = libc::IPPROTO_UDP as u8;
const UDP_HEADER: usize = 8;
const UDP_CHECKSUM: usize = 6;
const HOP_LIMIT: u8 = 64;
/// The length of the IPv4 and UDP headers together.
pub const HEADERS_V4: usize = 20 + UDP_HEADER;

/// A view of one received datagram, with every length checked.
pub struct Datagram<'a> {
    pub key: FlowKey,
    pub ethernet: &'a [u8],
    ip_header: &'a [u8],
    udp: &'a [u8],
}

impl<'a> Datagram<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Datagram<'a>> {
        let ip = IpPacket::parse(frame).filter(|ip| ip.protocol == UDP)?;
        let udp =
            ip.payload.get(..frame::word(ip.payload, 4)?.into()).filter(|udp| udp.len() >= UDP_HEADER)?;
        Some(Datagram { key: ip.flow_key()?, ethernet: ip.ethernet, ip_header: ip.header, udp })
    }

    pub fn verify(&self) -> Result<(), ChecksumError> {
        if self.udp[UDP_CHECKSUM..UDP_HEADER] != [0, 0] {
            return frame::verify_checksums(self.ip_header, UDP, self.udp, UDP_CHECKSUM);
        }
        // Zero means "no checksum", which only IPv4 allows.
        let is_intact = frame::is_ipv4(self.ip_header) && Sum::default().plus(self.ip_header).is_valid();
        is_intact.then_some(()).ok_or(ChecksumError::Wrong)
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.udp[UDP_HEADER..]
    }
}

/// Writes a datagram into the empty `frame`. A router may fragment an IPv4 packet, so each needs its own `id`.
pub fn write(frame: &mut Vec<u8>, header: &EthernetHeader, key: &FlowKey, id: u16, payload: &[u8]) {
    let (local, peer, length) = (key.local(), key.peer(), UDP_HEADER + payload.len());
    frame.extend_from_slice(header.as_bytes());
    let ip_at = frame.len();
    if local.is_ipv4() {
        frame.extend([0x4500, 20 + length as u16, id].map(u16::to_be_bytes).as_flattened());
        frame.extend([0, 0, HOP_LIMIT, UDP, 0, 0]);
    } else {
        frame.extend([[0x60, 0], [0, 0], (length as u16).to_be_bytes(), [UDP, HOP_LIMIT]].as_flattened());
    }
    for end in [local, peer] {
        match end.ip() {
            IpAddr::V4(ip) => frame.extend(ip.octets()),
            IpAddr::V6(ip) => frame.extend(ip.octets()),
        }
    }
    let udp_at = frame.len();
    if local.is_ipv4() {
        let sum = Sum::default().plus(&frame[ip_at..]);
        frame[ip_at + 10..][..2].copy_from_slice(&sum.complement());
    }
    frame.extend([local.port(), peer.port(), length as u16, 0].map(u16::to_be_bytes).as_flattened());
    frame.extend_from_slice(payload);
    let checksum = pseudo_header(&frame[ip_at..], UDP, length).plus(&frame[udp_at..]).complement();
    let checksum = if checksum == [0, 0] { [0xFF; 2] } else { checksum };
    frame[udp_at + UDP_CHECKSUM..][..2].copy_from_slice(&checksum);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_frame_never_gives_another_payload() {
        let mut random = fastrand::Rng::with_seed(768);
        for ends in [["192.0.2.1:351", "192.0.2.16:9"], ["[2001:db8::1]:351", "[2001:db8::10]:9"]] {
            let [local, peer] = ends.map(|end| end.parse::<std::net::SocketAddr>().unwrap());
            let (mut frame, header) = (Vec::new(), EthernetHeader::new([4; 6], [2; 6], &[], peer.ip()));
            write(&mut frame, &header, &FlowKey::new(local, peer), 7, b"seven b");
            let read = |frame: &[u8]| {
                let datagram = Datagram::parse(frame).filter(|datagram| datagram.verify().is_ok())?;
                Some((datagram.key, datagram.payload().to_vec()))
            };
            let intact = Some((FlowKey::new(peer, local), b"seven b".to_vec()));
            assert_eq!(read(&frame), intact);
            (0..frame.len()).for_each(|length| assert_eq!(read(&frame[..length]), None));
            for _ in 0..5000 {
                let mut damaged = frame.clone();
                damaged[random.usize(..frame.len())] = random.u8(..);
                assert!([&None, &intact].contains(&&read(&damaged)), "{damaged:02X?}");
            }
        }
    }
}
