//! The table of connections, here called flows. It finds the flow of each segment, and visits only the flows that a
//! segment, the application or a timer has touched. So the cost of a segment does not depend on the number of flows.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem::{replace, swap, take};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use matip_common::time::Time;
use matip_common::{limits, prefetch};

use crate::buffer::Pool;
use crate::connection::{Connection, State};
use crate::deadlines::Deadlines;
use crate::flow_table::FlowTable;
use crate::frame::{EthernetHeader, FlowKey, IpPacket};
use crate::handshake::{self, Handshakes};
use crate::segment::{PSH, Segment};
use crate::turn::{Counters, Turn};
use crate::{ReadStatus, Signal, StreamId, TcpStats, TooBig, Transmit};

/// How soon to try again when a busy device has not taken all frames.
pub const TRANSMIT_RETRY: Duration = Duration::from_micros(500);
/// How often a dial asks for its next hop until that is known.
const NEXT_HOP_RETRY: Duration = Duration::from_millis(20);
/// It holds the longest headers and some payload.
const MIN_MTU: usize = 128;
/// A peer's write that takes several segments has PSH on the last. Waiting this long for that segment lets an
/// application that reads from the buffer have the write in one piece, and so answer it in fewer frames.
const BURST_WAIT: Duration = Duration::from_micros(30);
/// The wait for a burst ends once this much is unread, so that the ACK is not late.
const BURST_BYTES: usize = 8 << 10;

#[derive(Clone, Debug)]
pub struct EndpointSettings {
    pub mtu: usize,
    /// Where connections are accepted. An unspecified address matches any.
    pub listeners: Vec<SocketAddr>,
    /// The most that a connection's receive window grows to. Its send buffer may be twice as large.
    pub window_bytes: usize,
    /// What all connections' buffers may hold, beyond the little that each is sure of.
    pub pool_bytes: usize,
}

impl Default for EndpointSettings {
    fn default() -> EndpointSettings {
        EndpointSettings {
            mtu: 1500,
            listeners: Vec::new(),
            window_bytes: 8 << 20,
            pool_bytes: limits::TCP_POOL_BYTES,
        }
    }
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
    listeners: Vec<SocketAddr>,
    /// The indexes of the transmit queues in use. There is at least one.
    queues: Vec<usize>,
    flows: FlowTable<Flow>,
    handshakes: Handshakes,
    /// How many flows are in [`Phase::Finishing`].
    finishing: usize,
    /// The flows of the frames announced since the last `prefetch`.
    announced: Vec<StreamId>,
    /// The flows of the frames that are about to be handled, the next one last. Any may have been removed since.
    expected: Vec<StreamId>,
    /// The flows that `poll_transmit` has to visit.
    to_transmit: Vec<usize>,
    /// The flows that `poll_signals` has to visit.
    to_signal: Vec<usize>,
    next_hop_queries: VecDeque<FlowKey>,
    deadlines: Deadlines,
    turn: Turn,
}

/// A connection, and what the application and the endpoint's lists know of it.
struct Flow {
    connection: Connection,
    queue: usize,
    phase: Phase,
    /// Until when signals are held back for the rest of a burst.
    burst_until: Time,
    in_to_transmit: bool,
    in_to_signal: bool,
    /// The peer has acknowledged more bytes since the last `Progress`, or there may be room that a write has lacked.
    has_progress: bool,
    wants_room: bool,
    /// `Readable` has been signalled, and no read has drained the flow since.
    readable_signalled: bool,
}

impl Flow {
    #[inline(always)]
    fn schedule_transmit(&mut self, index: usize, to_transmit: &mut Vec<usize>) {
        if !replace(&mut self.in_to_transmit, true) {
            to_transmit.push(index);
        }
    }

    #[inline(always)]
    fn schedule_signal(&mut self, index: usize, to_signal: &mut Vec<usize>) {
        if !replace(&mut self.in_to_signal, true) {
            to_signal.push(index);
        }
    }
}

