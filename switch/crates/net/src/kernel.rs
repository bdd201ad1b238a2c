//! The `kernel` backend: TCP sockets under edge-triggered epoll, with one read and one write per stream and turn.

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

use super::{Backend, ReadStatus, Signal, StreamId, TcpStats, sockopt};

/// Tokens from here up are listeners.
const LISTENERS: usize = 1 << 31;
const READ_BYTES: usize = 64 << 10;

/// The kernel does not report ACKs, and asking for them is a system call. So a stream is sampled some time after a
/// write, unless its session has used half its credit. It is then sampled as often as this many bytes can leave.
const SAMPLE_BYTES: u64 = limits::SEND_AHEAD_BYTES as u64 / 2;
/// ACKs come in bursts during slow start, so such a stream is also sampled at least this often in a round trip.
const SAMPLES_PER_ROUND_TRIP: u64 = 16;
const SAMPLE_SOON: Duration = Duration::from_micros(250);
const SAMPLE_LAZILY: Duration = Duration::from_millis(25);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// How often to check that the peer still answers, while a stream's data stays unacknowledged.
const SILENCE_CHECK: Duration = Duration::from_secs(1);
/// This socket option exists from Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;

/// How long to stop accepting after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The number of connections on all workers. It guards no other memory, so it is relaxed.
static SOCKETS: AtomicU64 = AtomicU64::new(0);

/// Counts one socket in [`SOCKETS`] for as long as it lives.
struct SocketCount {
    is_spare: bool,
}

impl SocketCount {
    fn new() -> SocketCount {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let first_spare = limit - limits::SPARE_DESCRIPTORS.min(limit / 4);
        SocketCount { is_spare: SOCKETS.fetch_add(1, Relaxed) >= first_spare }
    }
}

impl Drop for SocketCount {
    fn drop(&mut self) {
        SOCKETS.fetch_sub(1, Relaxed);
    }
}

pub struct KernelBackend {
    poll: Poll,
    events: Events,
    listeners: Vec<TcpListener>,
    accept_at: Time,
    streams: Slab<KernelStream>,
    timers: Timers,
    buffer: Box<[u8]>,
    now: Time,
}

struct KernelStream {
    socket: TcpStream,
    counted: SocketCount,
    phase: StreamPhase,
    /// Whether epoll has reported a hang-up. If so, a short read must be followed by another, which finds the end.
    hung_up: bool,
    wants_room: bool,
    written: u64,
    acknowledged: u64,
    /// The send window and the shortest round trip at the last sample. They are zero while little is in flight.
    window: u64,
    round_trip: Duration,
    /// Since when the peer has had bytes to acknowledge, and has acknowledged none.
    waiting_since: Time,
    next_silence_check: Time,
    /// Whether we have given up on a silent peer, although the kernel would keep trying.
    timed_out: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum StreamPhase {
    Connecting,
    Open,
    /// Closed by us, and drained until this time. A close with unread input is a reset, which loses our last bytes.
    Lingering(Time),
}

/// Opens one listening socket for each worker, and the kernel spreads connections over them. If the address `floats`,
/// this host need not have it yet.
pub fn listen(address: SocketAddr, floats: bool, workers: usize) -> io::Result<Vec<std::net::TcpListener>> {
    let bind = |address: SocketAddr, shared: bool| {
        let socket = socket_for(address)?;
        socket.set_reuse_address(true)?;
        sockopt::bind(&socket, address, floats, shared)?;
        socket.listen(i32::MAX)?;
        io::Result::Ok(std::net::TcpListener::from(socket))
    };
    // The first bind is without SO_REUSEPORT, so that a second switch fails and does not silently share the port.
    let alone = bind(address, false)?;
    if workers == 1 {
        return Ok(vec![alone]);
    }
    let address = alone.local_addr()?;
    drop(alone);
    (0..workers).map(|_| bind(address, true)).collect()
}

/// Creates a socket with the switch's options. Accepted sockets inherit them from their listener.
fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    let probes = (limits::TCP_SILENCE.as_secs() / limits::TCP_KEEP_ALIVE.as_secs() - 1) as u32;
    let keep_alive =
        TcpKeepalive::new().with_time(limits::TCP_KEEP_ALIVE).with_interval(limits::TCP_KEEP_ALIVE);
    socket.set_tcp_keepalive(&keep_alive.with_retries(probes))?;
    // Older kernels refuse this option, and let the interval between zero-window probes grow to two minutes.
    let longest = limits::TCP_KEEP_ALIVE.as_millis() as libc::c_int;
    let _ = sockopt::set(&socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, longest);
    Ok(socket)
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

