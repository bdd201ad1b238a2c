//! One connection: cuts its bytes into MATIP packets, and holds its session from the open to the end.

mod control;
mod datagram;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use matip_common::limits;
use matip_common::time::Time;
use matip_record::LinkId;
use matip_wire::batap::Serial;
use matip_wire::matip;
use matip_wire::matip::Hld;

use super::context::Context;
use super::intake::Blocker;
use super::session::Session;
use super::stream::Stream;
use super::{ConnectionId, Counter, EndCause, Event, SessionId, WorkerMessage};

/// After the peer's close on a connection that we dialled, it gets this long to open or hang up.
const REOPEN_DELAY: Duration = Duration::from_secs(1);
/// A session that ends sooner than this counts as a failure, so that a peer which accepts and hangs up is
/// not hammered.
const STEADY: Duration = Duration::from_secs(1);
/// How long the last bytes get to leave.
const LINGER: Duration = Duration::from_millis(500);

pub struct Connection {
    stream: Stream,
    state: State,
    /// What has arrived and is not yet handled: part of a packet, or packets that have to wait.
    input: BytesMut,
    local: Option<IpAddr>,
    /// The certificates whose key the peer has proved to hold.
    pub(super) certificates: matip_tls::Chain,
    /// Over UDP.
    pair: Option<Box<datagram::Pair>>,
    /// The link that it was dialled for.
    pub(super) dialled: Option<LinkId>,
    /// That link, or the one that it last asked to open, with the sender's HLD in that open.
    pub(super) link: Option<LinkId>,
    pub(super) sender: Option<Hld>,
    /// When its first session opened.
    opened: Option<Time>,
    /// Whether the peer did its part in the last one, if the way that it ended tells.
    served: Option<bool>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every connection is open, and a box would be one more miss"
)]
enum State {
    /// Dialled, and TCP is not up yet.
    Connecting(Time),
    /// No session, and one is due by this time.
    Closed(Time),
    /// The peer's open waits for the end of a changeover.
    Barred,
    /// Our open is out.
    Offered(Time),
    /// The link's home has been asked for a seat. `confirm`: the open was the peer's.
    Seating {
        link: LinkId,
        session: SessionId,
        confirm: bool,
    },
    Open(Session),
    HangingUp(Time),
    Abandoned,
}

/// How the backend is to end a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HangUp {
    Orderly,
    Reset,
}

/// What a backend asks of a connection.
impl Connection {
    /// While this is false the stream is left unread, which pushes back on the peer.
    #[inline]
    pub fn wants_input(&self) -> bool {
        self.stream.ended.is_none() && self.takes_packets()
    }

    #[inline]
    pub fn output(&self) -> &[u8] {
        self.stream.output()
    }

    /// The link that it was dialled for, or has last asked to open.
    pub fn link(&self) -> Option<LinkId> {
        self.link
    }

    pub fn peer(&self) -> SocketAddr {
        self.stream.peer
    }

    /// Whether it may stay unread for long. Only a write can then tell that it has broken.
    pub fn is_pushed_back(&self) -> bool {
        matches!(&self.state, State::Open(session) if session.is_pushed_back())
    }

    /// Whether it matters now, and not just soon, how much the peer's TCP has acknowledged.
    #[inline]
    pub fn is_ending(&self) -> bool {
        matches!(&self.state, State::Open(session) if session.is_ending())
    }

    #[inline]
    pub fn hang_up(&self) -> Option<HangUp> {
        match self.state {
            State::HangingUp(_) if self.stream.output().is_empty() => Some(HangUp::Orderly),
            State::Abandoned => Some(HangUp::Reset),
            _ => None,
        }
    }
}

/// What the engine tells it.
impl Connection {
    pub(super) fn accepted(
        id: ConnectionId,
        local: IpAddr,
        peer: SocketAddr,
        cx: &mut Context,
    ) -> Connection {
        let mut connection = Connection::new(id, peer, cx);
        connection.local = Some(local);
        connection.wait(State::Closed, cx.topology.census.caps.open_timeout, cx);
        connection
    }

