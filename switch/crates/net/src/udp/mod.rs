//! The backend for UDP: each pair of addresses and ports is a stream of whole MATIP packets, some of which may be
//! missing, doubled or out of order. The engine makes up for that.
//!
//! It always has kernel sockets. On an `xdp` interface it also has a [`Lane`] to the rings, and the sockets carry
//! only what those cannot.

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
use super::xdp::udp_queue::{Arrival, UdpQueue};
use super::{Backend, ReadStatus, Signal, StreamId};

/// Datagrams taken from one socket in one turn.
const BATCH: usize = 256;
/// How soon what a full socket did not take is offered again.
const SOCKET_RETRY: Duration = Duration::from_micros(500);
/// How long the way that a frame came is trusted as the way back. After that the kernel finds it.
const WAY_BACK: Duration = Duration::from_secs(5);
/// Ports tried for a dial through the rings.
const PORT_TRIES: usize = 1024;

pub struct UdpBackend {
    poll: Poll,
    events: Events,
    /// The listeners come first, and stay. Each dial has one of its own.
    sockets: Slab<Outlet>,
    listeners: usize,
    /// The sockets that may have more to read.
    unread: Vec<usize>,
    lane: Option<UdpQueue>,
    /// The stack behind the lane, where nobody else gives it its turns.
    stack: Option<Box<dyn Backend>>,
    pairs: Slab<Pair>,
    by_key: HashMap<FlowKey, usize>,
    /// The pairs that were written to or closed, until that is carried out.
    busy: Vec<usize>,
    /// For the next poll.
    signals: Vec<Signal>,
    buffer: Box<[u8]>,
    now: Time,
    tally: Tally,
}

struct Outlet {
    socket: DatagramSocket,
    /// The pair that it was dialled for.
    dialled: Option<usize>,
}

struct Pair {
    key: FlowKey,
    /// Unlike the key, this has the scope of a link-local address.
    peer: SocketAddr,
    socket: usize,
    /// The way back through the rings, and until when it holds.
    link: Option<(EthernetHeader, Time)>,
    inbox: Vec<u8>,
    /// Packets that wait for the socket.
    outbox: Vec<u8>,
    sent: u64,
    broken: Option<ErrorKind>,
    busy: bool,
    closed: bool,
}

#[derive(Default)]
struct Tally {
    received: u64,
    sent: u64,
    sent_by_socket: u64,
    malformed: u64,
    dropped: u64,
}

impl UdpBackend {
    pub fn new(listeners: Vec<DatagramSocket>, lane: Option<UdpQueue>) -> io::Result<UdpBackend> {
        let mut udp = UdpBackend {
            poll: Poll::new()?,
            events: Events::with_capacity(256),
            sockets: Slab::new(),
            listeners: listeners.len(),
            unread: Vec::new(),
            lane,
            stack: None,
            pairs: Slab::new(),
            by_key: HashMap::default(),
            busy: Vec::new(),
            signals: Vec::new(),
            buffer: vec![0; 1 << 16].into(),
            now: Time::default(),
            tally: Tally::default(),
        };
        listeners.into_iter().try_for_each(|socket| udp.adopt(socket, None).map(drop))?;
        Ok(udp)
    }

    /// Makes one backend of this and the stack behind its lane, for an interface that carries no TCP.
    pub fn with_stack(self, stack: Box<dyn Backend>) -> UdpBackend {
        UdpBackend { stack: Some(stack), ..self }
    }

