//! One connection as its peer sees it: a MATIP session, and BATAP in both directions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use matip_common::time::Time;

use crate::diary::Happening::*;
use crate::diary::{self, Check, Dice, count, fail, now};
use crate::ledger::{Arrival, Ledger};
use crate::message::{self, Tag, packet};
use crate::peer::{Desk, Habit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    AwaitingOpen,
    Offered,
    Open,
    /// The peer has finished sending, and reads on.
    Finished,
}

pub struct Line {
    pub connection: usize,
    pub state: State,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// When to take back a stop that was sent.
    pub resume_at: Time,
    /// The serials to acknowledge, each with its time.
    pub owed: Vec<(Time, usize)>,
    offered: Time,
    session: Session,
}

#[derive(Default)]
struct Session {
    stopped: bool,
    serial: usize,
    flights: Vec<Flight>,
    /// By serial: the message, and how many of its copies have had no answer.
    unanswered: BTreeMap<usize, (Tag, u32)>,
    /// When the peer began the session, and when it sent each acknowledgement.
    began: Time,
    acknowledged: Vec<Time>,
    received: BTreeSet<(usize, Tag)>,
}

struct Flight {
    tag: Tag,
    serial: usize,
    tries: u32,
    due: Time,
}

impl Line {
    pub fn new(connection: usize) -> Line {
        let (input, output, owed, session) = Default::default();
        let (state, resume_at) = (State::AwaitingOpen, Time::NEVER);
        Line { connection, state, input, output, resume_at, owed, offered: now(), session }
    }

    pub fn write(&mut self, command: u8, parts: &[&[u8]]) {
        if self.state != State::Finished {
            self.output.append(&mut packet(command, parts));
        }
    }

    pub fn offer(&mut self, desk: &Desk) {
        self.output.append(&mut message::open(desk.terms.batap));
        (self.state, self.offered) = (State::Offered, now());
    }

    /// What was not acknowledged is to be sent again.
    pub fn end_session(&mut self, next: State, desk: &mut Desk) {
        desk.repeats.extend(self.session.flights.drain(..).map(|flight| flight.tag));
        (self.state, self.resume_at) = (next, Time::NEVER);
        if !desk.has(Habit::AnswersInNextSession) {
            self.owed.clear();
        }
    }

    fn begin_session(&mut self, began: Time, desk: &mut Desk) {
        trace!("peer {}: a session opens on connection {}", desk.link, self.connection);
        diary::add(AcknowledgementInNextSession, self.owed.len() as u64);
        let serial = if desk.rng.one_in(8) { 990 } else { 0 };
        (self.state, self.session) = (State::Open, Session { began, serial, ..Session::default() });
    }

    /// Handles a packet that the switch had `written` by then. Returns whether the connection is still of use.
    pub fn handle(
        &mut self,
        command: u8,
        body: &[u8],
        written: Time,
        desk: &mut Desk,
        ledger: &mut Ledger,
    ) -> bool {
        match (command, self.state) {
            (message::DATA, _) if !desk.terms.batap => {
                let arrival = Arrival {
                    link: desk.link,
                    bytes: body,
                    flagged: false,
                    chosen_after: self.session.began,
                };
                let share = ledger.arrived(&arrival);
                ledger.taken(share);
            }
            (message::DATA, _) => match body.strip_prefix(b"IMA") {
                Some(serials) => {
                    serials.chunks(3).for_each(|serial| self.answered(serial, written, desk, ledger))
                }
                None => self.receive(body, desk, ledger),
            },
            (message::OPEN, State::AwaitingOpen) => {
                self.write(message::CONFIRM, &[&[0]]);
                self.begin_session(now(), desk);
            }
            (message::CONFIRM, State::Offered) if body == [0] => self.begin_session(self.offered, desk),
            (message::OPEN, State::Offered) | (message::OPEN | message::CONFIRM, State::Finished) => {}
            (message::CLOSE, _) => return false,
            (message::STATUS_QUERY, _) => self.write(message::STATUS_RESPONSE, &[]),
            (message::STOP | message::RESUME, _) => {
                self.session.stopped = command == message::STOP;
                diary::add(StoppedBySwitch, self.session.stopped.into());
            }
            _ => {
                fail(Check::Protocol, format!("link {} got {command:02X} {body:02X?} out of turn", desk.link))
            }
        }
        true
    }

    fn answered(&mut self, serial: &[u8], written: Time, desk: &mut Desk, ledger: &mut Ledger) {
        let sent = message::number(serial).and_then(|serial| self.session.unanswered.get_mut(&serial));
        let Some((tag, copies @ 1..)) = sent else {
            let detail =
                format!("link {} got IMA{}, which answers nothing", desk.link, serial.escape_ascii());
            fail(Check::StrayAcknowledgement, detail);
        };
        trace!("peer {}: message {tag} is acknowledged", desk.link);
        *copies -= 1;
        ledger.acknowledged(*tag, written);
        self.session.flights.retain(|flight| flight.tag != *tag);
        desk.repeats.remove(tag);
    }

