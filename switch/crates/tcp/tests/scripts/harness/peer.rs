//! The scripted peer. It turns a script's relative numbers into segments and back, and checks the rules that hold for
//! every segment of the endpoint.

use std::collections::BTreeMap;
use std::ops::Range;

use matip_common::time::Time;

use super::notation::Fields;
use super::variant::Variant;
use super::{OUR_STREAM, PEERS_STREAM};
use crate::support::host::MTU;
use crate::support::packet::{ACK, FIN, Options, PSH, Packet, RST, Route, SYN, assert_sound, distance};

pub struct Peer {
    /// The route of the peer's frames.
    pub route: Route,
    pub isn: u32,
    pub our_isn: u32,
    /// Whether the endpoint's frames must come back along `route`.
    pub checks_route: bool,
    /// Whether the endpoint's window must not shrink.
    pub checks_window: bool,
    /// The options in the peer's SYN and in ours.
    offered: [Options; 2],
    window: u16,
    clock: (Time, u32),
    latest_timestamp: u32,
    /// Our TSval in the first segment with data or a SYN at each relative sequence number.
    first_timestamps: BTreeMap<i64, u32>,
    /// The highest ACK number that the peer has sent.
    acked: i64,
    /// The right edge of our receive window.
    edge: Option<u32>,
}

impl Peer {
    pub fn new(route: Route, variant: &Variant, start: Time) -> Peer {
        Peer {
            route,
            isn: variant.peer_isn,
            our_isn: 0,
            checks_route: true,
            checks_window: true,
            offered: Default::default(),
            window: 60_000,
            clock: (start, variant.peer_clock),
            latest_timestamp: 0,
            first_timestamps: BTreeMap::new(),
            acked: 1,
            edge: None,
        }
    }

    fn uses_timestamps(&self) -> bool {
        self.offered.iter().all(|options| options.timestamps.is_some())
    }

    /// The unit of our window field, in bytes (RFC 7323, 2.2).
    pub fn window_unit(&self) -> u32 {
        1 << self.offered[0].scale.and(self.offered[1].scale).unwrap_or(0)
    }

    /// The window in one of our segments, in bytes.
    pub fn window(&self, packet: &Packet) -> u32 {
        u32::from(packet.window) * if packet.has(SYN) { 1 } else { self.window_unit() }
    }

    /// The relative sequence numbers of the payload in one of our segments.
    pub fn range(&self, packet: &Packet) -> Range<i64> {
        let start = distance(self.our_isn, packet.sequence);
        start..start + packet.payload.len() as i64
    }

    /// The relative ACK number in one of our segments.
    pub fn ack(&self, packet: &Packet) -> i64 {
        distance(self.isn, packet.ack)
    }

    pub fn packet(&mut self, fields: &Fields, now: Time) -> Packet {
        let ours = |number: i64| self.our_isn.wrapping_add(number as u32);
        let is_syn = fields.flags & SYN != 0;
        let value = fields.value.unwrap_or((now - self.clock.0).as_millis() as i64);
        let echo = fields.echoed_segment.map_or(self.latest_timestamp, |at| self.first_timestamps[&at]);
        let has_timestamps = fields.has_timestamps.unwrap_or(!is_syn && self.uses_timestamps());
        let timestamps =
            (self.clock.1.wrapping_add(value as u32), if fields.flags & ACK == 0 { 0 } else { echo });
        self.window = fields.window.map_or(self.window, |window| window.0.try_into().unwrap());
        self.acked = self.acked.max(fields.ack.unwrap_or(0));
        // Bytes before the stream's start are filler, as in a keep-alive.
        let offset = usize::try_from(fields.start + i64::from(is_syn) - 1).unwrap_or(0);
        let packet = Packet {
            ack: fields.ack.map_or(0, ours),
            window: self.window,
            urgent: fields.urgent,
            options: Options {
                mss: fields.mss,
                scale: fields.scale,
                sack_permitted: fields.sack_permitted,
                timestamps: has_timestamps.then_some(timestamps),
                sack: fields.sack.iter().map(|&(left, right)| (ours(left), ours(right))).collect(),
                raw: fields.raw_options.clone(),
            },
            payload: PEERS_STREAM.bytes(offset, (fields.end - fields.start) as usize).to_vec(),
            ..Packet::new(self.route.clone(), fields.flags, self.isn.wrapping_add(fields.start as u32))
        };
        if is_syn && self.edge.is_none() {
            self.offered[0] = packet.options.clone();
        }
        packet
    }

