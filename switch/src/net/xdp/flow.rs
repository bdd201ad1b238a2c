//! One TCP connection on smoltcp, with an interface and a socket set of its own, so that no call ever scans
//! another connection. Around smoltcp stand the guards that docs/xdp.md lists.

use std::io::{self, ErrorKind};
use std::time::Duration;

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpCidr, TCP_HEADER_LEN, TcpPacket, TcpSeqNumber};

use super::delayed_ack::{self, DelayedAck};
use super::frame::{FlowKey, LinkHeader, Mac, Segment};
use super::path::{Path, TooBig};
use super::port::Port;
use super::prefetch::prefetch;
use super::wire_end::{Outlet, Sent, WireEnd};
use crate::limits;
use crate::net::Read;
use crate::time::Time;

/// smoltcp never retransmits sooner than after a second. Its clock runs this much faster than ours, which
/// makes that 200 ms, as on Linux. Reno does not depend on the clock, so it is unaffected.
const CLOCK_SPEED: u64 = 5;

/// A timeout that finds the window shut leaves smoltcp without a timer. Frequent keep-alives then probe it.
const STALL_PROBE: Duration = Duration::from_millis(200);

/// No honest sequence number is this far from where the connection stands, and smoltcp's arithmetic
/// is not safe with every dishonest one.
const PLAUSIBLE: u32 = 1 << 24;

const PREFETCH_BYTES: usize = 2048;

fn instant(now: Time) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.0 / (1000 / CLOCK_SPEED)) as i64)
}

const fn span(duration: Duration) -> Option<smoltcp::time::Duration> {
    Some(smoltcp::time::Duration::from_micros(duration.as_micros() as u64 * CLOCK_SPEED))
}

fn distance(from: TcpSeqNumber, to: TcpSeqNumber) -> i32 {
    to.0.wrapping_sub(from.0)
}

/// What a flow borrows from its stack for one call.
pub struct Line<'a, P> {
    pub port: &'a mut P,
    pub sent: &'a mut Sent,
    pub mtu: usize,
    pub now: Time,
}

impl<P> Line<'_, P> {
    #[inline]
    fn end<'e>(&'e mut self, link: &'e LinkHeader, incoming: Option<&'e [u8]>) -> WireEnd<'e, P> {
        WireEnd { incoming, outlet: Outlet { port: self.port, link, sent: self.sent }, mtu: self.mtu }
    }
}

pub struct Flow {
    pub key: FlowKey,
    link: LinkHeader,
    /// Where the peer's frames last came from. When that changes, ours follow.
    source_mac: Mac,
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    /// The sequence number of our first byte, and of the peer's next unread one.
    first_sent: Option<TcpSeqNumber>,
    next_read: Option<TcpSeqNumber>,
    written: u64,
    peer_window: u16,
    ack: DelayedAck,
    was_reset: bool,
    path: Path,
}

