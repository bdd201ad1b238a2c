//! One worker's TCP on one interface: finds each frame's flow, and gives a turn only to the flows that a
//! frame, a write or a timer has touched. The cost of a frame does not depend on how many flows there are.

use std::collections::{BTreeMap, VecDeque};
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
use super::frame::{Fault, FlowKey, Mac, Segment};
use super::lane::{Lane, Rejection};
use super::port::Port;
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

#[derive(Clone, Debug)]
pub struct Settings {
    pub mac: Mac,
    pub mtu: usize,
    /// Where connections are accepted. An unspecified address stands for any.
    pub listeners: Vec<SocketAddr>,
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
    /// Handshakes begun, oldest first, whether or not they have finished since.
    handshakes: VecDeque<(usize, FlowKey)>,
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
    /// A SYN has come. Nobody knows of the flow yet, and it is dropped at this time.
    Handshake(Time),
    Dialling,
    Open,
    /// Given up by its owner, and dropped at this time at the latest.
    Closing(Time),
}

impl<P: Port> Stack<P> {
    pub fn new(ports: Vec<P>, settings: Settings, exchange: Arc<Exchange>, number: usize) -> io::Result<Stack<P>> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let table = Table {
            settings,
            exchange,
            number,
            flows: Slab::new(),
            by_key: HashMap::default(),
            lane: None,
            handshakes: VecDeque::new(),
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
        let index = self.flows.insert(Entry { flow, port, stage, touched, changed, progress, signalled, timed_out, ended, burst_until: Time(0) });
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
        let Some(segment) = Segment::parse(frame) else { return self.receive_other(frame) };
        match segment.verify() {
            Ok(()) => {}
            Err(Fault::UnfinishedChecksum) if self.settings.trust_unfinished_checksums => {}
            Err(_) => return self.tally.bad_checksums += 1,
        }
        let known = self.by_key.get(&segment.key).copied().filter(|&index| self.flows[index].stage == Stage::Open);
        let Some(index) = known.or_else(|| self.find_or_accept(&segment, frame, port, out, seen)) else { return };
        if seen != 0 {
            self.exchange.claim(&segment.key, self.number);
        }
        let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
        let entry = &mut self.flows[index];
        entry.progress |= entry.flow.feed(&segment, &mut line);
        let in_burst = !segment.tcp.psh() && !segment.tcp.payload().is_empty() && entry.flow.unread() < BURST_BYTES;
        entry.burst_until = if in_burst { self.now + BURST_PATIENCE } else { Time(0) };
        self.change(index);
    }

    #[inline(never)]
    fn receive_other(&mut self, frame: &[u8]) {
        match self.lane.as_ref().map_or(Err(Rejection::Malformed), |lane| lane.receive(frame)) {
            Ok(()) => {}
            Err(Rejection::Malformed) => self.tally.malformed_frames += 1,
            Err(Rejection::Checksum) => self.tally.bad_checksums += 1,
            Err(Rejection::Full) => self.tally.datagrams_overrun += 1,
        }
    }

    /// The flow for a segment that is not simply an open connection's.
    #[cold]
    fn find_or_accept(&mut self, segment: &Segment<'_>, frame: &[u8], port: usize, out: &mut impl Port, seen: u64) -> Option<usize> {
        if let Some(&index) = self.by_key.get(&segment.key) {
            let Entry { stage, flow, .. } = &self.flows[index];
            match stage {
                Stage::Closing(_) if segment.is_syn() => self.remove(index),
                Stage::Handshake(_) if flow.is_foreign(segment) => {}
                _ => return Some(index),
            }
        }
        let local = segment.key.local();
        let listens = |at: &SocketAddr| at.port() == local.port() && (at.ip() == local.ip() || at.ip().is_unspecified());
        let unicast = |address: IpAddr| !(address.is_multicast() || address.is_unspecified() || address == IpAddr::from([255; 4]));
        if !unicast(local.ip()) || !unicast(segment.key.peer().ip()) {
            self.tally.malformed_frames += 1;
        } else if segment.is_syn() && self.settings.listeners.iter().any(listens) {
            return self.accept(segment, port, out);
        } else if self.exchange.hand_over(&segment.key, frame, seen | 1 << self.number) {
            self.tally.frames_handed_over += 1;
        } else {
            self.tally.strays += 1;
            flow::reject(segment, &mut Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now });
        }
        None
    }

    fn accept(&mut self, syn: &Segment<'_>, port: usize, out: &mut impl Port) -> Option<usize> {
        if self.handshakes.len() == limits::HALF_OPEN_CONNECTIONS
            && let Some((index, key)) = self.handshakes.pop_front()
            && self.flows.get(index).is_some_and(|old| old.flow.key == key && old.flow.state() == State::SynReceived)
        {
            self.tally.handshakes_dropped += 1;
            self.remove(index);
        }
        let seed = self.seed();
        let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
        let flow = Flow::accept(syn, seed, self.settings.window_bytes, &mut line)?;
        let index = self.insert(flow, port, Stage::Handshake(self.now + limits::CONNECT_DEADLINE));
        self.handshakes.push_back((index, syn.key));
        Some(index)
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
                (Stage::Handshake(_), State::Established | State::CloseWait) => {
                    signals.push(Signal::Accepted { stream, local, peer });
                }
                (Stage::Dialling, State::Established | State::CloseWait) => signals.push(Signal::Connected { stream, local }),
                (Stage::Dialling, State::Closed) => {}
                (Stage::Closing(_), _) => {
 entry.flow.read(&mut |_| {});
 return;
}
                _ => return,
            }
            entry.stage = Stage::Open;
            entry.flow.start_keep_alive();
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
        let mut line = Line { port: &mut ports[entry.port], sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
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
        if std::mem::take(&mut entry.timed_out) && self.sent.frames > before && entry.flow.note_timeout(self.sent.payload) {
            // The next hop may have changed without a word from it.
            self.tally.timeouts += 1;
            self.exchange.ask_next_hop(entry.flow.key, self.number);
        }
        match (entry.stage, entry.flow.state()) {
            (Stage::Open | Stage::Dialling, State::Closed) if !std::mem::replace(&mut entry.ended, true) => self.change(index),
            (Stage::Open | Stage::Dialling, _) => {}
            (Stage::Handshake(_), State::Closed | State::Listen) | (Stage::Closing(_), State::Closed | State::TimeWait) => {
                return self.remove(index);
            }
            (Stage::Handshake(until) | Stage::Closing(until), _) if until > self.now => due = due.min(until),
            (stage, _) => {
                self.tally.handshakes_dropped += u64::from(matches!(stage, Stage::Handshake(_)));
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
        let keys = ports.clone().skip(skipped).chain(ports).map(|port| FlowKey::new(SocketAddr::new(local, port), peer));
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
            if table.flows.get(index).is_some_and(|entry| !entry.touched && !entry.changed) {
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
        let mut line = Line { port: &mut self.ports[port], sent: &mut table.sent, mtu: table.settings.mtu, now: table.now };
        let flow = Flow::dial(key, table.settings.mac, seed, table.settings.window_bytes, &mut line)?;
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
        if !table.changed.is_empty() || !table.touched.is_empty() || !table.exchange.mailbox(table.number).is_empty() {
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
            ("timeouts", tally.timeouts),
        ]);
        for (name, count) in self.ports.iter().flat_map(Port::tally) {
            *counts.entry(name).or_default() += count;
        }
        counts
    }

    fn is_empty(&self) -> bool {
        self.table.flows.iter().all(|(_, entry)| matches!(entry.stage, Stage::Handshake(_)))
    }
}
