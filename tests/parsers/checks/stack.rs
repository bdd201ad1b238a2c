//! Any segments at all, fed to a live TCP stack: it delivers bytes in order only, sends sound frames only, and keeps
//! nothing once its streams are closed.
//!
//! The input is a script, since bytes alone would hardly ever have the right checksums and sequence numbers.

use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use matip_common::mailbox::Waker;
use matip_common::time::Time;
use matip_net::xdp::frame::EthernetHeader;
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::segment::Segment;
use matip_net::xdp::stack::{EndpointSettings, Stack, StackSettings};
use matip_net::{Backend, ReadStatus, Reader, Signal, StreamId};

use super::frame::{ACK, Draft, SYN};

const MTU: usize = 1500;
const PEERS: usize = 4;
const STEP_LEN: usize = 12;

// The first byte of a step: the peer in its low bits, and these.
const TAGGED: u8 = 0x08;
const CLOSE: u8 = 0x10;
const RESET: u8 = 0x20;
const RAW: u8 = 0x40;
/// The options are SACK blocks, whose edges the script gives as distances from the ACK number.
const SACK: u8 = 0x80;

/// This is shared, because it starts a thread, which would be too slow for every case.
static HANDOFF: LazyLock<Arc<FlowHandoff>> = LazyLock::new(|| {
    FlowHandoff::new(&[Waker::new().unwrap()], |key| {
        Some(EthernetHeader::new([4; 6], [2; 6], &[], key.peer().ip()))
    })
    .unwrap()
});

/// Frames on their way in, and on their way out.
#[derive(Clone, Default)]
struct Wire(Arc<Mutex<[Vec<Vec<u8>>; 2]>>);

impl Wire {
    fn take(&self, direction: usize) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.lock().unwrap()[direction])
    }
}

impl FrameQueue for Wire {
    fn receive(&mut self, _: usize, mut each: impl FnMut(&[u8], &mut Self)) -> usize {
        let frames = self.take(0);
        frames.iter().for_each(|frame| each(frame, self));
        frames.len()
    }
}

impl Transmit for Wire {
    fn has_room(&mut self) -> bool {
        true
    }

    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        fill(self.0.lock().unwrap()[1].push_mut(vec![0; length]));
        true
    }
}

/// The numbers that the stack's last segment to a peer calls for in an answer.
#[derive(Clone, Copy, Default)]
struct Numbers {
    sequence: u32,
    acknowledgement: u32,
}

struct Stream {
    id: StreamId,
    peer: usize,
    /// What the stack has passed on in this turn.
    received: Vec<u8>,
    last_read: Option<u8>,
    written: u64,
}

#[derive(Default)]
struct Streams(Vec<Stream>);

/// Takes payload of an even length from its frame, and leaves the rest to be buffered.
impl Reader for Streams {
    fn take(&mut self, id: StreamId, bytes: &[u8]) -> bool {
        let stream = self.0.iter_mut().find(|stream| stream.id == id).expect("only an open stream has bytes");
        bytes.len().is_multiple_of(2) && stream.received.write_all(bytes).is_ok()
    }
}

/// A stack that echoes what it reads.
struct Rig {
    stack: Stack<Wire>,
    wire: Wire,
    now: Time,
    numbers: [Numbers; PEERS],
    streams: Streams,
    /// Whether every byte so far has been the low byte of its sequence number, which a raw frame's need not be.
    is_numbered: bool,
}

pub fn seeds() -> Vec<Vec<u8>> {
    let step = |what: u8, flags: u8, skip: u8, length: u8, pause: u8| {
        [what, flags, 0, skip, 0, 0, 0x40, 0, length, pause, 0, 0]
    };
    let talk = |peer: u8, end: [u8; STEP_LEN]| {
        let syn =
            [&step(peer, SYN, 0, 0, 0)[..STEP_LEN - 1], &[3, 2, 4, 1, 0, 1, 3, 3, 2, 1, 1, 4, 2]].concat();
        let data = [
            step(peer, ACK, 0, 0, 0),
            step(peer, ACK, 0, 9, 1),
            step(peer, ACK, 60, 200, 0),
            step(peer, ACK, 0, 20, 40),
        ];
        [&syn[..], data.as_flattened(), &end, &step(peer, ACK | 0x01, 0, 0, 1), &step(peer, ACK, 0, 9, 0)]
            .concat()
    };
    let ends = [
        step(0, ACK | 0x01, 0, 0, 0),
        step(1 | CLOSE, ACK, 0, 0, 0),
        step(2, 0x04, 0, 0, 0),
        step(3 | CLOSE | RESET, ACK, 0, 0, 0),
    ];
    let mut seeds: Vec<_> = (0..).zip(ends).map(|(peer, end)| talk(peer, end)).collect();
    // The peer has 1,000 bytes echoed, and reports the last half of them.
    let hole = [SACK, ACK, 0, 0, 0xFC, 0x18, 0x40, 0, 0, 3, 0, 1, 1, 244, 3, 232];
    seeds.push(
        [&seeds[0][..2 * STEP_LEN + 12], &step(0, ACK, 0, 200, 3), &hole, &step(0, ACK, 0, 9, 9)].concat(),
    );
    assert!(seeds.iter().all(|script| run(script) > 0), "a seed gets as far as data");
    seeds.extend(
        super::frame::seeds()
            .into_iter()
            .map(|frame| [&step(RAW, 0, 0, frame.len() as u8, 0), &frame[..]].concat()),
    );
    seeds
}

pub fn check(script: &[u8]) {
    run(script);
}

