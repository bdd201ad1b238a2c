//! The errors that keep the xdp backend from starting, and the wait for a previous process's resources to be freed.

use std::time::{Duration, Instant};
use std::{fmt, io};

/// The kernel frees a dead process's queues, attachments and locked memory in the background, within about this time.
const CLEANUP_TIME: Duration = Duration::from_secs(3);

/// This process cannot use AF_XDP on this host at all. Only this error allows a fallback to kernel sockets.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    Privileges(String),
    #[error("{0}")]
    Kernel(String),
}

impl Unavailable {
    /// The error for a process that lacks the privileges to do `what`.
    pub fn not_permitted(what: &str) -> Unavailable {
        let advice = match rustix::process::geteuid().is_root() {
            true => "this root lacks them, as in a container or a user namespace",
            false => "run it with sudo",
        };
        Unavailable::Privileges(format!(
            "not permitted to {what}: the xdp backend needs root, or the capabilities CAP_BPF, CAP_PERFMON, \
             CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK; {advice}"
        ))
    }
}

/// A setting of the host that keeps the switch from working. `serve` fails with it, and `doctor` lists it.
#[derive(Debug, thiserror::Error)]
pub struct SetupError {
    /// The name of the check in `doctor`.
    pub check: &'static str,
    pub cause: String,
    /// Shell commands with which root can fix it. If there are none, `cause` says what to do.
    pub fix: Vec<String>,
}

impl SetupError {
    pub fn new(check: &'static str, cause: impl Into<String>) -> SetupError {
        SetupError { check, cause: cause.into(), fix: Vec::new() }
    }

    pub fn fixed_by(mut self, commands: impl IntoIterator<Item = String>) -> SetupError {
        self.fix.extend(commands);
        self
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix[..] {
            [] => formatter.write_str(&self.cause),
            fix => write!(formatter, "{}; run `{}`", self.cause, fix.join("; ")),
        }
    }
}

/// Whether the error means that another process holds the queue or the interface.
pub(crate) fn is_taken(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST))
}

/// Repeats `attempt` for as long as its failure could be due to a process that has just died.
pub(crate) fn retry_while_busy<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + CLEANUP_TIME;
    let may_pass = |error: &io::Error| is_taken(error) || error.raw_os_error() == Some(libc::ENOBUFS);
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}
