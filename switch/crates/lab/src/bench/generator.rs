//! One generator thread's sessions, from opening to closing. A turn reads all that has arrived, and then writes once to
//! each session that has output, since the cost is per frame. In steady state a turn allocates nothing.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use matip_common::limits::TCP_LINGER;
use matip_common::time::Time;
use matip_net::{Backend, ReadStatus, Signal, StreamId};

use super::figures::{self, MessageCounts};
use super::protocol::{Protocol, ProtocolEvent};
use super::threads::{GeneratorThread, Phases};

/// The most sessions that may be opening at once, which fits any server's listen backlog.
pub const OPENING: usize = 64;
/// No further message is added to a write that has reached this size.
pub const WRITE_BYTES: usize = 64 << 10;
/// How long to keep listening after the last delivery, in case a duplicate of it follows.
const DUPLICATE_WAIT: Duration = Duration::from_millis(30);

/// Where the sessions connect.
pub struct Endpoints {
    /// Source addresses, used round-robin. If there are none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    pub target: SocketAddr,
}

/// Decides what the sessions send and when, and accounts for what they receive. A session is named by its index.
pub trait Accounting {
    type Protocol: Protocol + ?Sized;

    fn counts(&self) -> &MessageCounts;

    /// Marks the sessions whose next message or acknowledgement is due as ready.
    fn advance(&mut self, now: Time, ready: &mut ReadySessions);

    /// Returns a session that the event has allowed to send again, if any.
    fn on_event(&mut self, event: ProtocolEvent<'_>, session: usize, now: Time) -> Result<Option<usize>>;

    /// Appends the session's output, but no further message once `out` has [`WRITE_BYTES`].
    fn write(&mut self, session: usize, protocol: &mut Self::Protocol, out: &mut Vec<u8>, now: Time);
}

pub struct Generator<'a, A: Accounting> {
    pub thread: GeneratorThread<'a>,
    pub backend: Box<dyn Backend>,
    pub accounting: A,
    pub ready: ReadySessions,
    endpoints: &'a Endpoints,
    /// How many opens the server has confirmed.
    opened: usize,
    sessions: Vec<GeneratorSession<A::Protocol>>,
    first: usize,
    dialled: usize,
    by_stream: Vec<usize>,
    signals: Vec<Signal>,
    /// The output of the session being written. One buffer for all sessions stays in the cache.
    out: Vec<u8>,
}

struct GeneratorSession<P: ?Sized> {
    protocol: Box<P>,
    stream: StreamId,
    /// `stream` is valid only while this is true.
    connected: bool,
    /// The start of a packet whose rest has not arrived.
    partial: Vec<u8>,
    /// Protocol replies, and output that the backend has not taken yet.
    unsent: Vec<u8>,
}

/// The sessions that may have something to write.
pub struct ReadySessions {
    list: Vec<usize>,
    listed: Vec<bool>,
}

impl ReadySessions {
    pub fn add_all(&mut self) {
        (0..self.listed.len()).for_each(|session| self.add(session));
    }

    #[inline]
    pub fn add(&mut self, session: usize) {
        if !std::mem::replace(&mut self.listed[session], true) {
            self.list.push(session);
        }
    }
}

impl<'a, A: Accounting> Generator<'a, A> {
    /// `first` is the number by which errors name the first session.
    pub fn new(
        thread: GeneratorThread<'a>,
        endpoints: &'a Endpoints,
        backend: Box<dyn Backend>,
        protocols: Vec<Box<A::Protocol>>,
        accounting: A,
        first: usize,
    ) -> Self {
        Generator {
            thread,
            endpoints,
            backend,
            accounting,
            ready: ReadySessions { list: Vec::new(), listed: vec![false; protocols.len()] },
            opened: 0,
            sessions: protocols.into_iter().map(GeneratorSession::new).collect(),
            first,
            dialled: 0,
            by_stream: Vec::new(),
            signals: Vec::new(),
            out: Vec::new(),
        }
    }

    /// Whether the protocol acknowledges messages.
    pub fn acknowledges(&self) -> bool {
        self.sessions[0].protocol.acknowledges()
    }

    fn unacknowledged(&self) -> u64 {
        let counts = self.accounting.counts();
        if self.acknowledges() { counts.sent.saturating_sub(counts.accepted) } else { 0 }
    }

