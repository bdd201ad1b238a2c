//! What the stacks of one interface share: mailboxes to hand frames to each other, a thread that looks up next hops,
//! and the bond's active members.
//!
//! A connection's frames can arrive on another worker's queue: the replies to a dial do, and any may after the NIC's
//! hashing is changed. Such a frame goes to the stack that last claimed the flow, and then to each other in turn.

use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::mpsc::{SyncSender, sync_channel};

use crossbeam_queue::ArrayQueue;
use foldhash::fast::RandomState;
use matip_common::mailbox::{Mailbox, Waker};

use super::frame::{EthernetHeader, FlowKey};

const MAILBOX_FRAMES: usize = 4096;
const CLAIMS: usize = 1 << 16;

pub(super) enum HandoffMessage {
    /// `seen` has a bit for each stack that has looked at the frame.
    Frame { bytes: Vec<u8>, seen: u64 },
    /// The answer to [`FlowHandoff::ask_next_hop`].
    NextHop(FlowKey, EthernetHeader),
}

pub struct FlowHandoff {
    /// One for each stack.
    pub(super) mailboxes: Arc<[Mailbox<HandoffMessage>]>,
    spare_buffers: ArrayQueue<Vec<u8>>,
    /// Indexed by a hash of the flow: the stack to try first. A wrong entry only costs a detour, so access is relaxed.
    claims: Box<[AtomicU8]>,
    hasher: RandomState,
    queries: SyncSender<(usize, FlowKey)>,
    /// This guards no other memory, so access is relaxed.
    active_devices: AtomicU32,
}

impl FlowHandoff {
    /// Serves one stack for each waker. `next_hop` runs on a thread of its own, in the caller's network namespace.
    pub fn new(
        wakers: &[Arc<Waker>],
        mut next_hop: impl FnMut(FlowKey) -> Option<EthernetHeader> + Send + 'static,
    ) -> io::Result<Arc<FlowHandoff>> {
        let (queries, asked) = sync_channel(1024);
        let handoff = Arc::new(FlowHandoff {
            mailboxes: Mailbox::for_each_waker(MAILBOX_FRAMES, wakers),
            spare_buffers: ArrayQueue::new(MAILBOX_FRAMES),
            claims: (0..CLAIMS).map(|_| AtomicU8::new(0)).collect(),
            hasher: RandomState::default(),
            queries,
            active_devices: 1.into(),
        });
        let weak = Arc::downgrade(&handoff);
        // The thread ends when the hand-off is dropped, since that closes the channel.
        std::thread::Builder::new().name("next-hop".into()).spawn(move || {
            for (stack, key) in asked {
                if let Some((ethernet, handoff)) = next_hop(key).zip(weak.upgrade()) {
                    let _ = handoff.mailboxes[stack].send(HandoffMessage::NextHop(key, ethernet));
                }
            }
        })?;
        Ok(handoff)
    }

    /// A bit for each bond member that carries traffic. While all members are down, the last value stays.
    #[inline]
    pub(super) fn active_devices(&self) -> u32 {
        self.active_devices.load(Relaxed)
    }

    pub fn set_active_devices(&self, devices: u32) {
        if devices != 0 {
            self.active_devices.store(devices, Relaxed);
        }
    }

    fn claim_of(&self, key: &FlowKey) -> &AtomicU8 {
        &self.claims[self.hasher.hash_one(key) as usize % CLAIMS]
    }

    pub(super) fn claim(&self, key: &FlowKey, stack: usize) {
        let claim = self.claim_of(key);
        if usize::from(claim.load(Relaxed)) != stack {
            claim.store(stack as u8, Relaxed);
        }
    }

    /// Sends the frame to the next stack, or returns false if every stack has `seen` it. If that stack's mailbox is
    /// full, the frame is dropped as it would be at a full ring.
    pub(super) fn hand_over(&self, key: &FlowKey, frame: &[u8], seen: u64) -> bool {
        let claimed = usize::from(self.claim_of(key).load(Relaxed));
        let mut order = std::iter::once(claimed).chain(0..self.mailboxes.len());
        let Some(next) = order.find(|stack| seen & (1 << stack) == 0) else { return false };
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.extend_from_slice(frame);
        let _ = self.mailboxes[next].send(HandoffMessage::Frame { bytes, seen });
        true
    }

    pub(super) fn recycle(&self, mut buffer: Vec<u8>) {
        buffer.clear();
        let _ = self.spare_buffers.push(buffer);
    }

    /// Any answer arrives in the stack's mailbox. A query can be lost, so a flow that needs the answer asks again.
    pub(super) fn ask_next_hop(&self, key: FlowKey, stack: usize) {
        let _ = self.queries.try_send((stack, key));
    }
}
