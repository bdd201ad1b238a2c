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

/// The size of a configuration file. 100,000 routes take about 5 MiB.
pub const MAX_CONFIG_BYTES: u64 = 64 << 20;
/// The length of the name of a link, a listener or an interface.
pub const MAX_NAME_BYTES: usize = 128;
/// Any time in the configuration, so that adding it to a clock cannot overflow: a hundred years.
pub const MAX_PERIOD: std::time::Duration = std::time::Duration::from_secs(100 * 31_557_600);
/// The highest CPU number that an affinity mask holds.
pub const MAX_CORE: usize = 1023;
/// Parallel sessions of one link.
pub const MAX_SESSIONS_PER_LINK: u16 = 4096;
/// `memory_limit` must hold the longest message.
pub const MIN_MEMORY_LIMIT: u64 = 64 << 10;
/// The size of a journal segment.
pub const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = (256 << 10)..=(1 << 30);
/// Messages that the client holds for a caller that is busy sending.
pub const MAX_CLIENT_INBOX: usize = 4096;
