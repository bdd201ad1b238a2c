//! The logs that a worker's engine can append to.

pub mod memory;
