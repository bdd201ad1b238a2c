//! Finds where a text ends. An ETX ends it only if a trailer or another message follows: any other is part of it.

use super::lines::is_in_number;
use super::{ETX, SOH, is_line_end, offset_in, tolerant};

const END_SIGNAL: &[u8; 4] = b"NNNN";

/// The text that `body` starts with, without its trailer and one line end. `body` holds no second message.
pub(super) fn text(body: &[u8]) -> &[u8] {
    let mut filled = trim_padding(body);
    while let Some((before, _)) = filled.split_last_chunk().filter(|(_, end)| is_end_signal(end)) {
        filled = trim_padding(before);
    }
    let end = memchr::memchr(ETX, &body[filled.len()..]).map(|at| filled.len() + at).unwrap_or_else(|| {
        let filled = trim_padding(body);
        let last_line = filled.iter().rposition(is_line_end).map_or(0, |at| at + 1);
        if filled[last_line..].trim_ascii().eq_ignore_ascii_case(END_SIGNAL) { last_line } else { body.len() }
    });
    match &body[..end] {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\r' | b'\n'] | text => text,
    }
}

/// Where a second message starts in the `body` of a first, after an ETX.
pub(super) fn second_message(body: &[u8]) -> Option<usize> {
    let start = body.split(|&byte| byte == ETX).skip(1).find_map(|after| {
        let filled = skip_trailer(after);
        if tolerant::starts_message(filled) {
            return Some(filled);
        }
        // What stands before SOH may be a heading or more text, so it stays with the first message.
        let soh = memchr::memchr_iter(SOH, after).find(|&at| !is_in_number(after, at))?;
        Some(&after[soh..]).filter(|rest| tolerant::starts_message(rest))
    })?;
    let at = offset_in(body, start);
    // The line end before SOH is part of the canonical form.
    Some(if start[0] == SOH && body[..at].ends_with(b"\r\n") { at - 2 } else { at })
}

fn is_end_signal(bytes: &[u8; 4]) -> bool {
    bytes.eq_ignore_ascii_case(END_SIGNAL)
}

fn is_padding(byte: &u8) -> bool {
    matches!(byte, 0..=b' ' | 0x7F)
}

fn trim_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| !is_padding(byte)).map_or(0, |at| at + 1)]
}

fn skip_trailer(mut rest: &[u8]) -> &[u8] {
    loop {
        rest = match rest.split_first_chunk() {
            Some((word, after)) if is_end_signal(word) && after.first().is_none_or(is_padding) => after,
            _ if rest.first().is_some_and(|byte| is_padding(byte) && *byte != SOH) => &rest[1..],
            _ => return rest,
        };
    }
}
