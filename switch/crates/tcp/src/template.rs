//! Writes outgoing segments. All that a connection's frames have in common is laid out and summed once, in a template.

use std::net::IpAddr;

use crate::Transmit;
use crate::checksum::Sum;
use crate::frame::{EthernetHeader, FlowKey, TCP, pseudo_header};
use crate::segment::{HEADER_BYTES, TIMESTAMPS_BYTES, TIMESTAMPS_PREFIX, Timestamps};

const HOP_LIMIT: u8 = 64;
/// The most that comes before the sequence number, with two VLAN tags. No frame of that IP version is shorter.
const IPV4_BYTES: usize = 48;
const IPV6_BYTES: usize = 66;

/// What differs between the segments of a connection.
#[derive(Default)]
pub struct Outgoing<'a> {
    pub sequence: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub timestamps: Option<Timestamps>,
    /// Any other options, in whole words.
    pub options: &'a [u8],
    /// The payload, which can wrap around the end of its buffer.
    pub payload: [&'a [u8]; 2],
}

pub struct Template {
    /// The Ethernet header, the IP header and the ports. The IP header's length and checksum are zero.
    bytes: [u8; IPV6_BYTES],
    tcp_at: u8,
    is_ipv4: bool,
    ip_sum: Sum,
    /// The sum of the ports, and of the pseudo-header without its length.
    tcp_sum: Sum,
}

impl Template {
    pub fn new(key: &FlowKey, ethernet: &EthernetHeader) -> Template {
        let (local, peer) = (key.local(), key.peer());
        let (mut bytes, mut length) = ([0; IPV6_BYTES], 0);
        let mut append = |parts: &[&[u8]]| {
            for part in parts {
                bytes[length..][..part.len()].copy_from_slice(part);
                length += part.len();
            }
            length
        };
        let ip_at = append(&[ethernet.as_bytes()]);
        let tcp_at = match (local.ip(), peer.ip()) {
            // The packet may not be fragmented (RFC 1191), so it needs no identification (RFC 6864, 4.1).
            (IpAddr::V4(local), IpAddr::V4(peer)) => append(&[
                &[0x45, 0, 0, 0, 0, 0, 0x40, 0, HOP_LIMIT, TCP, 0, 0],
                &local.octets(),
                &peer.octets(),
            ]),
            _ => append(&[&[0x60, 0, 0, 0, 0, 0, TCP, HOP_LIMIT], &key.to_bytes()[..32]]),
        };
        let end = append(&[&local.port().to_be_bytes(), &peer.port().to_be_bytes()]);
        let (ip, ports) = (&bytes[ip_at..tcp_at], &bytes[tcp_at..end]);
        let (ip_sum, tcp_sum) = (Sum::default().plus(ip), pseudo_header(ip, TCP, 0).plus(ports));
        Template { bytes, tcp_at: tcp_at as u8, is_ipv4: ip.len() == 20, ip_sum, tcp_sum }
    }

    /// Returns the length of the frame, or `None` if `out` has no room for it.
    #[inline(always)]
    pub fn send(&self, segment: &Outgoing, out: &mut impl Transmit) -> Option<usize> {
        let header_bytes =
            HEADER_BYTES + segment.timestamps.map_or(0, |_| TIMESTAMPS_BYTES) + segment.options.len();
        let tcp_bytes = header_bytes + segment.payload[0].len() + segment.payload[1].len();
        let (length, is_offloaded) = (usize::from(self.tcp_at) + tcp_bytes, out.offloads_checksum());
        let is_sent = out.transmit(
            length,
            #[inline(always)]
            |frame| self.write_tcp(self.write_ip(frame), segment, header_bytes, is_offloaded),
        );
        is_sent.then_some(length)
    }

    /// Writes the template. Returns the part of the frame that is TCP.
    #[inline(always)]
    fn write_ip<'a>(&self, frame: &'a mut [u8]) -> &'a mut [u8] {
        if self.is_ipv4 {
            frame[..IPV4_BYTES].copy_from_slice(&self.bytes[..IPV4_BYTES]);
            let (headers, tcp) = frame.split_at_mut(self.tcp_at.into());
            let ip: &mut [u8; 20] = headers.last_chunk_mut().expect("the template has an IP header");
            let length = (ip.len() + tcp.len()) as u16;
            ip[2..4].copy_from_slice(&length.to_be_bytes());
            ip[10..12].copy_from_slice(&self.ip_sum.plus_fields([length.into()]).complement());
            tcp
        } else {
            frame[..IPV6_BYTES].copy_from_slice(&self.bytes);
            let (headers, tcp) = frame.split_at_mut(self.tcp_at.into());
            let ip: &mut [u8; 40] = headers.last_chunk_mut().expect("the template has an IP header");
            ip[4..6].copy_from_slice(&(tcp.len() as u16).to_be_bytes());
            tcp
        }
    }

    #[inline(always)]
    fn write_tcp(&self, tcp: &mut [u8], segment: &Outgoing, header_bytes: usize, is_offloaded: bool) {
        let mut sum = self.tcp_sum.plus_fields([tcp.len() as u32]);
        let mut write_fields = |to: &mut [u8], fields: [u32; 3]| {
            to.copy_from_slice(fields.map(u32::to_be_bytes).as_flattened());
            sum = sum.plus_fields(fields);
        };
        let (header, mut rest) = tcp.split_at_mut(HEADER_BYTES);
        let control =
            (header_bytes as u32) << 26 | u32::from(segment.flags) << 16 | u32::from(segment.window);
        write_fields(&mut header[4..16], [segment.sequence, segment.ack, control]);
        if let Some(Timestamps { value, echo }) = segment.timestamps {
            let option;
            (option, rest) = rest.split_at_mut(TIMESTAMPS_BYTES);
            write_fields(option, [u32::from_be_bytes(TIMESTAMPS_PREFIX), value, echo]);
        }
        let mut at = 0;
        for part in [segment.options, segment.payload[0], segment.payload[1]] {
            if !part.is_empty() {
                rest[at..][..part.len()].copy_from_slice(part);
                at += part.len();
            }
        }
        let [high, low] = if is_offloaded { [0; 2] } else { sum.plus(rest).complement() };
        header[16..].copy_from_slice(&[high, low, 0, 0]);
    }
}
