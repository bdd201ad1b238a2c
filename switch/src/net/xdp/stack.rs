//! One worker's TCP on one interface: finds each frame's flow, and gives a turn only to the flows that a
//! frame, a write or a timer has touched. The cost of a frame does not depend on how many flows there are.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use siphasher::sip::SipHasher24;
use slab::Slab;
use smoltcp::socket::tcp::State;

use super::exchange::{Delivery, Exchange};
use super::flow::{self, Flow, Line};
use super::frame::{Fault, FlowKey, LinkHeader, Mac, Segment};
use super::half_open::{HalfOpen, Handshake, Prefixes};
use super::lane::{Lane, Rejection};
use super::path::TooBig;
use super::port::{Port, Void};
use super::program::DIAL_PORTS;
use super::wire_end::Sent;
use crate::limits;
use crate::net::{Backend, Read, Signal, StreamId};
use crate::time::{Time, Timers};

/// How often a dial asks for its next hop until that is known.
const RESOLVE_RETRY: Duration = Duration::from_millis(20);
/// How soon frames that a busy device did not take are offered again.
const DEVICE_RETRY: Duration = Duration::from_micros(500);

/// A peer's write that took several segments has PSH on the last. Waiting this long for it keeps the write
/// whole, and so keeps down the frames that it leaves in.
const BURST_PATIENCE: Duration = Duration::from_micros(30);
/// A burst is not waited for beyond this, so that its ACK is not late.
const BURST_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub mac: Mac,
    pub mtu: usize,
    /// Where connections are accepted. An unspecified address stands for any.
    pub listeners: Vec<SocketAddr>,
    /// Room for unfinished handshakes is shared out among these.
    pub allowed: Arc<Prefixes>,
    /// The local addresses whose dials are tagged, and with what.
    pub vlans: Vec<(IpAddr, u16)>,
    /// Frames taken from one queue in one turn.
    pub batch: usize,
    /// The receive window of a connection. Its send buffer is twice that.
    pub window_bytes: usize,
    /// Whether to accept the unfinished checksums of a local sender. Right for veth, which has no wire.
    pub trust_unfinished_checksums: bool,
}

#[derive(Default)]
struct Tally {
    frames_received: u64,
    bytes_received: u64,
    /// Frames that arrived on one worker's queue for another's connection.
    frames_handed_over: u64,
    malformed_frames: u64,
    bad_checksums: u64,
    /// Datagrams dropped because their worker had too many waiting.
    datagrams_overrun: u64,
    /// Segments that belonged to no connection.
    strays: u64,
    /// Handshakes given up, for being too slow or to make room.
    handshakes_dropped: u64,
    /// Segments sent again because a timer ran out.
    timeouts: u64,
    /// Reports from routers that a connection has believed.
    too_big_reports: u64,
    /// Times that silence made a connection try shorter segments.
    black_holes: u64,
}

pub struct Stack<P> {
    ports: Vec<P>,
    table: Table,
    /// Whether a port still holds frames after the last flush.
    backlog: bool,
}

/// All but the ports, so that one of them can be lent out while it delivers frames.
struct Table {
    settings: Settings,
    exchange: Arc<Exchange>,
    /// This stack's number at the exchange.
    number: usize,
    flows: Slab<Entry>,
    by_key: HashMap<FlowKey, usize>,
    /// Where datagrams come and go, if the interface carries any.
    lane: Option<Lane>,
    half_open: HalfOpen,
    /// Stands in for a receive buffer while a SYN is answered.
    spare_window: Vec<u8>,
    touched: Vec<usize>,
    /// The flows that may have a signal to give.
    changed: Vec<usize>,
    timers: Timers,
    /// Keyed with a secret, and fed every seed so far.
    seeds: SipHasher24,
    now: Time,
    sent: Sent,
    tally: Tally,
}

struct Entry {
    flow: Flow,
    port: usize,
    stage: Stage,
    touched: bool,
    changed: bool,
    progress: bool,
    /// Whether `Readable` has been signalled and not yet followed by a read.
    signalled: bool,
    timed_out: bool,
    /// Whether its end has been signalled.
    ended: bool,
    /// Until when to wait for the rest of a burst.
    burst_until: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The ACK of our SYN has come, and nobody knows of the flow yet.
    Handshake,
    Dialling,
    Open,
    /// Given up by its owner, and dropped at this time at the latest.
    Closing(Time),
}

