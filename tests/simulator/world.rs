//! The switch, its disk, the network and the peers, and the scheduler that picks who acts next.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use matip_common::limits;
use matip_common::time::Time;
use matip_journal::error::Error;
use matip_record::{AdminState, LinkId};

use crate::diary::Happening::*;
use crate::diary::{self, Dice, count, now};
use crate::disk::VirtualDisk;
use crate::ledger::Ledger;
use crate::network::Network;
use crate::peer::Peer;
use crate::plant::Plant;
use crate::process::{Process, Thread};
use crate::scenario::Scenario;

pub const LARGE_DISK: u64 = 1 << 40;
const MOST_WORKERS: usize = 4;
/// A run that takes more steps is going round in circles.
const MOST_STEPS: u64 = 3_000_000;

#[derive(Clone, Copy)]
enum Actor {
    Thread(Thread),
    Peer(usize),
}

/// An actor runs some time after it has work, which is what interleaves them.
struct Slot {
    actor: Actor,
    woken: Time,
    lag: Duration,
    /// Its usual lag at the most, in microseconds.
    pace: u64,
}

pub struct World {
    pub rng: Rng,
    pub scenario: Scenario,
    pub disk: VirtualDisk,
    pub network: Arc<Mutex<Network>>,
    pub ledger: Ledger,
    pub peers: Vec<Peer>,
    pub process: Option<Process>,
    pub calm: bool,
    /// The link that the next start leaves out, and the one that the last did.
    pub to_remove: Option<usize>,
    pub removed: Option<usize>,
    /// The orders that the next start may find: those in force at the last end, or those under way then.
    orders: Vec<Vec<(LinkId, AdminState)>>,
    plant: Option<Plant>,
    slots: Vec<Slot>,
    steps: u64,
    workers: usize,
    /// When the switch starts if it is down, and else when it is killed for being slow to end.
    alarm: Time,
    pub stopping: bool,
    /// By link: whether its send horizon may be ahead, so that a crash may mark what never left.
    warm: Vec<bool>,
    killed_with_unsynced: bool,
}

impl World {
    pub fn new(seed: u64, plant: Option<Plant>) -> World {
        let mut rng = Rng::with_seed(seed).fork();
        let scenario = Scenario::draw(&mut rng);
        let links = &scenario.config.links;
        trace!(
            "{:?}, disk {:?}, memory {}",
            scenario.config.journal, scenario.small_disk, scenario.config.memory_limit
        );
        links.iter().for_each(|link| trace!("{link:?}"));
        let disk = VirtualDisk::new(rng.fork(), scenario.small_disk.unwrap_or(LARGE_DISK));
        disk.platter().skips_syncs = plant == Some(Plant::SkipSync);
        let mut network = Network::new(rng.fork());
        network.replays_acknowledgements = plant == Some(Plant::OldAcknowledgement);
        let threads = (0..MOST_WORKERS).map(Thread::Worker).chain([
            Thread::Committer,
            Thread::Reader,
            Thread::Chores,
            Thread::Operator,
        ]);
        let actors = threads.map(Actor::Thread).chain((0..links.len()).map(Actor::Peer));
        let slot = |actor| Slot {
            actor,
            woken: Time::NEVER,
            lag: Duration::ZERO,
            pace: rng.pick(&[50, 500, 500, 8000]),
        };
        World {
            slots: actors.map(slot).collect(),
            peers: links
                .iter()
                .enumerate()
                .map(|(link, terms)| Peer::new(link, terms.clone(), rng.fork()))
                .collect(),
            ledger: Ledger::new(links.clone(), disk.clone()),
            network: Arc::new(Mutex::new(network)),
            warm: vec![false; links.len()],
            workers: rng.usize(1..=MOST_WORKERS),
            process: None,
            calm: false,
            to_remove: None,
            removed: None,
            orders: vec![Vec::new()],
            steps: 0,
            alarm: Time(0),
            stopping: false,
            killed_with_unsynced: false,
            rng,
            scenario,
            disk,
            plant,
        }
    }

    pub fn run_until(&mut self, end: Time) {
        loop {
            let (at, index) = self.next();
            diary::advance_to(at.min(self.alarm).min(end));
            if self.alarm <= now() {
                if self.process.is_some() { self.overstay() } else { self.start() }
            } else if at <= end {
                self.step(index);
            } else {
                return;
            }
        }
    }

