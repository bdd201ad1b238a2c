//! One worker's share of the switch, as a value: sessions, routing and link queues.
//!
//! The engine does no I/O and reads no clock. In go bytes, time, notes from other workers and the log's
//! answers; out come bytes, notes, batches of records, dials and events. Both backends and the simulator
//! drive this same code.

mod age;
mod alternate;
mod anticipation;
mod batcher;
mod changeover;
mod connection;
mod connections;
mod context;
mod control;
mod counters;
mod dialler;
mod event;
mod gate;
mod gauges;
mod held;
mod histogram;
mod homes;
mod horizon;
mod inbound;
mod intake;
mod laps;
mod link;
mod links;
mod note;
mod outbound;
mod pace;
mod parcel;
mod queue;
pub mod routing;
mod seats;
mod serials;
mod service;
mod session;
mod step;
mod stream;
mod topology;
mod translation;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use matip_common::time::{Time, Timers, Timestamp};
use matip_record::WorkerId;
use matip_record::log::StoredState;

use self::batcher::{Batcher, FollowUp};
pub use self::changeover::{Reconfiguration, ReconfigurationStep};
pub use self::connection::{Connection, HangUp};
use self::connections::Connections;
use self::context::Context;
pub use self::control::queue_admin;
pub use self::counters::{Counter, Counters};
pub use self::event::{EndCause, Event};
use self::gate::{Excess, Gate};
pub use self::gauges::{LinkStats, LinkTraffic};
pub use self::histogram::{BOUNDS_MICROSECONDS, Histogram};
use self::intake::Intake;
use self::links::Links;
pub use self::note::{SessionId, WorkerMessage};
use self::session::Session;
pub use self::topology::Topology;

/// Names a connection within its worker, from [`Engine::accept`] or [`Engine::next_dial`] until
/// [`Engine::remove`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(pub usize);

/// A connection that the backend is to make.
#[derive(Clone, Copy, Debug)]
pub struct Dial {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    /// The index of the listener to dial from.
    pub via: Option<usize>,
}

pub struct Engine {
    connections: Connections,
    links: Links,
    cx: Context,
    /// An empty bag, to swap for a full one.
    spare_bag: Vec<WorkerMessage>,
    fetches_under_way: usize,
    /// One for each [`FollowUp::Reply`].
    replies: VecDeque<Box<dyn FnOnce() + Send>>,
    /// Set once the commit that a changeover waits for has come.
    awaited_commit: Option<Arc<AtomicBool>>,
}

impl Engine {
    /// `seed` spreads the pauses between dials.
    pub fn new(worker: WorkerId, topology: Arc<Topology>, stored: &StoredState, seed: u64) -> Engine {
        let mut cx = Context {
            worker,
            durable: stored.durable,
            memory_budget: topology.memory_budget(),
            queued_bytes: 0,
            stopping: stored.standby,
            changeover: None,
            leaving: Vec::new(),
            sessions_begun: 0,
            udp_opens: Default::default(),
            now: Time::default(),
            wall: Timestamp::default(),
            ages: Default::default(),
            gate: Gate::new(topology.census.clone()),
            intake: Intake::new(stored.next_id, worker.index(), topology.workers),
            batcher: Batcher::new(worker, stored.credit_bytes),
            laps: laps::Laps::new(topology.recent.clone()),
            translator: Default::default(),
            fetches: VecDeque::new(),
            bags: (0..topology.workers).map(|_| Vec::new()).collect(),
            ready: Vec::new(),
            spare_buffers: Vec::new(),
            connection_timers: Timers::default(),
            link_timers: Timers::default(),
            counters: Counters::default(),
            gauges: Default::default(),
            events: Vec::new(),
            topology,
        };
        Engine {
            connections: Connections::default(),
            links: Links::new(stored, seed, &mut cx),
            cx,
            spare_bag: Vec::new(),
            fetches_under_way: 0,
            replies: VecDeque::new(),
            awaited_commit: None,
        }
    }

