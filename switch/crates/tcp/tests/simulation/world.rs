//! The clock, and the loop that moves frames between the hosts. A host gets a turn only when a frame arrives or when it
//! has asked for one, so a forgotten timer shows.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::check::Occurrence;
use super::connection::Connection;
use super::ours::Ours;
use super::path::{Fate, Path};
use super::scenario::Scenario;
use super::smol::Smoltcp;
use super::stack::{FIRST_PORT, Frames, Stack};
use super::{CLIENT, SERVER};
use crate::support::packet::{Packet, Route};
use crate::support::{MICROSECOND, SECOND};

/// The least time from one turn of a host to its next.
const TURN: Duration = Duration::from_micros(10);
/// After the last close, this is enough for the closing handshake and TIME-WAIT.
const AFTERMATH: Duration = Duration::from_secs(125);
/// No scenario needs nearly so many turns or so much time, even if smoltcp takes a minute for each retransmission.
const MOST_TURNS: u64 = 300_000;
const LONGEST_RUN: Duration = Duration::from_hours(24);

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub frames: u64,
    pub occurrences: Vec<Occurrence>,
}

struct InFlight {
    connection: usize,
    frame: Vec<u8>,
    /// `None` for an ICMP report or a damaged frame.
    packet: Option<Packet>,
}

pub struct World<'a> {
    pub connections: Vec<Connection>,
    scenario: &'a Scenario,
    tracing: bool,
    random: Rng,
    now: Duration,
    stacks: [Box<dyn Stack>; 2],
    paths: [Path; 2],
    /// The frames on their way to each side, by arrival and number.
    in_flight: [BTreeMap<(Duration, u64), InFlight>; 2],
    /// When each side may have its next turn.
    ready: [Duration; 2],
    frames: u64,
    turns: u64,
}

