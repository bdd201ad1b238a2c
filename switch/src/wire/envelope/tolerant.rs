//! Reads an envelope as people and old systems write it: control characters optional, any line ends,
//! any letter case, stray blanks, a heading before and `NNNN` after.

use super::{Block, ETX, Envelope, Error, MAX_ADDRESSES, SOH, STX, US, is_gap, is_line_end, words};
use crate::wire::{Address, PriorityCode};

pub(super) fn parse(message: &[u8]) -> Result<Envelope<'_>, Error> {
    let offset = |rest: &[u8]| message.len() - rest.len();
    let mut rest = message.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(message);
    let mut short = None;
    let normal = loop {
        let start = offset(rest);
        let length = find_dot(rest).map_err(|end| Error::NoOrigin(start + end))?;
        let (lines, dot) = (&rest[..length], start + length);
        let block = read_block(if short.is_none() { skip_heading(lines) } else { lines });
        if words(block.addresses).nth(MAX_ADDRESSES).is_some() {
            return Err(Error::TooManyAddresses(dot));
        }
        if short.is_none() && block.addresses().next().is_none() {
            return Err(Error::NoAddressee(dot));
        }
        rest = skip_while(&rest[length + 1..], |byte| matches!(byte, b' ' | b'\t' | 0xC2 | 0xA0));
        if !matches!(rest.first(), Some(&(US | SOH | b'\r' | b'\n'))) {
            break block;
        }
        short.get_or_insert(block);
    };

    let (word, after) = split_before(rest, |byte| !byte.is_ascii_alphanumeric());
    let origin = Address::parse(word).map_err(|_| Error::MalformedOrigin(offset(rest)))?;
    let after = after.strip_prefix("\u{A0}".as_bytes()).unwrap_or(after);
    let (identity, after) = split_before(after, |byte| is_line_end(byte) || matches!(*byte, STX | ETX));
    let text = cut_ending(skip_to_text(after));
    Ok(Envelope { short, normal, origin, identity: trim(identity), text, canonical: false })
}

/// Finds the dot that starts a word, or else says where the address lines end without one.
fn find_dot(bytes: &[u8]) -> Result<usize, usize> {
    for at in memchr::memchr3_iter(b'.', STX, ETX, bytes) {
        if bytes[at] != b'.' {
            return Err(at);
        }
        if bytes[..at].last().is_none_or(is_gap) {
            return Ok(at);
        }
    }
    Err(bytes.len())
}

/// Skips what the incoming circuit put before the first address line.
///
/// A first line is taken for a heading only on evidence, since a dropped addressee would go unnoticed.
fn skip_heading(lines: &[u8]) -> &[u8] {
    let starts_with_code = |line| read_block(line).code.is_some();
    if let Some(soh) = memchr::memchr(SOH, lines) {
        let before = read_block(&lines[..soh]);
        let is_address_line = before.code.is_some() && before.addresses().next().is_some();
        return if is_address_line { lines } else { &lines[soh..] };
    }
    let (first, rest) = split_before(skip_while(lines, is_gap), is_line_end);
    let has_start_signal = words(first).next().is_some_and(|word| word.eq_ignore_ascii_case(b"ZCZC"));
    let has_address = read_block(first).addresses().next().is_some();
    if has_start_signal || (!has_address && !starts_with_code(first) && starts_with_code(rest)) {
        return rest;
    }
    lines
}

fn read_block(lines: &[u8]) -> Block<'_> {
    let lines = trim(skip_while(lines, is_gap));
    let (first, rest) = split_before(lines, is_gap);
    match PriorityCode::parse(first) {
        Ok(code) => Block { code: Some(code), addresses: trim(rest) },
        Err(_) => Block { code: None, addresses: lines },
    }
}

/// The text starts after STX or, without one, on the line after the origin.
fn skip_to_text(after_origin: &[u8]) -> &[u8] {
    if let [STX, text @ ..] = skip_while(after_origin, u8::is_ascii_whitespace) {
        return text;
    }
    match after_origin {
        // Teleprinters send the carriage return twice.
        [b'\r', b'\r', b'\n', text @ ..] | [b'\r', b'\n', text @ ..] | [b'\r' | b'\n', text @ ..] => text,
        text => text,
    }
}

/// Cuts off ETX or a closing `NNNN` line, whatever follows, and one line end before.
fn cut_ending(text: &[u8]) -> &[u8] {
    let end = memchr::memchr(ETX, text).unwrap_or_else(|| {
        let filled = text.trim_ascii_end();
        let last_line = filled.iter().rposition(is_line_end).map_or(0, |at| at + 1);
        if trim(&filled[last_line..]).eq_ignore_ascii_case(b"NNNN") { last_line } else { text.len() }
    });
    match &text[..end] {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\r' | b'\n'] | text => text,
    }
}

fn split_before(bytes: &[u8], is_end: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(is_end).unwrap_or(bytes.len()))
}

fn skip_while(bytes: &[u8], skip: impl Fn(&u8) -> bool) -> &[u8] {
    split_before(bytes, |byte| !skip(byte)).1
}

fn trim(bytes: &[u8]) -> &[u8] {
    let end = bytes.iter().rposition(|&byte| byte > b' ').map_or(0, |at| at + 1);
    skip_while(&bytes[..end], |&byte| byte <= b' ')
}