    /// Goes on from the counts of an earlier engine, whose sessions have ended with it.
    pub fn continue_counters(&mut self, earlier: &Counters) {
        self.cx.counters = earlier.clone();
        self.cx.counters.add(
            Counter::SessionsEnded,
            earlier.get(Counter::SessionsOpened) - earlier.get(Counter::SessionsEnded),
        );
    }

    pub fn counters(&self) -> &Counters {
        &self.cx.counters
    }

    #[inline]
    pub fn set_time(&mut self, now: Time, wall: Timestamp) {
        (self.cx.now, self.cx.wall) = (now, wall);
        self.cx.ages.follow(now, wall);
    }

    /// `None` if the connection is to be closed without a word.
    pub fn accept(&mut self, local: IpAddr, peer: SocketAddr) -> Option<ConnectionId> {
        self.admit(local, peer, false)
    }

    fn admit(&mut self, local: IpAddr, peer: SocketAddr, lacks_descriptors: bool) -> Option<ConnectionId> {
        if !self.cx.topology.allows(peer.ip()) {
            self.cx.counters.count(Counter::Denied);
            self.cx.events.push(Event::Denied { peer });
            return None;
        }
        let id = ConnectionId(self.connections.vacant_key());
        if self.cx.stopping {
            return None;
        }
        match self.cx.gate.admit(id, peer.ip(), lacks_descriptors) {
            Ok(None) => {}
            Ok(Some(oldest)) => self.connections[oldest.0].end(EndCause::CrowdedOut, &mut self.cx),
            Err(excess) => return self.turn_away(peer, excess, Counter::TooMany),
        }
        Some(ConnectionId(self.connections.insert(Connection::accepted(id, local, peer, &mut self.cx))))
    }

    /// Like [`Engine::accept`], for the kernel's sockets: nothing has limited how fast their source connects, and
    /// each takes a descriptor.
    pub fn accept_socket(
        &mut self,
        local: IpAddr,
        peer: SocketAddr,
        lacks_descriptors: bool,
    ) -> Option<ConnectionId> {
        if self.cx.topology.allows(peer.ip())
            && let Err(excess) = self.cx.topology.census.pace(peer.ip(), self.cx.now)
        {
            return self.turn_away(peer, excess, Counter::TooFast);
        }
        self.admit(local, peer, lacks_descriptors)
    }

    fn turn_away(&mut self, peer: SocketAddr, excess: Excess, counter: Counter) -> Option<ConnectionId> {
        self.cx.counters.count(counter);
        self.cx.events.push(Event::Flooded { peer, excess });
        None
    }

    /// Its result is to be reported by [`Engine::connected`] or [`Engine::end_of_input`].
    #[inline]
    pub fn next_dial(&mut self) -> Option<Dial> {
        let connection = ConnectionId(self.connections.vacant_key());
        let (link, peer) = self.links.next_dial(connection, &mut self.cx)?;
        self.connections.insert(Connection::dialling(connection, link, peer, &mut self.cx));
        Some(Dial { connection, peer, via: self.cx.topology.terms(link).via })
    }

    pub fn connected(&mut self, id: ConnectionId, local: IpAddr) {
        self.connections[id.0].connected(local, &mut self.cx);
    }

    /// The TLS that a dialled connection is to speak.
    pub fn tls_partner(&self, id: ConnectionId) -> Option<&matip_tls::TlsPeer> {
        self.cx.topology.terms(self.connections[id.0].dialled?).tls.as_ref()
    }

    /// The peer has proved that it holds the key of the first of these certificates.
    pub fn set_peer_certificates(&mut self, id: ConnectionId, certificates: matip_tls::Chain) {
        self.connections[id.0].certificates = certificates;
    }

    #[inline]
    pub fn connection(&self, id: ConnectionId) -> &Connection {
        &self.connections[id.0]
    }

