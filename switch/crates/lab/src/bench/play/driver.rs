//! Drives a play: cuts and restores links as the schedule says, and decides when the play is over.

use std::time::Duration;

use anyhow::Result;
use matip_common::time::Time;

use super::peer::{Peer, SessionState};
use super::player::Player;
use super::recorder::Recorder;
use super::schedule::Interval;
use crate::bench::generator::{Generator, OPENING};

/// How often the schedule is checked, which is the resolution of events and drain times.
const TICK: Duration = Duration::from_millis(1);
/// The least time allowed for draining after the schedule's end, so that a very short play can finish too.
const MIN_DRAIN_TIME: Duration = Duration::from_secs(2);

/// Plays the schedule, and allows as long again for backlogs to drain. Whatever is left then is fetched with no
/// simulated delays, so that every message is verified even if the links would need days.
pub fn drive(generator: &mut Generator<'_, Player<'_>>) -> Result<Recorder> {
    generator.accounting.start = generator.open()?;
    let (schedule, end) = (generator.accounting.schedule, generator.accounting.schedule.end);
    let mut recorder = Recorder::new(schedule, generator.thread.idle);
    let (cut_off, mut next_tick) = (end + (end - Time(0)).max(MIN_DRAIN_TIME), Time(0));
    let (mut upcoming, mut current) = (schedule.intervals.iter().peekable(), &schedule.intervals[0]);
    let mut must_redial = false;
    loop {
        let now = generator.accounting.time(generator.thread.now);
        if now >= next_tick {
            next_tick = now + TICK;
            while let Some(interval) = upcoming.next_if(|interval| interval.start <= now) {
                (current, must_redial) = (interval, true);
                begin_interval(generator, interval, now);
            }
            must_redial = must_redial && redial(generator, current)?;
            let (player, idle) = (&mut generator.accounting, generator.thread.idle);
            recorder.observe(player, idle, now);
            if now >= cut_off || (now >= end && is_settled(player)) {
                recorder.stop(player, idle, now);
                break;
            }
        }
        generator.turn()?;
    }
    generator.accounting.peers.iter_mut().for_each(Peer::remove_delays);
    generator.ready.add_all();
    generator.drain(|generator| {
        must_redial = must_redial && redial(generator, current)?;
        Ok(())
    })?;
    Ok(recorder)
}

fn begin_interval(generator: &mut Generator<'_, Player<'_>>, interval: &Interval, now: Time) {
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

/// Dials the sessions that are down and should be up. Returns whether some have to wait for others to open first.
fn redial(generator: &mut Generator<'_, Player<'_>>, interval: &Interval) -> Result<bool> {
    let is_opening = |peer: &&Peer| peer.state == SessionState::Opening;
    let mut opening = generator.accounting.peers.iter().filter(is_opening).count();
    for session in 0..generator.accounting.peers.len() {
        let peer = &mut generator.accounting.peers[session];
        if peer.state == SessionState::Down && !interval.conditions[peer.entry].down {
            if opening >= OPENING {
                return Ok(true);
            }
            (peer.state, opening) = (SessionState::Opening, opening + 1);
            generator.dial(session)?;
        }
    }
    Ok(false)
}

fn is_settled(player: &Player<'_>) -> bool {
    let counts = player.verifier.counts;
    let is_done = |peer: &Peer| peer.state == SessionState::Open && peer.has_sent_all();
    counts.outstanding() == 0 && counts.accepted == counts.sent && player.peers.iter().all(is_done)
}
