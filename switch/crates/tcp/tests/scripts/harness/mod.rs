//! Plays a script to an endpoint, in the manner of packetdrill. Each line is one step, and `#` begins a comment.
//!
//! | Step | Meaning |
//! |---|---|
//! | `< P. 1:101 ack 1` | The peer sends this segment. [`notation`] lists the fields. |
//! | `<< P. 1:5001 ack 1` | It sends the range in segments of 1,000 bytes, which arrive in one turn. |
//! | `> . 1 ack 101` | The endpoint has sent this segment next. |
//! | `>> 1:5001` | It has sent just this range next, in any number of segments. |
//! | `skip` | Whatever it has sent is passed over. |
//! | `+10ms STEP` | So much time passes first, in which the endpoint sends nothing. |
//! | `+1ms..5ms > …` | The segment comes within these bounds. One figure allows 1% more. |
//! | `open FIELDS` | A handshake of 100 ms, in which the peer's SYN has these fields. The RTO is then 300 ms. |
//! | `dial`, `write 100`, `close`, `abort` | The application calls the endpoint. |
//! | `pause`, `resume` | The application stops reading, or goes on. |
//! | `room 0`, `room 99` | The transmit queue takes so many more frames. |
//! | `icmp 1 1400` | A router reports that the segment at 1 did not fit an MTU of 1,400. |
//! | `read 100`, `acked 100` | The application has read, or been told of the delivery of, so many bytes in all. |
//! | `is open` | What it knows of the stream: `absent`, `dialling`, `open`, `finished`, `closed` or an error. |
//! | `count half_open 1` | A counter, or `connections`, has this value. |
//!
//! A segment that no step expects fails the script. The endpoint gets only the turns that it asks for. Every script is
//! played in each of the [`variant`]s, and every byte sent or read is compared with its stream.

mod application;
mod notation;
mod peer;
mod variant;

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use matip_common::time::Time;
use matip_tcp::EndpointSettings;

use self::application::Application;
use self::notation::{Fields, number, times};
use self::peer::Peer;
use self::variant::{VARIANTS, Variant};
use crate::support::host::{Host, HostConfig};
use crate::support::packet::{ACK, Packet, Route, SYN};
use crate::support::stream::Stream;
use crate::support::{MICROSECOND, MILLISECOND};

const OUR_STREAM: Stream = Stream(0);
const PEERS_STREAM: Stream = Stream(1);
/// An endpoint that asks for more turns than this in one wait is spinning.
const TURNS: usize = 20_000;

/// Plays the text in every variant.
pub fn script(text: &str) {
    Script::variants().for_each(|mut script| script.run(text));
}

pub struct Script {
    pub variant: &'static Variant,
    pub host: Host,
    pub application: Application,
    pub peer: Peer,
    pub now: Time,
    /// What the endpoint has sent and no step has expected yet.
    sent: VecDeque<Packet>,
    start: Time,
    /// The exchange so far, which is printed if the test fails.
    transcript: Vec<String>,
}

impl Script {
    pub fn variants() -> impl Iterator<Item = Script> {
        Script::variants_with(|_| {})
    }

    pub fn variants_with(change: impl Fn(&mut EndpointSettings)) -> impl Iterator<Item = Script> {
        VARIANTS.iter().map(move |variant| {
            let route = Route::to_server(variant.is_ipv6, variant.vlans);
            let mut config = HostConfig::new(route.reversed());
            change(&mut config.settings);
            let start = variant.placement.time(&config);
            let mut script = Script {
                variant,
                host: Host::new(&config),
                application: Application::new(variant.reading),
                peer: Peer::new(route, variant, start),
                now: start,
                sent: VecDeque::new(),
                start,
                transcript: Vec::new(),
            };
            script.turn(&[]);
            script
        })
    }

    pub fn run(&mut self, text: &str) {
        self.steps(text);
        self.assert_silent();
    }

    /// Like `run`, but leaves what the last step has caused for [`Script::take`].
    pub fn steps(&mut self, text: &str) {
        let lines = text.lines().map(|line| line.split('#').next().unwrap().trim());
        lines.filter(|line| !line.is_empty()).for_each(|line| self.step(line));
    }

    /// Plays the steps, and returns what the endpoint sends at the last.
    pub fn answers(&mut self, text: &str) -> Vec<Packet> {
        self.steps(text);
        self.take()
    }

    /// Builds the peer's segment with these fields, for a test that changes it further.
    pub fn packet(&mut self, fields: &str) -> Packet {
        self.peer.packet(&Fields::parse(&Vec::from_iter(fields.split_whitespace())), self.now)
    }

    pub fn take(&mut self) -> Vec<Packet> {
        self.sent.drain(..).collect()
    }

    /// Lets time pass until the endpoint sends something, or for `most`. Returns how much has passed.
    pub fn wait(&mut self, most: Duration) -> Duration {
        let (start, end) = (self.now, self.now + most);
        for _ in 0..TURNS {
            if !self.sent.is_empty() || self.now == end {
                return self.now - start;
            }
            let due = self.host.endpoint.poll_timeout().max(self.now + 10 * MICROSECOND);
            self.now = due.min(end);
            if due <= end {
                self.turn(&[]);
            }
        }
        panic!("the endpoint spins");
    }

