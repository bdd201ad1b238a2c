//! The gate of every test that needs root.

use std::io::Write;

use matip_switch::lab::bed::{Bed, Options};

/// A test bed, or None after a loud notice if this process may not build one. In CI that is a failure.
pub fn bed(options: Options) -> Option<Bed> {
    if let Err(reason) = Bed::available() {
        assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "CI must run every test: {reason:#}");
        // The harness hides `eprintln!` in a test that passes.
        let test = std::thread::current();
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason:#}", test.name().unwrap_or("a test"));
        return None;
    }
    Some(Bed::new(options).expect("a test bed"))
}
