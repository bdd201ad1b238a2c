//! Writes the canonical form, which is all that some receivers accept.

use super::{ADDRESSES_PER_LINE, Block, Envelope, Error, MAX_ADDRESSES, Marks, general};
use crate::scan::{ETX, SOH, STX, US};
use crate::{Address, PriorityCode};

/// Appends the canonical copy of `message` for the link that is responsible for `addressees`.
///
/// Short blocks that came in are left off, and so are malformed addresses. A `PDM` or `COR` line before the origin moves to
/// the start of the text. If `short_blocks` is set and `addressees` differ from the normal lines, one short block names
/// them. The copy can be longer than the message, so the caller checks that it fits a packet. After an error, `out` is
/// unchanged.
pub fn rewrite(
    message: &[u8],
    addressees: &[Address],
    short_blocks: bool,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let envelope = Envelope::parse(message)?;
    // Behind a short block, the normal lines may hold no valid address.
    let readable = envelope.normal.addresses().next().is_some();
    let normal = if readable { envelope.normal } else { envelope.routing_block() };

    if short_blocks && !addressees.is_empty() && !names_exactly(normal, addressees) {
        write_short_block(envelope.priority_code(), addressees, out);
    }
    write_block(normal.code.or(envelope.priority_code()), normal.addresses(), out);
    write_rest(&envelope, out);
    Ok(())
}

/// Like [`rewrite`], but the normal lines name `addressees` and nobody else.
pub fn readdress(message: &[u8], addressees: &[Address], out: &mut Vec<u8>) -> Result<(), Error> {
    let envelope = Envelope::parse(message)?;
    write_block(envelope.priority_code(), addressees.iter().copied(), out);
    write_rest(&envelope, out);
    Ok(())
}

/// Returns the message unchanged, except for a short block for `addressees` before its address lines.
pub fn behind_short_block(message: &[u8], addressees: &[Address]) -> Vec<u8> {
    let (heading, rest) = message.split_at(general::heading_length(message));
    let mut out = heading.to_vec();
    write_short_block(None, addressees, &mut out);
    out.extend_from_slice(rest);
    out
}

fn write_short_block(code: Option<PriorityCode>, addressees: &[Address], out: &mut Vec<u8>) {
    write_block(code, addressees.iter().copied(), out);
    out.extend_from_slice(&[b'\r', b'\n', b'.', US]);
}

/// Writes the origin line and the text.
fn write_rest(envelope: &Envelope<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(b"\r\n.");
    out.extend_from_slice(envelope.origin.as_bytes());
    if !envelope.identity.is_empty() {
        out.push(b' ');
        out.extend(envelope.identity.iter().map(|byte| byte.to_ascii_uppercase().max(b' ')));
    }
    out.extend_from_slice(&[b'\r', b'\n', STX]);
    if envelope.marks != Marks::default() {
        let (moved, own) = (envelope.marks, Marks::starting(envelope.text));
        if moved.possible_duplicate && !own.possible_duplicate {
            out.extend_from_slice(b"PDM\r\n");
        }
        if moved.correction && !own.correction {
            out.extend_from_slice(b"COR\r\n");
        }
    }
    out.extend_from_slice(envelope.text);
    out.extend_from_slice(&[b'\r', b'\n', ETX]);
}

/// Puts a `PDM` line at the start of the text of a canonical message, unless one is there.
///
/// Bytes that are not a canonical message with or without short blocks may be left as they are.
pub fn mark_possible_duplicate(canonical: &mut Vec<u8>) {
    if Envelope::parse(canonical).is_ok_and(|envelope| !envelope.is_possible_duplicate())
        && let Some(stx) = memchr::memchr(STX, canonical)
    {
        canonical.splice(stx + 1..stx + 1, *b"PDM\r\n");
    }
}

/// Whether the block names all of `addressees` and nobody else.
pub fn names_exactly(block: Block<'_>, addressees: &[Address]) -> bool {
    let mut named = [false; MAX_ADDRESSES];
    let Some(named) = named.get_mut(..addressees.len()) else { return false };
    for address in block.addresses() {
        let Some(place) = addressees.iter().position(|&ours| ours == address) else { return false };
        named[place] = true;
    }
    !named.contains(&false)
}

fn write_block(code: Option<PriorityCode>, addresses: impl Iterator<Item = Address>, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'\r', b'\n', SOH]);
    if let Some(PriorityCode([a, b])) = code {
        out.extend_from_slice(&[a, b, b' ']);
    }
    for (place, address) in addresses.enumerate() {
        match place {
            0 => {}
            _ if place % ADDRESSES_PER_LINE == 0 => out.extend_from_slice(b"\r\n"),
            _ => out.push(b' '),
        }
        out.extend_from_slice(address.as_bytes());
    }
}
