//! One thread's sessions. A turn reads all that has arrived, and then writes once to each session that has
//! something to say, since frames are the cost. In steady state it allocates nothing.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::figures::Latencies;
use super::ledger::Ledger;
use super::pace::Pace;
use super::protocol::{Heard, Protocol};
use super::workload::Workload;
use crate::net::{Backend, Read, Signal, StreamId};
use crate::time::{Clock, Time};

/// Sessions that may be opening at once, which keeps within any server's backlog.
const OPENING: usize = 64;
/// A session adds no further message to a write of this size.
const WRITE_BYTES: usize = 64 << 10;

/// Where the sessions connect.
pub struct Endpoints {
    /// Used in turn. With none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    pub target: SocketAddr,
}

pub struct Generator {
    pub backend: Box<dyn Backend>,
    pub books: Books,
    /// Whether new messages may leave.
    pub sending: bool,
    sessions: Vec<Session>,
    first: usize,
    dialled: usize,
    by_stream: Vec<usize>,
    signals: Vec<Signal>,
    /// The write in the making. One buffer for all sessions stays in the cache.
    out: Vec<u8>,
}

/// All that a packet from the server can change, apart from its own session.
pub struct Books {
    pub ledger: Ledger,
    pub pace: Pace,
    pub latencies: Latencies,
    pub opened: usize,
    pub accepted: u64,
    awake: Awake,
}

struct Session {
    protocol: Box<dyn Protocol>,
    stream: StreamId,
    /// The start of a packet.
    partial: Vec<u8>,
    /// Replies, and what the backend has not taken yet.
    unsent: Vec<u8>,
}

/// The sessions that may have something to write.
struct Awake {
    list: Vec<usize>,
    listed: Vec<bool>,
}

impl Awake {
    #[inline]
    fn add(&mut self, session: usize) {
        if !std::mem::replace(&mut self.listed[session], true) {
            self.list.push(session);
        }
    }
}

impl Generator {
    pub fn new(
        backend: Box<dyn Backend>,
        protocols: Vec<Box<dyn Protocol>>,
        workload: &Workload,
        share: Range<u32>,
        tag: u32,
    ) -> Generator {
        let session =
            |protocol| Session { protocol, stream: StreamId(0), partial: Vec::new(), unsent: Vec::new() };
        let books = Books {
            ledger: Ledger::new(workload, &share, tag),
            pace: Pace::new(workload, share.len()),
            latencies: Latencies::default(),
            opened: 0,
            accepted: 0,
            awake: Awake { list: Vec::new(), listed: vec![false; share.len()] },
        };
        Generator {
            backend,
            books,
            sending: false,
            sessions: protocols.into_iter().map(session).collect(),
            first: share.start as usize,
            dialled: 0,
            by_stream: Vec::new(),
            signals: Vec::new(),
            out: Vec::new(),
        }
    }

    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    /// Messages whose acknowledgement is yet to come, if the protocol has any.
    pub fn unacknowledged(&self) -> Option<u64> {
        let sent = self.books.ledger.totals.sent;
        self.sessions[0].protocol.acknowledges().then(|| sent.saturating_sub(self.books.accepted))
    }

    /// Dials as many more sessions as may be opening.
    pub fn dial(&mut self, Endpoints { sources, target }: &Endpoints) -> Result<()> {
        while self.dialled < self.sessions.len().min(self.books.opened + OPENING) {
            let source = sources.get(self.dialled % sources.len().max(1)).copied();
            let stream = self.backend.dial(source, *target).with_context(|| {
                format!(
                    "session {} cannot dial {target}; many sessions need several sources",
                    self.first + self.dialled
                )
            })?;
            self.by_stream.resize(self.by_stream.len().max(stream.0 + 1), 0);
            self.by_stream[stream.0] = self.dialled;
            self.sessions[self.dialled].stream = stream;
            self.dialled += 1;
        }
        Ok(())
    }

    pub fn start_sending(&mut self, at: Time) {
        self.sending = true;
        self.books.pace.start(at);
        (0..self.sessions.len()).for_each(|index| self.books.awake.add(index));
    }