    /// Takes turns until `left` returns zero, or makes no progress within the timeout. Returns its last value.
    fn run_until_zero(&mut self, mut left: impl FnMut(&mut Self) -> Result<u64>) -> Result<u64> {
        let (mut last, mut since) = (0, self.thread.now);
        loop {
            let left = left(self)?;
            if left != last {
                (last, since) = (left, self.thread.now);
            }
            if left == 0 || self.thread.now - since > self.thread.group.config.timeout {
                return Ok(left);
            }
            self.turn()?;
        }
    }

    /// Opens every session, at most [`OPENING`] at a time, and then waits for the other threads.
    pub fn open(&mut self) -> Result<Phases> {
        self.turn()?;
        let unopened = self.run_until_zero(|this| {
            while this.dialled < this.sessions.len().min(this.opened + OPENING) {
                this.dial(this.dialled)?;
                this.dialled += 1;
            }
            Ok(this.sessions.len().saturating_sub(this.opened) as u64)
        })?;
        let (group, target) = (self.thread.group, self.endpoints.target);
        ensure!(
            unopened == 0,
            "{unopened} sessions did not open within {:?}; is a switch listening on {target}, and does it allow this source?",
            group.config.timeout
        );
        group.wait_for_start(|| self.turn())
    }

    /// Waits until every message has been delivered and acknowledged, or fails. Calls `redial` before each turn.
    pub fn drain(&mut self, mut redial: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.run_until_zero(|this| {
            redial(this).map(|()| this.accounting.counts().outstanding() + this.unacknowledged())
        })?;
        let (counts, group) = (self.accounting.counts(), self.thread.group);
        let (sent, lost, unacknowledged) = (counts.sent, counts.outstanding(), self.unacknowledged());
        let waited = format!("after a wait of {:?}", group.config.timeout);
        ensure!(lost == 0, "lost: {lost} copies of {sent} messages have not arrived, {waited}");
        ensure!(unacknowledged == 0, "unacknowledged: {unacknowledged} of {sent} messages, {waited}");
        let until = self.thread.now + DUPLICATE_WAIT;
        group.report_drained();
        while self.thread.now < until || !group.all_drained() {
            self.turn()?;
        }
        Ok(())
    }

    pub fn dial(&mut self, index: usize) -> Result<()> {
        let Endpoints { sources, target } = self.endpoints;
        let source = sources.get(index % sources.len().max(1)).copied();
        let stream = self.backend.dial(source, *target).with_context(|| {
            format!("session {} cannot dial {target}; many sessions need several sources", self.first + index)
        })?;
        self.by_stream.resize(self.by_stream.len().max(stream.0 + 1), 0);
        self.by_stream[stream.0] = index;
        (self.sessions[index].stream, self.sessions[index].connected) = (stream, true);
        Ok(())
    }

    /// Resets a session's connection. Nothing may be written to the session until it is dialled again.
    pub fn cut(&mut self, index: usize, fresh: Box<A::Protocol>) {
        let session = std::mem::replace(&mut self.sessions[index], GeneratorSession::new(fresh));
        self.backend.close(session.stream, true);
    }

    pub fn turn(&mut self) -> Result<()> {
        let mut now = self.thread.now;
        let traffic = self.backend.poll(now, &mut self.signals);
        if traffic {
            // The input may have arrived after the turn began, and latency must not be understated.
            now = self.thread.group.clock.now();
        }
        for at in 0..self.signals.len() {
            match self.signals[at] {
                Signal::Readable(stream) => {
                    let index = self.by_stream[stream.0];
                    self.read(index, now).with_context(|| format!("session {}", self.first + index))?;
                }
                Signal::Connected { stream, .. } => {
                    let session = &mut self.sessions[self.by_stream[stream.0]];
                    session.protocol.open(&mut session.unsent);
                    self.ready.add(self.by_stream[stream.0]);
                }
                Signal::Progress(stream) if !self.sessions[self.by_stream[stream.0]].unsent.is_empty() => {
                    self.ready.add(self.by_stream[stream.0]);
                }
                Signal::Progress(_) | Signal::Accepted { .. } => {}
            }
        }
        self.signals.clear();
        self.accounting.advance(now, &mut self.ready);
        let ready = self.ready.list.len();
        for at in 0..ready {
            let index = self.ready.list[at];
            self.ready.listed[index] = false;
            self.write(index, now).with_context(|| format!("session {}", self.first + index))?;
        }
        self.ready.list.drain(..ready);
        self.backend.flush();
        self.thread.end_turn(traffic || ready > 0, self.accounting.counts().delivered)
    }

