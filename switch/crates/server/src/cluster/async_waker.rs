//! A [`Bell`] that a task can wait for.

use std::io;
use std::sync::Arc;

use matip_common::mailbox::Waker;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct AsyncWaker(AsyncFd<Arc<Waker>>);

impl AsyncWaker {
    #[expect(unsafe_code)]
    pub fn new(bell: Arc<Waker>) -> io::Result<AsyncWaker> {
        // SAFETY: a bell owns its descriptor and never replaces it, and the `AsyncFd` keeps the bell alive.
        Ok(AsyncWaker(unsafe { AsyncFd::register_with_interest(bell, Interest::READABLE) }?))
    }

    pub fn bell(&self) -> &Arc<Waker> {
        self.0.get_ref()
    }

    /// Like [`Bell::sleep`]. If the wait is cancelled, the next ring costs a system call for nothing.
    pub async fn wait(&self, has_work: impl FnOnce() -> bool) {
        self.bell().arm();
        if !has_work()
            && let Ok(mut ready) = self.0.readable().await
        {
            ready.clear_ready();
            self.bell().clear();
        }
        self.bell().disarm();
    }
}
