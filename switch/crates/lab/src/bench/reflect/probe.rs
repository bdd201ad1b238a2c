//! The frame that goes to the mirror: a TCP segment outside any connection, as long as one that carries a message.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use etherparse::PacketBuilder;
use matip_common::time::Time;
use matip_net::xdp::frame::EthernetHeader;
use matip_net::xdp::program::DIAL_PORTS;
use matip_wire::matip;

use crate::bench::workload::Workload;

const TCP_HEADER: usize = 20;
/// The payload starts with the time, its complement, and the complement of the source port. A value and its complement
/// cancel out in a checksum, so the precomputed checksum stays valid.
const STAMP: usize = 18;

pub struct Probe {
    frame: Vec<u8>,
    tcp_at: usize,
    /// The number of source ports. They rotate, so that a NIC spreads the frames as it would spread sessions.
    ports: u64,
}

impl Probe {
    /// The frames go from the address `route.0` to the target `route.1`.
    pub fn new(link: EthernetHeader, mtu: u32, route: (IpAddr, SocketAddr), load: &Workload) -> Result<Self> {
        let ip = match (route.0, route.1.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
            (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
            _ => bail!("the source and the target mix IPv4 and IPv6"),
        };
        let headers = ip.tcp(0, route.1.port(), 0, u16::MAX).psh().ack(0);
        let length = (matip::HEADER_LEN + load.message_bytes).min(mtu as usize - headers.size(0));
        let payload: Vec<_> = [0; STAMP].into_iter().chain((b'A'..=b'Z').cycle()).take(length).collect();
        let mut frame = link.as_bytes().to_vec();
        headers.write(&mut frame, &payload)?;
        let ports = u64::from(load.sessions).min(DIAL_PORTS.len() as u64);
        Ok(Probe { tcp_at: frame.len() - length - TCP_HEADER, frame, ports })
    }

    pub fn length(&self) -> usize {
        self.frame.len()
    }

    /// The message size that the frame stands for, capped by the MTU.
    pub fn message_bytes(&self) -> usize {
        self.frame.len() - self.tcp_at - TCP_HEADER - matip::HEADER_LEN
    }

    #[inline]
    pub fn fill(&self, frame: &mut [u8], number: u64, now: Time) {
        let port = DIAL_PORTS.min().unwrap_or_default() + (number % self.ports) as u16;
        frame.copy_from_slice(&self.frame);
        frame[self.tcp_at..][..2].copy_from_slice(&port.to_be_bytes());
        let stamp = &mut frame[self.tcp_at + TCP_HEADER..][..STAMP];
        stamp[..8].copy_from_slice(&now.0.to_be_bytes());
        stamp[8..16].copy_from_slice(&(!now.0).to_be_bytes());
        stamp[16..].copy_from_slice(&(!port).to_be_bytes());
    }

    /// Returns when the frame was sent, if its payload has come back unchanged.
    #[inline]
    pub fn departure(&self, frame: &[u8]) -> Option<Time> {
        let (stamp, rest) = frame.get(self.tcp_at + TCP_HEADER..)?.split_first_chunk::<STAMP>()?;
        let (time, complement) =
            (u64::from_be_bytes(*stamp.first_chunk()?), u64::from_be_bytes(*stamp[8..].first_chunk()?));
        (time == !complement && rest == &self.frame[self.tcp_at + TCP_HEADER + STAMP..]).then_some(Time(time))
    }
}

#[cfg(test)]
mod tests {
    use matip_net::interfaces::VlanTag;
    use matip_net::xdp::segment::Segment;

    use super::super::mirror::swap_addresses;
    use super::*;
    use crate::bench::workload::Preset;

    #[test]
    fn a_probe_is_a_valid_segment_there_and_back() {
        for (source, target, tags, length) in [
            ("192.0.2.16", "192.0.2.1:351", &[][..], 258),
            ("2001:db8::10", "[2001:db8::1]:351", &[], 278),
            ("192.0.2.16", "192.0.2.1:351", &[VlanTag::customer(100)], 262),
        ] {
            let (source, target) = (source.parse().unwrap(), target.parse().unwrap());
            let link = EthernetHeader::new([4; 6], [2; 6], tags, source);
            let probe = Probe::new(link, 1500, (source, target), &Preset::Chatty.into()).unwrap();
            let mut frame = vec![0; length];
            probe.fill(&mut frame, 77, Time(123_456_789));
            let there = Segment::parse(&frame).unwrap();
            assert_eq!((there.verify(), there.key.local()), (Ok(()), target));
            swap_addresses(&mut frame);
            let back = Segment::parse(&frame).unwrap();
            assert_eq!((back.verify(), back.key.peer(), &frame[6..12]), (Ok(()), target, &[4; 6][..]));
            assert_eq!(probe.departure(&frame), Some(Time(123_456_789)));
            frame[length - 1] ^= 1;
            assert_eq!(probe.departure(&frame), None);
        }
    }
}