/// Returns how many bytes were echoed.
fn run(mut script: &[u8]) -> u64 {
    let (mut rig, mut echoed) = (Rig::new(), 0);
    while let Some((step, rest)) = script.split_first_chunk() {
        script = rest;
        rig.step(*step, &mut script);
        echoed += rig.turn(Duration::from_millis(u64::from(step[9]).pow(2)));
    }
    for _ in 0..20 {
        rig.streams.0.drain(..).for_each(|stream| rig.stack.close(stream.id, false));
        rig.turn(Duration::from_secs(30));
    }
    assert!(rig.stack.is_empty(), "a connection outlives its stream");
    assert_eq!(rig.stack.counters()["buffer_bytes"], 0, "a buffer outlives its connection");
    echoed
}

impl Rig {
    fn new() -> Rig {
        let listeners = ["192.0.2.1:351", "[2001:db8::1]:351"].map(|address| address.parse().unwrap()).into();
        let tcp = EndpointSettings { mtu: MTU, listeners, window_bytes: 4096, ..Default::default() };
        let settings = StackSettings { tcp, batch: 64, ..Default::default() };
        let wire = Wire::default();
        let stack = Stack::new(vec![wire.clone()], settings, HANDOFF.clone(), 0).unwrap();
        Rig {
            stack,
            wire,
            now: Time(1),
            numbers: Default::default(),
            streams: Streams::default(),
            is_numbered: true,
        }
    }

    /// Sends the step's frame. Its options, or all of a raw frame, follow the step in the script.
    fn step(&mut self, step: [u8; STEP_LEN], script: &mut &[u8]) {
        let [what, flags, .., length, _pause, far, option_words] = step;
        let number = |at: usize| i16::from_be_bytes([step[at], step[at + 1]]);
        let peer = usize::from(what) % PEERS;
        if what & CLOSE != 0 {
            let closed = self.streams.0.extract_if(.., |stream| stream.peer == peer);
            closed.for_each(|stream| self.stack.close(stream.id, what & RESET != 0));
        }
        let frame = if what & RAW != 0 {
            self.is_numbered = false;
            script.split_off(..usize::from(length)).unwrap_or_default().to_vec()
        } else {
            let shift =
                |number_at, far: u8| (i32::from(number(number_at)) as u32).wrapping_add(u32::from(far) << 28);
            let sequence = self.numbers[peer].sequence.wrapping_add(shift(2, far >> 4));
            let first = sequence.wrapping_add((flags & SYN != 0).into());
            let payload =
                Vec::from_iter((0..u32::from(length) * 5).map(|offset| first.wrapping_add(offset) as u8));
            let acknowledgement = self.numbers[peer].acknowledgement.wrapping_add(shift(4, far & 0xF));
            let mut options =
                script.split_off(..usize::from(option_words % 11) * 4).unwrap_or_default().to_vec();
            if what & SACK != 0 {
                let distances = options.as_chunks().0.iter().take(8).map(|&bytes| i16::from_be_bytes(bytes));
                let edges = distances
                    .flat_map(|distance| acknowledgement.wrapping_add_signed(distance.into()).to_be_bytes());
                let edges = Vec::from_iter(edges);
                options = [&[1, 1, 5, 2 + edges.len() as u8], &edges[..]].concat();
            }
            let draft = Draft {
                ipv6: peer % 2 == 1,
                tagged: what & TAGGED != 0,
                port: 1024 + peer as u16,
                sequence,
                acknowledgement,
                flags,
                window: number(6) as u16,
                options: &options,
                payload: &payload,
            };
            draft.frame()
        };
        self.wire.0.lock().unwrap()[0].push(frame);
    }

    /// Returns how many bytes it echoed.
    fn turn(&mut self, pause: Duration) -> u64 {
        let (mut signals, mut echoed) = (Vec::new(), 0);
        self.now = self.now + pause;
        self.stack.poll_with(self.now, &mut signals, &mut self.streams);
        for signal in signals {
            if let Signal::Accepted { stream: id, peer, .. } = signal {
                self.streams.0.push(Stream {
                    id,
                    peer: usize::from(peer.port()) % PEERS,
                    received: Vec::new(),
                    last_read: None,
                    written: 0,
                });
            }
        }
        for stream in &mut self.streams.0 {
            let mut bytes = std::mem::take(&mut stream.received);
            while self.stack.read(stream.id, &mut |more| bytes.extend_from_slice(more)) == ReadStatus::More {}
            for &byte in bytes.iter().filter(|_| self.is_numbered) {
                assert!(
                    stream.last_read.replace(byte).is_none_or(|last| last.wrapping_add(1) == byte),
                    "out of order"
                );
            }
            let written = self.stack.write(stream.id, &bytes).unwrap_or(0) as u64;
            (stream.written, echoed) = (stream.written + written, echoed + written);
            assert!(self.stack.acknowledged(stream.id, true) <= stream.written);
        }
        self.stack.flush();
        self.wire.take(1).iter().for_each(|frame| self.hear(frame));
        echoed
    }

    fn hear(&mut self, frame: &[u8]) {
        let segment = Segment::parse(frame).expect("the stack sends segments");
        assert!(segment.verify().is_ok() && frame.len() <= segment.reply_header().as_bytes().len() + MTU);
        if segment.has(ACK) {
            let acknowledgement = segment.sequence().wrapping_add(segment.length());
            self.numbers[usize::from(segment.key.local().port()) % PEERS] =
                Numbers { sequence: segment.ack(), acknowledgement };
        }
    }
}
