//! One open MATIP session: its two halves, its status queries, and the ways that it ends.
//!
//! A sender without BATAP takes TCP's acknowledgement for ours, and never repeats a message. So when such a session
//! ends with input unread, it *drains*: it gives up its slot at once, and its connection is read to the end, however
//! long that has to wait for room. The link's next session is sent to meanwhile, but its own messages have to wait.

use std::sync::Arc;
use std::time::Duration;

use matip_common::{limits, time::Time};
use matip_record::{HeaderTemplate, LinkId};
use matip_wire::batap;
use matip_wire::matip::{self, Packet};

use super::ending::Ending;
use super::payload::{self, Decoded};
use super::receiver::Receiver;
use super::sender::Sender;
use super::stream::{Stream, StreamKind};
use super::{Later, SessionDeps};
use crate::batcher::FollowUp;
use crate::ingress::{Blocker, Intake, MessageSource};
use crate::metrics::{Counter, EndCause, Event, Metrics};
use crate::worker_message::{SessionId, WorkerMessage};

/// Long enough for a delayed TCP acknowledgement.
const LAST_TCP_ACK: Duration = Duration::from_millis(250);

pub struct Session {
    pub(super) id: SessionId,
    pub(super) config: Arc<matip_config::Link>,
    pub(super) receiver: Receiver,
    pub(super) sender: Sender,
    /// Whether the peer said stop together with its open, and has not taken that back.
    only_sends: bool,
    ending: Option<Ending>,
    /// How many status queries were sent since the peer was last heard, and when that was.
    queries: (u32, Time),
}

impl Session {
    pub fn open(
        id: SessionId,
        link: LinkId,
        behind: bool,
        stream: &mut Stream,
        deps: &mut SessionDeps<'_>,
    ) -> Session {
        let config = deps.env.topology.config(link).clone();
        stream.serials.iter_mut().for_each(|serials| serials.restart());
        let idle = stream.status_query_after(&config);
        idle.inspect(|&idle| stream.wake_by(deps.env.now + idle, deps.scheduler));
        deps.tell_owner(link, WorkerMessage::Resume(link, id));
        deps.metrics.count(Counter::SessionsOpened);
        deps.metrics.report(Event::Opened { link, peer: stream.peer });
        let header = HeaderTemplate::new(link, stream.peer).translated(config.charset.is_some());
        let source = MessageSource { session: id, config: config.clone(), header };
        Session {
            id,
            receiver: Receiver::new(source, behind, config.batap && stream.kind != StreamKind::Tcp),
            sender: Sender::new(id, link, deps.env.owner(link), config.clone()),
            config,
            only_sends: false,
            ending: None,
            queries: (0, deps.env.now),
        }
    }

    #[inline]
    pub fn link(&self) -> LinkId {
        self.receiver.source.link()
    }

    /// Takes on the link's new configuration, which differs in none of the keys that need a new session.
    pub fn apply_config(&mut self, stream: &Stream, deps: &mut SessionDeps<'_>) {
        let new = deps.env.topology.config(self.link()).clone();
        let old = std::mem::replace(&mut self.config, new);
        (self.receiver.source.config, self.sender.config) = (self.config.clone(), self.config.clone());
        self.sender.owner = deps.env.owner(self.link());
        if stream.status_query_after(&old) != stream.status_query_after(&self.config) {
            self.queries = (0, deps.env.now);
            stream.wake_by(deps.env.now, deps.scheduler);
        }
    }

