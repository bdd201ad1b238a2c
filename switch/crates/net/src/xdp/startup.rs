//! Why the xdp backend does not start, and the wait for a predecessor that has just died.

use std::time::{Duration, Instant};
use std::{fmt, io};

/// The kernel frees a dead process's queues, attachments and locked memory in the background, within about this time.
const PREDECESSOR_GONE_WITHIN: Duration = Duration::from_secs(3);

/// AF_XDP is not to be had by this process on this host. Only then may kernel sockets stand in for it.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    Privileges(String),
    #[error("{0}")]
    Kernel(String),
}

impl Unavailable {
    /// The process may not do `what`.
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

/// What cannot work as the host stands. `serve` fails with it, and `doctor` lists it.
#[derive(Debug, thiserror::Error)]
pub struct SetupError {
    /// The name of its check in `doctor`.
    pub check: &'static str,
    pub cause: String,
    /// Shell commands, for root. Empty if none can cure it, in which case the cause says what can.
    pub cure: Vec<String>,
}

impl SetupError {
    pub fn new(check: &'static str, cause: impl Into<String>) -> SetupError {
        SetupError { check, cause: cause.into(), cure: Vec::new() }
    }

    pub fn cured_by(mut self, commands: impl IntoIterator<Item = String>) -> SetupError {
        self.cure.extend(commands);
        self
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cure[..] {
            [] => formatter.write_str(&self.cause),
            cure => write!(formatter, "{}; run `{}`", self.cause, cure.join("; ")),
        }
    }
}

/// Whether somebody else holds the queue or the interface.
pub fn is_taken(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST))
}

/// Repeats `attempt` for as long as a process that has just died could be what is in the way.
pub fn outwait_predecessor<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + PREDECESSOR_GONE_WITHIN;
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
