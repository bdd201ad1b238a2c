//! The pcap format, with IP, TCP and UDP headers made up around a link's bytes.

use std::io::{self, BufRead};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use matip_common::time::Timestamp;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, IpRepr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber, UdpPacket, UdpRepr};

use super::tap::{Kind, Piece};

/// Microseconds, version 2.4, no time zone, packets of up to 128 KiB, and link type 101: raw IP.
pub const FILE_HEADER: &[u8; 24] = b"\xD4\xC3\xB2\xA1\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\x02\0\x65\0\0\0";
const RECORD_HEADER_LEN: usize = 16;
const IPV4_HEADER_LEN: usize = 20;
const UDP_HEADER_LEN: usize = 8;
const TCP_HEADER_LEN: usize = 20;
/// What fits an IPv4 packet.
const MOST_PAYLOAD: usize = 65_535 - IPV4_HEADER_LEN - TCP_HEADER_LEN;
/// Both ends of a notice, which no connection has.
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 9);
const NOTICE: &str = "matip dropped ";

/// Adds as many records as its `bytes` need.
pub fn write(piece: &Piece, mut bytes: &[u8], out: &mut Vec<u8>) {
    let mut sequence = piece.sequence;
    loop {
        let (payload, rest) = bytes.split_at(bytes.len().min(MOST_PAYLOAD));
        write_packet(piece, sequence, payload, out);
        (sequence, bytes) = (sequence.wrapping_add(payload.len() as u32), rest);
        if bytes.is_empty() {
            return;
        }
    }
}

/// The format has no place for a count of drops, so a datagram says it, where they happened.
pub fn write_notice(dropped: u64, time: Timestamp, out: &mut Vec<u8>) {
    let piece = Piece {
        time,
        kind: Kind::Datagram,
        from: NOWHERE,
        to: NOWHERE,
        sequence: 0,
        acknowledged: 0,
        bytes: 0..0,
    };
    write(&piece, format!("{NOTICE}{dropped}").as_bytes(), out);
}

/// The count in a record, if it is a notice.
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
    if length > 2 * MOST_PAYLOAD {
        return Err(io::ErrorKind::InvalidData.into());
    }
    record.resize(RECORD_HEADER_LEN + length, 0);
    input.read_exact(&mut record[RECORD_HEADER_LEN..]).map(|()| true)
}

fn write_packet(piece: &Piece, sequence: u32, payload: &[u8], out: &mut Vec<u8>) {
    let long =
        |address| if let IpAddr::V4(address) = address { address.to_ipv6_mapped().into() } else { address };
    let ends = [piece.from.ip(), piece.to.ip()];
    let [from, to] =
        if ends[0].is_ipv4() == ends[1].is_ipv4() { ends } else { ends.map(long) }.map(Into::into);
    let (protocol, header_length) = match piece.kind {
        Kind::Datagram => (IpProtocol::Udp, UDP_HEADER_LEN),
        _ => (IpProtocol::Tcp, TCP_HEADER_LEN),
    };
    let ip = IpRepr::new(from, to, protocol, header_length + payload.len(), 64);
    let (seconds, microseconds, length) =
        (piece.time.0 / 1_000_000, piece.time.0 % 1_000_000, ip.buffer_len() as u64);
    out.extend(
        [seconds, microseconds, length, length].into_iter().flat_map(|field| (field as u32).to_le_bytes()),
    );

    let (start, checksums) = (out.len(), ChecksumCapabilities::default());
    out.resize(start + ip.buffer_len(), 0);
    ip.emit(&mut out[start..], &checksums);
    let (body, src_port, dst_port) =
        (&mut out[start + ip.header_len()..], piece.from.port(), piece.to.port());
    let control = match piece.kind {
        Kind::Segment => TcpControl::Psh,
        Kind::Finish => TcpControl::Fin,
        Kind::Reset => TcpControl::Rst,
        Kind::Datagram => {
            let (packet, fill) =
                (&mut UdpPacket::new_unchecked(body), |room: &mut [u8]| room.copy_from_slice(payload));
            return UdpRepr { src_port, dst_port }.emit(packet, &from, &to, payload.len(), fill, &checksums);
        }
    };
    let segment = TcpRepr {
        src_port,
        dst_port,
        control,
        seq_number: TcpSeqNumber(sequence as i32) + 1,
        ack_number: Some(TcpSeqNumber(piece.acknowledged as i32) + 1),
        window_len: u16::MAX,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload,
    };
    segment.emit(&mut TcpPacket::new_unchecked(body), &from, &to, &checksums);
}