    fn register(&mut self, mut socket: TcpStream, phase: StreamPhase) -> io::Result<StreamId> {
        let token = Token(self.streams.vacant_key());
        self.poll.registry().register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let stream = KernelStream {
            socket,
            counted: SocketCount::new(),
            phase,
            hung_up: false,
            wants_room: false,
            written: 0,
            acknowledged: 0,
            window: 0,
            round_trip: Duration::ZERO,
            waiting_since: self.now,
            next_silence_check: Time::default(),
            timed_out: false,
        };
        Ok(StreamId(self.streams.insert(stream)))
    }

    /// Accepts a limited number of connections, so that a storm of new ones cannot starve the open ones.
    fn accept(&mut self, signals: &mut Vec<Signal>) {
        self.accept_at = Time::NEVER;
        for index in 0..self.listeners.len() {
            for left in (0..64).rev() {
                match self.listeners[index].accept() {
                    Ok((socket, peer)) => {
                        if let Ok(local) = socket.local_addr()
                            && let Ok(stream) = self.register(socket, StreamPhase::Open)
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
        match stream.phase {
            StreamPhase::Lingering(until) if until <= self.now => return drop(self.streams.remove(key)),
            StreamPhase::Lingering(until) => return self.timers.wake_by(key, until),
            StreamPhase::Connecting => return,
            StreamPhase::Open => {}
        }
        if stream.sample(self.now) {
            signals.push(Signal::Progress(StreamId(key)));
        } else if stream.times_out(self.now) {
            signals.extend([Signal::Readable(StreamId(key)), Signal::Progress(StreamId(key))]);
        }
        if stream.acknowledged < stream.written && !stream.timed_out {
            // The longer an acknowledgement is overdue, the less often the stream is sampled.
            let overdue = self.now - (stream.waiting_since + stream.round_trip);
            let interval = stream.sample_interval().max(overdue / 4).clamp(SAMPLE_SOON, MAX_SAMPLE_INTERVAL);
            self.timers.wake_by(key, self.now + interval);
        }
    }
}

impl KernelStream {
    /// Returns whether more is acknowledged, or the send window is wider, than at the last sample.
    fn sample(&mut self, now: Time) -> bool {
        let (before, window_before) = (self.acknowledged, self.window);
        if before < self.written
            && let Some(outstanding) = unacknowledged(&self.socket)
        {
            self.acknowledged = before.max(self.written.saturating_sub(outstanding));
        }
        if self.acknowledged > before {
            self.waiting_since = now;
        }
        let outstanding = self.written - self.acknowledged;
        (self.window, self.round_trip) = (0, Duration::ZERO);
        if outstanding >= SAMPLE_BYTES
            && let Some(info) = tcp_info(&self.socket)
        {
            // While TCP holds bytes back, it has on the wire all that it can. With pacing, that is less than its window.
            self.window = match info.tcpi_notsent_bytes {
                0 => send_window(&info).max(outstanding),
                unsent => outstanding.saturating_sub(unsent.into()),
            };
            self.round_trip = Duration::from_micros(info.tcpi_min_rtt.into());
        }
        self.acknowledged > before || self.window > window_before
    }

    /// How soon the stream should be sampled, so that its session does not run out of credit.
    #[inline]
    fn sample_interval(&self) -> Duration {
        if self.written - self.acknowledged < SAMPLE_BYTES + self.window / 2 {
            return SAMPLE_LAZILY;
        }
        let samples = (self.window / SAMPLE_BYTES).max(SAMPLES_PER_ROUND_TRIP);
        (self.round_trip / samples as u32).min(SAMPLE_LAZILY)
    }

    /// Checks for a silent peer. Returns true once, when the stream times out.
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
                // A short read means that the socket is empty, which saves the system call that would confirm it.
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

/// Asks for the number of bytes written and not yet acknowledged (`SIOCOUTQ`). The answer stays valid after a reset.
#[expect(unsafe_code)]
fn unacknowledged(socket: &TcpStream) -> Option<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    u64::try_from(count).ok().filter(|_| status == 0)
}

#[expect(unsafe_code)]
fn tcp_info(socket: &TcpStream) -> Option<libc::tcp_info> {
    // SAFETY: the structure is plain integers.
    let (mut info, length): (libc::tcp_info, _) =
        unsafe { sockopt::get_with_length(socket, libc::IPPROTO_TCP, libc::TCP_INFO) }.ok()?;
    if length <= std::mem::offset_of!(libc::tcp_info, tcpi_rcv_wnd) {
        // Before Linux 6.2 the kernel does not say what window it offers, only the most that it would.
        info.tcpi_rcv_wnd = info.tcpi_rcv_ssthresh;
    }
    Some(info)
}

/// The lesser of the congestion window and the peer's window, in bytes.
fn send_window(info: &libc::tcp_info) -> u64 {
    (u64::from(info.tcpi_snd_cwnd) * u64::from(info.tcpi_snd_mss)).min(info.tcpi_snd_wnd.into())
}

/// Whether the peer has stopped answering. The kernel sends no keep-alives while data is unacknowledged, and retries
/// for a quarter of an hour. `TCP_USER_TIMEOUT` would shorten that, but would also disconnect a live peer with a zero
/// window. Such a peer is silent between probes, so silence counts only once a third try follows two unanswered.
fn has_gone_silent(socket: &TcpStream) -> bool {
    tcp_info(socket).is_some_and(|info| {
        let silence = Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into());
        silence >= limits::TCP_SILENCE && info.tcpi_retransmits.max(info.tcpi_probes) > 2
    })
}

impl Backend for KernelBackend {
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool {
        self.now = now;
        if self.streams.is_empty() && self.listeners.is_empty() {
            return false;
        }
        // This fails only if a signal interrupts it, and then there are no events.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        for event in &self.events {
            let Token(key) = event.token();
            let Some(stream) = self.streams.get_mut(key) else {
                self.accept_at = now;
                continue;
            };
            stream.hung_up |= event.is_read_closed() || event.is_error();
            match stream.phase {
                StreamPhase::Lingering(_) => {
                    if stream.drain(&mut self.buffer) {
                        self.streams.remove(key);
                    }
                    continue;
                }
                StreamPhase::Connecting => {
                    if let (Ok(local), Ok(_)) = (stream.socket.local_addr(), stream.socket.peer_addr()) {
                        stream.phase = StreamPhase::Open;
                        signals.push(Signal::Connected { stream: StreamId(key), local });
                    }
                }
                StreamPhase::Open if event.is_writable() && std::mem::take(&mut stream.wants_room) => {
                    signals.push(Signal::Progress(StreamId(key)));
                }
                StreamPhase::Open => {}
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
            _ => self.register(TcpStream::from_std(socket.into()), StreamPhase::Connecting),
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
        if stream.acknowledged == stream.written {
            stream.waiting_since = self.now;
        }
        stream.written += count as u64;
        self.timers.wake_by(id.0, self.now + stream.sample_interval());
        Ok(count)
    }

    fn acknowledged(&mut self, stream: StreamId, fresh: bool) -> u64 {
        let stream = &mut self.streams[stream.0];
        if fresh {
            stream.sample(self.now);
        }
        stream.acknowledged
    }

    fn send_window(&mut self, stream: StreamId) -> usize {
        self.streams[stream.0].window as usize
    }

    fn tcp_stats(&mut self, stream: StreamId) -> Option<TcpStats> {
        let info = tcp_info(&self.streams[stream.0].socket)?;
        Some(TcpStats {
            retransmissions: info.tcpi_total_retrans.into(),
            round_trip: (info.tcpi_rtt > 0).then(|| Duration::from_micros(info.tcpi_rtt.into())),
            send_window: send_window(&info) as usize,
            receive_window: info.tcpi_rcv_wnd as usize,
        })
    }

    fn close(&mut self, id: StreamId, reset: bool) {
        let stream = &mut self.streams[id.0];
        if reset || stream.timed_out {
            // A linger time of zero makes the close a reset. If setting it fails, the close is orderly.
            let _ = SockRef::from(&stream.socket).set_linger(Some(Duration::ZERO));
        } else if stream.socket.shutdown(Shutdown::Write).is_ok() && !stream.drain(&mut self.buffer) {
            stream.phase = StreamPhase::Lingering(self.now + limits::TCP_LINGER);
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
