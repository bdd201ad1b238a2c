//! A [`Waker`] that an async task can wait on.

use std::io;
use std::sync::Arc;

use matip_common::mailbox::Waker;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct AsyncWaker(AsyncFd<Arc<Waker>>);

impl AsyncWaker {
    #[expect(unsafe_code)]
    pub fn new(waker: Arc<Waker>) -> io::Result<AsyncWaker> {
        // SAFETY: a waker owns its descriptor and never replaces it, and the `AsyncFd` keeps the waker alive.
        Ok(AsyncWaker(unsafe { AsyncFd::register_with_interest(waker, Interest::READABLE) }?))
    }

    /// The async form of [`Waker::sleep`]. Cancelling the wait is safe, and only wastes a system call at the next wake.
    pub async fn wait(&self, has_work: impl FnOnce() -> bool) {
        let waker = self.0.get_ref();
        waker.arm();
        if !has_work()
            && let Ok(mut ready) = self.0.readable().await
        {
            ready.clear_ready();
            waker.clear();
        }
        waker.disarm();
    }
}
