//! A [`Bell`] that a task can wait for.

use std::io;
use std::sync::Arc;

use matip_common::mailbox::Bell;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Alarm(AsyncFd<Arc<Bell>>);

impl Alarm {
    #[expect(unsafe_code)]
    pub fn new(bell: Arc<Bell>) -> io::Result<Alarm> {
        // SAFETY: a bell owns its descriptor and never replaces it, and the `AsyncFd` keeps the bell alive.
        Ok(Alarm(unsafe { AsyncFd::register_with_interest(bell, Interest::READABLE) }?))
    }

    pub fn bell(&self) -> &Arc<Bell> {
        self.0.get_ref()
    }

    /// Like [`Bell::sleep`]. If the wait is cancelled, the next ring costs a system call for nothing.
    pub async fn wait(&self, has_work: impl FnOnce() -> bool) {
        self.bell().fall_asleep();
        if !has_work()
            && let Ok(mut ready) = self.0.readable().await
        {
            ready.clear_ready();
            self.bell().silence();
        }
        self.bell().wake_up();
    }
}