    /// Who acts next, and when.
    fn next(&mut self) -> (Time, usize) {
        let mut next = (Time::NEVER, 0);
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if slot.woken > now() {
                slot.woken = now().max(match slot.actor {
                    Actor::Thread(thread) => {
                        self.process.as_ref().map_or(Time::NEVER, |process| process.due(thread))
                    }
                    Actor::Peer(link) => self.peers[link].due(&self.network.lock().unwrap()),
                });
            }
            next = next.min((Time(slot.woken.0.saturating_add(slot.lag.as_nanos() as u64)), index));
        }
        next
    }

    fn step(&mut self, index: usize) {
        self.steps += 1;
        check!(Liveness, self.steps < MOST_STEPS, "the run does not come to rest");
        let slot = &mut self.slots[index];
        let most = match self.calm {
            true => slot.pace.min(1000),
            false if self.rng.one_in(200) => 100_000,
            false => slot.pace,
        };
        (slot.woken, slot.lag) = (Time::NEVER, Duration::from_micros(self.rng.u64(1..=most)));
        match (slot.actor, &mut self.process) {
            (Actor::Peer(link), _) => {
                let mut network = self.network.lock().unwrap();
                self.peers[link].act(&mut network, &mut self.ledger);
                self.warm[link] = self.warm[link] || network.connections_of(link) > 0;
            }
            (Actor::Thread(thread), Some(process)) => {
                process.run(thread, &mut self.ledger);
                self.watch();
            }
            (Actor::Thread(_), None) => {}
        }
    }

    /// Sees whether the last step has ended the process, or brought it to rest.
    fn watch(&mut self) {
        let Some(process) = &mut self.process else { return };
        if self.disk.platter().has_blown() {
            count(CrashWithinDiskWork);
            return self.crash();
        }
        if process.failure.is_none() && process.has_stopped() {
            if let Err(error) = process.close() {
                check_excuse(&error, &self.disk);
                return self.crash();
            }
            trace!("switch: has stopped");
            count(CleanStop);
            return self.bury();
        }
        if let Some(error) = &process.failure {
            check_excuse(error, &self.disk);
            self.alarm = self.alarm.min(now() + Duration::from_millis(250));
        } else if process.is_idle() {
            let network = self.network.lock().unwrap();
            for (link, warm) in self.warm.iter_mut().enumerate().filter(|(_, warm)| **warm) {
                *warm = network.connections_of(link) > 0 || self.removed == Some(link);
            }
        }
    }

    fn start(&mut self) {
        if self.rng.one_in(3) {
            let before = std::mem::replace(&mut self.workers, self.rng.usize(1..=MOST_WORKERS));
            diary::add(WorkersChanged, (before != self.workers).into());
        }
        if !self.calm && self.rng.one_in(4) {
            self.disk.platter().fuse = Some(self.rng.u32(1..40));
        }
        let config = self.scenario.without(self.to_remove);
        match Process::start(&config, self.workers, &self.disk, &self.network, self.plant, self.rng.fork()) {
            Ok(process) if !self.disk.platter().has_blown() => {
                self.ledger.removed.extend(self.to_remove);
                self.ledger.audit(&process.holdings());
                let found = &process.orders()[0];
                check!(
                    Durable,
                    self.orders.contains(found),
                    "the orders are {found:?}, not {:?}",
                    self.orders
                );
                diary::add(StartedWithOrders, (!found.is_empty()).into());
                let put_back =
                    std::mem::replace(&mut self.removed, self.to_remove).filter(|_| self.to_remove.is_none());
                diary::add(
                    LinkPutBackWithBacklog,
                    (process.queued(|link| put_back == Some(link)) > 0).into(),
                );
                diary::add(
                    DownBacklogCrashed,
                    (!self.calm && process.queued(|link| !self.warm[link]) > 0).into(),
                );
                (self.process, self.alarm) = (Some(process), Time::NEVER);
            }
            result => {
                result.err().inspect(|error| check_excuse(error, &self.disk));
                count(CrashInRecovery);
                self.crash();
            }
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self) {
        if let Some(process) = self.process.as_mut().filter(|_| !self.stopping) {
            trace!("switch: SIGTERM");
            process.tell_to_stop();
            (self.stopping, self.alarm) = (true, self.alarm.min(now() + limits::SHUTDOWN));
        }
    }

    fn overstay(&mut self) {
        check!(
            CleanStop,
            self.ledger.flawless_from > self.ledger.entries.len(),
            "the switch did not stop in time"
        );
        self.crash();
    }

    /// A kill, which leaves the disk's cache as it is, or a power cut.
    pub fn crash(&mut self) {
        if self.rng.bool() {
            self.cut_power();
        } else {
            trace!("switch: killed");
            count(Kill);
            self.killed_with_unsynced |= self.disk.platter().has_unsynced();
        }
        (0..self.warm.len()).filter(|&link| self.warm[link]).for_each(|link| self.ledger.doubt(link));
        self.bury();
    }

    pub fn cut_power(&mut self) {
        count(PowerCut);
        diary::add(PowerCutAfterKill, std::mem::take(&mut self.killed_with_unsynced).into());
        self.disk.platter().cut_power();
    }

    fn bury(&mut self) {
        if let Some(process) = self.process.take() {
            self.orders = process.orders();
            diary::add(ChangeoverCutShort, process.is_changing().into());
            let counted = [
                (PushedBack, "pushed_back"),
                (LeftUnacknowledged, "left_unacknowledged"),
                (RepeatedBySwitch, "repeated"),
                (FetchedFromDisk, "fetched"),
                (SessionDrained, "sessions_drained"),
                (SessionReplaced, "sessions_replaced"),
            ];
            counted.into_iter().for_each(|(happening, name)| diary::add(happening, process.counter(name)));
        }
        self.network.lock().unwrap().switch_dies();
        let mut platter = self.disk.platter();
        (platter.fuse, platter.sync_has_failed) = (None, false);
        let longest = self.rng.pick(&[1, 50, 400]);
        // No process starts so fast that its dials overtake the last bytes of the one before.
        (self.alarm, self.stopping) = (self.rng.within(longest) + Duration::from_millis(3), false);
    }
}

/// The journal may fail only for a fault that leaves it no choice. A full disk is none, unless not even the
/// space that the journal has can be written.
fn check_excuse(error: &Error, disk: &VirtualDisk) {
    let platter = disk.platter();
    let excused =
        platter.has_blown() || platter.sync_has_failed || (error.is_disk_full() && platter.copy_on_write);
    check!(Journal, excused && matches!(error, Error::Io { .. }), "{error}");
}
