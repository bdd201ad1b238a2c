//! The circumstances in which every script is played. None of them may change its outcome.

use crate::support::placement::Placement::{self, Sequence, Timestamp};

const HALF: u32 = 1 << 31;

/// What the application does when it is offered bytes straight from a frame.
#[derive(Clone, Copy, Debug)]
pub enum Reading {
    Takes,
    Declines,
    Alternates,
}

#[derive(Debug)]
pub struct Variant {
    pub placement: Placement,
    pub peer_isn: u32,
    /// The peer's timestamp clock at the start.
    pub peer_clock: u32,
    pub is_ipv6: bool,
    pub vlans: &'static [u16],
    pub reading: Reading,
    /// Whether the endpoint is the active side of `open`.
    pub dials: bool,
}

const fn variant(index: usize, placement: Placement, peer_isn: u32, peer_clock: u32) -> Variant {
    let vlans: [&[u16]; 5] = [&[], &[], &[7], &[], &[100, 7]];
    let reading = [Reading::Takes, Reading::Declines, Reading::Alternates][index % 3];
    let (is_ipv6, dials) = (index % 4 >= 2, index % 2 == 1);
    Variant { placement, peer_isn, peer_clock, is_ipv6, vlans: vlans[index % 5], reading, dials }
}

/// Unsigned comparisons go wrong at 2^32, and signed ones at 2^31. The wraps fall on the SYN, within the first segment,
/// between segments, and further on.
pub const VARIANTS: &[Variant] = &[
    variant(0, Sequence(1_000_000), 5_000_000, 7_000_000),
    variant(1, Sequence(u32::MAX), u32::MAX, u32::MAX - 150),
    variant(2, Sequence(u32::MAX - 50), HALF - 50, HALF - 150),
    variant(3, Sequence(HALF - 50), u32::MAX - 50, u32::MAX - 250),
    variant(4, Sequence(u32::MAX - 1000), u32::MAX - 1000, u32::MAX - 50),
    variant(5, Sequence(HALF - 1500), HALF - 1500, HALF - 250),
    variant(6, Sequence(u32::MAX - 2500), u32::MAX - 2500, 1),
    variant(7, Sequence(u32::MAX - 4500), HALF - 1, HALF - 50),
    variant(8, Sequence(HALF - 1), u32::MAX - 250, HALF + 1000),
    variant(9, Sequence(u32::MAX - 12_500), 0, u32::MAX - 1000),
    variant(10, Timestamp(u32::MAX - 150), HALF - 250, 1000),
    variant(11, Timestamp(HALF - 150), u32::MAX - 40_000, 1000),
    variant(12, Timestamp(u32::MAX - 50), 0, 1000),
    variant(13, Timestamp(u32::MAX - 250), HALF, 1000),
];
