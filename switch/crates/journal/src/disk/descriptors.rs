//! File descriptors that the journal keeps in reserve, so that it can open its files when connections have taken all
//! the others. The limit is the process's, and so is the reserve.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use tracing::warn;

/// This is several times as many files as the journal's threads have open at once.
const RESERVED: usize = 16;
const RETRY: Duration = Duration::from_millis(10);

static RESERVE: Mutex<Vec<OwnedFd>> = Mutex::new(Vec::new());

/// Fills the reserve as far as it can.
pub fn refill() -> io::Result<()> {
    let mut reserve = RESERVE.lock();
    while reserve.len() < RESERVED {
        reserve.push(eventfd(0, EventfdFlags::CLOEXEC)?);
    }
    Ok(())
}

/// Refills the reserve when it is dropped. Drop it right after the files that may have used a reserved descriptor.
pub struct Refill;

impl Drop for Refill {
    fn drop(&mut self) {
        let _ = refill();
    }
}

pub fn is_exhausted(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Retries `open` for as long as it fails for lack of a descriptor.
pub fn with_reserve<T>(open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    retry_with_reserve(open, is_exhausted)
}

/// Retries `work`, and frees a reserved descriptor each time that its error `lacks` one. Another thread may be quicker
/// to take the descriptor, so the reserve can run out. The retries then go on at intervals.
pub fn retry_with_reserve<T, E>(
    mut work: impl FnMut() -> Result<T, E>,
    lacks: impl Fn(&E) -> bool,
) -> Result<T, E> {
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
