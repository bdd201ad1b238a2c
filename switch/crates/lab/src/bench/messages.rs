//! Builds the messages of a uniform workload. A message is a template patched with its sender and sequence number, so
//! the receiver can build it again and compare every byte.

use matip_wire::envelope::{self, Envelope};
use memchr::memmem;

use super::workload::Workload;

const ADDRESS_BYTES: usize = 7;
/// A number of 32 bits takes this many letters.
pub const NUMBER_BYTES: usize = 8;
/// The start of the text. The run's tag and the sequence number follow it.
const TITLE: &[u8] = b"BENCH ";
pub const END: &[u8] = b"\r\n\x03";
/// The short address block that a switch puts before a copy for one of several addressees.
pub const SHORT_BLOCK: [u8; 17] = *b"\r\n\x01QK AAAAAAA\r\n.\x1F";
/// The number of templates. Consecutive messages differ throughout, so that a splice of two is noticed.
const TEXTS: u32 = 8;

/// Identifies a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageLabel {
    pub sender: u32,
    /// The sequence number wraps around.
    pub sequence: u32,
}

/// Why a copy differs from the message that this run would have sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The text is intact, but the switch has rewritten the envelope.
    Rewritten(MessageLabel),
    /// Another run left the message in the switch.
    Stale,
    Corrupt,
}

pub struct MessageBuilder {
    texts: Vec<Vec<u8>>,
    offsets: Offsets,
    tag: [u8; NUMBER_BYTES],
    sessions: u32,
    routes_per_session: u32,
}

/// The offsets of the fields that vary between messages.
struct Offsets {
    addressees: Vec<usize>,
    origin: usize,
    sequence: usize,
}

/// Encodes a number in hexadecimal, with the letters A to P as digits.
#[inline]
pub fn letters(number: u32) -> [u8; NUMBER_BYTES] {
    let mut spread = u64::from(number);
    spread = (spread | spread << 16) & 0x0000_FFFF_0000_FFFF;
    spread = (spread | spread << 8) & 0x00FF_00FF_00FF_00FF;
    spread = (spread | spread << 4) & 0x0F0F_0F0F_0F0F_0F0F;
    (spread + u64::from_ne_bytes([b'A'; 8])).to_be_bytes()
}

/// Decodes [`letters`]. Any other byte yields some number, whose message then fails the comparison.
#[inline]
pub fn number(letters: &[u8]) -> u32 {
    letters.iter().fold(0, |number, letter| number << 4 | u32::from(letter.wrapping_sub(b'A') & 0xF))
}

/// The address that a route matches. Route `n` leads to session `n` modulo the number of sessions.
#[inline]
pub fn address(route: u32) -> [u8; ADDRESS_BYTES] {
    let [_, address @ ..] = letters(route);
    address
}

/// The separator before the addressee with this index. A line holds eight addressees.
#[inline]
pub fn separator(position: u32) -> &'static [u8] {
    if position > 0 && position.is_multiple_of(8) { b"\r\n" } else { b" " }
}

/// Makes lines of random letters.
pub fn filler(bytes: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut text: Vec<_> = (0..bytes).map(|_| random.u8(b'A'..=b'Z')).collect();
    for line in text.chunks_mut(64).filter(|line| line.len() > 2) {
        line[..2].copy_from_slice(b"\r\n");
    }
    text
}

pub fn min_bytes(fan_out: u32) -> usize {
    head(fan_out, &letters(0)).0.len() + END.len()
}

/// Builds a template up to the end of its sequence number.
fn head(fan_out: u32, tag: &[u8]) -> (Vec<u8>, Offsets) {
    let mut bytes = b"\r\n\x01QK".to_vec();
    let mut field = |before: &[u8], length: usize| {
        bytes.extend(before);
        bytes.resize(bytes.len() + length, b'A');
        bytes.len() - length
    };
    let addressees = (0..fan_out).map(|position| field(separator(position), ADDRESS_BYTES)).collect();
    let origin = field(b"\r\n.", ADDRESS_BYTES);
    let sequence = field(&[b"\r\n\x02", TITLE, tag, b" "].concat(), NUMBER_BYTES);
    (bytes, Offsets { addressees, origin, sequence })
}

impl MessageBuilder {
    /// `tag` tells this run's messages from those of others.
    pub fn new(workload: &Workload, tag: u32) -> MessageBuilder {
        let tag = letters(tag);
        let (head, offsets) = head(workload.fan_out, &tag);
        let mut random = fastrand::Rng::with_seed(0);
        let filler_bytes = workload.message_bytes - head.len() - END.len();
        let text = |_| [&head[..], &filler(filler_bytes, &mut random), END].concat();
        let texts = (0..TEXTS).map(text).collect();
        let (sessions, routes_per_session) = (workload.sessions, workload.routes / workload.sessions);
        MessageBuilder { texts, offsets, tag, sessions, routes_per_session }
    }

