//! The table of connections, here called flows. It finds the flow of each segment, and visits only the flows that a
//! segment, the application or a timer has touched. So the cost of a segment does not depend on the number of flows.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::io::{self, ErrorKind};
use std::mem::{replace, take};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use matip_common::time::Time;
use matip_common::{limits, prefetch};
use siphasher::sip::SipHasher24;
use slab::Slab;

use crate::deadlines::Deadlines;
use crate::flow::{self, Flow, State, Turn};
use crate::frame::{EthernetHeader, FlowKey, Segment};
use crate::half_open::{AllowedPrefixes, HalfOpen, Handshake};
use crate::{ReadStatus, Signal, StreamId, TooBig, Transmit};

/// How soon to try again when a busy device has not taken all frames.
pub const TRANSMIT_RETRY: Duration = Duration::from_micros(500);
/// How often a dial asks for its next hop until that is known.
const NEXT_HOP_RETRY: Duration = Duration::from_millis(20);
/// A peer's write that takes several segments has PSH on the last. Waiting this long for that segment lets the
/// application read the write in one piece, and so forward it in fewer frames.
const BURST_WAIT: Duration = Duration::from_micros(30);
/// The wait for a burst ends once this much is unread, so that the ACK is not late.
const BURST_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default)]
pub struct EndpointSettings {
    pub mtu: usize,
    /// Where connections are accepted. An unspecified address matches any.
    pub listeners: Vec<SocketAddr>,
    /// The room for half-open connections is divided among these prefixes.
    pub allowed: Arc<AllowedPrefixes>,
    /// The receive window of a connection. The send buffer is twice as large.
    pub window_bytes: usize,
}

/// What [`Endpoint::handle_segment`] did with a segment.
pub enum Handled {
    /// The segment went to an existing connection.
    Existing,
    /// The segment began or completed a handshake, so the rest of its connection must come to this endpoint too.
    Handshake,
    /// The segment was dropped, because its source or destination is not a single host.
    BadAddress,
    /// The segment belongs to no connection here. Offer it to another endpoint, or [`Endpoint::reject`] it.
    Unknown,
}

/// All TCP connections of one worker on one interface. The [crate's documentation](crate) has the order of calls.
pub struct Endpoint {
    settings: EndpointSettings,
    /// The indexes of the transmit queues in use. There is at least one.
    queues: Vec<usize>,
    flows: Slab<Slot>,
    by_key: HashMap<FlowKey, usize>,
    half_open: HalfOpen,
    /// Serves as the receive buffer while a SYN is answered.
    spare_window: Vec<u8>,
    /// The flows that `prefetch` is to load.
    expected: Vec<usize>,
    /// The flows that `poll_transmit` has to visit.
    to_transmit: Vec<usize>,
    /// The flows that `poll_signals` has to visit.
    to_signal: Vec<usize>,
    next_hop_queries: VecDeque<FlowKey>,
    deadlines: Deadlines,
    /// Generates the seeds of sequence numbers and ports from the secret and the time.
    seeds: SipHasher24,
    turn: Turn,
    counters: EndpointCounters,
}

#[derive(Default)]
struct EndpointCounters {
    /// Handshakes given up, for being too slow or to make room.
    handshakes_dropped: u64,
    retransmission_timeouts: u64,
    /// ICMP reports that lowered a connection's MTU.
    too_big_reports: u64,
    /// Times that a lack of ACKs lowered a connection's MTU.
    black_holes: u64,
}

struct Slot {
    flow: Flow,
    queue: usize,
    phase: FlowPhase,
    /// Until when signals are held back for the rest of a burst.
    burst_until: Time,
    flags: SlotFlags,
}

#[derive(Default)]
struct SlotFlags {
    in_to_transmit: bool,
    in_to_signal: bool,
    /// The peer has acknowledged more bytes since the last `Progress`.
    has_progress: bool,
    /// `Readable` has been signalled, and no read has drained the flow since.
    readable_signalled: bool,
    end_signalled: bool,
    /// The flow is in `to_transmit` only because its timer has expired.
    timed_out: bool,
}

