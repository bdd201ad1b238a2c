//! One worker's TCP on one interface: finds each frame's flow, and gives a turn only to the flows that a
//! frame, a write or a timer has touched. The cost of a frame does not depend on how many flows there are.

mod table;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use matip_common::time::Time;
use matip_common::{limits, prefetch};
use siphasher::sip::SipHasher24;
use slab::Slab;

use super::deadlines::Deadlines;
use super::flow::{Flow, Line};
use super::frame::FlowKey;
use super::frame_queue::FrameQueue;
use super::half_open::{AllowedPrefixes, HalfOpen};
use super::handoff::{Delivery, FlowHandoff};
use super::udp_queue::UdpQueue;
use super::wire_end::Sent;
use crate::{Backend, ReadStatus, Signal, StreamId};

/// How soon frames that a busy device did not take are offered again.
const DEVICE_RETRY: Duration = Duration::from_micros(500);

#[derive(Clone, Debug, Default)]
pub struct StackSettings {
    pub mtu: usize,
    /// Where connections are accepted. An unspecified address stands for any.
    pub listeners: Vec<SocketAddr>,
    /// Room for unfinished handshakes is shared out among these.
    pub allowed: Arc<AllowedPrefixes>,
    /// By port, the member of a bond that it is on. It may be empty if there is only one.
    pub devices: Vec<usize>,
    /// Frames taken from one queue in one turn.
    pub batch: usize,
    /// The receive window of a connection. Its send buffer is twice that.
    pub window_bytes: usize,
    /// Whether to accept the unfinished checksums of a local sender. Right for a device that has no wire.
    pub trust_unfinished_checksums: bool,
}

#[derive(Default)]
struct Tally {
    frames_received: u64,
    bytes_received: u64,
    /// Frames that arrived on one worker's queue for another's connection.
    frames_handed_over: u64,
    /// Frames that arrived on a member that its bond does not use.
    frames_on_backup: u64,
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
    /// The ports that frames go by, which is never none, and the devices that those are on.
    active: Vec<usize>,
    active_devices: u32,
    table: Table,
    /// Whether a port still holds frames after the last flush.
    backlog: bool,
}

/// All but the ports, so that one of them can be lent out while it delivers frames.
struct Table {
    settings: StackSettings,
    exchange: Arc<FlowHandoff>,
    /// This stack's number at the exchange.
    number: usize,
    flows: Slab<Entry>,
    by_key: HashMap<FlowKey, usize>,
    /// Where datagrams come and go, if the interface carries any.
    lane: Option<UdpQueue>,
    half_open: HalfOpen,
    /// Stands in for a receive buffer while a SYN is answered.
    spare_window: Vec<u8>,
    /// The flows of the frames that are about to be received.
    expected: Vec<usize>,
    touched: Vec<usize>,
    /// The flows that may have a signal to give.
    changed: Vec<usize>,
    deadlines: Deadlines,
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

impl<P: FrameQueue> Stack<P> {
    pub fn new(
        ports: Vec<P>,
        settings: StackSettings,
        exchange: Arc<FlowHandoff>,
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
            expected: Vec::new(),
            touched: Vec::new(),
            changed: Vec::new(),
            deadlines: Deadlines::default(),
            seeds: SipHasher24::new_with_key(&secret),
            now: Time::default(),
            sent: Sent::default(),
            tally: Tally::default(),
        };
        let mut stack = Stack { ports, active: Vec::new(), active_devices: 0, table, backlog: false };
        stack.follow_bond();
        Ok(stack)
    }

    /// Spreads the flows over the members that are active now. What still waits on another would leave when its
    /// carrier returns, however late, and draw the partners' frames to it.
    #[cold]
    fn follow_bond(&mut self) {
        self.active_devices = self.table.exchange.active_devices();
        for port in std::mem::take(&mut self.active) {
            if !self.is_active(port) {
                self.ports[port].cancel();
            }
        }
        self.active = (0..self.ports.len()).filter(|&port| self.is_active(port)).collect();
        for (index, entry) in &mut self.table.flows {
            entry.port = self.active[index % self.active.len()];
        }
    }

