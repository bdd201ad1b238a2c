//! TCP connections between the workers and the peers, with delay, small buffers and breaks.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use matip_common::{limits, time::Time};
use matip_net::{Backend, ReadStatus, Signal, StreamId};

use crate::context::{self, Occurrence::*, RngExt, count, count_if, now};
use crate::message;

/// The switch's address is lower than any peer's, so the switch gives way when opens cross.
const SWITCH: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 351);
const FIRST_PEER: u8 = 10;
/// The widest send window that a connection reports.
pub const MAX_SEND_WINDOW: usize = 48 << 10;

pub fn peer_address(link: usize) -> SocketAddr {
    (Ipv4Addr::new(192, 0, 2, FIRST_PEER + link as u8), 351).into()
}

pub enum Segment {
    /// Some bytes, and the time at which they were written.
    Bytes(Vec<u8>, Time),
    Finish,
    Reset,
}

/// One direction of a connection: what is on its way, and when each piece arrives.
#[derive(Default)]
struct Pipe {
    segments: VecDeque<(Time, Segment)>,
    shut: bool,
}

impl Pipe {
    fn push(&mut self, arrives: Time, segment: Segment) {
        if !self.shut {
            self.shut = !matches!(segment, Segment::Bytes(..));
            self.segments.push_back((arrives, segment));
        }
    }

    fn due(&self) -> Time {
        self.segments.front().map_or(Time::NEVER, |(arrives, _)| *arrives)
    }

    fn breaks(&self) -> Time {
        if let Some((at, Segment::Reset)) = self.segments.back() { *at } else { Time::NEVER }
    }

    /// Breaks the pipe at a random byte after the first `kept` segments. The reader gets a reset at `noticed`.
    fn cut(&mut self, kept: usize, noticed: Time, rng: &mut Rng) {
        let mut lost = self.segments.split_off(rng.usize(kept..=self.segments.len()));
        if let Some((arrives, Segment::Bytes(mut bytes, written))) = lost.pop_front() {
            count(BytesLostInFlight);
            bytes.truncate(rng.usize(..bytes.len()));
            self.segments.extend((!bytes.is_empty()).then_some((arrives, Segment::Bytes(bytes, written))));
        }
        self.segments.push_back((noticed, Segment::Reset));
        self.shut = true;
    }
}

#[derive(Default)]
struct Connection {
    link: usize,
    to_peer: Pipe,
    to_switch: Pipe,
    /// The signal that announces the connection, until the worker has polled it.
    first_signal: Option<Signal>,
    established: bool,
    /// Whether the worker has been told that there is something to read.
    readable: bool,
    /// Whether a write was cut short, so that the worker is owed a progress signal even if the connection breaks.
    wants_room: bool,
    buffer_bytes: usize,
    written: u64,
    /// How many bytes the peer's TCP has taken, when the worker learns that, and how many it knows of so far.
    taken: u64,
    taken_known: Option<Time>,
    acknowledged: u64,
    last_acknowledgement: Vec<u8>,
}

#[derive(Default)]
pub struct Network {
    rng: Rng,
    connections: Vec<Connection>,
    /// The connections that each worker holds. Empty while the switch is down.
    streams: Vec<Vec<usize>>,
    last_worker: BTreeMap<usize, usize>,
    /// Dials that the peer has yet to answer.
    dials: Vec<usize>,
    pub fault_free: bool,
    /// Set for the planted bug `OldAcknowledgement`.
    pub replays_acknowledgements: bool,
}

/// The calls of the scheduler and the peers. The workers use [`VirtualBackend`].
impl Network {
    pub fn new(rng: Rng) -> Network {
        Network { rng, ..Network::default() }
    }

    pub fn switch_starts(&mut self, workers: usize) {
        self.streams = vec![Vec::new(); workers];
    }

    pub fn switch_dies(&mut self) {
        for id in std::mem::take(&mut self.streams).concat() {
            let reset = !self.fault_free && self.rng.bool();
            self.close_at_switch(id, reset);
        }
    }

    fn arrival(&mut self) -> Time {
        let most = if self.fault_free || !self.rng.one_in(20) { 1 } else { self.rng.pick(&[10, 10, 150]) };
        self.rng.within(most)
    }

    fn add(&mut self, link: usize, worker: usize) -> usize {
        let buffer_bytes = self.rng.pick(&[100, 1500, 8000, 1 << 20]);
        self.streams[worker].push(self.connections.len());
        self.connections.push(Connection { link, buffer_bytes, ..Connection::default() });
        self.connections.len() - 1
    }