/// What the application knows of a flow.
#[derive(Clone, Copy, PartialEq)]
enum FlowPhase {
    /// The peer has completed the handshake, and `Accepted` is not yet signalled.
    Accepting,
    Dialling,
    Open,
    /// The application has closed the flow, which is removed at this time at the latest.
    Closing(Time),
}

impl Endpoint {
    /// `secret` is a random key, which makes sequence numbers and local ports unpredictable (RFC 6528, RFC 6056).
    pub fn new(settings: EndpointSettings, secret: [u8; 16]) -> Endpoint {
        Endpoint {
            queues: vec![0],
            flows: Slab::new(),
            by_key: HashMap::default(),
            half_open: HalfOpen::default(),
            spare_window: vec![0; settings.window_bytes],
            expected: Vec::new(),
            to_transmit: Vec::new(),
            to_signal: Vec::new(),
            next_hop_queries: VecDeque::new(),
            deadlines: Deadlines::default(),
            seeds: SipHasher24::new_with_key(&secret),
            turn: Turn::new(settings.mtu, Time::default()),
            counters: EndpointCounters::default(),
            settings,
        }
    }

    pub fn set_allowed(&mut self, allowed: Arc<AllowedPrefixes>) {
        self.settings.allowed = allowed;
    }

    /// Spreads the connections over these transmit queues, which are indexes into the argument of `poll_transmit`.
    pub fn set_queues(&mut self, queues: Vec<usize>) {
        self.flows.iter_mut().for_each(|(index, slot)| slot.queue = queues[index % queues.len()]);
        self.queues = queues;
    }

    /// Begins a turn. All calls until the next turn happen at this time.
    #[inline]
    pub fn handle_time(&mut self, now: Time) {
        self.turn.now = now;
    }

    /// Takes a segment whose checksums the caller has verified. `out` is the transmit queue with the index `queue`. It
    /// carries any immediate answer, and all later segments if this one completes a handshake.
    #[inline]
    pub fn handle_segment(&mut self, segment: &Segment, queue: usize, out: &mut impl Transmit) -> Handled {
        let (index, handled) = match self.by_key.get(&segment.key) {
            Some(&index) if self.flows[index].phase == FlowPhase::Open => (Some(index), Handled::Existing),
            _ => self.find_or_accept(segment, queue, out),
        };
        if let Some(index) = index {
            let (slot, tcp) = (&mut self.flows[index], &segment.tcp);
            slot.flags.has_progress |= slot.flow.handle_segment(segment, &mut self.turn, out);
            let in_burst = !tcp.psh() && !tcp.payload().is_empty() && slot.flow.unread() < BURST_BYTES;
            slot.burst_until = if in_burst { self.turn.now + BURST_WAIT } else { Time(0) };
            self.schedule_signal(index);
        }
        handled
    }

    /// Takes a router's report that a segment was too long. Returns false if it is about no connection here.
    pub fn handle_too_big(&mut self, report: &TooBig) -> bool {
        let Some(&index) = self.by_key.get(&report.key) else { return false };
        let is_lowered = self.flows[index].flow.handle_too_big(report, self.turn.now);
        self.counters.too_big_reports += u64::from(is_lowered);
        true
    }

    /// Takes the answer to a query from [`Endpoint::poll_next_hop_query`].
    pub fn handle_next_hop(&mut self, key: FlowKey, ethernet: EthernetHeader) {
        if let Some(&index) = self.by_key.get(&key) {
            self.schedule_transmit(index).flow.set_next_hop(ethernet);
        }
    }

    /// Runs the timers that have expired. Call it after the turn's segments, which may make a retransmission needless.
    #[inline]
    pub fn handle_timeouts(&mut self) {
        while let Some(index) = self.deadlines.pop_due(self.turn.now) {
            let Some(slot) = self.flows.get_mut(index) else { continue };
            self.counters.black_holes += u64::from(slot.flow.detect_black_hole(self.turn.now));
            if !slot.flags.in_to_transmit && !slot.flags.in_to_signal {
                self.schedule_transmit(index).flags.timed_out = true;
            }
        }
    }

