//! A worker's part in a trace: it copies one link's bytes into a preallocated buffer, and counts what does not fit.

use std::net::SocketAddr;

use ipnet::IpNet;
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_engine::{Connection, ConnectionId, Engine};
use matip_record::LinkId;

pub struct Tap {
    /// Identifies the trace that the tap belongs to.
    pub number: u64,
    link: LinkId,
    /// A connection from these sources is traced until it belongs to a link, so that refused opens show up.
    sources: Vec<IpNet>,
    /// For each connection, its peer and how many bytes it has received and sent.
    counts: Vec<Option<(SocketAddr, [u32; 2])>>,
    pub buffer: TapBuffer,
}

/// What a tap has to know about a connection, beyond what the engine knows.
pub struct TracedConnection {
    pub id: ConnectionId,
    pub local: SocketAddr,
    pub datagrams: bool,
}

/// What a tap has copied. The buffer never grows, so the worker allocates nothing for it.
pub struct TapBuffer {
    pub chunks: Vec<Chunk>,
    pub bytes: Vec<u8>,
    pub dropped: u64,
}

/// One read or write, or the end of a direction.
pub struct Chunk {
    pub time: Timestamp,
    pub kind: PacketKind,
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The bytes so far in this direction, and in the other. Dropped bytes count too, and so show as a gap.
    pub sequence: u32,
    pub acknowledged: u32,
    pub bytes: std::ops::Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PacketKind {
    Segment,
    Datagram,
    Finish,
    Reset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceDirection {
    In,
    Out,
}

impl Default for TapBuffer {
    fn default() -> TapBuffer {
        let (chunks, bytes) = (limits::TRACE_BUFFER_BYTES / 256, limits::TRACE_BUFFER_BYTES);
        TapBuffer { chunks: Vec::with_capacity(chunks), bytes: Vec::with_capacity(bytes), dropped: 0 }
    }
}

impl TapBuffer {
    pub fn iter(&self) -> impl Iterator<Item = (&Chunk, &[u8])> {
        self.chunks.iter().map(|chunk| (chunk, &self.bytes[chunk.bytes.clone()]))
    }

    pub fn clear(&mut self) {
        self.chunks.clear();
        self.bytes.clear();
        self.dropped = 0;
    }
}

impl Tap {
    pub fn new(number: u64, link: LinkId, sources: Vec<IpNet>) -> Tap {
        Tap { number, link, sources, counts: Vec::new(), buffer: TapBuffer::default() }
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
        engine: &Engine,
        traced: &TracedConnection,
        direction: TraceDirection,
        kind: PacketKind,
        bytes: &[u8],
    ) {
        let &TracedConnection { id, local, datagrams } = traced;
        let connection = engine.connection(id);
        let is_end = kind != PacketKind::Segment && !datagrams;
        if !self.wants(connection) || (bytes.is_empty() && !is_end) {
            return;
        }
        let (peer, kind) = (connection.peer(), if datagrams { PacketKind::Datagram } else { kind });
        self.counts.resize(self.counts.len().max(id.0 + 1), None);
        self.counts[id.0].take_if(|(known, _)| *known != peer);
        let (_, counts) = self.counts[id.0].get_or_insert((peer, [0; 2]));
        let (own, from, to) =
            if direction == TraceDirection::In { (0, peer, local) } else { (1, local, peer) };
        let (sequence, acknowledged) = (counts[own], counts[1 - own]);
        counts[own] = sequence.wrapping_add(bytes.len() as u32);

        let TapBuffer { chunks, bytes: room, dropped } = &mut self.buffer;
        if chunks.len() == chunks.capacity() || room.capacity() - room.len() < bytes.len() {
            return *dropped += 1;
        }
        let range = room.len()..room.len() + bytes.len();
        room.extend_from_slice(bytes);
        chunks.push(Chunk { time: Timestamp::now(), kind, from, to, sequence, acknowledged, bytes: range });
    }
}