    pub(super) fn dialling(id: ConnectionId, link: LinkId, peer: SocketAddr, cx: &mut Context) -> Connection {
        let mut connection = Connection::new(id, peer, cx);
        (connection.dialled, connection.link) = (Some(link), Some(link));
        connection.wait(State::Connecting, limits::CONNECT_DEADLINE, cx);
        connection
    }

    fn new(id: ConnectionId, peer: SocketAddr, cx: &mut Context) -> Connection {
        cx.counters.count(Counter::Connections);
        let stream = Stream::new(id, peer, cx.now);
        Connection {
            stream,
            state: State::Abandoned,
            input: BytesMut::new(),
            local: None,
            pair: None,
            certificates: Vec::new(),
            dialled: None,
            link: None,
            sender: None,
            opened: None,
            served: None,
        }
    }

    pub(super) fn connected(&mut self, local: IpAddr, cx: &mut Context) {
        self.local = Some(local);
        if let (State::Connecting(_), Some(link)) = (&self.state, self.dialled) {
            self.offer(link, cx);
        }
    }

    pub(super) fn stir(&mut self, cx: &mut Context) {
        self.stream.stir(cx);
    }

    #[inline]
    pub(super) fn current_session(&self) -> Option<&Session> {
        if let State::Open(session) = &self.state { Some(session) } else { None }
    }

    pub(super) fn adopt_terms(&mut self, cx: &mut Context) {
        if let State::Open(session) = &mut self.state {
            session.adopt_terms(&mut self.stream, cx);
        }
    }

    pub(super) fn is_offering(&self) -> bool {
        matches!(self.state, State::Offered(_))
    }

    pub(super) fn receive(&mut self, mut bytes: &[u8], cx: &mut Context) {
        self.stream.heard = cx.now;
        self.stream.received += bytes.len() as u64;
        if !self.input.is_empty() {
            bytes = self.complete_input(bytes, cx);
        }
        if self.input.is_empty() {
            bytes = self.consume(bytes, cx);
        }
        if !bytes.is_empty() {
            self.input.extend_from_slice(bytes);
        }
        self.stream.stir(cx);
    }

    pub(super) fn end_of_input(&mut self, cause: EndCause, cx: &mut Context) {
        self.stream.ended = Some(cause);
        self.stream.stir(cx);
    }

    /// A connection that is being read finds its end by that.
    pub(super) fn end_of_output(&mut self, cause: EndCause, cx: &mut Context) {
        let is_read = self.wants_input();
        match &mut self.state {
            _ if is_read => {}
            State::Open(session) if session.may_drain(&self.stream) && !session.has_heard_end() => {
                session.drain(cause, &mut self.stream, cx)
            }
            State::Seating { .. } => {}
            _ => self.end_of_input(cause, cx),
        }
    }

    /// Whether its address is worth dialling again at once.
    pub(super) fn has_served(&self, now: Time) -> bool {
        self.served.unwrap_or(self.opened.is_some_and(|opened| now - opened >= STEADY))
    }

    #[inline]
    pub(super) fn wrote(&mut self, count: usize, cx: &mut Context) {
        self.stream.wrote(count, cx);
        if count > 0 && (!self.input.is_empty() || self.stream.ended.is_some()) {
            // The input may have been waiting for the output to shrink.
            self.stream.stir(cx);
        }
    }

    #[inline]
    pub(super) fn open_session(&mut self) -> Option<&mut Session> {
        if let State::Open(session) = &mut self.state { Some(session) } else { None }
    }

    #[inline(always)]
    pub(super) fn session(&mut self, id: SessionId) -> Option<(&mut Session, &mut Stream)> {
        match &mut self.state {
            State::Open(session) if session.id == id => Some((session, &mut self.stream)),
            _ => None,
        }
    }

    /// An acknowledgement that is still owed dies with its session.
    #[inline]
    pub(super) fn committed(&mut self, id: SessionId, serial: Serial, cx: &mut Context) {
        if let Some((session, stream)) = self.session(id) {
            session.inbound.committed(serial, stream, cx);
        }
    }

    pub(super) fn evict(&mut self, id: SessionId, cx: &mut Context) {
        if let Some((session, stream)) = self.session(id) {
            session.replace(stream, cx);
            self.read_on(cx);
        }
    }

