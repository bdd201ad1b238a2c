//! Type B addresses, held in one machine word.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

/// A Type B address such as `LHRKKBA`: location (3), department (2) and company (2, rarely 3).
///
/// It always holds seven or eight capitals and digits. Addresses sort alphabetically.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address([u8; 8]);

/// Why some text is not an [`Address`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// The text has this many characters.
    #[error("an address has 7 or 8 characters, not {0}")]
    Length(usize),
    /// The byte at this offset is neither a letter nor a digit.
    #[error("an address has only letters and digits, and character {} is neither", .0 + 1)]
    Character(usize),
}

/// The top bit of a word, which no character of an address uses.
pub(super) const TOP_BIT: u64 = 1 << 63;

impl Address {
    /// Reads an address in either letter case.
    pub fn parse(text: &[u8]) -> Result<Self, AddressError> {
        let whole = match text.try_into() {
            Ok(seven) => Self::from_seven(seven),
            Err(_) => Self::split(text).filter(|(.., rest)| rest.is_empty()).map(|(address, ..)| address),
        };
        whole.ok_or_else(|| match text.iter().position(|byte| !byte.is_ascii_alphanumeric()) {
            Some(offset) => AddressError::Character(offset),
            None => AddressError::Length(text.len()),
        })
    }

    /// The characters, padded with a zero if there are seven.
    #[inline]
    #[doc(hidden)]
    pub fn to_array(self) -> [u8; 8] {
        self.0
    }

    /// The inverse of [`to_array`](Self::to_array); `None` for bytes that it never returns.
    #[inline]
    #[doc(hidden)]
    pub fn from_array(bytes: [u8; 8]) -> Option<Self> {
        Self::split(&bytes).map(|(address, ..)| address).filter(|address| address.0 == bytes)
    }

    /// The seven or eight characters.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..7 + usize::from(self.0[7] != 0)]
    }

    /// The seven or eight characters.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).expect("an address is ASCII")
    }

    /// Takes the first seven bytes, which the caller has checked to be capitals or digits.
    #[inline(always)]
    pub(super) fn from_first_seven(bytes: &[u8; 8]) -> Self {
        Self((u64::from_le_bytes(*bytes) & (u64::MAX >> 8)).to_le_bytes())
    }

    /// Reads an address of seven characters, in either letter case.
    #[inline(always)]
    pub(super) fn from_seven(&[a, b, c, d, e, f, g]: &[u8; 7]) -> Option<Self> {
        let [low, high] = [[a, b, c, d], [d, e, f, g]].map(|half| u64::from(u32::from_le_bytes(half)));
        Self::split(&(low | high << 24).to_le_bytes()).map(|(address, ..)| address)
    }

    /// Splits an address off at least eight bytes, testing all eight at once. Also says whether it was in capitals.
    #[inline(always)]
    pub(super) fn split(bytes: &[u8]) -> Option<(Self, bool, &[u8])> {
        const EACH: u64 = u64::from_le_bytes([1; 8]);
        let (head, rest) = bytes.split_first_chunk()?;
        let given = u64::from_le_bytes(*head);
        // Of the letters and digits, only the lower-case letters have both the bits 0x40 and 0x20.
        let lower_case = given & (given >> 1) & (EACH * 0x20);
        let word = given ^ lower_case;
        // The sum sets a byte's top bit if the byte is `bound` or more. Only a byte that is not ASCII carries into the next,
        // and such a byte is rejected by its own top bit.
        let at_least = |bound: u8| word.wrapping_add(EACH * u64::from(0x80 - bound));
        let digits = at_least(b'0') & !at_least(b'9' + 1);
        let capitals = at_least(b'A') & !at_least(b'Z' + 1);
        match (!(digits | capitals) | word) & (EACH * 0x80) {
            TOP_BIT => Some((Self::from_first_seven(&word.to_le_bytes()), lower_case << 8 == 0, &bytes[7..])),
            0 => Some((Self(word.to_le_bytes()), lower_case == 0, rest)),
            _ => None,
        }
    }

    /// The word that patterns are matched against: the characters, and the top bit if there are eight.
    #[inline]
    #[doc(hidden)]
    pub fn key(self) -> u64 {
        u64::from_le_bytes(self.0) | if self.0[7] == 0 { 0 } else { TOP_BIT }
    }
}

impl Hash for Address {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from_le_bytes(self.0));
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::parse(text.as_bytes())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_either_case_and_names_faults() {
        assert_eq!("sin05xh".parse::<Address>().unwrap().to_array(), *b"SIN05XH\0");
        assert_eq!("OSLRMZZZ".parse::<Address>().unwrap().as_str(), "OSLRMZZZ");
        assert_eq!("CDGKK".parse::<Address>(), Err(AddressError::Length(5)));
        assert_eq!("CDG-KZZ".parse::<Address>(), Err(AddressError::Character(3)));
    }

    #[test]
    fn the_word_test_is_right_for_every_byte_in_every_place() {
        for place in 0..8 {
            for byte in 0..=u8::MAX {
                let mut bytes = *b"AZ09AZ09";
                bytes[place] = byte;
                let valid = byte.is_ascii_uppercase() || byte.is_ascii_digit() || (place, byte) == (7, 0);
                let read = Address::parse(&bytes).ok().map(Address::to_array);
                assert_eq!(
                    read,
                    byte.is_ascii_alphanumeric().then(|| bytes.map(|it| it.to_ascii_uppercase()))
                );
                assert_eq!(Address::from_array(bytes).is_some(), valid, "{bytes:?}");
            }
        }
    }
}
