//! A worker's part in an operator's action.

use matip_common::limits;
use matip_record as record;
use matip_record::{
    MessageId, MessageRecord, NO_LINK, OperatorAction, Outcome, OutcomeKind, QueueEntry, SkipReason,
};

use super::{End, QueueChange};
use crate::context::Context;
use crate::links::Links;
use crate::{Counter, Engine};

/// Why a worker takes no changes now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error(
        "the disk is full, and has no room for what this would add; deliver, purge or discard something first"
    )]
    DiskFull,
    #[error("the journal is making room on a full disk")]
    MakingRoom,
    #[error("the switch is stopping")]
    Stopping,
}

impl Engine {
    /// The bytes that one call of [`Engine::apply`] should add to the journal.
    pub fn room_for_changes(&self) -> usize {
        (self.cx.batcher.credit_bytes / 4).min(limits::ACTION_WRITE_BYTES)
    }

    /// Whether a share would leave marked. `None` if it is on its way, or gone.
    pub fn would_be_marked(&self, holding: &QueueEntry, is_copy: bool) -> Option<bool> {
        if holding.reason.is_some() {
            return Some(holding.possible_duplicate);
        }
        let link = self.links.links.get(holding.queue.link.index())?.as_ref()?;
        link.queues[holding.queue.priority.index()].standing(holding.position, is_copy)
    }

    /// Makes the changes, and gives the ID of each one's message: a new one for an edit or a resend.
    ///
    /// Their shares have to be [this worker's](Holding::worker), and have to have been in the journal after all
    /// earlier changes had committed. Nothing else keeps an entry of the intercept from being sent twice. The journal
    /// has to have had room for their [`Change::replacing_bytes`].
    pub fn apply(
        &mut self,
        changes: &[QueueChange],
    ) -> Result<Vec<Result<MessageId, SkipReason>>, ApplyError> {
        let Engine { links, cx, .. } = self;
        if cx.stopping {
            return Err(ApplyError::Stopping);
        }
        // What takes the place of something else is how a full disk is drained. A resend only adds.
        if cx.intake.disk_full && changes.iter().any(|change| change.ends.is_empty()) {
            return Err(ApplyError::DiskFull);
        }
        for End { outcome, .. } in changes.iter().flat_map(|change| &change.ends).filter(|end| end.queued) {
            links.stir(outcome.queue.link).0.queues[outcome.queue.priority.index()].forget_struck();
        }
        Ok(changes.iter().map(|change| apply(change, links, cx)).collect())
    }
}

fn apply(change: &QueueChange, links: &mut Links, cx: &mut Context) -> Result<MessageId, SkipReason> {
    let mut outcomes = Vec::new();
    // A change that ends a queued share ends no other, so nothing is left half done here.
    for end in &change.ends {
        let marked = if end.queued { strike(end, links, cx)? } else { end.outcome.possible_duplicate };
        outcomes.push(Outcome { possible_duplicate: marked, ..end.outcome });
        cx.counters.count(end.counter());
    }
    if change.record.is_empty() {
        outcomes.iter().for_each(|&outcome| cx.batcher.add_outcome(outcome, cx.now, cx.wall));
        return Ok(outcomes[0].id);
    }

    let message = MessageRecord::parse(&change.record).expect("a change has a message record, or none");
    cx.laps.recall(&message, change.ends.iter().any(|end| end.circulated), cx.now);
    let stamp = message
        .operator_action()
        .is_some_and(OperatorAction::creates_message)
        .then(|| cx.stamp(message.priority));
    let out = cx.batcher.room_for(change.journal_bytes());
    if !outcomes.is_empty() {
        record::write_outcomes(out, cx.wall, &outcomes);
    }
    let start = out.len();
    out.extend_from_slice(&change.record);
    stamp.inspect(|&stamp| record::restamp(&mut out[start..], stamp));
    if outcomes.iter().any(|outcome| outcome.possible_duplicate) {
        record::set_possible_duplicate(&mut out[start..]);
    }
    for link in message.deliveries().map(|share| share.link()).filter(|&link| link != NO_LINK) {
        cx.topology.link(link).enter_regardless();
        cx.batcher.add_reader(cx.topology.link(link).owner);
    }
    cx.counters.add(Counter::Resent, (message.operator_action() == Some(OperatorAction::Resent)).into());
    Ok(stamp.map_or(message.id(), |stamp| stamp.id))
}

/// Takes a share out of its queue, and says whether it may have left.
fn strike(End { outcome, copy, .. }: &End, links: &mut Links, cx: &mut Context) -> Result<bool, SkipReason> {
    let (link, depot) = links.stir(outcome.queue.link);
    let queue = &mut link.queues[outcome.queue.priority.index()];
    let marked = queue.standing(outcome.position, *copy).filter(|_| outcome.position < queue.tail);
    let marked = marked.ok_or(SkipReason::InFlight)?;
    queue.strike(outcome.position, cx).into_iter().for_each(|parcel| depot.give_back(parcel));
    link.leave(cx);
    Ok(marked)
}

impl End {
    fn counter(&self) -> Counter {
        match (self.queued, self.outcome.kind) {
            (false, OutcomeKind::Discarded) => Counter::Discarded,
            (false, _) => Counter::Released,
            _ if self.copy => Counter::CopiesWithdrawn,
            (true, OutcomeKind::Discarded) => Counter::Purged,
            (true, OutcomeKind::Intercepted(_)) => Counter::InterceptedLater,
            (true, _) => Counter::Moved,
        }
    }
}
