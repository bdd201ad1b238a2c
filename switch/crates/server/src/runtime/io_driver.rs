//! Joins the engine's connections to the backends' streams, and moves the bytes between them.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use matip_common::time::Time;
use matip_engine::{ConnectionId, EndCause, Engine, HangUp};
use matip_net::{Backend, ReadStatus, Signal, StreamId};
use matip_tls as tls;
use matip_tls::TlsError;

use super::trace::{Direction, Kind, Socket, Tap};
use super::tunnel::Tunnel;

/// The backend and the address that a dial through one listener uses.
#[derive(Clone, Copy)]
pub struct Via {
    pub backend: usize,
    pub local: Option<IpAddr>,
}

/// A listener as one worker has it.
pub struct Door {
    pub backend: usize,
    pub address: SocketAddr,
    pub tls: Option<tls::TlsServer>,
}

pub struct IoDriver {
    /// The first is the one for dials that name no listener.
    pub backends: Vec<Box<dyn Backend>>,
    /// By listener. `None` where this worker has no queue of its interface.
    vias: Vec<Option<Via>>,
    /// Empty unless a listener has TLS.
    doors: Vec<Door>,
    /// By connection. `None` also for a dial that could not even start.
    cords: Vec<Option<Cord>>,
    /// By backend and stream.
    connections: Vec<Vec<Option<ConnectionId>>>,
    /// Connections to read in the next turn, without a new signal.
    unread: Vec<ConnectionId>,
    signals: Vec<Signal>,
    scratch: Vec<ConnectionId>,
    /// What one read has decrypted.
    plain: Vec<u8>,
    /// One for each trace that is under way.
    pub taps: Vec<Tap>,
}

struct Cord {
    backend: usize,
    stream: StreamId,
    /// Whether the stream may hold more to read, and whether it is listed as `unread`.
    readable: bool,
    listed: bool,
    /// Whether the stream took less than it was offered, and has made no progress since.
    full: bool,
    tunnel: Option<Box<Tunnel>>,
    /// Once it is connected. Only a trace reads it, so it is kept out of the way.
    socket: Option<Box<Socket>>,
}

impl Cord {
    /// How many of the engine's bytes the peer's TCP has acknowledged.
    #[inline]
    fn acknowledged(&mut self, backend: &mut dyn Backend, fresh: bool) -> u64 {
        let count = backend.acknowledged(self.stream, fresh);
        self.tunnel.as_mut().map_or(count, |tunnel| tunnel.acknowledged(count))
    }

    #[inline]
    fn write(&mut self, backend: &mut dyn Backend, bytes: &[u8]) -> Result<usize, ErrorKind> {
        match &mut self.tunnel {
            None => backend.write(self.stream, bytes),
            Some(tunnel) => tunnel.write(backend, self.stream, bytes),
        }
    }
}

fn slot<T>(table: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if index >= table.len() {
        table.resize_with(index + 1, || None);
    }
    &mut table[index]
}

impl IoDriver {
    pub fn new(backends: Vec<Box<dyn Backend>>, vias: Vec<Option<Via>>) -> IoDriver {
        let connections = vec![Vec::new(); backends.len()];
        IoDriver {
            backends,
            vias,
            cords: vec![],
            connections,
            unread: vec![],
            signals: vec![],
            doors: vec![],
            plain: vec![],
            taps: vec![],
            scratch: vec![],
        }
    }

    /// Connections that are there already keep the TLS that they have.
    pub fn set_doors(&mut self, doors: Vec<Door>) {
        self.doors = if doors.iter().any(|door| door.tls.is_some()) { doors } else { Vec::new() };
    }

    /// The TLS of the listener that a connection came to. One on that very address goes before one on all.
    fn server(&self, backend: usize, local: SocketAddr) -> Option<&tls::TlsServer> {
        let on_port = |door: &&Door| {
            door.backend == backend
                && door.address.port() == local.port()
                && door.address.is_ipv4() == local.is_ipv4()
        };
        let doors = || self.doors.iter().filter(on_port);
        let exact = doors().find(|door| door.address.ip() == local.ip());
        exact.or_else(|| doors().find(|door| door.address.ip().is_unspecified()))?.tls.as_ref()
    }

    /// Gives the engine all that has arrived. Returns whether there was anything.
    pub fn take_in(&mut self, engine: &mut Engine, now: Time) -> bool {
        let mut busy = !self.unread.is_empty();
        let mut signals = std::mem::take(&mut self.signals);
        std::mem::swap(&mut self.unread, &mut self.scratch);
        for backend in 0..self.backends.len() {
            busy |= self.backends[backend].poll(now, &mut signals);
            engine.prefetch(signals.iter().filter_map(|signal| match signal {
                Signal::Readable(stream) => *self.connections[backend].get(stream.0)?,
                _ => None,
            }));
            for signal in signals.drain(..) {
                self.answer(backend, signal, engine);
            }
        }
        self.signals = signals;
        while let Some(id) = self.scratch.pop() {
            if let Some(cord) = &mut self.cords[id.0] {
                cord.listed = false;
                self.read(id, engine);
            }
        }
        busy
    }