    pub(super) fn proceed(&mut self, id: SessionId, cx: &mut Context) {
        if let Some((session, _)) = self.session(id) {
            session.proceed();
            self.read_on(cx);
        }
    }

    pub(super) fn unblock(&mut self, cx: &mut Context) {
        if let State::Open(session) = &mut self.state {
            session.inbound.unblock(&mut self.stream, cx);
        }
        self.read_on(cx);
    }

    /// A stream that was not being read cannot be said to have been quiet.
    fn read_on(&mut self, cx: &mut Context) {
        if !self.input.is_empty() {
            self.stream.heard = cx.now;
        }
        self.consume_input(cx);
        self.stream.stir(cx);
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context) {
        if self.pair.is_some() {
            self.on_pair_timer(cx);
        }
        match (&mut self.state, self.dialled) {
            (State::Open(session), _) => session.on_timer(&mut self.stream, cx),
            (State::Barred | State::Seating { .. } | State::Abandoned, _) => {}
            (
                &mut (State::Connecting(due)
                | State::Closed(due)
                | State::Offered(due)
                | State::HangingUp(due)),
                _,
            ) if due > cx.now => {
                self.stream.wake_by(due, cx);
            }
            (State::HangingUp(_), _) => self.state = State::Abandoned,
            (State::Closed(_), Some(link)) => self.offer(link, cx),
            (State::Connecting(_), _) => self.end(EndCause::Broken(std::io::ErrorKind::TimedOut), cx),
            (State::Closed(_) | State::Offered(_), _) => self.end(EndCause::NoOpen, cx),
        }
        self.stream.stir(cx);
    }

    /// Brings the connection up to date before the backend looks at it.
    #[inline]
    pub(super) fn advance(&mut self, cx: &mut Context) {
        loop {
            if !self.input.is_empty() {
                self.consume_input(cx);
            }
            if let Some(cause) = self.stream.ended {
                self.notice_end(cause, cx);
            }
            let State::Open(session) = &mut self.state else { break };
            let Some(cause) = session.advance(&mut self.stream, cx) else { break };
            self.finish_session(cause, cx);
        }
        self.stream.ready = false;
    }

    /// Ends the session if there is one, and with it the connection unless the cause keeps that.
    pub(super) fn end(&mut self, cause: EndCause, cx: &mut Context) {
        let peer = self.stream.peer;
        match &mut self.state {
            State::Open(session) => return session.end(cause, &mut self.stream, cx),
            State::HangingUp(_) | State::Abandoned => return,
            &mut State::Seating { link, session, .. } => {
                cx.post_home(link, WorkerMessage::Left(link, session))
            }
            _ => {}
        }
        match self.dialled {
            _ if cause.is_planned() => {}
            Some(link) if self.opened.is_none() => {
                cx.counters.count(Counter::DialsFailed);
                cx.events.push(Event::DialFailed { link, peer, cause });
            }
            _ if cause.counter().is_some() => cx.events.push(Event::Dropped { peer, cause }),
            _ => {}
        }
        self.leave(cause, matches!(self.state, State::Connecting(_)), cx);
    }
}

/// Its input, and its endings.
impl Connection {
    /// A peer that asks for replies and does not read them is not read either.
    #[inline]
    fn takes_packets(&self) -> bool {
        let unsent = self.stream.output().len();
        match &self.state {
            State::Open(session) => {
                session.wants_input() && unsent < session.outbound.framed_bytes + limits::UNSENT_REPLY_BYTES
            }
            State::Connecting(_) | State::Closed(_) | State::Offered(_) => {
                unsent < limits::UNSENT_REPLY_BYTES
            }
            State::Barred | State::Seating { .. } | State::HangingUp(_) | State::Abandoned => false,
        }
    }

