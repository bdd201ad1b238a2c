//! One life of the switch: the real engines, switchboards and journal, with each of their threads cut into
//! steps that the scheduler can interleave. It follows `runtime::worker`, `runtime::changes` and `journal::service`.

mod operator;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use matip_common::time::Time;
use matip_config::Config;
use matip_engine::{Engine, Event, Reconfiguration, ReconfigurationStep, Topology, WorkerMessage};
use matip_journal::error::{Error, Result};
use matip_journal::format;
use matip_journal::format::Salt;
use matip_journal::store::{Journal, PlannedFetch};
use matip_journal::task::{BackgroundTask, TaskResult};
use matip_record::log::{FetchRequest, Log, LogResponse, RecordBatch};
use matip_record::{AdminState, LinkId, MessageRecord, NO_LINK, Reason, WorkerId};
use matip_server::runtime::io_driver::{IoDriver, Via};

use crate::diary::{self, Dice, Happening, now, wall};
use crate::disk::VirtualDisk;
use crate::ledger::Ledger;
use crate::message::{self, Tag};
use crate::network::{Network, VirtualBackend};
use crate::plant::Plant;

#[derive(Clone, Copy, Debug)]
pub enum Thread {
    Worker(usize),
    Committer,
    Reader,
    Chores,
    Operator,
}

/// The parts of a worker's turn. Other threads may run between any two.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    TakeIn,
    ReadMail,
    Step,
    SendMail,
    PutOut,
}

struct Worker {
    engine: Engine,
    switchboard: IoDriver,
    next: Part,
    mail: VecDeque<Vec<WorkerMessage>>,
    answers: VecDeque<LogResponse>,
    told_to_stop: bool,
    stopped: bool,
    /// When it is next asked to take the changeover's step, unless it has finished that.
    step_due: Time,
}

struct Changing {
    changeover: Arc<Reconfiguration>,
    topology: Arc<Topology>,
    steps: VecDeque<ReconfigurationStep>,
}

enum Request {
    Append(RecordBatch),
    Fetch(FetchRequest),
    Done(TaskResult),
    Fail(Error),
}

/// One worker's end of the journal, for the length of a step.
struct End<'a> {
    has_room: bool,
    requests: &'a mut VecDeque<Request>,
    answers: &'a mut VecDeque<LogResponse>,
    uncommitted: &'a mut usize,
    ledger: &'a mut Ledger,
    is_home: &'a dyn Fn(LinkId) -> bool,
}

impl Log for End<'_> {
    fn has_room(&self) -> bool {
        self.has_room
    }

    fn append(&mut self, batch: RecordBatch) {
        self.ledger.appended(&batch.records);
        *self.uncommitted += 1;
        self.requests.push_back(Request::Append(batch));
    }

    fn fetch(&mut self, fetch: FetchRequest) {
        trace!("log: {fetch:?}");
        self.requests.push_back(Request::Fetch(fetch));
    }

    fn poll(&mut self) -> Option<LogResponse> {
        let answer = self.answers.pop_front()?;
        if let LogResponse::Committed { records, .. } = &answer {
            self.ledger.heard_of(records, self.is_home);
        }
        Some(answer)
    }

    fn has_work(&self) -> bool {
        !self.answers.is_empty()
    }
}

pub struct Process {
    rng: Rng,
    disk: VirtualDisk,
    plant: Option<Plant>,
    workers: Vec<Worker>,
    topology: Arc<Topology>,
    pub job: Option<operator::Job>,
    change: Option<Changing>,
    journal: Journal,
    requests: VecDeque<Request>,
    /// Answers that the committer has yet to put in the workers' mailboxes.
    untold: VecDeque<(WorkerId, LogResponse)>,
    fetches: Vec<FetchRequest>,
    fetchings: VecDeque<PlannedFetch>,
    chore: Option<BackgroundTask>,
    commit_due: Time,
    uncommitted: usize,
    pub has_room: bool,
    /// Set once the journal has failed. The workers go on for a moment.
    pub failure: Option<Error>,
    queued_at_start: u64,
    accepted: u64,
}

