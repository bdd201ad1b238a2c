//! MATIP Type B packets (RFC 2351), and the status and flow packets that peers add to them.
//!
//! Every packet starts with the version, a command, and a big-endian length that counts these four bytes.

use std::fmt;
use std::str::FromStr;

use bytes::BufMut;

/// The port that IANA assigns to MATIP Type B.
pub const PORT: u16 = 351;
/// The bytes before a packet's payload.
pub const HEADER_LEN: usize = 4;
/// The most bytes that one data packet carries.
pub const MAX_PAYLOAD: usize = u16::MAX as usize - HEADER_LEN;

/// The close cause that answers a datagram outside any session. It is the first cause that the RFC leaves to applications.
#[doc(hidden)]
pub const NO_SESSION: u8 = 0x84;

pub(crate) const VERSION: u8 = 1;

const DATA: u8 = 0x00;
const OPEN: u8 = 0xFE;
const CONFIRM: u8 = 0xFD;
const CLOSE: u8 = 0xFC;
const STATUS_QUERY: u8 = 0xFB;
const STATUS_RESPONSE: u8 = 0xFA;
const STOP: u8 = 0xF9;
const RESUME: u8 = 0xF8;

// The second byte of an open: protection in the high nibble, flags in the low one.
const BATAP: u8 = 0x20;
const GATEWAY: u8 = 0x04;
const HAS_HLDS: u8 = 0x02;

/// A high-level designator: the number by which an open names its sender or its recipient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hld(pub u16);

/// The text is not an [`Hld`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an HLD is up to four hexadecimal digits, such as 0x1111")]
#[non_exhaustive]
pub struct HldError;

impl FromStr for Hld {
    type Err = HldError;

    /// Reads hexadecimal digits, with or without `0x`.
    fn from_str(text: &str) -> Result<Self, HldError> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        u16::from_str_radix(digits, 16).map(Self).map_err(|_| HldError)
    }
}

impl fmt::Display for Hld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06X}", self.0)
    }
}

/// The two ends of a session, as its open names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hlds {
    /// The end that sends the open.
    pub sender: Hld,
    /// The end that confirms it.
    pub recipient: Hld,
}

/// The character set of a session's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    /// Five bits, padded.
    Baudot = 0,
    /// Six bits.
    Ipars = 2,
    /// Seven bits; real traffic uses the eighth too.
    Ascii = 4,
    /// Eight bits.
    Ebcdic = 6,
}

/// The settings that a session open proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    /// The character set.
    pub coding: Coding,
    /// Whether messages carry [BATAP](super::batap) trailers and are acknowledged.
    pub batap: bool,
    /// Whether the sender is a gateway, not a host.
    pub gateway: bool,
    /// The HLDs of the two ends, if the open names them.
    pub hlds: Option<Hlds>,
}

impl Open {
    fn decode(body: &[u8]) -> Result<Self, Refusal> {
        let &[coding, flags, ref rest @ ..] = body else { return Err(Refusal::Incoherent) };
        let hlds = match (flags & 0x03, rest) {
            (0, []) => None,
            (HAS_HLDS, &[a, b, c, d]) => Some(Hlds {
                sender: Hld(u16::from_be_bytes([a, b])),
                recipient: Hld(u16::from_be_bytes([c, d])),
            }),
            _ if coding & 0xF0 == 0 => return Err(Refusal::Incoherent),
            _ => None,
        };
        let coding = match coding {
            0 => Coding::Baudot,
            2 => Coding::Ipars,
            4 => Coding::Ascii,
            6 => Coding::Ebcdic,
            // This includes a Type A open, which sets a bit in the high nibble.
            _ => return Err(Refusal::Mismatch),
        };
        let batap = match flags & 0xF0 {
            0 => false,
            BATAP => true,
            _ => return Err(Refusal::Protection),
        };
        Ok(Self { coding, batap, gateway: flags & 0x0C == GATEWAY, hlds })
    }

