//! The kernel-bypass backend.
//!
//! An [`attachment`] takes over the NICs of an [`uplink`]. The XDP [`program`] steers the switch's frames into the
//! AF_XDP [`rings`], and each worker's [`stack`] turns them into TCP streams.

pub mod attachment;
pub mod datagram;
pub mod device;
pub mod frame_queue;
pub mod handoff;
mod keys;
pub mod next_hop;
pub mod program;
mod quirks;
pub mod rings;
pub mod stack;
pub mod startup;
pub mod udp_queue;
pub mod uplink;

pub use matip_tcp::{frame, segment};
