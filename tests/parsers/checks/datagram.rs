//! A UDP frame is read within its bounds, its checksums are judged as RFC 768 says, and an answer to it is valid.

use std::net::SocketAddr;

use matip_net::interfaces::VlanTag;
use matip_net::xdp::datagram;
use matip_net::xdp::datagram::Datagram;
use matip_net::xdp::frame::{EthernetHeader, FlowKey};

use super::frame::checksum;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for ends in [["192.0.2.2:1024", "192.0.2.1:351"], ["[2001:db8::2]:1024", "[2001:db8::1]:351"]] {
        let [from, to] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
        let [link, tagged] =
            [&[][..], &[VlanTag::customer(7)]].map(|tags| EthernetHeader::new([2; 6], [4; 6], tags, to.ip()));
        for (link, payload) in [(link, &b""[..]), (link, b"MVT"), (tagged, b"\x01\xFD\x00\x05\x00")] {
            let mut frame = Vec::new();
            datagram::write(&mut frame, &link, &FlowKey::new(from, to), 7, payload);
            assert!(
                Datagram::parse(&frame)
                    .is_some_and(|read| read.verify().is_ok() && read.payload() == payload)
            );
            seeds.push(frame);
        }
    }
    // IPv4 allows a datagram without a checksum, in which a mutation of the rest is not rejected.
    let mut unchecked = seeds[1].clone();
    unchecked[40..42].fill(0);
    seeds.push(unchecked);
    seeds
}

pub fn check(frame: &[u8]) {
    let Some(read) = Datagram::parse(frame) else { return };
    assert_eq!(read.verify().is_ok(), is_valid(frame, &read));

    let mut answer = Vec::new();
    datagram::write(&mut answer, &EthernetHeader::reversed(read.ethernet), &read.key, 7, read.payload());
    let back = Datagram::parse(&answer).unwrap();
    assert!(is_valid(&answer, &back));
    assert_eq!((back.key.peer(), back.key.local()), (read.key.local(), read.key.peer()));
    assert_eq!(back.payload(), read.payload());
}

/// Returns whether the checksums are right, and asserts that each field was read from its place.
fn is_valid(frame: &[u8], read: &Datagram<'_>) -> bool {
    let (packet, is_ipv4) = (frame.strip_prefix(read.ethernet).unwrap(), read.key.peer().is_ipv4());
    assert_eq!(packet[0] >> 4, if is_ipv4 { 4 } else { 6 });
    let (header, rest) = packet.split_at(if is_ipv4 { 4 * usize::from(packet[0] & 0xF) } else { 40 });
    let word = |at: usize| u16::from_be_bytes([rest[at], rest[at + 1]]);
    let udp = &rest[..word(4).into()];
    assert_eq!(
        (read.key.peer().port(), read.key.local().port(), read.payload()),
        (word(0), word(2), &udp[8..])
    );

    let addresses = if is_ipv4 { &header[12..20] } else { &header[8..] };
    let adds_up = checksum(&[addresses, &[0, 17], &udp[4..6], udp].concat()) == [0; 2];
    (!is_ipv4 || checksum(header) == [0; 2]) && if word(6) == 0 { is_ipv4 } else { adds_up }
}