    /// Opens a connection from a peer. It lands on a random worker, as it would by a NIC's hash.
    pub fn connect(&mut self, link: usize) -> Option<usize> {
        let worker = self.rng.choice(0..self.streams.len())?;
        if self.last_worker.insert(link, worker).is_some_and(|last| last != worker) {
            count(ReconnectedOnAnotherWorker);
        }
        let id = self.add(link, worker);
        self.establish(
            id,
            Signal::Accepted { stream: StreamId(id), local: SWITCH, peer: peer_address(link) },
        );
        Some(id)
    }

    fn establish(&mut self, id: usize, first_signal: Signal) {
        (self.connections[id].first_signal, self.connections[id].established) = (Some(first_signal), true);
    }

    pub fn is_dialled(&self, link: usize) -> bool {
        self.dials.iter().any(|&id| self.connections[id].link == link)
    }

    /// Accepts or refuses the switch's oldest dial to a link, and returns the connection if it is accepted.
    pub fn answer_dial(&mut self, link: usize, accept: bool) -> Option<usize> {
        let id = self.dials.remove(self.dials.iter().position(|&id| self.connections[id].link == link)?);
        if accept {
            self.establish(id, Signal::Connected { stream: StreamId(id), local: SWITCH });
        } else {
            self.send(id, Segment::Reset);
        }
        accept.then_some(id)
    }

    pub fn send(&mut self, id: usize, segment: Segment) {
        let arrives = self.arrival();
        self.connections[id].to_switch.push(arrives, segment);
    }

    pub fn next_arrival(&self, id: usize) -> Time {
        self.connections[id].to_peer.due()
    }

    /// Takes the next segment that has reached the peer. Its TCP acknowledges only what was taken this way.
    pub fn receive(&mut self, id: usize) -> Option<Segment> {
        let (_, segment) = self.connections[id].to_peer.segments.pop_front_if(|(at, _)| *at <= now())?;
        if let Segment::Bytes(bytes, _) = &segment {
            let known = self.arrival();
            self.connections[id].taken += bytes.len() as u64;
            self.connections[id].taken_known.get_or_insert(known);
        }
        Some(segment)
    }

    /// The peer forgets the connection, and the switch learns of it within so many milliseconds.
    pub fn abandon(&mut self, id: usize, milliseconds: u64) {
        let (noticed, connection) = (self.rng.within(milliseconds), &mut self.connections[id]);
        // What has already reached the switch's TCP is kept, whether or not the switch has read it.
        let arrived = connection.to_switch.segments.iter().take_while(|(at, _)| *at <= now()).count();
        connection.to_switch.cut(arrived, noticed, &mut self.rng);
        connection.taken_known.take_if(|_| self.rng.bool());
    }

    fn held(&self, link: usize) -> impl Iterator<Item = &Connection> {
        let held = self.streams.iter().flatten().map(|&id| &self.connections[id]);
        held.filter(move |connection| connection.link == link && connection.established)
    }

    /// How many connections of a link the switch holds.
    pub fn connections_of(&self, link: usize) -> usize {
        self.held(link).count()
    }

    /// Whether the switch has read all that the link's peer has sent.
    pub fn is_read(&self, link: usize) -> bool {
        self.held(link).all(|connection| connection.to_switch.segments.is_empty())
    }

    fn close_at_switch(&mut self, id: usize, reset: bool) {
        trace!("net: the switch closes connection {id}, reset: {reset}");
        self.dials.retain(|&other| other != id);
        let (arrives, pipe) = (self.arrival(), &mut self.connections[id].to_peer);
        if reset { pipe.cut(0, arrives, &mut self.rng) } else { pipe.push(arrives, Segment::Finish) }
    }
}

/// One worker's backend on the virtual network.
pub struct VirtualBackend {
    pub network: Arc<Mutex<Network>>,
    pub worker: usize,
}

impl Backend for VirtualBackend {
    fn poll(&mut self, _: Time, signals: &mut Vec<Signal>) -> bool {
        let network = &mut *self.network.lock().unwrap();
        for &id in &network.streams[self.worker] {
            let connection = &mut network.connections[id];
            signals.extend(connection.first_signal.take());
            if connection.taken_known.take_if(|known| *known <= now()).is_some() {
                connection.acknowledged = connection.taken;
                signals.push(Signal::Progress(StreamId(id)));
            }
            if connection.to_switch.breaks() <= now() && std::mem::take(&mut connection.wants_room) {
                signals.push(Signal::Progress(StreamId(id)));
            }
            if connection.to_switch.due() <= now() && !std::mem::replace(&mut connection.readable, true) {
                signals.push(Signal::Readable(StreamId(id)));
            }
        }
        !signals.is_empty()
    }

