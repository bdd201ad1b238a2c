//! Carries out an operator's actions.

use std::ops::ControlFlow::Continue;

use anyhow::{Result, bail};
use foldhash::HashSet;
use matip_common::limits;
use matip_engine::queue_admin::owner_of;
use matip_engine::queue_admin::{ApplyError, QueueAction, QueueChange};
use matip_engine::{Topology, queue_admin};
use matip_journal::filter::Filter;
use matip_journal::queue_scan;
use matip_journal::queue_scan::{Area, DeliverySet};
use matip_journal::store::Room;
use matip_record::{MessageId, QueueEntry, SelectedEntry, SkipReason, WorkerId};

use super::listing::missing;
use super::{ActionResult, ActionScope, Order, Patience, QueueAdmin, QueueAdminError};

type Applied = Result<Vec<Result<MessageId, SkipReason>>, ApplyError>;

impl QueueAdmin<'_> {
    /// Takes an action on all that is in the scope now. After an error, `tally` has what was done until then.
    pub fn run_action(
        &self,
        area: Area,
        mut scope: ActionScope,
        action: &QueueAction,
        tally: &mut ActionResult,
    ) -> Result<()> {
        // New addressees would get a message once for each of its shares.
        let ambiguous = if matches!(action, QueueAction::Redirect { addressees, .. } if !addressees.is_empty())
        {
            self.survey(area, &mut scope, action)?
        } else {
            HashSet::default()
        };
        let reach = scope.reach();
        let plan =
            |pick: &SelectedEntry<'_>, topology: &Topology| match ambiguous.contains(&pick.message.id()) {
                true => Err(SkipReason::SeveralDeliveries),
                false => action.plan(pick, &reach, topology),
            };
        self.walk(area, scope, Order::ByRecord, |mut picks| {
            picks.retain(|pick| action.applies_to(pick));
            let topology = self.control.topology();
            if tally.dry_run {
                for (pick, standing) in picks.iter().zip(self.standings(&picks)?) {
                    let result = plan(pick, &topology).and(standing.ok_or(SkipReason::InFlight));
                    result.iter().for_each(|_| tally.counted.insert(pick.entry.into()));
                    tally.count(result);
                }
                return Ok(Continue(()));
            }
            picks.sort_by_key(|pick| owner_of(&pick.entry, &topology).index());
            let (mut picks, mut patience) = (&picks[..], Patience::default());
            while !picks.is_empty() {
                match self.act_on_some(picks, plan)? {
                    Ok(results) => {
                        (picks, patience) = (&picks[results.len()..], Patience::default());
                        results.into_iter().for_each(|result| tally.count(result));
                    }
                    Err(hindrance) => patience.wait(hindrance)?,
                }
            }
            Ok(Continue(()))
        })
    }

    /// Narrows the scope to the shares that are in it now, and finds the messages that have several of those.
    fn survey(
        &self,
        area: Area,
        scope: &mut ActionScope,
        action: &QueueAction,
    ) -> Result<HashSet<MessageId>> {
        let (mut shares, mut seen, mut repeated) =
            (DeliverySet::default(), HashSet::default(), HashSet::default());
        self.walk(area, scope.clone(), Order::ByRecord, |picks| {
            for pick in picks.iter().filter(|pick| action.applies_to(pick)) {
                shares.insert(pick.entry.into());
                repeated.extend(seen.replace(pick.message.id()));
            }
            Ok(Continue(()))
        })?;
        scope.only = Some(shares.into());
        Ok(repeated)
    }

    /// Deals with as many of the first `picks` as make one errand, and has a result for each.
    fn act_on_some(
        &self,
        picks: &[SelectedEntry<'_>],
        plan: impl Fn(&SelectedEntry<'_>, &Topology) -> Result<QueueChange, SkipReason>,
    ) -> Result<Applied> {
        let _turn = self.control.lock_changes();
        let topology = self.control.topology();
        let worker = owner_of(&picks[0].entry, &topology);
        let picks = picks
            .iter()
            .take(limits::ACTION_DELIVERIES)
            .take_while(|pick| owner_of(&pick.entry, &topology) == worker);
        let (room, held) = self.confirm(worker, picks.clone().map(|pick| pick.entry).collect())?;
        let plan = |(pick, held): (&SelectedEntry<'_>, bool)| {
            if held { plan(pick, &topology) } else { Err(SkipReason::InFlight) }
        };
        self.apply(worker, room, picks.zip(held).map(plan))
    }

    /// Waits for all that the worker has done to commit, and then says how much it takes in one errand, and which
    /// of the holdings are as they were. The turn has to be held from here until they are changed.
    fn confirm(&self, worker: WorkerId, holdings: Vec<QueueEntry>) -> Result<(usize, Vec<bool>)> {
        let room = self.control.commit(worker, |engine| engine.room_for_changes())?;
        let held = self.journal.ask(move |journal| {
            holdings.iter().map(|holding| queue_scan::is_unchanged(journal.queue_index(), holding)).collect()
        })?;
        Ok((room, held))
    }

    /// Commits the first of the `plans`, as many as fill the `room`, and has a result for each of those.
    pub(super) fn apply(
        &self,
        worker: WorkerId,
        room: usize,
        mut plans: impl Iterator<Item = Result<QueueChange, SkipReason>>,
    ) -> Result<Applied> {
        let (mut changes, mut obstacles, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < room
            && obstacles.len() < limits::ACTION_DELIVERIES
            && let Some(plan) = plans.next()
        {
            bytes += plan.as_ref().map_or(0, QueueChange::journal_bytes);
            obstacles.push(plan.map(|change| changes.push(change)).err());
        }
        self.go_on()?;
        let replacing = changes.iter().map(QueueChange::replacement_bytes).sum();
        if replacing > 0 {
            match self.journal.ask(move |journal| journal.room_for_changes(replacing))? {
                Room::Now => {}
                Room::Soon => return Ok(Err(ApplyError::MakingRoom)),
                Room::None => return Ok(Err(ApplyError::DiskFull)),
            }
        }
        // The changes come back, so that the worker does not spend its time freeing them.
        let (applied, _) = self.control.commit(worker, move |engine| (engine.apply(&changes), changes))?;
        Ok(applied.map(|results| {
            let mut results = results.into_iter();
            obstacles
                .into_iter()
                .filter_map(|obstacle| obstacle.map(Err).or_else(|| results.next()))
                .collect()
        }))
    }

    /// Replaces a message in the intercept by what an operator `typed`. Returns the new one's ID, unless it is a dry run.
    pub fn edit(&self, id: MessageId, typed: &str, dry_run: bool) -> Result<Option<MessageId>> {
        let (mut records, mut found, mut has_copies) = (Vec::<Vec<u8>>::new(), Vec::new(), false);
        self.walk(
            Area::Intercept,
            Filter { id: vec![id], ..Filter::default() }.into(),
            Order::ByRecord,
            |picks| {
                has_copies |= picks.iter().any(|pick| pick.delivery.is_copy());
                for of_record in
                    picks.chunk_by(|one, next| std::ptr::eq(one.message.bytes, next.message.bytes))
                {
                    let originals = of_record.iter().filter(|pick| !pick.delivery.is_copy());
                    found.extend(originals.map(|pick| (pick.entry, records.len())));
                    let mut record = Vec::new();
                    of_record[0].message.copy_to(&mut record);
                    records.push(record);
                }
                Ok(Continue(()))
            },
        )?;
        let refuse =
            |obstacle| QueueAdminError::Invalid(format!("the edited message cannot be sent: {obstacle}"));
        if found.is_empty() && has_copies {
            bail!(refuse(SkipReason::NotRouted));
        }
        let picks: Vec<_> = found
            .iter()
            .filter_map(|&(holding, record)| SelectedEntry::new(holding, &records[record]))
            .collect();
        let mut patience = Patience::default();
        loop {
            let turn = self.control.lock_changes();
            let topology = self.control.topology();
            let Some(worker) = picks.first().map(|pick| owner_of(&pick.entry, &topology)) else { break };
            let (room, held) = self.confirm(worker, picks.iter().map(|pick| pick.entry).collect())?;
            if held.contains(&false) {
                break;
            }
            let change = queue_admin::edit(&picks, typed, &topology).map_err(refuse)?;
            if dry_run {
                return Ok(None);
            }
            match self.apply(worker, room, [Ok(change)].into_iter())? {
                Ok(results) => return Ok(Some(results[0].map_err(refuse)?)),
                Err(hindrance) => {
                    drop(turn);
                    patience.wait(hindrance)?;
                }
            }
        }
        bail!(missing(Area::Intercept, id))
    }
}
