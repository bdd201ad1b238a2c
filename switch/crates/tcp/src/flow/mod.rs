//! One TCP connection on smoltcp. Each has an interface and a socket set of its own, so that no call scans the others.
//!
//! Much of this works around faults of smoltcp. The tests in tests/tcp show each fault on bare smoltcp.

mod buffers;
mod device;

use std::io::{self, ErrorKind};
use std::time::Duration;

use matip_common::time::Time;
use matip_common::{limits, prefetch};
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
pub use smoltcp::socket::tcp::State;
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer};
use smoltcp::wire::{HardwareAddress, IpCidr, TCP_HEADER_LEN, TcpPacket, TcpSeqNumber};

use self::buffers::BufferedSocket;
pub use self::device::Turn;
use self::device::{CallDevice, Discard};
use crate::delayed_ack::{self, DelayedAck};
use crate::frame::{EthernetHeader, FlowKey, Macs, Segment};
use crate::path_mtu::PathMtu;
use crate::{ReadStatus, TooBig, Transmit};

/// smoltcp never retransmits sooner than after a second. Its clock runs this much faster than ours, which
/// makes that 200 ms, as on Linux. Reno does not depend on the clock, so it is unaffected.
const CLOCK_SPEED: u64 = 5;
/// A retransmission timeout that finds the peer's window at zero leaves smoltcp without a timer. Keep-alives at this
/// interval then probe the window.
const ZERO_WINDOW_PROBE: Duration = Duration::from_millis(200);
/// No genuine sequence number is this far from the expected one, and smoltcp's arithmetic can overflow on one that is.
const PLAUSIBLE: u32 = 1 << 24;
const PREFETCH_BYTES: usize = 2048;

#[inline]
fn smoltcp_time(now: Time) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.0 / (1000 / CLOCK_SPEED)) as i64)
}

#[inline]
const fn smoltcp_span(duration: Duration) -> Option<smoltcp::time::Duration> {
    Some(smoltcp::time::Duration::from_micros(duration.as_micros() as u64 * CLOCK_SPEED))
}

#[inline]
fn distance(from: TcpSeqNumber, to: TcpSeqNumber) -> i32 {
    to.0.wrapping_sub(from.0)
}

pub struct Flow {
    pub key: FlowKey,
    ethernet: EthernetHeader,
    /// The MAC addresses in the peer's last frame. When they change, our frames follow.
    peer_macs: Macs,
    interface: Interface,
    tcp: BufferedSocket,
    /// The sequence number of our first byte.
    first_sent: Option<TcpSeqNumber>,
    /// The sequence number of the peer's next unread byte.
    next_read: Option<TcpSeqNumber>,
    /// The address of that byte in the receive buffer, for prefetching.
    next_read_address: usize,
    written: u64,
    peer_window: u16,
    ack: DelayedAck,
    was_reset: bool,
    path: PathMtu,
}

impl Flow {
    /// `seed` decides the initial sequence number.
    fn new(key: FlowKey, seed: u64, window_bytes: usize, turn: &Turn) -> io::Result<Flow> {
        let mut tcp = BufferedSocket::new(window_bytes)?;
        let socket = tcp.set.get_mut::<Socket>(tcp.handle);
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(smoltcp_span(delayed_ack::LONG_DELAY));
        socket.set_keep_alive(smoltcp_span(limits::TCP_KEEP_ALIVE));
        socket.set_timeout(smoltcp_span(limits::TCP_SILENCE));
        Ok(Flow {
            key,
            ethernet: EthernetHeader::default(),
            peer_macs: Macs::default(),
            interface: interface(key, seed, turn.mtu, turn.now),
            tcp,
            first_sent: None,
            next_read: None,
            next_read_address: 0,
            written: 0,
            peer_window: 0,
            ack: DelayedAck::default(),
            was_reset: false,
            path: PathMtu::new(key.peer().ip(), turn.mtu),
        })
    }

    /// Rebuilds the state after [`answer_syn`], by replaying the SYN with the same seed and time.
    pub fn accept(syn: &Segment, seed: u64, window_bytes: usize, mut then: Turn) -> Option<Flow> {
        let mut flow = Flow::new(syn.key, seed, window_bytes, &then).ok()?;
        flow.ethernet = EthernetHeader::reply_to(syn);
        flow.socket_mut().listen(syn.key.local()).ok()?;
        flow.handle_handshake(syn, &mut then, &mut Discard);
        flow.poll_transmit(&mut then, &mut Discard);
        Some(flow)
    }