    // ---- Messages ----

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.receiver.wants_input() && !self.has_read_all()
    }

    pub fn is_pushed_back(&self) -> bool {
        self.receiver.is_pushed_back() && (!self.is_ending() || self.is_draining())
    }

    /// Handles the data packets that `bytes` start with, for as long as it can, and returns the rest.
    #[inline(always)]
    pub fn receive_data<'a>(
        &mut self,
        mut bytes: &'a [u8],
        stream: &mut Stream,
        deps: &mut SessionDeps<'_>,
        intake: &mut Intake<'_>,
    ) -> &'a [u8] {
        while !bytes.is_empty() {
            if matip::split_data(bytes).is_some_and(|(raw, _)| !batap::may_be_ack(raw)) {
                self.receiver.receive_run(&mut bytes, intake, deps.metrics);
            }
            let Some((raw, rest)) = matip::split_data(bytes) else { break };
            let Ok(()) = self.receive_payload(raw, stream, deps, intake) else { break };
            bytes = rest;
        }
        bytes
    }

    #[inline(never)]
    fn receive_payload(
        &mut self,
        raw: &[u8],
        stream: &mut Stream,
        deps: &mut SessionDeps<'_>,
        intake: &mut Intake<'_>,
    ) -> Result<(), Later> {
        let (mut ascii, mut taken) = (std::mem::take(&mut deps.scheduler.ascii), Ok(()));
        match payload::decode(raw, &self.config, &mut ascii) {
            _ if raw.is_empty() => deps.metrics.count(Counter::EmptyPackets),
            Decoded::Message(message) => taken = self.receiver.receive(message, stream, deps, intake),
            Decoded::Acknowledgement(serials) => self.sender.acknowledged(serials, stream, deps),
        }
        deps.scheduler.ascii = ascii;
        taken
    }

    /// Adds to the output whatever is due. Returns the cause once the session is over.
    #[inline(always)]
    pub fn advance(&mut self, stream: &mut Stream, deps: &mut SessionDeps<'_>) -> Option<EndCause> {
        if !self.is_ending() {
            self.receiver.send_replies(stream, deps);
            let overrun = self.receiver.is_overrun().then_some(EndCause::Overrun);
            let cause = overrun.or_else(|| self.sender.send_waiting(stream, deps).err())?;
            self.end(cause, stream, deps);
        }
        self.advance_ending(stream, deps)
    }

    // ---- Flow control and timers ----

    pub fn stop(&mut self, deps: &mut SessionDeps<'_>) {
        self.sender.stopped = true;
        deps.tell_owner(self.link(), WorkerMessage::Pause(self.link(), self.id));
    }

    pub fn resume(&mut self, stream: &mut Stream, deps: &mut SessionDeps<'_>) {
        if !self.is_ending() {
            self.only_sends = false;
            self.sender.resume(stream, deps);
            deps.tell_owner(self.link(), WorkerMessage::Resume(self.link(), self.id));
        }
    }

    /// The packets that came together with the open have been handled.
    pub fn note_initial_stop(&mut self) {
        self.only_sends = self.sender.stopped;
    }

    /// Over UDP a stop or a resume can be lost. So ours is repeated, and the peer's stop lapses unless it is.
    pub fn repeat_flow_control(&mut self, stopped_at: Time, stream: &mut Stream, deps: &mut SessionDeps<'_>) {
        if self.sender.stopped && deps.env.now - stopped_at >= limits::UDP_IDLE {
            self.resume(stream, deps);
        }
        if self.config.stop_resume && !self.is_ending() {
            stream.send(self.receiver.blocker.map_or(Packet::Resume, |_| Packet::Stop), deps.scheduler);
        }
    }

    pub fn on_timer(&mut self, stream: &mut Stream, deps: &mut SessionDeps<'_>) {
        if self.is_pushed_back() && !self.is_draining() {
            stream.wake_by(deps.env.now + limits::UNREAD_CHECK, deps.scheduler);
            // The peer's resume may lie unread behind messages that wait for this very link's queue to shrink.
            let may_resume = !self.only_sends || self.receiver.blocker == Some(Blocker::Link(self.link()));
            let unread_for = deps.env.now - self.receiver.pushed_back_at;
            if may_resume && self.sender.stopped && unread_for >= limits::UNREAD_STOP {
                self.resume(stream, deps);
            }
        }
        let repeated = self.sender.repeat_due(stream, deps);
        if let Err(cause) = repeated.and_then(|()| self.query_if_idle(stream, deps)) {
            self.end(cause, stream, deps);
        }
    }

    fn query_if_idle(&mut self, stream: &mut Stream, deps: &mut SessionDeps<'_>) -> Result<(), EndCause> {
        let Some(idle) = stream.status_query_after(&self.config).filter(|_| !self.is_ending()) else {
            return Ok(());
        };
        // An answer cannot be missed on a stream that is not being read.
        let heard = if self.wants_input() { stream.heard } else { deps.env.now };
        if heard > self.queries.1 {
            self.queries = (0, heard);
        }
        let due = |(count, heard): (u32, Time)| heard + idle * (count + 1);
        if due(self.queries) <= deps.env.now {
            if self.queries.0 == limits::UNANSWERED_STATUS_QUERIES {
                return Err(EndCause::Silent);
            }
            self.queries.0 += 1;
            stream.send(Packet::StatusQuery, deps.scheduler);
        }
        stream.wake_by(due(self.queries), deps.scheduler);
        Ok(())
    }

    // ---- Ending ----

    #[inline]
    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_draining(&self) -> bool {
        self.ending.as_ref().is_some_and(Ending::is_draining)
    }

    /// Whether nothing more of the stream belongs to this session.
    #[inline]
    pub fn has_read_all(&self) -> bool {
        self.ending.as_ref().is_some_and(Ending::has_read_all)
    }

    /// Whether the messages that the session left unread would be lost.
    pub fn may_drain(&self, stream: &Stream) -> bool {
        !self.config.batap && stream.kind == StreamKind::Tcp
    }

    /// Starts to end the session. Nothing new is sent, and what is outstanding gets as long as the cause allows.
    pub fn end(&mut self, cause: EndCause, stream: &mut Stream, deps: &mut SessionDeps<'_>) {
        let (now, batap) = (deps.env.now, self.config.batap);
        let timeout = match cause {
            _ if cause.is_planned() || cause == EndCause::Overrun => limits::SHUTDOWN_SESSIONS,
            EndCause::Replaced => limits::REPLACED_SESSION,
            // The peer may have closed only its own direction, and still wait for acknowledgements.
            EndCause::HungUp if batap => limits::SHUTDOWN_SESSIONS,
            EndCause::Broken(_) => Duration::ZERO,
            _ if batap || cause.is_ours() => Duration::ZERO,
            _ => LAST_TCP_ACK,
        };
        if let Some(ending) = &mut self.ending {
            ending.add_cause(cause, now + timeout, batap);
        } else {
            self.ending = Some(Ending::new(cause, now + timeout, stream.reopens_after(cause), now));
            self.stop(deps);
        }
        if cause.is_planned() {
            self.receiver.tell_to_stop(stream, deps.scheduler);
        }
        stream.mark_ready(deps.scheduler);
    }

    /// Makes way for a newer session. An open that has waited on this connection is older, and must not replace that.
    pub fn evict(&mut self, stream: &mut Stream, deps: &mut SessionDeps<'_>) {
        if self.may_drain(stream) && self.ending.as_ref().is_some_and(|it| it.cause == EndCause::Reopened) {
            self.drain(EndCause::Replaced, stream, deps);
        } else {
            self.end(EndCause::Replaced, stream, deps);
        }
    }

    /// The input has ended. Returns whether the session goes on for now, because received packets still wait.
    pub fn outlasts_input(
        &mut self,
        cause: EndCause,
        stream: &mut Stream,
        deps: &mut SessionDeps<'_>,
    ) -> bool {
        if self.receiver.is_pushed_back() && self.may_drain(stream) {
            self.drain(cause, stream, deps);
        }
        !self.receiver.wants_input() && (self.is_ending() || self.receiver.blocker == Some(Blocker::Commit))
    }

    /// Ends the session for all but its input.
    pub fn drain(&mut self, cause: EndCause, stream: &mut Stream, deps: &mut SessionDeps<'_>) {
        if self.is_draining() {
            return;
        }
        let ending = Ending::draining(self.ending.take(), cause, stream, deps.env.now);
        let cause = self.ending.insert(ending).cause;
        stream.discard_output();
        self.receiver.never_tell_to_stop();
        self.stop(deps);
        self.sender.return_all(stream.written, deps.outbox);
        deps.tell_owner(self.link(), WorkerMessage::Draining(self.link(), self.id));
        deps.metrics.count(Counter::SessionsDrained);
        self.report_end(cause, stream, deps.metrics);
        stream.mark_ready(deps.scheduler);
    }

    #[cold]
    fn advance_ending(&mut self, stream: &mut Stream, deps: &mut SessionDeps<'_>) -> Option<EndCause> {
        let (ending, now) = (self.ending.as_ref()?, deps.env.now);
        let (cause, is_overdue) = (ending.cause, ending.is_overdue(now));
        let is_quiet = ending.is_quiet(stream, now) && self.receiver.wants_input();
        let has_unread = match cause {
            EndCause::Replaced if self.receiver.is_pushed_back() => true,
            EndCause::Replaced | EndCause::Operator => is_overdue && !is_quiet,
            _ => false,
        };
        if has_unread && self.may_drain(stream) {
            self.drain(cause, stream, deps);
        }
        let ending = self.ending.as_mut()?;
        if ending.is_draining() {
            // The owner may have dispatched more before it heard of the drain.
            self.sender.return_all(stream.written, deps.outbox);
            return ending.advance_drain(self.receiver.wants_input(), stream, deps.scheduler, now);
        }
        let (all_delivered, all_committed) = (self.sender.is_idle(), self.receiver.has_committed_all());
        let is_over = is_overdue
            || match cause {
                _ if cause.is_planned() => is_quiet && all_committed && all_delivered,
                EndCause::Replaced => is_quiet && all_committed,
                EndCause::Overrun => all_delivered,
                _ if self.config.batap => all_committed,
                _ => all_delivered,
            };
        if ending.releases_acknowledgements(is_over, now) {
            self.receiver.acknowledge(stream, deps.scheduler);
        }
        // Without BATAP only the close can stop a sender, and what it has sent by then is still accepted.
        if cause.is_ours() && (is_over || (cause.is_planned() && !self.config.batap)) {
            ending.send_close(stream, deps.scheduler);
        }
        stream.wake_by(now + Ending::TICK, deps.scheduler);
        is_over.then_some(cause)
    }

    /// Returns the undelivered messages; any byte before the offset `sent` may reach the peer. The slot is given up
    /// only when all that came in has committed, so that a later session's messages cannot overtake this one's.
    pub fn finish(
        mut self,
        cause: EndCause,
        sent: u64,
        stream: &Stream,
        deps: &mut SessionDeps<'_>,
        intake: &mut Intake<'_>,
    ) {
        let link = self.link();
        intake.ingress.backpressure.session_ended(self.id, self.receiver.blocker.is_some());
        if self.went_unanswered(cause) && self.config.batap && !self.sender.is_idle() {
            let timed_out = cause == EndCause::Unacknowledged;
            deps.tell_owner(link, WorkerMessage::Unacknowledged { link, timed_out });
        }
        self.sender.return_all(sent, deps.outbox);
        intake.batcher.after_commit(FollowUp::Leave(link, self.id));
        if !self.is_draining() {
            self.report_end(cause, stream, deps.metrics);
        }
    }

    /// Whether the peer has failed to answer what it was sent, in a session that ends for `cause`.
    pub fn went_unanswered(&self, cause: EndCause) -> bool {
        matches!(cause, EndCause::Unacknowledged | EndCause::Silent)
            || ((!cause.is_ours() || cause == EndCause::Overrun) && self.sender.is_ignored())
    }

    fn report_end(&self, cause: EndCause, stream: &Stream, metrics: &mut Metrics) {
        metrics.count(Counter::SessionsEnded);
        metrics.report(Event::Ended { link: self.link(), peer: stream.peer, cause });
    }
}
