//! The accounting of a play: the simulated peers, the verifier of their traffic, and the running totals.

use anyhow::{Context, Result};
use matip_common::time::{Time, Timers};

use super::messages::{PlayLabel, reseed};
use super::peer::{Peer, SessionState};
use super::schedule::{Arrivals, Schedule};
use super::verifier::PlayVerifier;
use crate::bench::figures::{Latencies, MessageCounts};
use crate::bench::generator::{Accounting, ReadySessions, WRITE_BYTES};
use crate::bench::protocol::{Matip, Protocol, ProtocolEvent};
use crate::profile::Profile;

pub struct Player<'a> {
    pub profile: &'a Profile,
    pub schedule: &'a Schedule,
    /// One peer for each session, in the order of the profile's links.
    pub peers: Vec<Peer>,
    pub verifier: PlayVerifier,
    /// The start of the play on the generator's clock.
    pub start: Time,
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
    entries: Vec<usize>,
    timers: Timers,
}

impl<'a> Player<'a> {
    pub fn new(profile: &'a Profile, schedule: &'a Schedule, seed: u64) -> Player<'a> {
        let links = profile.links.iter().enumerate();
        let entries: Vec<_> = links.flat_map(|(entry, link)| (0..link.count).map(move |_| entry)).collect();
        let mut peers = Vec::new();
        for (link, &entry) in entries.iter().enumerate() {
            for _ in 0..profile.links[entry].sessions {
                let arrivals = arrivals(schedule, entry, peers.len(), seed);
                peers.push(Peer::new(peers.len() as u16, entry, link, &profile.links[entry], arrivals));
            }
        }
        Player {
            profile,
            schedule,
            peers,
            verifier: PlayVerifier::new(profile, seed),
            start: Time::NEVER,
            accepted_bytes: 0,
            backlogs: vec![0; profile.links.len()],
            latencies: Default::default(),
            recent: Latencies::default(),
            seed,
            entries,
            timers: Timers::default(),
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
    pub fn backlog(&self, entry: Option<usize>) -> u64 {
        let backlogs = entry.map_or(&self.backlogs[..], |entry| &self.backlogs[entry..=entry]);
        backlogs.iter().map(|&backlog| backlog.max(0) as u64).sum()
    }

    /// Lists every message that the schedule holds for a session, sent or not.
    pub fn offered(&self, session: usize) -> impl Iterator<Item = PlayLabel> + use<'a> {
        let schedule = self.schedule;
        let mut arrivals = arrivals(schedule, self.peers[session].entry, session, self.seed);
        (0..).map_while(move |sequence| {
            let due = Some(arrivals.due).filter(|&due| due != Time::NEVER)?;
            arrivals.advance(schedule);
            Some(PlayLabel { session: session as u16, sequence, due })
        })
    }

    #[inline]
    fn receive(&mut self, copy: &[u8], marked: bool, session: usize, now: Time) -> Result<()> {
        let peer = &mut self.peers[session];
        peer.received(now);
        if let Some((label, draw)) = self.verifier.verify(copy, marked, peer.link)? {
            self.backlogs[peer.entry] -= 1;
            self.latencies[draw.priority.index()].record(label.due, now + peer.one_way, 1);
            self.recent.record(label.due, now + peer.one_way, 1);
        }
        Ok(())
    }

    #[inline]
    fn accept(&mut self, session: usize, now: Time) -> Result<()> {
        let label =
            self.peers[session].accepted(now).context("the switch acknowledged more than was sent")?;
        let draw = self.verifier.traffic.draw(label);
        self.verifier.counts.accepted += 1;
        self.accepted_bytes += draw.bytes as u64;
        self.verifier.traffic.receivers(draw).for_each(|link| self.backlogs[self.entries[link]] += 1);
        Ok(())
    }
}

fn arrivals(schedule: &Schedule, entry: usize, session: usize, seed: u64) -> Arrivals {
    // Inverting the seed keeps the arrival times independent of the messages' contents.
    Arrivals::new(schedule, entry, reseed(!seed, session as u64))
}

impl Accounting for Player<'_> {
    type Protocol = Matip;

    fn counts(&self) -> &MessageCounts {
        &self.verifier.counts
    }

    #[inline]
    fn advance(&mut self, now: Time, ready: &mut ReadySessions) {
        let now = self.time(now);
        while let Some(session) = self.timers.pop_due(now) {
            ready.add(session);
        }
    }

    #[inline]
    fn on_event(&mut self, event: ProtocolEvent<'_>, session: usize, now: Time) -> Result<Option<usize>> {
        let now = self.time(now);
        match event {
            ProtocolEvent::Message(copy) => self.receive(copy, false, session, now)?,
            ProtocolEvent::Marked(copy) => self.receive(copy, true, session, now)?,
            ProtocolEvent::Accepted(count) => (0..count).try_for_each(|_| self.accept(session, now))?,
            ProtocolEvent::Opened => self.peers[session].state = SessionState::Open,
            ProtocolEvent::Nothing => {}
        }
        Ok(None)
    }

    #[inline]
    fn write(&mut self, session: usize, protocol: &mut Matip, out: &mut Vec<u8>, now: Time) {
        let (now, peer) = (self.time(now), &mut self.peers[session]);
        if peer.state != SessionState::Open {
            return;
        }
        let (count, next) = peer.acknowledgements(now);
        protocol.acknowledge(count, out);
        self.timers.wake_by(session, next);
        while out.len() < WRITE_BYTES && protocol.may_send() {
            match peer.next_message(self.schedule, now) {
                Ok((label, repeat)) => protocol.send_marked(self.verifier.issue(label), repeat, out),
                Err(again) => return self.timers.wake_by(session, again),
            }
        }
    }
}
