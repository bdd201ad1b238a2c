//! What a connection does with MATIP's control packets, and how an open becomes a session (RFC 2351, 8 and 10).

use matip_common::limits;
use matip_record::LinkId;
use matip_wire::matip::{Hld, Hlds, Open, Packet, Refusal};

use super::{Connection, State};
use crate::context::Context;
use crate::gauges::Mishap;
use crate::inbound::Later;
use crate::session::Session;
use crate::{Counter, EndCause, Event, SessionId, WorkerMessage};

impl Connection {
    #[cold]
    pub(super) fn control(&mut self, packet: Packet<'_>, cx: &mut Context) -> Result<(), Later> {
        let yields = self.local.is_some_and(|local| self.stream.peer.ip() < local);
        let barred = matches!(&packet, Packet::Open(open) if self.is_barred(open, cx));
        if self.current_session().is_some_and(Session::is_draining) && self.may_skip(&packet, cx) {
            return Ok(());
        }
        match (&mut self.state, packet) {
            (_, Packet::Data(_)) => self.end(EndCause::DataBeforeOpen, cx),
            (_, Packet::StatusQuery) => self.stream.send(Packet::StatusResponse, cx),
            (_, Packet::Unknown(_)) => cx.counters.count(Counter::UnknownCommands),
            (State::Open(_), Packet::Open(_) | Packet::BadOpen(_)) => {
                self.end(EndCause::Reopened, cx);
                return Err(Later);
            }
            (State::Open(_), Packet::Close(code)) => self.end(EndCause::Closed(code), cx),
            (State::Open(session), Packet::Stop) => session.stop(cx),
            (State::Open(session), Packet::Resume) => session.resume(&mut self.stream, cx),
            // When opens cross, the one from the lower address is ignored.
            (State::Offered(_), Packet::Open(_) | Packet::BadOpen(_)) if yields => {}
            (_, Packet::Open(_)) if barred => {
                (self.state, self.link) = (State::Barred, self.dialled);
                return Err(Later);
            }
            (_, Packet::Open(open)) => match cx.topology.admit(self.stream.peer, self.dialled, &open) {
                Ok(link) => match self.authenticate(link, cx) {
                    Ok(()) => {
                        self.claim(link, &open);
                        self.join(link, true, yields && self.dialled.is_none(), cx);
                    }
                    // Judging a certificate is costly, so a connection gets one try.
                    Err(fault) => {
                        self.stream.send(Packet::Refuse(Refusal::UnknownSender), cx);
                        cx.counters.count(Counter::Refused);
                        cx.gauges.note(link, Mishap::Unrecognised(self.stream.peer, fault), cx.wall);
                        self.end(EndCause::Tls(fault), cx);
                    }
                },
                Err(refusal) => self.refuse(refusal, open.hlds.map(|hlds| hlds.sender), cx),
            },
            (_, Packet::BadOpen(refusal)) => self.refuse(refusal, None, cx),
            (State::Offered(_), Packet::Accept) => {
                self.join(self.dialled.expect("only a dialled connection offers"), false, false, cx);
            }
            (State::Offered(_), Packet::Refuse(refusal)) => self.end(EndCause::Refused(refusal), cx),
            (State::Offered(_), Packet::Close(code)) => self.end(EndCause::Closed(code), cx),
            // An answer to nothing that was asked, or flow control outside a session.
            _ => {}
        }
        Ok(())
    }

    /// A connection that is draining gets no answers and no further session. All its messages are taken, as long as
    /// they are of the same link.
    fn may_skip(&self, packet: &Packet<'_>, cx: &Context) -> bool {
        match packet {
            Packet::Open(open) => cx.topology.admit(self.stream.peer, self.dialled, open).ok() == self.link,
            other => !matches!(other, Packet::BadOpen(_)),
        }
    }