    fn encode(&self, out: &mut impl BufMut) {
        let flags = if self.batap { BATAP } else { 0 } | if self.gateway { GATEWAY } else { 0 };
        match self.hlds {
            None => put(out, OPEN, &[self.coding as u8, flags]),
            Some(Hlds { sender, recipient }) => {
                let ([a, b], [c, d]) = (sender.0.to_be_bytes(), recipient.0.to_be_bytes());
                put(out, OPEN, &[self.coding as u8, flags | HAS_HLDS, a, b, c, d]);
            }
        }
    }
}

/// Why an open is refused. The RFC defines the first three causes; the others are in use in the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// `41`: the traffic type or the coding does not match.
    Mismatch,
    /// `42`: the open contradicts itself.
    Incoherent,
    /// `43`: one end uses BATAP and the other does not.
    Protection,
    /// `44`: the sender is not configured.
    UnknownSender,
    /// `45`: two opens crossed.
    Collision,
    /// `46`: an operator has disabled the link.
    Disabled,
    /// `47`: the session is already open.
    AlreadyOpen,
    /// `48`: the recipient HLD is wrong.
    WrongRecipient,
    /// Any other cause. It is never zero, which would accept the open.
    Other(u8),
}

impl Refusal {
    /// The byte in the open confirm.
    pub fn code(self) -> u8 {
        self.code_and_cause().0
    }

    fn from_code(code: u8) -> Self {
        use Refusal::*;
        let known = [
            Mismatch,
            Incoherent,
            Protection,
            UnknownSender,
            Collision,
            Disabled,
            AlreadyOpen,
            WrongRecipient,
        ];
        known.into_iter().find(|known| known.code() == code).unwrap_or(Other(code))
    }

    fn code_and_cause(self) -> (u8, &'static str) {
        match self {
            Self::Mismatch => (0x41, "the traffic type or coding does not match"),
            Self::Incoherent => (0x42, "the open is incoherent"),
            Self::Protection => (0x43, "the two ends disagree on BATAP"),
            Self::UnknownSender => (0x44, "the sender HLD is not configured"),
            Self::Collision => (0x45, "two opens crossed"),
            Self::Disabled => (0x46, "an operator has disabled the link"),
            Self::AlreadyOpen => (0x47, "the session is already open"),
            Self::WrongRecipient => (0x48, "the recipient HLD is wrong"),
            Self::Other(code) => (code, "a cause of the peer's own"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, cause) = self.code_and_cause();
        write!(f, "{cause} (code {code:#04X})")
    }
}

/// One packet of a MATIP stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// One message, or a BATAP payload.
    Data(&'a [u8]),
    /// A session open.
    Open(Open),
    /// An open that cannot lead to a Type B session, with the refusal to answer it with.
    BadOpen(Refusal),
    /// An open confirm that accepts.
    Accept,
    /// An open confirm that refuses.
    Refuse(Refusal),
    /// A session close and its cause: 0 is normal, `0x84` and up belong to the application.
    Close(u8),
    /// Asks whether the peer is alive.
    StatusQuery,
    /// Answers a status query.
    StatusResponse,
    /// Asks the peer to stop sending data.
    Stop,
    /// Lets the peer send data again.
    Resume,
    /// A packet with a valid length and this unknown command.
    Unknown(u8),
}

impl Packet<'_> {
    /// Appends the packet. [`BadOpen`](Self::BadOpen) is written as some open that would be refused for its cause.
    ///
    /// # Panics
    /// If data is longer than [`MAX_PAYLOAD`].
    pub fn encode(&self, out: &mut impl BufMut) {
        match *self {
            Self::Data(payload) => put(out, DATA, payload),
            Self::Open(open) => open.encode(out),
            Self::BadOpen(Refusal::Mismatch) => put(out, OPEN, &[0x07, 0]),
            Self::BadOpen(Refusal::Protection) => put(out, OPEN, &[Coding::Ascii as u8, 0xF0]),
            Self::BadOpen(_) => put(out, OPEN, &[]),
            Self::Accept => put(out, CONFIRM, &[0]),
            Self::Refuse(refusal) => put(out, CONFIRM, &[refusal.code()]),
            Self::Close(cause) => put(out, CLOSE, &[cause]),
            Self::StatusQuery => put(out, STATUS_QUERY, &[]),
            Self::StatusResponse => put(out, STATUS_RESPONSE, &[]),
            Self::Stop => put(out, STOP, &[]),
            Self::Resume => put(out, RESUME, &[]),
            Self::Unknown(command) => put(out, command, &[]),
        }
    }
}

