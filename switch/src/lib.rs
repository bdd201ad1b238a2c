//! A kernel-bypass switch for airline Type B messages over MATIP (RFC 2351).
//!
//! The product is the `matip` command. As a library, this crate offers [`wire`] alone: MATIP, BATAP and
//! the Type B envelope, from bytes to values and back.

/// Declares modules that are private, except to this project's own tests and benchmarks.
macro_rules! internal {
    ($($name:ident),* $(,)?) => {$(
        #[cfg(feature = "internals")]
        pub mod $name;
        #[cfg(not(feature = "internals"))]
        mod $name;
    )*};
}

pub mod wire;

#[doc(hidden)]
pub use cli::main;

internal!(cli, config, doctor, engine, journal, lab, limits, mailbox, net, runtime, text, time, tls);
