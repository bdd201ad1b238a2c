//! For each parser, a `check` that must hold for any input, and valid `seeds` to mutate.

pub mod archive;
pub mod batap;
pub mod datagram;
pub mod envelope;
pub mod frame;
pub mod journal;
pub mod matip;
pub mod sitatex;
pub mod stack;