    pub fn dial(key: FlowKey, seed: u64, window_bytes: usize, turn: &Turn) -> io::Result<Flow> {
        let mut flow = Flow::new(key, seed, window_bytes, turn)?;
        let socket = flow.tcp.set.get_mut::<Socket>(flow.tcp.handle);
        let connected = socket.connect(flow.interface.context(), key.peer(), key.local());
        connected.map(|()| flow).map_err(|_| ErrorKind::AddrNotAvailable.into())
    }

    #[inline]
    fn socket(&self) -> &Socket<'static> {
        self.tcp.set.get(self.tcp.handle)
    }

    #[inline]
    fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.tcp.set.get_mut(self.tcp.handle)
    }

    #[inline]
    pub fn state(&self) -> State {
        self.socket().state()
    }

    /// Loads into the cache what the next segment and its answer will touch.
    #[inline]
    pub fn prefetch(&self) {
        prefetch::lines::<4>(std::ptr::without_provenance(self.next_read_address));
        // A write to an empty send buffer goes to its start.
        prefetch::lines::<4>(self.tcp.send_buffer.as_ptr());
        prefetch::value(self.socket());
    }

    /// Returns whether the segment acknowledged new bytes.
    #[inline]
    pub fn handle_segment(&mut self, segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) -> bool {
        let (tcp, socket) = (&segment.tcp, self.socket());
        let (queued, state, payload) = (socket.send_queue(), socket.state(), tcp.payload().len());
        let synchronised = !matches!(state, State::Listen | State::SynSent | State::SynReceived);
        let Some((next_read, first_sent)) = self.next_read.zip(self.first_sent).filter(|_| synchronised)
        else {
            self.handle_handshake(segment, turn, out);
            return false;
        };
        let expected = next_read + socket.recv_queue();
        let unacked = TcpSeqNumber(first_sent.0.wrapping_add((self.written - queued as u64) as i32));
        // Both distances are negative in a segment from the past.
        let ahead = distance(expected, tcp.seq_number());
        let newly_acked = distance(unacked, tcp.ack_number());
        // The peer's FIN takes one sequence number.
        let fin = i32::from(!socket.may_recv() || state == State::CloseWait);
        let is_news = payload > 0 || newly_acked > 0;
        if ahead == 0 && is_news && !tcp.fin() && !tcp.rst() && state == State::Established {
            self.ack.received(payload, turn.mtu.saturating_sub(segment.tcp_at + TCP_HEADER_LEN), turn.now);
        } else {
            self.ack.stop_waiting();
        }
        if tcp.syn() || (tcp.rst() && ahead != fin) {
            // Send a challenge ACK (RFC 5961). A peer that really has lost the connection answers with an exact reset.
            if tcp.syn() || usize::try_from(ahead).is_ok_and(|ahead| ahead < self.socket().recv_capacity()) {
                // smoltcp answers an empty segment from the past with an ACK, at a bounded rate.
                self.ingress(&empty_ack(segment, expected - 1, unacked), turn, out);
            }
        } else if ahead.unsigned_abs() >= PLAUSIBLE
            || (tcp.ack() && !tcp.rst() && newly_acked.unsigned_abs() >= PLAUSIBLE)
        {
            return false;
        } else if fin == 1 && !tcp.rst() && ahead + payload as i32 > 1 {
            // smoltcp would deliver bytes that lie beyond the peer's FIN (RFC 9293, 3.10.7.4).
            return false;
        } else if newly_acked < 0 && payload > 0 {
            self.handle_old_ack(segment, turn, out);
        } else if ahead < 0 && newly_acked > 0 {
            self.handle_retransmission(segment, expected, turn, out);
        } else {
            self.was_reset |= tcp.rst();
            // A peer that retransmits may not be getting our answers, so its MAC address is taken from that too.
            let is_retransmission = ahead < 0 && newly_acked == 0 && payload > 0;
            if ((newly_acked >= 0 && ahead == 0) || is_retransmission) && segment.macs() != self.peer_macs {
                (self.peer_macs, self.ethernet) = (segment.macs(), EthernetHeader::reply_to(segment));
            }
            if tcp.window_len() == 0 || self.peer_window == 0 {
                self.handle_zero_window(segment, turn, out);
            } else {
                self.peer_window = tcp.window_len();
                self.ingress(segment.packet, turn, out);
            }
        }
        self.socket().send_queue() < queued
    }

    #[cold]
    fn handle_handshake(&mut self, segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
        let (before, sequence) = (self.state(), segment.tcp.seq_number());
        let implausible =
            self.next_read.is_some_and(|next| distance(next, sequence).unsigned_abs() >= PLAUSIBLE);
        if implausible || !self.has_next_hop() {
            return;
        }
        self.ingress(segment.packet, turn, out);
        if self.state() != before {
            self.was_reset = segment.tcp.rst();
            (self.peer_macs, self.peer_window) = (segment.macs(), segment.tcp.window_len());
            self.next_read = self.next_read.or(segment.tcp.syn().then(|| sequence + 1));
        }
    }

    /// smoltcp drops the payload of a segment whose ACK number is out of date, so that number is updated first.
    #[cold]
    fn handle_old_ack(&mut self, segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
        // An ACK from further back than the send buffer is a blind guess (RFC 5961, section 5).
        let lag = distance(segment.tcp.ack_number(), self.unacked()).unsigned_abs();
        if u64::from(lag) > self.acknowledged().min(self.socket().send_capacity() as u64) {
            return;
        }
        let mut packet = segment.packet.to_vec();
        let mut tcp = TcpPacket::new_unchecked(&mut packet[segment.tcp_at..]);
        tcp.set_ack_number(self.unacked());
        tcp.set_window_len(self.peer_window);
        self.ingress(&packet, turn, out);
    }

    /// smoltcp ignores the ACK number of a retransmitted segment, and after a timeout it sends only such segments. So
    /// two smoltcp peers that time out together would stall for good. The ACK is therefore passed in separately.
    #[cold]
    fn handle_retransmission(
        &mut self,
        segment: &Segment,
        expected: TcpSeqNumber,
        turn: &mut Turn,
        out: &mut impl Transmit,
    ) {
        let is_recent =
            distance(segment.tcp.seq_number(), expected) as usize <= self.socket().recv_capacity();
        let was_zero = self.peer_window == 0;
        if is_recent && self.state() == State::Established && self.update_peer_window(segment) {
            self.ingress(&empty_ack(segment, expected, segment.tcp.ack_number()), turn, out);
            if was_zero {
                self.restart_timer(segment, turn, out);
            }
        }
        self.ingress(segment.packet, turn, out);
    }

    /// Handles a segment that closes the peer's window, or arrives while it is closed.
    #[cold]
    fn handle_zero_window(&mut self, segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
        let is_current = self.update_peer_window(segment);
        self.ingress(segment.packet, turn, out);
        if is_current {
            self.restart_timer(segment, turn, out);
        }
    }

    /// Records the window that the segment announces, if its ACK number is current. Returns whether it is.
    fn update_peer_window(&mut self, Segment { tcp, .. }: &Segment) -> bool {
        let newly_acked =
            usize::try_from(distance(self.unacked(), tcp.ack_number())).ok().filter(|_| tcp.ack());
        let Some(left) = newly_acked.and_then(|count| self.socket().send_queue().checked_sub(count)) else {
            return false;
        };
        self.peer_window = tcp.window_len();
        // A keep-alive carries a filler byte, so keep-alives are frequent only while the peer has no room for it.
        let interval =
            if self.peer_window == 0 && left > 0 { ZERO_WINDOW_PROBE } else { limits::TCP_KEEP_ALIVE };
        self.socket_mut().set_keep_alive(smoltcp_span(interval));
        true
    }

    /// When a window closes and reopens with data in flight, smoltcp is left without a retransmission timer. Duplicate
    /// ACKs trigger a fast retransmit, which starts the timer. With nothing in flight they have no effect.
    fn restart_timer(&mut self, segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
        let Some(next_read) = self.next_read else { return };
        if self.peer_window != 0 && self.socket().send_queue() > 0 {
            let expected =
                next_read + self.socket().recv_queue() + usize::from(self.state() == State::CloseWait);
            // A fast retransmit takes three duplicates, and the first ACK may count as a window update.
            (0..4).for_each(|_| self.ingress(&empty_ack(segment, expected, self.unacked()), turn, out));
        }
    }

    #[inline]
    fn ingress(&mut self, packet: &[u8], turn: &mut Turn, out: &mut impl Transmit) {
        let now = smoltcp_time(turn.now);
        let mut device = CallDevice { turn, ethernet: &self.ethernet, incoming: Some(packet), out };
        self.interface.poll_ingress_single(now, &mut device, &mut self.tcp.set);
    }

    /// Sends all segments that are due, as far as `out` has room. Returns when to call again.
    #[inline]
    pub fn poll_transmit(&mut self, turn: &mut Turn, out: &mut impl Transmit) -> Time {
        if let Some(until) = self.ack.waits_until(turn.now) {
            return until;
        }
        if self.path.reset_if_due(turn.mtu, turn.now) {
            self.set_mtu(turn.mtu, turn.now);
        }
        let now = smoltcp_time(turn.now);
        loop {
            let Some(due) = self.interface.poll_at(now, &self.tcp.set) else { return Time::NEVER };
            if due > now {
                return Time((due.total_micros() as u64).saturating_mul(1000 / CLOCK_SPEED));
            }
            // smoltcp forgets a fast retransmit that finds no buffer, and its timer too. So it must not try now.
            if !out.has_room() {
                return turn.now;
            }
            turn.last_syn = None;
            let mut device = CallDevice { turn, ethernet: &self.ethernet, incoming: None, out };
            if self.interface.poll_egress(now, &mut device, &mut self.tcp.set) == PollResult::None {
                // A timer has expired without producing a segment.
                return turn.now + Duration::from_millis(1);
            }
            self.ack.sent(turn.last_payload);
            self.first_sent = turn.last_syn.map(|syn| syn + 1).or(self.first_sent);
        }
    }

    /// Records that a timer has sent a segment with `payload` bytes. Returns whether that was a retransmission, and
    /// not just a delayed ACK.
    pub fn note_timeout(&mut self, payload: usize) -> bool {
        self.ack.expect_no_reply();
        self.socket_mut().set_ack_delay(smoltcp_span(delayed_ack::SHORT_DELAY));
        payload > 0 || self.state() != State::Established
    }

    #[inline]
    pub fn has_next_hop(&self) -> bool {
        self.ethernet.is_known()
    }

    /// Takes the next hop that the kernel would use, unless that is on another VLAN than the current one. If the
    /// kernel is wrong, the peer's next segment corrects it.
    pub fn set_next_hop(&mut self, new: EthernetHeader) {
        let old = &self.ethernet;
        if !old.is_known() || (old.has_vlans_of(&new) && old.macs() != new.macs()) {
            (self.ethernet, self.peer_macs) = (new, Macs::default());
        }
    }

    /// Believes the report only if it quotes unacknowledged data (RFC 5927). Returns whether it lowered the path MTU.
    pub fn handle_too_big(&mut self, report: &TooBig, now: Time) -> bool {
        let offset = usize::try_from(distance(self.unacked(), report.sequence));
        let is_in_flight = offset.is_ok_and(|offset| offset < self.socket().send_queue());
        let lower = is_in_flight.then(|| self.path.lower(report.mtu, now)).flatten();
        lower.map(|mtu| self.set_mtu(mtu, now)).is_some()
    }

    /// Call this when a timer expires. Returns whether it lowered the path MTU, because long segments get no ACK.
    #[cold]
    pub fn detect_black_hole(&mut self, now: Time) -> bool {
        let outstanding = if self.peer_window == 0 { 0 } else { self.socket().send_queue() };
        let lower = self.path.detect_black_hole(self.acknowledged(), outstanding, now);
        lower.map(|mtu| self.set_mtu(mtu, now)).is_some()
    }

    /// A smoltcp interface has a fixed MTU and holds no state of the connection, so it is simply replaced.
    #[cold]
    fn set_mtu(&mut self, mtu: usize, now: Time) {
        self.interface = interface(self.key, 0, mtu, now);
    }

    #[inline]
    pub fn unread(&self) -> usize {
        self.socket().recv_queue()
    }

    /// Whether a read would return bytes or the end of the stream.
    #[inline]
    pub fn is_readable(&self) -> bool {
        let socket = self.socket();
        socket.can_recv() || !socket.may_recv()
    }

    #[inline]
    pub fn read(&mut self, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        while self.is_readable() {
            let read = self.socket_mut().recv(|bytes| {
                // The buffer is a ring, so the next segment lands after these bytes, on lines that have left the cache.
                let next = bytes.as_ptr_range().end;
                prefetch::range(next..next.wrapping_add(bytes.len().min(PREFETCH_BYTES)));
                sink(bytes);
                (bytes.len(), (bytes.len(), next.addr()))
            });
            match read {
                Ok((count, end)) => {
                    self.next_read = self.next_read.map(|next| next + count);
                    self.next_read_address = end;
                }
                Err(RecvError::Finished) => return ReadStatus::Finished,
                Err(_) if self.state() == State::Closed => return ReadStatus::Broken(self.failure()),
                Err(RecvError::InvalidState) => break,
            }
        }
        ReadStatus::Drained
    }

    fn failure(&self) -> ErrorKind {
        match (self.was_reset, self.next_read) {
            (true, None) => ErrorKind::ConnectionRefused,
            (true, Some(_)) => ErrorKind::ConnectionReset,
            (false, _) => ErrorKind::TimedOut,
        }
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let socket = self.socket_mut();
        socket.set_ack_delay(smoltcp_span(delayed_ack::LONG_DELAY));
        let count = socket.send_slice(bytes).map_err(|_| self.failure())?;
        self.written += count as u64;
        self.ack.wrote(count);
        Ok(count)
    }

    #[inline]
    pub fn acknowledged(&self) -> u64 {
        self.written - self.socket().send_queue() as u64
    }

    /// The sequence number of our first unacknowledged byte.
    fn unacked(&self) -> TcpSeqNumber {
        TcpSeqNumber(self.first_sent.unwrap_or_default().0.wrapping_add(self.acknowledged() as i32))
    }

    pub fn close(&mut self, reset: bool) {
        self.ack.expect_no_reply();
        if reset {
            self.socket_mut().abort();
        } else {
            self.socket_mut().set_ack_delay(None);
            self.socket_mut().close();
        }
    }
}

