//! Finds the TCP segment or UDP datagram in an Ethernet frame.

use aya_ebpf::programs::XdpContext;

use crate::keys::{AddressKey, EndpointKey, OVER_TCP, OVER_UDP, Vlans};

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const CUSTOMER_TAG: u16 = 0x8100;
const SERVICE_TAG: u16 = 0x88a8;
const VLAN_NUMBER: u16 = 0x0fff;

const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;
const MAX_EXTENSION_HEADERS: usize = 4;

/// The type and code with which each ICMP says that a packet was too big.
const FRAGMENTATION_NEEDED: [u8; 2] = [3, 4];
const PACKET_TOO_BIG: [u8; 2] = [2, 0];
const SYN: u16 = 0x02;
const ACK: u16 = 0x10;

/// A TCP segment or UDP datagram whose ports can be read. An ICMP report that one of our segments was too big counts as
/// a segment from that segment's destination.
pub struct Segment {
    /// [`OVER_TCP`] or [`OVER_UDP`].
    pub transport: u16,
    pub vlans: Vlans,
    pub source: EndpointKey,
    pub destination: EndpointKey,
    /// The length of the segment or datagram, including its header.
    pub length: usize,
    /// False if the segment is truncated, a fragment, or behind an IPv6 extension header.
    pub whole: bool,
    /// Whether the segment asks for a new connection.
    pub is_syn: bool,
}

impl Segment {
    /// `unseen` bytes of the frame lie in further buffers.
    #[inline(always)]
    pub fn parse(context: &XdpContext, unseen: usize) -> Option<Self> {
        let mut rest = Cursor { at: context.data(), end: context.data_end(), unseen };
        let (mut ether_type, mut vlans) = (u16::from_be(rest.take::<7>()?[6]), Vlans::default());
        for vlan in &mut vlans {
            if matches!(ether_type, CUSTOMER_TAG | SERVICE_TAG) {
                let [control, following] = *rest.take()?;
                (*vlan, ether_type) = (u16::from_be(control) & VLAN_NUMBER, u16::from_be(following));
            }
        }
        let segment = match ether_type {
            IPV4 => ipv4(rest),
            IPV6 => ipv6(rest),
            _ => None,
        };
        Some(Self { vlans, ..segment? })
    }
}

/// RFC 791, section 3.1.
#[inline(always)]
fn ipv4(packet: Cursor) -> Option<Segment> {
    let header = packet.peek::<10>()?;
    let [version_and_length, _] = header[0].to_ne_bytes();
    let [_, protocol] = header[4].to_ne_bytes();
    let header_length = usize::from(version_and_length & 0x0f) * 4;
    let fragment = u16::from_be(header[3]);
    let is_later_fragment = fragment & 0x1fff != 0;
    if !matches!(protocol, TCP | UDP | ICMP)
        || version_and_length >> 4 != 4
        || header_length < 20
        || is_later_fragment
    {
        return None;
    }
    let length = usize::from(u16::from_be(header[1]));
    let more_fragments = fragment & 0x2000 != 0;
    let whole = !more_fragments && packet.is_as_long_as(length);
    if protocol == ICMP {
        return too_big_for_ipv4(packet.skip(header_length));
    }
    transport(
        protocol,
        packet.skip(header_length),
        ipv4_address(header[6], header[7]),
        ipv4_address(header[8], header[9]),
        if whole { length.saturating_sub(header_length) } else { 0 },
    )
}

#[inline(always)]
fn ipv4_address(high: u16, low: u16) -> AddressKey {
    AddressKey { version: 4, words: [high, low, 0, 0, 0, 0, 0, 0] }
}

/// Parses an ICMP "fragmentation needed" (RFC 1191, section 4). The packet that it quotes is ours, and so has no
/// options.
#[inline(always)]
fn too_big_for_ipv4(mut rest: Cursor) -> Option<Segment> {
    let (icmp, header, ports) = (rest.take::<4>()?, rest.take::<10>()?, rest.take()?);
    let is_plain_tcp = header[0].to_ne_bytes()[0] == 0x45 && header[4].to_ne_bytes()[1] == TCP;
    if icmp[0].to_ne_bytes() != FRAGMENTATION_NEEDED || !is_plain_tcp {
        return None;
    }
    Some(reply_to(ipv4_address(header[6], header[7]), ipv4_address(header[8], header[9]), *ports))
}

/// RFC 4443, section 3.2.
#[inline(always)]
fn too_big_for_ipv6(mut rest: Cursor) -> Option<Segment> {
    let (icmp, header) = (rest.take::<4>()?, rest.take::<4>()?);
    if icmp[0].to_ne_bytes() != PACKET_TOO_BIG || header[3].to_ne_bytes()[0] != TCP {
        return None;
    }
    let source = AddressKey { version: 6, words: *rest.take()? };
    let destination = AddressKey { version: 6, words: *rest.take()? };
    Some(reply_to(source, destination, *rest.take()?))
}

