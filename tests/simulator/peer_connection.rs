//! One connection as its peer sees it: a MATIP session, and BATAP in both directions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use matip_common::{limits, time::Time};

use crate::context::{self, Occurrence::*, RngExt, count, count_if, now};
use crate::message::{self, Tag, packet};
use crate::oracle::{Arrival, Oracle};
use crate::peer::{Misbehaviour, PeerState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    AwaitingOpen,
    Offered,
    Open,
    /// The peer has finished sending, and reads on.
    Finished,
}

pub struct PeerConnection {
    pub id: usize,
    pub state: State,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// When to send the resume that ends a stop.
    pub resume_at: Time,
    /// The serials to acknowledge, each with the time at which to do so.
    pub owed: Vec<(Time, usize)>,
    /// The most connections of the link that the switch has held at once, while the peer has had this one.
    pub most_held: usize,
    offered: Time,
    session: Session,
}

#[derive(Default)]
struct Session {
    stopped: bool,
    serial: usize,
    in_flight: Vec<InFlight>,
    /// For each serial, the message sent under it and how many of its copies are unacknowledged.
    unanswered: BTreeMap<usize, (Tag, u32)>,
    /// When the peer began the session, and when it sent each acknowledgement.
    began: Time,
    acknowledged: Vec<Time>,
    received: BTreeSet<(usize, Tag)>,
}

struct InFlight {
    tag: Tag,
    serial: usize,
    tries: u32,
    due: Time,
}

impl PeerConnection {
    pub fn new(id: usize) -> PeerConnection {
        let (input, output, owed, most_held, session) = Default::default();
        let (state, resume_at) = (State::AwaitingOpen, Time::NEVER);
        PeerConnection { id, state, input, output, resume_at, owed, most_held, offered: now(), session }
    }

    pub fn write(&mut self, command: u8, parts: &[&[u8]]) {
        if self.state != State::Finished {
            self.output.append(&mut packet(command, parts));
        }
    }

    pub fn offer(&mut self, peer: &PeerState) {
        self.output.append(&mut message::open(peer.config.batap));
        (self.state, self.offered) = (State::Offered, now());
    }

    /// Ends the session. Its unacknowledged messages will be sent again.
    pub fn end_session(&mut self, next: State, peer: &mut PeerState) {
        peer.repeats.extend(self.session.in_flight.drain(..).map(|sent| sent.tag));
        (self.state, self.resume_at) = (next, Time::NEVER);
        if !peer.has(Misbehaviour::AnswersInNextSession) {
            self.owed.clear();
        }
    }

    fn begin_session(&mut self, began: Time, peer: &mut PeerState) {
        trace!("peer {}: a session opens on connection {}", peer.link, self.id);
        context::add(AcknowledgementInNextSession, self.owed.len() as u64);
        let serial = if peer.rng.one_in(8) { 990 } else { 0 };
        (self.state, self.session) = (State::Open, Session { began, serial, ..Session::default() });
    }

    /// Handles a packet that the switch wrote at the time `written`. Returns whether the connection stays open.
    pub fn handle(
        &mut self,
        command: u8,
        body: &[u8],
        written: Time,
        peer: &mut PeerState,
        oracle: &mut Oracle,
    ) -> bool {
        match (command, self.state) {
            (message::DATA, _) if !peer.config.batap => {
                let (link, chosen_after) = (peer.link, self.session.began);
                let delivery = oracle.arrived(&Arrival { link, bytes: body, flagged: false, chosen_after });
                oracle.taken(delivery);
            }
            (message::DATA, _) => match body.strip_prefix(b"IMA") {
                Some(serials) => {
                    serials.chunks(3).for_each(|serial| self.answered(serial, written, peer, oracle))
                }
                None => self.receive(body, peer, oracle),
            },
            (message::OPEN, State::AwaitingOpen) => {
                self.write(message::CONFIRM, &[&[0]]);
                self.begin_session(now(), peer);
            }
            (message::CONFIRM, State::Offered) if body == [0] => self.begin_session(self.offered, peer),
            (message::CONFIRM, State::Offered) if body == [0x47] => {
                // The switch may refuse an open only while too many of the link's old connections are still draining.
                let limit = usize::from(peer.config.sessions) + limits::UNDRAINED_CONNECTIONS;
                let is_justified = !peer.config.batap && self.most_held > limit;
                check!(
                    Protocol,
                    is_justified,
                    "link {} was refused with {} connections",
                    peer.link,
                    self.most_held
                );
                return false;
            }
            (message::OPEN, State::Offered) | (message::OPEN | message::CONFIRM, State::Finished) => {}
            (message::CLOSE, _) => return false,
            (message::STATUS_QUERY, _) => self.write(message::STATUS_RESPONSE, &[]),
            (message::STOP | message::RESUME, _) => {
                self.session.stopped = command == message::STOP;
                count_if(StoppedBySwitch, self.session.stopped);
            }
            _ => fail!(Protocol, "link {} got {command:02X} {body:02X?} out of turn", peer.link),
        }
        true
    }

    fn answered(&mut self, serial: &[u8], written: Time, peer: &mut PeerState, oracle: &mut Oracle) {
        let sent = message::number(serial).and_then(|serial| self.session.unanswered.get_mut(&serial));
        let Some((tag, copies @ 1..)) = sent else {
            fail!(StrayAcknowledgement, "link {} got a stray IMA{}", peer.link, serial.escape_ascii());
        };
        trace!("peer {}: message {tag} is acknowledged", peer.link);
        *copies -= 1;
        oracle.acknowledged(*tag, written);
        self.session.in_flight.retain(|sent| sent.tag != *tag);
        peer.repeats.remove(tag);
    }

