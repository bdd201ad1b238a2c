//! TCP as a value: segments and time go in, and segments and bytes come out.
//!
//! An [`Endpoint`] holds one worker's connections on one interface. It does no I/O, reads no clock and starts no
//! thread. Its caller drives it in turns, and provides the buffers for outgoing frames through [`Transmit`]:
//!
//! 1. Input: [`Endpoint::handle_time`], then [`Endpoint::handle_segment`] for each segment that has arrived, then
//!    [`Endpoint::handle_timeouts`].
//! 2. The application: [`Endpoint::poll_signals`] says which streams to [`Endpoint::read`] and [`Endpoint::write`].
//! 3. Output: [`Endpoint::poll_transmit`] writes the frames, [`Endpoint::poll_next_hop_query`] asks for the Ethernet
//!    headers that are missing, and [`Endpoint::poll_timeout`] says when the next turn is due.
//!
//! A `connection` checks its segments and has two halves. The `receiver` puts bytes in order. The `sender` keeps
//! its segments in `flight`, within the limit that `congestion` sets, and turns to `recovery` when one is lost.

#![forbid(unsafe_code)]

mod buffer;
pub mod checksum;
mod congestion;
mod connection;
mod cookie;
mod deadlines;
mod delayed_ack;
mod endpoint;
mod flight;
mod flow_table;
pub mod frame;
mod handshake;
mod opening;
mod path_mtu;
mod rack;
mod ranges;
mod receiver;
mod recovery;
mod route;
mod rtt;
mod scoreboard;
pub mod segment;
mod sender;
mod sequence;
mod template;
mod turn;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

pub use self::endpoint::{Endpoint, EndpointSettings, Handled, TRANSMIT_RETRY};
pub use self::path_mtu::TooBig;

/// A device's queue for outgoing Ethernet frames. Frames are written in place, so that they are not copied.
pub trait Transmit {
    /// Whether the next `transmit` will succeed.
    fn has_room(&mut self) -> bool;

    /// Queues a frame of `length` bytes for the next `flush`, or returns false if there is no room or the frame is too
    /// long. The buffer holds old bytes, so `fill` must write all of it.
    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    /// Sends the queued frames. Returns true if some still wait, because the device is busy or down.
    fn flush(&mut self) -> bool {
        false
    }

    /// Whether the device fills in the TCP checksums.
    #[inline]
    fn offloads_checksum(&self) -> bool {
        false
    }
}

/// Identifies a stream until it is closed. The number may then be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub usize);

/// Tells the application that something has happened to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A peer has connected to a listener.
    Accepted { stream: StreamId, local: SocketAddr, peer: SocketAddr },
    /// A dial has succeeded. A dial that fails gives [`Signal::Readable`], and the read reports the error.
    Connected { stream: StreamId, local: SocketAddr },
    /// There are bytes to read, or the stream has ended. This is not repeated until a read has drained the stream.
    Readable(StreamId),
    /// The peer has acknowledged more bytes, or there is room to write more.
    Progress(StreamId),
}

/// The state in which a read has left its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    /// There may be more bytes, so read again.
    More,
    /// There are no more bytes until the next [`Signal::Readable`].
    Drained,
    /// The peer has closed its direction.
    Finished,
    Broken(ErrorKind),
}

/// How a connection is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TcpStats {
    /// The segments that have been sent again.
    pub retransmissions: u64,
    /// The smoothed round-trip time, once it has been measured.
    pub round_trip: Option<Duration>,
    /// What may be in flight: the lesser of the congestion window and the peer's window.
    pub send_window: usize,
    /// What the peer may send.
    pub receive_window: usize,
}
