//! A frame is read within its bounds, and its checksums are judged as RFC 1071 does.

use matip_net::xdp::frame::IpPacket;
use matip_net::xdp::segment::Segment;

pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;

/// A segment from 192.0.2.2 or 2001:db8::2, to port 351 of the address before it.
#[derive(Default)]
pub struct Draft<'a> {
    pub ipv6: bool,
    pub tagged: bool,
    pub port: u16,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u8,
    pub window: u16,
    /// Whole words of four bytes, ten at most.
    pub options: &'a [u8],
    pub payload: &'a [u8],
}

impl Draft<'_> {
    pub fn frame(&self) -> Vec<u8> {
        let mut tcp = [self.port.to_be_bytes(), 351_u16.to_be_bytes()].concat();
        tcp.extend([self.sequence, self.acknowledgement].map(u32::to_be_bytes).concat());
        tcp.extend([(5 + self.options.len() as u8 / 4) << 4, self.flags]);
        tcp.extend([&self.window.to_be_bytes(), &[0; 4][..], self.options, self.payload].concat());

        let host = |last: u8| match self.ipv6 {
            true => [&[0x20, 0x01, 0x0D, 0xB8][..], &[0; 11], &[last]].concat(),
            false => vec![192, 0, 2, last],
        };
        let (addresses, length) = ([host(2), host(1)].concat(), tcp.len() as u16);
        let sum = checksum(&[&addresses, &[0, 6][..], &length.to_be_bytes(), &tcp].concat());
        tcp[16..18].copy_from_slice(&sum);
        let (kind, ip) = if self.ipv6 {
            ([0x86, 0xDD], [&[0x60, 0, 0, 0][..], &length.to_be_bytes(), &[6, 64], &addresses].concat())
        } else {
            let mut ip =
                [&[0x45, 0][..], &(20 + length).to_be_bytes(), &[0, 0, 0x40, 0, 64, 6, 0, 0], &addresses]
                    .concat();
            let sum = checksum(&ip);
            ip[10..12].copy_from_slice(&sum);
            ([0x08, 0x00], ip)
        };
        let tag: &[u8] = if self.tagged { &[0x81, 0, 0, 7] } else { &[] };
        [&[2; 6], &[4; 6], tag, &kind, &ip, &tcp].concat()
    }
}

/// RFC 1071.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes.chunks(2).map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0)));
    (!(((words.sum::<u64>() + 0xFFFE) % 0xFFFF + 1) as u16)).to_be_bytes()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let syn = Draft { port: 1024, flags: SYN, options: &[2, 4, 5, 180], ..Draft::default() };
    let data =
        |ipv6, tagged| Draft { ipv6, tagged, port: 1024, flags: ACK, payload: b"MVT", ..Draft::default() };
    let seeds = [syn, data(false, true), data(true, false), data(true, true)].map(|draft| draft.frame());
    assert!(seeds.iter().all(|frame| Segment::parse(frame).is_some_and(|segment| segment.verify().is_ok())));
    seeds.into()
}

pub fn check(frame: &[u8]) {
    let Some(segment) = Segment::parse(frame) else { return };
    let IpPacket { ethernet, header, payload: tcp, .. } =
        IpPacket::parse(frame).expect("a segment is in a packet");
    assert!(frame.starts_with(&[ethernet, header, tcp].concat()));
    assert_eq!(segment.reply_header().as_bytes(), [&frame[6..12], &frame[..6], &ethernet[12..]].concat());
    assert_eq!(segment.payload, &tcp[usize::from(tcp[12] >> 4) * 4..]);
    assert_eq!(segment.key.peer().port().to_be_bytes(), tcp[..2]);
    assert_eq!(segment.key.peer().is_ipv4(), header[0] >> 4 == 4);

    let addresses = if segment.key.peer().is_ipv4() { &header[12..20] } else { &header[8..] };
    let is_sound = checksum(&[addresses, &[0, 6], &(tcp.len() as u16).to_be_bytes(), tcp].concat()) == [0; 2]
        && (segment.key.peer().is_ipv6() || checksum(header) == [0; 2]);
    assert_eq!(segment.verify().is_ok(), is_sound);
}
