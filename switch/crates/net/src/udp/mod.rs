//! The UDP backend. Each flow (a local and a remote address and port) is a stream of whole MATIP packets. Packets may
//! be lost, duplicated or reordered, and the engine recovers from that.
//!
//! The backend always has kernel sockets. On an `xdp` interface it also has a [`UdpQueue`] to the AF_XDP rings, and the
//! sockets carry only what the rings cannot.

mod socket;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use foldhash::HashMap;
use matip_common::limits;
use matip_common::time::Time;
use matip_wire::datagram::{first_datagram, is_whole};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

pub use self::socket::DatagramSocket;
use super::xdp::frame::{EthernetHeader, FlowKey};
use super::xdp::program::DIAL_PORTS;
use super::xdp::udp_queue::{ReceivedDatagram, UdpQueue};
use super::{Backend, ReadStatus, Signal, StreamId};

/// The most datagrams that are taken from one socket in one turn.
const BATCH: usize = 256;
/// How soon to try again when a socket's send buffer was full.
const SOCKET_RETRY: Duration = Duration::from_micros(500);
/// How long replies reuse the Ethernet header of the last received frame. After that the kernel routes them.
const REPLY_HEADER_LIFETIME: Duration = Duration::from_secs(5);
/// How many local ports are tried for a dial on an `xdp` interface.
const PORT_TRIES: usize = 1024;

pub struct UdpBackend {
    poll: Poll,
    events: Events,
    /// The listeners come first, and are never removed. Each dial has a socket of its own.
    sockets: Slab<SocketEntry>,
    listeners: usize,
    /// The sockets that may have more to read.
    unread: Vec<usize>,
    queue: Option<UdpQueue>,
    /// The stack behind `queue`, if nothing else polls and flushes it.
    stack: Option<Box<dyn Backend>>,
    flows: Slab<UdpFlow>,
    by_key: HashMap<FlowKey, usize>,
    /// The flows with a write or a close that the next flush has to carry out.
    needs_flush: Vec<usize>,
    /// The signals that the next poll returns.
    signals: Vec<Signal>,
    buffer: Box<[u8]>,
    now: Time,
    counters: UdpCounters,
}

struct SocketEntry {
    socket: DatagramSocket,
    /// The flow that this socket was opened for, unless it is a listener.
    dialled: Option<usize>,
}

struct UdpFlow {
    key: FlowKey,
    /// Unlike the key, this has the scope of a link-local address.
    peer: SocketAddr,
    socket: usize,
    /// The Ethernet header for replies through the rings, and when it expires.
    reply_header: Option<(EthernetHeader, Time)>,
    inbox: Vec<u8>,
    /// Packets that wait for the socket.
    outbox: Vec<u8>,
    sent: u64,
    broken: Option<ErrorKind>,
    needs_flush: bool,
    closed: bool,
}

#[derive(Default)]
struct UdpCounters {
    received: u64,
    sent: u64,
    sent_by_socket: u64,
    malformed: u64,
    dropped: u64,
}

impl UdpBackend {
    pub fn new(listeners: Vec<DatagramSocket>, queue: Option<UdpQueue>) -> io::Result<UdpBackend> {
        let mut udp = UdpBackend {
            poll: Poll::new()?,
            events: Events::with_capacity(256),
            sockets: Slab::new(),
            listeners: listeners.len(),
            unread: Vec::new(),
            queue,
            stack: None,
            flows: Slab::new(),
            by_key: HashMap::default(),
            needs_flush: Vec::new(),
            signals: Vec::new(),
            buffer: vec![0; 1 << 16].into(),
            now: Time::default(),
            counters: UdpCounters::default(),
        };
        listeners.into_iter().try_for_each(|socket| udp.register(socket, None).map(drop))?;
        Ok(udp)
    }

    /// Makes this backend also poll and flush the stack behind its queue, for an interface that carries no TCP.
    pub fn with_stack(self, stack: Box<dyn Backend>) -> UdpBackend {
        UdpBackend { stack: Some(stack), ..self }
    }

    fn register(&mut self, socket: DatagramSocket, dialled: Option<usize>) -> io::Result<usize> {
        let (token, descriptor) = (Token(self.sockets.vacant_key()), socket.socket.as_raw_fd());
        self.poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
        Ok(self.sockets.insert(SocketEntry { socket, dialled }))
    }

    fn insert(&mut self, key: FlowKey, peer: SocketAddr, socket: usize) -> usize {
        let index = self.flows.insert(UdpFlow {
            key,
            peer,
            socket,
            reply_header: None,
            inbox: Vec::new(),
            outbox: Vec::new(),
            sent: 0,
            broken: None,
            needs_flush: false,
            closed: false,
        });
        self.by_key.insert(key, index);
        index
    }

