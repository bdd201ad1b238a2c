//! The `hub` workload: a hub's real mix of traffic.

pub mod mix;
pub(super) mod verifier;

#[cfg(test)]
mod tests;
