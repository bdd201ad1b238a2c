//! The `hub` workload: a hub's real mix of traffic.

pub mod mix;

#[cfg(test)]
mod tests;
