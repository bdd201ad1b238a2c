//! The backend on ordinary sockets: edge-triggered epoll, one read and one write for a stream a turn.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read as _, Write as _};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use matip_common::limits;
use matip_common::time::{Time, Timers};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rustix::process::{Resource, getrlimit};
use slab::Slab;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::{Backend, ReadStatus, Signal, StreamId};

/// Tokens from here up are listeners.
const LISTENERS: usize = 1 << 31;
const READ_BYTES: usize = 64 << 10;

/// The kernel does not announce acknowledgements, and asking is a system call. So a stream is asked once
/// much is outstanding, and otherwise a while after a write.
const SAMPLE_BYTES: u64 = limits::IN_FLIGHT_BYTES as u64 / 2;
const SAMPLE_SOON: Duration = Duration::from_micros(250);
const SAMPLE_LAZILY: Duration = Duration::from_millis(25);
const SAMPLE_AT_LEAST: Duration = Duration::from_millis(100);

/// How often a stream whose data stays unacknowledged is asked whether its peer still answers.
const SILENCE_CHECK: Duration = Duration::from_secs(1);
/// Linux 6.15 and later.
const TCP_RTO_MAX_MS: libc::c_int = 44;

/// The pause after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The sockets of all workers. The count guards no other memory, so it is relaxed.
static SOCKETS: AtomicU64 = AtomicU64::new(0);

/// A socket's place in that count.
struct Counted {
    is_spare: bool,
}

impl Counted {
    fn new() -> Counted {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Counted {
            is_spare: SOCKETS.fetch_add(1, Relaxed) >= limit - limits::SPARE_DESCRIPTORS.min(limit / 4),
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        SOCKETS.fetch_sub(1, Relaxed);
    }
}

pub struct KernelBackend {
    poll: Poll,
    events: Events,
    listeners: Vec<TcpListener>,
    accept_at: Time,
    streams: Slab<Stream>,
    timers: Timers,
    buffer: Box<[u8]>,
    now: Time,
}

struct Stream {
    socket: TcpStream,
    counted: Counted,
    stage: Stage,
    /// Whether epoll has reported a hang-up, so that a short read does not mean that all has been read.
    hung_up: bool,
    wants_room: bool,
    written: u64,
    acknowledged: u64,
    /// How long to wait before sampling again while the peer makes no progress.
    patience: Duration,
    next_silence_check: Time,
    /// Whether the peer has been given up, although the kernel would go on trying.
    timed_out: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Connecting,
    Open,
    /// Closing a socket with unread input resets it and loses our last bytes, so it is drained until then.
    Lingering(Time),
}

/// One listening socket for each worker, among which the kernel spreads the connections. An address that
/// `floats` need not be this host's at present.
pub fn listen(
    mut address: SocketAddr,
    floats: bool,
    workers: usize,
) -> io::Result<Vec<std::net::TcpListener>> {
    let bind = |address: SocketAddr, shared: bool| {
        let socket = socket_for(address)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(shared)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        if floats {
            super::bind_freely(&socket, address)?;
        }
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        io::Result::Ok(std::net::TcpListener::from(socket))
    };
    // Binding alone first keeps a second switch from quietly joining the first one's port.
    let alone = bind(address, false)?;
    if workers == 1 {
        return Ok(vec![alone]);
    }
    address = alone.local_addr()?;
    drop(alone);
    (0..workers).map(|_| bind(address, true)).collect()
}

/// Accepted sockets inherit these options.
fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    let probes = (limits::TCP_SILENCE.as_secs() / limits::TCP_KEEP_ALIVE.as_secs() - 1) as u32;
    let keep_alive =
        TcpKeepalive::new().with_time(limits::TCP_KEEP_ALIVE).with_interval(limits::TCP_KEEP_ALIVE);
    socket.set_tcp_keepalive(&keep_alive.with_retries(probes))?;
    // Older kernels refuse, and let the pauses between probes of a shut window grow to two minutes.
    let _ = cap_retransmission_timeout(&socket, limits::TCP_KEEP_ALIVE);
    Ok(socket)
}

