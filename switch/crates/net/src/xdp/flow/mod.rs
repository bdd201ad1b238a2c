//! One TCP connection on smoltcp, with an interface and a socket set of its own, so that no call ever scans
//! another connection.

mod buffers;
mod guards;

use std::io::{self, ErrorKind};
use std::time::Duration;

use matip_common::time::Time;
use matip_common::{limits, prefetch};
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpCidr, TcpSeqNumber};

use self::buffers::Buffered;
use super::delayed_ack;
use super::delayed_ack::DelayedAck;
use super::frame::{EthernetHeader, FlowKey, Macs, Segment};
use super::frame_queue::FrameQueue;
use super::path::{Path, TooBig};
use super::wire_end::{Outlet, Sent, WireEnd};
use crate::ReadStatus;

/// smoltcp never retransmits sooner than after a second. Its clock runs this much faster than ours, which
/// makes that 200 ms, as on Linux. Reno does not depend on the clock, so it is unaffected.
const CLOCK_SPEED: u64 = 5;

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
    fn end<'e>(&'e mut self, link: &'e EthernetHeader, incoming: Option<&'e [u8]>) -> WireEnd<'e, P> {
        WireEnd { incoming, outlet: Outlet { port: self.port, link, sent: self.sent }, mtu: self.mtu }
    }
}

