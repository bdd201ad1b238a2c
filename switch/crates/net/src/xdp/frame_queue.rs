//! What a stack needs of a NIC queue, so that tests and benchmarks can run it on a queue in memory.

use std::os::fd::BorrowedFd;

pub use matip_tcp::Transmit;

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
