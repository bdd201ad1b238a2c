//! Every limit of the switch, in one place. docs/limits.md gives them as a table.

/// `xdp` listeners on one interface.
pub const MAX_XDP_LISTENERS: usize = 1024;
/// Allowed source prefixes on one interface.
pub const MAX_XDP_PREFIXES: usize = 262_144;
/// Addresses dialled through one interface.
pub const MAX_XDP_DIALLED: usize = 65_536;
/// Receive queues of one interface.
pub const MAX_XDP_QUEUES: usize = 1024;
/// The fewest slots in an AF_XDP ring.
pub const MIN_RING_SIZE: u32 = 64;
/// The most slots in an AF_XDP ring.
pub const MAX_RING_SIZE: u32 = 32_768;
