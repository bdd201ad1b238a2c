//! BATAP, which hands over responsibility for a message. It rides in MATIP data packets.
//!
//! A message ends in a flag and a three-digit serial. An acknowledgement is `IMA` and one or more serials.

use std::{fmt, slice};

use bytes::BufMut;

use super::{matip, scan};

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
        let [hundreds, tens, units] = digits.map(u32::from);
        Self((100 * hundreds + 10 * tens + units - 111 * u32::from(b'0')) as u16)
    }

    #[inline]
    fn digits(self) -> [u8; SERIAL_LEN] {
        /// A look-up takes a quarter of the instructions of two divisions. No index can pass the end of 1,024 entries.
        static DIGITS: [[u8; 4]; 1024] = {
            let (mut all, mut number) = ([[0; 4]; 1024], 0);
            while number < 1000 {
                let [hundreds, tens, units] =
                    [(number / 100) as u8, (number / 10 % 10) as u8, (number % 10) as u8];
                (all[number], number) = ([b' ', b'0' + hundreds, b'0' + tens, b'0' + units], number + 1);
            }
            all
        };
        let [_, digits @ ..] = DIGITS[usize::from(self.0) % DIGITS.len()];
        digits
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
        && scan::are_digits(digits)
    {
        return match digits.as_chunks() {
            (serials @ [_, ..], []) => Ok(Payload::Ack(Serials(serials.iter()))),
            _ => Err(Error::Ack(digits.len())),
        };
    }
    let (message, serial, possible_duplicate) =
        split_trailer(payload).ok_or(Error::Trailer(payload.len()))?;
    Ok(Payload::Message { message, serial, possible_duplicate })
}

/// Whether a payload starts as an acknowledgement does.
#[doc(hidden)]
#[inline(always)]
pub fn may_be_ack(payload: &[u8]) -> bool {
    payload.starts_with(ACK)
}

/// The fields of a [`Payload::Message`]. No acknowledgement ends in a trailer.
#[doc(hidden)]
#[inline(always)]
pub fn split_trailer(payload: &[u8]) -> Option<(&[u8], Serial, bool)> {
    let (message, &trailer) = payload.split_last_chunk::<TRAILER_LEN>()?;
    // Each digit leaves a byte below 10 here, which is the only way to stay below 0x80 after the addition too.
    let values = u32::from_le_bytes(trailer) >> 8 ^ 0x30_3030;
    let [flag @ (b' ' | b'P'), digits @ ..] = trailer else { return None };
    (((values + 0x76_7676) | values) & 0x80_8080 == 0)
        .then(|| (message, Serial::from_digits(digits), flag == b'P'))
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
