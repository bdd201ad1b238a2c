//! The kernel-bypass backend.

pub mod device;
mod keys;
pub mod program;
pub mod rings;
mod startup;
mod xsk;
