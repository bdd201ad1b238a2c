//! What a line before the origin may be: a heading, addresses, a mark, or text that has no place there.
//!
//! Any seven letters are a well-formed address, so the tolerant parser has to weigh whole lines.

use super::{SOH, is_line_end, words};
use crate::wire::{Address, PriorityCode};

/// A shorter word is not taken for a mistyped address.
const SHORTEST_SLIP: usize = 4;

/// The lines that are not blank. SOH starts a line too, and is its first byte.
pub(super) fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    bytes
        .chunk_by(|byte, next| !is_line_end(byte) && *next != SOH)
        .filter(|line| words(line).next().is_some())
}

pub(super) fn is_address(word: &[u8]) -> bool {
    Address::parse(word).is_ok()
}

/// Whether it is shaped like the addresses in use, unlike a date, a serial number or a cabin layout.
pub(super) fn is_likely_address(word: &[u8]) -> bool {
    is_address(word)
        && word[..3].iter().all(u8::is_ascii_alphabetic)
        && word[5..].iter().any(u8::is_ascii_alphabetic)
        && !(word.iter().any(u8::is_ascii_uppercase) && word.iter().any(u8::is_ascii_lowercase))
}

/// Any two letters may be a priority code, but only those in use are evidence of an address line.
pub(super) fn is_usual_code(word: &[u8]) -> bool {
    matches!(PriorityCode::parse(word), Ok(PriorityCode(code)) if code[0] == b'Q' || &code == b"SS")
}

pub(crate) fn has_usual_code(line: &[u8]) -> bool {
    words(line).next().is_some_and(is_usual_code)
}

pub(super) fn has_code(line: &[u8]) -> bool {
    words(line).next().is_some_and(|word| PriorityCode::parse(word).is_ok())
}

/// The words after the priority code, if there is one.
pub(super) fn after_code(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    words(line).skip(has_code(line).into())
}

/// Whether it has addresses, and nothing else but a code.
pub(crate) fn is_all_addresses(line: &[u8]) -> bool {
    after_code(line).next().is_some() && after_code(line).all(is_address)
}

/// Whether addresses outweigh the other words.
pub(super) fn is_mostly_addresses(line: &[u8]) -> bool {
    let lead = usize::from(words(line).next().is_some_and(is_address));
    2 * words(line).filter(|word| is_address(word)).count() + lead > words(line).count()
}

/// Whether each word is an address or may be a mistyped one. Names and flights have a slash.
pub(super) fn may_be_addresses(line: &[u8]) -> bool {
    words(line).all(|word| word.len() >= SHORTEST_SLIP && !word.contains(&b'/'))
}

/// Whether the line is that one word.
pub(super) fn is_only(line: &[u8], wanted: &[u8]) -> bool {
    let mut words = words(line);
    words.next().is_some_and(|word| word.eq_ignore_ascii_case(wanted)) && words.next().is_none()
}

pub(super) fn is_mark(line: &[u8]) -> bool {
    is_only(line, b"PDM") || is_only(line, b"COR")
}

pub(crate) fn has_start_signal(line: &[u8]) -> bool {
    words(line).next().is_some_and(|word| word.eq_ignore_ascii_case(b"ZCZC"))
}

/// Such as `Subject: Arrival`.
pub(super) fn is_mail_header(line: &[u8]) -> bool {
    let line = line.strip_prefix(&[SOH]).unwrap_or(line);
    let name = line.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)).count();
    name > 0 && line.get(name) == Some(&b':')
}

/// Such as an MQ header, whose numbers have zero bytes. Those at either end of a line are padding.
pub(crate) fn is_binary(line: &[u8]) -> bool {
    let is_filled = |byte: &u8| *byte != 0 && *byte != SOH && !byte.is_ascii_whitespace();
    let (first, last) = (line.iter().position(is_filled), line.iter().rposition(is_filled));
    first.zip(last).is_some_and(|(first, last)| line[first..last].contains(&0))
}

/// Whether the byte there is within a 32-bit number of such a header, and so no control character.
pub(super) fn is_in_number(bytes: &[u8], at: usize) -> bool {
    bytes[at.saturating_sub(2)..bytes.len().min(at + 3)].contains(&0)
}

/// Whether nothing but a circuit's heading looks like this.
pub(crate) fn is_heading(line: &[u8]) -> bool {
    let is_number = |word: &[u8]| {
        word.last_chunk::<3>()
            .is_some_and(|end| end.iter().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'-')))
    };
    has_start_signal(line)
        || is_mail_header(line)
        || (is_binary(line) && !is_all_addresses(line))
        || line.starts_with(b"<")
        || words(line).all(is_number)
}
