//! The kernel-bypass backend. [`program`] steers frames into [`rings`], and a [`stack`] for each worker
//! makes TCP streams of them.

pub mod attachment;
pub(super) mod checksum;
pub mod datagram;
mod deadlines;
mod delayed_ack;
pub mod device;
mod flow;
pub mod frame;
pub mod frame_queue;
pub mod half_open;
pub mod handoff;
mod keys;
pub mod next_hop;
mod path;
pub mod program;
mod quirks;
pub mod rings;
pub mod stack;
pub mod startup;
pub mod udp_queue;
pub mod uplink;
mod wire_end;
