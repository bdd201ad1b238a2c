//! A peer's end of one MATIP session, on a non-blocking kernel socket.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::bench::RunConfig;
use crate::bench::generator::WRITE_BYTES;
use crate::bench::protocol::{Matip, Protocol, ProtocolEvent};

/// The longest wait for a socket, after which the caller can check its deadlines.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// It holds several of the longest packets.
const INPUT_BYTES: usize = 256 << 10;

pub struct Endpoint {
    pub session: u32,
    pub received_bytes: u64,
    stream: TcpStream,
    protocol: Matip,
    /// The first `filled` bytes are the start of a packet whose rest has not arrived.
    input: Vec<u8>,
    filled: usize,
    unsent: Vec<u8>,
}

impl Endpoint {
    /// Sends an open, and waits for the switch to confirm it.
    pub fn open(stream: TcpStream, mut protocol: Matip, session: u32, config: &RunConfig) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let (input, mut unsent) = (vec![0; INPUT_BYTES], Vec::new());
        protocol.open(&mut unsent);
        let mut endpoint = Self { session, received_bytes: 0, stream, protocol, input, filled: 0, unsent };
        let (deadline, mut is_open) = (Instant::now() + config.timeout, false);
        while !is_open {
            ensure!(Instant::now() < deadline, "session {session} did not open within {:?}", config.timeout);
            wait([&endpoint]);
            endpoint.exchange(|event| {
                is_open |= matches!(event, ProtocolEvent::Opened);
                Ok(())
            })?;
        }
        Ok(endpoint)
    }

    pub fn may_send(&self) -> bool {
        self.unsent.len() < WRITE_BYTES && self.protocol.may_send()
    }

    /// The message leaves with the next [`Self::exchange`].
    pub fn send(&mut self, message: &[u8]) {
        self.protocol.send(message, &mut self.unsent);
    }

    /// Reads once and handles each whole packet, and then writes what the socket takes, acknowledgements included.
    pub fn exchange(&mut self, mut handle: impl FnMut(ProtocolEvent<'_>) -> Result<()>) -> Result<()> {
        let Self { stream, protocol, input, filled, unsent, .. } = self;
        match stream.read(&mut input[*filled..]) {
            Ok(0) => bail!("the switch hung up"),
            Ok(length) => {
                self.received_bytes += length as u64;
                let (mut start, end) = (0, *filled + length);
                while let Some((event, length)) = protocol.read(&input[start..end], unsent)? {
                    handle(event)?;
                    start += length;
                }
                input.copy_within(start..end, 0);
                *filled = end - start;
                protocol.end_turn(unsent);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        if !unsent.is_empty() {
            match stream.write(unsent) {
                Ok(length) => drop(unsent.drain(..length)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// Waits until one of the endpoints has something to exchange, or for [`POLL_INTERVAL`].
pub fn wait<const N: usize>(endpoints: [&Endpoint; N]) {
    let mut descriptors = endpoints.map(|endpoint| {
        let writes = if endpoint.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&endpoint.stream, PollFlags::IN | writes)
    });
    // An interrupted wait only starts the next turn early.
    let _ = poll(&mut descriptors, Timespec::try_from(POLL_INTERVAL).ok().as_ref());
}