impl Process {
    pub fn start(
        config: &Config,
        workers: usize,
        disk: &VirtualDisk,
        network: &Arc<Mutex<Network>>,
        plant: Option<Plant>,
        mut rng: Rng,
    ) -> Result<Process> {
        let (journal, mut stored) =
            matip_journal::open(Arc::new(disk.clone()), config, workers, Salt(rng.u32(..)), wall())?;
        trace!("switch: starts with {workers} workers and {:?}", stored.queues);
        plant.inspect(|plant| plant.spoil_stored(&mut stored));
        network.lock().unwrap().switch_starts(workers);
        let topology = Arc::new(Topology::new(config, &stored, workers, |_, _| true));
        let worker = |worker| Worker {
            engine: Engine::new(WorkerId(worker as u8), topology.clone(), &stored, rng.u64(..)),
            switchboard: IoDriver::new(
                vec![Box::new(VirtualBackend { network: network.clone(), worker })],
                vec![Some(Via { backend: 0, local: None })],
            ),
            next: Part::TakeIn,
            mail: VecDeque::new(),
            answers: VecDeque::new(),
            told_to_stop: false,
            stopped: false,
            step_due: Time::NEVER,
        };
        Ok(Process {
            workers: (0..workers).map(worker).collect(),
            change: None,
            has_room: journal.has_room(),
            queued_at_start: stored.queues.iter().map(|queue| queue.depth).sum(),
            disk: disk.clone(),
            rng,
            plant,
            topology,
            job: None,
            journal,
            requests: VecDeque::new(),
            untold: VecDeque::new(),
            fetches: Vec::new(),
            fetchings: VecDeque::new(),
            chore: None,
            commit_due: now(),
            uncommitted: 0,
            failure: None,
            accepted: 0,
        })
    }

    /// A thread runs only when it would be woken, so a wake-up that the engine forgets shows as a stall.
    pub fn due(&self, thread: Thread) -> Time {
        let when = |has_work, otherwise| if has_work { now() } else { otherwise };
        match thread {
            Thread::Worker(index) => self.workers.get(index).map_or(Time::NEVER, |worker| {
                when(
                    worker.has_work(),
                    worker.engine.due().min(worker.switchboard.due()).min(worker.step_due),
                )
            }),
            Thread::Committer if self.failure.is_some() => Time::NEVER,
            Thread::Committer => when(!self.requests.is_empty() || !self.untold.is_empty(), self.commit_due),
            Thread::Reader => when(!self.fetchings.is_empty(), Time::NEVER),
            Thread::Chores => when(self.chore.is_some(), Time::NEVER),
            Thread::Operator => when(self.job.as_ref().is_some_and(operator::Job::is_ready), Time::NEVER),
        }
    }

    pub fn run(&mut self, thread: Thread, ledger: &mut Ledger) {
        match thread {
            Thread::Worker(index) if index < self.workers.len() => {
                self.work(index, ledger);
                while self.workers[index].next != Part::TakeIn && !self.rng.one_in(12) {
                    self.work(index, ledger);
                }
            }
            Thread::Committer if self.failure.is_none() => self.failure = self.commit(ledger).err(),
            Thread::Reader => match self.fetchings.pop_front().map(|fetching| fetching.run(&self.disk)) {
                Some(Ok((reader, answer))) => self.workers[reader.index()].answers.push_back(answer),
                Some(Err(error)) => self.requests.push_back(Request::Fail(error)),
                None => {}
            },
            Thread::Chores => {
                diary::add(
                    Happening::Carried,
                    matches!(self.chore, Some(BackgroundTask::CarryForward(_))).into(),
                );
                let done = self.chore.take().map(|chore| chore.run(&self.disk));
                self.requests.extend(done.map(|done| done.map_or_else(Request::Fail, Request::Done)));
            }
            Thread::Operator => self.operate(ledger),
            Thread::Worker(_) | Thread::Committer => {}
        }
    }

