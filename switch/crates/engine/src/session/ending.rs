//! The timing of a session's end. Every ending is a wait with a deadline, except a drain that waits for room.

use std::time::Duration;

use matip_common::{limits, time::Time};
use matip_wire::matip::Packet;

use super::stream::{Scheduler, Stream};
use crate::metrics::EndCause;

/// A peer that has sent nothing for this long has nothing more on the way.
const QUIET: Duration = Duration::from_millis(200);
/// How long a planned ending keeps acknowledgements back, to let the sender's window fill.
const WITHHOLD: Duration = Duration::from_secs(1);

pub struct Ending {
    pub(super) cause: EndCause,
    not_before: Time,
    deadline: Time,
    withhold_until: Time,
    close_sent: bool,
    drain: Option<DrainWait>,
}

/// One of the two waits for the end of a draining stream: before our close, and after it.
struct DrainWait {
    /// The wait's time runs only while the stream is being read.
    until: Time,
    /// How many bytes the stream had brought when the wait began.
    received: u64,
    /// Whether the stream has ended, or cannot be read any further.
    is_over: bool,
}

impl DrainWait {
    fn begin(stream: &Stream) -> Option<DrainWait> {
        Some(DrainWait { until: Time::NEVER, received: stream.received, is_over: false })
    }
}

impl Ending {
    /// How often an ending session checks whether it is over.
    pub const TICK: Duration = Duration::from_millis(20);

    pub fn new(cause: EndCause, deadline: Time, close_sent: bool, now: Time) -> Ending {
        let (not_before, withhold_until) = (now + Ending::TICK, now + WITHHOLD);
        Ending { cause, not_before, deadline, withhold_until, close_sent, drain: None }
    }

    /// An `earlier` planned ending keeps its cause, and its deadline too if something waits for it.
    pub fn draining(earlier: Option<Ending>, cause: EndCause, stream: &Stream, now: Time) -> Ending {
        let (cause, deadline, close_sent) = match earlier {
            Some(it) if it.cause.is_awaited() => (it.cause, it.deadline, it.close_sent),
            Some(it) if it.cause.is_planned() => (it.cause, Time::NEVER, it.close_sent),
            _ => (cause, Time::NEVER, false),
        };
        // No close can follow a packet that may have been cut short.
        let close_sent = close_sent || !stream.output().is_empty() || !cause.is_ours();
        Ending { drain: DrainWait::begin(stream), ..Ending::new(cause, deadline, close_sent, now) }
    }

    /// The session has a further reason to end. A graceful ending gives way to any other.
    pub fn add_cause(&mut self, cause: EndCause, deadline: Time, has_batap: bool) {
        match &mut self.drain {
            Some(drain) if !cause.is_graceful() => drain.is_over = true,
            Some(_) if !cause.is_awaited() => {}
            _ => {
                self.deadline = self.deadline.min(deadline);
                if self.cause.is_graceful() && (!cause.is_graceful() || (cause.is_awaited() && !has_batap)) {
                    self.cause = cause;
                }
            }
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drain.is_some()
    }

    #[inline]
    pub fn has_read_all(&self) -> bool {
        self.drain.as_ref().map_or(!self.cause.is_graceful(), |drain| drain.is_over)
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        now >= self.deadline
    }

    pub fn is_quiet(&self, stream: &Stream, now: Time) -> bool {
        now >= self.not_before.max(stream.heard + QUIET)
    }

    /// Whether to acknowledge now what has committed. A planned ending waits, since a sender whose window is full
    /// falls quiet. The close then travels with the last acknowledgements, and the sender has nothing to repeat.
    pub fn releases_acknowledgements(&mut self, is_over: bool, now: Time) -> bool {
        let withholds = self.cause.is_planned() && !is_over && now < self.withhold_until;
        let releases = (self.cause.is_ours() || self.cause == EndCause::HungUp) && !withholds;
        if releases && now >= self.withhold_until {
            self.withhold_until = now + WITHHOLD;
        }
        releases
    }

    pub fn send_close(&mut self, stream: &mut Stream, scheduler: &mut Scheduler) {
        if !std::mem::replace(&mut self.close_sent, true) {
            stream.send(Packet::Close(0), scheduler);
        }
    }

    /// Returns the cause once no more is to be read.
    ///
    /// A write draws a reset from a peer that has closed, which would lose what its TCP has yet to send. So the close
    /// leaves only when the stream has been read for a while and has not ended.
    pub fn advance_drain(
        &mut self,
        is_read: bool,
        stream: &mut Stream,
        scheduler: &mut Scheduler,
        now: Time,
    ) -> Option<EndCause> {
        let Some(drain) = self.drain.as_mut().filter(|drain| !drain.is_over) else { return Some(self.cause) };
        drain.until = match self.deadline {
            _ if !is_read && stream.received - drain.received < limits::DRAINED_BYTES => Time::NEVER,
            Time::NEVER => drain.until.min(now + limits::REPLACED_SESSION),
            // The connections behind this one have the same deadline, so it may only use a little of it.
            _ if self.close_sent => drain.until.min(now + QUIET).max(stream.heard + QUIET),
            _ => drain.until.min(now + QUIET),
        };
        let mut until = drain.until;
        if now >= until && !self.close_sent {
            self.send_close(stream, scheduler);
            (self.drain, until) = (DrainWait::begin(stream), Time::NEVER);
            stream.wake_by(now + Ending::TICK, scheduler);
        }
        let due = until.min(self.deadline);
        stream.wake_by(due, scheduler);
        (now >= due).then_some(self.cause)
    }
}
