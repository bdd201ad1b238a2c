//! One generator thread's sessions, from opening to closing. A turn reads all that has arrived, and then writes once to
//! each session that has output, since the cost is per frame. In steady state a turn allocates nothing.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use matip_common::limits::TCP_LINGER;
use matip_common::time::{Clock, Time};
use matip_net::{Backend, ReadStatus, Reader, Signal, StreamId};
use matip_tls::{RecordBuffers, TlsPeer, TlsStream};

use super::figures::{self, MessageCounts};
use super::protocol::{Protocol, ProtocolEvent};
use super::session::{Connection, Conversation, GeneratorSession};
use super::site::TrialSite;
use super::threads::GeneratorThread;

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
    pub tls: Option<TlsPeer>,
}

impl Endpoints {
    pub fn new(site: &TrialSite, target: SocketAddr) -> Endpoints {
        Endpoints { sources: site.sources.clone(), target, tls: site.tls.clone() }
    }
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
    tls_buffers: RecordBuffers,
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
            tls_buffers: RecordBuffers::default(),
        }
    }

    /// Whether the protocol acknowledges messages.
    pub fn acknowledges(&self) -> bool {
        self.sessions[0].conversation.protocol.acknowledges()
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

    /// Opens every session, at most [`OPENING`] at a time, and returns when all threads had done so.
    pub fn open(&mut self) -> Result<Time> {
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
        let Endpoints { sources, target, tls } = self.endpoints;
        let source = sources.get(index % sources.len().max(1)).copied();
        let stream = self.backend.dial(source, *target).with_context(|| {
            format!("session {} cannot dial {target}; many sessions need several sources", self.first + index)
        })?;
        self.by_stream.resize(self.by_stream.len().max(stream.0 + 1), 0);
        self.by_stream[stream.0] = index;
        let tls = tls.as_ref().map(TlsStream::connect).transpose()?.map(Box::new);
        self.sessions[index].connection = Some(Connection { stream, tls });
        Ok(())
    }

    /// Resets a session's connection. Nothing may be written to the session until it is dialled again.
    pub fn cut(&mut self, index: usize, fresh: Box<A::Protocol>) {
        let session = std::mem::replace(&mut self.sessions[index], GeneratorSession::new(fresh));
        session.connection.into_iter().for_each(|connection| self.backend.close(connection.stream, true));
    }

    pub fn turn(&mut self) -> Result<()> {
        let traffic = self.receive()?;
        // The input may have arrived after the turn began, and latency must not be understated.
        let now = if traffic { self.thread.group.clock.now() } else { self.thread.now };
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

    /// Handles all that has arrived. Returns whether there was any traffic.
    #[inline]
    fn receive(&mut self) -> Result<bool> {
        let Generator { thread, backend, accounting, ready, opened, sessions, by_stream, signals, .. } = self;
        let (clock, tls_buffers) = (&thread.group.clock, &mut self.tls_buffers);
        let mut input = Input {
            accounting,
            ready,
            opened,
            sessions,
            by_stream,
            tls_buffers,
            clock,
            now: None,
            fault: None,
        };
        let traffic = backend.poll_with(thread.now, signals, &mut input);
        for signal in signals.drain(..) {
            input.on_signal(signal, backend.as_mut());
        }
        input.fault.map_or(Ok(traffic), |(index, error)| {
            Err(error.context(format!("session {}", self.first + index)))
        })
    }

    #[inline]
    fn write(&mut self, index: usize, now: Time) -> io::Result<()> {
        let Generator { backend, accounting, out, tls_buffers, .. } = self;
        let GeneratorSession { connection, conversation: Conversation { protocol, unsent, .. } } =
            &mut self.sessions[index];
        out.clear();
        out.append(unsent);
        accounting.write(index, protocol, out, now);
        if let Some(connection) = connection.as_mut().filter(|it| !out.is_empty() || it.has_output()) {
            let taken = connection.write(out, backend.as_mut(), tls_buffers)?;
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
        for GeneratorSession { connection, conversation } in &mut self.sessions {
            let Some(mut connection) = connection.take() else { continue };
            if !reset {
                conversation.protocol.close(&mut conversation.unsent);
                // The run has been verified, so it does not matter if the close packet is lost.
                let _ = connection.write(&conversation.unsent, self.backend.as_mut(), &mut self.tls_buffers);
            }
            self.backend.close(connection.stream, reset);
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

/// Passes the input of one turn to its sessions, straight from the frames if the backend has any.
struct Input<'a, A: Accounting> {
    accounting: &'a mut A,
    ready: &'a mut ReadySessions,
    opened: &'a mut usize,
    sessions: &'a mut [GeneratorSession<A::Protocol>],
    by_stream: &'a [usize],
    tls_buffers: &'a mut RecordBuffers,
    clock: &'a Clock,
    /// When the first bytes were taken.
    now: Option<Time>,
    /// The first error, with its session.
    fault: Option<(usize, Error)>,
}

impl<A: Accounting> Input<'_, A> {
    #[inline]
    fn on_signal(&mut self, signal: Signal, backend: &mut dyn Backend) {
        match signal {
            Signal::Readable(stream) => self.read(stream, backend),
            Signal::Connected { stream, .. } => {
                let Conversation { protocol, unsent, .. } =
                    &mut self.sessions[self.by_stream[stream.0]].conversation;
                protocol.open(unsent);
                self.ready.add(self.by_stream[stream.0]);
            }
            Signal::Progress(stream) if self.sessions[self.by_stream[stream.0]].has_output() => {
                self.ready.add(self.by_stream[stream.0]);
            }
            Signal::Progress(_) | Signal::Accepted { .. } => {}
        }
    }

    fn read(&mut self, stream: StreamId, backend: &mut dyn Backend) {
        let error = loop {
            match backend.read(stream, &mut |bytes| _ = self.take(stream, bytes)) {
                ReadStatus::More => {}
                ReadStatus::Drained => return,
                ReadStatus::Finished => break anyhow!("the server hung up"),
                ReadStatus::Broken(kind) => break io::Error::from(kind).into(),
            }
        };
        self.fault.get_or_insert((self.by_stream[stream.0], error));
    }
}

impl<A: Accounting> Reader for Input<'_, A> {
    fn take(&mut self, stream: StreamId, bytes: &[u8]) -> bool {
        let Input { accounting, ready, opened, sessions, by_stream, tls_buffers, clock, now, fault } = self;
        let (index, now) = (by_stream[stream.0], *now.get_or_insert_with(|| clock.now()));
        ready.add(index);
        let on_event = |event: ProtocolEvent<'_>| {
            **opened += usize::from(matches!(event, ProtocolEvent::Opened));
            let unblocked = accounting.on_event(event, index, now)?;
            unblocked.into_iter().for_each(|session| ready.add(session));
            Ok(())
        };
        if let Err(error) = sessions[index].receive(bytes, tls_buffers, on_event) {
            fault.get_or_insert((index, error));
        }
        true
    }
}
