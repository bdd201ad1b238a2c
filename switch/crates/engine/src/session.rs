//! One open MATIP session: its two halves, its status queries, and the ways that it ends.

mod draining;

use std::sync::Arc;
use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_config as config;
use matip_record::{HeaderTemplate, LinkId};
use matip_wire::batap::Payload;
use matip_wire::matip::Packet;
use matip_wire::{batap, matip};

use self::draining::Drain;
use super::batcher::FollowUp;
use super::context::Context;
use super::inbound::{Inbound, Later};
use super::intake::Blocker;
use super::outbound::Outbound;
use super::stream::Stream;
use super::{Counter, EndCause, Event, SessionId, WorkerMessage};

/// How often an ending session looks whether it is over.
const ENDING_TICK: Duration = Duration::from_millis(20);
/// A peer that has sent nothing for this long has nothing more on the way.
const QUIET: Duration = Duration::from_millis(200);
/// Enough for a delayed TCP acknowledgement.
const LAST_TCP_ACK: Duration = Duration::from_millis(250);
/// How long acknowledgements are kept back at shutdown to let the sender's window fill.
const WITHHOLD: Duration = Duration::from_secs(1);

pub struct Session {
    pub id: SessionId,
    pub link: LinkId,
    pub inbound: Inbound,
    pub outbound: Outbound,
    batap: bool,
    /// Whether the peer said stop together with its open, and has not taken that back.
    pub only_sends: bool,
    payloads: Payloads,
    terms: Arc<config::Link>,
    ending: Option<Ending>,
    /// The status queries sent since the peer was last heard, at that time.
    queries: (u32, Time),
}

/// What its data packets hold.
#[derive(Clone, Copy)]
enum Payloads {
    Plain,
    Batap,
    Translated,
    /// Messages that have to wait until the link's earlier connections have drained.
    Behind,
}

impl Payloads {
    fn of(terms: &config::Link) -> Payloads {
        match terms.charset {
            Some(_) => Payloads::Translated,
            None if terms.batap => Payloads::Batap,
            None => Payloads::Plain,
        }
    }
}

#[derive(Clone, Copy)]
struct Ending {
    cause: EndCause,
    not_before: Time,
    deadline: Time,
    withhold_until: Time,
    close_sent: bool,
    drain: Option<Drain>,
}

impl Ending {
    fn new(cause: EndCause, deadline: Time, close_sent: bool, cx: &Context) -> Ending {
        let (not_before, withhold_until) = (cx.now + ENDING_TICK, cx.now + WITHHOLD);
        Ending { cause, not_before, deadline, withhold_until, close_sent, drain: None }
    }
}

impl Session {
    pub fn open(id: SessionId, link: LinkId, behind: bool, stream: &mut Stream, cx: &mut Context) -> Session {
        let terms = cx.topology.terms(link).clone();
        if let Some(serials) = &mut stream.serials {
            serials.restart();
        }
        if let Some(idle) = stream.status_query(&terms) {
            stream.wake_by(cx.now + idle, cx);
        }
        cx.post_home(link, WorkerMessage::Resume(link, id));
        cx.counters.count(Counter::SessionsOpened);
        cx.events.push(Event::Opened { link, peer: stream.peer });
        Session {
            id,
            link,
            inbound: Inbound::new(
                id,
                terms.clone(),
                HeaderTemplate::new(link, stream.peer).translated(terms.charset.is_some()),
                stream.carrier,
            ),
            outbound: Outbound::new(id, cx.topology.link(link).owner, terms.clone()),
            batap: terms.batap,
            only_sends: false,
            payloads: if behind { Payloads::Behind } else { Payloads::of(&terms) },
            terms,
            ending: None,
            queries: (0, cx.now),
        }
    }

    /// Takes on the link's present terms, which differ in none of the keys that need a new session.
    pub fn adopt_terms(&mut self, stream: &mut Stream, cx: &mut Context) {
        let terms = cx.topology.terms(self.link).clone();
        if stream.status_query(&terms) != stream.status_query(&self.terms) {
            self.queries = (0, cx.now);
            stream.wake_by(cx.now, cx);
        }
        (self.inbound.terms, self.outbound.terms, self.terms) = (terms.clone(), terms.clone(), terms);
    }

    /// The connections before it have drained.
    pub fn proceed(&mut self) {
        (self.payloads, self.inbound.behind) = (Payloads::of(&self.terms), false);
    }

