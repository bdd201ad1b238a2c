//! How bytes reach the engine: TCP streams and UDP pairs, from the kernel or from AF_XDP, behind one trait.

pub mod floating;
pub mod interfaces;
pub mod kernel;
pub mod netdev;
pub mod netlink;
pub mod packet;
pub mod udp;
pub mod xdp;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use matip_common::time::Time;

use self::xdp::half_open::AllowedPrefixes;

/// Lets a socket be bound to an address that the host does not have yet.
fn bind_freely(socket: &socket2::Socket, address: SocketAddr) -> io::Result<()> {
    if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }
}

/// Names a stream within its backend, until it is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Accepted {
        stream: StreamId,
        local: SocketAddr,
        peer: SocketAddr,
    },
    /// A dial has succeeded. One that fails is [`Signal::Readable`], and reads as broken.
    Connected {
        stream: StreamId,
        local: SocketAddr,
    },
    /// There is something to read, or the stream has ended. It is not said again until a read has drained it.
    Readable(StreamId),
    /// More has been acknowledged, or can be written.
    Progress(StreamId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    /// Read again.
    More,
    /// Wait for the next signal.
    Drained,
    /// The peer has closed its direction.
    Finished,
    Broken(ErrorKind),
}

/// One worker's TCP streams. No method blocks.
///
/// A turn is `poll`, then reads and writes, then `flush`. Whatever is written to a stream within one turn
/// may share a segment, also with the acknowledgement of what was read.
pub trait Backend: Send {
    /// Adds what has happened to `signals`. Returns whether there was any traffic.
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool;

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId>;

    /// Shows `sink` what has arrived, up to about 64 KiB.
    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus;

    /// Returns how much it took. If that is not all, [`Signal::Progress`] follows.
    fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind>;

    /// How many of the bytes written the peer has acknowledged. The figure may lag unless it must be `fresh`.
    fn acknowledged(&mut self, stream: StreamId, fresh: bool) -> u64;

    /// Gives the stream up. Unless it is to be `reset`, what was written gets a short while to leave.
    fn close(&mut self, stream: StreamId, reset: bool);

    fn flush(&mut self);

    /// Whether its streams are pairs of UDP ports, on which a packet can be lost, doubled or late.
    fn carries_datagrams(&self) -> bool {
        false
    }

    /// Whether this stream has one of the descriptors that are to be left to the rest of the switch.
    fn takes_spare_descriptor(&self, _: StreamId) -> bool {
        false
    }

    /// Tells it the allowed sources anew, if it has a use for them.
    fn set_allowed(&mut self, _: &Arc<AllowedPrefixes>) {}

    /// When it needs a turn even if no descriptor becomes readable. Another thread can bring this forward,
    /// and then rings the worker's bell.
    fn due(&self) -> Time;

    /// What to watch while asleep.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Its counters, by name.
    fn counters(&self) -> BTreeMap<&'static str, u64>;

    /// Whether it holds no stream, not even a closing one.
    fn is_empty(&self) -> bool;
}
