//! What loading the program and binding the rings have in common when they fail.

use std::io;
use std::time::{Duration, Instant};

/// How to mend a refusal for lack of privileges.
pub const PRIVILEGES: &str = "the xdp backend needs root, or the capabilities CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN, \
    CAP_NET_RAW and CAP_IPC_LOCK (a user namespace is not enough); run it with sudo, or use backend = \"kernel\"";

/// The kernel frees a dead process's queues and attachments in the background, within about this time.
const PREDECESSOR_GONE_WITHIN: Duration = Duration::from_secs(3);

/// Whether somebody else holds the queue or the interface.
pub fn is_taken(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST))
}

/// Repeats `attempt` for as long as a process that has just died could be what is in the way.
pub fn outwait_predecessor<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + PREDECESSOR_GONE_WITHIN;
    loop {
        match attempt() {
            Err(error) if is_taken(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}