#[expect(unsafe_code)]
fn cap_retransmission_timeout(socket: &Socket, most: Duration) -> io::Result<()> {
    let (socket, value) = (socket.as_raw_fd(), most.as_millis() as libc::c_int);
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes of `value`.
    match unsafe {
        libc::setsockopt(socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, (&raw const value).cast(), length)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl KernelBackend {
    pub fn new(listeners: Vec<std::net::TcpListener>) -> io::Result<KernelBackend> {
        let poll = Poll::new()?;
        let mut listeners: Vec<_> = listeners.into_iter().map(TcpListener::from_std).collect();
        for (index, listener) in listeners.iter_mut().enumerate() {
            poll.registry().register(listener, Token(LISTENERS + index), Interest::READABLE)?;
        }
        Ok(KernelBackend {
            poll,
            events: Events::with_capacity(256),
            listeners,
            accept_at: Time::NEVER,
            streams: Slab::new(),
            timers: Timers::default(),
            buffer: vec![0; READ_BYTES].into(),
            now: Time::default(),
        })
    }

    fn adopt(&mut self, mut socket: TcpStream, stage: Stage) -> io::Result<StreamId> {
        let token = Token(self.streams.vacant_key());
        self.poll.registry().register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let (hung_up, wants_room, written, acknowledged, next_silence_check, timed_out) = Default::default();
        let stream = Stream {
            socket,
            counted: Counted::new(),
            stage,
            hung_up,
            wants_room,
            written,
            acknowledged,
            patience: SAMPLE_SOON,
            next_silence_check,
            timed_out,
        };
        Ok(StreamId(self.streams.insert(stream)))
    }

    /// Takes a limited number, so that a storm of connections cannot starve the open ones.
    fn accept(&mut self, signals: &mut Vec<Signal>) {
        self.accept_at = Time::NEVER;
        for index in 0..self.listeners.len() {
            for left in (0..64).rev() {
                match self.listeners[index].accept() {
                    Ok((socket, peer)) => {
                        if let Ok(local) = socket.local_addr()
                            && let Ok(stream) = self.adopt(socket, Stage::Open)
                        {
                            signals.push(Signal::Accepted { stream, local, peer });
                        }
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(_) => {
                        self.accept_at = self.accept_at.min(self.now + ACCEPT_PAUSE);
                        break;
                    }
                }
                if left == 0 {
                    self.accept_at = self.now;
                }
            }
        }
    }

    fn on_timer(&mut self, key: usize, signals: &mut Vec<Signal>) {
        let Some(stream) = self.streams.get_mut(key) else { return };
        match stream.stage {
            Stage::Lingering(until) if until <= self.now => drop(self.streams.remove(key)),
            Stage::Lingering(until) => self.timers.wake_by(key, until),
            Stage::Connecting => {}
            Stage::Open => {
                if stream.sample() {
                    signals.push(Signal::Progress(StreamId(key)));
                } else if stream.times_out(self.now) {
                    signals.extend([Signal::Readable(StreamId(key)), Signal::Progress(StreamId(key))]);
                }
                if stream.acknowledged < stream.written && !stream.timed_out {
                    let urgent = stream.written - stream.acknowledged >= SAMPLE_BYTES;
                    let least = if urgent { SAMPLE_SOON } else { SAMPLE_LAZILY };
                    stream.patience = (stream.patience + stream.patience / 4).clamp(least, SAMPLE_AT_LEAST);
                    self.timers.wake_by(key, self.now + stream.patience);
                }
            }
        }
    }
}

impl Stream {
    /// Returns whether more is acknowledged than at the last sample.
    fn sample(&mut self) -> bool {
        let before = self.acknowledged;
        if before < self.written
            && let Some(outstanding) = unacknowledged(&self.socket)
        {
            self.acknowledged = before.max(self.written.saturating_sub(outstanding));
        }
        if self.acknowledged > before {
            self.patience = Duration::ZERO;
        }
        self.acknowledged > before
    }

    /// Returns whether it has just timed out.
    fn times_out(&mut self, now: Time) -> bool {
        if self.timed_out || self.acknowledged == self.written || now < self.next_silence_check {
            return false;
        }
        self.next_silence_check = now + SILENCE_CHECK;
        self.timed_out = has_gone_silent(&self.socket);
        self.hung_up |= self.timed_out;
        self.timed_out
    }

    fn read(&mut self, buffer: &mut [u8], sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        match self.socket.read(buffer) {
            Ok(0) => ReadStatus::Finished,
            Ok(count) => {
                sink(&buffer[..count]);
                // A short read has emptied the socket, which saves the call that would say so.
                if count == buffer.len() || self.hung_up { ReadStatus::More } else { ReadStatus::Drained }
            }
            Err(_) if self.timed_out => ReadStatus::Broken(ErrorKind::TimedOut),
            Err(error) if error.kind() == ErrorKind::WouldBlock => ReadStatus::Drained,
            Err(error) => ReadStatus::Broken(error.kind()),
        }
    }

    /// Discards input. Returns whether the peer has closed too.
    fn drain(&mut self, buffer: &mut [u8]) -> bool {
        let last = (0..16).map(|_| self.read(buffer, &mut |_| {})).find(|read| *read != ReadStatus::More);
        matches!(last, Some(ReadStatus::Finished | ReadStatus::Broken(_)))
    }
}

/// `SIOCOUTQ`: the bytes written and not yet acknowledged. It stays true after a reset.
#[expect(unsafe_code)]
fn unacknowledged(socket: &TcpStream) -> Option<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    u64::try_from(count).ok().filter(|_| status == 0)
}

/// Keep-alive pauses while data is unacknowledged, and the kernel then tries for a quarter of an hour. Its own limit,
/// `TCP_USER_TIMEOUT`, would also cut a peer that answers every probe with a shut window. Such a peer can be silent
/// for as long as it is not asked, so silence counts only once two tries have gone unanswered and a third is out.
#[expect(unsafe_code)]
fn has_gone_silent(socket: &TcpStream) -> bool {
    // SAFETY: the structure is plain integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let (socket, mut length) = (socket.as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to `info`. If it fails, the zeros tell of no silence.
    unsafe {
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &raw mut length)
    };
    let silence = Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into());
    silence >= limits::TCP_SILENCE && info.tcpi_retransmits.max(info.tcpi_probes) > 2
}

