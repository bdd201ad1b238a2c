//! File descriptors that the journal keeps in reserve, so that it can open its files when connections have taken all
//! the others. The limit is the process's, and so is the reserve.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use tracing::warn;

/// Several times what the journal's threads have open at once.
pub const RESERVED: usize = 16;
const RETRY: Duration = Duration::from_millis(10);

static RESERVE: LazyLock<Mutex<Vec<OwnedFd>>> = LazyLock::new(Mutex::default);

/// Fills the reserve as far as it can.
pub fn refill() -> io::Result<()> {
    let mut reserve = RESERVE.lock();
    while reserve.len() < RESERVED {
        reserve.push(eventfd(0, EventfdFlags::CLOEXEC)?);
    }
    Ok(())
}

/// Refills the reserve when it is dropped, which is to be right after the files that may have come out of it.
pub struct Refill;

impl Drop for Refill {
    fn drop(&mut self) {
        let _ = refill();
    }
}

pub fn is_exhausted(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Runs `open` until it does not fail for lack of a descriptor.
pub fn with_one<T>(open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    with_enough(open, is_exhausted)
}

/// Gives up one of the reserve each time that `work` `lacks` one. Another thread may be quicker to take it, so the
/// reserve can run out. Then it waits.
pub fn with_enough<T, E>(mut work: impl FnMut() -> Result<T, E>, lacks: impl Fn(&E) -> bool) -> Result<T, E> {
    let mut has_warned = false;
    loop {
        match work() {
            Err(error) if lacks(&error) => {}
            result => return result,
        }
        if RESERVE.lock().pop().is_none() {
            if !std::mem::replace(&mut has_warned, true) {
                warn!("the journal waits for a file descriptor; raise the limit on open files");
            }
            std::thread::sleep(RETRY);
        }
    }
}
