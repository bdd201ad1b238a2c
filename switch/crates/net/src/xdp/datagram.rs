//! UDP in Ethernet frames (RFC 768).

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::checksum::Sum;
use super::frame::{EthernetHeader, Fault, FlowKey, IPV4, IPV6, split_ethernet};

const UDP: u8 = libc::IPPROTO_UDP as u8;
const UDP_HEADER: usize = 8;
const HOP_LIMIT: u8 = 64;
/// What the headers add to a payload on IPv4.
pub const HEADERS_V4: usize = 20 + UDP_HEADER;

/// A view of one received datagram, with every length checked.
pub struct Datagram<'a> {
    pub key: FlowKey,
    pub ethernet: &'a [u8],
    /// Empty on IPv6, whose header has no checksum.
    header_v4: &'a [u8],
    addresses: &'a [u8],
    udp: &'a [u8],
}

impl<'a> Datagram<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Datagram<'a>> {
        let (link, ip) = split_ethernet(frame)?;
        let word = |bytes: &[u8], at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let (header_v4, addresses, rest) = match (*link.last_chunk()?, *ip.first()?) {
            (IPV4, first @ 0x45..=0x4F) if *ip.get(9)? == UDP && word(ip, 6)? & 0x3FFF == 0 => {
                let (header, rest) =
                    ip.get(..word(ip, 2)?.into())?.split_at_checked(usize::from(first & 0xF) * 4)?;
                (header, &header[12..20], rest)
            }
            (IPV6, 0x60..=0x6F) if *ip.get(6)? == UDP => {
                (&[][..], ip.get(8..40)?, ip.get(40..40 + usize::from(word(ip, 4)?))?)
            }
            _ => return None,
        };
        let udp = rest.get(..word(rest, 4)?.into()).filter(|udp| udp.len() >= UDP_HEADER)?;
        let (source, destination) = addresses.split_at(addresses.len() / 2);
        let peer = SocketAddr::new(address(source)?, word(udp, 0)?);
        let local = SocketAddr::new(address(destination)?, word(udp, 2)?);
        Some(Datagram { key: FlowKey::new(local, peer), ethernet: link, header_v4, addresses, udp })
    }

    pub fn verify(&self) -> Result<(), Fault> {
        let (pseudo, checksum) = (pseudo_header(self.addresses, self.udp.len()), &self.udp[6..8]);
        let is_ipv4 = !self.header_v4.is_empty();
        if is_ipv4 && !Sum::default().add(self.header_v4).is_valid() {
            Err(Fault::Checksum)
        } else if checksum == [0, 0] {
            // No checksum, which only IPv4 allows.
            if is_ipv4 { Ok(()) } else { Err(Fault::Checksum) }
        } else if pseudo.add(self.udp).is_valid() {
            Ok(())
        } else if checksum == pseudo.fold() {
            Err(Fault::UnfinishedChecksum)
        } else {
            Err(Fault::Checksum)
        }
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.udp[UDP_HEADER..]
    }
}

/// A mapped address is refused, since it would pass for an IPv4 one.
fn address(bytes: &[u8]) -> Option<IpAddr> {
    match <[u8; 4]>::try_from(bytes) {
        Ok(octets) => Some(octets.into()),
        Err(_) => Some(Ipv6Addr::from(*bytes.first_chunk::<16>()?))
            .filter(|ip| ip.to_ipv4_mapped().is_none())
            .map(IpAddr::V6),
    }
}

fn pseudo_header(addresses: &[u8], length: usize) -> Sum {
    Sum::default().add(addresses).add(&[0, UDP]).add(&(length as u16).to_be_bytes())
}

/// Fills the empty `frame`. A router may fragment an IPv4 packet of ours, so each has an `identification`.
pub fn write(frame: &mut Vec<u8>, link: &EthernetHeader, key: &FlowKey, identification: u16, payload: &[u8]) {
    let (local, peer, length) = (key.local(), key.peer(), UDP_HEADER + payload.len());
    frame.extend_from_slice(link.as_bytes());
    let ip_at = frame.len();
    let addresses_at = if local.is_ipv4() {
        frame.extend(
            [[0x45, 0], (20 + length as u16).to_be_bytes(), identification.to_be_bytes()].as_flattened(),
        );
        frame.extend([0, 0, HOP_LIMIT, UDP, 0, 0]);
        ip_at + 12
    } else {
        frame.extend([[0x60, 0], [0, 0], (length as u16).to_be_bytes(), [UDP, HOP_LIMIT]].as_flattened());
        ip_at + 8
    };
    for end in [local, peer] {
        match end.ip() {
            IpAddr::V4(ip) => frame.extend(ip.octets()),
            IpAddr::V6(ip) => frame.extend(ip.octets()),
        }
    }
    let udp_at = frame.len();
    if local.is_ipv4() {
        let sum = Sum::default().add(&frame[ip_at..]);
        frame[ip_at + 10..][..2].copy_from_slice(&sum.complement());
    }
    frame.extend([local.port(), peer.port(), length as u16, 0].map(u16::to_be_bytes).as_flattened());
    frame.extend_from_slice(payload);
    let checksum = pseudo_header(&frame[addresses_at..udp_at], length).add(&frame[udp_at..]).complement();
    frame[udp_at + 6..][..2].copy_from_slice(&if checksum == [0, 0] { [0xFF; 2] } else { checksum });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_frame_never_gives_another_payload() {
        let mut random = fastrand::Rng::with_seed(768);
        for ends in [["192.0.2.1:351", "192.0.2.16:9"], ["[2001:db8::1]:351", "[2001:db8::10]:9"]] {
            let [local, peer] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
            let mut frame = Vec::new();
            write(
                &mut frame,
                &EthernetHeader::new([4; 6], [2; 6], &[], peer.ip()),
                &FlowKey::new(local, peer),
                7,
                b"seven b",
            );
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
