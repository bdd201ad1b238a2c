//! Tells the heading that a circuit put before a message from the message's first address lines.
//!
//! Only what is recognised as a heading is left off. Any other word before the address lines is doubtful: it is neither
//! routed on nor dropped, but brings the message to the intercept.

use super::lines::*;
use crate::scan::{SOH, offset_in, words};
use crate::{PriorityCode, sitatex};

/// The length of the heading in `bytes`, which end before a dot. The signs of an address line are tried strongest first.
pub(super) fn length(bytes: &[u8]) -> usize {
    let first = |start: fn(&[u8]) -> Option<&[u8]>| {
        let candidates =
            classified(bytes).filter(|(_, kind)| !matches!(kind, LineKind::Header | LineKind::Folded));
        candidates.map(|(line, _)| line).find_map(start)
    };
    let start = first(from_certain_code)
        .or_else(|| first(from_soh))
        .or_else(|| first(from_likely_code))
        .or_else(|| first(from_bare_addresses))
        .or_else(|| first(|line| from_usual_code(line).or_else(|| after_start_signal(line))))
        .or_else(|| first(|line| (!is_heading(line) && is_half_addresses(line)).then_some(line)))
        .or_else(|| doubtful_lines(bytes).map(|(line, _)| line).find(|line| !has_start_signal(line)))
        .or_else(|| lines(bytes).next_back().filter(|line| is_all_addresses(line)));
    start.map_or(bytes.len(), |start| offset_in(bytes, start))
}

/// The part of a heading that may be text, or be meant as addressees. `block` is what follows the heading.
pub(super) fn doubtful<'a>(heading: &'a [u8], block: &[u8]) -> &'a [u8] {
    // Unless a code or SOH shows where the addresses start, a serial number may be the first of them.
    let serial = lines(heading).next_back().filter(|line| {
        let is_marked = has_code(block) || block.starts_with(&[SOH]);
        !is_marked && is_all_addresses(line) && words(line).any(is_serial)
    });
    let start = doubtful_lines(heading).next().map(|(_, word)| word).or(serial);
    &heading[start.map_or(heading.len(), |start| offset_in(heading, start))..]
}

/// Finds text in a heading. If there is any, the `block` after it may be an envelope that the text quotes.
pub(super) fn find_text<'a>(heading: &'a [u8], block: &[u8]) -> Option<&'a [u8]> {
    let section = lines(heading).find(|line| sitatex::is_section(line));
    if section.is_some() || block.starts_with(&[SOH]) {
        return section;
    }
    let mut rest = doubtful_lines(heading).map(|(line, word)| &line[offset_in(line, word)..]);
    let first = rest.next()?;
    if has_usual_code(first) || is_near_addresses(first) {
        rest.find(|line| !is_near_addresses(line))
    } else {
        // Passengers' names and flights have a slash.
        rest.flat_map(words).any(|word| word.contains(&b'/') && !is_number(word)).then_some(first)
    }
}

/// What a line is, given the lines before it.
#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    Header,
    /// The line continues a mail header.
    Folded,
    /// The line belongs to an MQ header, whose numbers may hold the bytes of a line end or of SOH.
    Binary,
    Other,
}

fn classified(bytes: &[u8]) -> impl Iterator<Item = (&[u8], LineKind)> {
    lines(bytes).scan((LineKind::Other, 0), move |(kind, end), line| {
        let start = offset_in(bytes, line);
        let is_next = *end == start || bytes[end.saturating_sub(1)..start] == *b"\r\n";
        *kind = match *kind {
            LineKind::Header | LineKind::Folded if is_next && matches!(line[0], b' ' | b'\t') => {
                LineKind::Folded
            }
            LineKind::Binary if line.contains(&0) || bytes[..start].ends_with(&[0]) => LineKind::Binary,
            _ if is_binary(line) || line.starts_with(b"RFH \0") => LineKind::Binary,
            _ if is_mail_header(line) => LineKind::Header,
            _ => LineKind::Other,
        };
        *end = start + line.len();
        Some((line, *kind))
    })
}

/// The lines that are not recognised as a heading, each with its first unrecognised word.
fn doubtful_lines(bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    classified(bytes).filter_map(|(line, kind)| {
        let is_doubtful = match kind {
            LineKind::Header => false,
            LineKind::Folded => {
                is_all_addresses(line) || (!has_both_cases(line) && words(line).any(is_address))
            }
            LineKind::Binary => is_near_addresses(line) && words(line).any(is_address),
            LineKind::Other if has_start_signal(line) => {
                return words(line).find(|word| !is_stamp(word) && !is_label(word)).map(|word| (line, word));
            }
            LineKind::Other => !(is_heading(line) || is_mark(line) || is_trailer(line)),
        };
        words(line).next().filter(|_| is_doubtful).map(|word| (line, word))
    })
}

/// Finds a priority code that cannot be kind of a heading. A heading may have a word such as `QR` too, but only beside a
/// serial number or a time, or right after `ZCZC`.
fn from_certain_code(line: &[u8]) -> Option<&[u8]> {
    let rest = from_usual_code(line)?;
    let names_channel = has_start_signal(line) && words(&line[..offset_in(line, rest)]).count() == 1;
    (!names_channel && !words(rest).any(is_stamp)).then_some(rest)
}

fn from_soh(line: &[u8]) -> Option<&[u8]> {
    let has_addresses = || !is_heading(line) && words(line).any(is_address) && !words(line).any(is_stamp);
    (line[0] == SOH && (is_all_addresses(line) || has_addresses())).then_some(line)
}

fn from_likely_code(line: &[u8]) -> Option<&[u8]> {
    let has_addresses = has_usual_code(line) && words(line).any(is_likely_address);
    if has_addresses || (has_code(line) && is_all_addresses(line)) {
        return Some(line);
    }
    from_usual_code(line).filter(|rest| is_near_addresses(rest))
}

/// Finds addresses without a code. On a `ZCZC` line it takes two, because a single word may be the circuit's name.
fn from_bare_addresses(line: &[u8]) -> Option<&[u8]> {
    match has_start_signal(line) {
        true => after_start_signal(line).filter(|rest| words(rest).nth(1).is_some()),
        false => (!is_heading(line) && is_near_addresses(line)).then_some(line),
    }
}

/// Returns the line from its priority code on, skipping any heading before the code.
fn from_usual_code(line: &[u8]) -> Option<&[u8]> {
    if has_usual_code(line) {
        return Some(line);
    }
    let signal = has_start_signal(line);
    let starts = |(code, next): &(&[u8], &[u8])| {
        is_usual_code(code) && (is_likely_address(next) || (signal && is_near_address(next)))
    };
    let (code, _) = words(line).zip(words(line).skip(1)).find(starts)?;
    Some(&line[offset_in(line, code)..])
}

/// The addresses that a `ZCZC` line ends with, and any code before them.
fn after_start_signal(line: &[u8]) -> Option<&[u8]> {
    let fits = |word: &[u8]| (is_address(word) && !is_stamp(word)) || is_near_address(word);
    let last = words(line).filter(|word| !fits(word)).last().filter(|_| has_start_signal(line))?;
    let end = offset_in(line, last) + if PriorityCode::parse(last).is_ok() { 0 } else { last.len() };
    Some(&line[end..]).filter(|rest| words(rest).any(is_likely_address))
}
