//! Bounded lock-free queues between threads, and the waker of a receiver that has gone to sleep.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// Wakes one thread. That costs a system call only while that thread sleeps.
pub struct Waker {
    asleep: CachePadded<AtomicBool>,
    event: OwnedFd,
}

impl Waker {
    pub fn new() -> io::Result<Arc<Waker>> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Waker { asleep: CachePadded::default(), event }))
    }

    /// Wakes the thread if it sleeps. Call it after publishing the work.
    #[inline]
    pub fn wake(&self) {
        // Pairs with the fence in `arm`: either the sleeper's last check sees the work, or this sees the flag.
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            // It can only fail on a full counter, which wakes the sleeper as well.
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }

    /// Sleeps until it is woken, one of `others` is readable or `timeout` has passed. It does not sleep if `has_work`
    /// is true once the waker is armed. It may also return early for no reason.
    pub fn sleep<'a>(
        &'a self,
        others: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
        has_work: impl FnOnce() -> bool,
    ) {
        self.arm();
        if !has_work() {
            let mut watched = vec![PollFd::new(&self.event, PollFlags::IN)];
            watched.extend(others.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            let timeout = Timespec::try_from(timeout).ok();
            if poll(&mut watched, timeout.as_ref()).is_ok() && !watched[0].revents().is_empty() {
                self.clear();
            }
        }
        self.disarm();
    }

    /// From now on [`Waker::wake`] makes the descriptor readable. The caller must then check for work once more.
    pub fn arm(&self) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.event, &mut [0; 8]);
    }

    pub fn disarm(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }
}

impl AsRawFd for Waker {
    fn as_raw_fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}

/// A bounded queue. Any thread may send, and the waker's thread receives. Items arrive in the order that their sends completed.
pub struct Mailbox<T> {
    queue: ArrayQueue<T>,
    waker: Arc<Waker>,
}

impl<T> Mailbox<T> {
    pub fn new(capacity: usize, waker: Arc<Waker>) -> Mailbox<T> {
        Mailbox { queue: ArrayQueue::new(capacity), waker }
    }

    /// One mailbox for each waker.
    pub fn for_each_waker(capacity: usize, wakers: &[Arc<Waker>]) -> Arc<[Mailbox<T>]> {
        wakers.iter().map(|waker| Mailbox::new(capacity, waker.clone())).collect()
    }

    /// Hands the item back if the mailbox is full.
    #[inline]
    pub fn send(&self, item: T) -> Result<(), T> {
        self.queue.push(item)?;
        self.waker.wake();
        Ok(())
    }

    #[inline]
    pub fn receive(&self) -> Option<T> {
        self.queue.pop()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A lost wake-up would leave one side asleep for the hour.
    #[test]
    fn no_wake_up_is_lost() {
        let wakers = [Waker::new().unwrap(), Waker::new().unwrap()];
        let boxes = Mailbox::for_each_waker(1, &wakers);
        let play = |side: usize| loop {
            let Some(count) = boxes[side].receive() else {
                wakers[side].sleep([], Duration::from_secs(3600), || !boxes[side].is_empty());
                continue;
            };
            boxes[1 - side].send(count + 1).unwrap();
            if count >= 2000 {
                return count;
            }
        };
        boxes[0].send(0).unwrap();
        let counts =
            std::thread::scope(|scope| [0, 1].map(|side| scope.spawn(move || play(side))).map(|t| t.join()));
        assert_eq!(counts.map(Result::unwrap), [2000, 2001]);
    }
}
