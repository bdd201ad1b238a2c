//! The kernel-bypass backend. [`program`] steers frames into [`rings`], and a [`stack`] for each worker
//! makes TCP streams of them.

pub mod attachment;
pub(super) mod checksum;
pub mod datagram;
mod deadlines;
mod delayed_ack;
pub mod device;
pub mod exchange;
mod flow;
pub mod frame;
pub mod half_open;
mod keys;
pub mod lane;
pub mod next_hop;
mod path;
pub mod port;
pub mod program;
mod quirks;
pub mod rings;
pub mod stack;
pub mod startup;
pub mod uplink;
mod wire_end;