    /// Answers a segment that belongs to no connection with a reset.
    pub fn reject(&mut self, segment: &Segment, out: &mut impl Transmit) {
        flow::reject(segment, &mut self.turn, out);
    }

    /// Appends to `signals` what has happened to the streams since the last call.
    #[inline]
    pub fn poll_signals(&mut self, signals: &mut Vec<Signal>) {
        let count = self.to_signal.len();
        (0..count).for_each(|at| self.signal(self.to_signal[at], signals));
        self.to_signal.drain(..count);
    }

    /// Writes every segment that is due to its connection's queue. The caller flushes the queues afterwards.
    #[inline]
    pub fn poll_transmit(&mut self, queues: &mut [impl Transmit]) {
        let mut indexes = take(&mut self.to_transmit);
        indexes.drain(..).for_each(|index| self.transmit(index, queues));
        self.to_transmit = indexes;
    }

    /// Returns a connection whose next hop is unknown or in doubt. An unanswered query is repeated while it matters.
    #[inline]
    pub fn poll_next_hop_query(&mut self) -> Option<FlowKey> {
        self.next_hop_queries.pop_front()
    }

    /// When the next turn is due, if no segment arrives before.
    pub fn poll_timeout(&self) -> Time {
        let is_idle = self.to_signal.is_empty() && self.to_transmit.is_empty();
        if is_idle { self.deadlines.next() } else { self.turn.now }
    }

    /// Begins a connection from one of the free `ports`, chosen at random.
    pub fn dial(&mut self, local: IpAddr, ports: &[u16], peer: SocketAddr) -> io::Result<StreamId> {
        let (before, after) = ports.split_at(self.next_seed() as usize % ports.len().max(1));
        let mut keys = after.iter().chain(before).map(|&port| FlowKey::new((local, port).into(), peer));
        let key = keys.find(|key| !self.by_key.contains_key(key)).ok_or(ErrorKind::AddrNotAvailable)?;
        let flow = Flow::dial(key, self.next_seed(), self.settings.window_bytes, &self.turn)?;
        let queue = self.queues[self.flows.vacant_key() % self.queues.len()];
        Ok(StreamId(self.insert(flow, queue, FlowPhase::Dialling)))
    }

    pub fn flow_key(&self, stream: StreamId) -> FlowKey {
        self.flows[stream.0].flow.key
    }

