//! The accounting of a play: the simulated peers, the verifier of their traffic, and the running totals.

use anyhow::{Context, Result};
use matip_common::time::{Time, Timers};

use super::audit::Audit;
use super::peer::{Peer, State};
use super::score::{Arrivals, Score};
use super::traffic::{Label, reseed};
use crate::bench::driver::Balance;
use crate::bench::figures::Latencies;
use crate::bench::generator::{Awake, Books, WRITE_BYTES};
use crate::bench::protocol::{Heard, Matip, Protocol};
use crate::profile::Profile;

pub struct Player<'a> {
    pub score: &'a Score,
    /// One peer for each session, in the order of the profile's links.
    pub peers: Vec<Peer>,
    pub audit: Audit,
    /// The start of the play on the generator's clock.
    pub start: Time,
    pub accepted: u64,
    pub accepted_bytes: u64,
    /// The copies accepted less those delivered, for each entry in the profile's links. The difference can be negative,
    /// since a copy can overtake the acknowledgement of its message.
    backlogs: Vec<i64>,
    /// The latencies of each priority.
    pub latencies: [Latencies; 4],
    /// The latencies since the last sample.
    pub recent: Latencies,
    seed: u64,
    /// For each link, the index of its entry in the profile.
    places: Vec<usize>,
    timers: Timers,
    opened: usize,
    awake: Awake,
}

impl<'a> Player<'a> {
    pub fn new(profile: &Profile, score: &'a Score, seed: u64) -> Player<'a> {
        let links = profile.links.iter().enumerate();
        let places: Vec<_> = links.flat_map(|(place, link)| (0..link.count).map(move |_| place)).collect();
        let mut peers = Vec::new();
        for (link, &place) in places.iter().enumerate() {
            for _ in 0..profile.links[place].sessions {
                let arrivals = arrivals(score, place, peers.len(), seed);
                peers.push(Peer::new(peers.len() as u16, (place, link), &profile.links[place], arrivals));
            }
        }
        Player {
            score,
            awake: Awake::new(peers.len()),
            peers,
            audit: Audit::new(profile, seed),
            start: Time::NEVER,
            accepted: 0,
            accepted_bytes: 0,
            backlogs: vec![0; profile.links.len()],
            latencies: Default::default(),
            recent: Latencies::default(),
            seed,
            places,
            timers: Timers::default(),
            opened: 0,
        }
    }

    /// Converts the generator's time to the play's, which stays at zero until the start.
    #[inline]
    pub fn time(&self, now: Time) -> Time {
        Time(now.0.saturating_sub(self.start.0))
    }

    pub fn protocol(&self, session: usize) -> Box<Matip> {
        let peer = &self.peers[session];
        Box::new(Matip::new(peer.link as u32, Some(peer.window as u32)))
    }

    /// Counts the copies that wait in the switch for the links of one entry, or for all links.
    pub fn backlog(&self, place: Option<usize>) -> u64 {
        let backlogs = place.map_or(&self.backlogs[..], |place| &self.backlogs[place..=place]);
        backlogs.iter().map(|&backlog| backlog.max(0) as u64).sum()
    }

    pub fn balance(&self) -> Balance {
        let totals = self.audit.totals;
        let outstanding = totals.copies_sent - totals.delivered;
        Balance { sent: totals.sent, outstanding, unacknowledged: totals.sent - self.accepted }
    }

    /// Lists every message that the schedule holds for a session, sent or not.
    pub fn offered(&self, session: usize) -> impl Iterator<Item = Label> + use<'a> {
        let score = self.score;
        let mut arrivals = arrivals(score, self.peers[session].place, session, self.seed);
        (0..).map_while(move |sequence| {
            let due = Some(arrivals.due).filter(|&due| due != Time::NEVER)?;
            arrivals.advance(score);
            Some(Label { session: session as u16, sequence, due })
        })
    }

    #[inline]
    fn receive(&mut self, copy: &[u8], marked: bool, session: usize, now: Time) -> Result<()> {
        let peer = &mut self.peers[session];
        peer.received(now);
        if let Some((label, draw)) = self.audit.verify(copy, marked, peer.link)? {
            self.backlogs[peer.place] -= 1;
            self.latencies[draw.priority.index()].record(label.due, now + peer.one_way, 1);
            self.recent.record(label.due, now + peer.one_way, 1);
        }
        Ok(())
    }

    #[inline]
    fn accept(&mut self, session: usize, now: Time) -> Result<()> {
        let label =
            self.peers[session].accepted(now).context("the switch acknowledged more than was sent")?;
        let draw = self.audit.traffic.draw(label);
        self.accepted += 1;
        self.accepted_bytes += draw.bytes as u64;
        self.audit.traffic.receivers(draw).for_each(|link| self.backlogs[self.places[link]] += 1);
        Ok(())
    }
}

fn arrivals(score: &Score, place: usize, session: usize, seed: u64) -> Arrivals {
    // Inverting the seed keeps the arrival times independent of the messages' contents.
    Arrivals::new(score, place, reseed(!seed, session as u64))
}

impl Books for Player<'_> {
    type Protocol = Matip;

    #[inline]
    fn awake(&mut self) -> &mut Awake {
        &mut self.awake
    }

    fn opened(&self) -> usize {
        self.opened
    }

    fn delivered(&self) -> u64 {
        self.audit.totals.delivered
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        let now = self.time(now);
        while let Some(session) = self.timers.pop_due(now) {
            self.awake.add(session);
        }
    }

    #[inline]
    fn note(&mut self, heard: Heard<'_>, session: usize, now: Time) -> Result<()> {
        let now = self.time(now);
        match heard {
            Heard::Message(copy) => self.receive(copy, false, session, now)?,
            Heard::Marked(copy) => self.receive(copy, true, session, now)?,
            Heard::Accepted(count) => (0..count).try_for_each(|_| self.accept(session, now))?,
            Heard::Opened => {
                self.peers[session].state = State::Open;
                self.opened += 1;
            }
            Heard::Nothing => {}
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, session: usize, protocol: &mut Matip, out: &mut Vec<u8>, now: Time) {
        let (now, peer) = (self.time(now), &mut self.peers[session]);
        if peer.state != State::Open {
            return;
        }
        let (count, next) = peer.acknowledgements(now);
        protocol.acknowledge(count, out);
        self.timers.wake_by(session, next);
        while out.len() < WRITE_BYTES && protocol.may_send() {
            match peer.next_message(self.score, now) {
                Ok((label, repeat)) => protocol.send_marked(self.audit.issue(label), repeat, out),
                Err(again) => return self.timers.wake_by(session, again),
            }
        }
    }
}