impl<P: Port> Stack<P> {
    pub fn new(
        ports: Vec<P>,
        settings: Settings,
        exchange: Arc<Exchange>,
        number: usize,
    ) -> io::Result<Stack<P>> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let table = Table {
            spare_window: vec![0; settings.window_bytes],
            settings,
            exchange,
            number,
            flows: Slab::new(),
            by_key: HashMap::default(),
            lane: None,
            half_open: HalfOpen::default(),
            touched: Vec::new(),
            changed: Vec::new(),
            timers: Timers::default(),
            seeds: SipHasher24::new_with_key(&secret),
            now: Time::default(),
            sent: Sent::default(),
            tally: Tally::default(),
        };
        Ok(Stack { ports, table, backlog: false })
    }

    pub fn carry_datagrams(&mut self, lane: Lane) {
        self.table.lane = Some(lane);
    }

    pub fn ports(&self) -> &[P] {
        &self.ports
    }
}

impl Table {
    fn seed(&mut self) -> u64 {
        self.seeds.write_u64(self.now.0);
        self.seeds.finish()
    }

    #[inline]
    fn touch(&mut self, index: usize) -> &mut Entry {
        let entry = &mut self.flows[index];
        if !std::mem::replace(&mut entry.touched, true) {
            self.touched.push(index);
        }
        entry
    }

    #[inline]
    fn change(&mut self, index: usize) {
        if !std::mem::replace(&mut self.flows[index].changed, true) {
            self.changed.push(index);
        }
    }

    fn insert(&mut self, flow: Flow, port: usize, stage: Stage) -> usize {
        let key = flow.key;
        let [touched, changed, progress, signalled, timed_out, ended] = [false; 6];
        let index = self.flows.insert(Entry {
            flow,
            port,
            stage,
            touched,
            changed,
            progress,
            signalled,
            timed_out,
            ended,
            burst_until: Time(0),
        });
        self.by_key.insert(key, index);
        self.exchange.claim(&key, self.number);
        self.touch(index);
        index
    }

    fn remove(&mut self, index: usize) {
        self.by_key.remove(&self.flows.remove(index).flow.key);
    }

    #[inline]
    fn receive(&mut self, frame: &[u8], port: usize, out: &mut impl Port, seen: u64) {
        let Some(segment) = Segment::parse(frame) else { return self.receive_other(frame, out, seen) };
        match segment.verify() {
            Ok(()) => {}
            Err(Fault::UnfinishedChecksum) if self.settings.trust_unfinished_checksums => {}
            Err(_) => return self.tally.bad_checksums += 1,
        }
        let known =
            self.by_key.get(&segment.key).copied().filter(|&index| self.flows[index].stage == Stage::Open);
        let Some(index) = known.or_else(|| self.find_or_accept(&segment, frame, port, out, seen)) else {
            return;
        };
        if seen != 0 {
            self.exchange.claim(&segment.key, self.number);
        }
        let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
        let entry = &mut self.flows[index];
        entry.progress |= entry.flow.feed(&segment, &mut line);
        let in_burst =
            !segment.tcp.psh() && !segment.tcp.payload().is_empty() && entry.flow.unread() < BURST_BYTES;
        entry.burst_until = if in_burst { self.now + BURST_PATIENCE } else { Time(0) };
        self.change(index);
    }

    /// A frame that is no TCP segment.
    #[inline(never)]
    fn receive_other(&mut self, frame: &[u8], out: &mut impl Port, seen: u64) {
        let Some(report) = TooBig::parse(frame) else { return self.receive_datagram(frame) };
        if let Some(&index) = self.by_key.get(&report.key) {
            let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
            self.tally.too_big_reports += u64::from(self.flows[index].flow.note_too_big(&report, &mut line));
        } else if self.exchange.hand_over(&report.key, frame, seen | 1 << self.number) {
            self.tally.frames_handed_over += 1;
        } else {
            self.tally.strays += 1;
        }
    }