    #[inline]
    fn read(&mut self, index: usize, now: Time) -> Result<()> {
        let Generator { backend, accounting, ready, opened, .. } = self;
        let session = &mut self.sessions[index];
        ready.add(index);
        let mut on_event = |event: ProtocolEvent<'_>| {
            *opened += usize::from(matches!(event, ProtocolEvent::Opened));
            accounting
                .on_event(event, index, now)
                .map(|unblocked| unblocked.into_iter().for_each(|it| ready.add(it)))
        };
        loop {
            let mut fault = None;
            let read = backend.read(session.stream, &mut |bytes| {
                if fault.is_none() {
                    fault = session.parse(bytes, &mut on_event).err();
                }
            });
            match (fault, read) {
                (Some(fault), _) => return Err(fault),
                (None, ReadStatus::More) => {}
                (None, ReadStatus::Drained) => return Ok(()),
                (None, ReadStatus::Finished) => bail!("the server hung up"),
                (None, ReadStatus::Broken(kind)) => return Err(io::Error::from(kind).into()),
            }
        }
    }

    #[inline]
    fn write(&mut self, index: usize, now: Time) -> io::Result<()> {
        let Generator { backend, accounting, out, .. } = self;
        let GeneratorSession { protocol, stream, unsent, .. } = &mut self.sessions[index];
        out.clear();
        out.append(unsent);
        accounting.write(index, protocol, out, now);
        if !out.is_empty() {
            let taken = backend.write(*stream, out)?;
            if taken < out.len() {
                unsent.extend_from_slice(&out[taken..]);
            } else if taken >= WRITE_BYTES {
                self.ready.add(index);
            }
        }
        Ok(())
    }

    /// Ends every session, and returns the frames that were dropped at the rings. A clean close tells the server that
    /// everything has arrived, so that it keeps nothing for the next trial.
    pub fn close(&mut self, reset: bool) -> Option<u64> {
        let ring_drops = figures::ring_drops(&self.backend.counters());
        for GeneratorSession { protocol, stream, unsent, .. } in
            self.sessions.iter_mut().filter(|one| one.connected)
        {
            if !reset {
                protocol.close(unsent);
                // The run has been verified, so it does not matter if the close packet is lost.
                let _ = self.backend.write(*stream, unsent);
            }
            self.backend.close(*stream, reset);
        }
        self.backend.flush();
        let until = self.thread.now + TCP_LINGER;
        while !self.backend.is_empty() && self.thread.now < until {
            let worked = self.backend.poll(self.thread.now, &mut Vec::new());
            self.backend.flush();
            // The sessions must be closed even if the run was interrupted.
            let _ = self.thread.end_turn(worked, self.accounting.counts().delivered);
        }
        ring_drops
    }
}

impl<P: Protocol + ?Sized> GeneratorSession<P> {
    fn new(protocol: Box<P>) -> Self {
        GeneratorSession {
            protocol,
            stream: StreamId(0),
            connected: false,
            partial: Vec::new(),
            unsent: Vec::new(),
        }
    }

    #[inline]
    fn parse(&mut self, bytes: &[u8], mut emit: impl FnMut(ProtocolEvent<'_>) -> Result<()>) -> Result<()> {
        let GeneratorSession { protocol, partial, unsent, .. } = self;
        let joined = !partial.is_empty();
        if joined {
            partial.extend_from_slice(bytes);
        }
        let mut input = if joined { &partial[..] } else { bytes };
        while !input.is_empty()
            && let Some((event, length)) = protocol.read(input, unsent)?
        {
            emit(event)?;
            input = &input[length..];
        }
        let left = input.len();
        if joined {
            partial.drain(..partial.len() - left);
        } else if left > 0 {
            partial.extend_from_slice(&bytes[bytes.len() - left..]);
        }
        Ok(())
    }
}
