//! Tools for trying out and measuring the switch.

pub mod bed;
pub mod bench;
pub mod demo;
pub mod plan;
pub mod process;
pub mod profile;
pub mod report;
