//! BATAP, which hands over responsibility for a message. It rides in MATIP data packets.
//!
//! A message ends in a flag and a three-digit serial. An acknowledgement is `IMA` and one or more serials.

use std::{fmt, slice};

use bytes::BufMut;

use super::matip;

/// The bytes that follow a message: the flag and the serial.
pub const TRAILER_LEN: usize = 1 + SERIAL_LEN;

const SERIAL_LEN: usize = 3;
const ACK: &[u8; 3] = b"IMA";

/// The number under which a message is sent and acknowledged, from 000 to 999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(u16);

impl Serial {
    /// The serial of a session's first message.
    pub const FIRST: Self = Self(1);

    /// `None` above 999. Zero is valid, since some peers wrap to it.
    #[inline]
    pub const fn new(number: u16) -> Option<Self> {
        if number <= 999 { Some(Self(number)) } else { None }
    }

    /// The serial as a number.
    #[inline]
    pub const fn get(self) -> u16 {
        self.0
    }

    /// The serial to send after this one: 001 follows 999.
    #[inline]
    #[must_use]
    pub const fn next(self) -> Self {
        if self.0 == 999 { Self::FIRST } else { Self(self.0 + 1) }
    }

    #[inline]
    fn from_digits(digits: [u8; SERIAL_LEN]) -> Self {
        Self(digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0')))
    }

    #[inline]
    fn digits(self) -> [u8; SERIAL_LEN] {
        [self.0 / 100, self.0 / 10 % 10, self.0 % 10].map(|digit| b'0' + digit as u8)
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:03}", self.0)
    }
}

/// What a data packet holds on a BATAP session.
#[derive(Clone, Debug)]
pub enum Payload<'a> {
    /// A message to acknowledge.
    Message {
        /// The Type B message, without the trailer.
        message: &'a [u8],
        /// The serial to acknowledge the message by.
        serial: Serial,
        /// Whether the message may have been sent before.
        possible_duplicate: bool,
    },
    /// The peer has taken over these messages, and no others.
    Ack(Serials<'a>),
}

/// The serials in an acknowledgement.
#[derive(Clone, Debug)]
pub struct Serials<'a>(slice::Iter<'a, [u8; SERIAL_LEN]>);

impl Iterator for Serials<'_> {
    type Item = Serial;

    #[inline]
    fn next(&mut self) -> Option<Serial> {
        self.0.next().copied().map(Serial::from_digits)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl ExactSizeIterator for Serials<'_> {}

/// Why a payload is not BATAP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The payload, of this length, does not end in a flag and a serial.
    #[error("a payload of {0} bytes does not end in a BATAP trailer (a space or P, then three digits)")]
    Trailer(usize),
    /// This many digits follow `IMA`, which do not make whole serials.
    #[error("an acknowledgement has {0} digits after IMA, where each serial takes three")]
    Ack(usize),
}

/// Reads the payload of a data packet.
#[inline]
pub fn decode(payload: &[u8]) -> Result<Payload<'_>, Error> {
    if let Some(digits) = payload.strip_prefix(ACK)
        && digits.iter().all(u8::is_ascii_digit)
    {
        return match digits.as_chunks() {
            (serials @ [_, ..], []) => Ok(Payload::Ack(Serials(serials.iter()))),
            _ => Err(Error::Ack(digits.len())),
        };
    }
    match payload.split_last_chunk::<TRAILER_LEN>() {
        Some((message, &[flag @ (b' ' | b'P'), digits @ ..])) if digits.iter().all(u8::is_ascii_digit) => {
            Ok(Payload::Message {
                message,
                serial: Serial::from_digits(digits),
                possible_duplicate: flag == b'P',
            })
        }
        _ => Err(Error::Trailer(payload.len())),
    }
}

/// The bytes to send after a message.
#[inline]
pub fn trailer(serial: Serial, possible_duplicate: bool) -> [u8; TRAILER_LEN] {
    let [hundreds, tens, units] = serial.digits();
    [if possible_duplicate { b'P' } else { b' ' }, hundreds, tens, units]
}

/// Appends as many whole MATIP data packets as it takes to acknowledge `serials`.
#[inline]
pub fn write_ack(serials: &[Serial], out: &mut impl BufMut) {
    write_ack_with(serials, |ascii| ascii, out);
}

/// Like [`write_ack`], for a coding other than ASCII: `code` translates each ASCII byte.
#[inline]
pub fn write_ack_with(serials: &[Serial], code: impl Fn(u8) -> u8, out: &mut impl BufMut) {
    for group in serials.chunks((matip::MAX_PAYLOAD - ACK.len()) / SERIAL_LEN) {
        out.put_slice(&matip::data_header(ACK.len() + group.len() * SERIAL_LEN));
        out.put_slice(&ACK.map(&code));
        for serial in group {
            out.put_slice(&serial.digits().map(&code));
        }
    }
}
