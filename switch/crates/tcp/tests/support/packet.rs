//! A TCP segment in its Ethernet frame, as plain fields.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use etherparse::icmpv4::DestUnreachableHeader::FragmentationNeeded;
use etherparse::{
    Icmpv4Type, Icmpv6Type, IpHeaders, LinkSlice, NetSlice, PacketBuilder, PacketBuilderStep, SlicedPacket,
    TcpHeader, TcpOptionElement, TransportSlice, VlanId,
};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;
pub const URG: u8 = 0x20;
pub const ECE: u8 = 0x40;
pub const CWR: u8 = 0x80;
/// The flags as tcpdump writes them.
pub const FLAG_LETTERS: [(char, u8); 8] =
    [('S', SYN), ('F', FIN), ('R', RST), ('P', PSH), ('U', URG), ('E', ECE), ('W', CWR), ('.', ACK)];

/// The addresses of a frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    /// Up to two, the outer one first.
    pub vlans: Vec<u16>,
}

impl Route {
    /// From a client to port 351 of a server.
    pub fn to_server(is_ipv6: bool, vlans: &[u16]) -> Route {
        let [source, destination] = match is_ipv6 {
            false => ["192.0.2.16:40000", "192.0.2.1:351"],
            true => ["[2001:db8::16]:40000", "[2001:db8::1]:351"],
        }
        .map(|text| text.parse().unwrap());
        let (source_mac, destination_mac) = ([2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 1]);
        Route { source, destination, source_mac, destination_mac, vlans: vlans.to_vec() }
    }

    pub fn reversed(&self) -> Route {
        Route {
            source: self.destination,
            destination: self.source,
            source_mac: self.destination_mac,
            destination_mac: self.source_mac,
            vlans: self.vlans.clone(),
        }
    }

    pub fn ethernet_bytes(&self) -> usize {
        14 + 4 * self.vlans.len()
    }

    /// The length of the IP and TCP headers without options.
    pub fn header_bytes(&self) -> usize {
        if self.source.is_ipv4() { 40 } else { 60 }
    }

