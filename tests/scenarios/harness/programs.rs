//! Helpers for running other programs, and for running a shipped configuration, which has fixed ports.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::privileged;

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}:\n{stdout}{stderr}");
    stdout
}

/// Whether a program is installed. If it is not, this reports the test as skipped.
pub fn has_program(name: &str) -> bool {
    let found = Command::new(name).arg("--version").output().ok();
    found.or_else(|| privileged::skip(&format!("{name} is not installed"))).is_some()
}

/// A loopback address that no other test has, so that fixed ports are free on it.
pub struct UniqueLoopback(Ipv4Addr);

impl UniqueLoopback {
    pub fn new() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        Self(Ipv4Addr::new(127, NEXT.fetch_add(1, Relaxed), high, low))
    }

    /// Moves a configuration's ports to this address. Connections to them still come from 127.0.0.1.
    pub fn rebind(&self, config: &str) -> String {
        config.replace("127.0.0.1:", &format!("{}:", self.0))
    }
}
