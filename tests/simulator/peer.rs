//! The partner at the far end of one link: keeps its connections up, and misbehaves when told to.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use matip_common::time::Time;
use matip_config::Link;

use crate::diary::Happening::*;
use crate::diary::{Dice, count, now};
use crate::ledger::Ledger;
use crate::line::{Line, State};
use crate::message::{self, Tag};
use crate::network::{Network, Segment};

/// What a peer may do now and then until it is healed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    DropsMessages,
    LosesAnswers,
    /// And out of order.
    AnswersLate,
    AnswersTwice,
    AnswersInNextSession,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Break,
    /// The peer forgets a connection without a word.
    Vanish,
    HangUp,
    Reopen,
    Stop,
    Freeze,
    GoDown,
}

/// What a peer's connections have in common.
pub struct Desk {
    pub link: usize,
    pub terms: Link,
    pub rng: Rng,
    pub healthy: bool,
    /// Whether it opens sessions, and drops every message.
    pub hung: bool,
    /// Its own, which need not be the one that the link is set up for.
    pub window: usize,
    habits: Vec<Habit>,
    pub outbox: VecDeque<Tag>,
    /// Sent on a session that ended without their acknowledgement.
    pub repeats: BTreeSet<Tag>,
}

impl Desk {
    pub fn has(&self, habit: Habit) -> bool {
        !self.healthy && self.habits.contains(&habit)
    }

    pub fn does(&mut self, habit: Habit) -> bool {
        self.has(habit) && self.rng.one_in(if habit == Habit::AnswersLate { 4 } else { 25 })
    }

    pub fn has_mail(&self) -> bool {
        !self.outbox.is_empty() || !self.repeats.is_empty()
    }
}

pub struct Peer {
    pub desk: Desk,
    /// Oldest first.
    lines: Vec<Line>,
    /// Until then it makes no connection and takes none.
    down_until: Time,
    /// Until then it does nothing at all, and its TCP takes nothing.
    pub frozen_until: Time,
}

impl Peer {
    pub fn new(link: usize, terms: Link, mut rng: Rng) -> Peer {
        // A peer with both of the last two would acknowledge what it never got, and no switch could tell.
        let either = rng.pick(&[Habit::AnswersTwice, Habit::AnswersInNextSession]);
        let mut habits = vec![Habit::DropsMessages, Habit::LosesAnswers, Habit::AnswersLate, either];
        habits.retain(|_| rng.one_in(3));
        let desk = Desk {
            link,
            hung: false,
            window: usize::from(terms.window) + rng.pick(&[0, 0, 3, 40]),
            terms,
            rng,
            healthy: false,
            habits,
            outbox: VecDeque::new(),
            repeats: BTreeSet::new(),
        };
        Peer { desk, lines: Vec::new(), down_until: Time(0), frozen_until: Time(0) }
    }

    pub fn heal(&mut self) {
        (self.desk.healthy, self.desk.hung, self.down_until, self.frozen_until) = (true, false, now(), now());
    }

    pub fn go_down(&mut self, until: Time, network: &mut Network) {
        self.down_until = until;
        while !self.lines.is_empty() {
            self.abandon(0, 1, network);
        }
    }

    /// Whether all that it had to send is sent and, with BATAP, acknowledged.
    pub fn is_done(&self) -> bool {
        !self.desk.has_mail() && self.lines.iter().all(|line| !line.has_flights())
    }

    /// Whether both ends have all the link's sessions, and no other connection.
    pub fn is_steady(&self, network: &Network) -> bool {
        let sessions = usize::from(self.desk.terms.sessions);
        [self.lines.len(), network.connections_of(self.desk.link)] == [sessions; 2]
            && self.lines.iter().all(|line| line.state == State::Open && line.due(&self.desk) == Time::NEVER)
    }

    /// A healthy peer waits for the end of a connection that it has finished with.
    fn lacks_line(&self) -> bool {
        let in_use = self.lines.iter().filter(|line| self.desk.healthy || line.state != State::Finished);
        self.desk.terms.dial.is_empty() && in_use.count() < self.desk.terms.sessions.into()
    }