/// Why a stream cannot be trusted any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The packet starts with this byte.
    #[error("not MATIP: a packet starts with {0:#04X} where version 1 belongs")]
    Version(u8),
    /// The packet claims this length, which is less than its header.
    #[error("bytes 2 and 3 of a packet give its length as {0}, less than its own header")]
    Length(u16),
    /// An open confirm ends after its header.
    #[error("an open confirm lacks byte 4, which accepts or refuses")]
    EmptyConfirm,
}

/// Reads the packet at the start of `bytes`, and says how long it is. `None` asks for more bytes.
#[inline]
pub fn decode(bytes: &[u8]) -> Result<Option<(Packet<'_>, usize)>, Error> {
    let (command, length) = match *bytes {
        [VERSION, command, high, low, ..] => (command, u16::from_be_bytes([high, low])),
        [] | [VERSION, ..] => return Ok(None),
        [version, ..] => return Err(Error::Version(version)),
    };
    if usize::from(length) < HEADER_LEN {
        return Err(Error::Length(length));
    }
    let Some(body) = bytes.get(HEADER_LEN..length.into()) else { return Ok(None) };
    let packet = if command == DATA { Packet::Data(body) } else { decode_control(command, body)? };
    Ok(Some((packet, length.into())))
}

/// The payload of the data packet at the start of `bytes`, and what follows it, if there is a whole one.
#[inline(always)]
#[doc(hidden)]
pub fn split_data(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[version, command, high, low], rest) = bytes.split_first_chunk()?;
    let length = usize::from(u16::from_be_bytes([high, low])).wrapping_sub(HEADER_LEN);
    rest.split_at_checked(length).filter(|_| [version, command] == [VERSION, DATA])
}

/// Whether `bytes` hold the header of a data packet, and not all of its payload.
#[inline(always)]
#[doc(hidden)]
pub fn is_incomplete_data(bytes: &[u8]) -> bool {
    bytes.starts_with(&[VERSION, DATA]) && stated_length(bytes).is_some_and(|length| length > bytes.len())
}

fn decode_control(command: u8, body: &[u8]) -> Result<Packet<'static>, Error> {
    Ok(match (command, body.first()) {
        (OPEN, _) => Open::decode(body).map_or_else(Packet::BadOpen, Packet::Open),
        (CONFIRM, None) => return Err(Error::EmptyConfirm),
        (CONFIRM, Some(0)) => Packet::Accept,
        (CONFIRM, Some(&cause)) => Packet::Refuse(Refusal::from_code(cause)),
        (CLOSE, cause) => Packet::Close(cause.copied().unwrap_or(0)),
        (STATUS_QUERY, _) => Packet::StatusQuery,
        (STATUS_RESPONSE, _) => Packet::StatusResponse,
        (STOP, _) => Packet::Stop,
        (RESUME, _) => Packet::Resume,
        _ => Packet::Unknown(command),
    })
}

/// The length that the packet at the start of `bytes` claims, once its header is there.
#[inline]
#[doc(hidden)]
pub fn stated_length(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&[_, _, high, low]| u16::from_be_bytes([high, low]).into())
}

/// The header of a data packet, for a caller that writes the payload itself.
///
/// # Panics
/// If `payload_len` is more than [`MAX_PAYLOAD`].
#[inline(always)]
pub fn data_header(payload_len: usize) -> [u8; HEADER_LEN] {
    header(DATA, payload_len)
}

#[inline(always)]
fn header(command: u8, body_len: usize) -> [u8; HEADER_LEN] {
    assert!(body_len <= MAX_PAYLOAD, "the payload does not fit a packet");
    let [high, low] = ((HEADER_LEN + body_len) as u16).to_be_bytes();
    [VERSION, command, high, low]
}

fn put(out: &mut impl BufMut, command: u8, body: &[u8]) {
    out.put_slice(&header(command, body.len()));
    out.put_slice(body);
}