    /// Takes all of `bytes`, cut anywhere. Call it only while [`Connection::wants_input`].
    #[inline]
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.connections[id.0].receive(bytes, &mut self.cx);
    }

    /// The peer has finished sending, or the connection has broken.
    pub fn end_of_input(&mut self, id: ConnectionId, cause: EndCause) {
        self.connections[id.0].end_of_input(cause, &mut self.cx);
    }

    /// A write has failed. What the peer sent before is still to be read.
    pub fn end_of_output(&mut self, id: ConnectionId, cause: EndCause) {
        self.connections[id.0].end_of_output(cause, &mut self.cx);
    }

    /// The backend has taken the first `count` bytes of [`Connection::output`].
    #[inline]
    pub fn wrote(&mut self, id: ConnectionId, count: usize) {
        self.connections[id.0].wrote(count, &mut self.cx);
    }

    /// The peer's TCP has acknowledged the first `total` bytes ever written.
    #[inline]
    pub fn tcp_acknowledged(&mut self, id: ConnectionId, total: u64) {
        let Some(Session { id, link, outbound, .. }) = self.connections[id.0].open_session() else { return };
        let Some(parcels) = outbound.transported(total) else { return };
        match self.cx.topology.link(*link).owner {
            home if home == self.cx.worker => self.links.delivered(*link, *id, parcels, &mut self.cx),
            home => parcels.for_each(|parcel| self.cx.post(home, WorkerMessage::Delivered(*id, parcel))),
        }
    }

    /// Lists the connection as ready, because its stream has room again.
    pub fn mark_ready(&mut self, id: ConnectionId) {
        self.connections[id.0].stir(&mut self.cx);
    }

    /// Swaps the empty `ready` for the connections that may have something to write, read or hang up. Each
    /// is to be [advanced](Engine::advance).
    #[inline]
    pub fn take_ready(&mut self, ready: &mut Vec<ConnectionId>) {
        std::mem::swap(ready, &mut self.cx.ready);
    }

    /// Brings a connection up to date. `None` if it was removed since it was listed.
    #[inline]
    pub fn advance(&mut self, id: ConnectionId) -> Option<&Connection> {
        let connection = self.connections.get_mut(id.0)?;
        connection.advance(&mut self.cx);
        Some(connection)
    }

    /// The backend has obeyed [`Connection::hang_up`].
    pub fn remove(&mut self, id: ConnectionId) {
        let connection = self.connections.remove(id.0);
        self.cx.gate.remove(id);
        self.cx.counters.add(Counter::UnreadBytes, connection.unread_bytes() as u64);
        if let Some(link) = connection.dialled {
            self.links.dial_ended(link, id, connection.has_served(self.cx.now), &self.cx);
        }
    }

    /// The notes for each worker. The caller carries the others' bags away, keeping their order.
    pub fn outboxes(&mut self) -> impl Iterator<Item = (WorkerId, &mut Vec<WorkerMessage>)> {
        let own = self.cx.worker;
        (0..).map(WorkerId).zip(&mut self.cx.bags).filter(move |(to, bag)| *to != own && !bag.is_empty())
    }

    pub fn events(&mut self) -> impl Iterator<Item = Event> {
        let Context { events, gauges, wall, .. } = &mut self.cx;
        events.drain(..).inspect(|event| gauges.follow(event, *wall))
    }

    /// Calls `reply` once all that was recorded so far is committed.
    pub fn after_commit(&mut self, reply: Box<dyn FnOnce() + Send>) {
        self.cx.batcher.write_outcomes(self.cx.wall);
        self.cx.batcher.after_commit(FollowUp::Reply);
        self.replies.push_back(reply);
    }

    /// Sends nothing new from now on, and closes each session once its messages in flight are through.
    pub fn shut_down(&mut self) {
        self.cx.stopping = true;
        self.end_where(EndCause::Shutdown, |_| true);
    }

    /// Whether shutting down is complete, as far as this worker goes.
    pub fn has_stopped(&self) -> bool {
        self.cx.stopping
            && self.connections.is_empty()
            && self.cx.batcher.is_settled()
            && self.cx.bags.iter().all(Vec::is_empty)
            && self.links.are_vacant()
    }
}