    /// Copies only as much as finishes a packet that was cut, if that can be told. Returns the rest.
    #[inline(never)]
    fn complete_input<'a>(&mut self, bytes: &'a [u8], cx: &mut Context) -> &'a [u8] {
        let lacking =
            matip::stated_length(&self.input).and_then(|length| length.checked_sub(self.input.len()));
        let (end, rest) = lacking.and_then(|lacking| bytes.split_at_checked(lacking)).unwrap_or((bytes, &[]));
        self.input.extend_from_slice(end);
        self.consume_input(cx);
        rest
    }

    #[inline(never)]
    fn consume_input(&mut self, cx: &mut Context) {
        let mut input = std::mem::take(&mut self.input);
        match self.consume(&input, cx).len() {
            0 => input.clear(),
            rest => input.advance(input.len() - rest),
        }
        self.input = input;
    }

    /// Handles packets for as long as it can, and returns the rest.
    #[inline(always)]
    fn consume<'a>(&mut self, mut bytes: &'a [u8], cx: &mut Context) -> &'a [u8] {
        while self.takes_packets() {
            if let State::Open(session) = &mut self.state {
                bytes = session.take_data(bytes, &mut self.stream, cx);
                if bytes.is_empty() || !session.wants_input() {
                    break;
                }
            }
            let Some(used) = self.next_control(bytes, cx) else { break };
            bytes = &bytes[used..];
        }
        bytes
    }

    /// Returns how many bytes it is done with, or `None` if they are not a whole packet yet.
    #[inline(never)]
    fn next_control(&mut self, bytes: &[u8], cx: &mut Context) -> Option<usize> {
        match matip::decode(bytes) {
            Ok(Some((packet, length))) if self.pair.is_some() => {
                return Some(self.control_pair(packet, &bytes[..length], cx).map_or(0, |()| length));
            }
            Ok(packet) => {
                return packet.map(|(packet, length)| self.control(packet, cx).map_or(0, |()| length));
            }
            Err(matip::Error::Version(_)) => self.end(EndCause::WrongVersion, cx),
            Err(_) => self.end(EndCause::WrongLength, cx),
        }
        Some(0)
    }

    fn wait(&mut self, state: fn(Time) -> State, patience: Duration, cx: &mut Context) {
        self.state = state(cx.now + patience);
        self.stream.wake_by(cx.now + patience, cx);
    }

    /// The packets that arrived before the end are handled first. Without BATAP they may wait for room for any length
    /// of time, and the session makes way meanwhile.
    #[cold]
    fn notice_end(&mut self, cause: EndCause, cx: &mut Context) {
        let packets_wait = match &mut self.state {
            State::Seating { .. } => true,
            State::Open(session) if !session.inbound.wants_input() => {
                if session.inbound.is_pushed_back() && session.may_drain(&self.stream) {
                    session.drain(cause, &mut self.stream, cx);
                }
                session.is_ending() || session.inbound.blocker == Some(Blocker::Commit)
            }
            _ => false,
        };
        if !packets_wait {
            self.end(cause, cx);
        }
    }

    #[cold]
    fn finish_session(&mut self, cause: EndCause, cx: &mut Context) {
        let State::Open(session) = std::mem::replace(&mut self.state, State::Abandoned) else { return };
        let stays = !cx.stopping && cx.changeover.as_ref().is_none_or(|changeover| !changeover.ends(self));
        let keep = stays && (cause.keeps_connection() || self.stream.reopens(cause));
        // If messages are stuck in the output, the connection is reset and they never leave.
        let reset = !keep && !session.outbound.has_left(self.stream.written);
        let left = if reset { self.stream.written } else { u64::MAX };
        self.served =
            session.went_unanswered(cause).then_some(false).or((cause == EndCause::Overrun).then_some(true));
        session.finish(cause, left, &self.stream, cx);
        match self.dialled {
            _ if !keep => self.leave(cause, reset, cx),
            _ if self.stream.reopens(cause) => self.reopen(cx),
            Some(_) => self.wait(State::Closed, REOPEN_DELAY, cx),
            None => {
                cx.gate.closed(self.stream.id);
                self.wait(State::Closed, limits::REOPEN_DEADLINE, cx);
            }
        }
    }

    fn leave(&mut self, cause: EndCause, reset: bool, cx: &mut Context) {
        if let Some(counter) = cause.counter() {
            cx.counters.count(counter);
        }
        if reset || matches!(cause, EndCause::Broken(_) | EndCause::CrowdedOut) {
            self.stream.discard_output();
            self.state = State::Abandoned;
        } else {
            self.wait(State::HangingUp, LINGER, cx);
        }
        self.stream.stir(cx);
    }

    pub(super) fn unread_bytes(&self) -> usize {
        self.input.len()
    }
}