    pub(super) fn offer(&mut self, link: LinkId, cx: &mut Context) {
        let terms = cx.topology.terms(link);
        let [sender, recipient] = [terms.local_hld, terms.peer_hld].map(|hld| hld.unwrap_or(Hld(0)));
        let hlds = terms.local_hld.or(terms.peer_hld).map(|_| Hlds { sender, recipient });
        let open = Open { coding: terms.coding, batap: terms.batap, gateway: false, hlds };
        self.stream.send(Packet::Open(open), cx);
        self.wait(State::Offered, limits::CONFIRM_DEADLINE, cx);
        if self.pair.is_some() {
            self.await_confirm(cx);
        }
    }

    /// On a connection that we dialled, the handshake has judged the peer already.
    fn authenticate(&self, link: LinkId, cx: &Context) -> Result<(), matip_tls::TlsError> {
        let partner = cx.topology.terms(link).tls.as_ref().filter(|_| self.dialled.is_none());
        partner.map_or(Ok(()), |partner| partner.verify(&self.certificates, cx.wall))
    }

    pub(super) fn refuse(&mut self, refusal: Refusal, sender: Option<Hld>, cx: &mut Context) {
        let peer = self.stream.peer;
        if let Some(link) = self.link.or(self.dialled).or_else(|| cx.topology.link_for(peer.ip(), sender)) {
            cx.gauges.note(link, Mishap::Refused(peer, refusal), cx.wall);
        }
        self.stream.send(Packet::Refuse(refusal), cx);
        cx.counters.count(Counter::Refused);
        cx.events.push(Event::Refused { peer, refusal });
    }

    pub(super) fn claim(&mut self, link: LinkId, open: &Open) {
        (self.link, self.sender) = (Some(link), open.hlds.map(|hlds| hlds.sender));
    }

    pub(super) fn join(&mut self, link: LinkId, confirm: bool, yields: bool, cx: &mut Context) {
        cx.sessions_begun = cx.sessions_begun.wrapping_add(1);
        let session = SessionId::new(cx.worker, self.stream.id, cx.sessions_begun);
        self.state = State::Seating { link, session, confirm };
        cx.post_home(link, WorkerMessage::Join { link, session, yields });
    }

    /// The home's answer to a join: whether the session is behind connections that are draining.
    pub(crate) fn seat(&mut self, id: SessionId, answer: Result<bool, Refusal>, cx: &mut Context) {
        let State::Seating { link, session, confirm } = self.state else { return };
        if session != id {
            return;
        }
        if let Err(refusal) = answer {
            self.wait(State::Closed, cx.topology.census.caps.open_timeout, cx);
            return self.refuse(refusal, None, cx);
        }
        if confirm {
            self.stream.send(Packet::Accept, cx);
        }
        if self.pair.is_some() {
            self.seat_pair(link, cx);
        }
        self.state = State::Open(Session::open(id, link, answer == Ok(true), &mut self.stream, cx));
        self.opened.get_or_insert(cx.now);
        cx.gate.opened(self.stream.id);
        self.consume_input(cx);
        if let Some(session) = self.open_session() {
            session.only_sends = session.outbound.is_stopped();
        }
        self.stream.stir(cx);
    }

    pub(crate) fn lift_bar(&mut self, cx: &mut Context) {
        if matches!(self.state, State::Barred) {
            self.wait(State::Closed, cx.topology.census.caps.open_timeout, cx);
            self.stream.stir(cx);
        }
    }

    /// Whether a changeover is under way that would end the session of this open.
    pub(super) fn is_barred(&self, open: &Open, cx: &Context) -> bool {
        let (peer, sender) = (self.stream.peer, open.hlds.map(|hlds| hlds.sender));
        cx.changeover.as_ref().is_some_and(|changeover| {
            let link = self.dialled.or_else(|| cx.topology.link_for(peer.ip(), sender));
            !link.is_some_and(|link| changeover.keeps(link, peer, self.dialled.is_some(), sender))
        })
    }
}