    /// Returns whether the socket may hold more.
    fn read_socket(&mut self, index: usize, buffer: &mut [u8]) -> bool {
        for _ in 0..BATCH {
            let Some(SocketEntry { socket, dialled }) = self.sockets.get(index) else { return false };
            match (socket.receive(buffer), *dialled) {
                (Ok((length, local, peer)), _) => {
                    let (key, bytes) = (FlowKey::new(local, peer), &buffer[..length]);
                    match self.queue.as_ref().filter(|queue| !queue.claims(&key)) {
                        Some(queue) => self.counters.dropped += u64::from(!queue.forward(key, None, bytes)),
                        None => self.receive(key, peer, None, bytes),
                    }
                }
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => return false,
                (Err(error), Some(flow)) => self.fail(flow, error.kind()),
                (Err(_), None) => return false,
            }
        }
        true
    }

    fn receive(&mut self, key: FlowKey, peer: SocketAddr, header: Option<EthernetHeader>, datagram: &[u8]) {
        self.counters.received += 1;
        if !is_whole(datagram) {
            return self.counters.malformed += 1;
        }
        let Some(index) = self.by_key.get(&key).copied().or_else(|| self.accept(key, peer)) else {
            return self.counters.dropped += 1;
        };
        let flow = &mut self.flows[index];
        if flow.inbox.len() + datagram.len() > limits::UDP_UNREAD_BYTES {
            return self.counters.dropped += 1;
        }
        if flow.inbox.is_empty() {
            self.signals.push(Signal::Readable(StreamId(index)));
        }
        flow.inbox.extend_from_slice(datagram);
        let expiry = self.now + REPLY_HEADER_LIFETIME;
        flow.reply_header = header.map(|header| (header, expiry)).or(flow.reply_header);
    }

    #[cold]
    fn accept(&mut self, key: FlowKey, peer: SocketAddr) -> Option<usize> {
        let local = key.local();
        let listens = |&socket: &usize| {
            let at = self.sockets[socket].socket.address;
            at.port() == local.port()
                && (at.ip() == local.ip() || (at.ip().is_unspecified() && at.is_ipv4() == local.is_ipv4()))
        };
        let can_answer = key.is_unicast() && peer.port() != 0;
        let socket = (0..self.listeners).find(listens).filter(|_| can_answer)?;
        let index = self.insert(key, peer, socket);
        self.signals.push(Signal::Accepted { stream: StreamId(index), local, peer });
        Some(index)
    }

    fn fail(&mut self, index: usize, kind: ErrorKind) {
        self.flows[index].broken = Some(kind);
        self.signals.push(Signal::Readable(StreamId(index)));
    }

    fn schedule_flush(&mut self, index: usize) -> &mut UdpFlow {
        let flow = &mut self.flows[index];
        if !std::mem::replace(&mut flow.needs_flush, true) {
            self.needs_flush.push(index);
        }
        flow
    }

    /// Sends a flow's outbox through its socket. Returns whether some of it still waits.
    fn send(&mut self, index: usize) -> bool {
        let flow = &mut self.flows[index];
        let (socket, mut sent, mut failure) = (&self.sockets[flow.socket].socket, 0, None);
        while let Some(datagram) = first_datagram(&flow.outbox[sent..]) {
            if let Err(error) = socket.send(datagram, flow.key.local().ip(), flow.peer) {
                let is_full =
                    error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::ENOBUFS);
                failure = (!is_full).then(|| error.kind());
                break;
            }
            sent += datagram.len();
            self.counters.sent += 1;
            self.counters.sent_by_socket += 1;
        }
        flow.outbox.drain(..sent);
        flow.sent += sent as u64;
        flow.needs_flush = !flow.outbox.is_empty() && failure.is_none();
        if flow.closed {
            let socket = self.flows.remove(index).socket;
            if socket >= self.listeners {
                self.sockets.remove(socket);
            }
            return false;
        }
        let waits = flow.needs_flush;
        match failure {
            Some(kind) => self.fail(index, kind),
            None if waits && sent == 0 => {}
            None => self.signals.push(Signal::Progress(StreamId(index))),
        }
        waits
    }

    /// Each dial gets a fresh port, so that no datagram meant for an earlier dial can reach it.
    fn dial_socket(&self, local: IpAddr, peer: SocketAddr) -> io::Result<DatagramSocket> {
        let Some(queue) = &self.queue else { return DatagramSocket::dial((local, 0).into(), peer) };
        for _ in 0..PORT_TRIES {
            let random = getrandom::u32().map_err(io::Error::other)?;
            let port = DIAL_PORTS.start() + (random % DIAL_PORTS.len() as u32) as u16;
            if queue.claims(&FlowKey::new((local, port).into(), peer)) {
                match DatagramSocket::dial((local, port).into(), peer) {
                    Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                    outcome => return outcome,
                }
            }
        }
        Err(ErrorKind::AddrInUse.into())
    }
}