    pub fn due(&self, network: &Network) -> Time {
        let connect = if self.lacks_line() { self.down_until } else { Time::NEVER };
        let lines =
            self.lines.iter().map(|line| line.due(&self.desk).min(network.next_arrival(line.connection)));
        let due = if network.is_dialled(self.desk.link) { now() } else { lines.fold(connect, Time::min) };
        due.max(self.frozen_until)
    }

    pub fn act(&mut self, network: &mut Network, ledger: &mut Ledger) {
        if self.frozen_until > now() {
            return;
        }
        self.connect(network);
        for index in (0..self.lines.len()).rev() {
            if !self.serve(index, network, ledger) {
                self.abandon(index, 1, network);
            }
        }
    }

    fn connect(&mut self, network: &mut Network) {
        let (link, up) = (self.desk.link, self.down_until <= now());
        let mut line = network.answer_dial(link, up).map(Line::new);
        if up && self.lacks_line() {
            let most = self.desk.rng.pick(&[2, 100, 400]);
            self.down_until = self.desk.rng.within(most);
            line = network.connect(link).map(Line::new);
            line.iter_mut().for_each(|line| line.offer(&self.desk));
        }
        if let Some(line) = line {
            trace!("peer {link}: has connection {}", line.connection);
            if self.desk.terms.sessions == 1 && !self.lines.is_empty() {
                self.abandon(0, 500, network);
            }
            self.lines.push(line);
        }
    }

    /// Returns whether the connection lives on.
    fn serve(&mut self, index: usize, network: &mut Network, ledger: &mut Ledger) -> bool {
        let (line, desk) = (&mut self.lines[index], &mut self.desk);
        let mut closed = false;
        while let Some(segment) = network.receive(line.connection) {
            let Segment::Bytes(mut bytes, written) = segment else { return false };
            line.input.append(&mut bytes);
            while let Some((command, body)) = message::take_packet(&mut line.input) {
                closed |= !line.handle(command, &body, written, desk, ledger);
            }
        }
        if line.state == State::Open && !closed && !line.speak(desk, ledger) {
            return false;
        }
        if !line.output.is_empty() {
            network.send(line.connection, Segment::Bytes(std::mem::take(&mut line.output), now()));
        }
        if closed {
            line.end_session(State::Finished, desk);
            network.send(line.connection, Segment::Finish);
        }
        true
    }

    fn abandon(&mut self, index: usize, unnoticed_milliseconds: u64, network: &mut Network) {
        let mut line = self.lines.remove(index);
        trace!("peer {}: gives up connection {}", self.desk.link, line.connection);
        line.end_session(State::Finished, &mut self.desk);
        network.abandon(line.connection, unnoticed_milliseconds);
    }

    pub fn suffer(&mut self, mishap: Mishap, network: &mut Network) {
        let Some(index) = self.desk.rng.choice(0..self.lines.len()) else { return };
        let (line, desk) = (&mut self.lines[index], &mut self.desk);
        trace!("peer {}: {mishap:?} on connection {}", desk.link, line.connection);
        let longest = desk.rng.pick(&[30, 500, 4000]);
        let until = desk.rng.within(longest);
        count(match mishap {
            Mishap::Break => {
                self.abandon(index, 1, network);
                ConnectionBroken
            }
            Mishap::Vanish => {
                self.abandon(index, 4000, network);
                ConnectionHalfDead
            }
            Mishap::Freeze => {
                self.frozen_until = until;
                PeerFrozen
            }
            Mishap::GoDown => {
                self.go_down(until, network);
                PeerDown
            }
            _ if line.state != State::Open => return,
            Mishap::HangUp => {
                line.output.clear();
                line.end_session(State::Finished, desk);
                network.send(line.connection, Segment::Finish);
                PeerHungUp
            }
            Mishap::Reopen => {
                let closes = desk.rng.bool();
                if closes {
                    line.write(message::CLOSE, &[&[0]]);
                }
                line.end_session(State::AwaitingOpen, desk);
                // After a close, a switch that dialled opens again by itself.
                if !closes || desk.terms.dial.is_empty() || desk.rng.bool() {
                    line.offer(desk);
                }
                ReopenedOnSameConnection
            }
            Mishap::Stop => {
                line.write(message::STOP, &[]);
                line.resume_at = until;
                StoppedByPeer
            }
        });
    }
}
