//! The journal: one ordered log of checksummed batches, in preallocated files called segments. It makes messages
//! durable, holds every link's backlog, and is the archive. docs/journal.md gives the format and the rules.
//!
//! Start at [`store::Journal`], which has no threads and no clock and works on any [`disk::Disk`]. [`open`] recovers
//! it, [`service`] runs it on threads, and the workers reach it through a [`log_channel`].

mod appender;
pub mod archive;
pub mod disk;
pub mod error;
pub mod filter;
pub mod format;
pub mod log_channel;
mod maintenance;
pub mod memory;
pub mod queue_index;
mod recovery;
pub mod replica;
mod segments;
pub mod service;
pub mod stats;
pub mod store;
mod writer;

pub use self::disk::{directory, identity};
pub use self::maintenance::task;
pub use self::queue_index::scan as queue_scan;
pub use self::recovery::{check, open, repair};
pub use self::segments::{Listing, read_plan};

use self::segments::batch_reader;

/// The sizes from which the capacity planner and `doctor` estimate the journal's use of disk and memory.
pub mod sizes {
    pub use super::disk::BLOCK as BLOCK_BYTES;
    pub use super::format::HEADER_LEN as BATCH_HEADER_BYTES;
    pub use super::maintenance::KEPT_FREE_ONE_IN;
    pub use super::queue_index::{CHECKPOINT_BYTES_PER_DELIVERY, INDEX_BYTES_PER_DELIVERY};
    pub use super::segments::{SPARE_ONE_IN, SPARE_SEGMENTS};
}