impl Flow {
    /// `seed` decides the initial sequence number.
    fn new(
        key: FlowKey,
        link: LinkHeader,
        seed: u64,
        buffer_bytes: usize,
        line: &mut Line<'_, impl Port>,
    ) -> Flow {
        // smoltcp walks through the whole receive buffer, so its pages are faulted in now and not under traffic.
        // The send buffer starts over whenever it is empty, and its pages stay untouched unless they are needed.
        let (receive, send) = (vec![u8::MAX; buffer_bytes], vec![0; 2 * buffer_bytes]);
        let mut socket = Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send));
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(span(delayed_ack::PATIENT));
        socket.set_keep_alive(span(limits::TCP_KEEP_ALIVE));
        socket.set_timeout(span(limits::TCP_SILENCE));
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        let handle = sockets.add(socket);
        Flow {
            key,
            link,
            source_mac: link.next_hop().unwrap_or_default(),
            interface: interface(key, &link, seed, line),
            sockets,
            handle,
            first_sent: None,
            next_read: None,
            written: 0,
            peer_window: 0,
            ack: DelayedAck::default(),
            was_reset: false,
            path: Path::new(key.peer().ip(), line.mtu),
        }
    }

    /// A flow that has given the same answer to `syn` as [`answer`] does with this seed.
    pub fn accept(
        syn: &Segment<'_>,
        seed: u64,
        buffer_bytes: usize,
        line: &mut Line<'_, impl Port>,
    ) -> Option<Flow> {
        let mut flow = Flow::new(syn.key, LinkHeader::answering(syn), seed, buffer_bytes, line);
        flow.socket_mut().listen(syn.key.local()).ok()?;
        flow.feed_handshake(syn, line);
        flow.send(line);
        Some(flow)
    }

    pub fn dial(
        key: FlowKey,
        link: LinkHeader,
        seed: u64,
        buffer_bytes: usize,
        line: &mut Line<'_, impl Port>,
    ) -> io::Result<Flow> {
        let mut flow = Flow::new(key, link, seed, buffer_bytes, line);
        let socket = flow.sockets.get_mut::<Socket>(flow.handle);
        socket
            .connect(flow.interface.context(), key.peer(), key.local())
            .map_err(|_| ErrorKind::AddrNotAvailable)?;
        Ok(flow)
    }

    #[inline]
    fn socket(&self) -> &Socket<'static> {
        self.sockets.get(self.handle)
    }

    #[inline]
    fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    #[inline]
    pub fn state(&self) -> State {
        self.socket().state()
    }

    pub fn has_next_hop(&self) -> bool {
        self.link.next_hop().is_some()
    }

    pub fn set_next_hop(&mut self, mac: Mac) {
        self.link.set_next_hop(mac);
    }

    /// Returns whether the segment acknowledged anything new.
    #[inline]
    pub fn feed(&mut self, segment: &Segment<'_>, line: &mut Line<'_, impl Port>) -> bool {
        let (tcp, socket) = (&segment.tcp, self.socket());
        let (queued, state) = (socket.send_queue(), socket.state());
        let synchronised = !matches!(state, State::Listen | State::SynSent | State::SynReceived);
        let Some((next_read, first_sent)) = self.next_read.zip(self.first_sent).filter(|_| synchronised)
        else {
            self.feed_handshake(segment, line);
            return false;
        };
        let expected = next_read + socket.recv_queue();
        let unacknowledged = TcpSeqNumber(first_sent.0.wrapping_add((self.written - queued as u64) as i32));
        let (early, acknowledges) =
            (distance(expected, tcp.seq_number()), distance(unacknowledged, tcp.ack_number()));
        let finished = i32::from(!socket.may_recv() || state == State::CloseWait);
        let is_news = !tcp.payload().is_empty() || acknowledges > 0;
        if early == 0 && is_news && !tcp.fin() && !tcp.rst() && state == State::Established {
            self.ack.received(
                tcp.payload().len(),
                line.mtu.saturating_sub(segment.tcp_at + TCP_HEADER_LEN),
                line.now,
            );
        } else {
            self.ack.interrupt();
        }
        if tcp.syn() || (tcp.rst() && early != finished) {
            // RFC 5961: a peer that really has lost the connection answers with an exact reset.
            if tcp.syn() || usize::try_from(early).is_ok_and(|early| early < self.socket().recv_capacity()) {
                // smoltcp answers an empty segment from the past with an ACK, at a bounded rate.
                self.imitate(segment, expected - 1, unacknowledged, line);
            }
        } else if early.unsigned_abs() >= PLAUSIBLE
            || (tcp.ack() && !tcp.rst() && acknowledges.unsigned_abs() >= PLAUSIBLE)
        {
            return false;
        } else if finished == 1 && !tcp.rst() && early + tcp.payload().len() as i32 > 1 {
            // smoltcp would deliver bytes that lie beyond the peer's FIN (RFC 9293, 3.10.7.4).
            return false;
        } else if acknowledges < 0 && !tcp.payload().is_empty() {
            self.feed_overtaken(segment, unacknowledged, line);
        } else if early < 0 && acknowledges > 0 {
            self.feed_repeat(segment, expected, acknowledges, line);
        } else {
            self.was_reset |= tcp.rst();
            if acknowledges >= 0 && early == 0 {
                self.note_peer(segment);
            }
            if tcp.window_len() == 0 || self.peer_window == 0 {
                self.feed_around_zero_window(segment, acknowledges, line);
            } else {
                self.peer_window = tcp.window_len();
                self.ingress(segment.packet, line);
            }
        }
        self.socket().send_queue() < queued
    }

    #[inline]
    fn note_peer(&mut self, segment: &Segment<'_>) {
        if segment.source_mac() != self.source_mac {
            self.source_mac = segment.source_mac();
            self.link.set_next_hop(self.source_mac);
        }
    }

    #[cold]
    fn feed_around_zero_window(
        &mut self,
        segment: &Segment<'_>,
        acknowledges: i32,
        line: &mut Line<'_, impl Port>,
    ) {
        let is_current = segment.tcp.ack()
            && usize::try_from(acknowledges).is_ok_and(|count| count <= self.socket().send_queue());
        if is_current {
            self.note_window(segment.tcp.window_len(), acknowledges);
        }
        self.ingress(segment.packet, line);
        if is_current {
            self.restart_timer(segment, line);
        }
    }

    /// A keep-alive carries a filler byte, so they are frequent only while the peer has no room for one.
    fn note_window(&mut self, window: u16, acknowledges: i32) {
        let is_blocked = window == 0 && self.socket().send_queue() > acknowledges as usize;
        self.peer_window = window;
        self.socket_mut().set_keep_alive(span(if is_blocked { STALL_PROBE } else { limits::TCP_KEEP_ALIVE }));
    }

    /// When a window shuts and reopens with data in flight, smoltcp is left without a timer. Duplicate ACKs set
    /// off a fast retransmit, which starts one; with nothing in flight they do nothing.
    fn restart_timer(&mut self, segment: &Segment<'_>, line: &mut Line<'_, impl Port>) {
        if let Some(next_read) =
            self.next_read.filter(|_| self.peer_window != 0 && self.socket().send_queue() > 0)
        {
            let expected =
                next_read + self.socket().recv_queue() + usize::from(self.state() == State::CloseWait);
            // It takes three, and the first may count as a window update.
            (0..4).for_each(|_| self.imitate(segment, expected, self.unacknowledged(), line));
        }
    }

    /// smoltcp ignores the ACK on a segment that it has had before, and after a timeout all of its own are such.
    /// Two of them that time out together would never hear each other again.
    #[cold]
    fn feed_repeat(
        &mut self,
        segment: &Segment<'_>,
        expected: TcpSeqNumber,
        acknowledges: i32,
        line: &mut Line<'_, impl Port>,
    ) {
        let (tcp, socket) = (&segment.tcp, self.socket());
        let is_recent = distance(tcp.seq_number(), expected) as usize <= socket.recv_capacity();
        if tcp.ack()
            && is_recent
            && acknowledges as usize <= socket.send_queue()
            && self.state() == State::Established
        {
            let was_shut = self.peer_window == 0;
            self.note_window(tcp.window_len(), acknowledges);
            self.imitate(segment, expected, tcp.ack_number(), line);
            if was_shut {
                self.restart_timer(segment, line);
            }
        }
        self.ingress(segment.packet, line);
    }

    fn unacknowledged(&self) -> TcpSeqNumber {
        TcpSeqNumber(self.first_sent.unwrap_or_default().0.wrapping_add(self.acknowledged() as i32))
    }

    #[cold]
    fn feed_handshake(&mut self, segment: &Segment<'_>, line: &mut Line<'_, impl Port>) {
        let (before, sequence) = (self.state(), segment.tcp.seq_number());
        let wild = self.next_read.is_some_and(|next| distance(next, sequence).unsigned_abs() >= PLAUSIBLE);
        if wild || !self.has_next_hop() {
            return;
        }
        self.ingress(segment.packet, line);
        if self.state() != before {
            self.was_reset = segment.tcp.rst();
            (self.source_mac, self.peer_window) = (segment.source_mac(), segment.tcp.window_len());
            self.next_read = self.next_read.or(segment.tcp.syn().then(|| sequence + 1));
        }
    }

    /// smoltcp drops the payload of a segment whose ACK is out of date, so that is brought up to date.
    #[cold]
    fn feed_overtaken(
        &mut self,
        segment: &Segment<'_>,
        unacknowledged: TcpSeqNumber,
        line: &mut Line<'_, impl Port>,
    ) {
        // RFC 5961, section 5: an ACK from further back is a blind guess.
        let lag = distance(segment.tcp.ack_number(), unacknowledged).unsigned_abs();
        if u64::from(lag) > self.acknowledged().min(self.socket().send_capacity() as u64) {
            return;
        }
        let mut packet = segment.packet.to_vec();
        let mut tcp = TcpPacket::new_unchecked(&mut packet[segment.tcp_at..]);
        tcp.set_ack_number(unacknowledged);
        tcp.set_window_len(self.peer_window);
        self.ingress(&packet, line);
    }

    /// Shows smoltcp an empty ACK with these numbers, as if it came from where `segment` did.
    #[cold]
    fn imitate(
        &mut self,
        segment: &Segment<'_>,
        sequence: TcpSeqNumber,
        ack: TcpSeqNumber,
        line: &mut Line<'_, impl Port>,
    ) {
        let mut packet = segment.headers();
        let mut tcp = TcpPacket::new_unchecked(&mut packet[segment.tcp_at..]);
        tcp.clear_flags();
        tcp.set_ack(true);
        tcp.set_seq_number(sequence);
        tcp.set_ack_number(ack);
        self.ingress(&packet, line);
    }

    /// Believes a router only if it quotes data that is unacknowledged (RFC 5927). Returns whether the path's
    /// MTU is now lower.
    pub fn note_too_big(&mut self, report: &TooBig, line: &mut Line<'_, impl Port>) -> bool {
        let offset = usize::try_from(distance(self.unacknowledged(), report.sequence));
        let is_in_flight = offset.is_ok_and(|offset| offset < self.socket().send_queue());
        let narrower = is_in_flight.then(|| self.path.narrow(report.mtu, line.now)).flatten();
        narrower.map(|mtu| self.set_mtu(mtu, line)).is_some()
    }

    /// A timer is due. Returns whether the path's MTU is now lower than the interface's, for want of an answer.
    #[cold]
    pub fn review_path(&mut self, line: &mut Line<'_, impl Port>) -> bool {
        let outstanding = if self.peer_window == 0 { 0 } else { self.socket().send_queue() };
        let changed = self.path.review(self.acknowledged(), outstanding, line.mtu, line.now);
        changed.inspect(|&mtu| self.set_mtu(mtu, line)).is_some_and(|mtu| mtu < line.mtu)
    }

    /// An interface's MTU is fixed when it is made, and it holds nothing else that the connection needs.
    fn set_mtu(&mut self, mtu: usize, line: &mut Line<'_, impl Port>) {
        let mut line = Line { port: &mut *line.port, sent: &mut *line.sent, mtu, now: line.now };
        self.interface = interface(self.key, &self.link, 0, &mut line);
    }

    #[inline]
    fn ingress(&mut self, packet: &[u8], line: &mut Line<'_, impl Port>) {
        self.interface.poll_ingress_single(
            instant(line.now),
            &mut line.end(&self.link, Some(packet)),
            &mut self.sockets,
        );
    }

    /// Sends all that is due and fits. Returns when to call again.
    #[inline]
    pub fn send(&mut self, line: &mut Line<'_, impl Port>) -> Time {
        if let Some(until) = self.ack.wait(line.now) {
            return until;
        }
        let now = instant(line.now);
        loop {
            let Some(due) = self.interface.poll_at(now, &self.sockets) else { return Time::NEVER };
            if due > now {
                return Time((due.total_micros() as u64).saturating_mul(1000 / CLOCK_SPEED));
            }
            // A fast retransmit that finds no frame is forgotten, timer and all, so none is started then.
            if !line.port.has_room() {
                return line.now;
            }
            line.sent.syn = None;
            if self.interface.poll_egress(now, &mut line.end(&self.link, None), &mut self.sockets)
                == PollResult::None
            {
                // A timer has passed without a segment to show for it.
                return line.now + Duration::from_millis(1);
            }
            self.ack.sent(line.sent.payload);
            self.first_sent = line.sent.syn.map(|syn| syn + 1).or(self.first_sent);
        }
    }

    /// A segment with so much `payload` has gone out for a timer. Returns whether it was more than a delayed ACK,
    /// so that the peer seems to have missed something.
    pub fn note_timeout(&mut self, payload: usize) -> bool {
        self.ack.hurry();
        self.socket_mut().set_ack_delay(span(delayed_ack::PROMPT));
        payload > 0 || self.state() != State::Established
    }

    #[inline]
    pub fn unread(&self) -> usize {
        self.socket().recv_queue()
    }

    /// Whether a read would yield bytes or an ending.
    #[inline]
    pub fn is_readable(&self) -> bool {
        let socket = self.socket();
        socket.can_recv() || !socket.may_recv()
    }

    #[inline]
    pub fn read(&mut self, sink: &mut dyn FnMut(&[u8])) -> Read {
        while self.is_readable() {
            let read = self.socket_mut().recv(|bytes| {
                // The buffer is a ring, so the next write lands behind this one, on lines long out of the cache.
                let next = bytes.as_ptr_range().end;
                prefetch(next..next.wrapping_add(bytes.len().min(PREFETCH_BYTES)));
                sink(bytes);
                (bytes.len(), bytes.len())
            });
            match read {
                Ok(count) => self.next_read = self.next_read.map(|next| next + count),
                Err(RecvError::Finished) => return Read::Finished,
                Err(RecvError::InvalidState) if self.state() == State::Closed => {
                    return Read::Broken(self.failure());
                }
                Err(RecvError::InvalidState) => break,
            }
        }
        Read::Drained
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
        socket.set_ack_delay(span(delayed_ack::PATIENT));
        let count = socket.send_slice(bytes).map_err(|_| self.failure())?;
        self.written += count as u64;
        self.ack.wrote(count);
        Ok(count)
    }

    #[inline]
    pub fn acknowledged(&self) -> u64 {
        self.written - self.socket().send_queue() as u64
    }

    pub fn close(&mut self) {
        self.ack.hurry();
        self.socket_mut().set_ack_delay(None);
        self.socket_mut().close();
    }

    pub fn abort(&mut self) {
        self.ack.hurry();
        self.socket_mut().abort();
    }
}

