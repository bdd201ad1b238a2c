//! The engine's side of one byte stream: what is to be written to it, and what is known of its peer.

use std::net::SocketAddr;
use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_config as config;
use matip_wire::matip::Packet;

use super::context::Context;
use super::serials::Serials;
use super::{ConnectionId, EndCause};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    Tcp,
    UdpAccepted,
    UdpDialled,
}

const SPARE_BUFFERS: usize = 512;

pub struct Stream {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub carrier: Carrier,
    /// The backend has taken the first `taken` bytes of this.
    buffer: Vec<u8>,
    taken: usize,
    /// How many bytes the backend has taken.
    pub written: u64,
    /// How many it has brought.
    pub received: u64,
    /// When the peer last sent anything, or could first be heard again.
    pub heard: Time,
    /// Set once no more will arrive.
    pub ended: Option<EndCause>,
    /// They outlast a session, since an answer to its messages can still arrive in the next one.
    pub serials: Option<Box<Serials>>,
    /// Whether it is listed in [`Context::ready`].
    pub ready: bool,
}

impl Stream {
    pub fn new(id: ConnectionId, peer: SocketAddr, now: Time) -> Stream {
        Stream {
            id,
            peer,
            carrier: Carrier::Tcp,
            buffer: Vec::new(),
            taken: 0,
            written: 0,
            received: 0,
            heard: now,
            ended: None,
            serials: None,
            ready: false,
        }
    }

    /// The idle time before a status query. UDP has no other way to tell that a peer has gone.
    pub fn status_query(&self, terms: &config::Link) -> Option<Duration> {
        terms
            .status_query_after
            .or((self.carrier != Carrier::Tcp && terms.udp_probe).then_some(limits::UDP_IDLE))
    }

    /// Whether a session that ends for `cause` is followed by an open of ours, in place of a close.
    pub fn reopens(&self, cause: EndCause) -> bool {
        self.carrier == Carrier::UdpAccepted
            && matches!(cause, EndCause::Unacknowledged | EndCause::NoFreeSerial | EndCause::Overrun)
    }

    /// Asks for the backend's attention.
    #[inline(always)]
    pub fn stir(&mut self, cx: &mut Context) {
        if !self.ready {
            self.ready = true;
            cx.ready.push(self.id);
        }
    }

    #[inline]
    pub fn wake_by(&self, at: Time, cx: &mut Context) {
        cx.connection_timers.wake_by(self.id.0, at);
    }

    pub fn send(&mut self, packet: Packet<'_>, cx: &mut Context) {
        packet.encode(self.buffer(cx));
        self.stir(cx);
    }

    /// Where output is added. A stream has a buffer only while it has output, so the few in use stay in the cache.
    #[inline(always)]
    pub fn buffer(&mut self, cx: &mut Context) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer = cx.spare_buffers.pop().unwrap_or_default();
        }
        &mut self.buffer
    }

    /// The same for a caller that has just asked for the [buffer](Stream::buffer).
    #[inline(always)]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// The offset in the stream of the next byte to be added.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.written + (self.buffer.len() - self.taken) as u64
    }

    #[inline]
    pub fn wrote(&mut self, count: usize, cx: &mut Context) {
        self.written += count as u64;
        self.taken += count;
        if self.taken == self.buffer.len() {
            self.discard_output();
            if cx.spare_buffers.len() < SPARE_BUFFERS {
                cx.spare_buffers.push(std::mem::take(&mut self.buffer));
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