    fn receive_datagram(&mut self, frame: &[u8]) {
        match self.lane.as_ref().map_or(Err(Rejection::Malformed), |lane| lane.receive(frame)) {
            Ok(()) => {}
            Err(Rejection::Malformed) => self.tally.malformed_frames += 1,
            Err(Rejection::Checksum) => self.tally.bad_checksums += 1,
            Err(Rejection::Full) => self.tally.datagrams_overrun += 1,
        }
    }

    /// The flow for a segment that is not simply an open connection's.
    #[cold]
    fn find_or_accept(
        &mut self,
        segment: &Segment<'_>,
        frame: &[u8],
        port: usize,
        out: &mut impl Port,
        seen: u64,
    ) -> Option<usize> {
        if let Some(&index) = self.by_key.get(&segment.key) {
            match self.flows[index].stage {
                Stage::Closing(_) if segment.is_syn() => self.remove(index),
                _ => return Some(index),
            }
        }
        if self.half_open.get(&segment.key, self.now).is_some_and(|begun| begun.is_completed_by(segment)) {
            return self.accept(&segment.key, port);
        }
        let local = segment.key.local();
        let listens = |at: &SocketAddr| {
            at.port() == local.port() && (at.ip() == local.ip() || at.ip().is_unspecified())
        };
        let unicast = |address: IpAddr| {
            !(address.is_multicast() || address.is_unspecified() || address == IpAddr::from([255; 4]))
        };
        if !unicast(local.ip()) || !unicast(segment.key.peer().ip()) {
            self.tally.malformed_frames += 1;
        } else if segment.is_syn() && self.settings.listeners.iter().any(listens) {
            self.answer(segment, out);
        } else if self.exchange.hand_over(&segment.key, frame, seen | 1 << self.number) {
            self.tally.frames_handed_over += 1;
        } else {
            self.tally.strays += 1;
            flow::reject(
                segment,
                &mut Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now },
            );
        }
        None
    }

    /// Answers a SYN, once. If the answer is lost the peer asks again, and gets the same one.
    fn answer(&mut self, syn: &Segment<'_>, out: &mut impl Port) {
        let begun = self.half_open.get(&syn.key, self.now);
        let repeated = begun.filter(|begun| begun.syn().tcp.seq_number() == syn.tcp.seq_number());
        let seed = repeated.map(|begun| begun.seed).unwrap_or_else(|| self.seed());
        let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
        if let Some(first_sent) = flow::answer(syn, seed, &mut self.spare_window, &mut line) {
            let handshake = Handshake { syn: syn.without_payload(), seed, answered: self.now, first_sent };
            self.tally.handshakes_dropped +=
                self.half_open.insert(syn.key, handshake, &self.settings.allowed);
            self.exchange.claim(&syn.key, self.number);
        }
    }

    /// Makes the flow of a half-open connection, by going through its SYN and our answer again.
    fn accept(&mut self, key: &FlowKey, port: usize) -> Option<usize> {
        let begun = self.half_open.remove(key)?;
        let mut line =
            Line { port: &mut Void, sent: &mut Sent::default(), mtu: self.settings.mtu, now: begun.answered };
        let flow = Flow::accept(&begun.syn(), begun.seed, self.settings.window_bytes, &mut line)?;
        Some(self.insert(flow, port, Stage::Handshake))
    }

    #[inline]
    fn signal(&mut self, index: usize, signals: &mut Vec<Signal>) {
        let Some(entry) = self.flows.get_mut(index) else { return };
        if self.now < entry.burst_until {
            return self.changed.push(index);
        }
        entry.changed = false;
        let entry = self.touch(index);
        let stream = StreamId(index);
        if entry.stage != Stage::Open {
            let (local, peer) = (entry.flow.key.local(), entry.flow.key.peer());
            match (entry.stage, entry.flow.state()) {
                (Stage::Handshake, State::Established | State::CloseWait) => {
                    signals.push(Signal::Accepted { stream, local, peer });
                }
                (Stage::Dialling, State::Established | State::CloseWait) => {
                    signals.push(Signal::Connected { stream, local })
                }
                (Stage::Dialling, State::Closed) => {}
                (Stage::Closing(_), _) => {
                    entry.flow.read(&mut |_| {});
                    return;
                }
                _ => return,
            }
            entry.stage = Stage::Open;
        }
        if !entry.signalled && entry.flow.is_readable() {
            entry.signalled = true;
            signals.push(Signal::Readable(stream));
        }
        // A writer that waits for room has to learn of a break too.
        if std::mem::take(&mut entry.progress) || entry.flow.state() == State::Closed {
            signals.push(Signal::Progress(stream));
        }
    }

    /// Gives a touched flow its turn to send.
    #[inline]
    fn send(&mut self, index: usize, ports: &mut [impl Port]) {
        let Some(entry) = self.flows.get_mut(index) else { return };
        entry.touched = false;
        let before = self.sent.frames;
        let mut line = Line {
            port: &mut ports[entry.port],
            sent: &mut self.sent,
            mtu: self.settings.mtu,
            now: self.now,
        };
        let mut due = self.now + RESOLVE_RETRY;
        if entry.flow.has_next_hop() {
            due = entry.flow.send(&mut line);
            if due <= self.now {
                line.port.flush();
                due = entry.flow.send(&mut line).max(self.now + DEVICE_RETRY);
            }
        } else {
            self.exchange.ask_next_hop(entry.flow.key, self.number);
        }
        if std::mem::take(&mut entry.timed_out)
            && self.sent.frames > before
            && entry.flow.note_timeout(self.sent.payload)
        {
            // The next hop may have changed without a word from it.
            self.tally.timeouts += 1;
            self.exchange.ask_next_hop(entry.flow.key, self.number);
        }
        match (entry.stage, entry.flow.state()) {
            (Stage::Open | Stage::Dialling, State::Closed) if !std::mem::replace(&mut entry.ended, true) => {
                self.change(index)
            }
            (Stage::Open | Stage::Dialling, _)
            | (Stage::Handshake, State::Established | State::CloseWait) => {}
            (Stage::Closing(until), state)
                if until > self.now && !matches!(state, State::Closed | State::TimeWait) =>
            {
                due = due.min(until);
            }
            (stage, _) => {
                self.tally.handshakes_dropped += u64::from(stage == Stage::Handshake);
                return self.remove(index);
            }
        }
        self.timers.wake_by(index, due);
    }

    /// Each stack dials from its own ports, picked at random (RFC 6056).
    fn free_port(&mut self, local: IpAddr, peer: SocketAddr) -> Option<FlowKey> {
        let (stacks, number) = (self.exchange.stacks(), self.number);
        let ports = DIAL_PORTS.filter(move |&port| usize::from(port) % stacks == number);
        let skipped = self.seed() as usize % (DIAL_PORTS.len() / stacks);
        let keys = ports
            .clone()
            .skip(skipped)
            .chain(ports)
            .map(|port| FlowKey::new(SocketAddr::new(local, port), peer));
        keys.into_iter().find(|key| !self.by_key.contains_key(key))
    }
}

