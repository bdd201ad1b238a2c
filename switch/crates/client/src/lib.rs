//! A MATIP client on an ordinary blocking socket, for people, scripts and the demo.

mod socket;
mod window;

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use matip_common::limits::{DATAGRAM_LIFETIME, MAX_CLIENT_INBOX, UDP_IDLE, UDP_PACKET_BYTES};
use matip_wire::batap::{Payload, Serial};
use matip_wire::charset::Charset;
use matip_wire::matip::{Coding, Hld, Hlds, Open, Packet, Refusal};
use matip_wire::{batap, matip};
use rustix::event::{PollFd, PollFlags, Timespec};

pub use self::socket::Socket;
use self::window::Window;

/// How often to ask the kernel whether the peer's TCP has everything; it offers no event for that.
const TCP_POLL: Duration = Duration::from_millis(2);
/// How long the peer gets to close its side too.
const LINGER: Duration = Duration::from_secs(2);
/// The same over UDP, where only silence tells.
const UDP_LINGER: Duration = Duration::from_millis(200);
/// The silence over UDP after which an open is repeated or, in a session, the peer is asked for its status.
const UDP_NUDGE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub batap: bool,
    pub udp: bool,
    pub coding: Coding,
    /// For BATAP's trailers and acknowledgements. Messages are in the coding already.
    pub charset: Option<&'static Charset>,
    /// This end's HLD.
    pub hld: Option<Hld>,
    pub peer_hld: Option<Hld>,
    /// Messages that may be unacknowledged, from 1 to 999.
    pub window: u16,
    /// The wait for an answer of any kind, and so the time before a repeat. More than zero.
    pub timeout: Duration,
    /// Sends of one message before giving up.
    pub tries: u32,
    /// Whether the peer is told to stop sending as the session opens, so that it keeps its own queue.
    pub sends_only: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            batap: false,
            udp: false,
            coding: Coding::Ascii,
            charset: None,
            hld: None,
            peer_hld: None,
            window: 7,
            timeout: Duration::from_secs(30),
            tries: 3,
            sends_only: false,
        }
    }
}

impl Settings {
    /// The longest message that a packet holds.
    pub fn max_message_len(&self) -> usize {
        let payload = if self.udp { UDP_PACKET_BYTES - matip::HEADER_LEN } else { matip::MAX_PAYLOAD };
        payload - if self.batap { batap::TRAILER_LEN } else { 0 }
    }

    fn code(&self, ascii: u8) -> u8 {
        self.charset.map_or(ascii, |charset| charset.write(ascii))
    }

    /// The payload with its trailer in the session's coding.
    fn with_coded_trailer(&self, payload: &[u8]) -> Vec<u8> {
        let (message, trailer) = payload.split_at(payload.len() - batap::TRAILER_LEN);
        message.iter().copied().chain(trailer.iter().map(|&byte| self.code(byte))).collect()
    }

    fn open(&self) -> Open {
        let or_zero = |hld: Option<Hld>| hld.unwrap_or(Hld(0));
        let hlds = Hlds { sender: or_zero(self.hld), recipient: or_zero(self.peer_hld) };
        let hlds = self.hld.or(self.peer_hld).map(|_| hlds);
        Open { coding: self.coding, batap: self.batap, gateway: false, hlds }
    }

