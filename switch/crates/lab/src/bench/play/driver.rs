//! Drives a play: cuts and restores links as the schedule says, and decides when the play is over.

use std::time::Duration;

use anyhow::Result;
use matip_common::time::Time;

use super::peer::{Peer, SessionState};
use super::player::Player;
use super::recorder::Recorder;
use crate::bench::generator::{Endpoints, Generator, OPENING};
use crate::bench::generator_thread::GeneratorThread;

/// How often the schedule is checked, which is the resolution of events and drain times.
const TICK: Duration = Duration::from_millis(1);
/// The least time allowed for draining after the schedule's end, so that a very short play can finish too.
const MIN_DRAIN_TIME: Duration = Duration::from_secs(2);

pub struct PlayDriver<'a> {
    endpoints: &'a Endpoints,
    /// How many of the schedule's intervals have begun.
    begun: usize,
    /// Whether a session may be down that ought to be up.
    dialling: bool,
}

impl<'a> PlayDriver<'a> {
    pub fn new(endpoints: &'a Endpoints) -> Self {
        PlayDriver { endpoints, begun: 0, dialling: false }
    }

    /// Plays the schedule, and allows as long again for backlogs to drain. Whatever is left then is fetched with no
    /// simulated delays, so that every message is verified even if the links would need days.
    pub fn play(
        &mut self,
        thread: &mut GeneratorThread<'_, Player<'_>>,
        recorder: &mut Recorder,
    ) -> Result<()> {
        let start = thread.open(self.endpoints)?.start;
        thread.generator.accounting.start = start;
        recorder.start(&thread.watch);
        let end = thread.generator.accounting.schedule.end;
        let (cut_off, mut next_tick) = (end + (end - Time(0)).max(MIN_DRAIN_TIME), Time(0));
        loop {
            let now = thread.generator.accounting.time(thread.watch.now);
            if now >= next_tick {
                next_tick = now + TICK;
                self.apply_schedule(&mut thread.generator, now)?;
                let player = &mut thread.generator.accounting;
                recorder.observe(player, &thread.watch, now);
                if now >= cut_off || (now >= end && is_settled(player)) {
                    recorder.stop(player, &thread.watch, now);
                    break;
                }
            }
            thread.turn()?;
        }
        thread.generator.accounting.peers.iter_mut().for_each(Peer::remove_delays);
        thread.generator.ready.add_all();
        thread.drain(|generator| self.redial(generator))
    }

    fn apply_schedule(&mut self, generator: &mut Generator<Player<'_>>, now: Time) -> Result<()> {
        let schedule = generator.accounting.schedule;
        while let Some(interval) = schedule.intervals.get(self.begun).filter(|interval| interval.start <= now)
        {
            (self.begun, self.dialling) = (self.begun + 1, true);
            for session in 0..generator.accounting.peers.len() {
                let peer = &mut generator.accounting.peers[session];
                let condition = interval.conditions[peer.entry];
                let changed = peer.set_ack_interval(condition.ack_interval, now);
                if condition.down && peer.state != SessionState::Down {
                    peer.cut();
                    generator.accounting.verifier.expects_repeats = true;
                    generator.cut(session, generator.accounting.protocol(session));
                } else if changed {
                    generator.ready.add(session);
                }
            }
        }
        self.redial(generator)
    }

    fn redial(&mut self, generator: &mut Generator<Player<'_>>) -> Result<()> {
        if !std::mem::take(&mut self.dialling) {
            return Ok(());
        }
        let conditions = &generator.accounting.schedule.intervals[self.begun - 1].conditions;
        let mut opening =
            generator.accounting.peers.iter().filter(|peer| peer.state == SessionState::Opening).count();
        for session in 0..generator.accounting.peers.len() {
            let peer = &mut generator.accounting.peers[session];
            if peer.state == SessionState::Down && !conditions[peer.entry].down {
                if opening >= OPENING {
                    self.dialling = true;
                    break;
                }
                (peer.state, opening) = (SessionState::Opening, opening + 1);
                generator.dial(session, self.endpoints)?;
            }
        }
        Ok(())
    }
}

fn is_settled(player: &Player<'_>) -> bool {
    let counts = player.verifier.counts;
    counts.outstanding() == 0
        && counts.accepted == counts.sent
        && player.peers.iter().all(|peer| peer.state == SessionState::Open && peer.has_sent_all())
}
