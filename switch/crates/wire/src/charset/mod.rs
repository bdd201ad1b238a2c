//! Codings other than ASCII, as byte-for-byte translations to and from it.
//!
//! An EBCDIC code page has all of ISO 8859-1, so bytes `A0` to `FF` on an ASCII link are read as ISO 8859-1. Bytes `80` to
//! `9F` would be control characters, and are not translated.

mod pages;

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

pub use self::pages::Page;
use super::envelope;
use super::envelope::{Envelope, offset_in};

/// The ASCII byte that stands for a character that a coding lacks.
pub const REPLACEMENT: u8 = b'?';

const EBCDIC_NEW_LINE: usize = 0x15;
/// The byte that circuits pad with, in any coding.
#[doc(hidden)]
pub const PADDING: u8 = 0xFF;

/// The translation between one coding and ASCII.
#[derive(Clone, PartialEq, Eq)]
pub struct Charset {
    to_ascii: [u8; 256],
    from_ascii: [Option<u8>; 256],
    /// `from_ascii`, with the replacement for what the coding lacks.
    written: [u8; 256],
    /// The coding's own byte for [`REPLACEMENT`].
    replacement: u8,
    /// For a code page, the ISO 8859-1 character of each byte.
    national: Option<[u8; 256]>,
    fingerprint: u64,
}

/// A table has no code for this character, without which no envelope or BATAP trailer can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no byte stands for {:?} (ASCII {:02X}); a table needs A to Z, 0 to 9, space, `.`, `?`, and CR or LF", char::from(*.0), .0)]
pub struct Incomplete(pub u8);

impl Charset {
    /// An EBCDIC code page. LF is written as `25`, and `15` is read as LF too.
    pub fn ebcdic(page: Page) -> &'static Self {
        static PAGES: LazyLock<[Charset; 2]> = LazyLock::new(|| {
            [Page::Cp037, Page::Cp500].map(|page| {
                let characters = page.characters();
                let with = |has: fn(u8) -> bool| {
                    let pairs = (0..=u8::MAX).zip(characters).filter(|&(_, character)| has(character));
                    let pairs: Vec<_> = pairs.chain([(EBCDIC_NEW_LINE as u8, b'\n')]).collect();
                    Charset::from_pairs(&pairs).expect("a page has all of ASCII")
                };
                // Journals and clusters know a page by the fingerprint of its ASCII characters alone.
                let fingerprint = with(|character| character.is_ascii()).fingerprint;
                Charset { national: Some(characters), fingerprint, ..with(is_carried) }
            })
        });
        &PAGES[page as usize]
    }

    /// A table of pairs: a byte of the coding, and the byte that an ASCII link has for it. Where a byte is in
    /// several pairs, the first one translates it.
    pub fn from_pairs(pairs: &[(u8, u8)]) -> Result<Self, Incomplete> {
        let (mut to_ascii, mut from_ascii) = ([REPLACEMENT; 256], [None; 256]);
        for &(code, ascii) in pairs.iter().rev() {
            (to_ascii[usize::from(code)], from_ascii[usize::from(ascii)]) = (ascii, Some(code));
        }
        let code = |ascii: u8| {
            from_ascii[usize::from(ascii)]
                .filter(|&code| to_ascii[usize::from(code)] == ascii)
                .ok_or(Incomplete(ascii))
        };
        (b'A'..=b'Z').chain(b'0'..=b'9').chain(*b" .").try_for_each(|needed| code(needed).map(drop))?;
        code(b'\r').or(code(b'\n'))?;
        let fingerprint = siphasher::sip::SipHasher13::new().hash(&to_ascii);
        let replacement = code(REPLACEMENT)?;
        let written = from_ascii.map(|code| code.unwrap_or(replacement));
        Ok(Self { to_ascii, from_ascii, written, replacement, national: None, fingerprint })
    }

    /// A hash of the table, which identifies the coding in the journal. It must not change between releases.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Translates a byte of the coding to ASCII, or to [`REPLACEMENT`] if ASCII lacks it.
    #[inline]
    pub fn read(&self, code: u8) -> u8 {
        self.to_ascii[usize::from(code)]
    }

    /// Translates an ASCII byte to the coding, if that has the character.
    #[inline]
    pub fn code(&self, ascii: u8) -> Option<u8> {
        self.from_ascii[usize::from(ascii)]
    }

    /// Translates an ASCII byte to the coding, or to the coding's `?` if it lacks the character.
    #[inline]
    pub fn write(&self, ascii: u8) -> u8 {
        self.written[usize::from(ascii)]
    }

    /// Appends what [`write`](Charset::write) makes of each byte, and returns how many characters were replaced.
    pub fn write_all(&self, ascii: &[u8], out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.extend(ascii.iter().map(|&byte| self.write(byte)));
        memchr::memchr_iter(self.replacement, &out[start..])
            .filter(|&at| self.code(ascii[at]).is_none())
            .count()
    }

    /// Whether a byte is `FF` or a code page's control character, and is [read](Charset::read) as the replacement.
    #[doc(hidden)]
    pub fn is_unread_padding(&self, code: u8) -> bool {
        self.read(code) == REPLACEMENT
            && code != self.replacement
            && (code == PADDING || self.national.is_some())
    }

    /// Turns the padding between messages back into [`PADDING`]. `ascii` is what was [read](Charset::read) from `coded`, in
    /// which padding became `?`, and would be taken for text.
    #[doc(hidden)]
    pub fn restore_padding(&self, coded: &[u8], ascii: &mut [u8]) {
        if !memchr::memchr_iter(REPLACEMENT, ascii).any(|at| self.is_unread_padding(coded[at])) {
            return;
        }
        let set = |ascii: &mut [u8], range: Range<usize>, byte| {
            range.filter(|&at| self.is_unread_padding(coded[at])).for_each(|at| ascii[at] = byte);
        };
        set(ascii, 0..coded.len(), PADDING);
        let mut start = 0;
        while start < ascii.len() {
            let message = envelope::messages(&ascii[start..]).next().expect("a payload has a message");
            let (extent, length) = (envelope::extent(message), message.len());
            set(ascii, start + extent.start..start + extent.end, REPLACEMENT);
            start += length;
        }
    }

    /// The national character that a byte stands for, if this is a code page and ASCII lacks the character.
    #[doc(hidden)]
    pub fn national_character(&self, code: u8) -> Option<char> {
        let character = self.national.as_ref()?[usize::from(code)];
        (!character.is_ascii() && usize::from(code) != EBCDIC_NEW_LINE).then_some(character.into())
    }

    /// The byte for any character, if this is a code page that has it.
    #[doc(hidden)]
    pub fn national_code(&self, character: char) -> Option<u8> {
        memchr::memchr(character.try_into().ok()?, self.national.as_ref()?).map(|code| code as u8)
    }

    /// Appends a part of an envelope, and returns how many characters were replaced. Control characters that the
    /// coding lacks are left out, as they are on circuits that never had them.
    pub fn write_envelope(&self, ascii: &[u8], out: &mut Vec<u8>) -> usize {
        let written = || ascii.iter().filter(|&&byte| byte >= b' ' || self.code(byte).is_some());
        out.extend(written().map(|&byte| self.write(byte)));
        written().filter(|&&byte| self.code(byte).is_none()).count()
    }
}