    #[inline]
    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.inbound.wants_input() && !self.has_heard_end()
    }

    /// Whether nothing more of its stream belongs to it.
    #[inline]
    pub fn has_heard_end(&self) -> bool {
        self.ending
            .as_ref()
            .is_some_and(|ending| ending.drain.map_or(!ending.cause.is_gentle(), |drain| drain.is_over))
    }

    /// Takes the data packets that `bytes` start with, for as long as it can, and returns the rest.
    #[inline(always)]
    pub fn take_data<'a>(&mut self, mut bytes: &'a [u8], stream: &mut Stream, cx: &mut Context) -> &'a [u8] {
        loop {
            if let Payloads::Plain = self.payloads {
                bytes = self.inbound.plain_run(bytes, cx);
            }
            match matip::split_data(bytes) {
                Some((payload, rest)) if self.data(payload, stream, cx).is_ok() => bytes = rest,
                _ => return bytes,
            }
        }
    }

    #[inline(always)]
    fn data(&mut self, payload: &[u8], stream: &mut Stream, cx: &mut Context) -> Result<(), Later> {
        if payload.is_empty() {
            cx.counters.count(Counter::EmptyPackets);
            return Ok(());
        }
        match self.payloads {
            Payloads::Plain => return self.inbound.plain(payload, stream, cx),
            Payloads::Translated => return self.translated(payload, stream, cx),
            Payloads::Behind => {
                self.inbound.behind = true;
                self.inbound.push_back(stream, cx);
                return Err(Later);
            }
            Payloads::Batap => {}
        }
        match batap::decode(payload).ok() {
            Some(Payload::Ack(serials)) => {
                serials.for_each(|serial| self.outbound.acknowledged(serial, stream, cx));
                Ok(())
            }
            decoded => self.inbound.protected(payload, decoded, stream, cx),
        }
    }

    #[cold]
    fn translated(&mut self, payload: &[u8], stream: &mut Stream, cx: &mut Context) -> Result<(), Later> {
        let charset = self.terms.charset.as_deref().expect("only a link with a charset translates");
        if !self.batap {
            return self.inbound.translated(charset, payload, stream, cx);
        }
        let was_acknowledgement = charset.read(payload[0]) == b'I'
            && cx.in_ascii(charset, payload, |ascii, cx| {
                let Ok(Payload::Ack(serials)) = batap::decode(ascii) else { return false };
                serials.for_each(|serial| self.outbound.acknowledged(serial, stream, cx));
                true
            });
        if was_acknowledgement { Ok(()) } else { self.inbound.protected(payload, None, stream, cx) }
    }

    pub fn stop(&mut self, cx: &mut Context) {
        self.outbound.stop();
        cx.post_home(self.link, WorkerMessage::Pause(self.link, self.id));
    }

    pub fn resume(&mut self, stream: &mut Stream, cx: &mut Context) {
        if !self.is_ending() {
            self.only_sends = false;
            self.outbound.resume(stream, cx);
            cx.post_home(self.link, WorkerMessage::Resume(self.link, self.id));
        }
    }

    pub fn is_pushed_back(&self) -> bool {
        self.inbound.is_pushed_back() && (!self.is_ending() || self.is_draining())
    }

    pub fn on_timer(&mut self, stream: &mut Stream, cx: &mut Context) {
        if self.is_pushed_back() && !self.is_draining() {
            stream.wake_by(cx.now + limits::UNREAD_CHECK, cx);
            // The resume may lie unread behind messages that wait for this very link to drain.
            let may_resume = !self.only_sends || self.inbound.blocker == Some(Blocker::Link(self.link));
            if may_resume
                && self.outbound.is_stopped()
                && cx.now - self.inbound.blocked_at >= limits::UNREAD_STOP
            {
                self.resume(stream, cx);
            }
        }
        if let Err(cause) = self.outbound.repeat_overdue(stream, cx).and_then(|()| self.query(stream, cx)) {
            self.end(cause, stream, cx);
        }
    }

    fn query(&mut self, stream: &mut Stream, cx: &mut Context) -> Result<(), EndCause> {
        let Some(idle) = stream.status_query(&self.terms).filter(|_| !self.is_ending()) else {
            return Ok(());
        };
        // An answer cannot be missed on a stream that is not being read.
        let heard = if self.wants_input() { stream.heard } else { cx.now };
        if heard > self.queries.1 {
            self.queries = (0, heard);
        }
        let due = |(count, heard): (u32, Time)| heard + idle * (count + 1);
        if due(self.queries) <= cx.now {
            if self.queries.0 == limits::UNANSWERED_STATUS_QUERIES {
                return Err(EndCause::Silent);
            }
            self.queries.0 += 1;
            stream.send(Packet::StatusQuery, cx);
        }
        stream.wake_by(due(self.queries), cx);
        Ok(())
    }

    /// Starts to end the session. Nothing new is sent from here on, and what is outstanding gets as long
    /// as the cause allows. A gentle ending gives way to any other.
    pub fn end(&mut self, cause: EndCause, stream: &mut Stream, cx: &mut Context) {
        let patience = match cause {
            _ if cause.is_planned() || cause == EndCause::Overrun => limits::SHUTDOWN_SESSIONS,
            EndCause::Replaced => limits::REPLACED_SESSION,
            // The peer may have closed only its own direction, and still wait for acknowledgements.
            EndCause::HungUp if self.batap => limits::SHUTDOWN_SESSIONS,
            EndCause::Broken(_) => Duration::ZERO,
            _ if self.batap || cause.is_ours() => Duration::ZERO,
            _ => LAST_TCP_ACK,
        };
        let deadline = cx.now + patience;
        match &mut self.ending {
            Some(Ending { drain: Some(drain), .. }) if !cause.is_gentle() => drain.is_over = true,
            Some(Ending { drain: Some(_), .. }) if !cause.is_awaited() => {}
            Some(ending) => {
                ending.deadline = ending.deadline.min(deadline);
                if ending.cause.is_gentle() && (!cause.is_gentle() || (cause.is_awaited() && !self.batap)) {
                    ending.cause = cause;
                }
            }
            None => {
                self.ending = Some(Ending::new(cause, deadline, stream.reopens(cause), cx));
                self.stop(cx);
            }
        }
        if cause.is_planned() && !self.batap && cx.leaving.iter().all(|&(session, ..)| session != self.id) {
            cx.leaving.push((self.id, self.link));
            // The limits give way to it, so it may not have to wait any longer.
            cx.intake.retry_all = true;
        }
        if cause.is_planned() {
            self.inbound.tell_to_stop(stream, cx);
        }
        stream.stir(cx);
    }

    /// Adds to the output whatever is due. Returns the cause once the session is over.
    #[inline]
    pub fn advance(&mut self, stream: &mut Stream, cx: &mut Context) -> Option<EndCause> {
        if !self.is_ending() {
            self.inbound.reply(stream, cx);
            let overrun = self.inbound.is_overrun().then_some(EndCause::Overrun);
            let cause = overrun.or_else(|| self.outbound.send_waiting(stream, cx).err())?;
            self.end(cause, stream, cx);
        }
        self.wind_down(stream, cx)
    }

    #[cold]
    fn wind_down(&mut self, stream: &mut Stream, cx: &mut Context) -> Option<EndCause> {
        let Ending { cause, not_before, deadline, .. } = self.ending?;
        let (landed, committed) = (self.outbound.is_idle(), self.inbound.uncommitted == 0);
        let quiet = cx.now >= not_before.max(stream.heard + QUIET) && self.inbound.wants_input();
        let unread = match cause {
            EndCause::Replaced if self.inbound.is_pushed_back() => true,
            EndCause::Replaced | EndCause::Operator => cx.now >= deadline && !quiet,
            _ => false,
        };
        if unread && self.may_drain(stream) {
            self.drain(cause, stream, cx);
        }
        if self.is_draining() {
            return self.go_on_draining(stream, cx);
        }
        let ending = self.ending.as_mut()?;
        let over = cx.now >= ending.deadline
            || match cause {
                _ if cause.is_planned() => quiet && committed && landed,
                EndCause::Replaced => quiet && committed,
                EndCause::Overrun => landed,
                _ if self.batap => committed,
                _ => landed,
            };
        // A sender whose window is full falls quiet. The close then travels with its last
        // acknowledgements, and it is left with nothing to repeat.
        let withheld = cause.is_planned() && !over && cx.now < ending.withhold_until;
        if (cause.is_ours() || cause == EndCause::HungUp) && !withheld {
            self.inbound.acknowledge(stream, cx);
            if cx.now >= ending.withhold_until {
                ending.withhold_until = cx.now + WITHHOLD;
            }
        }
        // Without BATAP only the close can stop a sender, and what it has sent by then is still taken.
        let early = cause.is_planned() && !self.batap;
        if cause.is_ours() && (over || early) && !std::mem::replace(&mut ending.close_sent, true) {
            stream.send(Packet::Close(0), cx);
        }
        stream.wake_by(cx.now + ENDING_TICK, cx);
        over.then_some(cause)
    }

    /// Gives back what was not delivered; any byte of the stream before `left` may reach the peer. The
    /// seat is given up only when all that came in has committed, so that a later session's messages
    /// cannot overtake this one's.
    pub fn finish(mut self, cause: EndCause, left: u64, stream: &Stream, cx: &mut Context) {
        if self.inbound.blocker.is_some() {
            cx.intake.stop_waiting(stream.id);
        }
        cx.leaving.retain(|&(session, ..)| session != self.id);
        if self.went_unanswered(cause) && self.batap && !self.outbound.is_idle() {
            let timed_out = cause == EndCause::Unacknowledged;
            cx.post_home(self.link, WorkerMessage::Unacknowledged { link: self.link, timed_out });
        }
        self.outbound.give_up(left, cx);
        cx.batcher.after_commit(FollowUp::Leave(self.link, self.id));
        if !self.is_draining() {
            self.report_end(cause, stream, cx);
        }
    }

    /// Whether the peer has failed to answer what it was sent, in a session that ends for `cause`.
    pub fn went_unanswered(&self, cause: EndCause) -> bool {
        matches!(cause, EndCause::Unacknowledged | EndCause::Silent)
            || ((!cause.is_ours() || cause == EndCause::Overrun) && self.outbound.is_ignored())
    }

    fn report_end(&self, cause: EndCause, stream: &Stream, cx: &mut Context) {
        cx.counters.count(Counter::SessionsEnded);
        cx.events.push(Event::Ended { link: self.link, peer: stream.peer, cause });
    }
}
