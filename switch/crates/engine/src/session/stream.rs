//! The engine's side of one byte stream: what is to be written to it, and when it next needs attention.

use std::net::SocketAddr;
use std::time::Duration;

use matip_common::limits;
use matip_common::time::{Time, Timers};
use matip_wire::matip::Packet;

use super::serials::SerialAllocator;
use crate::metrics::EndCause;
use crate::worker_message::ConnectionId;

/// How many output buffers the streams of one worker share, and how large each may be. A stream keeps any other buffer
/// until it is idle.
const SPARE_BUFFERS: usize = 512;
const SPARE_BUFFER_BYTES: usize = 64 << 10;

/// What the streams of one worker have in common.
#[derive(Default)]
pub struct Scheduler {
    /// The connections that the backend should attend to.
    pub(super) ready: Vec<ConnectionId>,
    pub(super) timers: Timers,
    /// A stream has a buffer only while it has output, so that the few buffers in use stay in the cache.
    spare_buffers: Vec<Vec<u8>>,
    /// The buffer that a payload is translated into.
    pub(super) ascii: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StreamKind {
    #[default]
    Tcp,
    UdpAccepted,
    UdpDialled,
}

pub struct Stream {
    pub(super) id: ConnectionId,
    pub(super) peer: SocketAddr,
    pub(super) kind: StreamKind,
    /// The backend has taken the first `taken` bytes of the buffer.
    buffer: Vec<u8>,
    taken: usize,
    /// How many bytes the backend has taken in all, and how many it has brought.
    pub(super) written: u64,
    pub(super) received: u64,
    /// When the peer last sent anything, or when the stream began to be read again.
    pub(super) heard: Time,
    /// Why no more input will arrive.
    pub(super) ended: Option<EndCause>,
    /// The serials outlast a session, since an acknowledgement of its messages can still arrive in the next one.
    pub(super) serials: Option<Box<SerialAllocator>>,
    /// Whether the stream is in the scheduler's ready list.
    pub(super) is_ready: bool,
}

impl Stream {
    pub fn new(id: ConnectionId, peer: SocketAddr, now: Time) -> Stream {
        let (kind, buffer, taken, written, received, ended, serials, is_ready) = Default::default();
        Stream { id, peer, kind, buffer, taken, written, received, heard: now, ended, serials, is_ready }
    }

    /// The idle time before a status query. UDP has no other way to tell that a peer has gone.
    pub fn status_query_after(&self, config: &matip_config::Link) -> Option<Duration> {
        let probes = self.kind != StreamKind::Tcp && config.udp_probe;
        config.status_query_after.or(probes.then_some(limits::UDP_IDLE))
    }

    /// Whether a session that ends for `cause` is followed by an open of ours, in place of a close.
    pub fn reopens_after(&self, cause: EndCause) -> bool {
        self.kind == StreamKind::UdpAccepted
            && matches!(cause, EndCause::Unacknowledged | EndCause::NoFreeSerial | EndCause::Overrun)
    }

    #[inline(always)]
    pub fn mark_ready(&mut self, scheduler: &mut Scheduler) {
        if !self.is_ready {
            self.is_ready = true;
            scheduler.ready.push(self.id);
        }
    }

    #[inline]
    pub fn wake_by(&self, at: Time, scheduler: &mut Scheduler) {
        scheduler.timers.wake_by(self.id.0, at);
    }

    /// A buffer has grown, so the connection is to look later whether it has gone idle.
    #[inline]
    pub fn check_idle_later(&self, now: Time, scheduler: &mut Scheduler) {
        self.wake_by(now + limits::IDLE_BUFFERS, scheduler);
    }

    pub fn has_spare_capacity(&self) -> bool {
        self.buffer.is_empty() && self.buffer.capacity() > 0
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink_to_fit();
    }

    pub fn send(&mut self, packet: Packet<'_>, scheduler: &mut Scheduler) {
        packet.encode(self.buffer(scheduler));
        self.mark_ready(scheduler);
    }

    /// The buffer that output is appended to.
    #[inline(always)]
    pub fn buffer(&mut self, scheduler: &mut Scheduler) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer = scheduler.spare_buffers.pop().unwrap_or_default();
        }
        &mut self.buffer
    }

    #[inline(always)]
    pub fn buffer_and_serials(&mut self, scheduler: &mut Scheduler) -> (&mut Vec<u8>, &mut SerialAllocator) {
        self.buffer(scheduler);
        (&mut self.buffer, self.serials.get_or_insert_default())
    }

    /// The offset in the stream of the next byte to be appended.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.written + self.unsent() as u64
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.buffer.len() - self.taken
    }

    #[inline]
    pub fn wrote(&mut self, count: usize, now: Time, scheduler: &mut Scheduler) {
        debug_assert!(count <= self.output().len(), "the backend writes only what it was offered");
        self.written += count as u64;
        self.taken += count;
        if self.taken == self.buffer.len() {
            self.discard_output();
            if scheduler.spare_buffers.len() < SPARE_BUFFERS && self.buffer.capacity() <= SPARE_BUFFER_BYTES {
                scheduler.spare_buffers.push(std::mem::take(&mut self.buffer));
            } else {
                std::hint::cold_path();
                self.check_idle_later(now, scheduler);
            }
        } else if self.taken >= self.buffer.len() / 2 {
            self.buffer.drain(..std::mem::take(&mut self.taken));
        }
    }

    #[inline]
    pub fn output(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    #[inline]
    pub fn discard_output(&mut self) {
        self.buffer.clear();
        self.taken = 0;
    }
}
