//! Finds a second message in what would be the text of a first, so that it never goes to the first one's addressees.
//!
//! A text may also quote a message. Between its STX and its ETX, only a further STX casts doubt on that.

use super::ending::skip_trailer;
use super::lines::*;
use super::{ETX, SOH, STX, is_gap, is_line_end, offset_in, split_before, tolerant, words};

/// It holds the bytes from the start of that message on, or some of them.
pub(super) enum Second<'a> {
    /// It follows the end of the first, or has control characters of its own.
    Sure(&'a [u8]),
    /// It may as well be quoted, so only an operator can tell.
    Possible(&'a [u8]),
}

/// `body` runs from the start of a text, which STX may have opened, to the end of the payload.
pub(super) fn find(body: &[u8], has_stx: bool) -> Option<Second<'_>> {
    let found = match has_stx {
        true => after_stx(body),
        false => envelopes(body, false).find_map(|envelope| envelope.in_open_text(false)),
    };
    let found = found.or_else(|| {
        let mut rest = split_at_end(body, has_stx).1;
        while !rest.is_empty() {
            let part;
            (part, rest) = split_at_end(skip_trailer(rest), false);
            if let found @ Some(_) = after_end(part) {
                return found;
            }
        }
        None
    });
    Some(match found? {
        // The line end before SOH is part of the canonical form.
        Second::Sure(start @ [SOH, ..]) if body[..offset_in(body, start)].ends_with(b"\r\n") => {
            Second::Sure(&body[offset_in(body, start) - 2..])
        }
        other => other,
    })
}

/// The lines, blank ones too, up to ETX or, in a text without STX, up to a line of `NNNN`.
fn up_to_end(bytes: &[u8], has_stx: bool) -> impl Iterator<Item = &[u8]> {
    let is_end_signal = |line: &[u8]| line[0] != SOH && is_only(line, b"NNNN") && is_trailer(line);
    bytes
        .chunk_by(|byte, next| !is_line_end(byte) && !matches!(*next, SOH | ETX))
        .take_while(move |line| line[0] != ETX && (has_stx || !is_end_signal(line)))
}

fn split_at_end(bytes: &[u8], has_stx: bool) -> (&[u8], &[u8]) {
    bytes.split_at(match has_stx {
        true => memchr::memchr(ETX, bytes).unwrap_or(bytes.len()),
        false => up_to_end(bytes, false).map(<[u8]>::len).sum(),
    })
}

/// Looks in the text that STX has opened.
fn after_stx(body: &[u8]) -> Option<Second<'_>> {
    let signals = |from: usize| memchr::memchr2_iter(STX, ETX, &body[from..]).map(move |at| body[from + at]);
    if signals(0).next() == Some(ETX) {
        return None;
    }
    if let Some(envelope) = envelopes(body, true).find(|envelope| envelope.has_stx) {
        // If each has an ETX, the one may be within the other.
        let is_nested = signals(offset_in(body, envelope.addresses)).take(3).eq([STX, ETX, ETX]);
        return if is_nested { Some(envelope.possible()) } else { envelope.in_open_text(false) };
    }
    let envelope = envelopes(body, true).find(|envelope| envelope.has_soh || envelope.follows_signal)?;
    (!body.contains(&ETX)).then(|| envelope.possible())
}

/// Looks in a `part` that follows an ETX or `NNNN`.
fn after_end(part: &[u8]) -> Option<Second<'_>> {
    if lines(part).next().is_some_and(has_start_signal) || tolerant::starts_message(part) {
        return Some(Second::Sure(part));
    }
    // What stands before the next message is more text, unless it starts like a heading.
    Some(match envelopes(part, false).find_map(|envelope| envelope.in_open_text(true))? {
        Second::Sure(_) if lines(part).next().is_some_and(is_heading) => Second::Sure(part),
        other => other,
    })
}

/// Address lines and an origin line within a text.
struct Inner<'a> {
    addresses: &'a [u8],
    /// The `ZCZC` or the SOH that starts it.
    start: Option<&'a [u8]>,
    has_soh: bool,
    has_stx: bool,
    /// Whether a line of `ZCZC` or `NNNN` stands anywhere before it.
    follows_signal: bool,
}

impl<'a> Inner<'a> {
    /// With no sign at all of one message's end or another's start, it is quoted.
    fn in_open_text(self, follows_end: bool) -> Option<Second<'a>> {
        match self.start {
            Some(start) if self.has_soh || self.has_stx => Some(Second::Sure(start)),
            _ => (self.has_stx || self.follows_signal || follows_end).then(|| self.possible()),
        }
    }

    fn possible(&self) -> Second<'a> {
        Second::Possible(self.start.unwrap_or(self.addresses))
    }
}

/// Those in the text that `body` starts with. It looks no further ahead than it is asked to, so that the cost of
/// cutting a payload into many messages stays linear.
fn envelopes(body: &[u8], has_stx: bool) -> impl Iterator<Item = Inner<'_>> {
    let (mut head, mut follows_signal) = (Head::default(), false);
    up_to_end(body, has_stx).filter_map(move |line| {
        let (before, origin) = split_at_origin(line);
        follows_signal |= has_start_signal(before) || is_only(before, b"NNNN");
        head.add(before);
        let end = split_before(&body[offset_in(body, origin?)..], |byte| {
            is_line_end(byte) || matches!(*byte, SOH | STX | ETX)
        });
        let Head { start, addresses, has_soh, .. } = std::mem::take(&mut head);
        let has_stx = tolerant::skip_to_text(end.1).1;
        Some(Inner { addresses: addresses?, start, has_soh, has_stx, follows_signal })
    })
}

/// The latest lines of a text, as far as they may be a heading and address lines.
#[derive(Default)]
struct Head<'a> {
    start: Option<&'a [u8]>,
    addresses: Option<&'a [u8]>,
    has_soh: bool,
    has_code: bool,
}

impl<'a> Head<'a> {
    fn add(&mut self, line: &'a [u8]) {
        let (has_signal, has_code) = (has_start_signal(line), has_usual_code(line));
        let has_addresses = has_code || words(line).any(is_likely_address);
        let has_soh = line.starts_with(&[SOH]) && (has_signal || has_addresses);
        if has_signal {
            *self = Self { start: Some(line), addresses: has_addresses.then_some(line), has_soh, has_code };
        } else if has_soh || has_code || is_half_addresses(line) {
            self.start = self.start.or(has_soh.then_some(line));
            self.addresses.get_or_insert(line);
            self.has_soh |= has_soh;
            self.has_code |= has_code;
        } else {
            let is_mistyped = (self.has_soh || self.has_code) && (has_addresses || is_botched(line));
            if is_only(line, b"NNNN")
                || !(is_mistyped || is_heading(line) || is_mark(line) || is_only(line, b"."))
            {
                *self = Self::default();
            }
        }
    }
}

/// What stands before a dot and a likely address, and that address.
fn split_at_origin(line: &[u8]) -> (&[u8], Option<&[u8]>) {
    let origin = memchr::memchr_iter(b'.', line)
        .filter(|&dot| line[..dot].last().is_none_or(is_gap))
        .find_map(|dot| {
            let word =
                split_before(line[dot + 1..].trim_ascii_start(), |byte| !byte.is_ascii_alphanumeric()).0;
            is_likely_address(word).then_some((&line[..dot], Some(word)))
        });
    origin.unwrap_or((line, None))
}
