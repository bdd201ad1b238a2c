//! How bytes reach the engine.

pub mod netlink;
pub mod xdp;
