//! Two stacks on a cable that loses and reorders, with readers that pause and rings that fill up.

use std::collections::BTreeMap;
use std::time::Duration;

use matip_common::time::Time;
use matip_net::xdp::stack::Stack;
use matip_net::{Backend, ReadStatus, Signal, StreamId};

use crate::segment::{PEER, SWITCH};
use crate::subject::{Wire, stack};
use crate::talk::MILLISECOND;

const TURN: Duration = Duration::from_millis(2);
const BYTES: usize = 200_000;
/// This is below the keep-alive interval, so that a keep-alive cannot be what ends a stall.
const STALL: Duration = Duration::from_secs(10);

struct End {
    stack: Stack<Wire>,
    wire: Wire,
    stream: Option<StreamId>,
    written: usize,
    received: Vec<u8>,
    paused_until: Time,
    /// Frames on their way here, by arrival.
    cable: BTreeMap<(Time, u64), Vec<u8>>,
}

impl End {
    fn new() -> End {
        let (wire, received, cable) = (Wire::default(), Vec::new(), BTreeMap::new());
        let stack = stack(wire.clone());
        End { stack, wire, stream: None, written: 0, received, paused_until: Time(0), cable }
    }

    /// Returns the frames sent.
    fn turn(&mut self, now: Time, text: &[u8], random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
        while let Some(first) = self.cable.first_entry().filter(|first| first.key().0 <= now) {
            self.wire.frames().incoming.push_back(first.remove());
        }
        self.wire.frames().is_full = random.f64() < 0.05;
        let mut signals = Vec::new();
        self.stack.poll(now, &mut signals);
        if let Some(Signal::Accepted { stream, .. } | Signal::Connected { stream, .. }) = signals.first() {
            self.stream = Some(*stream);
        }
        if let Some(stream) = self.stream {
            if random.f64() < 0.001 {
                self.paused_until = now + random.u32(..2000) * MILLISECOND;
            }
            if now >= self.paused_until {
                assert_eq!(
                    self.stack.read(stream, &mut |bytes| self.received.extend(bytes)),
                    ReadStatus::Drained
                );
            }
            let end = BYTES.min(self.written + random.usize(..4000));
            self.written += self.stack.write(stream, &text[self.written..end]).unwrap();
        }
        self.stack.flush();
        std::mem::take(&mut self.wire.frames().outgoing)
    }
}

fn transfer(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let text: Vec<u8> = (0..BYTES).map(|_| random.u8(1..)).collect();
    let mut ends = [End::new(), End::new()];
    ends[0].stack.dial(Some((*PEER.ip()).into()), SWITCH.into()).unwrap();
    // The next hop comes from another thread, so the clock is stopped until it has arrived.
    while ends[0].wire.frames().outgoing.is_empty() {
        ends[0].stack.poll(Time(0), &mut Vec::new());
        ends[0].stack.flush();
    }
    // For each side: how many bytes it has received, and how long it has been reading since without getting more.
    let (mut now, mut frames, mut progress) = (Time(0), 0, [(0, Duration::ZERO); 2]);
    while ends.iter().any(|end| end.received.len() < BYTES) {
        now = now + TURN;
        for side in 0..2 {
            for frame in ends[side].turn(now, &text, &mut random) {
                let delay = if random.f64() < 0.05 { 7 * MILLISECOND } else { MILLISECOND };
                frames += 1;
                if random.f64() >= 0.05 {
                    ends[1 - side].cable.insert((now + delay, frames), frame);
                }
            }
            let count = ends[side].received.len();
            if count > progress[side].0 || count == BYTES {
                progress[side] = (count, Duration::ZERO);
            } else if now >= ends[side].paused_until {
                progress[side].1 += TURN;
            }
            assert!(progress[side].1 < STALL, "seed {seed} stalls after {count} bytes");
        }
    }
    assert!(ends.iter().all(|end| end.received == text), "seed {seed} changes the bytes");
}

#[test]
fn with_five_percent_lost_and_reordered_nothing_stalls_or_changes() {
    (0..40).for_each(transfer);
}
