//! The journal: one ordered log of checksummed batches in preallocated segments, which is also the backlog and
//! the archive. docs/journal.md gives the format and the rules.
//!
//! [`store::Journal`] is the logic, on any [`disk::Disk`]; [`service`] runs it on threads; [`memory`] stands in for it in
//! a lab.

mod ageing;
pub mod archive;
mod batch_reader;
mod checkpoint;
pub mod descriptors;
pub mod directory;
pub mod disk;
pub mod error;
mod fetching;
pub mod filter;
pub mod format;
pub mod identity;
mod index;
pub mod log_channel;
pub mod memory;
mod newest;
mod opening;
pub mod queue_index;
pub mod queue_scan;
pub mod read_plan;
pub mod recovery;
pub mod repair;
pub mod replica;
mod retention;
pub mod service;
mod shelf;
pub mod stats;
pub mod store;
pub mod survey;
pub mod task;
mod writer;

pub use self::opening::open;

/// What the planner reckons with.
pub mod sizes {
    pub use super::checkpoint::ENTRY_LEN as CHECKPOINT_BYTES_PER_DELIVERY;
    pub use super::disk::BLOCK as BLOCK_BYTES;
    pub use super::format::HEADER_LEN as BATCH_HEADER_BYTES;
    pub use super::index::INDEX_BYTES_PER_DELIVERY;
    pub use super::retention::KEPT_FREE_ONE_IN;
    pub use super::shelf::{SPARE_ONE_IN, SPARE_SEGMENTS};
}
