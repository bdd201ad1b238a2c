//! The course of a run: a storm of faults, and then the checks that need a calm.

use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_config::WhenFull;

use crate::diary::Happening::*;
use crate::diary::{self, Check, Dice, count, fail, now};
use crate::message::{self, GROUP};
use crate::peer::Mishap;
use crate::process::Process;
use crate::scenario::Terms;
use crate::world::{LARGE_DISK, World};

/// Far more than any timer that can be left running when the faults cease.
const PATIENCE: Duration = Duration::from_secs(120);
/// The number of a link that no configuration has.
const UNROUTED: usize = 9;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Peer(Mishap),
    Crash,
    CrashWithinDiskWork,
    FailSync,
    FillOrFreeDisk,
    Terminate,
    RemoveOrPutBackLink,
    Reload,
    Order,
}

const FAULTS: [Fault; 20] = [
    Fault::Peer(Mishap::Break),
    Fault::Peer(Mishap::Break),
    Fault::Peer(Mishap::Vanish),
    Fault::Peer(Mishap::HangUp),
    Fault::Peer(Mishap::Reopen),
    Fault::Peer(Mishap::Reopen),
    Fault::Peer(Mishap::Stop),
    Fault::Peer(Mishap::Freeze),
    Fault::Peer(Mishap::GoDown),
    Fault::Crash,
    Fault::CrashWithinDiskWork,
    Fault::CrashWithinDiskWork,
    Fault::FailSync,
    Fault::FillOrFreeDisk,
    Fault::Terminate,
    Fault::RemoveOrPutBackLink,
    Fault::Reload,
    Fault::Reload,
    Fault::Order,
    Fault::Order,
];

impl World {
    pub fn play(&mut self) {
        self.wait_for(Check::Liveness, "the first start", |_, _| true);
        self.storm();
        self.calm_down();
        let victim = self.rng.usize(..self.peers.len());
        if self.scenario.small_disk.is_none() && !self.peers[victim].desk.terms.when_full(WhenFull::PushBack)
        {
            self.isolate(victim);
        }
        self.recover();
        if !self.peers[victim].desk.terms.batap {
            self.reconnect_while_pushed_back(victim);
        }
        self.stop_cleanly();
    }

    /// Each run has only some of the faults, since one kind can keep another from ever biting.
    fn storm(&mut self) {
        let faults: Vec<_> = FAULTS.into_iter().filter(|_| self.rng.bool()).collect();
        self.disk.platter().copy_on_write = self.rng.one_in(4);
        let (links, pause) = ((0..self.peers.len()).collect::<Vec<_>>(), self.rng.pick(&[20, 100, 300]));
        let operated = self.rng.one_in(3);
        for _ in 0..self.rng.u32(10..60) {
            self.burst(&links);
            // A fault bites hardest while the burst is on its way.
            for longest in [self.rng.pick(&[2, 10, 40]), pause] {
                let until = self.rng.within(longest);
                self.run_until(until);
                if operated && self.rng.bool() {
                    self.process.iter_mut().for_each(Process::give_order);
                }
                if let Some(&fault) =
                    self.rng.choice(&faults).filter(|_| longest != pause || self.rng.one_in(4))
                {
                    self.inflict(fault);
                }
            }
        }
    }

    /// Gives one peer some messages for the links `to`.
    fn burst(&mut self, to: &[usize]) {
        let source = self.rng.usize(..self.peers.len());
        self.burst_from(source, to);
    }

    fn burst_from(&mut self, source: usize, to: &[usize]) {
        let favourite = self.rng.pick(to);
        let segment = self.scenario.config.journal.segment_size as usize;
        for _ in 0..self.rng.pick(&[1, 3, 10, 30]) {
            let mut addressees = vec![message::address("LHR", favourite)];
            while addressees.len() < 6 && self.rng.one_in(4) {
                addressees.push(match self.rng.u8(..20) {
                    0 => message::address("NIL", UNROUTED),
                    1..4 if to.starts_with(&[0, 1]) => GROUP.to_owned(),
                    _ => message::address(self.rng.pick(&["JFK", "SIN"]), self.rng.pick(to)),
                });
            }
            // The longest message is a quarter of the smallest segment, here as in the product.
            let longest = if self.rng.one_in(40) { segment / 4 } else { 400 };
            let (origin, priority, length) =
                (self.rng.usize(..3), self.rng.usize(..4), self.rng.usize(..longest));
            let tag = self.ledger.compose(source, origin, priority, &addressees, length);
            self.peers[source].desk.outbox.push_back(tag);
        }
    }