    /// The bond would drop them too. They are copies that the network has flooded, or are repeated after a failover.
    fn discard_backup_frames(&mut self) {
        for port in 0..self.ports.len() {
            if !self.is_active(port) {
                let count = self.ports[port].receive(self.table.settings.batch, |_, _| {});
                self.table.tally.frames_on_backup += count as u64;
            }
        }
    }

    #[inline]
    fn is_active(&self, port: usize) -> bool {
        self.active_devices & 1 << self.table.settings.devices.get(port).unwrap_or(&0) != 0
    }

    pub fn carry_datagrams(&mut self, lane: UdpQueue) {
        self.table.lane = Some(lane);
    }

    pub fn handoff(&self) -> &Arc<FlowHandoff> {
        &self.table.exchange
    }

    pub fn settings(&self) -> &StackSettings {
        &self.table.settings
    }
}

impl<P: FrameQueue> Backend for Stack<P> {
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool {
        if self.table.exchange.active_devices() != self.active_devices {
            self.follow_bond();
        }
        if self.active.len() < self.ports.len() {
            self.discard_backup_frames();
        }
        let Stack { ports, active, table, .. } = self;
        table.now = now;
        let mut frames = 0;
        for &number in &*active {
            let port = &mut ports[number];
            if table.flows.len() > prefetch::CONNECTION_THRESHOLD {
                table.anticipate(port);
            }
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
                    table.receive(&bytes, active[0], &mut ports[active[0]], seen);
                    table.exchange.recycle(bytes);
                    frames += 1;
                }
                Some(Delivery::NextHop(key, link)) => {
                    if let Some(&index) = table.by_key.get(&key) {
                        table.touch(index).flow.set_next_hop(link);
                    }
                }
            }
        }
        while let Some(index) = table.deadlines.pop_due(now) {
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
        let (seed, port) = (table.seed(), self.active[table.flows.vacant_key() % self.active.len()]);
        let mut line = Line {
            port: &mut self.ports[port],
            sent: &mut table.sent,
            mtu: table.settings.mtu,
            now: table.now,
        };
        let flow = Flow::dial(key, seed, table.settings.window_bytes, &mut line)?;
        Ok(StreamId(table.insert(flow, port, Stage::Dialling)))
    }

    #[inline]
    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let entry = self.table.touch(stream.0);
        let read = entry.flow.read(sink);
        entry.signalled = read != ReadStatus::Drained;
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
            lane.transmit(&mut self.ports[self.active[0]], &mut self.table.sent);
        }
        self.backlog = self.active.iter().fold(false, |backlog, &port| self.ports[port].flush() | backlog);
    }

    fn set_allowed(&mut self, allowed: &Arc<AllowedPrefixes>) {
        self.table.settings.allowed = allowed.clone();
    }

    fn due(&self) -> Time {
        let table = &self.table;
        if !table.changed.is_empty()
            || !table.touched.is_empty()
            || !table.exchange.mailbox(table.number).is_empty()
        {
            table.now
        } else if self.backlog {
            table.deadlines.next().min(table.now + DEVICE_RETRY)
        } else {
            table.deadlines.next()
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ports.iter().filter_map(FrameQueue::descriptor).collect()
    }

    fn counters(&self) -> BTreeMap<&'static str, u64> {
        let Table { tally, sent, .. } = &self.table;
        let mut counts = BTreeMap::from([
            ("frames_received", tally.frames_received),
            ("bytes_received", tally.bytes_received),
            ("frames_sent", sent.frames),
            ("bytes_sent", sent.bytes),
            ("frames_handed_over", tally.frames_handed_over),
            ("frames_on_backup", tally.frames_on_backup),
            ("frames_malformed", tally.malformed_frames),
            ("bad_checksums", tally.bad_checksums),
            ("datagrams_overrun", tally.datagrams_overrun),
            ("stray_segments", tally.strays),
            ("handshakes_dropped", tally.handshakes_dropped),
            ("half_open", self.table.half_open.count() as u64),
            ("retransmission_timeouts", tally.timeouts),
            ("too_big_reports", tally.too_big_reports),
            ("black_holes", tally.black_holes),
        ]);
        for (name, count) in self.ports.iter().flat_map(FrameQueue::tally) {
            *counts.entry(name).or_default() += count;
        }
        counts
    }

    fn is_empty(&self) -> bool {
        self.table.flows.is_empty()
    }
}
