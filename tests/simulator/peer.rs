//! The partner at the far end of one link: keeps its connections up, and misbehaves when told to.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use matip_common::time::Time;
use matip_config::Link;

use crate::context::{Occurrence::*, RngExt, count, now};
use crate::message::{self, Tag};
use crate::network::{Network, Segment};
use crate::oracle::Oracle;
use crate::peer_connection::{PeerConnection, State};

/// A way in which a peer may misbehave now and then, until it is healed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Misbehaviour {
    DropsMessages,
    LosesAnswers,
    /// The peer acknowledges late, and out of order.
    AnswersLate,
    AnswersTwice,
    AnswersInNextSession,
}

#[derive(Clone, Copy, Debug)]
pub enum PeerFault {
    Break,
    /// The peer forgets a connection without telling the switch.
    Vanish,
    HangUp,
    Reopen,
    Stop,
    Freeze,
    GoDown,
}

/// The state that a peer's connections share.
pub struct PeerState {
    pub link: usize,
    pub config: Link,
    pub rng: Rng,
    pub healthy: bool,
    /// Whether the peer still opens sessions, but drops every message.
    pub hung: bool,
    /// The peer's own BATAP window, which may be larger than the one that the link is configured with.
    pub window: usize,
    misbehaviours: Vec<Misbehaviour>,
    pub outbox: VecDeque<Tag>,
    /// The messages to send again, because their session ended before they were acknowledged.
    pub repeats: BTreeSet<Tag>,
}

impl PeerState {
    pub fn has(&self, misbehaviour: Misbehaviour) -> bool {
        !self.healthy && self.misbehaviours.contains(&misbehaviour)
    }

    pub fn does(&mut self, misbehaviour: Misbehaviour) -> bool {
        self.has(misbehaviour)
            && self.rng.one_in(if misbehaviour == Misbehaviour::AnswersLate { 4 } else { 25 })
    }

    pub fn has_unsent(&self) -> bool {
        !self.outbox.is_empty() || !self.repeats.is_empty()
    }
}

pub struct Peer {
    pub state: PeerState,
    /// The peer's connections, oldest first.
    connections: Vec<PeerConnection>,
    /// Until this time the peer neither makes nor accepts a connection.
    down_until: Time,
    /// Until this time the peer does nothing at all, and its TCP takes nothing.
    pub frozen_until: Time,
}

impl Peer {
    pub fn new(link: usize, config: Link, mut rng: Rng) -> Peer {
        // A peer with both of these would acknowledge what it never got, and no switch could tell.
        let either = rng.pick(&[Misbehaviour::AnswersTwice, Misbehaviour::AnswersInNextSession]);
        let mut misbehaviours =
            vec![Misbehaviour::DropsMessages, Misbehaviour::LosesAnswers, Misbehaviour::AnswersLate, either];
        misbehaviours.retain(|_| rng.one_in(3));
        let state = PeerState {
            link,
            hung: false,
            window: usize::from(config.window) + rng.pick(&[0, 0, 3, 40]),
            config,
            rng,
            healthy: false,
            misbehaviours,
            outbox: VecDeque::new(),
            repeats: BTreeSet::new(),
        };
        Peer { state, connections: Vec::new(), down_until: Time(0), frozen_until: Time(0) }
    }

    pub fn heal(&mut self) {
        (self.state.healthy, self.state.hung) = (true, false);
        (self.down_until, self.frozen_until) = (now(), now());
    }

    pub fn go_down(&mut self, until: Time, network: &mut Network) {
        self.down_until = until;
        while !self.connections.is_empty() {
            self.abandon(0, 1, network);
        }
    }

    /// Whether the peer has sent all its messages and, with BATAP, has had them acknowledged.
    pub fn is_done(&self) -> bool {
        !self.state.has_unsent() && self.connections.iter().all(|it| !it.has_in_flight())
    }

    /// Whether both ends have all the link's sessions, and no other connection.
    pub fn is_steady(&self, network: &Network) -> bool {
        let sessions = usize::from(self.state.config.sessions);
        [self.connections.len(), network.connections_of(self.state.link)] == [sessions; 2]
            && self.connections.iter().all(|it| it.state == State::Open && it.due(&self.state) == Time::NEVER)
    }

    /// Whether the peer should connect. A healthy one first waits until its finished connections are closed.
    fn needs_connection(&self) -> bool {
        let in_use = self.connections.iter().filter(|it| self.state.healthy || it.state != State::Finished);
        self.state.config.dial.is_empty() && in_use.count() < self.state.config.sessions.into()
    }

