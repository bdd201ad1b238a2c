//! Passes datagrams between an interface's stacks, which own the rings, and its UDP backends.
//!
//! A peer's datagrams can arrive on any queue, and fragmented ones on any worker's kernel socket. They are all
//! forwarded to the worker that first saw that peer.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::ArrayQueue;
use foldhash::fast::RandomState;
use matip_common::limits::UDP_QUEUED_DATAGRAMS;
use matip_common::mailbox::{Mailbox, Waker};
use matip_tcp::Transmit;
use matip_wire::datagram::SHARED_BYTES;

use super::attachment::NicQueue;
use super::datagram;
use super::frame::{EthernetHeader, FlowKey};
use super::rings::Rings;
use super::stack::Stack;

const OWNERS: usize = 1 << 16;
const NOBODY: u8 = u8::MAX;

pub(crate) struct ReceivedDatagram {
    pub key: FlowKey,
    /// The Ethernet header for a reply, if the datagram came through the rings.
    pub reply_header: Option<EthernetHeader>,
    pub bytes: Vec<u8>,
}

/// One worker's handle to the queues. The worker's stack and its UDP backend each have a clone.
#[derive(Clone)]
pub struct UdpQueue {
    shared: Arc<SharedQueues>,
    number: usize,
}

struct SharedQueues {
    arrivals: Arc<[Mailbox<ReceivedDatagram>]>,
    departures: Vec<ArrayQueue<Vec<u8>>>,
    spare_buffers: ArrayQueue<Vec<u8>>,
    /// The worker of each flow, by its hash. An entry is set once and guards no other memory, so access is relaxed.
    owners: Box<[AtomicU8]>,
    hasher: RandomState,
    mtu: usize,
}

impl UdpQueue {
    /// Gives each of the `workers`' stacks a queue, and returns the handles for their UDP backends.
    pub fn attach(stacks: &mut [Stack<Rings>], workers: &[(Arc<Waker>, Vec<NicQueue>)]) -> Vec<UdpQueue> {
        let wakers: Vec<_> = workers.iter().map(|(waker, _)| waker.clone()).collect();
        let shared = Arc::new(SharedQueues {
            arrivals: Mailbox::for_each_waker(UDP_QUEUED_DATAGRAMS, &wakers),
            departures: wakers.iter().map(|_| ArrayQueue::new(UDP_QUEUED_DATAGRAMS)).collect(),
            spare_buffers: ArrayQueue::new(UDP_QUEUED_DATAGRAMS),
            owners: (0..OWNERS).map(|_| AtomicU8::new(NOBODY)).collect(),
            hasher: RandomState::default(),
            mtu: stacks[0].mtu(),
        });
        let queues: Vec<_> =
            (0..wakers.len()).map(|number| UdpQueue { shared: shared.clone(), number }).collect();
        stacks.iter_mut().zip(&queues).for_each(|(stack, queue)| stack.set_udp_queue(queue.clone()));
        queues
    }

    fn owner(&self, key: &FlowKey) -> usize {
        let owner = &self.shared.owners[self.shared.hasher.hash_one(key) as usize % OWNERS];
        let claimed =
            owner.fetch_update(Relaxed, Relaxed, |owner| (owner == NOBODY).then_some(self.number as u8));
        claimed.map_or_else(usize::from, |_| self.number)
    }

    /// Whether this worker owns the flow. A flow without an owner becomes this worker's.
    pub(crate) fn claims(&self, key: &FlowKey) -> bool {
        self.owner(key) == self.number
    }

    /// Sends a datagram to the worker that owns its flow. Returns false if that worker has too many waiting.
    pub(crate) fn forward(&self, key: FlowKey, reply_header: Option<EthernetHeader>, payload: &[u8]) -> bool {
        let mut bytes = self.shared.spare_buffers.pop().unwrap_or_default();
        bytes.extend_from_slice(payload);
        self.shared.arrivals[self.owner(&key)].send(ReceivedDatagram { key, reply_header, bytes }).is_ok()
    }

    pub(crate) fn arrivals(&self) -> &Mailbox<ReceivedDatagram> {
        &self.shared.arrivals[self.number]
    }

    pub(crate) fn recycle(&self, mut buffer: Vec<u8>) {
        if buffer.capacity() <= 4 * self.shared.mtu {
            buffer.clear();
            let _ = self.shared.spare_buffers.push(buffer);
        }
    }

    /// Queues a frame for the stack's next flush. Returns false if the datagram has to go through the kernel. A long
    /// IPv6 datagram has to, because no router would fragment it and only the kernel knows the path's MTU.
    pub(crate) fn send(&self, header: &EthernetHeader, key: &FlowKey, id: u16, payload: &[u8]) -> bool {
        let longest =
            if key.peer().is_ipv4() { self.shared.mtu - datagram::HEADERS_V4 } else { SHARED_BYTES };
        payload.len() <= longest && {
            let mut frame = self.shared.spare_buffers.pop().unwrap_or_default();
            datagram::write(&mut frame, header, key, id, payload);
            self.shared.departures[self.number].push(frame).is_ok()
        }
    }

    /// Moves the next queued frame to `out`, if that has room. Returns the frame's length.
    pub(super) fn transmit_one(&self, out: &mut impl Transmit) -> Option<usize> {
        let departures = &self.shared.departures[self.number];
        let frame = (!departures.is_empty() && out.has_room()).then(|| departures.pop())??;
        let length = frame.len();
        out.transmit(length, |buffer| buffer.copy_from_slice(&frame));
        self.recycle(frame);
        Some(length)
    }

    /// Whether frames wait for the rings.
    pub(crate) fn has_departures(&self) -> bool {
        !self.shared.departures[self.number].is_empty()
    }
}