impl<P: Port> Backend for Stack<P> {
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool {
        let Stack { ports, table, .. } = self;
        table.now = now;
        let mut frames = 0;
        for (number, port) in ports.iter_mut().enumerate() {
            let (mut bytes, batch) = (0, table.settings.batch);
            let count = port.receive(batch, |frame, out| {
                bytes += frame.len();
                table.receive(frame, number, out, 0);
            });
            table.tally.frames_received += count as u64;
            table.tally.bytes_received += bytes as u64;
            frames += count;
        }
        for _ in 0..table.settings.batch {
            match table.exchange.mailbox(table.number).receive() {
                None => break,
                Some(Delivery::Frame { bytes, seen }) => {
                    table.receive(&bytes, 0, &mut ports[0], seen);
                    table.exchange.recycle(bytes);
                    frames += 1;
                }
                Some(Delivery::NextHop(key, mac)) => {
                    if let Some(&index) = table.by_key.get(&key) {
                        table.touch(index).flow.set_next_hop(mac);
                    }
                }
            }
        }
        while let Some(index) = table.timers.pop_due(now) {
            let Some(entry) = table.flows.get_mut(index) else { continue };
            let mut line =
                Line { port: &mut ports[entry.port], sent: &mut table.sent, mtu: table.settings.mtu, now };
            table.tally.black_holes += u64::from(entry.flow.review_path(&mut line));
            if !entry.touched && !entry.changed {
                table.touch(index).timed_out = true;
            }
        }
        let changed = table.changed.len();
        (0..changed).for_each(|at| table.signal(table.changed[at], signals));
        table.changed.drain(..changed);
        frames > 0
    }

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId> {
        let table = &mut self.table;
        let key = local.and_then(|local| table.free_port(local, peer)).ok_or(ErrorKind::AddrNotAvailable)?;
        let (seed, port) = (table.seed(), table.flows.vacant_key() % self.ports.len());
        let mut line = Line {
            port: &mut self.ports[port],
            sent: &mut table.sent,
            mtu: table.settings.mtu,
            now: table.now,
        };
        let link = LinkHeader::towards(peer.ip(), table.settings.mac);
        let vlan = table.settings.vlans.iter().find(|(address, _)| Some(*address) == local);
        let link = vlan.map_or(link, |&(_, vlan)| link.tagged(vlan));
        let flow = Flow::dial(key, link, seed, table.settings.window_bytes, &mut line)?;
        Ok(StreamId(table.insert(flow, port, Stage::Dialling)))
    }

