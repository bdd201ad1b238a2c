//! Peers that keep a switch busy and check what it delivers, across any number of restarts.
//!
//! AA and CX send with BATAP. Each message is for both BA, which uses BATAP, and DL, which does not.

use std::collections::BTreeSet;
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::*;

const WINDOW: usize = 40;
/// How long a calm sender pauses for each message.
const CALM_PAUSE: Duration = Duration::from_millis(2);
pub const SENDERS: [Partner; 2] = [AA, CX];
pub const RECEIVERS: [Partner; 2] = [BA, DL];

pub fn links() -> [String; 4] {
    let window = format!("window = {WINDOW}");
    [AA.batap(&window), CX.batap(&window), BA.batap(&window), DL.plain("")]
}

fn text(sender: usize, number: usize) -> String {
    format!("FROM {sender} NUMBER {number} {}", "X".repeat(number * 37 % 500))
}

#[derive(Default)]
struct Outbox {
    /// Numbers below this have been sent.
    next: usize,
    /// Once this is set, no message with this number or a higher one is sent.
    end: Option<usize>,
    unacknowledged: BTreeSet<usize>,
}

#[derive(Default)]
struct Inbox {
    /// Whether an unmarked copy has arrived, by sender and number.
    unmarked: [Vec<bool>; 2],
    copies: usize,
    marked_copies: usize,
}

#[derive(Default)]
pub struct Load {
    outboxes: [Mutex<Outbox>; 2],
    inboxes: [Mutex<Inbox>; 2],
    /// Whether the senders assume that an unacknowledged message was not accepted, and repeat it unmarked.
    trusting: bool,
    /// Whether the senders pause between messages.
    pub calm: AtomicBool,
}

impl Load {
    /// A load for a switch that only ever stops cleanly.
    pub fn trusting() -> Load {
        Load { trusting: true, ..Load::default() }
    }

    /// Repeats what is unacknowledged, and waits until every message ever sent has reached both receivers.
    pub fn finish(&self, hub: Hub) {
        let totals = self.finish_sending();
        self.run(hub, |hub| {
            self.expect_all(totals, TIMEOUT);
            hub.stop();
        });
        assert_eq!(self.acknowledged(), totals.iter().sum::<usize>());
    }

    /// Lets each sender send one last, new message, whose arrival shows that no duplicate is still to come. Returns how
    /// many messages each has sent by then.
    pub fn finish_sending(&self) -> [usize; 2] {
        self.outboxes.each_ref().map(|outbox| {
            let outbox = &mut *outbox.lock().unwrap();
            *outbox.end.insert(outbox.next + 1)
        })
    }

    /// Waits until all has arrived. The `timeout` is for each step of progress, since a backlog may be long.
    pub fn expect_all(&self, totals: [usize; 2], timeout: Duration) {
        for (sender, sent) in totals.into_iter().enumerate() {
            for receiver in 0..2 {
                let arrived = || self.arrived(receiver, sender);
                while let Some(before) = Some(arrived()).filter(|&count| count < sent) {
                    wait_within(timeout, &format!("more than {before} of {sent} have arrived"), || {
                        arrived() > before
                    });
                }
            }
        }
    }

    fn arrived(&self, receiver: usize, sender: usize) -> usize {
        self.inboxes[receiver].lock().unwrap().unmarked[sender].len()
    }

    pub fn copies(&self, receiver: usize) -> usize {
        self.inboxes[receiver].lock().unwrap().copies
    }

    pub fn acknowledged(&self) -> usize {
        let outboxes = self.outboxes.iter().map(|outbox| outbox.lock().unwrap());
        outboxes.map(|outbox| outbox.next - outbox.unacknowledged.len()).sum()
    }

    pub fn marked_copies(&self) -> usize {
        self.inboxes.iter().map(|inbox| inbox.lock().unwrap().marked_copies).sum()
    }

    /// Keeps the switch busy until `end` has stopped it.
    pub fn run(&self, hub: Hub, end: impl FnOnce(Hub)) {
        let (senders, receivers) =
            (SENDERS.map(|partner| hub.batap(partner)), [hub.batap(BA), hub.plain(DL)]);
        thread::scope(|scope| {
            for index in 0..2 {
                let (sender, receiver) = (&senders[index], &receivers[index]);
                scope.spawn(move || self.send(index, sender));
                scope.spawn(move || self.receive(index, receiver));
            }
            end(hub);
            // A user-space TCP that was killed sends no reset, so hang up here. What has arrived can still be read.
            for peer in senders.iter().chain(&receivers) {
                let _ = peer.stream.shutdown(Shutdown::Both);
            }
        });
    }

