//! Drives a play: cuts and restores links as the schedule says, and decides when the play is over.

use std::time::Duration;

use anyhow::Result;
use matip_common::time::Time;

use super::peer::{Peer, State};
use super::player::Player;
use super::recorder::Recorder;
use crate::bench::driver::Driver;
use crate::bench::generator::{Books, Endpoints, Generator, OPENING};

/// How often the schedule is checked, which is the resolution of events and drain times.
const BEAT: Duration = Duration::from_millis(1);
/// The least time allowed for draining after the schedule's end, so that a very short play can finish too.
const LEAST_OVERTIME: Duration = Duration::from_secs(2);

pub struct Conductor<'a> {
    endpoints: &'a Endpoints,
    /// How many of the schedule's intervals have begun.
    begun: usize,
    /// Whether a session may be down that ought to be up.
    dialling: bool,
}

impl<'a> Conductor<'a> {
    pub fn new(endpoints: &'a Endpoints) -> Self {
        Conductor { endpoints, begun: 0, dialling: false }
    }

    /// Plays the schedule, and allows as long again for backlogs to drain. Whatever is left then is fetched with no
    /// simulated delays, so that every message is verified even if the links would need days.
    pub fn play(&mut self, driver: &mut Driver<'_, Player<'_>>, recorder: &mut Recorder) -> Result<()> {
        let start = driver.open(self.endpoints)?.start;
        driver.generator.books.start = start;
        recorder.start(&driver.watch);
        let end = driver.generator.books.score.end;
        let (cut_off, mut beat) = (end + (end - Time(0)).max(LEAST_OVERTIME), Time(0));
        loop {
            let now = driver.generator.books.time(driver.watch.now);
            if now >= beat {
                beat = now + BEAT;
                self.follow(&mut driver.generator, now)?;
                let player = &mut driver.generator.books;
                recorder.observe(player, &driver.watch, now);
                if now >= cut_off || (now >= end && is_settled(player)) {
                    recorder.stop(player, &driver.watch, now);
                    break;
                }
            }
            driver.turn()?;
        }
        driver.generator.books.peers.iter_mut().for_each(Peer::hurry);
        driver.generator.books.awake().add_all();
        driver.drain(|generator| self.redial(generator).map(|()| generator.books.balance()))
    }

    fn follow(&mut self, generator: &mut Generator<Player<'_>>, now: Time) -> Result<()> {
        let score = generator.books.score;
        while let Some(stretch) = score.stretches.get(self.begun).filter(|stretch| stretch.start <= now) {
            (self.begun, self.dialling) = (self.begun + 1, true);
            for session in 0..generator.sessions() {
                let peer = &mut generator.books.peers[session];
                let condition = stretch.conditions[peer.place];
                let changed = peer.set_ack_interval(condition.ack_interval, now);
                if condition.down && peer.state != State::Down {
                    peer.cut();
                    generator.books.audit.expects_repeats = true;
                    generator.cut(session, generator.books.protocol(session));
                } else if changed {
                    generator.books.awake().add(session);
                }
            }
        }
        self.redial(generator)
    }

    fn redial(&mut self, generator: &mut Generator<Player<'_>>) -> Result<()> {
        if !std::mem::take(&mut self.dialling) {
            return Ok(());
        }
        let conditions = &generator.books.score.stretches[self.begun - 1].conditions;
        let mut opening = generator.books.peers.iter().filter(|peer| peer.state == State::Opening).count();
        for session in 0..generator.sessions() {
            let peer = &mut generator.books.peers[session];
            if peer.state == State::Down && !conditions[peer.place].down {
                if opening >= OPENING {
                    self.dialling = true;
                    break;
                }
                (peer.state, opening) = (State::Opening, opening + 1);
                generator.dial(session, self.endpoints)?;
            }
        }
        Ok(())
    }
}

fn is_settled(player: &Player<'_>) -> bool {
    let balance = player.balance();
    balance.outstanding + balance.unacknowledged == 0
        && player.peers.iter().all(|peer| peer.state == State::Open && peer.has_sent_all())
}