impl fmt::Debug for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Charset({:016X})", self.fingerprint)
    }
}

/// Whether an ASCII link has this character of ISO 8859-1.
#[doc(hidden)]
pub fn is_carried(character: u8) -> bool {
    !matches!(character, 0x80..0xA0)
}

/// Where the text stands in an ASCII message. A message without a readable envelope is all text.
#[doc(hidden)]
pub fn text_range(message: &[u8]) -> Range<usize> {
    let text = Envelope::parse(message).map_or(message, |envelope| envelope.text());
    let start = offset_in(message, text);
    start..start + text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_mark_that_was_written_is_not_counted_as_replaced() {
        let mut out = vec![0x6F];
        assert_eq!(Charset::ebcdic(Page::Cp037).write_all(b"A?\x9F\xE9\x80", &mut out), 2);
        assert_eq!(out, b"\x6F\xC1\x6F\x6F\x51\x6F");
    }

    #[test]
    fn the_pages_have_their_published_bytes() {
        for (page, brackets) in [(Page::Cp037, *b"\xBA\xBB\x5A\x4F"), (Page::Cp500, *b"\x4A\x5A\x4F\xBB")] {
            let charset = Charset::ebcdic(page);
            assert_eq!(b"[]!|".map(|byte| charset.write(byte)), brackets);
            assert_eq!(
                b"AZaz09 .\r\n\x1F\xE9\x9F".map(|byte| charset.write(byte)),
                *b"\xC1\xE9\x81\xA9\xF0\xF9\x40\x4B\x0D\x25\x1F\x51\x6F"
            );
            assert_eq!([0x15, 0x25, 0x51, 0xFF].map(|code| charset.read(code)), *b"\n\n\xE9?");
            assert_eq!(
                (charset.national_character(0x51), charset.national_code('é')),
                (Some('é'), Some(0x51))
            );
            assert!((0..0x80).all(|byte| charset.national_code(byte.into()) == charset.code(byte)));
            assert!((0..0x80).chain(0xA0..=0xFF).all(|byte| charset.read(charset.write(byte)) == byte));
        }
    }
}
