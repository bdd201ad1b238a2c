//! The BATAP messages of one session that cannot be taken yet.
//!
//! They are set aside so that the acknowledgements behind them can be read: those may be what makes room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use matip_common::limits;

use super::Topology;

pub struct Held {
    payloads: VecDeque<Vec<u8>>,
    /// Whether a message was left for the sender to repeat. No later one may pass it, so all are left from then on.
    pub overflowed: bool,
    /// What all sessions of all workers hold. It guards no other memory, so it is relaxed.
    bytes: Arc<AtomicUsize>,
}

fn weight(payload: &[u8]) -> usize {
    payload.len() + size_of::<Vec<u8>>()
}

impl Held {
    pub fn new(topology: &Topology) -> Held {
        Held { payloads: VecDeque::new(), overflowed: false, bytes: topology.held_bytes.clone() }
    }

    /// Returns false if the message is left. There is always room for one, so that every session gets on.
    pub fn push(&mut self, payload: &[u8], most_bytes: usize) -> bool {
        let fits = self.payloads.len() < limits::HELD_MESSAGES
            && self.bytes.load(Relaxed) + weight(payload) <= most_bytes;
        self.overflowed |= !fits && !self.payloads.is_empty();
        if !self.overflowed {
            self.bytes.fetch_add(weight(payload), Relaxed);
            self.payloads.push_back(payload.to_vec());
        }
        !self.overflowed
    }

    pub fn first(&self) -> Option<&[u8]> {
        self.payloads.front().map(Vec::as_slice)
    }

    pub fn remove_first(&mut self) {
        self.bytes.fetch_sub(self.payloads.pop_front().as_deref().map_or(0, weight), Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.bytes.fetch_sub(self.payloads.iter().map(|payload| weight(payload)).sum(), Relaxed);
    }
}
