//! Recognises the commonest message of all: canonical, with a priority, one addressee and a time. Its
//! envelope has a fixed layout, so the compiler checks it in a few vector instructions.

use super::{ETX, STX};
use crate::wire::{Address, PriorityCode};

/// A byte fits if it lies between those of either pair. The pairs differ where digits and capitals both fit.
const LAYOUTS: [[&[u8; 32]; 2]; 2] = [
    [b"\r\n\x01AA AAAAAAA\r\n.AAAAAAA 000000\r\n", b"\r\n\x01ZZ ZZZZZZZ\r\n.ZZZZZZZ 999999\r\n"],
    [b"\r\n\x01AA 0000000\r\n.0000000 000000\r\n", b"\r\n\x01ZZ 9999999\r\n.9999999 999999\r\n"],
];

/// What routing needs of a canonical message with one addressee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Single {
    pub code: Option<PriorityCode>,
    pub addressee: Address,
    pub origin: Address,
}

impl Single {
    /// `None` unless the message is canonical, and has one addressee and no short block.
    #[inline(always)]
    pub fn parse(message: &[u8]) -> Option<Self> {
        parse(message).or_else(|| Self::parse_any_layout(message))
    }

    #[inline(never)]
    pub(super) fn parse_any_layout(message: &[u8]) -> Option<Self> {
        let (envelope, addressee) = super::strict::parse(message)?;
        Some(Self { code: envelope.normal.code, addressee: addressee?, origin: envelope.origin })
    }
}

#[inline(always)]
fn parse(message: &[u8]) -> Option<Single> {
    let (head, [STX, text @ .., b'\r', b'\n', ETX]) = message.split_first_chunk::<32>()? else { return None };
    let within =
        |[low, high]: [&[u8; 32]; 2], at: usize| head[at].wrapping_sub(low[at]) <= high[at] - low[at];
    let fits = (0..32).fold(true, |fits, at| fits & (within(LAYOUTS[0], at) | within(LAYOUTS[1], at)));
    if !fits || has_etx(text) {
        return None;
    }
    let address = |at: usize| head[at..].first_chunk().map(Address::from_first_seven);
    Some(Single {
        code: Some(PriorityCode([head[3], head[4]])),
        addressee: address(6)?,
        origin: address(16)?,
    })
}

/// On a text of a few hundred bytes, this takes fewer instructions than a call to `memchr`.
#[inline(always)]
fn has_etx(text: &[u8]) -> bool {
    let in_block = |block: &[u8; 64]| block.iter().fold(false, |found, &byte| found | (byte == ETX));
    let Some(last) = text.last_chunk() else { return memchr::memchr(ETX, text).is_some() };
    for block in text.as_chunks().0 {
        if in_block(block) {
            return true;
        }
    }
    in_block(last)
}