    fn work(&mut self, index: usize, ledger: &mut Ledger) {
        let Worker { engine, switchboard, next, mail, answers, told_to_stop, stopped, step_due } =
            &mut self.workers[index];
        let mut bags = Vec::new();
        *next = match next {
            Part::TakeIn => {
                engine.set_time(now(), wall());
                switchboard.take_in(engine, now());
                Part::ReadMail
            }
            Part::ReadMail => {
                if std::mem::take(told_to_stop) {
                    engine.shut_down();
                }
                if let Some(change) = self.change.as_ref().filter(|_| *step_due <= now()) {
                    let finished = engine.reconfigure(&change.changeover, change.steps[0]);
                    *step_due = if finished { Time::NEVER } else { now() + Duration::from_millis(5) };
                }
                mail.drain(..).for_each(|mut bag| engine.handle_messages(&mut bag));
                Part::Step
            }
            Part::Step => {
                let (requests, uncommitted) = (&mut self.requests, &mut self.uncommitted);
                let is_home = &|link| self.topology.link(link).owner.index() == index;
                engine.step(&mut End {
                    has_room: self.has_room,
                    requests,
                    answers,
                    uncommitted,
                    ledger,
                    is_home,
                });
                Part::SendMail
            }
            Part::SendMail => {
                // Now and then a mailbox is full, and the bag stays.
                let sent = engine.outboxes().filter(|_| !self.rng.one_in(20));
                bags.extend(sent.map(|(to, bag)| (to, std::mem::take(bag))));
                Part::PutOut
            }
            Part::PutOut => {
                switchboard.put_out(engine);
                *stopped |=
                    engine.has_stopped() && switchboard.backends.iter().all(|backend| backend.is_empty());
                Part::TakeIn
            }
        };
        for event in engine.events() {
            trace!("worker {index}: {event:?}");
            if let Event::Ended { link, .. } = event {
                ledger.doubt(link.index());
            }
        }
        for (to, mut bag) in bags {
            self.plant.inspect(|plant| plant.spoil_bag(&mut bag));
            self.workers[to.index()].mail.push_back(bag);
        }
        self.advance_change();
    }

    /// A reload, or new orders. None may be under way.
    pub fn change(&mut self, config: &Config, orders: &[(LinkId, AdminState)]) {
        let names: Vec<_> = self.topology.links().map(|(_, link)| link.name.clone()).collect();
        let topology = Arc::new(self.topology.successor(config, &names, orders, |_, _| true));
        let changeover = Reconfiguration::new(self.topology.clone(), topology.clone());
        self.change = Some(Changing { steps: changeover.steps().into(), changeover, topology });
        self.workers.iter_mut().for_each(|worker| worker.step_due = now());
    }

    fn advance_change(&mut self) {
        let finished = self.workers.iter().all(|worker| worker.step_due == Time::NEVER);
        let Some(change) = self.change.as_mut().filter(|_| finished) else { return };
        let step = change.steps.pop_front();
        trace!("switch: has finished {step:?}");
        if change.steps.is_empty() {
            diary::count(Happening::ChangedOver);
            diary::add(Happening::HomeChanged, change.changeover.moving().count() as u64);
            (self.topology, self.change) = (change.topology.clone(), None);
        } else {
            self.workers.iter_mut().for_each(|worker| worker.step_due = now());
        }
    }

    /// Changes and the desk's orders take turns.
    pub fn is_turn_free(&self) -> bool {
        !self.is_changing() && self.job.is_none()
    }

    pub fn is_changing(&self) -> bool {
        self.change.is_some()
    }

    /// The orders in force, and then those under way if there is a change.
    pub fn orders(&self) -> Vec<Vec<(LinkId, AdminState)>> {
        let of = |topology: &Arc<Topology>| {
            let all = topology.links().map(|(id, link)| (id, link.admin_state));
            all.filter(|(_, orders)| *orders != AdminState::default()).collect()
        };
        [&self.topology]
            .into_iter()
            .chain(self.change.as_ref().map(|change| &change.topology))
            .map(of)
            .collect()
    }

    pub fn close_sessions(&mut self, link: LinkId) {
        for worker in &mut self.workers {
            worker.engine.close_sessions(link);
        }
    }

    fn commit(&mut self, ledger: &mut Ledger) -> Result<()> {
        if self.untold.is_empty() {
            while let Some(request) = self.requests.pop_front() {
                match request {
                    Request::Append(batch) => self.journal.append(batch),
                    Request::Fetch(fetch) => self.fetches.push(fetch),
                    Request::Done(done) => self.journal.finish_task(done, wall()),
                    Request::Fail(error) => return Err(error),
                }
            }
            self.fetches.retain(|&fetch| {
                self.journal.plan_fetch(fetch).map(|plan| self.fetchings.push_back(plan)).is_err()
            });
            let wrote =
                self.journal.commit(wall(), |reader, answer| self.untold.push_back((reader, answer)))?;
            self.chore = self.journal.next_task(wall())?.or(self.chore.take());
            self.commit_due = if wrote { now() } else { now() + self.journal.idle_timeout() };
        }
        while !self.rng.one_in(6)
            && let Some((reader, answer)) = self.untold.pop_front()
        {
            if let LogResponse::Committed { author, records } = &answer
                && *author == reader
            {
                self.uncommitted -= 1;
                self.accepted += ledger.committed(records);
            }
            self.workers[reader.index()].answers.push_back(answer);
        }
        if self.untold.is_empty() && self.has_room != self.journal.has_room() {
            self.has_room ^= true;
            trace!("journal: has room: {}", self.has_room);
        }
        Ok(())
    }

