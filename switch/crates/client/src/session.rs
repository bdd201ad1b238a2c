//! One MATIP session: opening it, sending and receiving messages, and closing it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use matip_common::limits::{DATAGRAM_LIFETIME, MAX_CLIENT_INBOX, UDP_IDLE, UDP_PACKET_BYTES};
use matip_wire::batap::{self, Payload, Serial};
use matip_wire::charset::Charset;
use matip_wire::matip::{self, Packet, Refusal};

use crate::window::SendWindow;
use crate::{Error, Settings, Socket};

/// How often to ask the kernel whether the peer's TCP has acknowledged everything; it offers no event for that.
const TCP_POLL: Duration = Duration::from_millis(2);
/// How long a closing client waits for the peer to close its side too.
const LINGER: Duration = Duration::from_secs(2);
/// How long a closing client waits for further messages over UDP, where only silence shows that the peer is done.
const UDP_LINGER: Duration = Duration::from_millis(200);
/// The silence over UDP after which an open is repeated or, in a session, the peer is asked for its status.
const UDP_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The most bytes that one read takes, and the bytes at which messages that were fed are written.
const BUFFER_BYTES: usize = 64 << 10;

/// A message from the peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    /// The message in the session's coding, without a BATAP trailer.
    pub message: Vec<u8>,
    /// The serial that [`Client::acknowledge`] sends back. `None` without BATAP.
    pub serial: Option<Serial>,
    /// Whether the message came with BATAP's `P` flag.
    pub possible_duplicate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    AwaitingOpen,
    AwaitingConfirm,
    Open,
    /// This end has sent its close, and only reads.
    Closing,
}

/// One session. During its calls it answers status queries, obeys stop and resume, and repeats messages.
pub struct Client {
    socket: Socket,
    settings: Settings,
    state: State,
    /// Whether the peer has told this end to stop sending.
    stopped: bool,
    last_heard: Instant,
    /// When to probe a silent peer over UDP.
    probe_at: Instant,
    /// The bytes that are not yet cut into packets.
    input: BytesMut,
    read_buffer: Box<[u8]>,
    /// The packets that are not yet written.
    output: Vec<u8>,
    inbox: VecDeque<Received>,
    window: SendWindow,
}

impl Client {
    /// Opens a session on a connected socket, and waits for the peer to confirm it.
    pub fn open(socket: impl Into<Socket>, settings: Settings) -> Result<Self, Error> {
        let mut client = Self::new(socket.into(), settings, State::AwaitingConfirm)?;
        client.write(Packet::Open(settings.open()))?;
        client.await_session("the open confirm")
    }

    /// Waits for the peer to open a session, and confirms it if it fits the settings.
    pub fn accept(socket: impl Into<Socket>, settings: Settings) -> Result<Self, Error> {
        Self::new(socket.into(), settings, State::AwaitingOpen)?.accept_again()
    }

    /// After [`Error::Closed`], waits for a new open on the same connection.
    pub fn accept_again(self) -> Result<Self, Error> {
        self.await_session("the peer's open")
    }

