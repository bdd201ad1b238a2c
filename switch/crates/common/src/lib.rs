//! The small things that all crates of the switch share: limits, time, units, text and queues between threads.

pub mod limits;
pub mod mailbox;
pub mod prefetch;
pub mod sheet;
pub mod simd;
pub mod text;
pub mod time;
pub mod units;
