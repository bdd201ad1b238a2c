//! What a connection does differently over UDP, where a packet can be lost, doubled, late or forged.
//!
//! A forged open must not draw a link's backlog. With BATAP, one message goes alone until its random serial is
//! acknowledged, and a link takes only so many opens. Without, or where the link asks for it, an open gets no seat
//! until its source has answered, and the link's sessions and queues know nothing of it.

use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_config::Rate;
use matip_record::LinkId;
use matip_wire::batap::Serial;
use matip_wire::matip;
use matip_wire::matip::{Hlds, Open, Packet};

use super::{Connection, State};
use crate::context::Context;
use crate::inbound::Later;
use crate::pace::Pace;
use crate::serials::Serials;
use crate::stream::Carrier;
use crate::{ConnectionId, Counter, EndCause, Engine, WorkerMessage};

/// How often our open is repeated until it is answered.
const OPEN_REPEAT: Duration = Duration::from_secs(1);
const QUERY_BYTES: usize = matip::HEADER_LEN;
/// A confirm, a refusal or a close.
const ANSWER_BYTES: usize = matip::HEADER_LEN + 1;

#[derive(Default)]
pub struct Pair {
    /// The bytes that have come outside a session, less those sent in return.
    credit: usize,
    /// The peer's last acceptable open, and its link.
    opening: Option<(LinkId, Open)>,
    /// When its open was confirmed, while it has not answered since.
    probe: Option<Time>,
    /// Data that came between the confirm and the answer to the probe.
    held: Vec<u8>,
    /// When to repeat our open or, in a session, our resume.
    repeat_at: Time,
    /// When the peer last said stop.
    stopped_at: Time,
}

impl Engine {
    /// The new connection is a pair of UDP ports. `secret` picks its first serial.
    #[cold]
    pub fn use_datagrams(&mut self, id: ConnectionId, secret: u32) {
        let connection = &mut self.connections[id.0];
        let first = Serial::new(1 + (secret % 999) as u16).unwrap_or(Serial::FIRST);
        connection.stream.serials = Some(Box::new(Serials::lossy(first)));
        connection.stream.carrier =
            if connection.dialled.is_some() { Carrier::UdpDialled } else { Carrier::UdpAccepted };
        connection.pair = Some(Box::default());
    }
}

impl Connection {
    fn pair(&mut self) -> &mut Pair {
        self.pair.as_mut().expect("only a UDP connection comes here")
    }

    /// Takes the place of [`Connection::control`]. `bytes` are those of the packet.
    #[cold]
    pub(super) fn control_pair(
        &mut self,
        packet: Packet<'_>,
        bytes: &[u8],
        cx: &mut Context,
    ) -> Result<(), Later> {
        let accepted = self.dialled.is_none();
        match (&self.state, packet) {
            (State::Open(_), Packet::Stop) => {
                self.pair().stopped_at = cx.now;
                return self.control(packet, cx);
            }
            (State::Closed(_), _) | (State::Offered(_), Packet::Open(_) | Packet::BadOpen(_)) if accepted => {
                self.hear_stranger(packet, bytes, cx);
            }
            (State::Offered(_), Packet::Accept) if accepted => {
                self.stream.serials.iter_mut().for_each(|serials| serials.forgive(cx.now));
                self.join_as_opened(false, cx);
            }
            // These have overtaken the confirm, or belong to the session before.
            (_, Packet::Data(_)) | (State::Offered(_), Packet::Close(_)) => {
                cx.counters.count(Counter::OutsideSession)
            }
            _ => return self.control(packet, cx),
        }
        Ok(())
    }

    fn hear_stranger(&mut self, packet: Packet<'_>, bytes: &[u8], cx: &mut Context) {
        // The peer repeats an open that gets no answer.
        if matches!(&packet, Packet::Open(open) if self.is_barred(open, cx)) {
            return cx.counters.count(Counter::OpensIgnored);
        }
        let pair = self.pair();
        pair.credit += bytes.len();
        match (packet, pair.probe) {
            (Packet::Open(open), _) => match cx.topology.admit(self.stream.peer, None, &open) {
                // No certificate can be shown over UDP.
                Ok(link) if cx.topology.terms(link).tls.is_some() => {
                    self.refuse_on_credit(matip::Refusal::UnknownSender, cx)
                }
                Ok(link) => self.probe(link, open, cx),
                Err(refusal) => self.refuse_on_credit(refusal, cx),
            },
            (Packet::BadOpen(refusal), _) => self.refuse_on_credit(refusal, cx),
            // An answer that came together with the open was sent before the query.
            (Packet::StatusResponse, Some(since)) if cx.now > since => self.join_as_opened(false, cx),
            (Packet::Close(_), _) => (pair.probe, pair.held) = Default::default(),
            (Packet::StatusQuery, Some(_)) => self.send_on_credit(Packet::StatusQuery, QUERY_BYTES, cx),
            (Packet::Data(_), Some(since)) => {
                if pair.held.len() + bytes.len() <= limits::UDP_HELD_BYTES {
                    pair.held.extend_from_slice(bytes);
                } else {
                    cx.counters.count(Counter::OutsideSession);
                }
                // A peer that goes on to send is as good as one that answers.
                if cx.now > since {
                    self.join_as_opened(false, cx);
                }
            }
            // The peer believes in a session, as it does after the switch has restarted.
            (Packet::Data(_) | Packet::StatusQuery, None) => {
                cx.counters.add(Counter::OutsideSession, (packet != Packet::StatusQuery).into());
                self.send_on_credit(Packet::Close(matip::NO_SESSION), ANSWER_BYTES, cx);
            }
            _ => {}
        }
    }

