//! A worker: one pinned thread that takes each message as far as it can, and shares nothing on the way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use crossbeam_queue::ArrayQueue;
use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_common::time::{Clock, Time};
use matip_engine::{Counters, Engine, Event, WorkerMessage};
use matip_record::WorkerId;
use matip_record::log::Log;

use super::crew::Station;
use super::io_driver::IoDriver;

/// Waking costs tens of microseconds, so a worker stays awake this long after its last work.
const SPIN: Duration = Duration::from_micros(500);
/// How often a worker that has stopped looks whether the others have too.
const STOP_CHECK: Duration = Duration::from_millis(2);

type Errand = Box<dyn FnOnce(&mut Engine, &mut IoDriver) + Send>;

pub struct Snapshot {
    pub counters: Counters,
    /// The tally of each backend.
    pub backends: Vec<BTreeMap<&'static str, u64>>,
}

impl Snapshot {
    pub fn take(counters: &Counters, switchboard: &IoDriver) -> Snapshot {
        let backends = switchboard.backends.iter().map(|backend| backend.counters()).collect();
        Snapshot { counters: counters.clone(), backends }
    }
}

/// The queues between the workers, and to and from the thread that controls them.
pub struct WorkerChannels {
    pub bells: Vec<Arc<Waker>>,
    errands: Arc<[Mailbox<Errand>]>,
    pub events: Mailbox<Event>,
    /// Events that found their mailbox full.
    pub events_missed: AtomicU64,
    bags: Arc<[Mailbox<Vec<WorkerMessage>>]>,
    empty_bags: ArrayQueue<Vec<WorkerMessage>>,
    /// The workers that have not finished stopping. Those that have stay, since the others may still need them.
    running: AtomicUsize,
    /// Whether they are to end at once. A bell follows it, and their threads are joined.
    dismissed: AtomicBool,
    /// Rates are shared among the workers, so their times must compare.
    clock: Clock,
}

impl WorkerChannels {
    pub fn new(bells: Vec<Arc<Waker>>, control: Arc<Waker>) -> WorkerChannels {
        WorkerChannels {
            errands: Mailbox::for_each_waker(256, &bells),
            events: Mailbox::new(limits::UNLOGGED_EVENTS, control),
            events_missed: AtomicU64::new(0),
            bags: Mailbox::for_each_waker(limits::MAILBOX_BATCHES, &bells),
            empty_bags: ArrayQueue::new(limits::MAILBOX_BATCHES),
            clock: Clock::default(),
            running: AtomicUsize::new(bells.len()),
            dismissed: false.into(),
            bells,
        }
    }

    pub(super) fn dismiss(&self) {
        self.dismissed.store(true, Ordering::Relaxed);
        self.bells.iter().for_each(|bell| bell.wake());
    }

    #[inline]
    pub(super) fn is_dismissed(&self) -> bool {
        self.dismissed.load(Ordering::Relaxed)
    }

    /// While there is no worker, tells those who wait for one that no answer will come.
    pub(super) fn drop_errands(&self) {
        self.errands.iter().for_each(|errands| while errands.receive().is_some() {});
    }

    /// No note from an earlier engine may reach a later one.
    pub(super) fn begin_shift(&self) {
        self.bags.iter().for_each(|bags| while bags.receive().is_some() {});
        self.running.store(self.bells.len(), Ordering::Relaxed);
        self.dismissed.store(false, Ordering::Relaxed);
    }

    /// Has a worker run `errand` in its next turn.
    pub fn send(
        &self,
        worker: WorkerId,
        errand: impl FnOnce(&mut Engine, &mut IoDriver) + Send + 'static,
    ) -> Result<()> {
        let sent = self.errands[worker.index()].send(Box::new(errand));
        sent.map_err(|_| anyhow!("worker {} has too many errands waiting", worker.0))
    }
}

pub struct Worker<L> {
    id: WorkerId,
    engine: Engine,
    log: L,
    switchboard: IoDriver,
    post: Arc<WorkerChannels>,
    clock: Clock,
    stopped: bool,
}

impl<L: Log> Worker<L> {
    pub fn new(
        id: WorkerId,
        engine: Engine,
        log: L,
        switchboard: IoDriver,
        post: Arc<WorkerChannels>,
    ) -> Worker<L> {
        Worker { id, engine, log, switchboard, clock: post.clock.clone(), post, stopped: false }
    }

    /// Runs until all workers have been told to stop and have, or are dismissed. One on `standby` has stopped from
    /// the first, and waits for that.
    pub fn run(mut self, standby: bool) -> Station {
        let mut awake_until = Time(0);
        loop {
            let now = self.clock.now();
            let busy = self.turn(now);
            // Even a turn without work can finish the stop, and nothing would end a sleep after that.
            if self.post.is_dismissed() || (!standby && self.may_exit()) {
                self.switchboard.sever();
                return Station { switchboard: self.switchboard, counters: self.engine.counters().clone() };
            } else if busy {
                awake_until = now + SPIN;
            } else if now < awake_until {
                // The journal's thread may be waiting for this very core.
                std::thread::yield_now();
            } else {
                self.sleep();
            }
        }
    }

    /// Returns whether there was any work.
    pub fn turn(&mut self, now: Time) -> bool {
        self.engine.set_time(now, self.clock.timestamp(now));
        let mut busy = self.switchboard.take_in(&mut self.engine, now);
        busy |= self.read_mail();
        busy |= self.engine.step(&mut self.log);
        self.send_mail();
        self.switchboard.put_out(&mut self.engine);
        busy
    }

    fn read_mail(&mut self) -> bool {
        if let Some(errand) = self.post.errands[self.id.index()].receive() {
            errand(&mut self.engine, &mut self.switchboard);
        }
        let mut any = false;
        while let Some(mut bag) = self.post.bags[self.id.index()].receive() {
            self.engine.handle_messages(&mut bag);
            let _ = self.post.empty_bags.push(bag);
            any = true;
        }
        any
    }

    /// A bag that finds its mailbox full stays, and goes in a later turn with whatever was added to it.
    fn send_mail(&mut self) {
        for (to, bag) in self.engine.outboxes() {
            let full = std::mem::replace(bag, self.post.empty_bags.pop().unwrap_or_default());
            if let Err(full) = self.post.bags[to.index()].send(full) {
                *bag = full;
            }
        }
        for event in self.engine.events() {
            if self.post.events.send(event).is_err() {
                self.post.events_missed.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn sleep(&self) {
        let (index, now) = (self.id.index(), self.clock.now());
        let due = || self.engine.due().min(self.switchboard.due());
        let timeout = if self.stopped { STOP_CHECK.min(due() - now) } else { due() - now };
        let has_work = || {
            due() <= now
                || self.log.has_work()
                || !self.post.bags[index].is_empty()
                || !self.post.errands[index].is_empty()
                || self.post.is_dismissed()
        };
        let descriptors = self.switchboard.backends.iter().flat_map(|backend| backend.descriptors());
        self.post.bells[index].sleep(descriptors, timeout, has_work);
    }

    /// The count orders nothing: all else that workers exchange goes through their mailboxes.
    fn may_exit(&mut self) -> bool {
        if !self.stopped
            && self.engine.has_stopped()
            && self.switchboard.backends.iter().all(|backend| backend.is_empty())
        {
            self.stopped = true;
            self.post.running.fetch_sub(1, Ordering::Relaxed);
        }
        self.stopped && self.post.running.load(Ordering::Relaxed) == 0
    }
}
