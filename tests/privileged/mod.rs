//! Skips a test that needs root, or something else that this host lacks.

use std::io::Write;

use matip_lab::bed::{Bed, BedOptions};

/// A test bed, or None if this process may not build one.
pub fn bed(options: BedOptions) -> Option<Bed> {
    match Bed::available() {
        Ok(()) => Some(Bed::new(options).expect("a test bed")),
        Err(reason) => skip(&format!("{reason:#}")),
    }
}

/// Prints that the test is skipped, and returns `None`. In CI it fails the test instead.
pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "CI must run every test: {reason}");
    // The harness hides `eprintln!` in a test that passes.
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", test.name().unwrap_or("a test"));
    None
}