    /// Returns whether there was any work.
    pub fn turn(&mut self, mut now: Time, clock: &Clock) -> Result<bool> {
        let traffic = self.backend.poll(now, &mut self.signals);
        if traffic {
            // What has just been taken in may have arrived after the turn began.
            now = clock.now();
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
                    self.books.awake.add(self.by_stream[stream.0]);
                }
                Signal::Progress(stream) if !self.sessions[self.by_stream[stream.0]].unsent.is_empty() => {
                    self.books.awake.add(self.by_stream[stream.0]);
                }
                Signal::Progress(_) | Signal::Accepted { .. } => {}
            }
        }
        self.signals.clear();
        if self.sending {
            self.books.pace.advance(now, |sender| self.books.awake.add(sender));
        }
        let awake = self.books.awake.list.len();
        for at in 0..awake {
            let index = self.books.awake.list[at];
            self.books.awake.listed[index] = false;
            self.write(index, now).with_context(|| format!("session {}", self.first + index))?;
        }
        self.books.awake.list.drain(..awake);
        self.backend.flush();
        Ok(traffic || awake > 0)
    }

    #[inline]
    fn read(&mut self, index: usize, now: Time) -> Result<()> {
        let (session, books) = (&mut self.sessions[index], &mut self.books);
        books.awake.add(index);
        loop {
            let mut fault = None;
            let read = self.backend.read(session.stream, &mut |bytes| {
                if fault.is_none() {
                    fault = session.take_in(bytes, index, books, now).err();
                }
            });
            match (fault, read) {
                (Some(fault), _) => return Err(fault),
                (None, Read::More) => {}
                (None, Read::Drained) => return Ok(()),
                (None, Read::Finished) => bail!("the server hung up"),
                (None, Read::Broken(kind)) => return Err(io::Error::from(kind).into()),
            }
        }
    }

    #[inline]
    fn write(&mut self, index: usize, now: Time) -> io::Result<()> {
        let Generator { backend, books, out, .. } = self;
        let Session { protocol, stream, unsent, .. } = &mut self.sessions[index];
        out.clear();
        out.append(unsent);
        protocol.end_turn(out);
        let mut sequence = books.ledger.sent(index);
        let allowance = if self.sending { books.pace.allowance(index, &books.ledger) } else { 0 };
        while sequence < allowance && out.len() < WRITE_BYTES && protocol.may_send() {
            books.pace.note_departure(index, sequence, now);
            protocol.send(books.ledger.issue(index), out);
            sequence += 1;
        }
        if !out.is_empty() {
            let taken = backend.write(*stream, out)?;
            if taken < out.len() {
                unsent.extend_from_slice(&out[taken..]);
            } else if taken >= WRITE_BYTES {
                books.awake.add(index);
            }
        }
        Ok(())
    }

    /// Ends every session. Only the backend may be used afterwards.
    pub fn close(&mut self, reset: bool) {
        for Session { protocol, stream, unsent, .. } in &mut self.sessions[..self.dialled] {
            if !reset {
                protocol.close(unsent);
                // The run has been verified, so a peer that misses this changes nothing.
                let _ = self.backend.write(*stream, unsent);
            }
            self.backend.close(*stream, reset);
        }
        self.backend.flush();
    }
}

impl Session {
    #[inline]
    fn take_in(&mut self, bytes: &[u8], index: usize, books: &mut Books, now: Time) -> Result<()> {
        let Session { protocol, partial, unsent, .. } = self;
        let joined = !partial.is_empty();
        if joined {
            partial.extend_from_slice(bytes);
        }
        let mut input = if joined { &partial[..] } else { bytes };
        while !input.is_empty()
            && let Some((heard, length)) = protocol.read(input, unsent)?
        {
            books.note(heard, index, now)?;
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

impl Books {
    #[inline]
    fn note(&mut self, heard: Heard<'_>, session: usize, now: Time) -> Result<()> {
        match heard {
            Heard::Message(copy) => {
                if let Some(delivery) = self.ledger.verify(copy, session)? {
                    self.latencies.record(self.pace.departure(delivery.sender, delivery.sequence), now, 1);
                    self.awake.add(delivery.sender);
                }
            }
            Heard::Accepted(count) => self.accepted += count,
            Heard::Opened => self.opened += 1,
            Heard::Nothing => {}
        }
        Ok(())
    }

    /// In an open loop, enters the messages that were due and never left as if they arrived `now`, which is
    /// the least that they would have taken.
    pub fn enter_unsent(&mut self, senders: usize, now: Time) {
        /// A sender's backlog is entered in this many steps at most.
        const STEPS: u64 = 64;
        if matches!(self.pace, Pace::Closed { .. }) {
            return;
        }
        for sender in 0..senders {
            let (sent, due) = (self.ledger.sent(sender), self.pace.allowance(sender, &self.ledger));
            let step = (due - sent).div_ceil(STEPS).max(1);
            for sequence in (sent..due).step_by(step as usize) {
                self.latencies.record(self.pace.departure(sender, sequence), now, step.min(due - sequence));
            }
        }
    }
}
