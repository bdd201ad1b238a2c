//! Reads a connection without BATAP to its end, after its session has lost its place.
//!
//! Such a sender takes TCP's acknowledgement for ours, and never repeats a message. So what it has sent is taken in
//! however long that has to wait for room. The seat is given up at once, for the link's next session to be
//! delivered to. That session's own messages wait until the connections before it have drained.

use matip_common::limits;
use matip_common::time::Time;
use matip_wire::matip::Packet;

use super::{ENDING_TICK, Ending, QUIET, Session};
use crate::context::Context;
use crate::stream::{Carrier, Stream};
use crate::{Counter, EndCause, WorkerMessage};

/// One of the two waits for the stream's end: before our close, and after it.
#[derive(Clone, Copy)]
pub struct Drain {
    /// Time counts only while the stream is being read.
    until: Time,
    /// How much the stream had brought when the wait began.
    received: u64,
    /// Whether the stream has ended, or cannot be read any further.
    pub is_over: bool,
}

impl Drain {
    fn begin(stream: &Stream) -> Drain {
        Drain { until: Time::NEVER, received: stream.received, is_over: false }
    }
}

impl Session {
    /// Whether the messages that it left unread would be lost.
    pub fn may_drain(&self, stream: &Stream) -> bool {
        !self.batap && stream.carrier == Carrier::Tcp
    }

    pub fn is_draining(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.drain.is_some())
    }

    /// Makes way for a newer session. An open that has waited on this connection is older, and must not replace that.
    pub fn replace(&mut self, stream: &mut Stream, cx: &mut Context) {
        if self.may_drain(stream) && self.ending.is_some_and(|ending| ending.cause == EndCause::Reopened) {
            self.drain(EndCause::Replaced, stream, cx);
        } else {
            self.end(EndCause::Replaced, stream, cx);
        }
    }

    /// Ends the session for all but its input.
    pub fn drain(&mut self, cause: EndCause, stream: &mut Stream, cx: &mut Context) {
        if self.is_draining() {
            return;
        }
        let earlier = self.ending.filter(|ending| ending.cause.is_planned());
        let cause = earlier.map_or(cause, |ending| ending.cause);
        // No close can follow a packet that may have been cut short.
        let close_sent = earlier.is_some_and(|ending| ending.close_sent) || !stream.output().is_empty();
        self.ending = Some(Ending {
            deadline: earlier.filter(|_| cause.is_awaited()).map_or(Time::NEVER, |ending| ending.deadline),
            drain: Some(Drain::begin(stream)),
            ..Ending::new(cause, Time::NEVER, close_sent || !cause.is_ours(), cx)
        });
        stream.discard_output();
        self.inbound.never_tell_to_stop();
        self.stop(cx);
        self.outbound.give_up(stream.written, cx);
        cx.post_home(self.link, WorkerMessage::Draining(self.link, self.id));
        cx.counters.count(Counter::SessionsDrained);
        self.report_end(cause, stream, cx);
        stream.stir(cx);
    }

    /// Returns the cause once no more is to be read.
    ///
    /// A write draws a reset from a peer that has closed, which would cost what its TCP has yet to send. So the close
    /// leaves only when the stream has been read for a while and has not ended.
    pub(super) fn go_on_draining(&mut self, stream: &mut Stream, cx: &mut Context) -> Option<EndCause> {
        // What the home lent before it heard.
        self.outbound.give_up(stream.written, cx);
        let ending = self.ending.as_mut()?;
        let drain = ending.drain.as_mut()?;
        if drain.is_over {
            return Some(ending.cause);
        }
        let waits = !self.inbound.wants_input() && stream.received - drain.received < limits::DRAINED_BYTES;
        drain.until = match ending.deadline {
            _ if waits => Time::NEVER,
            Time::NEVER => drain.until.min(cx.now + limits::REPLACED_SESSION),
            // The connections behind it have the same deadline.
            _ if ending.close_sent => drain.until.min(cx.now + QUIET).max(stream.heard + QUIET),
            _ => drain.until.min(cx.now + QUIET),
        };
        if cx.now >= drain.until && !std::mem::replace(&mut ending.close_sent, true) {
            stream.send(Packet::Close(0), cx);
            *drain = Drain::begin(stream);
            stream.wake_by(cx.now + ENDING_TICK, cx);
        }
        let due = drain.until.min(ending.deadline);
        stream.wake_by(due, cx);
        (cx.now >= due).then_some(ending.cause)
    }
}