    /// Passes all received bytes to `sink`.
    #[inline]
    pub fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let slot = self.schedule_transmit(stream.0);
        let status = slot.flow.read(sink);
        slot.flags.readable_signalled = status != ReadStatus::Drained;
        status
    }

    /// Returns how many bytes fitted in the send buffer.
    #[inline]
    pub fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let slot = self.schedule_transmit(stream.0);
        slot.flags.timed_out = false;
        slot.flow.write(bytes)
    }

    /// How many of the bytes written the peer has acknowledged.
    #[inline]
    pub fn acknowledged(&self, stream: StreamId) -> u64 {
        self.flows[stream.0].flow.acknowledged()
    }

    /// Without `reset`, the bytes already written get [`limits::TCP_LINGER`] to leave.
    pub fn close(&mut self, stream: StreamId, reset: bool) {
        let now = self.turn.now;
        let slot = self.schedule_transmit(stream.0);
        slot.phase = FlowPhase::Closing(if reset { now } else { now + limits::TCP_LINGER });
        slot.flow.close(reset);
    }

    /// The number of connections, including those that are closing but not those that are half open.
    #[inline]
    pub fn connections(&self) -> usize {
        self.flows.len()
    }

    pub fn counters(&self) -> [(&'static str, u64); 7] {
        [
            ("frames_sent", self.turn.frames_sent),
            ("bytes_sent", self.turn.bytes_sent),
            ("half_open", self.half_open.count() as u64),
            ("handshakes_dropped", self.counters.handshakes_dropped),
            ("retransmission_timeouts", self.counters.retransmission_timeouts),
            ("too_big_reports", self.counters.too_big_reports),
            ("black_holes", self.counters.black_holes),
        ]
    }

    /// Announces a frame that is about to be handled, for [`Endpoint::prefetch`].
    #[inline]
    pub fn expect(&mut self, frame: &[u8]) {
        self.expected.extend(Segment::parse(frame).and_then(|segment| self.by_key.get(&segment.key)));
    }

    /// Loads the flows of the expected frames into the cache together, so that their cache misses overlap.
    pub fn prefetch(&mut self) {
        self.expected.iter().for_each(|&index| prefetch::value(&self.flows[index]));
        self.expected.drain(..).for_each(|index| self.flows[index].flow.prefetch());
    }

    fn next_seed(&mut self) -> u64 {
        self.seeds.write_u64(self.turn.now.0);
        self.seeds.finish()
    }

    #[inline]
    fn schedule_transmit(&mut self, index: usize) -> &mut Slot {
        let slot = &mut self.flows[index];
        if !replace(&mut slot.flags.in_to_transmit, true) {
            self.to_transmit.push(index);
        }
        slot
    }

    #[inline]
    fn schedule_signal(&mut self, index: usize) {
        if !replace(&mut self.flows[index].flags.in_to_signal, true) {
            self.to_signal.push(index);
        }
    }

    fn insert(&mut self, flow: Flow, queue: usize, phase: FlowPhase) -> usize {
        self.by_key.insert(flow.key, self.flows.vacant_key());
        let index =
            self.flows.insert(Slot { flow, queue, phase, burst_until: Time(0), flags: SlotFlags::default() });
        self.schedule_transmit(index);
        index
    }

    fn remove(&mut self, index: usize) {
        self.by_key.remove(&self.flows.remove(index).flow.key);
        self.deadlines.set(index, Time::NEVER);
    }

    /// Handles a segment that belongs to no open flow. Returns the flow that is to get it, if there is one.
    #[cold]
    fn find_or_accept(
        &mut self,
        segment: &Segment,
        queue: usize,
        out: &mut impl Transmit,
    ) -> (Option<usize>, Handled) {
        let (key, local) = (&segment.key, segment.key.local());
        if let Some(&index) = self.by_key.get(key) {
            match self.flows[index].phase {
                FlowPhase::Closing(_) if segment.is_syn() => self.remove(index),
                _ => return (Some(index), Handled::Existing),
            }
        }
        let is_ours = |ip: IpAddr| ip == local.ip() || ip.is_unspecified();
        let listens = |at: &SocketAddr| at.port() == local.port() && is_ours(at.ip());
        if self.half_open.get(key, self.turn.now).is_some_and(|begun| begun.is_completed_by(segment)) {
            (self.accept(key, queue), Handled::Handshake)
        } else if !key.is_unicast() {
            (None, Handled::BadAddress)
        } else if segment.is_syn() && self.settings.listeners.iter().any(listens) {
            self.answer_syn(segment, out);
            (None, Handled::Handshake)
        } else {
            (None, Handled::Unknown)
        }
    }

    /// Sends one SYN-ACK, which is never retransmitted. If it is lost, the peer repeats its SYN and gets the same one.
    fn answer_syn(&mut self, syn: &Segment, out: &mut impl Transmit) {
        let begun = self.half_open.get(&syn.key, self.turn.now);
        let repeated = begun.filter(|begun| begun.syn().tcp.seq_number() == syn.tcp.seq_number());
        let seed = repeated.map(|begun| begun.seed).unwrap_or_else(|| self.next_seed());
        let answer = flow::answer_syn(syn, seed, &mut self.spare_window, &mut self.turn, out);
        let Some(first_sent) = answer else { return };
        let handshake = Handshake { syn: syn.without_payload(), seed, answered: self.turn.now, first_sent };
        self.counters.handshakes_dropped += self.half_open.insert(syn.key, handshake, &self.settings.allowed);
    }

    /// Turns a half-open connection into a flow.
    fn accept(&mut self, key: &FlowKey, queue: usize) -> Option<usize> {
        let begun = self.half_open.remove(key)?;
        let then = Turn::new(self.settings.mtu, begun.answered);
        let flow = Flow::accept(&begun.syn(), begun.seed, self.settings.window_bytes, then)?;
        Some(self.insert(flow, queue, FlowPhase::Accepting))
    }

    #[inline]
    fn signal(&mut self, index: usize, signals: &mut Vec<Signal>) {
        let Some(slot) = self.flows.get_mut(index) else { return };
        if self.turn.now < slot.burst_until {
            return self.to_signal.push(index);
        }
        slot.flags.in_to_signal = false;
        let (slot, stream) = (self.schedule_transmit(index), StreamId(index));
        if slot.phase != FlowPhase::Open {
            let (local, peer) = (slot.flow.key.local(), slot.flow.key.peer());
            match (slot.phase, slot.flow.state()) {
                (FlowPhase::Accepting, State::Established | State::CloseWait) => {
                    signals.push(Signal::Accepted { stream, local, peer });
                }
                (FlowPhase::Dialling, State::Established | State::CloseWait) => {
                    signals.push(Signal::Connected { stream, local });
                }
                (FlowPhase::Dialling, State::Closed) => {}
                (FlowPhase::Closing(_), _) => {
                    slot.flow.read(&mut |_| {});
                    return;
                }
                _ => return,
            }
            slot.phase = FlowPhase::Open;
        }
        if !slot.flags.readable_signalled && slot.flow.is_readable() {
            slot.flags.readable_signalled = true;
            signals.push(Signal::Readable(stream));
        }
        // A writer that waits for room must also learn that the connection has broken.
        if take(&mut slot.flags.has_progress) || slot.flow.state() == State::Closed {
            signals.push(Signal::Progress(stream));
        }
    }

    /// Sends what one flow has to send. Then sets its next deadline, or removes it if it has ended.
    #[inline]
    fn transmit(&mut self, index: usize, queues: &mut [impl Transmit]) {
        let Some(Slot { flow, queue, phase, flags, .. }) = self.flows.get_mut(index) else { return };
        flags.in_to_transmit = false;
        let (out, now, frames_before) = (&mut queues[*queue], self.turn.now, self.turn.frames_sent);
        let mut due = now + NEXT_HOP_RETRY;
        if flow.has_next_hop() {
            due = flow.poll_transmit(&mut self.turn, out);
            if due <= now {
                out.flush();
                due = flow.poll_transmit(&mut self.turn, out).max(now + TRANSMIT_RETRY);
            }
        } else {
            self.next_hop_queries.push_back(flow.key);
        }
        let has_sent = self.turn.frames_sent > frames_before;
        if take(&mut flags.timed_out) && has_sent && flow.note_timeout(self.turn.last_payload) {
            self.counters.retransmission_timeouts += 1;
            // The segment may have been lost because the next hop has changed unannounced.
            self.next_hop_queries.push_back(flow.key);
        }
        let state = flow.state();
        let has_ended = matches!(state, State::Closed | State::TimeWait);
        match *phase {
            FlowPhase::Open | FlowPhase::Dialling => {
                if state == State::Closed && !replace(&mut flags.end_signalled, true) {
                    self.schedule_signal(index);
                }
            }
            FlowPhase::Accepting if matches!(state, State::Established | State::CloseWait) => {}
            FlowPhase::Closing(until) if until > now && !has_ended => due = due.min(until),
            phase => {
                self.counters.handshakes_dropped += u64::from(phase == FlowPhase::Accepting);
                return self.remove(index);
            }
        }
        self.deadlines.set(index, due);
    }
}