    #[inline]
    fn answer(&mut self, backend: usize, signal: Signal, engine: &mut Engine) {
        let connection = |stream: StreamId| self.connections[backend].get(stream.0).copied().flatten();
        let accept = |engine: &mut Engine, stream, local, peer| match backend {
            // The first backend is the kernel's. The XDP program limits its sources itself.
            0 => engine.accept_socket(local, peer, self.backends[0].takes_spare_descriptor(stream)),
            _ => engine.accept(local, peer),
        };
        match signal {
            Signal::Accepted { stream, local, peer } => match accept(engine, stream, local.ip(), peer) {
                Some(id) => {
                    self.plug(id, backend, stream, engine);
                    self.set_local(id, local);
                    self.secure(id, self.server(backend, local).map(tls::TlsServer::accept), engine);
                }
                None => self.backends[backend].close(stream, true),
            },
            Signal::Connected { stream, local } => {
                if let Some(id) = connection(stream) {
                    self.set_local(id, local);
                    engine.connected(id, local.ip());
                }
            }
            Signal::Readable(stream) => {
                if let Some(id) = connection(stream)
                    && let Some(cord) = &mut self.cords[id.0]
                {
                    cord.readable = true;
                    if !cord.listed {
                        self.read(id, engine);
                    }
                }
            }
            Signal::Progress(stream) => {
                if let Some(id) = connection(stream)
                    && let Some(cord) = &mut self.cords[id.0]
                {
                    let backend = &mut *self.backends[backend];
                    if let Some(tunnel) = &mut cord.tunnel
                        && let Err(kind) = tunnel.flush(backend, stream)
                    {
                        broken(id, cord, kind, engine);
                    }
                    engine.tcp_acknowledged(id, cord.acknowledged(backend, false));
                    if std::mem::take(&mut cord.full) {
                        engine.mark_ready(id);
                    }
                }
            }
        }
    }

    fn plug(&mut self, id: ConnectionId, backend: usize, stream: StreamId, engine: &mut Engine) {
        if self.backends[backend].carries_datagrams() {
            engine.use_datagrams(id, getrandom::u32().unwrap_or_else(|_| fastrand::u32(..)));
        }
        *slot(&mut self.cords, id.0) = Some(Cord {
            backend,
            stream,
            readable: false,
            listed: false,
            full: false,
            tunnel: None,
            socket: None,
        });
        *slot(&mut self.connections[backend], stream.0) = Some(id);
    }

    fn set_local(&mut self, id: ConnectionId, local: SocketAddr) {
        if let Some(cord) = &mut self.cords[id.0] {
            cord.socket =
                Some(Box::new(Socket { local, datagrams: self.backends[cord.backend].carries_datagrams() }));
        }
    }

    /// Puts TLS on a connection that was just plugged, if it is to have any.
    fn secure(
        &mut self,
        id: ConnectionId,
        tls: Option<Result<rustls::Connection, TlsError>>,
        engine: &mut Engine,
    ) {
        match (tls, &mut self.cords[id.0]) {
            (Some(Ok(tls)), Some(cord)) => cord.tunnel = Some(Tunnel::new(tls)),
            (Some(Err(fault)), _) => engine.end_of_input(id, EndCause::Tls(fault)),
            _ => {}
        }
    }

    /// One read a turn, so that a fast sender cannot starve the others. If there is more, the engine lists
    /// the connection as ready, and `put_out` has it read again.
    #[inline]
    fn read(&mut self, id: ConnectionId, engine: &mut Engine) {
        let Some(cord) = self.cords[id.0].as_mut().filter(|_| engine.connection(id).wants_input()) else {
            return;
        };
        let backend = &mut self.backends[cord.backend];
        let read = match &mut cord.tunnel {
            None => backend.read(cord.stream, &mut |bytes| {
                engine.receive(id, bytes);
                trace(&mut self.taps, (id, &cord.socket, engine), Direction::In, Kind::Segment, bytes);
            }),
            Some(tunnel) => {
                let read = tunnel.read(&mut **backend, cord.stream, &mut self.plain);
                if let Some(certificates) = tunnel.introduction() {
                    // A dialled peer always has some, and our open has waited for this.
                    cord.full = false;
                    engine.set_peer_certificates(id, certificates);
                }
                engine.receive(id, &self.plain);
                trace(&mut self.taps, (id, &cord.socket, engine), Direction::In, Kind::Segment, &self.plain);
                self.plain.clear();
                match read {
                    Ok(read) => read,
                    Err(fault) => return engine.end_of_input(id, EndCause::Tls(fault)),
                }
            }
        };
        let (cause, kind) = match read {
            ReadStatus::More => return,
            ReadStatus::Drained => return cord.readable = false,
            ReadStatus::Finished => (EndCause::HungUp, Kind::Finish),
            ReadStatus::Broken(kind) => (EndCause::Broken(kind), Kind::Reset),
        };
        trace(&mut self.taps, (id, &cord.socket, engine), Direction::In, kind, &[]);
        engine.end_of_input(id, cause);
    }

