//! Sends delivered messages again.

use anyhow::{Result, bail};
use matip_engine::queue_admin::ActionLimits;
use matip_engine::{Topology, queue_admin};
use matip_journal::archive::resend::{ResendChoice, TimeBasis};
use matip_journal::queue_scan::{DeliveryId, DeliverySet};
use matip_record::{LinkId, WorkerId};

use super::{ActionResult, ActionScope, Patience, QueueAdmin, QueueAdminError};

impl QueueAdmin<'_> {
    /// Sends what was delivered and is in the scope again, marked: each share on the link that it was queued for, or
    /// all on the link `to`.
    pub fn resend(
        &self,
        scope: ActionScope,
        times: TimeBasis,
        to: Option<LinkId>,
        tally: &mut ActionResult,
    ) -> Result<()> {
        if scope.filter.reason.is_some() {
            bail!(QueueAdminError::Invalid(
                "`reason` is for the intercept, and a resend is of what was delivered".into()
            ));
        }
        let reach = scope.reach();
        let matcher = scope.filter.bind(&self.names()).map_err(QueueAdminError::Invalid)?;
        let lacks_messages =
            self.journal.archive()?.choose_resends(matcher.clone(), times, &mut |mut choices| {
                self.go_on()?;
                if let Some(only) = &scope.only {
                    choices.retain_mut(|choice| narrow(choice, only));
                }
                self.resend_these(&choices, to, &reach, tally)
            })?;
        let archive = self.journal.coverage()?;
        tally.incomplete = lacks_messages || archive.may_have_lost(&matcher);
        tally.oldest = Some(archive.oldest.into());
        Ok(())
    }

    fn resend_these(
        &self,
        mut choices: &[ResendChoice<'_>],
        to: Option<LinkId>,
        reach: &ActionLimits,
        tally: &mut ActionResult,
    ) -> Result<()> {
        let plan = |(message, shares): &ResendChoice<'_>, topology: &Topology| {
            queue_admin::resend(*message, shares.clone()?, to, reach, topology)
        };
        if tally.dry_run {
            let topology = self.control.topology();
            for choice @ (message, shares) in choices {
                let result = plan(choice, &topology);
                let counted = shares.iter().flatten().filter(|_| result.is_ok());
                counted.for_each(|share| tally.counted.insert(DeliveryId::of(message, share)));
                tally.count(result);
            }
            return Ok(());
        }
        let (mut patience, worker) = (Patience::default(), WorkerId(0));
        while !choices.is_empty() {
            let turn = self.control.lock_changes();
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
fn narrow((message, shares): &mut ResendChoice<'_>, only: &DeliverySet) -> bool {
    let Ok(shares) = shares else { return false };
    shares.retain(|share| only.contains(DeliveryId::of(message, share)));
    !shares.is_empty()
}
