//! Reads the TCP header and its options (RFC 9293, 3.1).

use std::ops::Range;

use crate::frame::{self, ChecksumError, EthernetHeader, FlowKey, IpPacket, Macs, TCP, long, word};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

pub(crate) const HEADER_BYTES: usize = 20;
const CHECKSUM: Range<usize> = 16..18;

// The kinds of option.
const END: u8 = 0;
pub(crate) const NOP: u8 = 1;
pub(crate) const MSS: u8 = 2;
pub(crate) const WINDOW_SCALE: u8 = 3;
pub(crate) const SACK_PERMITTED: u8 = 4;
pub(crate) const SACK: u8 = 5;
const TIMESTAMPS: u8 = 8;

/// How nearly every TCP begins its timestamps option (RFC 7323, appendix A).
pub(crate) const TIMESTAMPS_PREFIX: [u8; 4] = [NOP, NOP, TIMESTAMPS, 10];
pub(crate) const TIMESTAMPS_BYTES: usize = 12;

/// A view of a received TCP segment, with its lengths checked. Functions off the hot path take it by value, so that
/// the hot path need not lay it out in memory.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub key: FlowKey,
    pub payload: &'a [u8],
    ethernet: &'a [u8],
    ip_header: &'a [u8],
    /// The TCP header, its options and the payload.
    tcp: &'a [u8],
    header: &'a [u8; HEADER_BYTES],
    options: &'a [u8],
}

/// TSval and TSecr (RFC 7323, 3.2).
#[derive(Clone, Copy)]
pub(crate) struct Timestamps {
    pub value: u32,
    pub echo: u32,
}

/// The options that a segment can carry once the handshake is over.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a> {
    pub timestamps: Option<Timestamps>,
    /// The left and right edge of each block (RFC 2018, 3).
    pub sack: &'a [[u8; 8]],
}

impl<'a> Segment<'a> {
    #[inline(always)]
    pub fn parse(frame: &'a [u8]) -> Option<Segment<'a>> {
        let ip = IpPacket::parse(frame).filter(|ip| ip.protocol == TCP)?;
        let (header, rest) = ip.payload.split_first_chunk()?;
        let option_bytes = (usize::from(header[12] >> 4) * 4).checked_sub(HEADER_BYTES)?;
        let (options, payload) = rest.split_at_checked(option_bytes)?;
        let IpPacket { ethernet, header: ip_header, payload: tcp, .. } = ip;
        Some(Segment { key: ip.flow_key()?, payload, ethernet, ip_header, tcp, header, options })
    }

    #[inline(always)]
    pub fn verify(&self) -> Result<(), ChecksumError> {
        frame::verify_checksums(self.ip_header, TCP, self.tcp, CHECKSUM.start)
    }

    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        u32::from_be_bytes(self.header.as_chunks().0[1])
    }

    #[inline(always)]
    pub fn ack(&self) -> u32 {
        u32::from_be_bytes(self.header.as_chunks().0[2])
    }

    /// Leaves out the bits of ECN, which is never negotiated, and URG: urgent data stays in the stream (RFC 6093).
    #[inline(always)]
    pub fn flags(&self) -> u8 {
        self.header[13] & (FIN | SYN | RST | PSH | ACK)
    }

    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags() & flag != 0
    }

    /// The window before scaling.
    #[inline(always)]
    pub(crate) fn window(&self) -> u16 {
        u16::from_be_bytes(self.header.as_chunks().0[7])
    }

    /// SEG.LEN: how many sequence numbers the segment takes.
    pub fn length(&self) -> u32 {
        self.payload.len() as u32 + u32::from(self.has(SYN)) + u32::from(self.has(FIN))
    }

    /// Whether the segment asks for a new connection.
    pub(crate) fn is_syn(&self) -> bool {
        self.flags() & !PSH == SYN
    }

    #[inline(always)]
    pub(crate) fn macs(&self) -> Macs {
        *self.ethernet.first_chunk().expect("an Ethernet header has two addresses")
    }

    /// The Ethernet header for frames to the segment's sender.
    pub fn reply_header(&self) -> EthernetHeader {
        EthernetHeader::reversed(self.ethernet)
    }

    #[inline(always)]
    pub(crate) fn options(&self) -> Options<'a> {
        match <&[u8; TIMESTAMPS_BYTES]>::try_from(self.options) {
            Ok(usual) if usual.starts_with(&TIMESTAMPS_PREFIX) => {
                Options { timestamps: Timestamps::parse(&usual[4..]), sack: &[] }
            }
            _ if self.options.is_empty() => Options::default(),
            _ => Options::parse(self.options),
        }
    }

    /// The value of the first option of this kind.
    pub(crate) fn option(&self, kind: u8) -> Option<&'a [u8]> {
        find_option(self.options, kind)
    }

    pub(crate) fn mss(&self) -> Option<u16> {
        word(self.option(MSS).filter(|value| value.len() == 2)?, 0)
    }
}

impl Timestamps {
    #[inline(always)]
    fn parse(value: &[u8]) -> Option<Timestamps> {
        (value.len() == 8).then_some(Timestamps { value: long(value, 0)?, echo: long(value, 4)? })
    }
}

impl Options<'_> {
    #[cold]
    fn parse(options: &[u8]) -> Options<'_> {
        let sack = find_option(options, SACK).map(<[u8]>::as_chunks).filter(|(_, rest)| rest.is_empty());
        Options {
            timestamps: find_option(options, TIMESTAMPS).and_then(Timestamps::parse),
            sack: sack.unwrap_or_default().0,
        }
    }
}

/// An option with an impossible length ends the list, and the options before it still count.
fn find_option(mut options: &[u8], wanted: u8) -> Option<&[u8]> {
    loop {
        options = match *options {
            [NOP, ref rest @ ..] => rest,
            [] | [_] | [END, ..] => return None,
            [kind, length, ref rest @ ..] => match rest.split_at_checked(length.checked_sub(2)?.into())? {
                (value, _) if kind == wanted => return Some(value),
                (_, rest) => rest,
            },
        }
    }
}

/// Puts the pseudo-header's sum in a segment's checksum field, as a device with checksum offload expects. Returns the
/// offset of the TCP header in the frame, and the offset of the field in that header.
pub fn leave_checksum_unfinished(frame: &mut [u8]) -> Option<(u16, u16)> {
    let Segment { ethernet, ip_header, tcp, .. } = Segment::parse(frame)?;
    let (start, sum) = (ethernet.len() + ip_header.len(), frame::pseudo_header(ip_header, TCP, tcp.len()));
    frame[start..][CHECKSUM].copy_from_slice(&sum.fold());
    Some((start as u16, CHECKSUM.start as u16))
}