    fn refusal(&self, open: Open) -> Option<Refusal> {
        if open.coding != self.coding {
            Some(Refusal::Mismatch)
        } else if open.batap != self.batap {
            Some(Refusal::Protection)
        } else if self.peer_hld.is_some() && self.peer_hld != open.hlds.map(|hlds| hlds.sender) {
            Some(Refusal::UnknownSender)
        } else if self.hld.zip(open.hlds).is_some_and(|(hld, hlds)| hld != hlds.recipient) {
            Some(Refusal::WrongRecipient)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub message: Vec<u8>,
    /// With BATAP, what [`Client::acknowledge`] answers by.
    pub serial: Option<Serial>,
    pub possible_duplicate: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the peer refused the session: {0}")]
    Refused(Refusal),
    #[error("the peer's open was refused: {0}")]
    Unwelcome(Refusal),
    #[error("the peer hung up before a session was open")]
    NotOpened,
    #[error("the peer closed the session (cause {0:#04X})")]
    Closed(u8),
    #[error("the peer hung up")]
    HungUp,
    #[error("timed out waiting for {0}")]
    Timeout(&'static str),
    #[error("a message of {0} bytes does not fit a packet")]
    TooLong(usize),
    #[error("the peer {0}")]
    Misbehaved(&'static str),
    #[error(transparent)]
    Matip(#[from] matip::Error),
    #[error(transparent)]
    Batap(#[from] batap::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    AwaitingOpen,
    AwaitingConfirm,
    Open,
    /// Our side of the connection is shut.
    Closing,
}

/// One session. It answers status queries, obeys stop and resume, and repeats, all within its calls.
pub struct Client {
    stream: Socket,
    /// When the peer was last heard, and when it was last heard or nudged.
    heard: Instant,
    nudged: Instant,
    settings: Settings,
    state: State,
    stopped: bool,
    input: BytesMut,
    inbox: VecDeque<Received>,
    window: Window,
}

impl Client {
    /// Opens a session on a connected stream.
    pub fn open(stream: impl Into<Socket>, settings: Settings) -> Result<Self, Error> {
        let mut client = Self::new(stream.into(), settings, State::AwaitingConfirm)?;
        client.write(Packet::Open(settings.open()))?;
        client.await_session("the open confirm")?;
        Ok(client)
    }

    /// Waits for the peer to open a session, and confirms it if it fits the settings.
    pub fn accept(stream: impl Into<Socket>, settings: Settings) -> Result<Self, Error> {
        Self::new(stream.into(), settings, State::AwaitingOpen)?.accept_again()
    }

    /// After [`Error::Closed`], waits for a new open on the same connection.
    pub fn accept_again(mut self) -> Result<Self, Error> {
        self.await_session("the peer's open")?;
        Ok(self)
    }

    /// Sends a message as soon as the window and the peer allow it.
    pub fn send(&mut self, message: &[u8]) -> Result<(), Error> {
        if message.len() > self.settings.max_message_len() {
            return Err(Error::TooLong(message.len()));
        }
        if self.stream.is_udp() {
            // No window paces a plain session, and a serial must not come round while a double of its answer lives.
            std::thread::sleep(DATAGRAM_LIFETIME / 999);
        }
        while self.inbox.len() < MAX_CLIENT_INBOX && self.step(Some(Instant::now()))? {}
        self.await_window(self.settings.window.into())?;
        self.wait_until("leave to resume sending", |client| !client.stopped)?;
        if !self.settings.batap {
            return Ok(self.write(Packet::Data(message))?);
        }
        let Some(payload) = self.window.push(message, Instant::now() + self.settings.timeout) else {
            return Err(Error::Misbehaved("has left a copy under every serial unanswered"));
        };
        let payload = self.settings.with_coded_trailer(payload);
        Ok(self.write(Packet::Data(&payload))?)
    }

    /// Waits until everything sent is acknowledged: by BATAP or, without it, by the peer's TCP.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.settings.batap {
            return self.await_window(1);
        }
        let deadline = Instant::now() + self.settings.timeout;
        while self.stream.unacknowledged_bytes()? > 0 {
            if Instant::now() >= deadline {
                return Err(Error::Timeout("the peer's TCP to take everything"));
            }
            match self.step(Some(Instant::now() + TCP_POLL)) {
                Err(error) if self.stream.unacknowledged_bytes()? > 0 => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// The places, counted from 0 in the order of sending, of the messages that BATAP has yet to acknowledge.
    pub fn unacknowledged(&self) -> impl Iterator<Item = usize> {
        self.window.places()
    }

    /// The next message, or `None` if there is none by the deadline.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Received>, Error> {
        while self.inbox.is_empty() {
            self.step(deadline)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        Ok(self.inbox.pop_front())
    }

    /// The messages that arrived during other calls.
    pub fn take_received(&mut self) -> impl Iterator<Item = Received> {
        self.inbox.drain(..)
    }

    /// Takes over responsibility for a message. Without BATAP this does nothing.
    pub fn acknowledge(&mut self, received: &Received) -> Result<(), Error> {
        let mut packet = Vec::new();
        batap::write_ack_with(received.serial.as_slice(), |byte| self.settings.code(byte), &mut packet);
        Ok(self.stream.write_all(&packet)?)
    }

    /// Ends the session, and hands `late` each message that was not taken or is still under way. Without
    /// BATAP the peer counts those as delivered. Call [`flush`](Self::flush) first to learn what arrived.
    pub fn close<E>(mut self, mut late: impl FnMut(Received) -> Result<(), E>) -> Result<(), E> {
        // The peer may be gone already, and what it sent can still be read.
        let _ = self.write(Packet::Close(0)).and_then(|()| self.stream.finish_writing());
        self.state = State::Closing;
        let linger = if self.stream.is_udp() { UDP_LINGER } else { LINGER };
        while let Ok(Some(received)) = self.receive(Some(Instant::now() + linger)) {
            late(received)?;
        }
        Ok(())
    }

    fn new(stream: Socket, settings: Settings, state: State) -> io::Result<Self> {
        stream.prepare(settings.timeout)?;
        let now = Instant::now();
        let (input, inbox, window) = Default::default();
        Ok(Self { stream, heard: now, nudged: now, settings, state, stopped: false, input, inbox, window })
    }

    fn await_session(&mut self, what: &'static str) -> Result<(), Error> {
        self.wait_until(what, |client| client.state == State::Open).map_err(|error| match error {
            Error::HungUp => Error::NotOpened,
            Error::Io(error) if error.kind() == io::ErrorKind::ConnectionReset => Error::NotOpened,
            error => error,
        })
    }

    /// Needs no deadline of its own, since every message runs out of tries.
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

    /// Handles one packet, or else reads, or else repeats what is due. Says whether the peer was heard.
    fn step(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        let mut input = std::mem::take(&mut self.input);
        let handled = matip::decode(&input)?.map(|(packet, length)| (self.handle(packet), length));
        input.advance(handled.as_ref().map_or(0, |(_, length)| *length));
        self.input = input;
        if let Some((outcome, _)) = handled {
            return outcome.map(|()| true);
        }
        let repeat_at = self.window.next_due().filter(|_| self.state == State::Open);
        let nudge_at = self.stream.is_udp().then(|| self.nudged + UDP_NUDGE);
        let heard = self.read(deadline.into_iter().chain(repeat_at).chain(nudge_at).min())?;
        if !heard && nudge_at.is_some_and(|at| at <= Instant::now()) {
            self.nudge()?;
        }
        if !heard && repeat_at.is_some() {
            self.repeat_due()?;
        }
        Ok(heard)
    }

    fn read(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        if !is_readable(&self.stream, deadline)? {
            return Ok(false);
        }
        match self.stream.read(&mut self.input)? {
            false if self.input.is_empty() => return Err(Error::HungUp),
            false => return Err(Error::Misbehaved("hung up in the middle of a packet")),
            true => [self.heard, self.nudged] = [Instant::now(); 2],
        }
        Ok(true)
    }

    /// Makes up for a lost open or confirm, and finds out a peer that has gone or restarted.
    fn nudge(&mut self) -> Result<(), Error> {
        self.nudged = Instant::now();
        match self.state {
            State::AwaitingConfirm => self.write(Packet::Open(self.settings.open()))?,
            State::Open if self.heard.elapsed() > UDP_IDLE.max(self.settings.timeout) => {
                return Err(Error::Timeout("a status response"));
            }
            State::Open => self.write(Packet::StatusQuery)?,
            State::AwaitingOpen | State::Closing => {}
        }
        Ok(())
    }

    fn repeat_due(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        while self.window.next_due().is_some_and(|due| due <= now) {
            match self.window.retry(now + self.settings.timeout, self.settings.tries, !self.stopped) {
                None => return Err(Error::Timeout("an acknowledgement")),
                Some(_) if self.stopped => {}
                Some(payload) => {
                    let payload = self.settings.with_coded_trailer(payload);
                    self.write(Packet::Data(&payload))?
                }
            }
        }
        Ok(())
    }

    fn handle(&mut self, packet: Packet<'_>) -> Result<(), Error> {
        match (packet, self.state) {
            (Packet::Data(payload), State::Open | State::Closing) => self.handle_data(payload)?,
            // It has overtaken the confirm, or belongs to the session before.
            (Packet::Data(_) | Packet::Close(_), State::AwaitingOpen | State::AwaitingConfirm)
                if self.stream.is_udp() => {}
            (Packet::Data(_), _) => return Err(Error::Misbehaved("sent data before the session was open")),
            (_, State::Closing) => {}
            (Packet::Accept, State::AwaitingConfirm) => self.state = State::Open,
            (Packet::Refuse(refusal), State::AwaitingConfirm) => return Err(Error::Refused(refusal)),
            // When opens cross, the one from the lower address is ignored.
            (Packet::Open(_), State::AwaitingConfirm) if self.stream.has_higher_address()? => {}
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
            return Err(Error::Unwelcome(refusal));
        }
        // Acknowledgements still owed die with their session; the peer repeats those messages.
        self.inbox.retain(|received| received.serial.is_none());
        (self.state, self.stopped) = (State::Open, false);
        Ok(())
    }

    fn handle_data(&mut self, payload: &[u8]) -> Result<(), Error> {
        let ascii = self
            .settings
            .charset
            .map(|charset| Vec::from_iter(payload.iter().map(|&code| charset.read(code))));
        let (message, serial, possible_duplicate) =
            match self.settings.batap.then(|| batap::decode(ascii.as_deref().unwrap_or(payload))) {
                None => (payload, None, false),
                Some(decoded) => match decoded? {
                    Payload::Message { message, serial, possible_duplicate } => {
                        (&payload[..message.len()], Some(serial), possible_duplicate)
                    }
                    Payload::Ack(serials) => {
                        serials.for_each(|serial| self.window.acknowledge(serial));
                        return Ok(());
                    }
                },
            };
        if self.inbox.len() < MAX_CLIENT_INBOX {
            self.inbox.push_back(Received { message: message.to_vec(), serial, possible_duplicate });
        } else if serial.is_none() {
            return Err(Error::Misbehaved("sends more messages than can be held while sending"));
        }
        Ok(())
    }

    /// A stop shares a write with the packet that opens the session, or the peer would have time to send. Over UDP a stop
    /// can be lost and wears off, so it ends every datagram that has room for it.
    fn write(&self, packet: Packet<'_>) -> io::Result<()> {
        let mut bytes = Vec::new();
        packet.encode(&mut bytes);
        let stops = match packet {
            Packet::Open(_) | Packet::Accept => true,
            Packet::Close(_) | Packet::Refuse(_) => false,
            _ => self.stream.is_udp() && bytes.len() + matip::HEADER_LEN <= UDP_PACKET_BYTES,
        };
        if stops && self.settings.sends_only {
            Packet::Stop.encode(&mut bytes);
        }
        self.stream.write_all(&bytes).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => {
                io::Error::new(io::ErrorKind::TimedOut, "the peer has stopped reading")
            }
            _ => error,
        })
    }
}

/// Waits for input or a connection. `false` means the deadline, or a signal.
pub fn is_readable(socket: impl std::os::fd::AsFd, deadline: Option<Instant>) -> io::Result<bool> {
    let wait = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
    match rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], wait.as_ref()) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