    fn builder(&self) -> PacketBuilderStep<IpHeaders> {
        let ethernet = PacketBuilder::ethernet2(self.source_mac, self.destination_mac);
        let id = |id| VlanId::try_new(id).unwrap();
        // The steps of the builder have different types and no common trait.
        macro_rules! ip {
            ($link:expr) => {
                match (self.source.ip(), self.destination.ip()) {
                    (IpAddr::V4(from), IpAddr::V4(to)) => $link.ipv4(from.octets(), to.octets(), 64),
                    (IpAddr::V6(from), IpAddr::V6(to)) => $link.ipv6(from.octets(), to.octets(), 64),
                    _ => panic!("{self:?} mixes IPv4 and IPv6"),
                }
            };
        }
        match self.vlans[..] {
            [] => ip!(ethernet),
            [only] => ip!(ethernet.single_vlan(id(only))),
            [outer, inner, ..] => ip!(ethernet.double_vlan(id(outer), id(inner))),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    pub sack_permitted: bool,
    /// TSval and TSecr.
    pub timestamps: Option<(u32, u32)>,
    pub sack: Vec<(u32, u32)>,
    /// Bytes to send in place of all the other fields, for options that are unknown or malformed.
    pub raw: Vec<u8>,
}

impl Options {
    fn write(&self, tcp: &mut TcpHeader) {
        use TcpOptionElement::*;
        if !self.raw.is_empty() {
            return tcp.set_options_raw(&self.raw).unwrap();
        }
        let mut elements = Vec::from_iter(self.mss.map(MaximumSegmentSize));
        if let Some((value, echo)) = self.timestamps {
            elements.extend([Noop, Noop, Timestamp(value, echo)]);
        }
        elements.extend(self.scale.map(WindowScale));
        elements.extend(self.sack_permitted.then_some(SelectiveAcknowledgementPermitted));
        if let Some(&first) = self.sack.first() {
            elements.push(SelectiveAcknowledgement(first, [1, 2, 3].map(|at| self.sack.get(at).copied())));
        }
        tcp.set_options(&elements).unwrap();
    }

    fn add(&mut self, element: TcpOptionElement) {
        use TcpOptionElement::*;
        match element {
            Noop => {}
            MaximumSegmentSize(mss) => self.mss = Some(mss),
            WindowScale(scale) => self.scale = Some(scale),
            SelectiveAcknowledgementPermitted => self.sack_permitted = true,
            SelectiveAcknowledgement(first, rest) => {
                self.sack = [first].into_iter().chain(rest.into_iter().flatten()).collect();
            }
            Timestamp(value, echo) => self.timestamps = Some((value, echo)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub route: Route,
    pub flags: u8,
    pub sequence: u32,
    pub ack: u32,
    pub window: u16,
    pub urgent: u16,
    pub options: Options,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn new(route: Route, flags: u8, sequence: u32) -> Packet {
        let (options, payload) = (Options::default(), Vec::new());
        Packet { route, flags, sequence, ack: 0, window: 60_000, urgent: 0, options, payload }
    }

    /// Whether any of these flags is set.
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    pub fn encode(&self) -> Vec<u8> {
        let Route { source, destination, .. } = self.route;
        let mut tcp = TcpHeader::new(source.port(), destination.port(), self.sequence, self.window);
        [tcp.fin, tcp.syn, tcp.rst, tcp.psh, tcp.ack, tcp.urg, tcp.ece, tcp.cwr] =
            [FIN, SYN, RST, PSH, ACK, URG, ECE, CWR].map(|flag| self.has(flag));
        (tcp.acknowledgment_number, tcp.urgent_pointer) = (self.ack, self.urgent);
        self.options.write(&mut tcp);
        let mut frame = Vec::new();
        self.route.builder().tcp_header(tcp).write(&mut frame, &self.payload).unwrap();
        frame
    }

    /// Panics unless the frame is a well-formed TCP segment. Checksums are not looked at.
    pub fn decode(frame: &[u8]) -> Packet {
        let sliced = SlicedPacket::from_ethernet(frame).expect("a well-formed frame");
        let (Some(LinkSlice::Ethernet2(ethernet)), Some(TransportSlice::Tcp(tcp))) =
            (&sliced.link, &sliced.transport)
        else {
            panic!("{sliced:?} is not TCP over Ethernet");
        };
        let (source, destination): (IpAddr, IpAddr) = match &sliced.net {
            Some(NetSlice::Ipv4(ip)) => (ip.header().source().into(), ip.header().destination().into()),
            Some(NetSlice::Ipv6(ip)) => (ip.header().source().into(), ip.header().destination().into()),
            other => panic!("{other:?} is not IP"),
        };
        let mut options = Options::default();
        tcp.options_iterator().for_each(|element| options.add(element.expect("a well-formed option")));
        Packet {
            route: Route {
                source: (source, tcp.source_port()).into(),
                destination: (destination, tcp.destination_port()).into(),
                source_mac: ethernet.source(),
                destination_mac: ethernet.destination(),
                vlans: sliced.vlan_ids().iter().map(|id| id.value()).collect(),
            },
            flags: tcp.slice()[13],
            sequence: tcp.sequence_number(),
            ack: tcp.acknowledgment_number(),
            window: tcp.window_size(),
            urgent: tcp.urgent_pointer(),
            options,
            payload: tcp.payload().to_vec(),
        }
    }

    /// Builds a router's ICMP report that this packet was longer than `mtu`. It quotes eight bytes of TCP.
    pub fn too_big(&self, mtu: u16) -> Vec<u8> {
        let (mut route, mut frame) = (self.route.reversed(), Vec::new());
        let quoted = &self.encode()[route.ethernet_bytes()..][..route.header_bytes() - 12];
        if route.source.is_ipv4() {
            route.source.set_ip([203, 0, 113, 1].into());
            let report = Icmpv4Type::DestinationUnreachable(FragmentationNeeded { next_hop_mtu: mtu });
            route.builder().icmpv4(report).write(&mut frame, quoted).unwrap();
        } else {
            route.source.set_ip([0x2001, 0xDB8, 1, 0, 0, 0, 0, 1].into());
            let report = Icmpv6Type::PacketTooBig { mtu: mtu.into() };
            route.builder().icmpv6(report).write(&mut frame, quoted).unwrap();
        }
        frame
    }

    /// Shows the packet as tcpdump would, with numbers relative to its sender's and its receiver's initial ones.
    pub fn relative(&self, sender: u32, receiver: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let Options { mss, scale, sack_permitted, timestamps, sack, .. } = &self.options;
            FLAG_LETTERS.iter().filter(|it| self.has(it.1)).try_for_each(|it| write!(f, "{}", it.0))?;
            let start = distance(sender, self.sequence);
            write!(f, " {start}")?;
            if !self.payload.is_empty() {
                write!(f, ":{}", start + self.payload.len() as i64)?;
            }
            if self.has(ACK) {
                write!(f, " ack {}", distance(receiver, self.ack))?;
            }
            write!(f, " win {}", self.window)?;
            for &(left, right) in sack {
                write!(f, " sack {}:{}", distance(receiver, left), distance(receiver, right))?;
            }
            mss.iter().try_for_each(|mss| write!(f, " mss {mss}"))?;
            scale.iter().try_for_each(|scale| write!(f, " wscale {scale}"))?;
            timestamps.iter().try_for_each(|(value, echo)| write!(f, " val {value} ecr {echo}"))?;
            f.write_str(if *sack_permitted { " sackOK" } else { "" })
        })
    }
}

/// How far `to` is after `from`, modulo 2^32.
pub fn distance(from: u32, to: u32) -> i64 {
    i64::from(to.wrapping_sub(from) as i32)
}

/// Panics unless the frame has the checksums that etherparse computes, and forbids fragmentation (RFC 1191).
pub fn assert_sound(frame: &[u8]) {
    let sliced = SlicedPacket::from_ethernet(frame).unwrap();
    let Some(TransportSlice::Tcp(tcp)) = &sliced.transport else { panic!("{sliced:?} is not TCP") };
    let checksum = match &sliced.net {
        Some(NetSlice::Ipv4(ip)) => {
            let header = ip.header().to_header();
            assert_eq!(header.header_checksum, header.calc_header_checksum(), "the IP checksum");
            assert!(header.dont_fragment && header.time_to_live >= 64, "{header:?}");
            tcp.calc_checksum_ipv4(header.source, header.destination)
        }
        Some(NetSlice::Ipv6(ip)) => tcp.calc_checksum_ipv6(ip.header().source(), ip.header().destination()),
        other => panic!("{other:?} is not IP"),
    };
    assert_eq!(tcp.checksum(), checksum.unwrap(), "the TCP checksum");
}
