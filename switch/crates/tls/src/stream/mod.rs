//! One TLS connection without I/O: encrypted bytes in and plain bytes out, and the reverse.
//!
//! rustls makes the [`handshake`] and derives every key. Its own record layer allocates for each record, so the stream
//! then takes the keys, as kernel TLS does, and protects the records of its [`traffic`] in place.

mod handshake;
mod record;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::mem::{replace, take};

use self::handshake::Handshake;
use self::record::{HEADER_BYTES, MAX_CONTENT_BYTES, MAX_RECORD_BYTES};
use self::traffic::{Content, Traffic};
use crate::{Chain, TlsError, TlsPeer, TlsServer};

/// How many buffers are kept for reuse. The rest go back to the allocator.
const SPARE_BUFFERS: usize = 16;

/// The buffers that one thread's streams share. A stream holds one only for a record that is part-way in or out.
#[derive(Default)]
pub struct RecordBuffers(Vec<Vec<u8>>);

impl RecordBuffers {
    #[inline]
    fn provide(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.0.pop().unwrap_or_else(|| Vec::with_capacity(MAX_RECORD_BYTES));
        }
    }

    #[inline]
    fn reclaim(&mut self, buffer: &mut Vec<u8>) {
        let mut buffer = take(buffer);
        if buffer.capacity() == MAX_RECORD_BYTES && self.0.len() < SPARE_BUFFERS {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

pub enum Received<'a> {
    /// The handshake is complete, and has proved that the peer holds the key of these certificates, if it showed any.
    Handshake(Option<Chain>),
    Data(&'a [u8]),
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and saves a cache miss")]
enum State {
    Handshake(Box<Handshake>),
    Traffic(Traffic),
    Failed(TlsError),
}

/// The methods that send take a `transport`, which is offered encrypted bytes and returns how many it has taken.
pub struct TlsStream {
    state: State,
    /// The start of a record whose rest has not arrived.
    incoming: Vec<u8>,
    /// Encrypted bytes that the transport has not taken yet. No data record is added until this is empty.
    outgoing: Vec<u8>,
    /// How many encrypted bytes the transport has taken.
    sent: u64,
    /// Where each unacknowledged record ends, counted in encrypted bytes and in plain bytes.
    records: VecDeque<(u64, u64)>,
    /// How many plain bytes have been written, and how many of them the peer's TCP has acknowledged.
    written: u64,
    acknowledged: u64,
    /// Whether the peer has sent close_notify.
    is_finished: bool,
}

impl TlsStream {
    pub fn accept(server: &TlsServer) -> Result<TlsStream, TlsError> {
        Ok(TlsStream::new(Handshake::accept(server.config())?, Vec::new()))
    }

    /// The handshake begins with the first write or flush.
    pub fn connect(server: &TlsPeer) -> Result<TlsStream, TlsError> {
        let mut hello = Vec::new();
        let handshake = Handshake::connect(server.client.clone(), server.name.clone(), &mut hello)?;
        Ok(TlsStream::new(handshake, hello))
    }

    fn new(handshake: Handshake, outgoing: Vec<u8>) -> TlsStream {
        TlsStream {
            state: State::Handshake(handshake.into()),
            incoming: Vec::new(),
            outgoing,
            sent: 0,
            records: VecDeque::new(),
            written: 0,
            acknowledged: 0,
            is_finished: false,
        }
    }

    /// Takes all of `bytes`, which may be cut anywhere. Afterwards, [flush](Self::flush) the stream and ask for its
    /// [end](Self::end_of_input), if it [needs attention](Self::needs_attention).
    #[inline]
    pub fn receive(&mut self, mut bytes: &[u8], buffers: &mut RecordBuffers, mut sink: impl FnMut(Received)) {
        buffers.provide(&mut self.incoming);
        while !bytes.is_empty() && self.end_of_input().is_none() {
            let start = if self.incoming.is_empty() { bytes } else { &self.incoming };
            let length = start.first_chunk().map_or(HEADER_BYTES, record::length);
            let (part, rest) = bytes.split_at(bytes.len().min(length - self.incoming.len()));
            self.incoming.extend_from_slice(part);
            bytes = rest;
            if self.incoming.first_chunk().map(record::length) == Some(self.incoming.len()) {
                if let Err(error) = self.handle_record(&mut sink) {
                    self.state = State::Failed(error);
                }
                self.incoming.clear();
            }
        }
        if self.incoming.is_empty() {
            buffers.reclaim(&mut self.incoming);
        }
    }

    #[inline]
    fn handle_record(&mut self, sink: &mut impl FnMut(Received)) -> Result<(), TlsError> {
        if let State::Traffic(traffic) = &mut self.state {
            match traffic.open(&mut self.incoming, &mut self.outgoing)? {
                Content::Data(bytes) => sink(Received::Data(bytes)),
                Content::CloseNotify => self.is_finished = true,
                Content::Nothing => {}
            }
            return Ok(());
        }
        self.handle_handshake_record(sink)
    }

    #[cold]
    fn handle_handshake_record(&mut self, sink: &mut dyn FnMut(Received)) -> Result<(), TlsError> {
        if let State::Handshake(mut handshake) = replace(&mut self.state, State::Failed(TlsError::Misbehaved))
        {
            if handshake.receive(&self.incoming, &mut self.outgoing)? {
                let (traffic, certificates) = handshake.finish()?;
                self.state = State::Traffic(traffic);
                sink(Received::Handshake(certificates));
            } else {
                self.state = State::Handshake(handshake);
            }
        }
        Ok(())
    }

    /// Says whether the peer has sent close_notify, or why the stream has failed. Further input is ignored.
    #[inline]
    pub fn end_of_input(&self) -> Option<Result<(), TlsError>> {
        match self.state {
            State::Failed(error) => Some(Err(error)),
            _ => self.is_finished.then_some(Ok(())),
        }
    }

    /// Whether the input has ended, or there is something to flush.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.end_of_input().is_some() || !self.outgoing.is_empty()
    }

    /// Returns how many bytes were taken: none during the handshake, and at most one record more than the transport took.
    #[inline]
    pub fn write(
        &mut self,
        bytes: &[u8],
        buffers: &mut RecordBuffers,
        mut transport: impl FnMut(&[u8]) -> Result<usize, ErrorKind>,
    ) -> Result<usize, ErrorKind> {
        let (mut count, mut is_flushed) = (0, self.flush(buffers, &mut transport)?);
        while is_flushed
            && count < bytes.len()
            && let State::Traffic(traffic) = &mut self.state
        {
            let data = &bytes[count..bytes.len().min(count + MAX_CONTENT_BYTES)];
            buffers.provide(&mut self.outgoing);
            if !traffic.seal(data, &mut self.outgoing) {
                let _ = self.flush(buffers, &mut transport);
                return if count == 0 { Err(ErrorKind::BrokenPipe) } else { Ok(count) };
            }
            count += data.len();
            self.written += data.len() as u64;
            self.records.push_back((self.sent + self.outgoing.len() as u64, self.written));
            // The caller must learn of every byte that may have left, so a failure waits for the next call.
            is_flushed = self.flush(buffers, &mut transport) == Ok(true);
        }
        Ok(count)
    }

    /// Returns whether the transport has taken everything.
    #[inline]
    pub fn flush(
        &mut self,
        buffers: &mut RecordBuffers,
        transport: impl FnOnce(&[u8]) -> Result<usize, ErrorKind>,
    ) -> Result<bool, ErrorKind> {
        if !self.outgoing.is_empty() {
            let count = transport(&self.outgoing)?;
            self.sent += count as u64;
            if count < self.outgoing.len() {
                self.outgoing.drain(..count);
                return Ok(false);
            }
            buffers.reclaim(&mut self.outgoing);
        }
        Ok(true)
    }

    /// Converts a count of acknowledged encrypted bytes to plain bytes. Only whole records count, since a peer can read
    /// nothing of a record until it has all of it. The stream remembers each record until this call has covered it.
    #[inline]
    pub fn acknowledged(&mut self, encrypted: u64) -> u64 {
        while let Some((_, plain)) = self.records.pop_front_if(|(end, _)| *end <= encrypted) {
            self.acknowledged = plain;
        }
        self.acknowledged
    }

    /// Adds close_notify to what is to be flushed, once. Later writes fail.
    pub fn close(&mut self) {
        if let State::Traffic(traffic) = &mut self.state {
            traffic.close(&mut self.outgoing);
        }
    }
}
