//! Packets in order. Unlike the `xdp` crate's own slabs it has a limit that can change, which is how a budget is kept.

use std::collections::VecDeque;

use xdp::Packet;
use xdp::slab::Slab;

pub struct Batch {
    pub packets: VecDeque<Packet>,
    pub limit: usize,
}

impl Batch {
    pub fn new(limit: usize) -> Self {
        Self { packets: VecDeque::with_capacity(limit), limit }
    }
}

impl Slab for Batch {
    #[inline]
    fn available(&self) -> usize {
        self.limit - self.packets.len()
    }

    #[inline]
    fn len(&self) -> usize {
        self.packets.len()
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    #[inline]
    fn push_front(&mut self, packet: Packet) -> Option<Packet> {
        // Starting over keeps to the same few cache lines, where a deque would wander through its whole buffer.
        if self.packets.is_empty() {
            self.packets.clear();
        }
        self.packets.push_back(packet);
        None
    }

    #[inline]
    fn pop_back(&mut self) -> Option<Packet> {
        self.packets.pop_front()
    }
}
