//! Watches one connection on the wire. It knows what has really reached each side, and holds the segments of our TCP
//! against that. Sequence numbers are relative here, so the first byte is 1.

use std::collections::BTreeSet;
use std::ops::Range;

use super::application::stream;
use super::check::Occurrence;
use crate::support::packet::{ACK, FIN, Options, Packet, RST, SYN, distance};

/// What is known of the stream that one side sends.
#[derive(Default)]
struct Direction {
    /// The sender's SYN, as the receiver got it.
    syn: Option<Packet>,
    /// What has reached the receiver, with the FIN, in order and with gaps between the ranges.
    arrived: Vec<Range<i64>>,
    fin: Option<i64>,
    /// Whether the sender sent its FIN before it had the other's.
    has_closed_first: bool,
    /// The highest ACK number that has reached the sender.
    acked: i64,
    /// The furthest right edge of a window that has reached the sender.
    edge_heard: i64,
    /// The furthest right edge that the receiver has sent.
    edge_offered: i64,
}

impl Direction {
    fn add(&mut self, mut new: Range<i64>) {
        let first = self.arrived.partition_point(|range| range.end < new.start);
        let last = self.arrived.partition_point(|range| range.start <= new.end);
        for range in &self.arrived[first..last] {
            new = new.start.min(range.start)..new.end.max(range.end);
        }
        self.arrived.splice(first..last, [new]);
    }

    fn has(&self, wanted: Range<i64>) -> bool {
        self.arrived.iter().any(|range| range.start <= wanted.start && wanted.end <= range.end)
    }
}

pub struct Observer {
    connection: usize,
    /// Such a side may take its window back, when it has no memory for what it has offered.
    has_small_pool: [bool; 2],
    /// By the side that sends.
    directions: [Direction; 2],
    pub occurrences: BTreeSet<Occurrence>,
}

impl Observer {
    pub fn new(connection: usize, has_small_pool: [bool; 2]) -> Observer {
        Observer { connection, has_small_pool, directions: Default::default(), occurrences: BTreeSet::new() }
    }

    /// The initial sequence number of a side, or zero while it is unknown.
    pub fn isn(&self, side: usize) -> u32 {
        self.directions[side].syn.as_ref().map_or(0, |syn| syn.sequence)
    }

    /// How many of a side's bytes it could know to be delivered.
    pub fn acknowledged(&self, side: usize) -> usize {
        let Direction { acked, fin, .. } = self.directions[side];
        (acked.min(fin.unwrap_or(acked)) - 1).max(0) as usize
    }

    /// Whether every byte that has reached a side is among the first `read`.
    pub fn is_all_read(&self, side: usize, read: usize) -> bool {
        let Direction { arrived, fin, .. } = &self.directions[1 - side];
        arrived.last().is_none_or(|last| last.end.min(fin.unwrap_or(last.end)) <= read as i64 + 1)
    }

    pub fn has_seen_both_fins_acknowledged(&self) -> bool {
        self.directions.iter().all(|it| it.fin.is_some_and(|fin| it.acked > fin))
    }

    fn syn_options(&self, side: usize) -> Option<&Options> {
        self.directions[side].syn.as_ref().map(|syn| &syn.options)
    }

    fn window_unit(&self, side: usize) -> i64 {
        let scale = |side| self.syn_options(side)?.scale;
        1 << scale(1 - side).and(scale(side)).unwrap_or(0)
    }

    /// Returns the packet's payload, its ACK number and the right edge of its window.
    fn numbers(&self, side: usize, packet: &Packet) -> (Range<i64>, i64, i64) {
        let (start, ack) =
            (distance(self.isn(side), packet.sequence), distance(self.isn(1 - side), packet.ack));
        let unit = if packet.has(SYN) { 1 } else { self.window_unit(side) };
        let ack = if packet.has(ACK) { ack } else { 1 };
        (start..start + packet.payload.len() as i64, ack, ack + i64::from(packet.window) * unit)
    }

