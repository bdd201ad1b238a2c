//! What the TCP stack needs of a queue, so that it can also run on one in memory.

use std::os::fd::{AsFd, BorrowedFd};

use super::rings::Rings;

/// Whole Ethernet frames in and out. [`Rings`] documents each method. The defaults suit a queue in memory.
pub trait FrameQueue: Send {
    fn receive(&mut self, budget: usize, each: impl FnMut(&[u8], &mut Self)) -> usize;
    fn has_room(&mut self) -> bool;
    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    fn peek(&mut self, _budget: usize, _each: impl FnMut(&[u8])) {}

    fn flush(&mut self) -> bool {
        false
    }

    fn cancel(&mut self) {}

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn tally(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// Whether it sees to the TCP checksum of what it sends.
    #[inline]
    fn offloads_checksum(&self) -> bool {
        false
    }
}

/// Takes short frames and forgets them, for going through an exchange again that has already taken place.
pub(super) struct Void;

impl FrameQueue for Void {
    fn receive(&mut self, _: usize, _: impl FnMut(&[u8], &mut Self)) -> usize {
        0
    }

    fn has_room(&mut self) -> bool {
        true
    }

    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        fill(&mut [0; 128][..length]);
        true
    }
}

impl FrameQueue for Rings {
    #[inline]
    fn receive(&mut self, budget: usize, each: impl FnMut(&[u8], &mut Self)) -> usize {
        Rings::receive(self, budget, each)
    }

    #[inline]
    fn peek(&mut self, budget: usize, each: impl FnMut(&[u8])) {
        Rings::peek(self, budget, each);
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        Rings::has_room(self)
    }

    #[inline]
    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        Rings::transmit(self, length, fill)
    }

    #[inline]
    fn offloads_checksum(&self) -> bool {
        Rings::offloads_checksum(self)
    }

    fn flush(&mut self) -> bool {
        Rings::flush(self)
    }

    fn cancel(&mut self) {
        Rings::cancel(self);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn tally(&self) -> Vec<(&'static str, u64)> {
        let mut tally = vec![
            ("frames_leaked", self.leaked_frames() as u64),
            ("rx_ring_waiting", self.unread().into()),
            ("queues_busy_polled", self.is_busy_polled().into()),
        ];
        if let Ok(drops) = self.drops() {
            tally.extend([
                ("rx_ring_full", drops.rx_ring_full),
                ("rx_dropped", drops.rx_dropped),
                ("fill_ring_empty", drops.fill_ring_empty),
                ("invalid_descriptors", drops.invalid_descriptors),
            ]);
        }
        tally
    }
}