    fn receive(&mut self, payload: &[u8], desk: &mut Desk, ledger: &mut Ledger) {
        let (bytes, trailer) = payload.split_at(payload.len().saturating_sub(4));
        let (Some(flag @ (b' ' | b'P')), Some(serial @ 1..)) =
            (trailer.first(), message::number(&trailer[1..]))
        else {
            fail(Check::Protocol, format!("link {} got the trailer {}", desk.link, trailer.escape_ascii()));
        };
        // Each message past the first window had to wait for an acknowledgement to make room.
        let session = &mut self.session;
        session.received.extend(message::tags_in(bytes).next().map(|tag| (serial, tag)));
        let chosen_after = match session.received.len().checked_sub(usize::from(desk.terms.window) + 1) {
            None => Some(session.began),
            Some(earlier) => session.acknowledged.get(earlier).copied(),
        };
        let Some(chosen_after) = chosen_after else {
            fail(Check::Protocol, format!("link {} got more than its window", desk.link));
        };
        diary::add(SerialWrapped, (session.received.len() == 1000).into());
        let share = ledger.arrived(&Arrival { link: desk.link, bytes, flagged: *flag == b'P', chosen_after });

        if self.state != State::Open || desk.hung || desk.does(Habit::DropsMessages) {
            return;
        }
        ledger.taken(share);
        if desk.does(Habit::LosesAnswers) {
            return count(AcknowledgementLost);
        }
        let late = desk.does(Habit::AnswersLate);
        diary::add(AcknowledgementLate, late.into());
        let delay = if late { desk.rng.pick(&[20, 400, 1500]) } else { 0 };
        self.owed.push((desk.rng.within(delay), serial));
        if desk.does(Habit::AnswersTwice) {
            count(AcknowledgementDoubled);
            self.owed.push((desk.rng.within(delay + 5), serial));
        }
    }

    pub fn has_flights(&self) -> bool {
        !self.session.flights.is_empty()
    }

    fn may_send(&self, desk: &Desk) -> bool {
        !self.session.stopped && self.session.flights.len() < desk.window.min(999) && desk.has_mail()
    }

    pub fn due(&self, desk: &Desk) -> Time {
        if !self.output.is_empty() || (self.state == State::Open && self.may_send(desk)) {
            return now();
        }
        let overdue = self.session.flights.iter().map(|flight| flight.due);
        let answers = self.owed.iter().map(|&(at, _)| at).filter(|_| self.state == State::Open);
        overdue.chain(answers).fold(self.resume_at, Time::min)
    }

    /// Sends what is due in an open session. Returns false if a message has had all its tries.
    pub fn speak(&mut self, desk: &mut Desk, ledger: &mut Ledger) -> bool {
        if self.resume_at <= now() {
            self.resume_at = Time::NEVER;
            self.write(message::RESUME, &[]);
        }
        let mut serials: Vec<_> = self.owed.extract_if(.., |(at, _)| *at <= now()).collect();
        if desk.does(Habit::AnswersLate) {
            desk.rng.shuffle(&mut serials);
        }
        if !serials.is_empty() {
            self.session.acknowledged.extend(serials.iter().map(|_| now()));
            let serials: Vec<_> = serials.iter().map(|(_, serial)| format!("{serial:03}")).collect();
            self.write(message::DATA, &[b"IMA", serials.concat().as_bytes()]);
        }
        if self.session.flights.iter().any(|flight| flight.due <= now() && flight.tries == 3) {
            return false;
        }
        for flight in self.session.flights.extract_if(.., |flight| flight.due <= now()).collect::<Vec<_>>() {
            let serial = desk.rng.bool().then_some(flight.serial);
            self.send(flight.tag, serial, flight.tries, desk, ledger);
        }
        while self.may_send(desk)
            && let Some(tag) = desk.repeats.pop_first().or_else(|| desk.outbox.pop_front())
        {
            self.send(tag, None, 0, desk, ledger);
        }
        true
    }

    fn send(&mut self, tag: Tag, serial: Option<usize>, tries: u32, desk: &Desk, ledger: &mut Ledger) {
        trace!("peer {}: sends message {tag} on connection {}", desk.link, self.connection);
        ledger.sent(tag);
        let entry = &ledger.entries[tag];
        if !desk.terms.batap {
            return self.write(message::DATA, &[&entry.bytes]);
        }
        let session = &mut self.session;
        let is_free = |serial: &usize| session.unanswered.get(serial).is_none_or(|&(_, copies)| copies == 0);
        let serial = serial.or_else(|| (1..=1000).map(|step| (session.serial + step) % 1000).find(is_free));
        // With every serial taken, the message waits until the session is given up.
        let Some(serial) = serial else {
            return session.flights.push(Flight { tag, serial: 0, tries: 3, due: now() });
        };
        session.serial = serial;
        let (under, copies) = session.unanswered.entry(serial).or_default();
        (*under, *copies) = (tag, *copies + 1);
        let patience = if desk.healthy { Duration::from_secs(20) } else { desk.terms.ack_timeout };
        session.flights.push(Flight { tag, serial, tries: tries + 1, due: now() + patience });
        diary::add(RepeatedByPeer, (entry.sends > 1).into());
        let trailer = format!("{}{serial:03}", if entry.sends > 1 { 'P' } else { ' ' });
        self.write(message::DATA, &[&entry.bytes, trailer.as_bytes()]);
    }
}