    fn receive(&mut self, payload: &[u8], peer: &mut PeerState, oracle: &mut Oracle) {
        let (bytes, trailer) = payload.split_at(payload.len().saturating_sub(4));
        let (Some(flag @ (b' ' | b'P')), Some(serial @ 1..)) =
            (trailer.first(), message::number(&trailer[1..]))
        else {
            fail!(Protocol, "link {} got the trailer {}", peer.link, trailer.escape_ascii());
        };
        // Each message past the first window had to wait for an acknowledgement to make room.
        let session = &mut self.session;
        session.received.extend(message::tags_in(bytes).next().map(|tag| (serial, tag)));
        let chosen_after = match session.received.len().checked_sub(usize::from(peer.config.window) + 1) {
            None => Some(session.began),
            Some(earlier) => session.acknowledged.get(earlier).copied(),
        };
        let Some(chosen_after) = chosen_after else {
            fail!(Protocol, "link {} got more than its window", peer.link);
        };
        count_if(SerialWrapped, session.received.len() == 1000);
        let delivery =
            oracle.arrived(&Arrival { link: peer.link, bytes, flagged: *flag == b'P', chosen_after });

        if self.state != State::Open || peer.hung || peer.does(Misbehaviour::DropsMessages) {
            return;
        }
        oracle.taken(delivery);
        if peer.does(Misbehaviour::LosesAnswers) {
            return count(AcknowledgementLost);
        }
        let late = peer.does(Misbehaviour::AnswersLate);
        count_if(AcknowledgementLate, late);
        let delay = if late { peer.rng.pick(&[20, 400, 1500]) } else { 0 };
        self.owed.push((peer.rng.within(delay), serial));
        if peer.does(Misbehaviour::AnswersTwice) {
            count(AcknowledgementDoubled);
            self.owed.push((peer.rng.within(delay + 5), serial));
        }
    }

    pub fn has_in_flight(&self) -> bool {
        !self.session.in_flight.is_empty()
    }

    fn may_send(&self, peer: &PeerState) -> bool {
        !self.session.stopped && self.session.in_flight.len() < peer.window.min(999) && peer.has_unsent()
    }

    pub fn due(&self, peer: &PeerState) -> Time {
        if !self.output.is_empty() || (self.state == State::Open && self.may_send(peer)) {
            return now();
        }
        let overdue = self.session.in_flight.iter().map(|sent| sent.due);
        let answers = self.owed.iter().map(|&(at, _)| at).filter(|_| self.state == State::Open);
        overdue.chain(answers).fold(self.resume_at, Time::min)
    }

    /// Sends what is due in an open session. Returns false if a message has had all its tries.
    pub fn send_due(&mut self, peer: &mut PeerState, oracle: &mut Oracle) -> bool {
        if self.resume_at <= now() {
            self.resume_at = Time::NEVER;
            self.write(message::RESUME, &[]);
        }
        let mut serials: Vec<_> = self.owed.extract_if(.., |(at, _)| *at <= now()).collect();
        if peer.does(Misbehaviour::AnswersLate) {
            peer.rng.shuffle(&mut serials);
        }
        if !serials.is_empty() {
            self.session.acknowledged.extend(serials.iter().map(|_| now()));
            let serials: Vec<_> = serials.iter().map(|(_, serial)| format!("{serial:03}")).collect();
            self.write(message::DATA, &[b"IMA", serials.concat().as_bytes()]);
        }
        if self.session.in_flight.iter().any(|sent| sent.due <= now() && sent.tries == 3) {
            return false;
        }
        for sent in self.session.in_flight.extract_if(.., |sent| sent.due <= now()).collect::<Vec<_>>() {
            let serial = peer.rng.bool().then_some(sent.serial);
            self.send(sent.tag, serial, sent.tries, peer, oracle);
        }
        while self.may_send(peer)
            && let Some(tag) = peer.repeats.pop_first().or_else(|| peer.outbox.pop_front())
        {
            self.send(tag, None, 0, peer, oracle);
        }
        true
    }

    fn send(&mut self, tag: Tag, serial: Option<usize>, tries: u32, peer: &PeerState, oracle: &mut Oracle) {
        trace!("peer {}: sends message {tag} on connection {}", peer.link, self.id);
        oracle.sent(tag);
        let entry = &oracle.messages[tag];
        if !peer.config.batap {
            return self.write(message::DATA, &[&entry.bytes]);
        }
        let session = &mut self.session;
        let is_free = |serial: &usize| session.unanswered.get(serial).is_none_or(|&(_, copies)| copies == 0);
        let serial = serial.or_else(|| (1..=1000).map(|step| (session.serial + step) % 1000).find(is_free));
        // With every serial taken, the message waits until the session is given up.
        let Some(serial) = serial else {
            return session.in_flight.push(InFlight { tag, serial: 0, tries: 3, due: now() });
        };
        session.serial = serial;
        let (under, copies) = session.unanswered.entry(serial).or_default();
        (*under, *copies) = (tag, *copies + 1);
        let timeout = if peer.healthy { Duration::from_secs(20) } else { peer.config.ack_timeout };
        session.in_flight.push(InFlight { tag, serial, tries: tries + 1, due: now() + timeout });
        count_if(RepeatedByPeer, entry.sends > 1);
        let trailer = format!("{}{serial:03}", if entry.sends > 1 { 'P' } else { ' ' });
        self.write(message::DATA, &[&entry.bytes, trailer.as_bytes()]);
    }
}