    #[inline]
    fn first_route(&self, label: MessageLabel) -> u32 {
        label.sequence % self.routes_per_session * self.sessions
    }

    #[inline]
    pub fn make(&mut self, label: MessageLabel) -> &[u8] {
        let first_route = self.first_route(label);
        let message = &mut self.texts[(label.sender.wrapping_add(label.sequence) % TEXTS) as usize];
        for (&at, position) in self.offsets.addressees.iter().zip(1..) {
            message[at..at + ADDRESS_BYTES]
                .copy_from_slice(&address(first_route + (label.sender ^ position)));
        }
        message[self.offsets.origin..][..ADDRESS_BYTES].copy_from_slice(&address(label.sender));
        message[self.offsets.sequence..][..NUMBER_BYTES].copy_from_slice(&letters(label.sequence));
        message
    }

    /// Returns the label of `copy` if it is a message of this run, bare or behind the short block for `receiver`.
    #[inline]
    pub fn recognise(&mut self, copy: &[u8], receiver: u32) -> Option<MessageLabel> {
        let (block, message) = copy.split_at(copy.len().checked_sub(self.texts[0].len())?);
        let label = MessageLabel {
            sender: number(&message[self.offsets.origin..][..ADDRESS_BYTES]),
            sequence: number(&message[self.offsets.sequence..][..NUMBER_BYTES]),
        };
        let block_fits = block.is_empty() || {
            let mut expected = SHORT_BLOCK;
            expected[6..][..ADDRESS_BYTES].copy_from_slice(&address(self.first_route(label) + receiver));
            block == expected
        };
        (block_fits && self.make(label) == message).then_some(label)
    }

    /// Classifies a copy that [`Self::recognise`] has rejected.
    #[cold]
    pub fn classify(&mut self, copy: &[u8], receiver: u32) -> Mismatch {
        let mut canonical = Vec::new();
        if envelope::rewrite(copy, &[], false, &mut canonical).is_ok()
            && let Some(label) = self.recognise(&canonical, receiver)
            && let Ok(envelope) = Envelope::parse(copy)
            && let own = address(self.first_route(label) + receiver)
            && envelope.routing_block().addresses().any(|addressee| addressee.as_bytes() == own)
        {
            return Mismatch::Rewritten(label);
        }
        match memmem::find(copy, TITLE).and_then(|at| copy[at + TITLE.len()..].first_chunk()) {
            Some(tag) if *tag != self.tag => Mismatch::Stale,
            _ => Mismatch::Corrupt,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::workload::Preset;
    use super::*;

    const LABEL: MessageLabel = MessageLabel { sender: 0x12, sequence: 0x0123_ABCF };

    #[test]
    fn a_message_is_canonical_and_uses_the_routes_in_turn() {
        let workload = Workload { message_bytes: 52, routes: 512, ..Preset::Chatty.into() };
        assert_eq!(
            MessageBuilder::new(&workload, 0xF).make(LABEL),
            b"\r\n\x01QK AAAABBD\r\n.AAAAABC\r\n\x02BENCH AAAAAAAP ABCDKLMP\r\n\x03"
        );
    }

    #[test]
    fn no_changed_byte_goes_unnoticed() {
        for fan_out in [1, 9] {
            let mut messages = MessageBuilder::new(&Workload { fan_out, ..Preset::Chatty.into() }, 7);
            let intact = messages.make(LABEL).to_vec();
            assert_eq!((intact.len(), messages.recognise(&intact, 0x13)), (200, Some(LABEL)));
            for at in 0..intact.len() {
                let mut damaged = intact.clone();
                damaged[at] ^= 1;
                assert_ne!(messages.recognise(&damaged, 0x13), Some(LABEL), "byte {at}");
            }
        }
    }

    #[test]
    fn other_envelopes_and_other_runs_are_told_from_damage() {
        let workload = Preset::Chatty.into();
        let mut messages = MessageBuilder::new(&workload, 7);
        let intact = messages.make(LABEL).to_vec();
        let behind_heading = [b"ZCZC LHA042", &intact[..]].concat();
        assert_eq!(messages.classify(&behind_heading, 0x13), Mismatch::Rewritten(LABEL));
        assert_eq!(messages.classify(&[&SHORT_BLOCK, &intact[..]].concat(), 0x13), Mismatch::Corrupt);
        assert_eq!(messages.classify(&intact[..150], 0x13), Mismatch::Corrupt);
        assert_eq!(messages.classify(MessageBuilder::new(&workload, 8).make(LABEL), 0x13), Mismatch::Stale);
    }
}