    pub fn due(&self, network: &Network) -> Time {
        let connect = if self.needs_connection() { self.down_until } else { Time::NEVER };
        let connections =
            self.connections.iter().map(|it| it.due(&self.state).min(network.next_arrival(it.id)));
        let due =
            if network.is_dialled(self.state.link) { now() } else { connections.fold(connect, Time::min) };
        due.max(self.frozen_until)
    }

    pub fn act(&mut self, network: &mut Network, oracle: &mut Oracle) {
        if self.frozen_until > now() {
            return;
        }
        self.connect(network);
        for index in (0..self.connections.len()).rev() {
            if !self.serve(index, network, oracle) {
                self.abandon(index, 1, network);
            }
        }
    }

    fn connect(&mut self, network: &mut Network) {
        let (link, up) = (self.state.link, self.down_until <= now());
        let mut connection = network.answer_dial(link, up).map(PeerConnection::new);
        if up && self.needs_connection() {
            let most = self.state.rng.pick(&[2, 100, 400]);
            self.down_until = self.state.rng.within(most);
            connection = network.connect(link).map(PeerConnection::new);
            connection.iter_mut().for_each(|it| it.offer(&self.state));
        }
        if let Some(connection) = connection {
            trace!("peer {link}: has connection {}", connection.id);
            if self.state.config.sessions == 1 && !self.connections.is_empty() {
                self.abandon(0, 500, network);
            }
            self.connections.push(connection);
        }
    }

    /// Reads from one connection and writes to it. Returns whether the connection lives on.
    fn serve(&mut self, index: usize, network: &mut Network, oracle: &mut Oracle) -> bool {
        let (connection, state) = (&mut self.connections[index], &mut self.state);
        connection.most_held = connection.most_held.max(network.connections_of(state.link));
        let mut closed = false;
        while let Some(segment) = network.receive(connection.id) {
            let Segment::Bytes(mut bytes, written) = segment else { return false };
            connection.input.append(&mut bytes);
            while let Some((command, body)) = message::take_packet(&mut connection.input) {
                closed |= !connection.handle(command, &body, written, state, oracle);
            }
        }
        if connection.state == State::Open && !closed && !connection.send_due(state, oracle) {
            return false;
        }
        if !connection.output.is_empty() {
            network.send(connection.id, Segment::Bytes(std::mem::take(&mut connection.output), now()));
        }
        if closed {
            connection.end_session(State::Finished, state);
            network.send(connection.id, Segment::Finish);
        }
        true
    }

    fn abandon(&mut self, index: usize, unnoticed_milliseconds: u64, network: &mut Network) {
        let mut connection = self.connections.remove(index);
        trace!("peer {}: gives up connection {}", self.state.link, connection.id);
        connection.end_session(State::Finished, &mut self.state);
        network.abandon(connection.id, unnoticed_milliseconds);
    }

    pub fn inject(&mut self, fault: PeerFault, network: &mut Network) {
        let Some(index) = self.state.rng.choice(0..self.connections.len()) else { return };
        let (connection, state) = (&mut self.connections[index], &mut self.state);
        trace!("peer {}: {fault:?} on connection {}", state.link, connection.id);
        let longest = state.rng.pick(&[30, 500, 4000]);
        let until = state.rng.within(longest);
        count(match fault {
            PeerFault::Break => {
                self.abandon(index, 1, network);
                ConnectionBroken
            }
            PeerFault::Vanish => {
                self.abandon(index, 4000, network);
                ConnectionHalfDead
            }
            PeerFault::Freeze => {
                self.frozen_until = until;
                PeerFrozen
            }
            PeerFault::GoDown => {
                self.go_down(until, network);
                PeerDown
            }
            _ if connection.state != State::Open => return,
            PeerFault::HangUp => {
                connection.output.clear();
                connection.end_session(State::Finished, state);
                network.send(connection.id, Segment::Finish);
                PeerHungUp
            }
            PeerFault::Reopen => {
                let closes = state.rng.bool();
                if closes {
                    connection.write(message::CLOSE, &[&[0]]);
                }
                connection.end_session(State::AwaitingOpen, state);
                // After a close, a switch that dialled opens again by itself.
                if !closes || state.config.dial.is_empty() || state.rng.bool() {
                    connection.offer(state);
                }
                ReopenedOnSameConnection
            }
            PeerFault::Stop => {
                connection.write(message::STOP, &[]);
                connection.resume_at = until;
                StoppedByPeer
            }
        });
    }
}
