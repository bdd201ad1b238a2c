//! Waiting for something that the kernel does in the background.

use std::time::{Duration, Instant};

/// Fails the test unless `condition` comes true. The deadline is far beyond what a busy machine needs.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