impl AsRef<FlowKey> for Flow {
    #[inline(always)]
    fn as_ref(&self) -> &FlowKey {
        &self.connection.key
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The peer has completed the handshake, and `Accepted` is not yet signalled.
    Accepting,
    Dialling,
    Open,
    /// The application has closed the flow, and its last bytes have until then to be acknowledged. The end that
    /// closes first has to wait in TIME-WAIT afterwards (RFC 9293, 3.6.1).
    Closing {
        until: Time,
        was_first: bool,
    },
    /// No byte is at stake any more. The flow only sees the FINs through, until then at most.
    Finishing {
        until: Time,
        was_first: bool,
    },
}

impl Endpoint {
    /// `secret` is a random key, which makes sequence numbers and local ports unpredictable (RFC 6528, RFC 6056).
    pub fn new(settings: EndpointSettings, secret: [u8; 16]) -> Endpoint {
        let EndpointSettings { mtu, listeners, window_bytes, pool_bytes } = settings;
        let interface_mtu = mtu.clamp(MIN_MTU, u16::MAX.into());
        let (pool, counters) = (Pool::new(pool_bytes), Counters::default());
        Endpoint {
            listeners,
            queues: vec![0],
            flows: FlowTable::new(),
            handshakes: Handshakes::new(secret),
            finishing: 0,
            announced: Vec::new(),
            expected: Vec::new(),
            to_transmit: Vec::new(),
            to_signal: Vec::new(),
            next_hop_queries: VecDeque::new(),
            deadlines: Deadlines::default(),
            turn: Turn { now: Time(0), ticks: 0, interface_mtu, window_bytes, pool, counters },
        }
    }

    /// Spreads the connections over these transmit queues, which are indexes into the argument of `poll_transmit`.
    pub fn set_queues(&mut self, queues: Vec<usize>) {
        self.flows.iter_mut().for_each(|(index, flow)| flow.queue = queues[index % queues.len()]);
        self.queues = queues;
    }

    /// Begins a turn. All calls until the next turn happen at this time.
    #[inline]
    pub fn handle_time(&mut self, now: Time) {
        self.turn.begin(now);
    }

    /// Takes a segment whose checksums the caller has verified. `out` is the transmit queue with the index `queue`. It
    /// carries any immediate answer, and all later segments if this one completes a handshake.
    ///
    /// If the payload is next for an open stream, `reader` may be offered it straight from the frame. It takes all of
    /// it, or returns false, and the bytes then wait for a [`Endpoint::read`].
    #[inline(always)]
    pub fn handle_segment(
        &mut self,
        segment: &Segment,
        queue: usize,
        out: &mut impl Transmit,
        reader: impl FnOnce(StreamId, &[u8]) -> bool,
    ) -> Handled {
        let (index, handled) = match self.find(&segment.key) {
            Some(index) if self.flows[index].phase == Phase::Open => (index, Handled::Existing),
            _ => match self.find_or_accept(*segment, queue, out) {
                (Some(index), handled) => (index, handled),
                (None, handled) => return handled,
            },
        };
        let flow = &mut self.flows[index];
        flow.schedule_signal(index, &mut self.to_signal);
        let Flow { connection, phase, burst_until, has_progress, wants_room, .. } = flow;
        let unacked = connection.sender().flight().unacked;
        let is_open = *phase == Phase::Open;
        connection
            .handle_segment(segment, &mut self.turn, out, |bytes| is_open && reader(StreamId(index), bytes));
        *has_progress |= take(wants_room) | (connection.sender().flight().unacked > unacked);
        let in_burst = !segment.has(PSH)
            && !segment.payload.is_empty()
            && (1..BURST_BYTES).contains(&connection.receiver().unread());
        *burst_until = if in_burst { self.turn.now + BURST_WAIT } else { Time(0) };
        handled
    }

    /// Takes a router's report that a segment was too long. Returns false if it is about no connection here.
    pub fn handle_too_big(&mut self, report: &TooBig) -> bool {
        let Some(index) = self.flows.find(&report.key) else { return false };
        self.schedule_transmit(index);
        self.flows[index].connection.handle_too_big(report, &mut self.turn);
        true
    }

    /// Takes the answer to a query from [`Endpoint::poll_next_hop_query`].
    pub fn handle_next_hop(&mut self, key: FlowKey, ethernet: EthernetHeader) {
        if let Some(index) = self.flows.find(&key) {
            self.schedule_transmit(index).connection.set_next_hop(ethernet);
        }
    }