    fn inflict(&mut self, fault: Fault) {
        trace!("fault: {fault:?}");
        let link = self.rng.usize(..self.peers.len());
        match fault {
            Fault::Peer(mishap) => self.peers[link].suffer(mishap, &mut self.network.lock().unwrap()),
            Fault::Crash => self.crash(),
            Fault::CrashWithinDiskWork => self.disk.platter().fuse = Some(self.rng.u32(1..30)),
            Fault::FailSync => self.disk.platter().fail_next_sync = true,
            Fault::FillOrFreeDisk => {
                let (mut platter, whole) =
                    (self.disk.platter(), self.scenario.small_disk.unwrap_or(LARGE_DISK));
                let left = self.rng.pick(&[0, 0, 4 << 10, 40 << 10]);
                platter.capacity = if platter.capacity == whole { platter.used_by("") + left } else { whole };
            }
            Fault::Terminate => self.stop(),
            Fault::Reload => self.edit_and_reload(link),
            Fault::Order => self.order(link),
            Fault::RemoveOrPutBackLink => {
                self.to_remove = self.to_remove.xor(Some(link));
                if self.rng.bool() { self.stop() } else { self.crash() }
            }
        }
    }

    fn calm_down(&mut self) {
        trace!("story: the faults cease");
        (self.calm, self.to_remove) = (true, None);
        self.process.iter_mut().for_each(|process| process.job = None);
        self.network.lock().unwrap().calm = true;
        let mut platter = self.disk.platter();
        (platter.fuse, platter.fail_next_sync) = (None, false);
        platter.capacity = self.scenario.small_disk.unwrap_or(LARGE_DISK);
        // Such a disk, once full, lets nothing be written that would free it.
        platter.copy_on_write = false;
        drop(platter);
        diary::add(FullDiskRecovered, self.process.as_ref().is_some_and(|process| !process.has_room).into());
        if self.removed.is_some() {
            self.stop();
        }
        self.wait_for(Check::Liveness, "a start", |world, process| {
            !world.stopping && process.failure.is_none() && !process.is_changing()
        });
        self.undo_all_changes();
        self.wait_for(Check::Liveness, "the last reload", |_, process| !process.is_changing());
    }

    /// With one link dead or silent, the others drain, and neither memory nor the disk grows with its backlog.
    fn isolate(&mut self, victim: usize) {
        // A silent alternate holds on to what other links have lent it.
        let stands_in = self.peers.iter().any(|peer| peer.desk.terms.alternate == Some(victim));
        let (terms, silent) = (self.peers[victim].desk.terms.clone(), self.rng.one_in(3) && !stands_in);
        trace!("story: link {victim} is out, silent: {silent}");
        self.peers.iter_mut().for_each(|peer| peer.heal());
        let hung = !silent && !stands_in && terms.batap && terms.alternate.is_some() && self.rng.bool();
        if silent {
            self.peers[victim].frozen_until = Time::NEVER;
        } else if hung {
            self.peers[victim].desk.hung = true;
        } else {
            self.peers[victim].go_down(Time::NEVER, &mut self.network.lock().unwrap());
            self.wait_for(Check::Isolation, "the end of a dead link's sessions", |world, process| {
                world.network.lock().unwrap().connections_of(victim) == 0 && process.is_idle()
            });
        }
        let fetched_before = self.running().counter("fetched");
        let (flood, length) =
            if self.rng.one_in(12) { (1100, 20) } else { self.rng.pick(&[(1, 20), (1, 20), (40, 3000)]) };
        let (source, to) = ((victim + 1) % self.peers.len(), [message::address("LHR", victim)]);
        for _ in 0..flood {
            self.peers[source].desk.outbox.push_back(self.ledger.compose(source, 0, 2, &to, length));
        }
        let others: Vec<_> = (0..self.peers.len()).filter(|&link| link != victim).collect();
        (0..4).for_each(|_| self.burst(&others));
        self.drain(Check::Isolation, |link| link != victim);
        if terms.alternate.is_some() && !silent {
            self.wait_for(Check::Isolation, "an alternate to take the backlog", |_, process| {
                process.queued(|link| link == victim) == 0
            });
            count(if hung { HungDrainedByAlternate } else { DrainedByAlternate });
        }
        count(IsolationChecked);
        self.check_retention();

        self.recover();
        // The loop rule may keep a link's messages from its own alternate.
        let loops = self.peers[source].desk.terms.alternate == Some(victim);
        if terms.queue_limit.is_none() && !terms.withdraws() && !loops {
            let kept = (flood as u64).saturating_sub(self.running().counter("fetched") - fetched_before)
                * length as u64;
            let lent = if terms.batap {
                usize::from(terms.window) * length
            } else {
                limits::IN_FLIGHT_BYTES + length
            };
            let busy = self.scenario.config.memory_limit + u64::from(terms.sessions) * lent as u64;
            let most = (limits::MIN_QUEUE_HEAD_BYTES + length) as u64 + if silent { busy } else { 0 };
            check!(
                Memory,
                kept <= most,
                "{kept} bytes of the backlog of link {victim} were never out of memory"
            );
            diary::add(MemoryChecked, ((flood * length) as u64 > most).into());
        }
    }

    fn check_retention(&mut self) {
        let settings = self.scenario.config.journal.clone();
        // Carrying waits until it gains as much as it writes, and a segment may end a quarter short.
        let most = |process: &Process| {
            settings.retain_size + 3 * process.held_bytes(true) + 3 * settings.segment_size
        };
        self.wait_for(Check::Retention, "the removal of old segments", |world, process| {
            world.disk.platter().used_by(".segment") <= most(process)
        });
        let without_retention = diary::times(SegmentRolled) * settings.segment_size;
        diary::add(RetentionChecked, (without_retention > most(self.running())).into());
    }

