//! Sends delivered messages again.

use anyhow::{Result, bail};
use matip_engine::desk::Reach;
use matip_engine::{Topology, desk};
use matip_journal::archive::resending::{Choice, Times};
use matip_journal::walk::{ShareId, ShareSet};
use matip_record::{LinkId, WorkerId};

use super::{Desk, Patience, Refusal, Scope, Tally};

impl Desk<'_> {
    /// Sends what was delivered and is in the scope again, marked: each share on the link that it was queued for, or
    /// all on the link `to`.
    pub fn resend(&self, scope: Scope, times: Times, to: Option<LinkId>, tally: &mut Tally) -> Result<()> {
        if scope.filter.reason.is_some() {
            bail!(Refusal::Invalid(
                "`reason` is for the intercept, and a resend is of what was delivered".into()
            ));
        }
        let reach = scope.reach();
        let matcher = scope.filter.bind(&self.names()).map_err(Refusal::Invalid)?;
        let lacks_messages = self.journal.archive()?.choose(matcher.clone(), times, &mut |mut choices| {
            self.go_on()?;
            if let Some(only) = &scope.only {
                choices.retain_mut(|choice| narrow(choice, only));
            }
            self.resend_these(&choices, to, &reach, tally)
        })?;
        let archive = self.journal.reach()?;
        tally.incomplete = lacks_messages || archive.falls_short_of(&matcher);
        tally.oldest = Some(archive.oldest.into());
        Ok(())
    }

    fn resend_these(
        &self,
        mut choices: &[Choice<'_>],
        to: Option<LinkId>,
        reach: &Reach,
        tally: &mut Tally,
    ) -> Result<()> {
        let plan = |(message, shares): &Choice<'_>, topology: &Topology| {
            desk::resend(*message, shares.clone()?, to, reach, topology)
        };
        if tally.dry_run {
            let topology = self.control.topology();
            for choice @ (message, shares) in choices {
                let result = plan(choice, &topology);
                let counted = shares.iter().flatten().filter(|_| result.is_ok());
                counted.for_each(|share| tally.counted.insert(ShareId::of(message, share)));
                tally.count(result);
            }
            return Ok(());
        }
        let (mut patience, worker) = (Patience::default(), WorkerId(0));
        while !choices.is_empty() {
            let turn = self.control.take_turn();
            let topology = self.control.topology();
            let room = self.control.ask(worker, |engine, _| engine.room_for_changes())?;
            let applied = self.apply(worker, room, choices.iter().map(|choice| plan(choice, &topology)))?;
            drop(turn);
            match applied {
                Ok(results) => {
                    (choices, patience) = (&choices[results.len()..], Patience::default());
                    results.into_iter().for_each(|result| tally.count(result));
                }
                Err(hindrance) => patience.wait(hindrance)?,
            }
        }
        Ok(())
    }
}

/// Keeps the shares that are in the set, and says whether there are any.
fn narrow((message, shares): &mut Choice<'_>, only: &ShareSet) -> bool {
    let Ok(shares) = shares else { return false };
    shares.retain(|share| only.contains(ShareId::of(message, share)));
    !shares.is_empty()
}
