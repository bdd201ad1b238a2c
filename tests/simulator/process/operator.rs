//! An operator's action on queued or intercepted messages, cut into steps like the other threads. It makes the same
//! calls on the engine and the journal as `runtime::queue_admin`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use matip_engine::queue_admin::{ActionLimits, QueueAction, QueueChange, owner_of};
use matip_journal::filter::Filter;
use matip_journal::{Area, QueueScan, ReadPlan, Room, ScanChunk, is_unchanged};
use matip_record::{LinkId, QueueEntry, SelectedEntry, SkipReason, WorkerId};

use super::Process;
use crate::context::{Occurrence::*, RngExt, count_if, now, wall};
use crate::message::{self, Tag};
use crate::oracle::Oracle;

/// A delivery, with a copy of its record.
type Found = (QueueEntry, Vec<u8>);

pub struct Job {
    action: QueueAction,
    scan: QueueScan,
    found: Vec<Found>,
    next: Step,
    /// Set while the job waits for a commit.
    waits: Arc<AtomicBool>,
}

enum Step {
    Choose,
    Read(ScanChunk<ReadPlan>),
    Confirm(WorkerId),
    Apply(WorkerId, Vec<QueueChange>, Vec<Touched>),
}

/// A message, and the links that the addressees of one of its deliveries belong to.
type Touched = (Tag, Vec<usize>);

impl Job {
    pub fn is_ready(&self) -> bool {
        !self.waits.load(Relaxed)
    }

    /// Draws an action on all or a part of what the journal holds.
    pub fn draw(process: &mut Process) -> Job {
        let names = process.committer.journal.queue_index().link_names();
        let link = LinkId(process.rng.u32(..names.len() as u32));
        let redirect = QueueAction::Redirect { addressees: vec![], instead_of: vec![], link: Some(link) };
        let (area, action) = match process.rng.u8(..12) {
            0..4 => (Area::Queues, QueueAction::Move(link)),
            4 => (Area::Queues, QueueAction::Reroute),
            5..7 => (Area::Queues, QueueAction::Intercept),
            7 => (Area::Queues, QueueAction::Discard),
            8..10 => (Area::Intercept, QueueAction::Retry),
            10 => (Area::Intercept, redirect),
            _ => (Area::Intercept, QueueAction::Discard),
        };
        let origin = process.rng.pick(&["*", "*", "ORA*"]).parse().unwrap();
        let wanted = Filter { origin: vec![origin], ..Filter::default() }.bind(&names).unwrap();
        let scan = QueueScan::begin(process.committer.journal.queue_index(), area, wanted, None).by_record();
        trace!("operator: {action:?} in {area:?} for {origin}");
        Job { action, scan, found: Vec::new(), next: Step::Choose, waits: Arc::default() }
    }

    /// Takes the next step. Returns the job unless it has ended.
    pub(super) fn step(mut self, process: &mut Process, oracle: &mut Oracle) -> Option<Job> {
        if !self.is_ready() {
            return Some(self);
        }
        let next = match std::mem::replace(&mut self.next, Step::Choose) {
            Step::Choose => self.choose(process),
            Step::Read(chunk) => chunk.read(&process.disk).ok().map(|chunk| {
                for selected in self.scan.selections(&chunk) {
                    self.found.push((selected.entry, Vec::new()));
                    selected.message.copy_to(&mut self.found.last_mut().unwrap().1);
                }
                Step::Choose
            }),
            Step::Confirm(worker) => Some(self.confirm(process, worker)),
            Step::Apply(worker, changes, touched) => {
                let engine = &mut process.workers[worker.index()].engine;
                engine.set_time(now(), wall());
                let results = engine.apply(&changes);
                results.ok().map(|results| {
                    for (result, (tag, owners)) in results.into_iter().zip(touched) {
                        trace!("operator: message {tag} for {owners:?}: {result:?}");
                        count_if(ActionMetInFlight, result == Err(SkipReason::InFlight));
                        result.iter().for_each(|_| oracle.handled(tag, &owners, &self.action));
                    }
                    Step::Choose
                })
            }
        };
        next.map(|next| Job { next, ..self })
    }

    /// Either waits for a worker's commit before dealing with what was found, or looks for more.
    fn choose(&mut self, process: &mut Process) -> Option<Step> {
        let Some((entry, _)) = self.found.first() else {
            let journal = &process.committer.journal;
            return (!self.scan.is_finished()).then(|| self.scan.next_chunk(journal))?.map(Step::Read);
        };
        let (worker, waits) = (owner_of(entry, &process.topology), self.waits.clone());
        waits.store(true, Relaxed);
        process.workers[worker.index()].engine.after_commit(Box::new(move || waits.store(false, Relaxed)));
        Some(Step::Confirm(worker))
    }

    fn confirm(&mut self, process: &mut Process, worker: WorkerId) -> Step {
        let (journal, mut changes, mut touched) = (&mut process.committer.journal, Vec::new(), Vec::new());
        let mut room = process.workers[worker.index()].engine.room_for_changes();
        while room > 0
            && self.found.first().is_some_and(|(entry, _)| owner_of(entry, &process.topology) == worker)
        {
            let (entry, record) = self.found.remove(0);
            let selected = SelectedEntry::new(entry, &record).unwrap();
            let mut owners: Vec<_> =
                selected.delivery.addressees().map(|to| message::link_of(to.as_str())).collect();
            owners.dedup();
            // The oracle knows a delivery by the one link that its addressees belong to.
            if is_unchanged(journal.queue_index(), &entry)
                && (owners.len() == 1 || !matches!(self.action, QueueAction::Redirect { .. }))
                && let Ok(change) = self.action.plan(&selected, &ActionLimits::default(), &process.topology)
            {
                room = room.saturating_sub(change.journal_bytes());
                changes.push(change);
                touched.push((message::tags_in(selected.message.bytes).next().unwrap(), owners));
            }
        }
        let replacing = changes.iter().map(QueueChange::replacement_bytes).sum();
        count_if(ActionMetFullDisk, replacing > 0 && !journal.has_room());
        if replacing > 0 && journal.room_for_changes(replacing) != Room::Now {
            return Step::Choose;
        }
        Step::Apply(worker, changes, touched)
    }
}
