//! The fast path of [`Envelope::parse`]: recognises the canonical form without a short block, which most traffic has.
//!
//! It decides nothing by itself. Any message that it declines goes to the general parser, and the tests hold that the
//! general parser reads every message that it accepts in the same way.

use super::{ADDRESSES_PER_LINE, Block, Envelope, MAX_ADDRESSES, Marks, ending, second};
use crate::scan::{ETX, SOH, STX};
use crate::{Address, PriorityCode};

/// The address lines and the origin line, and the bytes after them.
struct Header<'a> {
    code: Option<PriorityCode>,
    addresses: &'a [u8],
    sole_addressee: Option<Address>,
    origin: Address,
    identity: &'a [u8],
    rest: &'a [u8],
}

#[inline(always)]
pub(super) fn parse(message: &[u8]) -> Option<Envelope<'_>> {
    with_text(fixed_header(message).or_else(|| header(message))?)
}

#[inline(always)]
pub(super) fn parse_fixed_layout(message: &[u8]) -> Option<Envelope<'_>> {
    with_text(fixed_header(message)?)
}

#[inline(always)]
fn with_text(header: Header<'_>) -> Option<Envelope<'_>> {
    let Header { code, addresses, sole_addressee, origin, identity, rest } = header;
    let [STX, text @ .., b'\r', b'\n', ETX] = rest else { return None };
    if may_have_stx_or_etx(text) && !is_whole_text(&rest[1..], text) {
        return None;
    }
    let (normal, marks) = (Block { code, addresses, doubtful: &[] }, Marks::default());
    Some(Envelope { short: None, normal, origin, identity, marks, text, canonical: true, sole_addressee })
}

/// Reads any canonical header, an address at a time.
#[inline(never)]
fn header(message: &[u8]) -> Option<Header<'_>> {
    let (code, block) = match *message.strip_prefix(&[b'\r', b'\n', SOH])? {
        [a @ b'A'..=b'Z', b @ b'A'..=b'Z', b' ', ref rest @ ..] => (Some(PriorityCode([a, b])), rest),
        ref rest => (None, rest),
    };
    let (first, mut rest) = Address::split_canonical(block)?;
    let (mut count, mut on_line) = (1, 1);
    while !rest.starts_with(b"\r\n.") {
        (rest, on_line) = match rest {
            _ if count == MAX_ADDRESSES => return None,
            [b'\r', b'\n', next @ ..] => (next, 1),
            [b' ', next @ ..] if on_line < ADDRESSES_PER_LINE => (next, on_line + 1),
            _ => return None,
        };
        (rest, count) = (Address::split_canonical(rest)?.1, count + 1);
    }
    let addresses = &block[..block.len() - rest.len()];
    let (origin, rest) = Address::split_canonical(&rest[b"\r\n.".len()..])?;
    let (line, rest) = rest.split_at(rest.iter().position(|byte| matches!(byte, ..b' ' | b'a'..=b'z'))?);
    let identity = match line {
        [] => line,
        [b' ', identity @ ..] if *identity.first()? != b' ' && *identity.last()? != b' ' => identity,
        _ => return None,
    };
    let (sole_addressee, rest) = ((count == 1).then_some(first), rest.strip_prefix(b"\r\n")?);
    Some(Header { code, addresses, sole_addressee, origin, identity, rest })
}

/// Reads what [`header`] would, for a priority code, one addressee, and a time or no message identity. Those make a fixed
/// layout within 32 bytes, which the compiler checks in a few vector instructions.
#[inline(always)]
fn fixed_header(message: &[u8]) -> Option<Header<'_>> {
    /// A byte fits if it lies between the bytes of either pair. The pairs differ where both digits and capitals fit.
    type Layout = [[&'static [u8; 32]; 2]; 2];
    const WITH_TIME: Layout = [
        [b"\r\n\x01AA AAAAAAA\r\n.AAAAAAA 000000\r\n", b"\r\n\x01ZZ ZZZZZZZ\r\n.ZZZZZZZ 999999\r\n"],
        [b"\r\n\x01AA 0000000\r\n.0000000 000000\r\n", b"\r\n\x01ZZ 9999999\r\n.9999999 999999\r\n"],
    ];
    const WITHOUT_TIME: Layout = [
        [
            b"\r\n\x01AA AAAAAAA\r\n.AAAAAAA\r\n\0\0\0\0\0\0\0",
            b"\r\n\x01ZZ ZZZZZZZ\r\n.ZZZZZZZ\r\n\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
        ],
        [
            b"\r\n\x01AA 0000000\r\n.0000000\r\n\0\0\0\0\0\0\0",
            b"\r\n\x01ZZ 9999999\r\n.9999999\r\n\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
        ],
    ];
    #[inline(always)]
    fn fits(head: &[u8; 32], layout: Layout) -> bool {
        let within =
            |[low, high]: [&[u8; 32]; 2], at: usize| head[at].wrapping_sub(low[at]) <= high[at] - low[at];
        (0..32).fold(true, |fits, at| fits & (within(layout[0], at) | within(layout[1], at)))
    }
    let head = message.first_chunk::<32>()?;
    let (identity, rest) = match head[23] {
        b' ' if fits(head, WITH_TIME) => (&head[24..30], &message[32..]),
        b'\r' if fits(head, WITHOUT_TIME) => (&head[23..23], &message[25..]),
        _ => return None,
    };
    let address = |at: usize| head[at..].first_chunk().map(Address::from_first_seven);
    let (code, addresses) = (Some(PriorityCode([head[3], head[4]])), &head[6..13]);
    Some(Header { code, addresses, sole_addressee: address(6), origin: address(16)?, identity, rest })
}

/// Few texts have any byte as low as STX or ETX. On a few hundred bytes, finding the lowest takes fewer instructions than a
/// call to `memchr`.
#[inline(always)]
fn may_have_stx_or_etx(text: &[u8]) -> bool {
    #[inline(always)]
    fn lower(mut lowest: [u8; 16], block: &[u8; 64]) -> [u8; 16] {
        for at in 0..16 {
            lowest[at] =
                lowest[at].min(block[at]).min(block[at + 16]).min(block[at + 32]).min(block[at + 48]);
        }
        lowest
    }
    let Some(last) = text.last_chunk() else { return true };
    let (mut lowest, mut rest) = (lower([u8::MAX; 16], last), text);
    while let Some((block, after)) = rest.split_first_chunk() {
        (lowest, rest) = (lower(lowest, block), after);
    }
    lowest.iter().fold(false, |found, &byte| found | (byte <= ETX))
}

/// Whether any STX or ETX within `text` is a stray one, which neither ends the text nor belongs to a second message.
#[inline(never)]
fn is_whole_text(body: &[u8], text: &[u8]) -> bool {
    memchr::memchr2(STX, ETX, text).is_none()
        || (second::find(body, true).is_none() && ending::text(body).len() == text.len())
}
