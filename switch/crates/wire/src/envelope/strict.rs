//! Recognises the canonical form without a short block, a word at a time.

use super::{ADDRESSES_PER_LINE, Block, ETX, Envelope, MAX_ADDRESSES, Marks, SOH, STX, ending, second};
use crate::{Address, PriorityCode};

/// The envelope, and its addressee if there is only one. `None` leaves the message to the tolerant parser.
#[inline(always)]
pub(super) fn parse(message: &[u8]) -> Option<(Envelope<'_>, Option<Address>)> {
    let (code, block) = match *message.strip_prefix(&[b'\r', b'\n', SOH])? {
        [a @ b'A'..=b'Z', b @ b'A'..=b'Z', b' ', ref rest @ ..] => (Some(PriorityCode([a, b])), rest),
        ref rest => (None, rest),
    };
    let (first, rest) = Address::split_canonical(block)?;
    let (sole, rest) = match rest.strip_prefix(b"\r\n.") {
        Some(rest) => (Some(first), rest),
        None => (None, skip_further_addresses(rest)?),
    };
    let addresses = &block[..block.len() - rest.len() - b"\r\n.".len()];
    let (origin, rest) = Address::split_canonical(rest)?;
    let (identity, rest) = match rest.strip_prefix(b" ") {
        Some(rest) => split_identity(rest)?,
        None => rest.split_at(0),
    };
    let body = rest.strip_prefix(&[b'\r', b'\n', STX])?;
    let text = body.strip_suffix(&[b'\r', b'\n', ETX])?;
    if memchr::memchr2(STX, ETX, text).is_some() && !ends_at_last_etx(body, text) {
        return None;
    }
    let (normal, marks) = (Block { code, addresses, doubtful: &[] }, Marks::default());
    Some((Envelope { short: None, normal, origin, identity, marks, text, canonical: true }, sole))
}

#[cold]
fn ends_at_last_etx(body: &[u8], text: &[u8]) -> bool {
    second::find(body, true).is_none() && ending::text(body).len() == text.len()
}

/// Returns what follows the dot of the origin line.
fn skip_further_addresses(mut rest: &[u8]) -> Option<&[u8]> {
    let mut on_line = 1;
    for _ in 0..MAX_ADDRESSES {
        let next;
        (next, on_line) = match rest {
            [b'\r', b'\n', b'.', origin @ ..] => return Some(origin),
            [b'\r', b'\n', next @ ..] => (next, 1),
            [b' ', next @ ..] if on_line < ADDRESSES_PER_LINE => (next, on_line + 1),
            _ => return None,
        };
        rest = Address::split_canonical(next)?.1;
    }
    None
}

#[inline(always)]
fn split_identity(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (identity, rest) =
        bytes.split_at(bytes.iter().position(|byte| matches!(byte, ..b' ' | b'a'..=b'z'))?);
    (*identity.first()? != b' ' && *identity.last()? != b' ').then_some((identity, rest))
}
