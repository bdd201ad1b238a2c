//! The BATAP messages of one session that cannot be accepted yet.
//!
//! They are set aside so that the acknowledgements behind them can be read, since those may be what makes room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use matip_common::limits;

use crate::topology::{SharedState, Topology};

pub struct HeldMessages {
    payloads: VecDeque<Vec<u8>>,
    /// Whether a message was left for the sender to repeat. No later one may pass it, so all are left from then on.
    pub(super) overflowed: bool,
    shared: Arc<SharedState>,
}

fn memory_bytes(payload: &[u8]) -> usize {
    payload.len() + size_of::<Vec<u8>>()
}

impl HeldMessages {
    pub fn new(topology: &Topology) -> HeldMessages {
        HeldMessages { payloads: VecDeque::new(), overflowed: false, shared: topology.shared.clone() }
    }

    /// Returns false if the message is left. There is always room for one, so that every session makes progress.
    pub fn push(&mut self, payload: &[u8], max_bytes: usize) -> bool {
        let fits = self.payloads.len() < limits::HELD_MESSAGES
            && self.shared.held_bytes.load(Relaxed) + memory_bytes(payload) <= max_bytes;
        self.overflowed |= !fits && !self.payloads.is_empty();
        if !self.overflowed {
            self.shared.held_bytes.fetch_add(memory_bytes(payload), Relaxed);
            self.payloads.push_back(payload.to_vec());
        }
        !self.overflowed
    }

    pub fn first(&self) -> Option<&[u8]> {
        self.payloads.front().map(Vec::as_slice)
    }

    pub fn remove_first(&mut self) {
        let bytes = self.payloads.pop_front().as_deref().map_or(0, memory_bytes);
        let before = self.shared.held_bytes.fetch_sub(bytes, Relaxed);
        assert!(before >= bytes, "held bytes are released only once");
    }
}

impl Drop for HeldMessages {
    fn drop(&mut self) {
        (0..self.payloads.len()).for_each(|_| self.remove_first());
    }
}