    /// Runs the timers that have expired. Call it after the turn's segments, which may make a retransmission needless.
    #[inline]
    pub fn handle_timeouts(&mut self) {
        while let Some(index) = self.deadlines.pop_due(self.turn.now) {
            let Some(flow) = self.flows.get_mut(index) else { continue };
            if flow.connection.handle_timeout(&mut self.turn) {
                self.turn.counters.retransmission_timeouts += 1;
                // The segment may have been lost because the next hop has changed unannounced.
                self.next_hop_queries.push_back(flow.connection.key);
            }
            flow.schedule_signal(index, &mut self.to_signal);
        }
    }

    /// Answers a segment that belongs to no connection with a reset.
    pub fn reject(&mut self, segment: &Segment, out: &mut impl Transmit) {
        handshake::reject(segment, &mut self.turn, out);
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

    /// Begins a connection from one of the `ports`, chosen at random (RFC 6056, 3.3.1). A port whose last connection
    /// is still in TIME-WAIT is the last resort.
    pub fn dial(&mut self, local: IpAddr, ports: &[u16], peer: SocketAddr) -> io::Result<StreamId> {
        let random = self.handshakes.random(self.turn.now.0 ^ (self.flows.len() as u64) << 40);
        let (before, after) = ports.split_at(random as usize % ports.len().max(1));
        let keys = after.iter().chain(before).map(|&port| FlowKey::new((local, port).into(), peer));
        let is_finishing = |key: &FlowKey| {
            self.flows
                .find(key)
                .is_some_and(|index| matches!(self.flows[index].phase, Phase::Finishing { .. }))
        };
        let key = keys
            .clone()
            .find(|key| self.flows.find(key).is_none())
            .or_else(|| keys.clone().find(is_finishing));
        let key = key.filter(|_| local.is_ipv4() == peer.is_ipv4() && peer.port() != 0);
        let key = key.filter(FlowKey::is_unicast).ok_or(ErrorKind::AddrNotAvailable)?;
        if let Some(index) = self.flows.find(&key) {
            self.remove(index);
        }
        let connection = Connection::dial(key, self.handshakes.begin(&key, self.turn.now), &self.turn);
        let queue = self.queues[self.flows.next_number() % self.queues.len()];
        Ok(StreamId(self.insert(connection, queue, Phase::Dialling)))
    }

    pub fn flow_key(&self, stream: StreamId) -> FlowKey {
        self.flows[stream.0].connection.key
    }

    /// Passes the received bytes to `sink`, up to 64 KiB.
    #[inline]
    pub fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let flow = &mut self.flows[stream.0];
        flow.schedule_transmit(stream.0, &mut self.to_transmit);
        let status = flow.connection.read(sink, &mut self.turn.pool);
        flow.readable_signalled = status != ReadStatus::Drained;
        status
    }

    /// Returns how many bytes fitted in the send buffer.
    #[inline(always)]
    pub fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let flow = &mut self.flows[stream.0];
        flow.schedule_transmit(stream.0, &mut self.to_transmit);
        flow.connection.write(bytes, &mut self.turn).inspect(|&count| flow.wants_room = count < bytes.len())
    }

    /// How many of the bytes written the peer has acknowledged.
    #[inline]
    pub fn acknowledged(&self, stream: StreamId) -> u64 {
        self.flows[stream.0].connection.sender().acknowledged()
    }

    #[inline]
    pub fn stats(&self, stream: StreamId) -> TcpStats {
        self.flows[stream.0].connection.stats()
    }

    /// Without `reset`, the bytes already written get [`limits::TCP_LINGER`] to leave. Further input is discarded
    /// during that time, and is reset afterwards.
    pub fn close(&mut self, stream: StreamId, reset: bool) {
        let Flow { connection, phase, .. } = &mut self.flows[stream.0];
        let was_first = !connection.receiver().has_finished();
        *phase = Phase::Closing { until: self.turn.now + limits::TCP_LINGER, was_first };
        if reset {
            connection.abort(ErrorKind::ConnectionAborted, &mut self.turn.pool);
        } else {
            connection.close(&mut self.turn.pool);
        }
        self.schedule_transmit(stream.0);
    }

    /// The number of connections, including those whose last bytes are leaving but not those that are half open.
    #[inline]
    pub fn connections(&self) -> usize {
        self.flows.len() - self.finishing
    }