pub struct Flow {
    pub key: FlowKey,
    link: EthernetHeader,
    /// Where the peer's frames last came from, and went to. When that changes, ours follow.
    heard: Macs,
    interface: Interface,
    tcp: Buffered,
    /// The sequence number of our first byte, and of the peer's next unread one.
    first_sent: Option<TcpSeqNumber>,
    next_read: Option<TcpSeqNumber>,
    /// The address in the receive buffer where that will land.
    next_landing: usize,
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
        link: EthernetHeader,
        seed: u64,
        buffer_bytes: usize,
        line: &mut Line<'_, impl FrameQueue>,
    ) -> io::Result<Flow> {
        let mut tcp = Buffered::new(buffer_bytes)?;
        let socket = tcp.set.get_mut::<Socket>(tcp.handle);
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(span(delayed_ack::PATIENT));
        socket.set_keep_alive(span(limits::TCP_KEEP_ALIVE));
        socket.set_timeout(span(limits::TCP_SILENCE));
        Ok(Flow {
            key,
            link,
            heard: Macs::default(),
            interface: interface(key, &link, seed, line),
            tcp,
            first_sent: None,
            next_read: None,
            next_landing: 0,
            written: 0,
            peer_window: 0,
            ack: DelayedAck::default(),
            was_reset: false,
            path: Path::new(key.peer().ip(), line.mtu),
        })
    }

    /// A flow that has given the same answer to `syn` as [`answer`] does with this seed.
    pub fn accept(
        syn: &Segment<'_>,
        seed: u64,
        buffer_bytes: usize,
        line: &mut Line<'_, impl FrameQueue>,
    ) -> Option<Flow> {
        let mut flow = Flow::new(syn.key, EthernetHeader::reply_to(syn), seed, buffer_bytes, line).ok()?;
        flow.socket_mut().listen(syn.key.local()).ok()?;
        flow.feed_handshake(syn, line);
        flow.send(line);
        Some(flow)
    }

    pub fn dial(
        key: FlowKey,
        seed: u64,
        buffer_bytes: usize,
        line: &mut Line<'_, impl FrameQueue>,
    ) -> io::Result<Flow> {
        let mut flow = Flow::new(key, EthernetHeader::default(), seed, buffer_bytes, line)?;
        let socket = flow.tcp.set.get_mut::<Socket>(flow.tcp.handle);
        socket
            .connect(flow.interface.context(), key.peer(), key.local())
            .map_err(|_| ErrorKind::AddrNotAvailable)?;
        Ok(flow)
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

    /// A segment is about to come, and an answer to go.
    #[inline]
    pub fn anticipate(&self) {
        prefetch::lines::<4>(std::ptr::without_provenance(self.next_landing));
        prefetch::lines::<4>(self.tcp.first_to_send());
        prefetch::value(self.socket());
    }

    pub fn has_next_hop(&self) -> bool {
        self.link.is_known()
    }

    /// Takes the kernel's way to the peer, unless that is on another VLAN than the one in use. If the kernel is wrong,
    /// the peer's next segment puts it right.
    pub fn set_next_hop(&mut self, link: EthernetHeader) {
        if !self.link.is_known() || (self.link.has_vlans_of(&link) && self.link.macs() != link.macs()) {
            (self.link, self.heard) = (link, Macs::default());
        }
    }

    /// Believes a router only if it quotes data that is unacknowledged (RFC 5927). Returns whether the path's
    /// MTU is now lower.
    pub fn note_too_big(&mut self, report: &TooBig, line: &mut Line<'_, impl FrameQueue>) -> bool {
        let offset = usize::try_from(distance(self.unacknowledged(), report.sequence));
        let is_in_flight = offset.is_ok_and(|offset| offset < self.socket().send_queue());
        let narrower = is_in_flight.then(|| self.path.narrow(report.mtu, line.now)).flatten();
        narrower.map(|mtu| self.set_mtu(mtu, line)).is_some()
    }

    /// A timer is due. Returns whether the path's MTU is now lower, for want of an answer.
    #[cold]
    pub fn review_path(&mut self, line: &mut Line<'_, impl FrameQueue>) -> bool {
        let outstanding = if self.peer_window == 0 { 0 } else { self.socket().send_queue() };
        let narrower = self.path.review(self.acknowledged(), outstanding, line.now);
        narrower.map(|mtu| self.set_mtu(mtu, line)).is_some()
    }

    /// An interface's MTU is fixed when it is made, and it holds nothing else that the connection needs.
    #[cold]
    fn set_mtu(&mut self, mtu: usize, line: &mut Line<'_, impl FrameQueue>) {
        let mut line = Line { port: &mut *line.port, sent: &mut *line.sent, mtu, now: line.now };
        self.interface = interface(self.key, &self.link, 0, &mut line);
    }

    #[inline]
    fn ingress(&mut self, packet: &[u8], line: &mut Line<'_, impl FrameQueue>) {
        self.interface.poll_ingress_single(
            instant(line.now),
            &mut line.end(&self.link, Some(packet)),
            &mut self.tcp.set,
        );
    }

    /// Sends all that is due and fits. Returns when to call again.
    #[inline]
    pub fn send(&mut self, line: &mut Line<'_, impl FrameQueue>) -> Time {
        if let Some(until) = self.ack.wait(line.now) {
            return until;
        }
        if self.path.widens(line.mtu, line.now) {
            self.set_mtu(line.mtu, line);
        }
        let now = instant(line.now);
        loop {
            let Some(due) = self.interface.poll_at(now, &self.tcp.set) else { return Time::NEVER };
            if due > now {
                return Time((due.total_micros() as u64).saturating_mul(1000 / CLOCK_SPEED));
            }
            // A fast retransmit that finds no frame is forgotten, timer and all, so none is started then.
            if !line.port.has_room() {
                return line.now;
            }
            line.sent.syn = None;
            if self.interface.poll_egress(now, &mut line.end(&self.link, None), &mut self.tcp.set)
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
    pub fn read(&mut self, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        while self.is_readable() {
            let read = self.socket_mut().recv(|bytes| {
                // The buffer is a ring, so the next write lands behind this one, on lines long out of the cache.
                let next = bytes.as_ptr_range().end;
                prefetch::range(next..next.wrapping_add(bytes.len().min(PREFETCH_BYTES)));
                sink(bytes);
                (bytes.len(), (bytes.len(), next.addr()))
            });
            match read {
                Ok((count, end)) => {
                    (self.next_read, self.next_landing) = (self.next_read.map(|next| next + count), end)
                }
                Err(RecvError::Finished) => return ReadStatus::Finished,
                Err(RecvError::InvalidState) if self.state() == State::Closed => {
                    return ReadStatus::Broken(self.failure());
                }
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

fn interface(
    key: FlowKey,
    link: &EthernetHeader,
    seed: u64,
    line: &mut Line<'_, impl FrameQueue>,
) -> Interface {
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
    line: &mut Line<'_, impl FrameQueue>,
) -> Option<TcpSeqNumber> {
    let (link, now) = (EthernetHeader::reply_to(syn), instant(line.now));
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
pub fn reject(segment: &Segment<'_>, line: &mut Line<'_, impl FrameQueue>) {
    let (link, now) = (EthernetHeader::reply_to(segment), instant(line.now));
    let mut interface = interface(segment.key, &link, 0, line);
    interface.poll_ingress_single(
        now,
        &mut line.end(&link, Some(segment.packet)),
        &mut SocketSet::new(Vec::new()),
    );
}