    fn adopt(&mut self, socket: DatagramSocket, dialled: Option<usize>) -> io::Result<usize> {
        let token = Token(self.sockets.vacant_key());
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)?;
        Ok(self.sockets.insert(Outlet { socket, dialled }))
    }

    fn insert(&mut self, key: FlowKey, peer: SocketAddr, socket: usize) -> usize {
        let (link, inbox, outbox, sent, broken, busy, closed) = Default::default();
        let index =
            self.pairs.insert(Pair { key, peer, socket, link, inbox, outbox, sent, broken, busy, closed });
        self.by_key.insert(key, index);
        index
    }

    /// Returns whether the socket may hold more.
    fn read_socket(&mut self, index: usize, buffer: &mut [u8]) -> bool {
        for _ in 0..BATCH {
            let Some(Outlet { socket, dialled }) = self.sockets.get(index) else { return false };
            match (socket.receive(buffer), *dialled) {
                (Ok((length, local, peer)), _) => {
                    let (key, bytes) = (FlowKey::new(local, peer), &buffer[..length]);
                    match self.lane.as_ref().filter(|lane| !lane.claims(&key)) {
                        Some(lane) => self.tally.dropped += u64::from(!lane.forward(key, None, bytes)),
                        None => self.take(key, peer, None, bytes),
                    }
                }
                (Err(error), Some(pair)) if error.kind() != ErrorKind::WouldBlock => {
                    self.fail(pair, error.kind())
                }
                (Err(_), _) => return false,
            }
        }
        true
    }

    fn take(&mut self, key: FlowKey, peer: SocketAddr, link: Option<EthernetHeader>, datagram: &[u8]) {
        self.tally.received += 1;
        if !is_whole(datagram) {
            return self.tally.malformed += 1;
        }
        let Some(index) = self.by_key.get(&key).copied().or_else(|| self.accept(key, peer)) else {
            return self.tally.dropped += 1;
        };
        let pair = &mut self.pairs[index];
        if pair.inbox.len() + datagram.len() > limits::UDP_UNREAD_BYTES {
            return self.tally.dropped += 1;
        }
        if pair.inbox.is_empty() {
            self.signals.push(Signal::Readable(StreamId(index)));
        }
        pair.inbox.extend_from_slice(datagram);
        pair.link = link.map(|link| (link, self.now + WAY_BACK)).or(pair.link);
    }

    #[cold]
    fn accept(&mut self, key: FlowKey, peer: SocketAddr) -> Option<usize> {
        let local = key.local();
        let is_host = |ip: IpAddr| !(ip.is_multicast() || ip.is_unspecified() || ip == Ipv4Addr::BROADCAST);
        let listens = |&socket: &usize| {
            let at = self.sockets[socket].socket.address;
            at.port() == local.port()
                && (at.ip() == local.ip() || (at.ip().is_unspecified() && at.is_ipv4() == local.is_ipv4()))
        };
        let can_answer = is_host(local.ip()) && is_host(peer.ip()) && peer.port() != 0;
        let socket = (0..self.listeners).find(listens).filter(|_| can_answer)?;
        let index = self.insert(key, peer, socket);
        self.signals.push(Signal::Accepted { stream: StreamId(index), local, peer });
        Some(index)
    }

    fn fail(&mut self, index: usize, kind: ErrorKind) {
        self.pairs[index].broken = Some(kind);
        self.signals.push(Signal::Readable(StreamId(index)));
    }

    fn touch(&mut self, index: usize) -> &mut Pair {
        let pair = &mut self.pairs[index];
        if !std::mem::replace(&mut pair.busy, true) {
            self.busy.push(index);
        }
        pair
    }

    /// Sends what waits for the socket. Returns whether some still does.
    fn send(&mut self, index: usize) -> bool {
        let pair = &mut self.pairs[index];
        let (socket, mut sent, mut failure) = (&self.sockets[pair.socket].socket, 0, None);
        while let Some(datagram) = first_datagram(&pair.outbox[sent..]) {
            if let Err(error) = socket.send(datagram, pair.key.local().ip(), pair.peer) {
                let is_full =
                    error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::ENOBUFS);
                failure = (!is_full).then(|| error.kind());
                break;
            }
            sent += datagram.len();
            self.tally.sent += 1;
            self.tally.sent_by_socket += 1;
        }
        pair.outbox.drain(..sent);
        pair.sent += sent as u64;
        pair.busy = !pair.outbox.is_empty() && failure.is_none();
        if pair.closed {
            let socket = self.pairs.remove(index).socket;
            if socket >= self.listeners {
                self.sockets.remove(socket);
            }
            return false;
        }
        let waits = pair.busy;
        match failure {
            Some(kind) => self.fail(index, kind),
            None if waits && sent == 0 => {}
            None => self.signals.push(Signal::Progress(StreamId(index))),
        }
        waits
    }

    /// Each dial has a fresh port, so nothing meant for an earlier one can reach it.
    fn dial_socket(&self, local: IpAddr, peer: SocketAddr) -> io::Result<DatagramSocket> {
        let Some(lane) = &self.lane else { return DatagramSocket::dial((local, 0).into(), peer) };
        for _ in 0..PORT_TRIES {
            let port = DIAL_PORTS.start()
                + (getrandom::u32().map_err(io::Error::other)? % DIAL_PORTS.len() as u32) as u16;
            if lane.claims(&FlowKey::new((local, port).into(), peer)) {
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
        let received = self.tally.received;
        if let Some(stack) = &mut self.stack {
            stack.poll(now, signals);
        }
        for _ in 0..limits::UDP_QUEUED_DATAGRAMS {
            let arrival = self.lane.as_ref().and_then(|lane| lane.arrivals().receive());
            let Some(Arrival { key, link, bytes }) = arrival else { break };
            self.take(key, key.peer(), link, &bytes);
            if let Some(lane) = &self.lane {
                lane.recycle(bytes);
            }
        }
        // Only a signal can make this fail, and then there are no events.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        let (mut unread, mut buffer) = (std::mem::take(&mut self.unread), std::mem::take(&mut self.buffer));
        unread.extend(self.events.iter().map(|event| event.token().0));
        unread.sort_unstable();
        unread.dedup();
        unread.retain(|&socket| self.read_socket(socket, &mut buffer));
        (self.unread, self.buffer) = (unread, buffer);
        signals.append(&mut self.signals);
        self.tally.received > received
    }

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId> {
        let any = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = self.dial_socket(local.unwrap_or(any), peer)?;
        let local = socket.address;
        let socket = self.adopt(socket, Some(self.pairs.vacant_key()))?;
        let stream = StreamId(self.insert(FlowKey::new(local, peer), peer, socket));
        self.signals.push(Signal::Connected { stream, local });
        Ok(stream)
    }

    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let pair = &mut self.pairs[stream.0];
        sink(&pair.inbox);
        pair.inbox.clear();
        pair.inbox.shrink_to(limits::UDP_HELD_BYTES);
        pair.broken.map_or(ReadStatus::Drained, ReadStatus::Broken)
    }

    /// Takes all of `bytes`, which must be whole packets, or nothing. Whatever follows a datagram for the socket
    /// goes that way too, after the rings' flush, which keeps the order.
    fn write(&mut self, stream: StreamId, mut bytes: &[u8]) -> Result<usize, ErrorKind> {
        let (pair, length) = (&mut self.pairs[stream.0], bytes.len());
        if let Some(kind) = pair.broken {
            return Err(kind);
        } else if bytes.is_empty() || !pair.outbox.is_empty() {
            return Ok(0);
        }
        if let Some((lane, (link, _))) =
            self.lane.as_ref().zip(pair.link.filter(|&(_, until)| self.now < until))
        {
            while let Some(datagram) = first_datagram(bytes)
                && lane.send(&link, &pair.key, self.tally.sent as u16, datagram)
            {
                bytes = &bytes[datagram.len()..];
                pair.sent += datagram.len() as u64;
                self.tally.sent += 1;
            }
        }
        self.touch(stream.0).outbox.extend_from_slice(bytes);
        Ok(length)
    }

    /// Nothing acknowledges a datagram, so this is what has been handed to the network.
    fn acknowledged(&mut self, stream: StreamId, _fresh: bool) -> u64 {
        self.pairs[stream.0].sent
    }

    fn close(&mut self, stream: StreamId, reset: bool) {
        let pair = self.touch(stream.0);
        pair.closed = true;
        if reset {
            pair.outbox.clear();
        }
        let key = pair.key;
        self.by_key.remove(&key);
    }

    fn flush(&mut self) {
        if let Some(stack) = &mut self.stack {
            stack.flush();
        }
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&index| self.send(index));
        self.busy = busy;
        // A dial can be given up before it is announced, and its number be used again.
        self.signals.retain(|signal| match signal {
            Signal::Connected { stream, .. } => self.pairs.contains(stream.0),
            _ => true,
        });
    }

    fn due(&self) -> Time {
        let has_mail = self.lane.as_ref().is_some_and(|lane| !lane.arrivals().is_empty());
        if has_mail || !self.signals.is_empty() || !self.unread.is_empty() {
            return self.now;
        }
        let waits = !self.busy.is_empty() || self.lane.as_ref().is_some_and(UdpQueue::has_departures);
        let retry = if waits { self.now + SOCKET_RETRY } else { Time::NEVER };
        self.stack.as_ref().map_or(retry, |stack| stack.due().min(retry))
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.stack
            .iter()
            .flat_map(|stack| stack.descriptors())
            .chain([self.poll.registry().as_fd()])
            .collect()
    }

    fn counters(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = self.stack.as_ref().map(|stack| stack.counters()).unwrap_or_default();
        counts.extend([
            ("datagrams_received", self.tally.received),
            ("datagrams_sent", self.tally.sent),
            ("datagrams_sent_by_socket", self.tally.sent_by_socket),
            ("datagrams_malformed", self.tally.malformed),
            ("datagrams_dropped", self.tally.dropped),
            ("pairs", self.pairs.len() as u64),
        ]);
        counts
    }

    fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    fn carries_datagrams(&self) -> bool {
        true
    }
}