    pub fn too_big(&self, sequence: i64, mtu: u16) -> Vec<u8> {
        Packet::new(self.route.reversed(), ACK, self.our_isn.wrapping_add(sequence as u32)).too_big(mtu)
    }

    /// Takes the numbers that later steps refer to from one of our segments.
    pub fn learn(&mut self, packet: &Packet) {
        if packet.has(SYN) {
            (self.our_isn, self.offered[1], self.edge) = (packet.sequence, packet.options.clone(), None);
        }
        if let Some((value, _)) = packet.options.timestamps {
            self.latest_timestamp = value;
            if packet.has(SYN) || !packet.payload.is_empty() {
                self.first_timestamps.entry(self.range(packet).start).or_insert(value);
            }
        }
    }

    pub fn check(&mut self, packet: &Packet, frame: &[u8]) {
        assert_sound(frame);
        assert!(frame.len() <= self.route.ethernet_bytes() + MTU, "the frame exceeds the MTU");
        assert!(!self.checks_route || packet.route == self.route.reversed(), "{:?}", packet.route);
        assert_eq!((packet.flags & !(SYN | FIN | RST | PSH | ACK), packet.urgent), (0, 0), "ECN or URG");
        if packet.has(SYN | RST) {
            return;
        }
        let Options { mss, scale, sack_permitted, timestamps, sack, .. } = &packet.options;
        assert_eq!((mss, scale, sack_permitted), (&None, &None, &false), "options of a SYN");
        assert_eq!(timestamps.is_some(), self.uses_timestamps(), "timestamps (RFC 7323, 3.2)");
        assert!(sack.is_empty() || self.offered[0].sack_permitted, "SACK is not permitted (RFC 2018, 4)");
        // A probe may carry one byte of garbage that the peer has had (RFC 9293, 3.8.4).
        if packet.payload.len() > usize::from(self.range(packet).end <= self.acked) {
            let offset = usize::try_from(self.range(packet).start - 1).expect("data before the stream");
            assert!(OUR_STREAM.has(offset, &packet.payload), "wrong bytes are sent");
        }
        // Scaling may round the edge down (RFC 7323, 2.4).
        let edge = packet.ack.wrapping_add(self.window(packet));
        let retreat = self.edge.replace(edge).map_or(0, |before| distance(edge, before));
        assert!(
            !self.checks_window || retreat < self.window_unit().into(),
            "the window shrinks by {retreat} (RFC 9293, 3.8.6)"
        );
    }

    pub fn compare(&self, packet: &Packet, expected: &Fields) {
        fn named<T: PartialEq + std::fmt::Debug>(name: &str, actual: Option<T>, expected: Option<T>) {
            assert!(expected.is_none() || actual == expected, "{name} is {actual:?}, and not {expected:?}");
        }
        let (options, peers) = (&packet.options, |number| distance(self.isn, number));
        assert_eq!(packet.flags & (expected.flags | !PSH), expected.flags, "the flags");
        assert_eq!(self.range(packet), expected.start..expected.end, "the sequence numbers");
        named("ack", Some(self.ack(packet)), expected.ack);
        let sack: Vec<_> = options.sack.iter().map(|&(left, right)| (peers(left), peers(right))).collect();
        assert_eq!(sack, expected.sack, "the SACK blocks");
        let window = self.window(packet);
        assert!(expected.window.is_none_or(|it| (it.0..=it.1).contains(&window)), "the window is {window}");
        named("mss", options.mss, expected.mss);
        named("wscale", options.scale, expected.scale);
        named("sackOK", Some(options.sack_permitted), expected.sack_permitted.then_some(true));
        named("ts", Some(options.timestamps.is_some()), expected.has_timestamps);
        named("ecr", options.timestamps.map(|it| distance(self.clock.1, it.1)), expected.echoed_value);
    }
}
