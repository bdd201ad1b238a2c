//! Tools for trying out and measuring the switch.

#[cfg_attr(not(feature = "internals"), expect(dead_code, reason = "the tests use the rest of it"))]
pub mod bed;
pub mod bench;
pub mod client;
pub mod demo;
pub mod plan;
#[cfg_attr(not(feature = "internals"), expect(dead_code, reason = "the tests use the rest of it"))]
pub mod process;
pub mod profile;
pub mod report;
