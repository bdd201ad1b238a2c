//! One session of the generator: its connection, with or without TLS, and the cutting of its input into packets.

use std::io::ErrorKind;

use anyhow::Result;
use matip_net::{Backend, StreamId};
use matip_tls::{Received, RecordBuffers, TlsStream};

use super::protocol::{Protocol, ProtocolEvent};

pub struct GeneratorSession<P: ?Sized> {
    /// None while the session has not been dialled.
    pub connection: Option<Connection>,
    pub conversation: Conversation<P>,
}

pub struct Connection {
    pub stream: StreamId,
    pub tls: Option<Box<TlsStream>>,
}

/// A session's plain bytes.
pub struct Conversation<P: ?Sized> {
    pub protocol: Box<P>,
    /// The start of a packet whose rest has not arrived.
    partial: Vec<u8>,
    /// Protocol replies, and output that the backend has not taken yet.
    pub unsent: Vec<u8>,
}

impl<P: Protocol + ?Sized> GeneratorSession<P> {
    pub fn new(protocol: Box<P>) -> Self {
        let conversation = Conversation { protocol, partial: Vec::new(), unsent: Vec::new() };
        GeneratorSession { connection: None, conversation }
    }

    /// Whether some bytes are waiting for room in the backend.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.conversation.unsent.is_empty() || self.connection.as_ref().is_some_and(Connection::has_output)
    }

    #[inline]
    pub fn receive(
        &mut self,
        bytes: &[u8],
        buffers: &mut RecordBuffers,
        mut emit: impl FnMut(ProtocolEvent<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(Connection { tls: Some(tls), .. }) = &mut self.connection else {
            return self.conversation.parse(bytes, &mut emit);
        };
        let mut outcome = Ok(());
        tls.receive(bytes, buffers, |received| {
            if let (Received::Data(plain), Ok(())) = (received, &outcome) {
                outcome = self.conversation.parse(plain, &mut emit);
            }
        });
        outcome?;
        Ok(tls.end_of_input().unwrap_or(Ok(()))?)
    }
}

impl Connection {
    /// Whether TLS has bytes of its own to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.needs_attention())
    }

    /// Returns how many of the bytes were taken.
    #[inline]
    pub fn write(
        &mut self,
        bytes: &[u8],
        backend: &mut dyn Backend,
        buffers: &mut RecordBuffers,
    ) -> Result<usize, ErrorKind> {
        let Some(tls) = &mut self.tls else { return backend.write(self.stream, bytes) };
        // The generator never asks what TCP has acknowledged, so the stream may forget its records.
        tls.acknowledged(u64::MAX);
        tls.write(bytes, buffers, |record| backend.write(self.stream, record))
    }
}

impl<P: Protocol + ?Sized> Conversation<P> {
    #[inline]
    fn parse(&mut self, bytes: &[u8], emit: &mut impl FnMut(ProtocolEvent<'_>) -> Result<()>) -> Result<()> {
        let Conversation { protocol, partial, unsent } = self;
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
