//! Address patterns. Each is a mask and a value, so that matching is one comparison.

use std::fmt;
use std::str::FromStr;

use super::address::{Address, TOP_BIT};

/// A set of addresses such as `?????BA` or `LHR*`: `?` is any one character, a final `*` any rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern {
    mask: u64,
    value: u64,
}

/// Why some text is not a [`Pattern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// The pattern has this many characters, which no address has.
    #[error("an address has 7 or 8 characters, not {0}; a final `*` stands for any rest")]
    Length(usize),
    /// A `*` stands at this offset, before the end.
    #[error("`*` can only come last, not as character {}; `?` stands for any one character", .0 + 1)]
    Star(usize),
    /// The byte at this offset has no meaning in a pattern.
    #[error("character {} is not a letter, a digit, `?` or `*`", .0 + 1)]
    Character(usize),
}

impl Pattern {
    /// `*`, which matches every address.
    pub const ANY: Self = Self { mask: 0, value: 0 };

    /// Whether the address is in the set.
    #[inline]
    pub fn matches(self, address: Address) -> bool {
        address.key() & self.mask == self.value
    }
}

/// What the switch needs to index and compare routes.
#[doc(hidden)]
impl Pattern {
    /// How many characters are not wildcards.
    pub fn fixed_characters(self) -> u32 {
        (self.mask & u64::from_le_bytes([1; 8])).count_ones()
    }

    /// The characters, with a zero for each wildcard.
    pub fn characters(self) -> [u8; 8] {
        (self.value & !TOP_BIT).to_le_bytes()
    }

    /// Whether the pattern matches any address of this length, which is 7 or 8.
    pub fn has_length(self, length: usize) -> bool {
        self.mask & TOP_BIT == 0 || (self.value & TOP_BIT != 0) == (length == 8)
    }

    /// The intersection of two patterns, which must have an address in common.
    pub fn and(self, other: Self) -> Self {
        Self { mask: self.mask | other.mask, value: self.value | other.value }
    }

    /// The pattern that matches this address alone.
    pub fn only(address: Address) -> Self {
        address.as_str().parse().expect("an address is a pattern")
    }

    /// The bits of [`Address::key`] that the pattern tests.
    pub fn mask(self) -> u64 {
        self.mask
    }

    /// The value that the bits under the [mask](Self::mask) must have.
    pub fn value(self) -> u64 {
        self.value
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let head = text.strip_suffix('*').unwrap_or(text).as_bytes();
        let open_ended = head.len() < text.len();
        match head.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'?') {
            Some(offset) if head[offset] == b'*' => return Err(PatternError::Star(offset)),
            Some(offset) => return Err(PatternError::Character(offset)),
            None => {}
        }
        let mut pattern = match (head.len(), open_ended) {
            (8, _) => Self { mask: TOP_BIT, value: TOP_BIT },
            (7, false) => Self { mask: TOP_BIT, value: 0 },
            (..8, true) => Self::ANY,
            (length, _) => return Err(PatternError::Length(length)),
        };
        for (place, byte) in head.iter().enumerate().filter(|(_, byte)| **byte != b'?') {
            pattern.mask |= 0x7F << (8 * place);
            pattern.value |= u64::from(byte.to_ascii_uppercase()) << (8 * place);
        }
        Ok(pattern)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let character = |byte| if byte == 0 { '?' } else { char::from(byte) };
        let text: String = self.characters().into_iter().map(character).collect();
        match (self.mask & TOP_BIT, self.value & TOP_BIT) {
            (0, _) => f.pad(&format!("{}*", text.trim_end_matches('?'))),
            (_, 0) => f.pad(&text[..7]),
            _ => f.pad(&text),
        }
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_by_place_and_length() {
        for (text, seven, eight) in [
            ("*", true, true),
            ("LHR*", true, true),
            ("?????BA", true, false),
            ("?????BA*", true, true),
            ("????????", false, true),
            ("LHRKKBAW", false, true),
            ("JFK*", false, false),
        ] {
            let pattern: Pattern = text.to_lowercase().parse().unwrap();
            assert_eq!(pattern.to_string(), text);
            assert_eq!(pattern.matches("LHRKKBA".parse().unwrap()), seven, "{text}");
            assert_eq!(pattern.matches("LHRKKBAW".parse().unwrap()), eight, "{text}");
        }
    }

    #[test]
    fn refuses_what_can_match_nothing() {
        assert_eq!("LHR".parse::<Pattern>(), Err(PatternError::Length(3)));
        assert_eq!("LHRKKBAWX*".parse::<Pattern>(), Err(PatternError::Length(9)));
        assert_eq!("*BA".parse::<Pattern>(), Err(PatternError::Star(0)));
        assert_eq!("LH R*".parse::<Pattern>(), Err(PatternError::Character(2)));
    }
}
