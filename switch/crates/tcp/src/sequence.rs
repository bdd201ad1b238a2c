//! Sequence numbers. On the wire they have 32 bits and wrap (RFC 9293, 3.4). They are extended to 64 bits as they
//! arrive, so that the rest of the crate compares and subtracts them as ordinary numbers.

/// An extended sequence number. Its lower 32 bits are the number on the wire.
pub type Seq = u64;

/// The sequence number of the byte that follows a SYN. It leaves room below, for numbers from the past.
pub fn after_syn(initial: u32) -> Seq {
    (1 << 32) + Seq::from(initial) + 1
}

/// The sequence number with these lower bits that is closest to `near`.
#[inline(always)]
pub fn extend(wire: u32, near: Seq) -> Seq {
    near.wrapping_add_signed((wire.wrapping_sub(near as u32) as i32).into())
}

/// Compares two timestamps, which wrap in the same way (RFC 7323, 5.2).
#[inline(always)]
pub fn is_before(timestamp: u32, other: u32) -> bool {
    (timestamp.wrapping_sub(other) as i32) < 0
}