    /// Whether all that the workers have taken in has had its effect, on the disk too.
    pub fn is_idle(&self) -> bool {
        self.uncommitted == 0
            && !self.is_changing()
            && self.workers.iter().all(|worker| !worker.has_work() && worker.engine.due() > now())
    }

    pub fn tell_to_stop(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.told_to_stop = true);
    }

    pub fn has_stopped(&self) -> bool {
        self.workers.iter().all(|worker| worker.stopped && worker.next == Part::TakeIn)
    }

    /// Ends a clean stop, after which the counters have to add up.
    pub fn close(&mut self) -> Result<()> {
        self.journal.close(wall())?;
        let entered = self.queued_at_start + self.counter("queued");
        let left = ["delivered", "expired", "intercepted_later", "moved", "purged"]
            .map(|name| self.counter(name))
            .iter()
            .sum::<u64>();
        let queued = self.queued(|_| true);
        check!(
            Counters,
            entered == left + queued,
            "{entered} shares entered queues, {left} left and {queued} stay"
        );
        let counted = self.counter("accepted");
        check!(
            Counters,
            counted == self.accepted,
            "{counted} of {} accepted messages are counted",
            self.accepted
        );
        Ok(())
    }

    pub fn counter(&self, name: &str) -> u64 {
        let of =
            |worker: &Worker| worker.engine.counters().named().find(|(other, _)| *other == name).unwrap().1;
        self.workers.iter().map(of).sum()
    }

    /// The shares that wait for some of the links.
    pub fn queued(&self, links: impl Fn(usize) -> bool) -> u64 {
        let queues = self.journal.queue_index().stored_queues();
        queues.iter().filter(|queue| links(queue.queue.link.index())).map(|queue| queue.depth).sum()
    }

    /// The bytes of the records that are queued or intercepted, or else of the intercepted alone.
    pub fn held_bytes(&self, with_queued: bool) -> u64 {
        let slots = self.journal.queue_index().all_slots().flat_map(|(_, index)| index.iter());
        slots.filter(|(_, slot)| with_queued || slot.reason.is_some()).map(|(_, slot)| slot.weight()).sum()
    }

    /// Each share in the journal's index, as read from the disk: its message, its link, and why it is
    /// intercepted if it is.
    pub fn holdings(&self) -> Vec<(Tag, usize, Option<Reason>)> {
        let (platter, mut holdings) = (self.disk.platter(), Vec::new());
        for (queue, index) in self.journal.queue_index().all_slots() {
            for (position, slot) in index.iter() {
                let (offset, length) = (slot.location.offset as usize, slot.location.length as usize);
                let segment = platter.contents(&format::segment_name(slot.location.segment));
                let found = segment
                    .and_then(|bytes| MessageRecord::parse(bytes.get(offset..offset + length)?))
                    .and_then(|stored| {
                        let mut shares = stored.deliveries().filter(|share| !share.is_settled());
                        let share = shares
                            .find(|share| (share.link(), share.position()) == (queue.link, position))?;
                        Some((message::tags_in(stored.bytes).next()?, share))
                    });
                let Some((tag, share)) = found else {
                    diary::fail(
                        diary::Check::Vanished,
                        format!("position {position} of {queue:?} is not on the disk"),
                    );
                };
                let links = share.addressees().map(|addressee| message::link_of(&addressee.to_string()));
                holdings.extend(links.map(|link| (tag, link, slot.reason)));
                check!(
                    Vanished,
                    queue.link != NO_LINK || slot.reason.is_some(),
                    "message {tag} has no link and no reason"
                );
            }
        }
        holdings
    }
}

impl Worker {
    fn has_work(&self) -> bool {
        self.next != Part::TakeIn || self.told_to_stop || !self.mail.is_empty() || !self.answers.is_empty()
    }
}
