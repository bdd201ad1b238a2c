//! Tools for trying out, measuring and sizing the switch. Nothing that runs or operates a hub depends on this crate.
//!
//! - [`bed`] builds a private test network, and [`process`] runs `matip serve` on it.
//! - [`demo`] is `matip demo`.
//! - [`mod@bench`] is the load generator. It sends a steady workload, or plays a day's traffic [`profile`].
//! - [`plan`] is the capacity planner.
//! - [`report`] renders the results of benchmarks and plans as text, HTML and CSV.

pub mod bed;
pub mod bench;
pub mod demo;
pub mod plan;
pub mod process;
pub mod profile;
pub mod report;
