//! What a stack needs of a NIC queue, so that tests and benchmarks can run it on a queue in memory.

use std::os::fd::{AsFd, BorrowedFd};

pub use matip_tcp::Transmit;

use super::rings::Rings;

/// Receives and sends whole Ethernet frames. The default methods suit a queue in memory.
pub trait FrameQueue: Transmit + Send {
    /// Passes up to `budget` frames to `each`, oldest first, and returns how many. `each` may transmit meanwhile.
    fn receive(&mut self, budget: usize, each: impl FnMut(&[u8], &mut Self)) -> usize;

    /// Passes the buffers that the next `receive` will take to `each`, as a hint for prefetching.
    fn peek(&mut self, _budget: usize, _each: impl FnMut(&[u8])) {}

    /// Makes sure that no peer acts on the frames that still wait to be sent.
    fn cancel(&mut self) {}

    /// A descriptor that is readable while received frames wait.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}

impl Transmit for Rings {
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
    fn cancel(&mut self) {
        Rings::cancel(self);
    }
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = vec![
            ("frames_leaked", self.leaked_frames() as u64),
            ("rx_ring_waiting", self.unread().into()),
            ("queues_busy_polled", self.is_busy_polled().into()),
        ];
        if let Ok(drops) = self.drops() {
            counters.extend([
                ("rx_ring_full", drops.rx_ring_full),
                ("rx_dropped", drops.rx_dropped),
                ("fill_ring_empty", drops.fill_ring_empty),
                ("invalid_descriptors", drops.invalid_descriptors),
            ]);
        }
        counters
    }
}