    /// Plays a sender for as long as the session lasts.
    pub fn send(&self, sender: usize, peer: &Peer) {
        let mut repeats = self.outboxes[sender].lock().unwrap().unacknowledged.clone();
        let (mut input, mut serials) = (BufReader::new(&peer.stream), (1..=999).cycle());
        let mut in_flight = std::collections::HashMap::new();
        loop {
            let (mut outbox, mut packets) = (self.outboxes[sender].lock().unwrap(), Vec::new());
            let had = in_flight.len();
            while in_flight.len() < WINDOW && (outbox.end != Some(outbox.next) || !repeats.is_empty()) {
                let (repeat, serial) = (repeats.pop_first(), serials.next().unwrap());
                let number = repeat.unwrap_or(outbox.next);
                outbox.next += usize::from(repeat.is_none());
                outbox.unacknowledged.insert(number);
                in_flight.insert(serial, number);
                let copy = if repeat.is_some() && !self.trusting { marked_copy } else { first_copy };
                packets.extend(data(&copy(&message("QK LHRKKBA LHRKKDL", &text(sender, number)), serial)));
            }
            drop(outbox);
            // Acknowledgements may be waiting to be read even if the switch is gone.
            let _ = (&peer.stream).write_all(&packets);
            if self.calm.load(Relaxed) {
                thread::sleep(CALM_PAUSE * (in_flight.len() - had) as u32);
            }
            let Some(payload) = next_payload(&mut input, peer) else { return };
            for serial in acknowledged(&payload).expect("an acknowledgement") {
                let number = in_flight.remove(&serial).expect("a serial in flight");
                self.outboxes[sender].lock().unwrap().unacknowledged.remove(&number);
            }
        }
    }

    /// Plays a receiver for as long as the session lasts. The same receiver may have other sessions meanwhile.
    pub fn receive(&self, receiver: usize, peer: &Peer) {
        let (mut input, code) = (BufReader::new(&peer.stream), RECEIVERS[receiver].code);
        while let Some(payload) = next_payload(&mut input, peer) {
            let (body, trailer) = payload.split_once('\x02').unwrap().1.split_once("\r\n\x03").unwrap();
            let marked = trailer.starts_with('P') || body.starts_with("PDM\r\n");
            let body = body.strip_prefix("PDM\r\n").filter(|_| trailer.is_empty()).unwrap_or(body);
            let word = |offset| body.split(' ').nth(offset).unwrap().parse::<usize>().unwrap();
            let (sender, number) = (word(1), word(3));
            assert_eq!(body, text(sender, number));
            // The thread of an earlier session may not have read all that it got.
            let start = Instant::now();
            while number > self.arrived(receiver, sender) && start.elapsed() < TIMEOUT / 2 {
                thread::sleep(Duration::from_millis(2));
            }
            self.inboxes[receiver].lock().unwrap().enter(code, sender, number, marked);
            if let Some(serial) = trailer.get(1..) {
                let _ = (&peer.stream).write_all(&data(&format!("IMA{serial}")));
            }
        }
    }
}

impl Inbox {
    fn enter(&mut self, code: &str, sender: usize, number: usize, marked: bool) {
        let (seen, from) = (&mut self.unmarked[sender], SENDERS[sender].code);
        assert!(number <= seen.len(), "{code} got {number} of {from}, and {} is lost or late", seen.len());
        seen.resize(seen.len().max(number + 1), false);
        assert!(marked || !seen[number], "{code} got {number} of {from} twice unmarked");
        seen[number] |= !marked;
        self.copies += 1;
        self.marked_copies += usize::from(marked);
    }
}

/// Returns `None` once the session is over, and then hangs up too.
fn next_payload(input: impl std::io::Read, peer: &Peer) -> Option<String> {
    let Some(packet) = read_packet(input).ok().filter(|packet| packet != CLOSE) else {
        let _ = peer.stream.shutdown(Shutdown::Write);
        return None;
    };
    assert!(packet.starts_with(b"\x01\x00"), "expected data, got {packet:02X?}");
    Some(String::from_utf8(packet[4..].to_vec()).expect("text"))
}