    /// Sends a message as soon as the window and the peer allow it. [`flush`](Self::flush) tells whether it arrived.
    pub fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        self.feed(message)?;
        self.write_output()
    }

    /// Like [`send`](Self::send), but the message may wait for others, so that many leave in one write. It leaves at
    /// the latest with the next [`send`](Self::send), [`flush`](Self::flush) or [`close`](Self::close).
    pub fn feed(&mut self, message: &[u8]) -> Result<(), Error> {
        if message.len() > self.settings.max_message_len(self.socket.is_udp()) {
            return Err(Error::TooLong(message.len()));
        }
        if self.socket.is_udp() {
            // Nothing else paces a session without BATAP. With BATAP, a serial must not be reused while a duplicate of its
            // acknowledgement may still be in the network.
            std::thread::sleep(DATAGRAM_LIFETIME / 999);
        }
        self.await_window(self.settings.window.into())?;
        // What the peer has sent is handled before each write's first message, since it may be a stop.
        if self.output.is_empty() {
            while self.inbox.len() < MAX_CLIENT_INBOX && self.step(Some(Instant::now()))? {}
            self.wait_until("permission to resume sending", |client| !client.stopped)?;
        }
        if !self.settings.batap {
            return self.push_data(message, &[]);
        }
        let serial = self.window.push(message, Instant::now() + self.settings.timeout);
        let serial = serial.ok_or(Error::Misbehaved("has left a copy under every serial unanswered"))?;
        self.push_with_trailer(message, serial, false)
    }

    /// Waits until everything sent is acknowledged: by BATAP or, without it, by the peer's TCP.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.write_output()?;
        if self.settings.batap {
            return self.await_window(1);
        }
        let deadline = Instant::now() + self.settings.timeout;
        while self.socket.unacknowledged_bytes()? > 0 {
            if Instant::now() >= deadline {
                return Err(Error::Timeout("the peer's TCP to take everything"));
            }
            match self.step(Some(Instant::now() + TCP_POLL)) {
                Err(error) if self.socket.unacknowledged_bytes()? > 0 => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// The messages that BATAP has yet to acknowledge, each as its place in the order of sending, from 0.
    pub fn unacknowledged(&self) -> impl Iterator<Item = usize> {
        self.window.places()
    }

    /// Waits for the next message. `None` if there is none by the deadline.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Received>, Error> {
        self.await_message(deadline)?;
        Ok(self.inbox.pop_front())
    }

    /// Like [`receive`](Self::receive), but also returns the messages that came with the first, up to `limit` in all.
    pub fn receive_many(&mut self, limit: usize, deadline: Option<Instant>) -> Result<Vec<Received>, Error> {
        self.await_message(deadline)?;
        // Any other packet, or an error, may end the session. It waits until the caller has acknowledged these messages.
        let mut input = std::mem::take(&mut self.input);
        while self.state == State::Open
            && self.inbox.len() < limit.min(MAX_CLIENT_INBOX)
            && let Ok(Some((Packet::Data(payload), length))) = matip::decode(&input)
            && self.handle_data(payload).is_ok()
        {
            input.advance(length);
        }
        self.input = input;
        Ok(self.inbox.drain(..limit.min(self.inbox.len())).collect())
    }

    /// Takes the messages that arrived during other calls, without waiting.
    pub fn take_received(&mut self) -> impl Iterator<Item = Received> {
        self.inbox.drain(..)
    }

    /// Takes over responsibility for a message. Without BATAP this does nothing.
    pub fn acknowledge(&mut self, received: &Received) -> Result<(), Error> {
        self.acknowledge_all(std::slice::from_ref(received))
    }

    /// Like [`acknowledge`](Self::acknowledge), for several messages in one packet.
    pub fn acknowledge_all(&mut self, received: &[Received]) -> Result<(), Error> {
        let serials = Vec::from_iter(received.iter().filter_map(|received| received.serial));
        batap::write_ack_with(&serials, |byte| self.settings.encode(byte), &mut self.output);
        self.write_output()
    }

    /// Ends the session, and passes each message that is unread or still on its way to `late`. Without BATAP the peer
    /// counts those as delivered. Call [`flush`](Self::flush) first to learn whether this end's messages arrived.
    pub fn close<E>(mut self, mut late: impl FnMut(Received) -> Result<(), E>) -> Result<(), E> {
        // The peer may be gone already, and what it sent can still be read.
        let _ = self.write(Packet::Close(0)).and_then(|()| self.socket.finish_writing());
        self.state = State::Closing;
        let linger = if self.socket.is_udp() { UDP_LINGER } else { LINGER };
        while let Ok(Some(received)) = self.receive(Some(Instant::now() + linger)) {
            late(received)?;
        }
        Ok(())
    }

    fn new(socket: Socket, settings: Settings, state: State) -> Result<Self, Error> {
        socket.prepare(settings.timeout)?;
        let now = Instant::now();
        Ok(Self {
            socket,
            settings,
            state,
            stopped: false,
            last_heard: now,
            probe_at: now + UDP_PROBE_INTERVAL,
            input: BytesMut::new(),
            read_buffer: vec![0; BUFFER_BYTES].into(),
            output: Vec::new(),
            inbox: VecDeque::new(),
            window: SendWindow::new(),
        })
    }

    fn await_message(&mut self, deadline: Option<Instant>) -> Result<(), Error> {
        while self.inbox.is_empty() {
            self.step(deadline)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        Ok(())
    }

    fn await_session(mut self, what: &'static str) -> Result<Self, Error> {
        let opened = self.wait_until(what, |client| client.state == State::Open);
        opened.map(|()| self).map_err(|error| if error.is_hang_up() { Error::NotOpened } else { error })
    }

    /// This wait needs no deadline, because every message in the window runs out of tries.
    fn await_window(&mut self, fewer_than: usize) -> Result<(), Error> {
        while self.window.places().len() >= fewer_than {
            self.step(None)?;
        }
        Ok(())
    }

    fn wait_until(&mut self, what: &'static str, is_done: impl Fn(&Self) -> bool) -> Result<(), Error> {
        let deadline = Instant::now() + self.settings.timeout;
        while !is_done(self) {
            if Instant::now() >= deadline {
                return Err(Error::Timeout(what));
            }
            self.step(Some(deadline))?;
        }
        Ok(())
    }

    /// Writes the output. Then handles one packet, or else reads, or else repeats what is due. Returns whether there was
    /// input.
    fn step(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        self.write_output()?;
        if let Some((_, length)) = matip::decode(&self.input)? {
            let bytes = self.input.split_to(length);
            let (packet, _) = matip::decode(&bytes)?.expect("the packet is whole");
            return self.handle(packet).map(|()| true);
        }
        let repeat_at = self.window.next_repeat().filter(|_| self.state == State::Open);
        let probe_at = self.socket.is_udp().then_some(self.probe_at);
        let read = self
            .socket
            .read(&mut self.read_buffer, deadline.into_iter().chain(repeat_at).chain(probe_at).min());
        if matches!(read, Err(Error::HungUp)) && !self.input.is_empty() {
            return Err(Error::Misbehaved("hung up in the middle of a packet"));
        } else if let Some(length) = read? {
            self.input.extend_from_slice(&self.read_buffer[..length]);
            (self.last_heard, self.probe_at) = (Instant::now(), Instant::now() + UDP_PROBE_INTERVAL);
            return Ok(true);
        }
        if probe_at.is_some_and(|at| at <= Instant::now()) {
            self.probe()?;
        }
        if repeat_at.is_some() {
            self.repeat_due()?;
        }
        Ok(false)
    }

    /// Over UDP, repeats an open that may have been lost, and finds out whether the peer has gone or restarted.
    fn probe(&mut self) -> Result<(), Error> {
        self.probe_at = Instant::now() + UDP_PROBE_INTERVAL;
        match self.state {
            State::AwaitingConfirm => self.write(Packet::Open(self.settings.open())),
            State::Open if self.last_heard.elapsed() > UDP_IDLE.max(self.settings.timeout) => {
                Err(Error::Timeout("a status response"))
            }
            State::Open => self.write(Packet::StatusQuery),
            State::AwaitingOpen | State::Closing => Ok(()),
        }
    }

    fn repeat_due(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        while self.window.next_repeat().is_some_and(|due| due <= now) {
            let sent = self.window.retry(now + self.settings.timeout, self.settings.tries, !self.stopped);
            let sent = sent.ok_or(Error::Timeout("an acknowledgement"))?;
            if !self.stopped {
                self.push_with_trailer(&sent.message, sent.serial, true)?;
                self.write_output()?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, packet: Packet<'_>) -> Result<(), Error> {
        match (packet, self.state) {
            (Packet::Data(payload), State::Open | State::Closing) => self.handle_data(payload)?,
            // Over UDP, such a packet has overtaken the confirm, or belongs to the previous session.
            (Packet::Data(_) | Packet::Close(_), State::AwaitingOpen | State::AwaitingConfirm)
                if self.socket.is_udp() => {}
            (Packet::Data(_), _) => return Err(Error::Misbehaved("sent data before the session was open")),
            (_, State::Closing) => {}
            (Packet::Accept, State::AwaitingConfirm) => self.state = State::Open,
            (Packet::Refuse(refusal), State::AwaitingConfirm) => return Err(Error::Refused(refusal)),
            // When opens cross, the one from the lower address is ignored.
            (Packet::Open(_), State::AwaitingConfirm) if self.socket.has_higher_address()? => {}
            (Packet::Open(open), _) => self.answer_open(self.settings.refusal(open))?,
            (Packet::BadOpen(refusal), _) => self.answer_open(Some(refusal))?,
            (Packet::Close(cause), _) => {
                self.state = State::AwaitingOpen;
                return Err(Error::Closed(cause));
            }
            (Packet::StatusQuery, _) => self.write(Packet::StatusResponse)?,
            (Packet::Stop | Packet::Resume, _) => self.stopped = packet == Packet::Stop,
            (Packet::Accept | Packet::Refuse(_) | Packet::StatusResponse | Packet::Unknown(_), _) => {}
        }
        Ok(())
    }

    fn answer_open(&mut self, refusal: Option<Refusal>) -> Result<(), Error> {
        self.write(refusal.map_or(Packet::Accept, Packet::Refuse))?;
        if let Some(refusal) = refusal {
            return Err(Error::OpenMismatch(refusal));
        }
        // A serial means nothing in the new session, so the peer will repeat the messages that were not acknowledged.
        self.inbox.retain(|received| received.serial.is_none());
        (self.state, self.stopped) = (State::Open, false);
        Ok(())
    }

    fn handle_data(&mut self, payload: &[u8]) -> Result<(), Error> {
        let mut received = Received { message: payload.to_vec(), serial: None, possible_duplicate: false };
        if self.settings.batap {
            let translate = |charset: &Charset| payload.iter().map(|&code| charset.read(code)).collect();
            match batap::decode(&self.settings.charset.map_or(Cow::Borrowed(payload), translate))? {
                Payload::Message { message, serial, possible_duplicate } => {
                    received.message.truncate(message.len());
                    (received.serial, received.possible_duplicate) = (Some(serial), possible_duplicate);
                }
                Payload::Ack(serials) => {
                    serials.for_each(|serial| self.window.acknowledge(serial));
                    return Ok(());
                }
            }
        }
        // With BATAP, a message that finds the inbox full is dropped unacknowledged, and the peer repeats it.
        if self.inbox.len() < MAX_CLIENT_INBOX {
            self.inbox.push_back(received);
        } else if !self.settings.batap {
            return Err(Error::Misbehaved("sends more messages than can be held while sending"));
        }
        Ok(())
    }

    fn push_with_trailer(&mut self, message: &[u8], serial: Serial, is_repeat: bool) -> Result<(), Error> {
        self.push_data(message, &batap::trailer(serial, is_repeat).map(|byte| self.settings.encode(byte)))
    }

    /// Adds a data packet to the output, and writes that if it is full. Over UDP, each packet is a datagram of its own.
    fn push_data(&mut self, message: &[u8], trailer: &[u8]) -> Result<(), Error> {
        for part in [&matip::data_header(message.len() + trailer.len()), message, trailer] {
            self.output.extend_from_slice(part);
        }
        if self.socket.is_udp() {
            self.push_stop();
        } else if self.output.len() < BUFFER_BYTES {
            return Ok(());
        }
        self.write_output()
    }

    fn write(&mut self, packet: Packet<'_>) -> Result<(), Error> {
        packet.encode(&mut self.output);
        match packet {
            Packet::Open(_) | Packet::Accept => self.push_stop(),
            Packet::Close(_) | Packet::Refuse(_) => {}
            _ if self.socket.is_udp() => self.push_stop(),
            _ => {}
        }
        self.write_output()
    }

    /// With `sends_only`, a stop goes in the same write as the open or confirm, so that the peer has no time to send. Over
    /// UDP a stop can be lost and expires, so it also ends every later datagram that has room for it.
    fn push_stop(&mut self) {
        if self.settings.sends_only && self.output.len() + matip::HEADER_LEN <= UDP_PACKET_BYTES {
            Packet::Stop.encode(&mut self.output);
        }
    }

    fn write_output(&mut self) -> Result<(), Error> {
        let written = self.socket.write_all(&self.output);
        self.output.clear();
        written
    }
}
