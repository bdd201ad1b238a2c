//! The engine's side of one byte stream: what is to be written to it, and what is known of its peer.

use std::net::SocketAddr;

use bytes::{Buf, BytesMut};

use super::context::Context;
use super::serials::Serials;
use super::{Cause, ConnectionId};
use crate::time::Time;
use crate::wire::matip::Packet;

pub struct Stream {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub output: BytesMut,
    /// How many bytes the backend has taken.
    pub written: u64,
    /// When the peer last sent anything.
    pub heard: Time,
    /// Set once no more will arrive.
    pub ended: Option<Cause>,
    /// They outlast a session, since an answer to its messages can still arrive in the next one.
    pub serials: Option<Box<Serials>>,
    /// Whether it is listed in [`Context::ready`].
    pub ready: bool,
}

impl Stream {
    pub fn new(id: ConnectionId, peer: SocketAddr, now: Time) -> Stream {
        Stream { id, peer, output: BytesMut::new(), written: 0, heard: now, ended: None, serials: None, ready: false }
    }

    /// Asks for the backend's attention.
    #[inline]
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
        packet.encode(&mut self.output);
        self.stir(cx);
    }

    /// The offset in the stream of the next byte to be added.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.written + self.output.len() as u64
    }

    #[inline]
    pub fn wrote(&mut self, count: usize) {
        self.written += count as u64;
        if count == self.output.len() {
            // Starting again at the front keeps a busy stream within a few cache lines.
            self.output.clear();
        } else {
            self.output.advance(count);
        }
    }
}