#[inline(always)]
fn reply_to(source: AddressKey, destination: AddressKey, ports: [u16; 2]) -> Segment {
    Segment {
        transport: OVER_TCP,
        vlans: Vlans::default(),
        length: 0,
        source: EndpointKey { address: destination, port: ports[1] },
        destination: EndpointKey { address: source, port: ports[0] },
        whole: true,
        is_syn: false,
    }
}

/// RFC 8200, sections 3 and 4.
#[inline(always)]
fn ipv6(mut rest: Cursor) -> Option<Segment> {
    let header = rest.take::<4>()?;
    let source = AddressKey { version: 6, words: *rest.take()? };
    let destination = AddressKey { version: 6, words: *rest.take()? };
    if u16::from_be(header[0]) >> 12 != 6 {
        return None;
    }
    let [mut next, _] = header[3].to_ne_bytes();
    if matches!(next, TCP | UDP) {
        let length = usize::from(u16::from_be(header[2]));
        return transport(
            next,
            rest,
            source,
            destination,
            if rest.is_as_long_as(length) { length } else { 0 },
        );
    }
    if next == ICMPV6 {
        return too_big_for_ipv6(rest);
    }
    for _ in 0..MAX_EXTENSION_HEADERS {
        let extension = rest.peek::<2>()?;
        let [following, units] = extension[0].to_ne_bytes();
        rest = match next {
            HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => rest.skip(8 + usize::from(units) * 8),
            FRAGMENT if u16::from_be(extension[1]) >> 3 == 0 => rest.skip(8),
            _ => return None,
        };
        next = following;
        if matches!(next, TCP | UDP) {
            return transport(next, rest, source, destination, 0);
        }
    }
    None
}

/// Parses a TCP or UDP header (RFC 9293, section 3.1, and RFC 768). `length` is the segment's length, or 0 if the IP
/// layer has found it incomplete.
#[inline(always)]
fn transport(
    protocol: u8,
    segment: Cursor,
    source: AddressKey,
    destination: AddressKey,
    length: usize,
) -> Option<Segment> {
    let ports = *segment.peek::<2>()?;
    let (whole, flags) = match segment.peek::<10>().map(|header| u16::from_be(header[6])) {
        _ if protocol == UDP => (length >= 8, 0),
        Some(word) => ((20..=length).contains(&(usize::from(word >> 12) * 4)), word),
        None => (false, 0),
    };
    Some(Segment {
        transport: if protocol == UDP { OVER_UDP } else { OVER_TCP },
        vlans: Vlans::default(),
        length,
        source: EndpointKey { address: source, port: ports[0] },
        destination: EndpointKey { address: destination, port: ports[1] },
        whole,
        is_syn: flags & (SYN | ACK) == SYN,
    })
}

/// Proves to the verifier that a length fits in 16 bits. Up to Linux 6.18 the verifier forgets a number's bounds at a
/// byte swap, and then refuses to add it to a pointer.
#[inline(always)]
fn bounded(length: usize) -> usize {
    // SAFETY: it reads a local. Without the volatile read, the compiler would know the mask to be needless.
    unsafe { (&raw const length).read_volatile() & 0xffff }
}

/// The rest of the frame. Every header has an even length, so it is read in 16-bit words.
#[derive(Clone, Copy)]
struct Cursor {
    at: usize,
    end: usize,
    /// The bytes in further buffers, which cannot be read.
    unseen: usize,
}

impl Cursor {
    /// Whether the rest of the frame, including its further buffers, has the length that a header claims.
    #[inline(always)]
    fn is_as_long_as(self, length: usize) -> bool {
        self.holds(bounded(length.saturating_sub(self.unseen)))
    }

    #[inline(always)]
    fn holds(self, bytes: usize) -> bool {
        self.at + bytes <= self.end
    }

    #[inline(always)]
    fn skip(self, bytes: usize) -> Self {
        Self { at: self.at + bytes, ..self }
    }

    #[inline(always)]
    fn peek<const WORDS: usize>(self) -> Option<&'static [u16; WORDS]> {
        if !self.holds(2 * WORDS) {
            return None;
        }
        // SAFETY: the words lie inside the frame, which starts on an even address and outlives the program's run.
        Some(unsafe { &*(self.at as *const [u16; WORDS]) })
    }

    #[inline(always)]
    fn take<const WORDS: usize>(&mut self) -> Option<&'static [u16; WORDS]> {
        let words = self.peek()?;
        *self = self.skip(2 * WORDS);
        Some(words)
    }
}