    pub fn counters(&self) -> [(&'static str, u64); 11] {
        let counters = &self.turn.counters;
        [
            ("frames_sent", counters.frames_sent),
            ("bytes_sent", counters.bytes_sent),
            ("half_open", self.handshakes.half_open() as u64),
            ("handshakes_dropped", counters.handshakes_dropped),
            ("syn_cookies_sent", counters.syn_cookies_sent),
            ("syn_cookies_accepted", counters.syn_cookies_accepted),
            ("segments_retransmitted", counters.segments_retransmitted),
            ("retransmission_timeouts", counters.retransmission_timeouts),
            ("too_big_reports", counters.too_big_reports),
            ("black_holes", counters.black_holes),
            ("buffer_bytes", self.turn.pool.held_bytes() as u64),
        ]
    }

    /// Begins to load the flow of a frame that is about to be handled into the cache. When this is done for a batch of
    /// frames, their cache misses overlap.
    #[inline(always)]
    pub fn expect(&mut self, frame: &[u8]) {
        if let Some(index) = IpPacket::parse(frame).and_then(|ip| self.flows.guess(&ip.flow_key()?)) {
            prefetch::value(&self.flows[index]);
            self.announced.push(StreamId(index));
        }
    }

    /// Loads what the expected flows point to, and lets the `application` load its own state for them.
    pub fn prefetch(&mut self, application: impl FnOnce(&[StreamId])) {
        self.expected.clear();
        swap(&mut self.expected, &mut self.announced);
        application(&self.expected);
        for stream in &self.expected {
            self.flows[stream.0].connection.sender().flight().scoreboard.prefetch();
        }
        self.expected.reverse();
    }

    /// A frame that was expected needs no second look-up.
    #[inline(always)]
    fn find(&mut self, key: &FlowKey) -> Option<usize> {
        let expected =
            self.expected.last().map(|stream| stream.0).filter(|&index| self.flows.has(index, key));
        let index = expected.or_else(|| self.flows.find(key))?;
        self.expected.pop();
        Some(index)
    }

    fn schedule_transmit(&mut self, index: usize) -> &mut Flow {
        self.flows[index].schedule_transmit(index, &mut self.to_transmit);
        &mut self.flows[index]
    }

    fn insert(&mut self, connection: Connection, queue: usize, phase: Phase) -> usize {
        let (in_to_transmit, in_to_signal, has_progress, wants_room, readable_signalled) = Default::default();
        let index = self.flows.insert(Flow {
            connection,
            queue,
            phase,
            burst_until: Time(0),
            in_to_transmit,
            in_to_signal,
            has_progress,
            wants_room,
            readable_signalled,
        });
        self.deadlines.reserve(index);
        self.schedule_transmit(index);
        index
    }

    fn remove(&mut self, index: usize) {
        let Flow { connection, phase, .. } = self.flows.remove(index);
        self.finishing -= usize::from(matches!(phase, Phase::Finishing { .. }));
        self.deadlines.set(index, Time::NEVER);
        connection.dispose(&mut self.turn.pool);
    }

    /// Handles a segment that belongs to no open flow. Returns the flow that is to get it, if there is one.
    #[cold]
    fn find_or_accept(
        &mut self,
        segment: Segment,
        queue: usize,
        out: &mut impl Transmit,
    ) -> (Option<usize>, Handled) {
        let (segment, key, local) = (&segment, &segment.key, segment.key.local());
        if let Some(index) = self.flows.find(key) {
            let Flow { connection, phase, .. } = &self.flows[index];
            let has_ended = match phase {
                // A peer that always dials from the same port must not have to wait for its last connection to go.
                Phase::Closing { .. } => {
                    connection.is_new_syn(segment) && !connection.sender().has_unacknowledged_data()
                }
                // A peer that goes on sending must not take that for delivered (RFC 9293, 3.6.1).
                Phase::Finishing { .. } => {
                    connection.is_new_syn(segment) || connection.has_new_payload(segment)
                }
                Phase::Accepting | Phase::Dialling | Phase::Open => false,
            };
            if !has_ended {
                return (Some(index), Handled::Existing);
            }
            self.remove(index);
        }
        let is_ours = |ip: IpAddr| ip == local.ip() || ip.is_unspecified();
        if !key.is_unicast() {
            (None, Handled::BadAddress)
        } else if !self.listeners.iter().any(|at| at.port() == local.port() && is_ours(at.ip())) {
            (None, Handled::Unknown)
        } else if segment.is_syn() {
            self.handshakes.answer(segment, &mut self.turn, out);
            (None, Handled::Handshake)
        } else if let Some(handshake) = self.handshakes.complete(segment, &mut self.turn) {
            let connection = Connection::accept(&handshake, segment, &mut self.turn);
            (Some(self.insert(connection, queue, Phase::Accepting)), Handled::Handshake)
        } else {
            (None, if self.handshakes.cancel(segment) { Handled::Existing } else { Handled::Unknown })
        }
    }

    #[inline(always)]
    fn signal(&mut self, index: usize, signals: &mut Vec<Signal>) {
        let Some(flow) = self.flows.get_mut(index) else { return };
        if self.turn.now < flow.burst_until {
            return self.to_signal.push(index);
        }
        flow.in_to_signal = false;
        flow.schedule_transmit(index, &mut self.to_transmit);
        let (stream, is_broken) = (StreamId(index), matches!(flow.connection.state(), State::Closed(_)));
        if flow.phase != Phase::Open {
            let (local, peer) = (flow.connection.key.local(), flow.connection.key.peer());
            match (flow.phase, flow.connection.state()) {
                (Phase::Accepting, _) => signals.push(Signal::Accepted { stream, local, peer }),
                (Phase::Dialling, State::Established) => signals.push(Signal::Connected { stream, local }),
                (Phase::Dialling, State::Closed(ErrorKind::ConnectionReset)) => {
                    signals.push(Signal::Connected { stream, local });
                }
                (Phase::Dialling, State::Closed(_)) => {}
                _ => return,
            }
            flow.phase = Phase::Open;
        }
        if !flow.readable_signalled && flow.connection.is_readable() {
            flow.readable_signalled = true;
            signals.push(Signal::Readable(stream));
        }
        // A writer that waits for room must also learn that the connection has broken.
        if take(&mut flow.has_progress) || is_broken {
            signals.push(Signal::Progress(stream));
        }
    }

    /// Sends what one flow has to send, and sets its next deadline.
    #[inline]
    fn transmit(&mut self, index: usize, queues: &mut [impl Transmit]) {
        let Some(Flow { connection, queue, phase, in_to_transmit, .. }) = self.flows.get_mut(index) else {
            return;
        };
        *in_to_transmit = false;
        let (out, now) = (&mut queues[*queue], self.turn.now);
        let is_closed = matches!(phase, Phase::Closing { .. } | Phase::Finishing { .. });
        if is_closed {
            while connection.read(&mut |_| {}, &mut self.turn.pool) == ReadStatus::More {}
        }
        let mut is_flushed = false;
        let (due, is_sent) = loop {
            if !connection.has_next_hop() {
                self.next_hop_queries.push_back(connection.key);
                break (now + NEXT_HOP_RETRY, false);
            } else if connection.poll_transmit(&mut self.turn, out) {
                break (connection.deadline(), true);
            } else if replace(&mut is_flushed, true) {
                break (now + TRANSMIT_RETRY, false);
            }
            out.flush();
        };
        if is_closed { self.wind_down(index, due, is_sent) } else { self.deadlines.set(index, due) }
    }

    /// Moves a closed flow towards its removal.
    #[cold]
    fn wind_down(&mut self, index: usize, due: Time, is_sent: bool) {
        let (Flow { connection, phase, .. }, now) = (&mut self.flows[index], self.turn.now);
        let (Phase::Closing { mut until, was_first } | Phase::Finishing { mut until, was_first }) = *phase
        else {
            return;
        };
        let is_done = is_sent && connection.has_exchanged_fins();
        if (is_done && !was_first) || (is_sent && matches!(connection.state(), State::Closed(_))) {
            return self.remove(index);
        }
        let may_finish = !connection.sender().has_unacknowledged_data() && (is_done || until <= now);
        if matches!(phase, Phase::Closing { .. }) && may_finish {
            if self.finishing == limits::TIME_WAIT_CONNECTIONS {
                return self.remove(index);
            }
            until = now + limits::TCP_TIME_WAIT;
            (*phase, self.finishing) = (Phase::Finishing { until, was_first }, self.finishing + 1);
        }
        // No reset is sent, since some peers would then drop bytes that they have acknowledged and not yet read.
        if until <= now { self.remove(index) } else { self.deadlines.set(index, due.min(until)) }
    }
}
