//! Tools for trying out and measuring the switch.

pub mod bed;
pub mod process;
pub mod client;