    fn spend(&mut self, bytes: usize) -> bool {
        let pair = self.pair();
        pair.credit.checked_sub(bytes).map(|rest| pair.credit = rest).is_some()
    }

    fn send_on_credit(&mut self, packet: Packet<'_>, bytes: usize, cx: &mut Context) {
        if self.spend(bytes) {
            self.stream.send(packet, cx);
        }
    }

    fn refuse_on_credit(&mut self, refusal: matip::Refusal, cx: &mut Context) {
        if self.spend(ANSWER_BYTES) {
            self.refuse(refusal, None, cx);
        }
    }

    /// The confirm and the query share a datagram, which on the wire is no longer than the shortest open.
    fn probe(&mut self, link: LinkId, open: Open, cx: &mut Context) {
        self.claim(link, &open);
        let pair = self.pair();
        // The peer may have restarted, and must not get acknowledgements for what it sent before.
        if pair.opening.replace((link, open)) != Some((link, open)) || open.batap {
            pair.held = Vec::new();
        }
        let terms = cx.topology.terms(link);
        if !terms.udp_probe {
            let burst = u32::from(terms.sessions) + limits::UDP_SPARE_OPENS;
            let (pace, booked) =
                (Pace::new(Rate { per_second: 1, burst }), cx.udp_opens.entry(link).or_default());
            if !pace.allows(*booked, cx.now) {
                return cx.counters.count(Counter::OpensIgnored);
            }
            *booked = pace.book(*booked, cx.now);
            return self.join_as_opened(true, cx);
        }
        pair.probe.get_or_insert(cx.now);
        pair.credit = 0;
        self.stream.send(Packet::Accept, cx);
        self.stream.send(Packet::StatusQuery, cx);
        self.wait(State::Closed, limits::OPEN_DEADLINE, cx);
    }

    fn join_as_opened(&mut self, confirm: bool, cx: &mut Context) {
        self.pair().probe = None;
        if let Some((link, _)) = self.pair().opening {
            let yields = self.local.is_some_and(|local| self.stream.peer.ip() < local);
            self.join(link, confirm, yields, cx);
        }
    }

    /// Its session has just opened. The home hears of the transport before it is asked to lend.
    pub(super) fn seat_pair(&mut self, link: LinkId, cx: &mut Context) {
        cx.post_home(link, WorkerMessage::Datagrams(link));
        self.pair().credit = 0;
        let held = std::mem::take(&mut self.pair().held);
        self.input = [&held[..], &self.input[..]].concat().as_slice().into();
        self.repeat_after(limits::UDP_IDLE, cx);
    }

    /// The switch cannot dial a peer that came to it, but it can open anew on the same pair.
    pub(super) fn reopen(&mut self, cx: &mut Context) {
        cx.counters.count(Counter::Unanswered);
        cx.gate.closed(self.stream.id);
        self.wait(State::Offered, limits::CONFIRM_DEADLINE, cx);
        self.repeat_after(Duration::ZERO, cx);
    }

    pub(super) fn await_confirm(&mut self, cx: &mut Context) {
        self.repeat_after(OPEN_REPEAT, cx);
    }

    fn repeat_after(&mut self, pause: Duration, cx: &mut Context) {
        self.pair().repeat_at = cx.now + pause;
        self.stream.wake_by(cx.now + pause, cx);
    }

    /// Makes up for the control packets that may have been lost.
    #[cold]
    pub(super) fn on_pair_timer(&mut self, cx: &mut Context) {
        let &mut Pair { repeat_at, stopped_at, opening, probe, .. } = self.pair();
        let was_guessed_at = self.stream.serials.as_ref().is_some_and(|serials| serials.was_guessed_at());
        match &mut self.state {
            State::Open(_) if was_guessed_at => self.end(EndCause::Unacknowledged, cx),
            State::Closed(due) if *due <= cx.now && probe.is_some() => self.end(EndCause::Unproven, cx),
            State::Open(_) | State::Offered(_) if cx.now < repeat_at => self.stream.wake_by(repeat_at, cx),
            State::Open(session) => {
                if session.outbound.is_stopped() && cx.now - stopped_at >= limits::UDP_IDLE {
                    session.resume(&mut self.stream, cx);
                }
                if cx.topology.terms(session.link).stop_resume && !session.is_ending() {
                    let packet =
                        if session.inbound.blocker.is_none() { Packet::Resume } else { Packet::Stop };
                    self.stream.send(packet, cx);
                }
                self.repeat_after(limits::UDP_IDLE, cx);
            }
            &mut State::Offered(due) if cx.now < due => {
                if let Some(link) = self.dialled {
                    self.offer(link, cx);
                    self.state = State::Offered(due);
                } else if let Some((_, open)) = opening {
                    let hlds = open
                        .hlds
                        .map(|Hlds { sender, recipient }| Hlds { sender: recipient, recipient: sender });
                    self.stream.send(Packet::Open(Open { hlds, gateway: false, ..open }), cx);
                    self.await_confirm(cx);
                }
            }
            _ => {}
        }
    }
}
