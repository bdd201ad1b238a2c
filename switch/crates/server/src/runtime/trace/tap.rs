//! A worker's end of a trace: copies one link's bytes into room that was set aside, and counts what does not fit.

use std::net::SocketAddr;

use ipnet::IpNet;
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_engine::{Connection, ConnectionId};
use matip_record::LinkId;

pub struct Tap {
    /// Tells it from the taps of other traces.
    pub number: u64,
    link: LinkId,
    /// A connection from these is traced for as long as it has asked for no link, which shows refused opens.
    sources: Vec<IpNet>,
    /// By connection: its peer, and how many bytes have come and gone.
    counts: Vec<Option<(SocketAddr, [u32; 2])>>,
    pub catch: Catch,
}

/// The switch's end of a connection.
pub struct Socket {
    pub local: SocketAddr,
    pub datagrams: bool,
}

/// What a tap has copied. It never grows, so the worker allocates nothing for it.
pub struct Catch {
    pub pieces: Vec<Piece>,
    pub bytes: Vec<u8>,
    pub dropped: u64,
}

/// One read or write, or the end of a direction.
pub struct Piece {
    pub time: Timestamp,
    pub kind: Kind,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The bytes so far in its direction, and in the other. What was dropped counts too, and leaves a gap.
    pub sequence: u32,
    pub acknowledged: u32,
    pub bytes: std::ops::Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Segment,
    Datagram,
    Finish,
    Reset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

impl Default for Catch {
    fn default() -> Catch {
        let (pieces, bytes) = (limits::TRACE_BUFFER_BYTES / 256, limits::TRACE_BUFFER_BYTES);
        Catch { pieces: Vec::with_capacity(pieces), bytes: Vec::with_capacity(bytes), dropped: 0 }
    }
}

impl Catch {
    pub fn clear(&mut self) {
        self.pieces.clear();
        self.bytes.clear();
        self.dropped = 0;
    }
}

impl Tap {
    pub fn new(number: u64, link: LinkId, sources: Vec<IpNet>) -> Tap {
        Tap { number, link, sources, counts: Vec::new(), catch: Catch::default() }
    }

    fn wants(&self, connection: &Connection) -> bool {
        match connection.link() {
            Some(link) => link == self.link,
            None => self.sources.iter().any(|prefix| prefix.contains(&connection.peer().ip())),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn copy(
        &mut self,
        id: ConnectionId,
        connection: &Connection,
        socket: &Socket,
        direction: Direction,
        kind: Kind,
        bytes: &[u8],
    ) {
        let is_end = kind != Kind::Segment && !socket.datagrams;
        if !self.wants(connection) || (bytes.is_empty() && !is_end) {
            return;
        }
        let (local, peer) = (socket.local, connection.peer());
        let kind = if socket.datagrams { Kind::Datagram } else { kind };
        self.counts.resize(self.counts.len().max(id.0 + 1), None);
        self.counts[id.0].take_if(|(known, _)| *known != peer);
        let (_, counts) = self.counts[id.0].get_or_insert((peer, [0; 2]));
        let (own, from, to) = if direction == Direction::In { (0, peer, local) } else { (1, local, peer) };
        let (sequence, acknowledged) = (counts[own], counts[1 - own]);
        counts[own] = sequence.wrapping_add(bytes.len() as u32);

        let Catch { pieces, bytes: room, dropped } = &mut self.catch;
        if pieces.len() == pieces.capacity() || room.capacity() - room.len() < bytes.len() {
            return *dropped += 1;
        }
        let range = room.len()..room.len() + bytes.len();
        room.extend_from_slice(bytes);
        pieces.push(Piece { time: Timestamp::now(), kind, from, to, sequence, acknowledged, bytes: range });
    }
}
