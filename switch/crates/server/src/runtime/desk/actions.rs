//! Carries out an operator's actions.

use std::ops::ControlFlow::Continue;

use anyhow::{Result, bail};
use foldhash::HashSet;
use matip_common::limits;
use matip_engine::desk::owner_of;
use matip_engine::desk::{Action, Change, Hindrance};
use matip_engine::{Topology, desk};
use matip_journal::filter::Filter;
use matip_journal::store::Room;
use matip_journal::walk;
use matip_journal::walk::{Area, ShareSet};
use matip_record::{Holding, MessageId, Obstacle, Pick, WorkerId};

use super::listing::missing;
use super::{Desk, Order, Patience, Refusal, Scope, Tally};

type Applied = Result<Vec<Result<MessageId, Obstacle>>, Hindrance>;

impl Desk<'_> {
    /// Takes an action on all that is in the scope now. After an error, `tally` has what was done until then.
    pub fn act(&self, area: Area, mut scope: Scope, action: &Action, tally: &mut Tally) -> Result<()> {
        // New addressees would get a message once for each of its shares.
        let ambiguous = if matches!(action, Action::Redirect { addressees, .. } if !addressees.is_empty()) {
            self.survey(area, &mut scope, action)?
        } else {
            HashSet::default()
        };
        let reach = scope.reach();
        let plan = |pick: &Pick<'_>, topology: &Topology| match ambiguous.contains(&pick.message.id()) {
            true => Err(Obstacle::SeveralShares),
            false => action.plan(pick, &reach, topology),
        };
        self.walk(area, scope, Order::ByRecord, |mut picks| {
            picks.retain(|pick| action.concerns(pick));
            let topology = self.control.topology();
            if tally.dry_run {
                for (pick, standing) in picks.iter().zip(self.standings(&picks)?) {
                    let result = plan(pick, &topology).and(standing.ok_or(Obstacle::InFlight));
                    result.iter().for_each(|_| tally.counted.insert(pick.holding.into()));
                    tally.count(result);
                }
                return Ok(Continue(()));
            }
            picks.sort_by_key(|pick| owner_of(&pick.holding, &topology).index());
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
    fn survey(&self, area: Area, scope: &mut Scope, action: &Action) -> Result<HashSet<MessageId>> {
        let (mut shares, mut seen, mut repeated) =
            (ShareSet::default(), HashSet::default(), HashSet::default());
        self.walk(area, scope.clone(), Order::ByRecord, |picks| {
            for pick in picks.iter().filter(|pick| action.concerns(pick)) {
                shares.insert(pick.holding.into());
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
        picks: &[Pick<'_>],
        plan: impl Fn(&Pick<'_>, &Topology) -> Result<Change, Obstacle>,
    ) -> Result<Applied> {
        let _turn = self.control.take_turn();
        let topology = self.control.topology();
        let worker = owner_of(&picks[0].holding, &topology);
        let picks = picks
            .iter()
            .take(limits::DESK_SHARES)
            .take_while(|pick| owner_of(&pick.holding, &topology) == worker);
        let (room, held) = self.confirm(worker, picks.clone().map(|pick| pick.holding).collect())?;
        let plan = |(pick, held): (&Pick<'_>, bool)| {
            if held { plan(pick, &topology) } else { Err(Obstacle::InFlight) }
        };
        self.apply(worker, room, picks.zip(held).map(plan))
    }

    /// Waits for all that the worker has done to commit, and then says how much it takes in one errand, and which
    /// of the holdings are as they were. The turn has to be held from here until they are changed.
    fn confirm(&self, worker: WorkerId, holdings: Vec<Holding>) -> Result<(usize, Vec<bool>)> {
        let room = self.control.commit(worker, |engine| engine.room_for_changes())?;
        let held = self.journal.ask(move |journal| {
            holdings.iter().map(|holding| walk::still_holds(journal.ledger(), holding)).collect()
        })?;
        Ok((room, held))
    }

    /// Commits the first of the `plans`, as many as fill the `room`, and has a result for each of those.
    pub(super) fn apply(
        &self,
        worker: WorkerId,
        room: usize,
        mut plans: impl Iterator<Item = Result<Change, Obstacle>>,
    ) -> Result<Applied> {
        let (mut changes, mut obstacles, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < room
            && obstacles.len() < limits::DESK_SHARES
            && let Some(plan) = plans.next()
        {
            bytes += plan.as_ref().map_or(0, Change::weight);
            obstacles.push(plan.map(|change| changes.push(change)).err());
        }
        self.go_on()?;
        let replacing = changes.iter().map(Change::replacing_bytes).sum();
        if replacing > 0 {
            match self.journal.ask(move |journal| journal.room_for_changes(replacing))? {
                Room::Now => {}
                Room::Soon => return Ok(Err(Hindrance::MakingRoom)),
                Room::None => return Ok(Err(Hindrance::DiskFull)),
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
                has_copies |= picks.iter().any(|pick| pick.share.is_copy());
                for of_record in
                    picks.chunk_by(|one, next| std::ptr::eq(one.message.bytes, next.message.bytes))
                {
                    let originals = of_record.iter().filter(|pick| !pick.share.is_copy());
                    found.extend(originals.map(|pick| (pick.holding, records.len())));
                    let mut record = Vec::new();
                    of_record[0].message.copy_to(&mut record);
                    records.push(record);
                }
                Ok(Continue(()))
            },
        )?;
        let refuse = |obstacle| Refusal::Invalid(format!("the edited message cannot be sent: {obstacle}"));
        if found.is_empty() && has_copies {
            bail!(refuse(Obstacle::NotRouted));
        }
        let picks: Vec<_> =
            found.iter().filter_map(|&(holding, record)| Pick::new(holding, &records[record])).collect();
        let mut patience = Patience::default();
        loop {
            let turn = self.control.take_turn();
            let topology = self.control.topology();
            let Some(worker) = picks.first().map(|pick| owner_of(&pick.holding, &topology)) else { break };
            let (room, held) = self.confirm(worker, picks.iter().map(|pick| pick.holding).collect())?;
            if held.contains(&false) {
                break;
            }
            let change = desk::edit(&picks, typed, &topology).map_err(refuse)?;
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