impl World<'_> {
    pub fn new(scenario: &Scenario, tracing: bool) -> World<'_> {
        let (mut random, count) = (Rng::with_seed(!scenario.seed), scenario.connections.len());
        let to_server = Route::to_server(scenario.is_ipv6, scenario.vlans);
        let stack = |(side, route): (usize, Route)| -> Box<dyn Stack> {
            let plan = &scenario.hosts[side];
            match scenario.smoltcp == Some(side) {
                true => Box::new(Smoltcp::new(plan, route, count, side == SERVER, &mut random)),
                false => Box::new(Ours::new(scenario, plan, route, random.u128(..))),
            }
        };
        World {
            connections: (0..count).map(|index| Connection::new(scenario, index)).collect(),
            scenario,
            tracing,
            stacks: [(CLIENT, to_server.clone()), (SERVER, to_server.reversed())].map(stack),
            random,
            now: Duration::ZERO,
            paths: scenario.paths.clone().map(Path::new),
            in_flight: Default::default(),
            ready: Default::default(),
            frames: 0,
            turns: 0,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.now
    }

    /// Runs until every connection has ended and the stacks have had time to forget it.
    pub fn run(&mut self) -> Outcome {
        let end = loop {
            if let Some(ends) = self.connections.iter().map(Connection::ended).collect::<Option<Vec<_>>>() {
                break ends.into_iter().max().unwrap();
            }
            check!(Stall, self.now < LONGEST_RUN, "the run does not end");
            self.run_until(self.now + 10 * SECOND);
        };
        self.run_until(end + AFTERMATH);
        let mut occurrences: Vec<_> = self.connections.iter().flat_map(Connection::finish).collect();
        occurrences.extend(self.stacks.iter_mut().flat_map(|stack| stack.finish()));
        Outcome { frames: self.frames, occurrences }
    }

    pub fn run_until(&mut self, end: Duration) {
        loop {
            let turns = [CLIENT, SERVER].map(|side| self.next_turn(side));
            let reviews = self.connections.iter().filter_map(Connection::due);
            let next = turns.into_iter().flatten().chain(reviews).min().filter(|&next| next <= end);
            self.now = next.unwrap_or(end).max(self.now);
            if next.is_none() {
                return;
            }
            let side = turns.iter().position(|&turn| turn == next);
            side.into_iter().for_each(|side| self.turn(side));
            self.connections.iter_mut().for_each(|connection| connection.review(self.now, &mut self.stacks));
            if let Some(side) = side {
                self.stacks[side].check_memory(self.connections.iter().all(|it| it.is_idle(side)));
            }
        }
    }

    fn next_turn(&mut self, side: usize) -> Option<Duration> {
        let arrival = self.in_flight[side].keys().next().map(|key| key.0 + self.scenario.hosts[side].latency);
        let applications = self.connections.iter().filter_map(|it| it.applications[side].due());
        let due = applications.chain(arrival).chain(self.stacks[side].due()).min()?;
        Some(due.max(self.ready[side]).max(self.now))
    }

    fn turn(&mut self, side: usize) {
        self.turns += 1;
        check!(Stall, self.turns < MOST_TURNS, "a host spins");
        self.ready[side] = self.now + TURN;
        let frames = self.arrivals(side);
        let World { connections, random, now, .. } = self;
        let (stack, now) = (&mut *self.stacks[side], *now);
        let is_full = random.f64() < self.scenario.hosts[side].queue_full;
        let room = if is_full { random.usize(..3) } else { usize::MAX };
        let before = Vec::from_iter(
            connections.iter().filter(|_| self.tracing).map(|it| it.applications[side].status),
        );

        let mut offer =
            |index: usize, bytes: &[u8]| connections[index].applications[side].offer(now, bytes, random);
        for (index, event) in stack.receive(now, frames, room, &mut offer) {
            connections[index].applications[side].handle(event, stack);
        }
        connections.iter_mut().for_each(|connection| connection.applications[side].act(now, stack, random));
        let sent = stack.transmit();

        if sent.len() == room {
            connections.iter_mut().for_each(|connection| connection.note_fault(now));
        }
        for (index, before) in before.into_iter().enumerate() {
            let status = self.connections[index].applications[side].status;
            if status != before {
                self.trace(side, index, || format!("{status:?}"));
            }
        }
        sent.into_iter().for_each(|frame| self.send(side, frame));
    }

    fn arrivals(&mut self, side: usize) -> Frames {
        let mut frames = Vec::new();
        while let Some(first) = self.in_flight[side].first_entry().filter(|first| first.key().0 <= self.now) {
            let InFlight { connection, frame, packet } = first.remove();
            if let Some(packet) = packet {
                self.connections[connection].arrived(self.now, 1 - side, &packet);
                self.trace(side, connection, || format!("< {}", self.show(1 - side, connection, &packet)));
            }
            frames.push((connection, frame));
        }
        frames
    }

    fn send(&mut self, side: usize, frame: Vec<u8>) {
        let packet = Packet::decode(&frame);
        let client = if side == CLIENT { packet.route.source } else { packet.route.destination };
        let connection = usize::from(client.port() - FIRST_PORT);
        self.trace(side, connection, || format!("> {}", self.show(side, connection, &packet)));
        self.connections[connection].observer.sent(side, &packet, self.scenario.smoltcp != Some(side));
        match self.scenario.middlebox.rewrite(&packet, &mut self.random) {
            Some(packets) => packets.into_iter().for_each(|it| self.carry(side, connection, it.encode(), it)),
            None => self.carry(side, connection, frame, packet),
        }
    }

    fn carry(&mut self, side: usize, connection: usize, mut frame: Vec<u8>, packet: Packet) {
        let length = frame.len() - packet.route.ethernet_bytes();
        let fate = self.paths[side].carry(self.now, length, &mut self.random);
        if !matches!(fate, Fate::Arrives(_) | Fate::ArrivesTwice(..)) {
            self.connections[connection].note_fault(self.now);
            self.trace(side, connection, || format!("  {fate:?}"));
        }
        let mut deliver = |to: usize, time, frame, packet| {
            self.frames += 1;
            self.in_flight[to].insert((time, self.frames), InFlight { connection, frame, packet });
        };
        match fate {
            Fate::Arrives(time) => deliver(1 - side, time, frame, Some(packet)),
            Fate::ArrivesTwice(first, second) => {
                deliver(1 - side, first, frame.clone(), Some(packet.clone()));
                deliver(1 - side, second, frame, Some(packet));
            }
            Fate::ArrivesDamaged(time) => {
                let tcp = packet.route.ethernet_bytes() + packet.route.header_bytes() - 20;
                let at = self.random.usize(tcp..frame.len());
                frame[at] ^= 1 << self.random.u8(..8);
                deliver(1 - side, time, frame, None);
            }
            Fate::TooBig(mtu) => {
                deliver(
                    side,
                    self.now + self.paths[side].config.delay + MICROSECOND,
                    packet.too_big(mtu),
                    None,
                );
            }
            Fate::Lost => {}
        }
    }

    fn show(&self, sender: usize, connection: usize, packet: &Packet) -> String {
        let observer = &self.connections[connection].observer;
        packet.relative(observer.isn(sender), observer.isn(1 - sender)).to_string()
    }

    fn trace(&self, side: usize, connection: usize, line: impl FnOnce() -> String) {
        if self.tracing {
            println!(
                "{:11.6} {} {connection} {}",
                self.now.as_secs_f64(),
                ["client", "server"][side],
                line()
            );
        }
    }
}
