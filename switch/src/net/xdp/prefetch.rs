//! Asks the processor for memory ahead of its use.

use std::ops::Range;

/// The addresses need not be valid.
#[inline]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
pub fn prefetch(bytes: Range<*const u8>) {
    #[cfg(target_arch = "x86_64")]
    for line in (bytes.start.addr() & !63..bytes.end.addr()).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it neither faults nor changes any memory.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(bytes.start.with_addr(line).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}