    /// Records that a packet from `side` has reached the other.
    pub fn arrived(&mut self, side: usize, packet: &Packet) {
        let is_first_syn = packet.has(SYN) && self.directions[side].syn.is_none();
        if is_first_syn {
            self.directions[side].syn = Some(packet.clone());
            self.directions[side].add(0..1);
        } else if packet.has(SYN | RST) || self.directions[side].syn.is_none() {
            return;
        }
        let (payload, ack, edge) = self.numbers(side, packet);
        let own = &mut self.directions[side];
        if packet.has(FIN) {
            own.fin = Some(payload.end);
        }
        if packet.has(FIN) || !payload.is_empty() {
            own.add(payload.start..payload.end + i64::from(packet.has(FIN)));
        }
        let other = &mut self.directions[1 - side];
        (other.acked, other.edge_heard) = (other.acked.max(ack), other.edge_heard.max(edge));
    }

    /// Looks at a packet as `side` sends it.
    pub fn sent(&mut self, side: usize, packet: &Packet, is_ours: bool) {
        if packet.has(SYN | RST) || self.directions.iter().any(|it| it.syn.is_none()) {
            return;
        }
        let (payload, ack, edge) = self.numbers(side, packet);
        let crosses = |first: u32, now: u32| (first ^ now) >> 31 == 1;
        let wraps = crosses(self.isn(side), packet.sequence);
        if !is_ours {
            return self.occurrences.extend(wraps.then_some(Occurrence::SmoltcpSequenceWraps));
        }
        self.check_data(side, packet, payload.clone());
        let (origin, unit) = (self.isn(1 - side), self.window_unit(side));
        let incoming = &mut self.directions[1 - side];
        check!(Delivery, incoming.has(0..ack), "ACK {ack} is sent with only {:?}", incoming.arrived);
        let blocks = Vec::from_iter(
            packet.options.sack.iter().map(|it| distance(origin, it.0)..distance(origin, it.1)),
        );
        for block in &blocks {
            let is_true = !block.is_empty() && incoming.has(block.clone());
            check!(Delivery, is_true, "SACK {block:?} is sent with only {:?}", incoming.arrived);
        }
        // Scaling may round the edge down (RFC 7323, 2.4).
        let offered = incoming.edge_offered;
        check!(
            Window,
            edge + unit > offered || self.has_small_pool[side],
            "the window's edge goes back from {offered} to {edge}"
        );
        incoming.edge_offered = offered.max(edge);

        let is_fin_first = packet.has(FIN) && incoming.fin.is_none();
        self.directions[side].has_closed_first |= is_fin_first;
        let stamps = self.syn_options(side).and_then(|it| it.timestamps).zip(packet.options.timestamps);
        let seen = [
            (Occurrence::OurSequenceWraps, wraps),
            (Occurrence::OurTimestampWraps, stamps.is_some_and(|(first, now)| crosses(first.0, now.0))),
            (Occurrence::Sack, !blocks.is_empty()),
            (Occurrence::DuplicateSack, blocks.first().is_some_and(|block| block.end <= ack)),
            (Occurrence::ShutWindow, edge == ack),
            (Occurrence::WindowGrows, edge - ack > 100_000),
            (Occurrence::SimultaneousClose, self.directions.iter().all(|it| it.has_closed_first)),
        ];
        self.occurrences.extend(seen.into_iter().filter_map(|(it, is_seen)| is_seen.then_some(it)));
    }

    fn check_data(&self, side: usize, packet: &Packet, payload: Range<i64>) {
        // A probe may carry one byte of garbage that the peer has had (RFC 9293, 3.8.4).
        if packet.payload.len() <= usize::from(payload.end <= self.directions[side].acked) {
            return;
        }
        let offset = usize::try_from(payload.start - 1);
        let is_right = offset.is_ok_and(|offset| stream(self.connection, side).has(offset, &packet.payload));
        check!(Stream, is_right, "wrong bytes are sent as {payload:?}");
        let edge = self.directions[side].edge_heard;
        check!(Window, payload.end <= edge, "{payload:?} is sent into a window that ends at {edge}");
        let default = if packet.route.source.is_ipv4() { 536 } else { 1220 };
        let mss = self.syn_options(1 - side).and_then(|it| it.mss).unwrap_or(default);
        check!(Window, packet.payload.len() <= mss.into(), "{payload:?} exceeds the MSS of {mss}");
    }
}
