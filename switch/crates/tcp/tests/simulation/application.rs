//! One end of a connection: it writes its stream, reads the other's, and closes. It acts only on what its stack has
//! signalled, so a missing signal becomes a stall.

use std::io::ErrorKind;
use std::time::Duration;

use fastrand::Rng;
use matip_tcp::ReadStatus;

use super::scenario::up_to;
use super::stack::{Event, Stack};
use crate::support::stream::Stream;

/// When an application closes, once it has read all that its peer has to say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ending {
    #[default]
    WhenAcknowledged,
    WhenWritten,
    AfterPeer,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub bytes: usize,
    pub largest_write: usize,
    /// The share of writes after which the writer rests.
    pub rests: f64,
    pub longest_rest: Duration,
    /// The share of reads after which the reader pauses.
    pub pauses: f64,
    pub longest_pause: Duration,
    /// The share of the offers of bytes straight from a frame that it takes.
    pub takes_offers: f64,
    pub ending: Ending,
    /// The time at which it resets the connection, if that is still open.
    pub aborts_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Absent,
    Dialling,
    Open,
    Closed(Duration),
}

/// All that others may know of an application.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Status {
    pub phase: Phase,
    pub written: usize,
    pub acknowledged: usize,
    pub read: usize,
    /// The last write did not fit.
    pub is_blocked: bool,
    pub has_read_end: bool,
    pub paused_until: Duration,
    pub failure: Option<ErrorKind>,
    pub has_aborted: bool,
}

pub struct Application {
    pub status: Status,
    pub aborts_at: Option<Duration>,
    connection: usize,
    plan: Plan,
    dials_at: Option<Duration>,
    outgoing: Stream,
    incoming: Stream,
    incoming_bytes: usize,
    is_readable: bool,
    rests_until: Duration,
}

/// The stream that one side of a connection sends.
pub fn stream(connection: usize, side: usize) -> Stream {
    Stream(2 * connection + side)
}

impl Application {
    pub fn new(connection: usize, side: usize, plans: &[Plan; 2], dials_at: Option<Duration>) -> Application {
        Application {
            status: Status::default(),
            aborts_at: plans[side].aborts_at,
            connection,
            plan: plans[side].clone(),
            dials_at,
            outgoing: stream(connection, side),
            incoming: stream(connection, 1 - side),
            incoming_bytes: plans[1 - side].bytes,
            is_readable: false,
            rests_until: Duration::ZERO,
        }
    }

    /// When it wants a turn although nothing is signalled.
    pub fn due(&self) -> Option<Duration> {
        let Status { phase, written, is_blocked, paused_until, .. } = self.status;
        match phase {
            Phase::Absent => self.dials_at,
            Phase::Closed(_) => None,
            _ => {
                let may_write = phase == Phase::Open && !is_blocked && written < self.plan.bytes;
                let times = [may_write.then_some(self.rests_until), self.is_readable.then_some(paused_until)];
                times.into_iter().flatten().chain(self.aborts_at).min()
            }
        }
    }

    pub fn offer(&mut self, now: Duration, bytes: &[u8], random: &mut Rng) -> bool {
        assert_eq!(self.status.phase, Phase::Open, "bytes are offered");
        let takes = now >= self.status.paused_until && random.f64() < self.plan.takes_offers;
        if takes {
            self.consume(bytes);
            self.maybe_pause(now, random);
        }
        takes
    }

    pub fn handle(&mut self, event: Event, stack: &dyn Stack) {
        match event {
            Event::Opened => self.status.phase = Phase::Open,
            Event::Readable => self.is_readable = !self.status.has_read_end,
            Event::Progress => {
                let (before, acknowledged) = (self.status.acknowledged, stack.acknowledged(self.connection));
                check!(Delivery, acknowledged >= before, "acknowledged goes from {before} to {acknowledged}");
                (self.status.acknowledged, self.status.is_blocked) = (acknowledged, false);
            }
        }
    }

    pub fn act(&mut self, now: Duration, stack: &mut dyn Stack, random: &mut Rng) {
        match self.status.phase {
            Phase::Absent if self.dials_at.is_some_and(|time| time <= now) => {
                stack.dial(self.connection);
                self.status.phase = Phase::Dialling;
            }
            Phase::Absent | Phase::Closed(_) => {}
            _ if self.aborts_at.is_some_and(|time| time <= now) => self.close(now, stack, true),
            Phase::Dialling => self.read(now, stack, random),
            Phase::Open => {
                self.read(now, stack, random);
                self.write(now, stack, random);
                if self.is_done() {
                    self.close(now, stack, false);
                }
            }
        }
        if self.status.failure.is_some() && !matches!(self.status.phase, Phase::Closed(_)) {
            self.close(now, stack, true);
        }
    }

    fn consume(&mut self, bytes: &[u8]) {
        let read = self.status.read;
        let is_right = read + bytes.len() <= self.incoming_bytes && self.incoming.has(read, bytes);
        check!(Stream, is_right, "{} wrong bytes are read after {read}", bytes.len());
        self.status.read += bytes.len();
    }

    fn maybe_pause(&mut self, now: Duration, random: &mut Rng) {
        if random.f64() < self.plan.pauses {
            self.status.paused_until = now + up_to(random, self.plan.longest_pause);
        }
    }

    fn read(&mut self, now: Duration, stack: &mut dyn Stack, random: &mut Rng) {
        while self.is_readable && now >= self.status.paused_until {
            let before = self.status.read;
            let outcome = stack.read(self.connection, &mut |bytes| self.consume(bytes));
            let read = self.status.read;
            self.is_readable = outcome == ReadStatus::More;
            match outcome {
                ReadStatus::More => check!(Stall, read > before, "a read promises more and gives nothing"),
                ReadStatus::Drained => self.maybe_pause(now, random),
                ReadStatus::Finished => {
                    check!(Stream, read == self.incoming_bytes, "the stream ends after {read} bytes");
                    self.status.has_read_end = true;
                }
                ReadStatus::Broken(error) => self.status.failure = Some(error),
            }
        }
    }

    fn write(&mut self, now: Duration, stack: &mut dyn Stack, random: &mut Rng) {
        let (status, plan) = (&mut self.status, &self.plan);
        while !status.is_blocked && now >= self.rests_until && status.written < plan.bytes {
            let length = random.usize(1..=plan.largest_write).min(plan.bytes - status.written);
            let outcome = stack.write(self.connection, self.outgoing.bytes(status.written, length));
            status.written += outcome.unwrap_or(0);
            status.is_blocked = outcome != Ok(length);
            if random.f64() < plan.rests {
                self.rests_until = now + up_to(random, plan.longest_rest);
            }
        }
    }

    fn is_done(&self) -> bool {
        let Status { written, acknowledged, read, has_read_end, .. } = self.status;
        (read, written) == (self.incoming_bytes, self.plan.bytes)
            && match self.plan.ending {
                Ending::WhenAcknowledged => acknowledged == written,
                Ending::WhenWritten => true,
                Ending::AfterPeer => has_read_end,
            }
    }

    fn close(&mut self, now: Duration, stack: &mut dyn Stack, reset: bool) {
        stack.close(self.connection, reset);
        (self.status.phase, self.status.has_aborted) = (Phase::Closed(now), reset);
    }
}
