//! What a line before the origin may be: a heading, addresses, a mark, or text that has no place there.
//!
//! Any seven letters are a well-formed address, so the tolerant parser has to weigh whole lines.

use super::{SOH, is_line_end, words};
use crate::{Address, PriorityCode};

/// The lengths of an address with a character or two too few, or one too many.
const SLIP_LENGTHS: std::ops::RangeInclusive<usize> = 5..=9;
/// A shorter word is taken for text, and not for what is left of an address.
const SHORTEST_FRAGMENT: usize = 4;
const MONTHS: &[u8] = b"JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC";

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
        && !has_both_cases(word)
}

/// Whether it is shaped like an address with a small typing error, or with none.
pub(super) fn is_slip(word: &[u8]) -> bool {
    SLIP_LENGTHS.contains(&word.len())
        && word[..3].iter().all(u8::is_ascii_alphabetic)
        && !word.contains(&b'/')
        && !is_serial(word)
}

pub(super) fn has_both_cases(bytes: &[u8]) -> bool {
    bytes.iter().any(u8::is_ascii_uppercase) && bytes.iter().any(u8::is_ascii_lowercase)
}

/// Such as `042`, `251200Z`, `14/10/26` or `14OCT26`.
pub(super) fn is_number(word: &[u8]) -> bool {
    let is_figure = |byte: &u8| byte.is_ascii_digit() || b":-./+".contains(byte);
    let fits = |letters: &[u8]| {
        matches!(letters, [] | [b'T' | b'Z'])
            || MONTHS.chunks(3).any(|month| month.eq_ignore_ascii_case(letters))
    };
    word[0].is_ascii_digit() && word.split(is_figure).all(fits)
}

/// A channel's letters and a number, such as `LHA042` or `LHA042A`.
pub(super) fn is_serial(word: &[u8]) -> bool {
    let letters = word.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let digits = word[letters..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    matches!((letters, digits, &word[letters + digits..]), (3 | 4, 3.., [] | [b'A'..=b'Z' | b'a'..=b'z']))
}

/// What a circuit stamps a message with: a serial number, a date or a time.
pub(super) fn is_stamp(word: &[u8]) -> bool {
    is_serial(word) || is_number(word)
}

/// Whether a word on a `ZCZC` line is no addressee and no name: `GMT`, `A1` or `AB1234`.
pub(super) fn is_label(word: &[u8]) -> bool {
    let has_digit = word.iter().any(u8::is_ascii_digit);
    word.iter().all(u8::is_ascii_alphanumeric)
        && (word.len() <= SHORTEST_FRAGMENT || (has_digit && !is_slip(word) && !is_address(word)))
}

/// Any two letters may be a priority code, but only those in use, here or on the AFTN, are evidence of an address line.
pub(super) fn is_usual_code(word: &[u8]) -> bool {
    let is_usual = |PriorityCode([a, b])| a == b'Q' || (a == b && b"SDFGK".contains(&a));
    PriorityCode::parse(word).is_ok_and(is_usual)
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

/// The same, but some or all may be mistyped.
pub(super) fn is_addresses_or_slips(line: &[u8]) -> bool {
    let mut rest = words(line).skip(has_usual_code(line).into()).peekable();
    rest.peek().is_some() && rest.all(|word| is_address(word) || is_slip(word))
}

/// Whether addresses make up half of the characters after any code. A sentence may have a word of seven letters too.
pub(super) fn is_half_addresses(line: &[u8]) -> bool {
    let (addresses, all) = after_code(line).fold((0, 0), |(addresses, all), word| {
        (addresses + if is_address(word) { word.len() } else { 0 }, all + word.len())
    });
    addresses > 0 && 2 * addresses >= all
}

/// Whether it has no address, but may be meant as some: they are mistyped, or one is broken up.
pub(super) fn is_botched(line: &[u8]) -> bool {
    let length = after_code(line).map(<[u8]>::len).sum();
    !words(line).any(is_address)
        && (is_addresses_or_slips(line) || (SHORTEST_FRAGMENT..=*SLIP_LENGTHS.end()).contains(&length))
}

/// Whether addresses outnumber the other words.
pub(super) fn is_mostly_addresses(line: &[u8]) -> bool {
    let lead = usize::from(words(line).next().is_some_and(is_address));
    2 * words(line).filter(|word| is_address(word)).count() + lead > words(line).count()
}

/// Whether each word is an address or may be a mistyped one. Names and flights have a slash.
pub(super) fn may_be_addresses(line: &[u8]) -> bool {
    words(line).all(|word| word.len() >= SHORTEST_FRAGMENT && !word.contains(&b'/'))
}

/// Whether the line is that one word.
pub(super) fn is_only(line: &[u8], wanted: &[u8]) -> bool {
    let mut words = words(line);
    words.next().is_some_and(|word| word.eq_ignore_ascii_case(wanted)) && words.next().is_none()
}

pub(super) fn is_mark(line: &[u8]) -> bool {
    is_only(line, b"PDM") || is_only(line, b"COR")
}

/// Whether it has nothing but `NNNN` and padding.
pub(super) fn is_trailer(line: &[u8]) -> bool {
    line.split(is_padding).all(|word| word.is_empty() || word.eq_ignore_ascii_case(b"NNNN"))
}

pub(crate) fn is_padding(byte: &u8) -> bool {
    matches!(byte, 0..=b' ' | 0x7F | 0xFF)
}

pub(crate) fn has_start_signal(line: &[u8]) -> bool {
    words(line).next().is_some_and(|word| word.eq_ignore_ascii_case(b"ZCZC"))
}

/// Such as `Subject: Arrival`. A text has such lines too, as in `PAX: 12`, so few names count in capitals.
pub(super) fn is_mail_header(line: &[u8]) -> bool {
    let line = line.strip_prefix(&[SOH]).unwrap_or(line);
    let length =
        line.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)).count();
    let (name, rest) = line.split_at(length);
    rest.starts_with(b":")
        && name.first().is_some_and(u8::is_ascii_alphabetic)
        && (name.iter().any(|byte| matches!(byte, b'a'..=b'z' | b'-' | b'_'))
            || matches!(name, b"FROM" | b"TO" | b"CC" | b"DATE" | b"SUBJECT" | b"RECEIVED"))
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
    has_start_signal(line)
        || is_mail_header(line)
        || (is_binary(line) && !is_all_addresses(line))
        || (line.starts_with(b"<") && words(line).last().is_some_and(|word| word.ends_with(b">")))
        // A leg of a schedule looks like two serial numbers: `OSL0915 LHR1120`.
        || (words(line).all(is_stamp) && words(line).filter(|word| is_serial(word)).count() <= 1)
}
