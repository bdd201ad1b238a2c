//! Signs a batch's records in one pass, by carry-less multiplication.
//!
//! CRCs are linear, so the checksum of a body follows from those of its records. `crc32fast` can combine them too, but
//! takes longer for that than for reading a record again, and spends half of its time on a short record in setting up.
//! The method is that of Gopal et al., *Fast CRC Computation for Generic Polynomials Using PCLMULQDQ Instruction*.
//!
//! A `u32` here is a polynomial over GF(2) modulo the CRC's own, P, with the coefficient of x⁰ in its highest bit.

use std::arch::x86_64::*;

use matip_record as record;

use super::{Salt, crc32};

const POLYNOMIAL: u32 = 0xEDB8_8320;
/// The constants of a Barrett reduction: ⌊x⁹⁵ / P⌋, and P with its leading term.
const QUOTIENT: u64 = 0xB4E5_B025_F701_1641;
const MODULUS: u64 = (POLYNOMIAL as u64) << 1 | 1;
/// A longer record is left to `crc32fast`, which uses wider registers.
const SHORT: usize = 512;
/// A longer record takes several multiplications to be combined.
const STEP: usize = 2048;

/// Multiplies `value` by x to the power of `exponent`, a bit at a time.
const fn shift(mut value: u32, mut exponent: i32) -> u32 {
    while exponent > 0 {
        (value, exponent) = ((value >> 1) ^ ((value & 1) * POLYNOMIAL), exponent - 1);
    }
    while exponent < 0 {
        (value, exponent) = ((value << 1) ^ ((value >> 31) * MODULUS as u32), exponent + 1);
    }
    value
}

/// The factor that moves a CRC on by so many bytes. It lacks the x³³ that [`product`] adds.
const fn factor(bytes: i32) -> u32 {
    shift(1 << 31, 8 * bytes - 33)
}

static FACTORS: [u32; STEP + 1] = {
    let (mut factors, mut bytes) = ([factor(0); STEP + 1], 0);
    while bytes < STEP {
        factors[bytes + 1] = shift(factors[bytes], 8);
        bytes += 1;
    }
    factors
};

/// From its nth byte on, this is the shuffle that moves the first n bytes of a block to its end, behind zeros.
static ALIGN: [u8; 32] = *b"\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\
    \x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0A\x0B\x0C\x0D\x0E\x0F";

#[inline]
#[target_feature(enable = "pclmulqdq,avx")]
fn load(block: &[u8; 16]) -> __m128i {
    let block = u128::from_le_bytes(*block);
    _mm_set_epi64x((block >> 64) as i64, block as i64)
}

/// Reduces the polynomial in the lowest 96 bits modulo P.
#[inline]
#[target_feature(enable = "pclmulqdq,avx")]
fn reduce(value: __m128i) -> u32 {
    let barrett = _mm_set_epi64x(MODULUS as i64, QUOTIENT as i64);
    let multiple = _mm_clmulepi64_si128(_mm_clmulepi64_si128(value, barrett, 0x00), barrett, 0x10);
    _mm_extract_epi32(_mm_xor_si128(value, multiple), 2) as u32
}

/// Returns `a` · `b` · x³³, not reduced.
#[inline]
#[target_feature(enable = "pclmulqdq,avx")]
fn product(a: u32, b: u32) -> __m128i {
    _mm_clmulepi64_si128(_mm_cvtsi32_si128(a as i32), _mm_cvtsi32_si128(b as i32), 0x00)
}

/// Moves `sum` on by `BYTES`, and adds `next`.
#[inline]
#[target_feature(enable = "pclmulqdq,avx")]
fn fold<const BYTES: i32>(sum: __m128i, next: __m128i) -> __m128i {
    let factors = _mm_set_epi64x(const { factor(BYTES) as i64 }, const { factor(BYTES + 8) as i64 });
    let (low, high) = (_mm_clmulepi64_si128(sum, factors, 0x00), _mm_clmulepi64_si128(sum, factors, 0x11));
    _mm_xor_si128(_mm_xor_si128(low, next), high)
}

/// The CRC of `bytes` from a state of zero, which leading zeros do not change, not reduced. `first` is their first block.
#[inline]
#[target_feature(enable = "pclmulqdq,avx")]
fn remainder(first: &[u8; 16], bytes: &[u8]) -> __m128i {
    let (head, mut blocks) = bytes[1..].as_rchunks();
    let align = load(ALIGN[1 + head.len()..].first_chunk().expect("it has 32 bytes"));
    let mut sum = _mm_shuffle_epi8(load(first), align);
    let fold_blocks = |sum, blocks: &[[u8; 16]]| blocks.iter().fold(sum, |sum, it| fold::<16>(sum, load(it)));
    // Runs of fixed lengths need no loop, and add up to any short record. Each four blocks are summed by themselves,
    // so that the CPU works on several at once.
    for run in [16, 8, 4] {
        if let Some(run) = blocks.split_off(..run) {
            for [first, others @ ..] in run.as_chunks::<4>().0 {
                sum = fold::<64>(sum, fold_blocks(load(first), others));
            }
        }
    }
    for run in [2, 1] {
        if let Some(run) = blocks.split_off(..run) {
            sum = fold_blocks(sum, run);
        }
    }
    let factors = _mm_set_epi64x(const { factor(16) as i64 }, const { factor(24) as i64 });
    _mm_xor_si128(_mm_clmulepi64_si128(sum, factors, 0x10), _mm_srli_si128(sum, 8))
}

/// See [`Salt::sign_all`]. It rests on this: two CRCs that start d apart and run over the same n bytes end d · x⁸ⁿ apart.
#[target_feature(enable = "pclmulqdq,avx")]
pub fn sign_all(salt: Salt, mut records: &mut [u8], mut crc: u32) -> u32 {
    // In the place of a signature, these four bytes would take a state of zero to the salt.
    let seed = reduce(product(!salt.0, const { factor(-4) }));
    while let Some(length) = record::length(records) {
        let record;
        (record, records) = records.split_at_mut(length);
        let signature = match record.first_chunk::<16>() {
            Some(first @ &[a, b, c, d, ..]) if length <= SHORT => {
                let seeded = product(seed ^ u32::from_le_bytes([a, b, c, d]), FACTORS[length]);
                !reduce(_mm_xor_si128(remainder(first, record), seeded))
            }
            _ => salt.checksum(&record[4..]),
        };
        record[..4].copy_from_slice(&signature.to_le_bytes());
        let (mut apart, mut bytes) = (!crc ^ signature ^ seed, length);
        while bytes > STEP {
            (apart, bytes) = (reduce(product(apart, FACTORS[STEP])), bytes - STEP);
        }
        crc = signature ^ reduce(product(apart, FACTORS[bytes]));
    }
    crc32(crc, records)
}
