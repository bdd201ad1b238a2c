//! The Internet checksum (RFC 1071). Words are summed as little-endian numbers, which section 2(B) allows.

use matip_common::simd;

/// A sum that is not yet folded to 16 bits.
#[derive(Clone, Copy, Default)]
pub struct Sum(u64);

/// Vector instructions sum whole blocks of this size. For less, setting them up costs more than they save.
const BLOCK_BYTES: usize = 256;

impl Sum {
    /// Only the last part added may have an odd length.
    #[inline(always)]
    pub fn plus(mut self, bytes: &[u8]) -> Sum {
        let (blocks, mut rest) = bytes.as_chunks::<BLOCK_BYTES>();
        if !blocks.is_empty() {
            self = self.plus_words(&[sum_of_blocks(blocks).to_le_bytes()]);
        }
        while let Some((words, after)) = rest.split_first_chunk::<64>() {
            (self, rest) = (self.plus_words(words.as_chunks().0), after);
        }
        for length in [32, 16, 8] {
            if let Some((words, after)) = rest.split_at_checked(length) {
                (self, rest) = (self.plus_words(words.as_chunks().0), after);
            }
        }
        let last = match bytes.last_chunk() {
            Some(&last) => u64::from_le_bytes(last).unbounded_shr(64 - 8 * rest.len() as u32),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        self.plus_words(&[last.to_le_bytes()])
    }

    /// Each carry goes into the next addition, and the last comes round to the start.
    #[inline(always)]
    fn plus_words(self, words: &[[u8; 8]]) -> Sum {
        let add = |(sum, carry): (u64, bool), &word| sum.carrying_add(u64::from_le_bytes(word), carry);
        let (sum, carry) = words.iter().fold((self.0, false), add);
        Sum(sum + u64::from(carry))
    }

    /// Adds header fields of 16 or 32 bits.
    #[inline(always)]
    pub fn plus_fields<const COUNT: usize>(self, fields: [u32; COUNT]) -> Sum {
        let sum: u64 = fields.into_iter().map(|field| u64::from(field.swap_bytes())).sum();
        self.plus_words(&[sum.to_le_bytes()])
    }

    #[inline]
    pub fn fold(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        (sum + u16::from(carry)).to_le_bytes()
    }

    /// The value for the checksum field, provided that the field was zero when it was summed.
    #[inline]
    pub fn complement(self) -> [u8; 2] {
        self.fold().map(|byte| !byte)
    }

    /// Whether the packet is intact, provided that the sum includes its checksum field.
    #[inline]
    pub fn is_valid(self) -> bool {
        self.fold() == [0xFF; 2]
    }
}

/// Summing the words and their upper halves apart needs no carries, so the compiler uses vector instructions.
#[inline(never)]
fn sum_of_blocks(blocks: &[[u8; BLOCK_BYTES]]) -> u64 {
    simd::widest(
        #[inline(always)]
        || {
            let (mut whole, mut upper) = (0_u64, 0);
            for word in blocks.as_flattened().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)) {
                (whole, upper) = (whole.wrapping_add(word), upper + (word >> 32));
            }
            whole.wrapping_sub(upper << 32) + upper
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_definition_at_every_length() {
        let mut random = fastrand::Rng::with_seed(2);
        for length in 1..1600 {
            let bytes: Vec<u8> =
                (0..length).map(|_| if length % 3 == 0 { 0xFF } else { random.u8(..) }).collect();
            let expected = bytes.chunks(2).fold(0u32, |sum, pair| {
                let sum = sum + (u32::from(pair[0]) << 8) + u32::from(*pair.get(1).unwrap_or(&0));
                (sum & 0xFFFF) + (sum >> 16)
            });
            assert_eq!(Sum::default().plus(&bytes).fold(), (expected as u16).to_be_bytes(), "{length} bytes");
        }
    }
}
