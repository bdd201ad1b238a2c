//! Asks the processor for memory ahead of its use. The addresses need not be valid.

use std::ops::Range;

/// With more connections than this, a connection's state has left the L1 cache before it is needed again. A worker then
/// prefetches for a whole batch of frames before it handles the first, so that the cache misses overlap.
pub const CONNECTION_THRESHOLD: usize = 64;

const LINE_BYTES: usize = 64;

#[inline(always)]
pub fn range(bytes: Range<*const u8>) {
    let mut address = bytes.start.map_addr(|start| start & !(LINE_BYTES - 1));
    while address < bytes.end {
        line(address);
        address = address.wrapping_add(LINE_BYTES);
    }
}

/// Prefetches `COUNT` cache lines from `start` on.
#[inline(always)]
pub fn lines<const COUNT: usize>(start: *const u8) {
    (0..COUNT).for_each(|index| line(start.wrapping_add(index * LINE_BYTES)));
}

/// The number of lines is a constant, so that there is no loop.
#[inline(always)]
pub fn value<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    (0..size_of::<T>().div_ceil(LINE_BYTES)).for_each(|index| line(start.wrapping_add(index * LINE_BYTES)));
    line(start.wrapping_add(size_of::<T>().saturating_sub(1)));
}

#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
fn line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it neither faults nor changes any memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
