//! Carries out an operator's actions.

use std::ops::ControlFlow::Continue;

use anyhow::{Result, bail};

use super::listing::missing;
use super::{Desk, Patience, Refusal, Tally};
use crate::engine::desk::{self, Action, Change, Hindrance, Holding, Obstacle, Pick};
use crate::engine::record::MessageId;
use crate::engine::{LinkId, WorkerId};
use crate::journal::archive::resending::Choice;
use crate::journal::filter::Filter;
use crate::journal::walk::{self, Area};
use crate::limits;

type Applied = Result<Vec<Result<MessageId, Obstacle>>, Hindrance>;

impl Desk<'_> {
    /// Takes an action on all that fits the filter now. After an error, `tally` has what was done until then.
    pub fn act(&self, area: Area, filter: Filter, action: &Action, tally: &mut Tally) -> Result<()> {
        self.walk(area, filter, None, |mut picks| {
            if tally.dry_run {
                let topology = self.control.topology();
                for (pick, standing) in picks.iter().zip(self.standings(picks)?) {
                    tally.count(action.plan(pick, &topology).and(standing.ok_or(Obstacle::InFlight)));
                }
                return Ok(Continue(()));
            }
            let mut patience = Patience::default();
            while !picks.is_empty() {
                match self.act_on_some(picks, action)? {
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

    /// Deals with as many of the first `picks` as make one errand, and has a result for each.
    fn act_on_some(&self, picks: &[Pick<'_>], action: &Action) -> Result<Applied> {
        let _turn = self.control.take_turn();
        let topology = self.control.topology();
        let worker = picks[0].holding.worker(&topology);
        let picks = picks.iter().take_while(|pick| pick.holding.worker(&topology) == worker);
        let (room, held) = self.confirm(worker, picks.clone().map(|pick| pick.holding).collect())?;
        let plan = |(pick, held): (&Pick<'_>, bool)| {
            if held { action.plan(pick, &topology) } else { Err(Obstacle::InFlight) }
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
    fn apply(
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
        let (mut found, mut has_copies) = (Vec::new(), false);
        self.walk(Area::Intercept, Filter { id: vec![id], ..Filter::default() }, None, |picks| {
            has_copies |= picks.iter().any(|pick| pick.share.is_copy());
            for pick in picks.iter().filter(|pick| !pick.share.is_copy()) {
                let mut record = Vec::new();
                pick.message.copy_to(&mut record);
                found.push((pick.holding, record));
            }
            Ok(Continue(()))
        })?;
        let refuse = |obstacle| Refusal::Invalid(format!("the edited message cannot be sent: {obstacle}"));
        if found.is_empty() && has_copies {
            bail!(refuse(Obstacle::NotRouted));
        }
        let picks: Vec<_> =
            found.iter().filter_map(|(holding, record)| Pick::new(*holding, record)).collect();
        let mut patience = Patience::default();
        loop {
            let turn = self.control.take_turn();
            let topology = self.control.topology();
            let Some(worker) = picks.first().map(|pick| pick.holding.worker(&topology)) else { break };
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

    /// Sends what was delivered and fits the filter again, marked: each share on the link that it was queued for, or
    /// all on the link `to`.
    pub fn resend(&self, filter: Filter, to: Option<LinkId>, tally: &mut Tally) -> Result<()> {
        if filter.reason.is_some() {
            bail!(Refusal::Invalid(
                "`reason` is for the intercept, and a resend is of what was delivered".into()
            ));
        }
        let matcher = filter.bind(&self.names()).map_err(Refusal::Invalid)?;
        self.journal.archive()?.choose(matcher, &mut |choices| self.resend_these(choices, to, tally))
    }

    fn resend_these(&self, mut messages: &[Choice<'_>], to: Option<LinkId>, tally: &mut Tally) -> Result<()> {
        let (mut patience, worker) = (Patience::default(), WorkerId(0));
        while !messages.is_empty() {
            let turn = self.control.take_turn();
            let topology = self.control.topology();
            let plans = messages
                .iter()
                .map(|(message, shares)| desk::resend(*message, shares.clone(), to, &topology));
            if tally.dry_run {
                drop(turn);
                plans.for_each(|plan| tally.count(plan));
                break;
            }
            let applied =
                self.apply(worker, self.control.ask(worker, |engine, _| engine.room_for_changes())?, plans)?;
            drop(turn);
            match applied {
                Ok(results) => {
                    (messages, patience) = (&messages[results.len()..], Patience::default());
                    results.into_iter().for_each(|result| tally.count(result));
                }
                Err(hindrance) => patience.wait(hindrance)?,
            }
        }
        Ok(())
    }
}