    #[inline]
    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> Read {
        let entry = self.table.touch(stream.0);
        let read = entry.flow.read(sink);
        entry.signalled = read != Read::Drained;
        read
    }

    #[inline]
    fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let entry = self.table.touch(stream.0);
        entry.timed_out = false;
        entry.flow.write(bytes)
    }

    #[inline]
    fn acknowledged(&mut self, stream: StreamId, _fresh: bool) -> u64 {
        self.table.flows[stream.0].flow.acknowledged()
    }

    fn close(&mut self, stream: StreamId, reset: bool) {
        let now = self.table.now;
        let entry = self.table.touch(stream.0);
        entry.stage = Stage::Closing(if reset { now } else { now + limits::TCP_LINGER });
        if reset { entry.flow.abort() } else { entry.flow.close() }
    }

    fn flush(&mut self) {
        let mut touched = std::mem::take(&mut self.table.touched);
        touched.drain(..).for_each(|index| self.table.send(index, &mut self.ports));
        self.table.touched = touched;
        if let Some(lane) = &self.table.lane {
            lane.transmit(&mut self.ports[0], &mut self.table.sent);
        }
        self.backlog = self.ports.iter_mut().fold(false, |backlog, port| port.flush() | backlog);
    }

    fn due(&self) -> Time {
        let table = &self.table;
        if !table.changed.is_empty()
            || !table.touched.is_empty()
            || !table.exchange.mailbox(table.number).is_empty()
        {
            table.now
        } else if self.backlog {
            table.timers.next().min(table.now + DEVICE_RETRY)
        } else {
            table.timers.next()
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ports.iter().filter_map(Port::descriptor).collect()
    }

    fn tally(&self) -> BTreeMap<&'static str, u64> {
        let Table { tally, sent, .. } = &self.table;
        let mut counts = BTreeMap::from([
            ("frames_received", tally.frames_received),
            ("bytes_received", tally.bytes_received),
            ("frames_sent", sent.frames),
            ("bytes_sent", sent.bytes),
            ("frames_handed_over", tally.frames_handed_over),
            ("malformed_frames", tally.malformed_frames),
            ("bad_checksums", tally.bad_checksums),
            ("datagrams_overrun", tally.datagrams_overrun),
            ("strays", tally.strays),
            ("handshakes_dropped", tally.handshakes_dropped),
            ("half_open", self.table.half_open.count() as u64),
            ("timeouts", tally.timeouts),
            ("too_big_reports", tally.too_big_reports),
            ("black_holes", tally.black_holes),
        ]);
        for (name, count) in self.ports.iter().flat_map(Port::tally) {
            *counts.entry(name).or_default() += count;
        }
        counts
    }

    fn is_empty(&self) -> bool {
        self.table.flows.is_empty()
    }
}
