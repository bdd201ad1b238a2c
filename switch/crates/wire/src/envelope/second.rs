//! Finds a second message in what would be the text of a first, so that it never goes to the first one's addressees.
//!
//! A text may also quote a message. An envelope between a text's STX and its ETX counts as quoted, unless it has an STX of
//! its own.

use wide::u8x16;

use super::ending::{is_end_signal, skip_trailer};
use super::general;
use super::lines::*;
use crate::Address;
use crate::scan::*;

/// A second message, as a slice that starts where the message does.
pub(super) enum Second<'a> {
    /// The message follows the end of the first, or has control characters of its own.
    Certain(&'a [u8]),
    /// The message may also be a quotation, so only an operator can tell.
    Possible(&'a [u8]),
}

/// Whether a text may hold an ETX, an origin or an `NNNN`. If not, [`find`] finds nothing in it. `bytes` are the text, and
/// one byte before it.
#[inline(never)]
pub(super) fn may_be_in(bytes: &[u8]) -> bool {
    const STEP: usize = 32;
    let is_sign = |rest: &[u8]| match rest {
        [b'.', _, b'/', ..] => false,
        [b'.', word @ ..] => word.trim_ascii_start().first_chunk().and_then(Address::from_seven).is_some(),
        _ => rest.first_chunk().is_some_and(is_end_signal),
    };
    let Some(last) = bytes.len().checked_sub(STEP + 1) else { return true };
    let (mut lowest, mut at) = (u8x16::splat(u8::MAX), 0);
    loop {
        let window = &bytes[at.min(last)..][..=STEP];
        let mut starts = 0;
        for offset in [0, 16] {
            let lanes =
                |from: usize| u8x16::from_array(*window[from..].first_chunk().expect("it is long enough"));
            let (before, block) = (lanes(offset) + u8x16::splat(0x80), lanes(offset + 1));
            // A dot, `N` and `n` differ in two bits only. The addition has made all gaps lower than any other character.
            let may_start = (block & u8x16::splat(!0x60)).simd_eq(u8x16::splat(b'.' & !0x60));
            starts |=
                (may_start & before.min(u8x16::splat(0x80 + b' ')).simd_eq(before)).to_bitmask() << offset;
            lowest = lowest.min(block);
        }
        while starts != 0 {
            if is_sign(&bytes[at.min(last) + 1 + starts.trailing_zeros() as usize..]) {
                return true;
            }
            starts &= starts - 1;
        }
        if at >= last {
            return within(lowest, 0, ETX) != 0;
        }
        at += STEP;
    }
}

/// Finds a second message in `body`, which runs from the start of a text to the end of the payload.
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
        Second::Certain(start @ [SOH, ..]) if body[..offset_in(body, start)].ends_with(b"\r\n") => {
            Second::Certain(&body[offset_in(body, start) - 2..])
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

/// Looks for a second message in a text that STX has opened.
fn after_stx(body: &[u8]) -> Option<Second<'_>> {
    let signals = |from: usize| memchr::memchr2_iter(STX, ETX, &body[from..]).map(move |at| body[from + at]);
    if signals(0).next() == Some(ETX) {
        return None;
    }
    if let Some(envelope) = envelopes(body, true).find(|envelope| envelope.has_stx) {
        // If both messages have an ETX, the second may be quoted within the first.
        let is_nested = signals(offset_in(body, envelope.addresses)).take(3).eq([STX, ETX, ETX]);
        return if is_nested { Some(envelope.possible()) } else { envelope.in_open_text(false) };
    }
    let envelope = envelopes(body, true).find(|envelope| envelope.has_soh || envelope.follows_signal)?;
    (!body.contains(&ETX)).then(|| envelope.possible())
}

/// Looks for a second message in a `part` that follows an ETX or `NNNN`.
fn after_end(part: &[u8]) -> Option<Second<'_>> {
    if lines(part).next().is_some_and(has_start_signal) || general::starts_message(part) {
        return Some(Second::Certain(part));
    }
    // What stands before the next message is more text, unless it starts like a heading.
    Some(match envelopes(part, false).find_map(|envelope| envelope.in_open_text(true))? {
        Second::Certain(_) if lines(part).next().is_some_and(is_heading) => Second::Certain(part),
        other => other,
    })
}

/// Address lines and an origin line within a text.
struct InnerEnvelope<'a> {
    addresses: &'a [u8],
    /// The line with the `ZCZC` or SOH that starts the envelope.
    start: Option<&'a [u8]>,
    has_soh: bool,
    has_stx: bool,
    /// Whether a line of `ZCZC` or `NNNN` stands anywhere before the envelope.
    follows_signal: bool,
}

impl<'a> InnerEnvelope<'a> {
    /// Judges an envelope in a text that has not ended. With no sign that one message ends or another starts, it is a
    /// quotation.
    fn in_open_text(self, follows_end: bool) -> Option<Second<'a>> {
        match self.start {
            Some(start) if self.has_soh || self.has_stx => Some(Second::Certain(start)),
            _ => (self.has_stx || self.follows_signal || follows_end).then(|| self.possible()),
        }
    }

    fn possible(&self) -> Second<'a> {
        Second::Possible(self.start.unwrap_or(self.addresses))
    }
}

/// The envelopes in the text that `body` starts with. The search is lazy, so that the cost of cutting a payload into many
/// messages stays linear.
fn envelopes(body: &[u8], has_stx: bool) -> impl Iterator<Item = InnerEnvelope<'_>> {
    let (mut recent, mut follows_signal) = (RecentLines::default(), false);
    up_to_end(body, has_stx).filter_map(move |line| {
        let (before, origin) = split_at_origin(line);
        follows_signal |= has_start_signal(before) || is_only(before, b"NNNN");
        recent.add(before);
        let end = split_before(&body[offset_in(body, origin?)..], |byte| {
            is_line_end(byte) || matches!(*byte, SOH | STX | ETX)
        });
        let RecentLines { start, addresses, has_soh, .. } = std::mem::take(&mut recent);
        let has_stx = general::skip_to_text(end.1).1;
        Some(InnerEnvelope { addresses: addresses?, start, has_soh, has_stx, follows_signal })
    })
}

/// The most recent lines of a text, as far back as they may be a heading and address lines.
#[derive(Default)]
struct RecentLines<'a> {
    start: Option<&'a [u8]>,
    addresses: Option<&'a [u8]>,
    has_soh: bool,
    has_code: bool,
}

impl<'a> RecentLines<'a> {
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
            let is_mistyped = (self.has_soh || self.has_code) && (has_addresses || is_garbled(line));
            if is_only(line, b"NNNN")
                || !(is_mistyped || is_heading(line) || is_mark(line) || is_only(line, b"."))
            {
                *self = Self::default();
            }
        }
    }
}

/// Splits a line at its origin, which is a dot and a likely address. Returns what stands before it, and the address.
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
