//! The I/O of one generator thread's sessions. A turn reads all that has arrived, and then writes once to each session
//! that has output, since the cost is per frame. In steady state it allocates nothing.

use std::io;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use matip_common::time::{Clock, Time};
use matip_net::{Backend, ReadStatus, Signal, StreamId};

use super::protocol::{Heard, Protocol};

/// The most sessions that may be opening at once, which fits any server's listen backlog.
pub const OPENING: usize = 64;
/// No further message is added to a write that has reached this size.
pub const WRITE_BYTES: usize = 64 << 10;

/// Where the sessions connect.
pub struct Endpoints {
    /// Source addresses, used round-robin. If there are none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    pub target: SocketAddr,
}

/// Decides what the sessions send and when, and accounts for what they receive. A session is named by its index.
pub trait Books {
    type Protocol: Protocol + ?Sized;

    fn awake(&mut self) -> &mut Awake;

    /// How many opens have been confirmed.
    fn opened(&self) -> usize;

    fn delivered(&self) -> u64;

    /// Marks the sessions whose next message or acknowledgement is due as ready.
    fn advance(&mut self, now: Time);

    fn note(&mut self, heard: Heard<'_>, session: usize, now: Time) -> Result<()>;

    /// Appends the session's output, but no further message once `out` has [`WRITE_BYTES`].
    fn write(&mut self, session: usize, protocol: &mut Self::Protocol, out: &mut Vec<u8>, now: Time);
}

pub struct Generator<B: Books> {
    pub backend: Box<dyn Backend>,
    pub books: B,
    sessions: Vec<Session<B::Protocol>>,
    first: usize,
    dialled: usize,
    by_stream: Vec<usize>,
    signals: Vec<Signal>,
    /// The output of the session being written. One buffer for all sessions stays in the cache.
    out: Vec<u8>,
}

struct Session<P: ?Sized> {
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
pub struct Awake {
    list: Vec<usize>,
    listed: Vec<bool>,
}

impl Awake {
    pub fn new(sessions: usize) -> Awake {
        Awake { list: Vec::new(), listed: vec![false; sessions] }
    }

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

impl<B: Books> Generator<B> {
    /// `first` is the number by which errors name the first session.
    pub fn new(backend: Box<dyn Backend>, protocols: Vec<Box<B::Protocol>>, books: B, first: usize) -> Self {
        Generator {
            backend,
            books,
            sessions: protocols.into_iter().map(Session::new).collect(),
            first,
            dialled: 0,
            by_stream: Vec::new(),
            signals: Vec::new(),
            out: Vec::new(),
        }
    }

    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    /// Dials the next sessions that have never been dialled, keeping at most [`OPENING`] opens under way.
    pub fn dial_more(&mut self, endpoints: &Endpoints) -> Result<()> {
        while self.dialled < self.sessions.len().min(self.books.opened() + OPENING) {
            self.dial(self.dialled, endpoints)?;
            self.dialled += 1;
        }
        Ok(())
    }

    pub fn dial(&mut self, index: usize, Endpoints { sources, target }: &Endpoints) -> Result<()> {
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
    pub fn cut(&mut self, index: usize, fresh: Box<B::Protocol>) {
        let session = std::mem::replace(&mut self.sessions[index], Session::new(fresh));
        self.backend.close(session.stream, true);
    }

    /// Returns whether there was any work.
    pub fn turn(&mut self, mut now: Time, clock: &Clock) -> Result<bool> {
        let traffic = self.backend.poll(now, &mut self.signals);
        if traffic {
            // The input may have arrived after the turn began, and latency must not be understated.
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
                    self.books.awake().add(self.by_stream[stream.0]);
                }
                Signal::Progress(stream) if !self.sessions[self.by_stream[stream.0]].unsent.is_empty() => {
                    self.books.awake().add(self.by_stream[stream.0]);
                }
                Signal::Progress(_) | Signal::Accepted { .. } => {}
            }
        }
        self.signals.clear();
        self.books.advance(now);
        let awake = self.books.awake().list.len();
        for at in 0..awake {
            let index = self.books.awake().list[at];
            self.books.awake().listed[index] = false;
            self.write(index, now).with_context(|| format!("session {}", self.first + index))?;
        }
        self.books.awake().list.drain(..awake);
        self.backend.flush();
        Ok(traffic || awake > 0)
    }

    #[inline]
    fn read(&mut self, index: usize, now: Time) -> Result<()> {
        let (session, books) = (&mut self.sessions[index], &mut self.books);
        books.awake().add(index);
        loop {
            let mut fault = None;
            let read = self.backend.read(session.stream, &mut |bytes| {
                if fault.is_none() {
                    fault = session.take_in(bytes, index, books, now).err();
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
        let Generator { backend, books, out, .. } = self;
        let Session { protocol, stream, unsent, .. } = &mut self.sessions[index];
        out.clear();
        out.append(unsent);
        books.write(index, protocol, out, now);
        if !out.is_empty() {
            let taken = backend.write(*stream, out)?;
            if taken < out.len() {
                unsent.extend_from_slice(&out[taken..]);
            } else if taken >= WRITE_BYTES {
                books.awake().add(index);
            }
        }
        Ok(())
    }

    /// Ends every session. Only the backend may be used afterwards.
    pub fn close(&mut self, reset: bool) {
        for Session { protocol, stream, unsent, .. } in self.sessions.iter_mut().filter(|one| one.connected) {
            if !reset {
                protocol.close(unsent);
                // The run has been verified, so it does not matter if the close packet is lost.
                let _ = self.backend.write(*stream, unsent);
            }
            self.backend.close(*stream, reset);
        }
        self.backend.flush();
    }
}

impl<P: Protocol + ?Sized> Session<P> {
    fn new(protocol: Box<P>) -> Self {
        Session { protocol, stream: StreamId(0), connected: false, partial: Vec::new(), unsent: Vec::new() }
    }

    #[inline]
    fn take_in(&mut self, bytes: &[u8], index: usize, books: &mut impl Books, now: Time) -> Result<()> {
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