    /// Does all that the engine wants done: dials, writes and hang-ups.
    pub fn put_out(&mut self, engine: &mut Engine) {
        while let Some(dial) = engine.next_dial() {
            let via = dial.via.map_or(Some(Via { backend: 0, local: None }), |listener| self.vias[listener]);
            let via = via.expect("a link's home can dial through its listener");
            match self.backends[via.backend].dial(via.local, dial.peer) {
                Ok(stream) => {
                    self.plug(dial.connection, via.backend, stream, engine);
                    self.secure(
                        dial.connection,
                        engine.tls_partner(dial.connection).map(tls::TlsPeer::connect),
                        engine,
                    );
                }
                Err(error) => {
                    *slot(&mut self.cords, dial.connection.0) = None;
                    engine.end_of_input(dial.connection, EndCause::Broken(error.kind()));
                }
            }
        }
        let mut ready = std::mem::take(&mut self.scratch);
        engine.take_ready(&mut ready);
        for id in ready.drain(..) {
            self.attend(id, engine);
        }
        self.scratch = ready;
        self.backends.iter_mut().for_each(|backend| backend.flush());
    }

    #[inline]
    fn attend(&mut self, id: ConnectionId, engine: &mut Engine) {
        let Some(cord) = &mut self.cords[id.0] else {
            if engine.advance(id).is_some() {
                engine.remove(id);
            }
            return;
        };
        let backend = &mut *self.backends[cord.backend];
        if engine.connection(id).is_ending() {
            engine.tcp_acknowledged(id, cord.acknowledged(backend, true));
        }
        if engine.advance(id).is_none() {
            return;
        }
        let connection = engine.connection(id);
        let output = connection.output();
        if (!output.is_empty() && !cord.full) || (cord.readable && connection.is_pushed_back()) {
            match cord.write(backend, output) {
                Ok(count) => {
                    cord.full = count < output.len();
                    trace(
                        &mut self.taps,
                        (id, &cord.socket, engine),
                        Direction::Out,
                        Kind::Segment,
                        &output[..count],
                    );
                    engine.wrote(id, count);
                }
                Err(kind) => broken(id, cord, kind, engine),
            }
        }
        let connection = engine.connection(id);
        if let Some(hang_up) = connection.hang_up() {
            if hang_up == HangUp::Orderly
                && let Some(tunnel) = &mut cord.tunnel
                && !tunnel.close(backend, cord.stream)
            {
                // Progress or the engine's deadline brings it back here.
                return cord.full = true;
            }
            let kind = if hang_up == HangUp::Reset { Kind::Reset } else { Kind::Finish };
            trace(&mut self.taps, (id, &cord.socket, engine), Direction::Out, kind, &[]);
            backend.close(cord.stream, hang_up == HangUp::Reset);
            self.connections[cord.backend][cord.stream.0] = None;
            self.cords[id.0] = None;
            engine.remove(id);
        } else if cord.readable && connection.wants_input() && !std::mem::replace(&mut cord.listed, true) {
            self.unread.push(id);
        }
    }

    /// Resets every connection, so that another engine can begin.
    pub fn sever(&mut self) {
        for cord in self.cords.drain(..).flatten() {
            self.backends[cord.backend].close(cord.stream, true);
        }
        self.backends.iter_mut().for_each(|backend| backend.flush());
        self.connections.iter_mut().for_each(Vec::clear);
        self.unread.clear();
    }

    /// When a turn is needed even if nothing arrives.
    pub fn due(&self) -> Time {
        let backends = self.backends.iter().map(|backend| backend.due());
        backends.chain((!self.unread.is_empty()).then_some(Time(0))).min().unwrap_or(Time::NEVER)
    }
}

/// Shows the taps what has passed on a connection. Without a trace, it costs one comparison a read or write.
#[inline(always)]
fn trace(
    taps: &mut [Tap],
    (id, socket, engine): (ConnectionId, &Option<Box<Socket>>, &Engine),
    direction: Direction,
    kind: Kind,
    bytes: &[u8],
) {
    for tap in taps {
        if let Some(socket) = socket {
            tap.copy(id, engine.connection(id), socket, direction, kind, bytes);
        }
    }
}

#[cold]
fn broken(id: ConnectionId, cord: &mut Cord, kind: ErrorKind, engine: &mut Engine) {
    (cord.full, cord.readable) = (true, true);
    engine.end_of_output(id, EndCause::Broken(kind));
}
