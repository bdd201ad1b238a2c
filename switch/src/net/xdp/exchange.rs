//! How the stacks of one interface reach each other, and the kernel's idea of the next hop.
//!
//! A frame can arrive on any queue: the answers to a dial do, and so does a connection's traffic after the
//! NIC's hashing is changed. A stack hands a frame that is not its own to the one that last claimed such
//! frames, and failing that to each other stack in turn.

use std::hash::BuildHasher;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};

use crossbeam_queue::ArrayQueue;
use foldhash::fast::RandomState;

use super::frame::{FlowKey, Mac};
use crate::mailbox::{Bell, Mailbox};
use crate::net::netlink;

const MAILBOX_FRAMES: usize = 4096;
const CLAIMS: usize = 1 << 16;

pub enum Delivery {
    /// `seen` has a bit for each stack that has looked at the frame.
    Frame {
        bytes: Vec<u8>,
        seen: u64,
    },
    NextHop(FlowKey, Mac),
}

pub struct Exchange {
    mailboxes: Arc<[Mailbox<Delivery>]>,
    spare_buffers: ArrayQueue<Vec<u8>>,
    /// By a hash of the connection, the stack to try first. A wrong entry costs a detour, so they are relaxed.
    claims: Box<[AtomicU8]>,
    hasher: RandomState,
    questions: SyncSender<(usize, FlowKey)>,
}

impl Exchange {
    /// One stack for each bell. `next_hop` runs on a thread of its own, in the caller's network namespace.
    pub fn new(
        bells: &[Arc<Bell>],
        next_hop: impl Fn(FlowKey) -> Option<Mac> + Send + 'static,
    ) -> io::Result<Arc<Exchange>> {
        let (questions, asked) = sync_channel(1024);
        let exchange = Arc::new(Exchange {
            mailboxes: Mailbox::each(MAILBOX_FRAMES, bells),
            spare_buffers: ArrayQueue::new(MAILBOX_FRAMES),
            claims: (0..CLAIMS).map(|_| AtomicU8::new(0)).collect(),
            hasher: RandomState::default(),
            questions,
        });
        let weak = Arc::downgrade(&exchange);
        std::thread::Builder::new().name("next-hop".into()).spawn(move || answer(&asked, &weak, next_hop))?;
        Ok(exchange)
    }

    /// With the kernel's route and neighbour tables for the device. For an address among `vlans` they are those of
    /// the interface that has the address, since that is where the kernel sends and hears tagged ARP.
    pub fn for_device(
        bells: &[Arc<Bell>],
        device_index: u32,
        vlans: &[(IpAddr, u16)],
    ) -> io::Result<Arc<Exchange>> {
        let tagged: Vec<IpAddr> = vlans.iter().map(|&(address, _)| address).collect();
        Exchange::new(bells, move |key| {
            let (local, mut index) = (key.local().ip(), device_index);
            // It is looked up each time, since a floating address comes and goes.
            if tagged.contains(&local) {
                let holder = netlink::all_addresses().ok()?.into_iter().find(|&(_, own)| own == local);
                index = holder.map_or(index, |(index, _)| index);
            }
            netlink::next_hop(index, local, key.peer().ip()).ok()?
        })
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
    exchange: &Weak<Exchange>,
    next_hop: impl Fn(FlowKey) -> Option<Mac>,
) {
    for (stack, key) in asked {
        if let Some((mac, exchange)) = next_hop(key).zip(exchange.upgrade()) {
            let _ = exchange.mailboxes[stack].send(Delivery::NextHop(key, mac));
        }
    }
}
