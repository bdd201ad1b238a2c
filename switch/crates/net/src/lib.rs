//! The network backends, which carry bytes between partners and a worker. All implement [`Backend`]:
//!
//! - [`kernel`] uses ordinary TCP sockets.
//! - [`xdp`] bypasses the kernel with AF_XDP, and runs TCP in user space (the `matip-tcp` crate).
//! - [`udp`] presents each UDP peer as a stream, over kernel sockets or AF_XDP.
//!
//! The other modules read and change the host's interfaces, addresses and routes.

pub mod floating;
pub mod interfaces;
pub mod kernel;
pub mod netdev;
pub mod netlink;
pub mod packet;
mod sockopt;
pub mod udp;
pub mod xdp;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;

use matip_common::time::Time;
pub use matip_tcp::{ReadStatus, Signal, StreamId, TcpStats};

/// Takes received bytes where they lie, which saves the backend a copy and the application a read.
pub trait Reader {
    /// Says which streams are about to have bytes, so that their state can be loaded into the cache.
    fn prefetch(&mut self, _: &[StreamId]) {}

    /// Takes all of a stream's next bytes, or returns false to have them kept for [`Backend::read`].
    fn take(&mut self, _: StreamId, _: &[u8]) -> bool {
        false
    }
}

/// Takes nothing.
impl Reader for () {}

/// One worker's streams. No method blocks.
///
/// A turn is `poll`, then reads and writes, then `flush`. All writes to a stream in one turn may share a segment,
/// together with the ACK of what was read.
pub trait Backend: Send {
    /// Adds what has happened to `signals`. Returns whether there was any traffic.
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool;

    /// The same, but a backend that has frames of its own offers their payload to `reader` first.
    fn poll_with(&mut self, now: Time, signals: &mut Vec<Signal>, _reader: &mut dyn Reader) -> bool {
        self.poll(now, signals)
    }

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId>;

    /// Passes the received bytes to `sink`, up to about 64 KiB.
    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus;

    /// Returns how many bytes were taken. If that is not all, [`Signal::Progress`] follows when there is room.
    fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind>;

    /// How many of the bytes written the peer has acknowledged. The figure may lag unless it must be `fresh`.
    fn acknowledged(&mut self, stream: StreamId, fresh: bool) -> u64;

    /// How many bytes TCP can have on the wire, counted from the first that is not [acknowledged](Self::acknowledged).
    /// It is asked after each write and each [`Signal::Progress`], but only while much is in flight.
    fn send_window(&mut self, _: StreamId) -> usize {
        0
    }

    /// Returns `None` unless the stream runs over TCP. It is asked for a report, and before the stream is closed.
    fn tcp_stats(&mut self, _: StreamId) -> Option<TcpStats> {
        None
    }

    /// Closes the stream. Without `reset`, the bytes already written get a short time to leave.
    fn close(&mut self, stream: StreamId, reset: bool);

    fn flush(&mut self);

    /// Whether the streams run over UDP, so that a packet can be lost, duplicated or late.
    fn carries_datagrams(&self) -> bool {
        false
    }

    /// Whether this stream uses one of the file descriptors that are reserved for the rest of the switch.
    fn takes_spare_descriptor(&self, _: StreamId) -> bool {
        false
    }

    /// When the backend needs a turn even if no descriptor becomes readable. Another thread can make this earlier, and
    /// then wakes the worker.
    fn due(&self) -> Time;

    /// The descriptors that a sleeping worker has to watch.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    fn counters(&self) -> BTreeMap<&'static str, u64>;

    /// Whether the backend has no streams, not even closing ones.
    fn is_empty(&self) -> bool;
}
