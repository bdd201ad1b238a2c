//! How datagrams pass between an interface's rings, which its TCP stacks own, and its UDP backends.
//!
//! A pair's datagrams can arrive on any queue, and those that were fragmented on any worker's socket. They all go
//! to the worker that first saw the pair.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::ArrayQueue;
use foldhash::fast::RandomState;
use matip_common::limits::UDP_QUEUED_DATAGRAMS;
use matip_common::mailbox::{Mailbox, Waker};

use super::attachment::NicQueue;
use super::datagram;
use super::datagram::Datagram;
use super::frame::{EthernetHeader, Fault, FlowKey};
use super::frame_queue::FrameQueue;
use super::rings::Rings;
use super::stack::{Stack, StackSettings};
use super::wire_end::Sent;
use matip_wire::datagram::SHARED_BYTES;

const OWNERS: usize = 1 << 16;
const NOBODY: u8 = u8::MAX;

pub struct Arrival {
    pub key: FlowKey,
    /// The way back, if it came through the rings.
    pub link: Option<EthernetHeader>,
    pub bytes: Vec<u8>,
}

/// Why a frame did not reach a UDP backend.
pub enum Rejection {
    Malformed,
    Checksum,
    Full,
}

/// One worker's end. Its stack and its UDP backend each have a copy.
#[derive(Clone)]
pub struct UdpQueue {
    junction: Arc<Junction>,
    number: usize,
}

struct Junction {
    arrivals: Arc<[Mailbox<Arrival>]>,
    departures: Vec<ArrayQueue<Vec<u8>>>,
    spare_buffers: ArrayQueue<Vec<u8>>,
    /// By a hash of the pair. An entry is set once and guards no other memory, so they are relaxed.
    owners: Box<[AtomicU8]>,
    hasher: RandomState,
    mtu: usize,
    trust_unfinished_checksums: bool,
}

impl UdpQueue {
    /// Lays one to each stack. `crews` are those that the stacks were made for.
    pub fn attach(stacks: &mut [Stack<Rings>], crews: &[(Arc<Waker>, Vec<NicQueue>)]) -> Vec<UdpQueue> {
        let &StackSettings { mtu, trust_unfinished_checksums, .. } = stacks[0].settings();
        let bells: Vec<_> = crews.iter().map(|(bell, _)| bell.clone()).collect();
        let junction = Arc::new(Junction {
            arrivals: Mailbox::for_each_waker(UDP_QUEUED_DATAGRAMS, &bells),
            departures: bells.iter().map(|_| ArrayQueue::new(UDP_QUEUED_DATAGRAMS)).collect(),
            spare_buffers: ArrayQueue::new(UDP_QUEUED_DATAGRAMS),
            owners: (0..OWNERS).map(|_| AtomicU8::new(NOBODY)).collect(),
            hasher: RandomState::default(),
            mtu,
            trust_unfinished_checksums,
        });
        let lanes: Vec<_> =
            (0..bells.len()).map(|number| UdpQueue { junction: junction.clone(), number }).collect();
        stacks.iter_mut().zip(&lanes).for_each(|(stack, lane)| stack.carry_datagrams(lane.clone()));
        lanes
    }

    fn owner(&self, key: &FlowKey) -> usize {
        let owner = &self.junction.owners[self.junction.hasher.hash_one(key) as usize % OWNERS];
        let claimed =
            owner.fetch_update(Relaxed, Relaxed, |owner| (owner == NOBODY).then_some(self.number as u8));
        claimed.map_or_else(usize::from, |_| self.number)
    }

    /// Whether the pair is this worker's, which it becomes if it is nobody's yet.
    pub fn claims(&self, key: &FlowKey) -> bool {
        self.owner(key) == self.number
    }

    /// Sends a datagram to the pair's worker. False if that has too many waiting.
    pub fn forward(&self, key: FlowKey, link: Option<EthernetHeader>, payload: &[u8]) -> bool {
        let mut bytes = self.junction.spare_buffers.pop().unwrap_or_default();
        bytes.extend_from_slice(payload);
        self.junction.arrivals[self.owner(&key)].send(Arrival { key, link, bytes }).is_ok()
    }

    pub fn arrivals(&self) -> &Mailbox<Arrival> {
        &self.junction.arrivals[self.number]
    }

    pub fn recycle(&self, mut buffer: Vec<u8>) {
        if buffer.capacity() <= 4 * self.junction.mtu {
            buffer.clear();
            let _ = self.junction.spare_buffers.push(buffer);
        }
    }

    /// Queues a frame for the stack's next flush. False if the datagram has to take the kernel's way, as a long
    /// one on IPv6 does: no router would fragment it, and the kernel knows the path's MTU.
    pub fn send(&self, link: &EthernetHeader, key: &FlowKey, identification: u16, payload: &[u8]) -> bool {
        let longest =
            if key.peer().is_ipv4() { self.junction.mtu - datagram::HEADERS_V4 } else { SHARED_BYTES };
        payload.len() <= longest && {
            let mut frame = self.junction.spare_buffers.pop().unwrap_or_default();
            datagram::write(&mut frame, link, key, identification, payload);
            self.junction.departures[self.number].push(frame).is_ok()
        }
    }

    /// Takes a frame from the rings that is not TCP.
    pub(super) fn receive(&self, frame: &[u8]) -> Result<(), Rejection> {
        let datagram = Datagram::parse(frame).ok_or(Rejection::Malformed)?;
        match datagram.verify() {
            Ok(()) => {}
            Err(Fault::UnfinishedChecksum) if self.junction.trust_unfinished_checksums => {}
            Err(_) => return Err(Rejection::Checksum),
        }
        let link = EthernetHeader::reversed(datagram.ethernet);
        self.forward(datagram.key, Some(link), datagram.payload()).then_some(()).ok_or(Rejection::Full)
    }

    /// Moves queued frames to `port` while it has room.
    pub(super) fn transmit(&self, port: &mut impl FrameQueue, sent: &mut Sent) {
        let departures = &self.junction.departures[self.number];
        while !departures.is_empty()
            && port.has_room()
            && let Some(frame) = departures.pop()
        {
            port.transmit(frame.len(), |room| room.copy_from_slice(&frame));
            sent.frames += 1;
            sent.bytes += frame.len() as u64;
            self.recycle(frame);
        }
    }

    /// Whether frames wait for the rings.
    pub fn has_departures(&self) -> bool {
        !self.junction.departures[self.number].is_empty()
    }
}
