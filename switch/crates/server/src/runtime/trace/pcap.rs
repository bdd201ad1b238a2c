//! Writes the pcap format, with made-up IP, TCP and UDP headers around a link's bytes.
//!
//! The file and record headers are written here: pcap-file would take no less code, and `matip link trace` has to pass
//! whole records on unchanged.

use std::io::{self, BufRead};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use etherparse::{PacketBuilder, TcpHeader};
use matip_common::time::Timestamp;

use super::tap::Chunk;
use super::tap::PacketKind::{Datagram, Finish, Reset, Segment};

/// The header says: microseconds, version 2.4, no time zone, packets of up to 128 KiB, and link type 101 (raw IP).
pub const FILE_HEADER: &[u8; 24] = b"\xD4\xC3\xB2\xA1\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\x02\0\x65\0\0\0";
const RECORD_HEADER_LEN: usize = 16;
const IPV4_HEADER_LEN: usize = 20;
const UDP_HEADER_LEN: usize = 8;
const TCP_HEADER_LEN: usize = 20;
/// The longest payload that fits an IPv4 packet.
const MAX_PAYLOAD: usize = 65_535 - IPV4_HEADER_LEN - TCP_HEADER_LEN;
/// The source and destination of a drop notice. No real connection has this address.
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 9);
const NOTICE: &str = "matip dropped ";

/// The records for one read or write. It takes several if its `bytes` do not fit one packet.
pub(super) fn records(chunk: &Chunk, bytes: &[u8]) -> Vec<u8> {
    let mut records = Vec::new();
    for start in (0..bytes.len().max(1)).step_by(MAX_PAYLOAD) {
        let payload = &bytes[start..bytes.len().min(start + MAX_PAYLOAD)];
        write_packet(chunk, chunk.sequence.wrapping_add(start as u32), payload, &mut records);
    }
    records
}

/// The record of a drop notice. pcap has no field for a count of drops, so a made-up datagram marks the gap.
pub(super) fn drop_notice(dropped: u64, time: Timestamp) -> Vec<u8> {
    let (kind, from, to) = (Datagram, NOWHERE, NOWHERE);
    let chunk = Chunk { time, kind, from, to, sequence: 0, acknowledged: 0, bytes: 0..0 };
    records(&chunk, format!("{NOTICE}{dropped}").as_bytes())
}

/// The number of dropped packets, if the record is a drop notice.
pub fn read_notice(record: &[u8]) -> Option<u64> {
    let (ip, udp) = record.get(RECORD_HEADER_LEN..)?.split_first_chunk::<IPV4_HEADER_LEN>()?;
    let text = udp.get(UDP_HEADER_LEN..).filter(|_| ip[0] == 0x45 && ip[12..] == [0; 8])?;
    str::from_utf8(text).ok()?.strip_prefix(NOTICE)?.parse().ok()
}

/// Replaces `record` with the next one, header and all. Returns whether there was one.
pub fn read_record(input: &mut impl BufRead, record: &mut Vec<u8>) -> io::Result<bool> {
    if input.fill_buf()?.is_empty() {
        return Ok(false);
    }
    record.resize(RECORD_HEADER_LEN, 0);
    input.read_exact(record)?;
    let length = u32::from_le_bytes([record[8], record[9], record[10], record[11]]) as usize;
    if length > 2 * MAX_PAYLOAD {
        return Err(io::ErrorKind::InvalidData.into());
    }
    record.resize(RECORD_HEADER_LEN + length, 0);
    input.read_exact(&mut record[RECORD_HEADER_LEN..]).map(|()| true)
}

fn write_packet(chunk: &Chunk, sequence: u32, payload: &[u8], out: &mut Vec<u8>) {
    let as_ipv6 = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let ip = match (chunk.from.ip(), chunk.to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (from, to) => PacketBuilder::ipv6(as_ipv6(from), as_ipv6(to), 64),
    };
    let (from, to, mut packet) = (chunk.from.port(), chunk.to.port(), Vec::new());
    let mut tcp = TcpHeader::new(from, to, sequence.wrapping_add(1), u16::MAX);
    (tcp.ack, tcp.acknowledgment_number) = (true, chunk.acknowledged.wrapping_add(1));
    [tcp.psh, tcp.fin, tcp.rst] = [Segment, Finish, Reset].map(|kind| kind == chunk.kind);
    let written = match chunk.kind {
        Datagram => ip.udp(from, to).write_to_vec(&mut packet, payload),
        _ => ip.tcp_header(tcp).write_to_vec(&mut packet, payload),
    };
    written.expect("the payload fits an IP packet");
    let (time, length) = (chunk.time.0, packet.len() as u64);
    let header = [time / 1_000_000, time % 1_000_000, length, length];
    out.extend(header.into_iter().flat_map(|field| (field as u32).to_le_bytes()).chain(packet));
}