    /// Gives the endpoint a turn with these frames, and any further turns that it wants at once.
    pub fn turn(&mut self, frames: &[Vec<u8>]) {
        self.turn_with(frames, |_, _| {});
    }

    pub fn turn_with(&mut self, frames: &[Vec<u8>], call: impl FnOnce(&mut Application, &mut Host)) {
        let mut first = Some((frames, call));
        for _ in 0..3 {
            let (frames, call) = first.take().unzip();
            let Script { host, application, .. } = self;
            let signals =
                host.receive(self.now, frames.unwrap_or_default(), |_, bytes| application.offer(bytes));
            signals.into_iter().for_each(|signal| application.handle(signal, host));
            call.into_iter().for_each(|call| call(application, host));
            application.read_if_ready(host);
            for frame in host.transmit() {
                let packet = Packet::decode(&frame);
                self.peer.learn(&packet);
                self.note(format!("  sent {}", packet.relative(self.peer.our_isn, self.peer.isn)));
                self.peer.check(&packet, &frame);
                self.sent.push_back(packet);
            }
            if self.host.endpoint.poll_timeout() > self.now {
                break;
            }
        }
    }

    fn note(&mut self, line: String) {
        self.transcript.push(format!("{:12.6} {line}", (self.now - self.start).as_secs_f64()));
    }

    fn assert_silent(&self) {
        assert!(self.sent.is_empty(), "the last {} segments were not expected", self.sent.len());
    }

    fn step(&mut self, line: &str) {
        self.note(line.into());
        let mut words: Vec<&str> = line.split_whitespace().collect();
        let delay = words[0].strip_prefix('+').map(times);
        words.drain(..usize::from(delay.is_some()));
        match (delay, words.first()) {
            (Some(bounds), Some(&">" | &">>" | &"skip")) => self.await_segment(bounds),
            (Some(bounds), _) => {
                self.wait(*bounds.start());
                self.assert_silent();
            }
            (None, _) => {}
        }
        match words[..] {
            [] => {}
            [">", ref fields @ ..] => {
                let packet = self.sent.pop_front().expect("nothing was sent");
                self.peer.compare(&packet, &Fields::parse(fields));
            }
            [">>", range] => self.expect_range(&Fields::parse(&[".", range])),
            ["skip"] => self.sent.clear(),
            ["read", count] => assert_eq!(self.application.read, number(count), "bytes read"),
            ["acked", count] => assert_eq!(self.application.acknowledged(&self.host), number(count), "acked"),
            ["is", state] => assert_eq!(self.application.state, state),
            ["count", "connections", count] => assert_eq!(self.host.endpoint.connections(), number(count)),
            ["count", name, count] => assert_eq!(self.host.count(name), number(count), "{name}"),
            _ => {
                self.assert_silent();
                self.act(&words);
            }
        }
    }

    fn act(&mut self, words: &[&str]) {
        match *words {
            ["<", ref fields @ ..] => {
                let frame = self.peer.packet(&Fields::parse(fields), self.now).encode();
                self.turn(&[frame]);
            }
            ["<<", ref fields @ ..] => {
                let parts = Fields::parse(fields).split(1000);
                let frames: Vec<_> = parts.map(|part| self.peer.packet(&part, self.now).encode()).collect();
                self.turn(&frames);
            }
            ["icmp", sequence, mtu] => self.turn(&[self.peer.too_big(number(sequence), number(mtu))]),
            ["open", ref fields @ ..] => self.open(&fields.join(" ")),
            ["room", count] => self.host.queue.room = number(count),
            ["dial"] => self.turn_with(&[], Application::dial),
            ["write", count] => self.turn_with(&[], |it, host| it.write(host, number(count))),
            ["close" | "abort"] => self.turn_with(&[], |it, host| it.close(host, words == ["abort"])),
            ["pause" | "resume"] => self.turn_with(&[], |it, _| it.is_paused = words == ["pause"]),
            _ => panic!("there is no such step"),
        }
    }

    fn open(&mut self, fields: &str) {
        if self.variant.dials {
            self.run(&format!("dial \n > S 0 \n +100ms < S. 0 ack 1 {fields} \n > . 1 ack 1"));
        } else {
            self.run(&format!("< S 0 {fields} \n > S. 0 ack 1 \n +100ms < . 1 ack 1"));
        }
        self.run("is open");
    }

    fn await_segment(&mut self, bounds: RangeInclusive<Duration>) {
        let waited = self.wait(*bounds.end() + MILLISECOND);
        assert!(!self.sent.is_empty(), "nothing was sent");
        assert!(bounds.contains(&waited), "the segment came after {waited:?}");
    }

    fn expect_range(&mut self, range: &Fields) {
        let mut next = range.start;
        while next < range.end {
            let packet = self.sent.pop_front().unwrap_or_else(|| panic!("nothing was sent from {next} on"));
            assert!(packet.has(ACK) && !packet.has(SYN) && !packet.payload.is_empty(), "no data at {next}");
            assert_eq!(self.peer.range(&packet).start, next);
            next = self.peer.range(&packet).end;
        }
        assert_eq!(next, range.end);
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let last = &self.transcript[self.transcript.len().saturating_sub(60)..];
            println!("{:?}\n{}", self.variant, last.join("\n"));
        }
    }
}