impl Backend for UdpBackend {
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool {
        self.now = now;
        let received = self.counters.received;
        if let Some(stack) = &mut self.stack {
            stack.poll(now, signals);
        }
        for _ in 0..limits::UDP_QUEUED_DATAGRAMS {
            let arrival = self.queue.as_ref().and_then(|queue| queue.arrivals().receive());
            let Some(ReceivedDatagram { key, reply_header, bytes }) = arrival else { break };
            self.receive(key, key.peer(), reply_header, &bytes);
            if let Some(queue) = &self.queue {
                queue.recycle(bytes);
            }
        }
        // This fails only if a signal interrupts it, and then there are no events.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        let (mut unread, mut buffer) = (std::mem::take(&mut self.unread), std::mem::take(&mut self.buffer));
        unread.extend(self.events.iter().map(|event| event.token().0));
        unread.sort_unstable();
        unread.dedup();
        unread.retain(|&socket| self.read_socket(socket, &mut buffer));
        (self.unread, self.buffer) = (unread, buffer);
        signals.append(&mut self.signals);
        self.counters.received > received
    }

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId> {
        let any = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = self.dial_socket(local.unwrap_or(any), peer)?;
        let local = socket.address;
        let socket = self.register(socket, Some(self.flows.vacant_key()))?;
        let stream = StreamId(self.insert(FlowKey::new(local, peer), peer, socket));
        self.signals.push(Signal::Connected { stream, local });
        Ok(stream)
    }

    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let flow = &mut self.flows[stream.0];
        sink(&flow.inbox);
        flow.inbox.clear();
        flow.inbox.shrink_to(limits::UDP_HELD_BYTES);
        flow.broken.map_or(ReadStatus::Drained, ReadStatus::Broken)
    }

    /// Takes all of `bytes`, which must be whole packets, or none. Once a datagram has to go through the socket, the
    /// rest follow it there. The socket sends after the rings are flushed, which keeps the order.
    fn write(&mut self, stream: StreamId, mut bytes: &[u8]) -> Result<usize, ErrorKind> {
        let (flow, length) = (&mut self.flows[stream.0], bytes.len());
        if let Some(kind) = flow.broken {
            return Err(kind);
        } else if bytes.is_empty() || !flow.outbox.is_empty() {
            return Ok(0);
        }
        let current_header = flow.reply_header.filter(|&(_, until)| self.now < until);
        if let (Some(queue), Some((reply_header, _))) = (&self.queue, current_header) {
            while let Some(datagram) = first_datagram(bytes)
                && queue.send(&reply_header, &flow.key, self.counters.sent as u16, datagram)
            {
                bytes = &bytes[datagram.len()..];
                flow.sent += datagram.len() as u64;
                self.counters.sent += 1;
            }
        }
        self.schedule_flush(stream.0).outbox.extend_from_slice(bytes);
        Ok(length)
    }

    /// UDP has no ACKs, so this counts the bytes that have been handed to the network.
    fn acknowledged(&mut self, stream: StreamId, _fresh: bool) -> u64 {
        self.flows[stream.0].sent
    }

    fn close(&mut self, stream: StreamId, reset: bool) {
        let flow = self.schedule_flush(stream.0);
        flow.closed = true;
        if reset {
            flow.outbox.clear();
        }
        let key = flow.key;
        self.by_key.remove(&key);
    }

    fn flush(&mut self) {
        if let Some(stack) = &mut self.stack {
            stack.flush();
        }
        let mut needs_flush = std::mem::take(&mut self.needs_flush);
        needs_flush.retain(|&index| self.send(index));
        self.needs_flush = needs_flush;
        // A dial can be closed before its `Connected` is returned, and its stream ID can then be reused.
        let is_gone = |stream: &StreamId| !self.flows.contains(stream.0);
        self.signals.retain(|signal| !matches!(signal, Signal::Connected { stream, .. } if is_gone(stream)));
    }

    fn due(&self) -> Time {
        let has_arrivals = self.queue.as_ref().is_some_and(|queue| !queue.arrivals().is_empty());
        if has_arrivals || !self.signals.is_empty() || !self.unread.is_empty() {
            return self.now;
        }
        let waits = !self.needs_flush.is_empty() || self.queue.as_ref().is_some_and(UdpQueue::has_departures);
        let retry = if waits { self.now + SOCKET_RETRY } else { Time::NEVER };
        self.stack.as_ref().map_or(retry, |stack| stack.due().min(retry))
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let of_stack = self.stack.iter().flat_map(|stack| stack.descriptors());
        of_stack.chain([self.poll.registry().as_fd()]).collect()
    }

    fn counters(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = self.stack.as_ref().map(|stack| stack.counters()).unwrap_or_default();
        counts.extend([
            ("datagrams_received", self.counters.received),
            ("datagrams_sent", self.counters.sent),
            ("datagrams_sent_by_socket", self.counters.sent_by_socket),
            ("datagrams_malformed", self.counters.malformed),
            ("datagrams_dropped", self.counters.dropped),
            ("pairs", self.flows.len() as u64),
        ]);
        counts
    }

    fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    fn carries_datagrams(&self) -> bool {
        true
    }
}