    fn dial(&mut self, _: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId> {
        let mut network = self.network.lock().unwrap();
        if !network.fault_free && network.rng.one_in(20) {
            return Err(ErrorKind::NetworkUnreachable.into());
        }
        let link = (0..).find(|&link| peer_address(link) == peer).unwrap();
        let id = network.add(link, self.worker);
        network.dials.push(id);
        Ok(StreamId(id))
    }

    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let network = &mut *self.network.lock().unwrap();
        let connection = &mut network.connections[stream.0];
        let most = if network.rng.one_in(8) { network.rng.usize(1..300) } else { 64 << 10 };
        let (pipe, mut read) = (&mut connection.to_switch, Vec::new());
        while pipe.due() <= now() && read.len() < most {
            match &mut pipe.segments[0].1 {
                Segment::Bytes(bytes, _) if bytes.len() > most - read.len() => {
                    read.extend(bytes.drain(..most - read.len()));
                }
                Segment::Bytes(bytes, _) => {
                    read.append(bytes);
                    pipe.segments.pop_front();
                }
                _ if !read.is_empty() => break,
                Segment::Finish => return ReadStatus::Finished,
                Segment::Reset => return ReadStatus::Broken(ErrorKind::ConnectionReset),
            }
        }
        if !read.is_empty() {
            sink(&read);
        }
        connection.readable = pipe.due() <= now();
        if connection.readable { ReadStatus::More } else { ReadStatus::Drained }
    }

    fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let network = &mut *self.network.lock().unwrap();
        let (arrives, connection) = (network.arrival(), &mut network.connections[stream.0]);
        if connection.to_switch.breaks() <= now() {
            return Err(ErrorKind::BrokenPipe);
        }
        let buffer_bytes = if network.fault_free { usize::MAX } else { connection.buffer_bytes };
        let room = buffer_bytes.saturating_sub((connection.written - connection.acknowledged) as usize);
        let length = room.min(bytes.len());
        connection.wants_room = length < bytes.len();
        count_if(ShortWrite, connection.wants_room);
        context::digest(&bytes[..length]);
        let mut sent = bytes[..length].to_vec();
        if network.replays_acknowledgements {
            match sent[..] {
                [1, message::DATA, 0, 10, b'I', _, _, _, _, _] => {
                    connection.last_acknowledgement.clone_from(&sent)
                }
                [1, message::CONFIRM, 0, 5, 0] => sent.append(&mut connection.last_acknowledgement),
                _ => {}
            }
        }
        if length > 0 {
            connection.written += sent.len() as u64;
            connection.to_peer.push(arrives, Segment::Bytes(sent, now()));
        }
        Ok(length)
    }

    fn acknowledged(&mut self, stream: StreamId, _: bool) -> u64 {
        self.network.lock().unwrap().connections[stream.0].acknowledged
    }

    /// The window opens and collapses as the peer acknowledges.
    fn send_window(&mut self, stream: StreamId) -> usize {
        let Connection { written, acknowledged, .. } = self.network.lock().unwrap().connections[stream.0];
        count_if(
            SendWindowUsed,
            (written - acknowledged) as usize > limits::SEND_AHEAD_BYTES + MAX_SEND_WINDOW / 2,
        );
        [MAX_SEND_WINDOW, MAX_SEND_WINDOW, 1500, 0][acknowledged as usize % 4]
    }

    fn close(&mut self, stream: StreamId, reset: bool) {
        let mut network = self.network.lock().unwrap();
        network.streams[self.worker].retain(|&id| id != stream.0);
        network.close_at_switch(stream.0, reset);
    }

    fn flush(&mut self) {}

    fn due(&self) -> Time {
        let network = self.network.lock().unwrap();
        let due = |connection: &Connection| {
            let input = if connection.readable { Time::NEVER } else { connection.to_switch.due() };
            let input = if connection.wants_room { input.min(connection.to_switch.breaks()) } else { input };
            if connection.first_signal.is_some() {
                now()
            } else {
                input.min(connection.taken_known.unwrap_or(input))
            }
        };
        network.streams[self.worker]
            .iter()
            .map(|&id| due(&network.connections[id]))
            .min()
            .unwrap_or(Time::NEVER)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn counters(&self) -> BTreeMap<&'static str, u64> {
        BTreeMap::new()
    }

    fn is_empty(&self) -> bool {
        self.network.lock().unwrap().streams[self.worker].is_empty()
    }
}
