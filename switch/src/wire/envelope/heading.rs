//! Tells the heading that a circuit put before a message from the message's first address lines.

use super::lines::*;
use super::{SOH, offset_in, words};
use crate::wire::PriorityCode;

/// Where the address lines start in `bytes`, which end before the first dot. The best evidence decides.
pub(super) fn length(bytes: &[u8]) -> usize {
    let first = |fits: fn(&[u8]) -> bool| lines(bytes).find(|line| fits(line));
    let follows_soh = |line: &[u8]| {
        line[0] == SOH && (is_all_addresses(line) || (!is_heading(line) && words(line).any(is_address)))
    };
    let start = (lines(bytes).find_map(from_usual_code))
        .or_else(|| first(follows_soh))
        .or_else(|| first(|line| has_code(line) && is_all_addresses(line)))
        .or_else(|| lines(bytes).find_map(from_first_address))
        .or_else(|| lines(bytes).next_back().filter(|line| is_all_addresses(line)));
    start.map_or(bytes.len(), |start| offset_in(bytes, start))
}

/// The part of a heading that may be meant as addressees. Left off, they would go unnoticed.
pub(super) fn doubtful(heading: &[u8]) -> &[u8] {
    let start = lines(heading).find_map(|line| match has_start_signal(line) {
        true => words(line).last().filter(|word| is_likely_address(word)).and(from_first_address(line)),
        false if is_heading(line) || words(line).any(|word| word.iter().all(u8::is_ascii_digit)) => None,
        false => after_code(line).next().filter(|word| is_likely_address(word)),
    });
    &heading[start.map_or(heading.len(), |start| offset_in(heading, start))..]
}

/// The line from its priority code on. A heading may stand before that.
fn from_usual_code(line: &[u8]) -> Option<&[u8]> {
    if has_usual_code(line) {
        return Some(line);
    }
    let signal = has_start_signal(line);
    let starts = |(code, next): &(&[u8], &[u8])| {
        is_usual_code(code) && (is_likely_address(next) || (signal && next[0].is_ascii_alphabetic()))
    };
    words(line).zip(words(line).skip(1)).find(starts).filter(|_| !is_mail_header(line)).map(|(code, _)| code)
}

/// The line, unless it is a heading. One that starts with `ZCZC` may go on with addresses.
fn from_first_address(line: &[u8]) -> Option<&[u8]> {
    if !has_start_signal(line) {
        return (!is_heading(line) && !is_mark(line)).then_some(line);
    }
    let (before, address) = words(line).zip(words(line).skip(1)).find(|(_, word)| is_likely_address(word))?;
    Some(if PriorityCode::parse(before).is_ok() { before } else { address })
}
