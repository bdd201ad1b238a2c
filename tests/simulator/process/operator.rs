//! An operator at the desk, cut into steps like the other threads. It follows `runtime::desk`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use matip_engine::queue_admin::owner_of;
use matip_engine::queue_admin::{ActionLimits, QueueAction, QueueChange};
use matip_journal::filter::Filter;
use matip_journal::queue_scan;
use matip_journal::queue_scan::{Area, QueueScan, ScanChunk};
use matip_journal::read_plan::ReadPlan;
use matip_journal::store::Room;
use matip_record::{LinkId, QueueEntry, SelectedEntry, SkipReason, WorkerId};

use super::Process;
use crate::diary::Happening::*;
use crate::diary::{self, Dice, now, wall};
use crate::ledger::Ledger;
use crate::message::{self, Tag};

/// A share with a copy of its record.
type Found = (QueueEntry, Vec<u8>);

pub struct Job {
    action: QueueAction,
    walk: QueueScan,
    found: Vec<Found>,
    next: Step,
    /// Set while it waits for a commit.
    waits: Arc<AtomicBool>,
}

enum Step {
    Choose,
    Read(ScanChunk<ReadPlan>),
    Confirm(WorkerId),
    Apply(WorkerId, Vec<QueueChange>, Vec<Touched>),
}

/// A message, and the links whose addressees a share has.
type Touched = (Tag, Vec<usize>);

impl Job {
    pub fn is_ready(&self) -> bool {
        !self.waits.load(Relaxed)
    }
}

impl Process {
    /// Has the operator take some action on all or a part of what is held, unless one is under way.
    pub fn give_order(&mut self) {
        if self.is_changing() {
            return;
        }
        let names = self.journal.queue_index().link_names();
        let link = LinkId(self.rng.u32(..names.len() as u32));
        let (area, action) = match self.rng.u8(..12) {
            0..4 => (Area::Queues, QueueAction::Move(link)),
            4 => (Area::Queues, QueueAction::Reroute),
            5..7 => (Area::Queues, QueueAction::Intercept),
            7 => (Area::Queues, QueueAction::Discard),
            8..10 => (Area::Intercept, QueueAction::Retry),
            10 => (
                Area::Intercept,
                QueueAction::Redirect { addressees: Vec::new(), instead_of: Vec::new(), link: Some(link) },
            ),
            _ => (Area::Intercept, QueueAction::Discard),
        };
        let origin = self.rng.pick(&["*", "*", "ORA*"]).parse().unwrap();
        let wanted = Filter { origin: vec![origin], ..Filter::default() }.bind(&names).unwrap();
        let walk = QueueScan::begin(self.journal.queue_index(), area, wanted, None).by_record();
        self.job.get_or_insert_with(|| {
            trace!("operator: {action:?} in {area:?} for {origin}");
            Job { action, walk, found: Vec::new(), next: Step::Choose, waits: Arc::default() }
        });
    }

    pub(super) fn operate(&mut self, ledger: &mut Ledger) {
        let Some(mut job) = self.job.take_if(|job| job.is_ready()) else { return };
        let next = match std::mem::replace(&mut job.next, Step::Choose) {
            Step::Choose => self.choose(&mut job),
            Step::Read(leg) => leg.read(&self.disk).ok().map(|leg| {
                for pick in job.walk.selections(&leg) {
                    job.found.push((pick.entry, Vec::new()));
                    pick.message.copy_to(&mut job.found.last_mut().unwrap().1);
                }
                Step::Choose
            }),
            Step::Confirm(worker) => Some(self.confirm(&mut job, worker)),
            Step::Apply(worker, changes, touched) => {
                let engine = &mut self.workers[worker.index()].engine;
                engine.set_time(now(), wall());
                let results = engine.apply(&changes);
                results.ok().map(|results| {
                    for (result, (tag, owners)) in results.into_iter().zip(touched) {
                        trace!("operator: message {tag} for {owners:?}: {result:?}");
                        diary::add(OrderMetFlight, (result == Err(SkipReason::InFlight)).into());
                        result.iter().for_each(|_| ledger.handled(tag, &owners, &job.action));
                    }
                    Step::Choose
                })
            }
        };
        self.job = next.map(|next| Job { next, ..job });
    }

    /// Either waits for a worker's commit before dealing with what was found, or looks for more.
    fn choose(&mut self, job: &mut Job) -> Option<Step> {
        let Some((holding, _)) = job.found.first() else {
            return (!job.walk.is_finished()).then(|| job.walk.next_chunk(&self.journal))?.map(Step::Read);
        };
        let (worker, waits) = (owner_of(holding, &self.topology), job.waits.clone());
        waits.store(true, Relaxed);
        self.workers[worker.index()].engine.after_commit(Box::new(move || waits.store(false, Relaxed)));
        Some(Step::Confirm(worker))
    }

    fn confirm(&mut self, job: &mut Job, worker: WorkerId) -> Step {
        let (mut changes, mut touched) = (Vec::new(), Vec::new());
        let mut room = self.workers[worker.index()].engine.room_for_changes();
        while room > 0
            && job.found.first().is_some_and(|(holding, _)| owner_of(holding, &self.topology) == worker)
        {
            let (holding, record) = job.found.remove(0);
            let pick = SelectedEntry::new(holding, &record).unwrap();
            let mut owners: Vec<_> =
                pick.delivery.addressees().map(|to| message::link_of(to.as_str())).collect();
            owners.dedup();
            // The peers' books know a share by the one link that its addressees belong to.
            if queue_scan::is_unchanged(self.journal.queue_index(), &holding)
                && (owners.len() == 1 || !matches!(job.action, QueueAction::Redirect { .. }))
                && let Ok(change) = job.action.plan(&pick, &ActionLimits::default(), &self.topology)
            {
                room = room.saturating_sub(change.journal_bytes());
                changes.push(change);
                touched.push((message::tags_in(pick.message.bytes).next().unwrap(), owners));
            }
        }
        let replacing = changes.iter().map(QueueChange::replacement_bytes).sum();
        diary::add(OrderMetFullDisk, (replacing > 0 && !self.journal.has_room()).into());
        if replacing > 0 && self.journal.room_for_changes(replacing) != Room::Now {
            return Step::Choose;
        }
        Step::Apply(worker, changes, touched)
    }
}
