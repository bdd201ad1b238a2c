//! What can be told of any message, readable or not, and shown to those who may not read its text.

use super::lines::{has_code, is_address, is_likely_address, lines};
use super::{Block, Envelope, tolerant, words};
use crate::wire::{Address, PriorityCode};

/// The lengths of an address with a character or two too few, or one too many.
const SLIP_LENGTHS: std::ops::RangeInclusive<usize> = 5..=9;

/// As much of an envelope as can be read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outline<'a> {
    pub code: Option<PriorityCode>,
    pub origin: Option<Address>,
    /// As [`Envelope::message_type`] gives it.
    pub message_type: &'a [u8],
    /// The block to route on.
    pub(super) block: Option<Block<'a>>,
}

impl<'a> Outline<'a> {
    pub fn of(message: &'a [u8]) -> Self {
        match Envelope::parse(message) {
            Ok(envelope) => Self {
                code: envelope.priority_code(),
                origin: Some(envelope.origin),
                message_type: envelope.message_type(),
                block: Some(envelope.routing_block()),
            },
            Err(_) => tolerant::outline(message),
        }
    }

    /// The malformed addresses, or `None` if any of them may be a word of the text: only slips on a line that has a
    /// priority code or a sound address are not.
    pub fn mistyped(&self) -> Option<Vec<&'a [u8]>> {
        let block = self.block.filter(|block| block.doubtful.is_empty() && self.origin.is_some())?;
        let mut mistyped = Vec::new();
        for (place, line) in lines(block.addresses).enumerate() {
            let is_address_line = (place == 0 && block.code.is_some()) || words(line).any(is_likely_address);
            for word in words(line).skip(usize::from(place > 0 && has_code(line))) {
                if is_address(word) {
                    continue;
                }
                let is_slip = SLIP_LENGTHS.contains(&word.len())
                    && word[..3].iter().all(u8::is_ascii_alphabetic)
                    && !word.contains(&b'/');
                mistyped.push((is_address_line && is_slip).then_some(word)?);
            }
        }
        Some(mistyped)
    }
}
