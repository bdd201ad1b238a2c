//! A kernel-bypass switch for airline Type B messages over MATIP (RFC 2351).
//!
//! The product is the `matip` command. As a library, this crate offers [`wire`] alone: MATIP, BATAP and
//! the Type B envelope, from bytes to values and back.

pub mod wire;

#[doc(hidden)]
pub use cli::main;

// The rest is private, except to this project's own tests and benchmarks. A macro would hide it from rustfmt.
#[cfg(feature = "internals")]
pub mod admin;
#[cfg(not(feature = "internals"))]
mod admin;
#[cfg(feature = "internals")]
pub mod cli;
#[cfg(not(feature = "internals"))]
mod cli;
#[cfg(feature = "internals")]
pub mod cluster;
#[cfg(not(feature = "internals"))]
mod cluster;
#[cfg(feature = "internals")]
pub mod config;
#[cfg(not(feature = "internals"))]
mod config;
#[cfg(feature = "internals")]
pub mod doctor;
#[cfg(not(feature = "internals"))]
mod doctor;
#[cfg(feature = "internals")]
pub mod engine;
#[cfg(not(feature = "internals"))]
mod engine;
#[cfg(feature = "internals")]
pub mod journal;
#[cfg(not(feature = "internals"))]
mod journal;
#[cfg(feature = "internals")]
pub mod lab;
#[cfg(not(feature = "internals"))]
mod lab;
#[cfg(feature = "internals")]
pub mod limits;
#[cfg(not(feature = "internals"))]
mod limits;
mod lock;
#[cfg(feature = "internals")]
pub mod mailbox;
#[cfg(not(feature = "internals"))]
mod mailbox;
#[cfg(feature = "internals")]
pub mod net;
#[cfg(not(feature = "internals"))]
mod net;
mod prefetch;
#[cfg(feature = "internals")]
pub mod runtime;
#[cfg(not(feature = "internals"))]
mod runtime;
mod sheet;
#[cfg(feature = "internals")]
pub mod text;
#[cfg(not(feature = "internals"))]
mod text;
#[cfg(feature = "internals")]
pub mod time;
#[cfg(not(feature = "internals"))]
mod time;
#[cfg(feature = "internals")]
pub mod tls;
#[cfg(not(feature = "internals"))]
mod tls;
#[cfg(feature = "internals")]
pub mod units;
#[cfg(not(feature = "internals"))]
mod units;
