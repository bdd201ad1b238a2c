//! Recognises the commonest message of all: canonical, with a priority, one addressee and a time. Its
//! envelope has a fixed layout, so the compiler checks it in a few vector instructions.

use super::{ETX, Envelope, STX};
use crate::{Address, PriorityCode};

/// A byte fits if it lies between those of either pair. The pairs differ where digits and capitals both fit.
const LAYOUTS: [[&[u8; 32]; 2]; 2] = [
    [b"\r\n\x01AA AAAAAAA\r\n.AAAAAAA 000000\r\n", b"\r\n\x01ZZ ZZZZZZZ\r\n.ZZZZZZZ 999999\r\n"],
    [b"\r\n\x01AA 0000000\r\n.0000000 000000\r\n", b"\r\n\x01ZZ 9999999\r\n.9999999 999999\r\n"],
];

/// What routing needs of a canonical message with one addressee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Single<'a> {
    pub code: Option<PriorityCode>,
    pub addressee: Address,
    pub origin: Address,
    pub identity: &'a [u8],
    pub text: &'a [u8],
}

impl<'a> Single<'a> {
    /// `None` unless the message is canonical, and has one addressee and no short block.
    #[inline]
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (Envelope { normal, origin, identity, text, .. }, addressee) = super::strict::parse(message)?;
        Some(Self { code: normal.code, addressee: addressee?, origin, identity, text })
    }

    /// The same, but `None` also for any other layout than the usual one.
    #[inline(always)]
    pub fn parse_usual(message: &'a [u8]) -> Option<Self> {
        let (head, rest) = message.split_first_chunk::<32>().filter(|(_, rest)| rest.len() >= 4)?;
        let (text, &end) = (&rest[1..rest.len() - 3], rest.last_chunk()?);
        if rest[0] != STX || u32::from_le_bytes(end) >> 8 != u32::from_le_bytes([b'\r', b'\n', ETX, 0]) {
            return None;
        }
        let within =
            |[low, high]: [&[u8; 32]; 2], at: usize| head[at].wrapping_sub(low[at]) <= high[at] - low[at];
        let fits = (0..32).fold(true, |fits, at| fits & (within(LAYOUTS[0], at) | within(LAYOUTS[1], at)));
        if !fits || (may_have_signal(text) && memchr::memchr2(STX, ETX, text).is_some()) {
            return None;
        }
        let address = |at: usize| head[at..].first_chunk().map(Address::from_first_seven);
        Some(Self {
            code: Some(PriorityCode([head[3], head[4]])),
            addressee: address(6)?,
            origin: address(16)?,
            identity: &head[24..30],
            text,
        })
    }
}

/// Few texts have any byte as low as STX or ETX. On a few hundred bytes, finding their lowest takes fewer instructions than a
/// call to `memchr`.
#[inline(always)]
fn may_have_signal(text: &[u8]) -> bool {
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
