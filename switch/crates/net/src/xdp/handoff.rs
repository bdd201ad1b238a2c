//! How the stacks of one interface reach each other, and what they are told of the kernel's next hops and bond.
//!
//! A frame can arrive on any queue: the answers to a dial do, and so does a connection's traffic after the
//! NIC's hashing is changed. A stack hands a frame that is not its own to the one that last claimed such
//! frames, and failing that to each other stack in turn.

use std::hash::BuildHasher;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};

use crossbeam_queue::ArrayQueue;
use foldhash::fast::RandomState;
use matip_common::mailbox::{Mailbox, Waker};

use super::frame::{EthernetHeader, FlowKey};

const MAILBOX_FRAMES: usize = 4096;
const CLAIMS: usize = 1 << 16;

pub enum Delivery {
    /// `seen` has a bit for each stack that has looked at the frame.
    Frame {
        bytes: Vec<u8>,
        seen: u64,
    },
    NextHop(FlowKey, EthernetHeader),
}

pub struct FlowHandoff {
    mailboxes: Arc<[Mailbox<Delivery>]>,
    spare_buffers: ArrayQueue<Vec<u8>>,
    /// By a hash of the connection, the stack to try first. A wrong entry costs a detour, so they are relaxed.
    claims: Box<[AtomicU8]>,
    hasher: RandomState,
    questions: SyncSender<(usize, FlowKey)>,
    /// It guards no other memory, so it is relaxed.
    active_devices: AtomicU32,
}

impl FlowHandoff {
    /// One stack for each bell. `next_hop` runs on a thread of its own, in the caller's network namespace.
    pub fn new(
        bells: &[Arc<Waker>],
        next_hop: impl FnMut(FlowKey) -> Option<EthernetHeader> + Send + 'static,
    ) -> io::Result<Arc<FlowHandoff>> {
        let (questions, asked) = sync_channel(1024);
        let exchange = Arc::new(FlowHandoff {
            mailboxes: Mailbox::for_each_waker(MAILBOX_FRAMES, bells),
            spare_buffers: ArrayQueue::new(MAILBOX_FRAMES),
            claims: (0..CLAIMS).map(|_| AtomicU8::new(0)).collect(),
            hasher: RandomState::default(),
            questions,
            active_devices: 1.into(),
        });
        let weak = Arc::downgrade(&exchange);
        std::thread::Builder::new().name("next-hop".into()).spawn(move || answer(&asked, &weak, next_hop))?;
        Ok(exchange)
    }

    /// A bit for each member of a bond that frames are to go by. Never none: while all are down, the last stays.
    #[inline]
    pub fn active_devices(&self) -> u32 {
        self.active_devices.load(Relaxed)
    }

    pub fn set_active_devices(&self, devices: u32) {
        if devices != 0 {
            self.active_devices.store(devices, Relaxed);
        }
    }

    pub fn stacks(&self) -> usize {
        self.mailboxes.len()
    }

    #[inline]
    pub fn mailbox(&self, stack: usize) -> &Mailbox<Delivery> {
        &self.mailboxes[stack]
    }

    fn claim_of(&self, key: &FlowKey) -> &AtomicU8 {
        &self.claims[self.hasher.hash_one(key) as usize % CLAIMS]
    }

    pub fn claim(&self, key: &FlowKey, stack: usize) {
        let claim = self.claim_of(key);
        if usize::from(claim.load(Relaxed)) != stack {
            claim.store(stack as u8, Relaxed);
        }
    }

    /// Returns false if every stack has `seen` the frame. If the next one's mailbox is full, the frame is
    /// lost as it would be at a full ring.
    pub fn hand_over(&self, key: &FlowKey, frame: &[u8], seen: u64) -> bool {
        let claimed = usize::from(self.claim_of(key).load(Relaxed));
        let mut order = std::iter::once(claimed).chain(0..self.stacks());
        let Some(next) = order.find(|stack| seen & (1 << stack) == 0) else { return false };
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.extend_from_slice(frame);
        let _ = self.mailboxes[next].send(Delivery::Frame { bytes, seen });
        true
    }

    pub fn recycle(&self, mut buffer: Vec<u8>) {
        buffer.clear();
        let _ = self.spare_buffers.push(buffer);
    }

    /// The answer comes by mail, if there is one. A flow that needs it asks again.
    pub fn ask_next_hop(&self, key: FlowKey, stack: usize) {
        let _ = self.questions.try_send((stack, key));
    }
}

/// Ends when the exchange is dropped.
fn answer(
    asked: &Receiver<(usize, FlowKey)>,
    exchange: &Weak<FlowHandoff>,
    mut next_hop: impl FnMut(FlowKey) -> Option<EthernetHeader>,
) {
    for (stack, key) in asked {
        if let Some((link, exchange)) = next_hop(key).zip(exchange.upgrade()) {
            let _ = exchange.mailboxes[stack].send(Delivery::NextHop(key, link));
        }
    }
}