impl Backend for KernelBackend {
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool {
        self.now = now;
        if self.streams.is_empty() && self.listeners.is_empty() {
            return false;
        }
        // Only a signal can make this fail, and then there are no events.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        for event in &self.events {
            let Token(key) = event.token();
            let Some(stream) = self.streams.get_mut(key) else {
                self.accept_at = now;
                continue;
            };
            stream.hung_up |= event.is_read_closed() || event.is_error();
            match (stream.stage, StreamId(key)) {
                (Stage::Lingering(_), _) => {
                    if stream.drain(&mut self.buffer) {
                        self.streams.remove(key);
                    }
                    continue;
                }
                (Stage::Connecting, id) => {
                    if let (Ok(local), Ok(_)) = (stream.socket.local_addr(), stream.socket.peer_addr()) {
                        stream.stage = Stage::Open;
                        signals.push(Signal::Connected { stream: id, local });
                    }
                }
                (Stage::Open, id) => {
                    if event.is_writable() && std::mem::take(&mut stream.wants_room) {
                        signals.push(Signal::Progress(id));
                    }
                }
            }
            if event.is_readable() || stream.hung_up {
                signals.push(Signal::Readable(StreamId(key)));
            }
        }
        if self.accept_at <= now {
            self.accept(signals);
        }
        while let Some(key) = self.timers.pop_due(now) {
            self.on_timer(key, signals);
        }
        !self.events.is_empty()
    }

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId> {
        let socket = socket_for(peer)?;
        if let Some(local) = local.filter(|local| !local.is_unspecified()) {
            socket.bind(&SocketAddr::new(local, 0).into())?;
        }
        match socket.connect(&peer.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => self.adopt(TcpStream::from_std(socket.into()), Stage::Connecting),
        }
    }

    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        self.streams[stream.0].read(&mut self.buffer, sink)
    }

    fn write(&mut self, id: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let stream = &mut self.streams[id.0];
        if stream.timed_out {
            return Err(ErrorKind::TimedOut);
        }
        let count = match stream.socket.write(bytes) {
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) => return Err(error.kind()),
        };
        stream.wants_room = count < bytes.len();
        stream.written += count as u64;
        let urgent = stream.written - stream.acknowledged >= SAMPLE_BYTES;
        self.timers.wake_by(id.0, if urgent { self.now } else { self.now + SAMPLE_LAZILY });
        Ok(count)
    }

    fn acknowledged(&mut self, stream: StreamId, fresh: bool) -> u64 {
        let stream = &mut self.streams[stream.0];
        if fresh {
            stream.sample();
        }
        stream.acknowledged
    }

    fn close(&mut self, id: StreamId, reset: bool) {
        let stream = &mut self.streams[id.0];
        if reset || stream.timed_out {
            // If this fails, the close is orderly after all.
            let _ = SockRef::from(&stream.socket).set_linger(Some(Duration::ZERO));
        } else if stream.socket.shutdown(Shutdown::Write).is_ok() && !stream.drain(&mut self.buffer) {
            stream.stage = Stage::Lingering(self.now + limits::TCP_LINGER);
            return self.timers.wake_by(id.0, self.now + limits::TCP_LINGER);
        }
        self.streams.remove(id.0);
    }

    fn flush(&mut self) {}

    fn takes_spare_descriptor(&self, stream: StreamId) -> bool {
        self.streams[stream.0].counted.is_spare
    }

    fn due(&self) -> Time {
        self.timers.next().min(self.accept_at)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.poll.registry().as_fd()]
    }

    fn counters(&self) -> BTreeMap<&'static str, u64> {
        BTreeMap::new()
    }

    fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }
}
