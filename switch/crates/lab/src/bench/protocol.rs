//! The interface between the generator and a wire protocol, and its implementation for MATIP.

use anyhow::{Result, bail, ensure};
use matip_wire::batap::{self, Payload, Serial};
use matip_wire::matip::{self, Coding, Hld, Hlds, Open, Packet};

/// The generator's end of one session. Whatever it appends to `out` within a turn leaves in one write.
pub trait Protocol: Send {
    /// Called when the connection is up.
    fn open(&mut self, out: &mut Vec<u8>);

    /// Parses the packet at the start of `input`, and returns it with its length. Returns None if it is incomplete.
    fn read<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(ProtocolEvent<'a>, usize)>>;

    /// Whether the protocol's own flow control lets a message go. Only a `read` may turn this true.
    fn may_send(&self) -> bool;

    fn send(&mut self, message: &[u8], out: &mut Vec<u8>);

    /// Appends the output gathered during the turn, such as acknowledgements.
    fn end_turn(&mut self, _out: &mut Vec<u8>) {}

    /// Called when the run is over.
    fn close(&mut self, _out: &mut Vec<u8>) {}

    /// Whether every message sent is answered by [`ProtocolEvent::Accepted`].
    fn acknowledges(&self) -> bool;
}

pub enum ProtocolEvent<'a> {
    /// The session is open and can receive. No session sends until all are open.
    Opened,
    Message(&'a [u8]),
    /// A message that is marked as a possible duplicate.
    Marked(&'a [u8]),
    /// The server has acknowledged this many more of the session's messages.
    Accepted(u64),
    Nothing,
}

/// The recipient HLD in every open.
const SWITCH_HLD: Hld = Hld(0xFFFF);

/// The HLD by which a switch knows a session's link.
pub fn hld(session: u32) -> Hld {
    Hld(session as u16 + 1)
}

pub struct Matip {
    hld: Hld,
    is_open: bool,
    stopped: bool,
    batap: Option<Box<Batap>>,
}

struct Batap {
    /// How many more messages the window takes.
    room: u32,
    next: Serial,
    /// A bit for each serial, set while it is unacknowledged.
    unanswered: [u64; 16],
    owed: Vec<Serial>,
}

impl Batap {
    #[inline]
    fn is_unanswered(&self, serial: Serial) -> bool {
        self.unanswered[usize::from(serial.get() / 64)] >> (serial.get() % 64) & 1 == 1
    }

    #[inline]
    fn flip(&mut self, serial: Serial) {
        self.unanswered[usize::from(serial.get() / 64)] ^= 1 << (serial.get() % 64);
    }

    #[inline]
    fn read<'a>(&mut self, payload: &'a [u8]) -> Result<ProtocolEvent<'a>> {
        match batap::decode(payload)? {
            Payload::Message { message, serial, possible_duplicate } => {
                self.owed.push(serial);
                match possible_duplicate {
                    true => Ok(ProtocolEvent::Marked(message)),
                    false => Ok(ProtocolEvent::Message(message)),
                }
            }
            Payload::Ack(serials) => {
                let count = serials.len();
                for serial in serials {
                    let is_outstanding = self.is_unanswered(serial);
                    ensure!(is_outstanding, "the switch acknowledged {serial}, which is not outstanding");
                    self.flip(serial);
                }
                self.room += count as u32;
                Ok(ProtocolEvent::Accepted(count as u64))
            }
        }
    }
}

impl Matip {
    /// With a `window`, the session uses BATAP.
    pub fn new(session: u32, window: Option<u32>) -> Matip {
        let batap =
            |room| Box::new(Batap { room, next: Serial::FIRST, unanswered: [0; 16], owed: Vec::new() });
        Matip { hld: hld(session), is_open: false, stopped: false, batap: window.map(batap) }
    }

    #[inline]
    pub(super) fn send_marked(&mut self, message: &[u8], marked: bool, out: &mut Vec<u8>) {
        let trailer = if self.batap.is_some() { batap::TRAILER_LEN } else { 0 };
        out.extend_from_slice(&matip::data_header(message.len() + trailer));
        out.extend_from_slice(message);
        if let Some(batap) = &mut self.batap {
            out.extend_from_slice(&batap::trailer(batap.next, marked));
            batap.flip(batap.next);
            batap.next = batap.next.next();
            batap.room -= 1;
        }
    }

    /// Acknowledges the oldest `count` messages only, in place of [`Protocol::end_turn`].
    #[inline]
    pub(super) fn acknowledge(&mut self, count: usize, out: &mut Vec<u8>) {
        if let Some(batap) = &mut self.batap {
            batap::write_ack(&batap.owed[..count], out);
            batap.owed.drain(..count);
        }
    }

    #[cold]
    fn control(&mut self, packet: Packet<'_>, out: &mut Vec<u8>) -> Result<ProtocolEvent<'static>> {
        match packet {
            Packet::Accept if !self.is_open => {
                self.is_open = true;
                return Ok(ProtocolEvent::Opened);
            }
            Packet::Refuse(refusal) => bail!("the switch refused the open from HLD {}: {refusal}", self.hld),
            Packet::Close(cause) => bail!("the switch closed the session (cause {cause:#04X})"),
            Packet::Data(_) => bail!("the switch sent data before it confirmed the open"),
            Packet::StatusQuery => Packet::StatusResponse.encode(out),
            Packet::Stop | Packet::Resume => self.stopped = packet == Packet::Stop,
            Packet::Accept
            | Packet::Open(_)
            | Packet::BadOpen(_)
            | Packet::StatusResponse
            | Packet::Unknown(_) => {}
        }
        Ok(ProtocolEvent::Nothing)
    }
}

impl Protocol for Matip {
    fn open(&mut self, out: &mut Vec<u8>) {
        let hlds = Some(Hlds { sender: self.hld, recipient: SWITCH_HLD });
        Packet::Open(Open { coding: Coding::Ascii, batap: self.batap.is_some(), gateway: false, hlds })
            .encode(out);
    }

    fn read<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(ProtocolEvent<'a>, usize)>> {
        let Some((packet, length)) = matip::decode(input)? else { return Ok(None) };
        let event = match (packet, &mut self.batap) {
            (Packet::Data(payload), None) if self.is_open => ProtocolEvent::Message(payload),
            (Packet::Data(payload), Some(batap)) if self.is_open => batap.read(payload)?,
            _ => self.control(packet, out)?,
        };
        Ok(Some((event, length)))
    }

    fn may_send(&self) -> bool {
        !self.stopped
            && self.batap.as_ref().is_none_or(|batap| batap.room > 0 && !batap.is_unanswered(batap.next))
    }

    fn send(&mut self, message: &[u8], out: &mut Vec<u8>) {
        self.send_marked(message, false, out);
    }

    fn end_turn(&mut self, out: &mut Vec<u8>) {
        if let Some(batap) = &mut self.batap {
            batap::write_ack(&batap.owed, out);
            batap.owed.clear();
        }
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        Packet::Close(0).encode(out);
    }

    fn acknowledges(&self) -> bool {
        self.batap.is_some()
    }
}