    /// Everything drains, on a small disk too, and what was accepted is all accounted for.
    fn recover(&mut self) {
        trace!("story: all peers are healthy");
        self.peers.iter_mut().for_each(|peer| peer.heal());
        self.drain(Check::Liveness, |_| true);
        self.wait_for(Check::Liveness, "room on the disk", |_, process| {
            process.has_room && process.is_idle()
        });
        self.ledger.audit(&self.running().holdings());
    }

    /// A sender without BATAP loses its connections, one after the other, with all that it sent unread.
    fn reconnect_while_pushed_back(&mut self, link: usize) {
        trace!("story: link {link} reconnects while it is pushed back");
        let (first, links) = (self.ledger.entries.len(), Vec::from_iter(0..self.peers.len()));
        self.wait_for_sessions();
        self.hold_intake(link);
        self.wait_for(Check::Liveness, "a hold", |_, process| !process.is_changing());
        for _ in 0..self.rng.u32(1..4) {
            self.burst_from(link, &links);
            self.run_until(now() + Duration::from_millis(1500));
            let mishap = self.rng.pick(&[Mishap::Break, Mishap::Vanish]);
            self.peers[link].suffer(mishap, &mut self.network.lock().unwrap());
        }
        self.run_until(now() + Duration::from_secs(6));
        self.undo_all_changes();
        self.wait_for(Check::Vanished, "all that TCP had acknowledged", |world, _| {
            world.ledger.first_missing(first).is_none()
        });
        self.recover();
    }

    fn wait_for_sessions(&mut self) {
        self.wait_for(Check::Liveness, "every session", |world, _| {
            world.peers.iter().all(|peer| peer.is_steady(&world.network.lock().unwrap()))
        });
    }

    fn stop_cleanly(&mut self) {
        trace!("story: a clean stop");
        self.scenario.small_disk = None;
        self.disk.platter().capacity = LARGE_DISK;
        // A sender has to repeat what there is no memory to hold.
        self.scenario.config.memory_limit = self.scenario.config.memory_limit.max(512 << 10);
        self.undo_all_changes();
        // The journal takes a moment to try a disk again that it has found full.
        self.run_until(now() + Duration::from_millis(500));
        self.wait_for_sessions();
        // What is pushed back while its link is stopping can only be left for the sender to repeat.
        let unlimited = |link: &usize| !self.peers[*link].desk.terms.when_full(WhenFull::PushBack);
        let links: Vec<_> = (0..self.peers.len()).filter(unlimited).collect();
        self.ledger.flawless_from = self.ledger.entries.len();
        if !links.is_empty() {
            (0..4).for_each(|_| self.burst(&links));
        }
        let until = self.rng.within(8);
        self.run_until(until);
        for _ in 0..2 {
            self.stop();
            while self.stopping {
                self.run_until(now() + Duration::from_millis(50));
            }
            self.drain(Check::Liveness, |_| true);
        }
        let lost = self.ledger.first_missing(self.ledger.flawless_from);
        check!(CleanStop, lost.is_none(), "a clean stop has lost message {lost:?}");
    }

    fn running(&self) -> &Process {
        self.process.as_ref().expect("the switch runs throughout a calm")
    }

    /// Waits until some of the links have nothing left to send or receive.
    fn drain(&mut self, check: Check, links: impl Fn(usize) -> bool) {
        self.wait_for(check, "the delivery of everything", |world, process| {
            let network = world.network.lock().unwrap();
            let mut peers = world.peers.iter().filter(|peer| links(peer.desk.link));
            peers.all(|peer| peer.is_done() && network.is_read(peer.desk.link))
                && process.is_idle()
                && process.has_room
                && process.queued(&links) == 0
        });
    }

    fn wait_for(&mut self, check: Check, what: &str, done: impl Fn(&World, &Process) -> bool) {
        let deadline = now() + PATIENCE;
        while !self.process.as_ref().is_some_and(|process| done(self, process)) {
            if now() > deadline {
                let queued = |process: &Process| {
                    (0..self.peers.len()).map(|link| process.queued(|other| other == link)).collect()
                };
                let state: Option<(Vec<_>, _)> =
                    self.process.as_ref().map(|process| (queued(process), process.has_room));
                fail(check, format!("waited in vain for {what}; queued and room: {state:?}"));
            }
            self.make_room_for_operator();
            let until = self.rng.within(100);
            self.run_until(until);
        }
    }

    /// Only an operator can clear the intercept and the saved tails, so a small disk grows by what they take.
    fn make_room_for_operator(&mut self) {
        if let Some((size, process)) = self.scenario.small_disk.zip(self.process.as_ref()) {
            let mut platter = self.disk.platter();
            platter.capacity = size + platter.used_by(".torn") + 2 * process.held_bytes(false);
        }
    }
}