/// Builds an IP packet with an empty ACK that looks as if it came from the sender of `segment`.
#[cold]
fn empty_ack(segment: &Segment, sequence: TcpSeqNumber, ack: TcpSeqNumber) -> Vec<u8> {
    let mut packet = segment.headers();
    let mut tcp = TcpPacket::new_unchecked(&mut packet[segment.tcp_at..]);
    tcp.clear_flags();
    tcp.set_ack(true);
    tcp.set_seq_number(sequence);
    tcp.set_ack_number(ack);
    packet
}

fn interface(key: FlowKey, seed: u64, mtu: usize, now: Time) -> Interface {
    let mut config = Config::new(HardwareAddress::Ip);
    config.random_seed = seed;
    let (turn, ethernet) = (&mut Turn::new(mtu, now), &EthernetHeader::default());
    let mut device = CallDevice { turn, ethernet, incoming: None, out: &mut Discard };
    let mut interface = Interface::new(config, &mut device, smoltcp_time(now));
    let local = key.local().ip();
    let own = IpCidr::new(local.into(), if local.is_ipv4() { 32 } else { 128 });
    interface.update_ip_addrs(|addresses| addresses.extend([own]));
    interface
}

/// Sends a SYN-ACK and keeps no state. Returns the number that the peer has to acknowledge. The SYN-ACK announces the
/// length of `window`, whose contents do not matter.
pub fn answer_syn(
    syn: &Segment,
    seed: u64,
    window: &mut [u8],
    turn: &mut Turn,
    out: &mut impl Transmit,
) -> Option<TcpSeqNumber> {
    let (ethernet, now) = (EthernetHeader::reply_to(syn), smoltcp_time(turn.now));
    let mut socket = Socket::new(SocketBuffer::new(window), SocketBuffer::new(Vec::new()));
    socket.listen(syn.key.local()).ok()?;
    let mut sockets = SocketSet::new(Vec::with_capacity(1));
    sockets.add(socket);
    let mut interface = interface(syn.key, seed, turn.mtu, turn.now);
    turn.last_syn = None;
    let mut device = CallDevice { turn, ethernet: &ethernet, incoming: Some(syn.packet), out };
    interface.poll_ingress_single(now, &mut device, &mut sockets);
    interface.poll_egress(now, &mut device, &mut sockets);
    turn.last_syn.map(|syn| syn + 1)
}

/// Sends a reset, by showing the segment to an interface that has no socket.
pub fn reject(segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
    let (ethernet, now) = (EthernetHeader::reply_to(segment), smoltcp_time(turn.now));
    let mut interface = interface(segment.key, 0, turn.mtu, turn.now);
    let mut device = CallDevice { turn, ethernet: &ethernet, incoming: Some(segment.packet), out };
    interface.poll_ingress_single(now, &mut device, &mut SocketSet::new(Vec::new()));
}