fn interface(key: FlowKey, link: &LinkHeader, seed: u64, line: &mut Line<'_, impl Port>) -> Interface {
    let mut config = Config::new(HardwareAddress::Ip);
    config.random_seed = seed;
    let now = instant(line.now);
    let mut interface = Interface::new(config, &mut line.end(link, None), now);
    let local = key.local().ip();
    let own = IpCidr::new(local.into(), if local.is_ipv4() { 32 } else { 128 });
    interface.update_ip_addrs(|addresses| addresses.extend([own]));
    interface
}

/// Answers a SYN and keeps nothing. Returns the number that the peer has to acknowledge. Only the length of
/// `window` matters, which is what the answer announces.
pub fn answer(
    syn: &Segment<'_>,
    seed: u64,
    window: &mut [u8],
    line: &mut Line<'_, impl Port>,
) -> Option<TcpSeqNumber> {
    let (link, now) = (LinkHeader::answering(syn), instant(line.now));
    let mut socket = Socket::new(SocketBuffer::new(window), SocketBuffer::new(Vec::new()));
    socket.listen(syn.key.local()).ok()?;
    let mut sockets = SocketSet::new(Vec::with_capacity(1));
    sockets.add(socket);
    let mut interface = interface(syn.key, &link, seed, line);
    line.sent.syn = None;
    interface.poll_ingress_single(now, &mut line.end(&link, Some(syn.packet)), &mut sockets);
    interface.poll_egress(now, &mut line.end(&link, None), &mut sockets);
    line.sent.syn.map(|syn| syn + 1)
}

/// Answers a segment that belongs to no connection with a reset.
pub fn reject(segment: &Segment<'_>, line: &mut Line<'_, impl Port>) {
    let (link, now) = (LinkHeader::answering(segment), instant(line.now));
    let mut interface = interface(segment.key, &link, 0, line);
    interface.poll_ingress_single(
        now,
        &mut line.end(&link, Some(segment.packet)),
        &mut SocketSet::new(Vec::new()),
    );
}
