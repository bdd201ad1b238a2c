//! The engine with no network around it, for the micro-benchmark and the allocation test.

pub mod engine;
pub mod traffic;
