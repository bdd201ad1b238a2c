//! A worker's part in an operator's action. It takes deliveries out of their queues, and puts their outcomes and any
//! replacement record in one batch, so that a crash finds both or neither.

use matip_record::{
    self as record, MessageId, MessageRecord, NO_LINK, OperatorAction, Outcome, OutcomeKind, SkipReason,
};

use super::queue_admin::{ApplyError, End, QueueChange};
use crate::batcher::Batcher;
use crate::egress::Egress;
use crate::environment::Environment;
use crate::metrics::{Counter, Metrics};

/// The ID of the message that a change was made to, or why the change was skipped.
pub type Applied = Result<MessageId, SkipReason>;

pub fn apply(
    changes: &[QueueChange],
    env: &Environment,
    egress: &mut Egress,
    batcher: &mut Batcher,
    metrics: &mut Metrics,
) -> Result<Vec<Applied>, ApplyError> {
    if env.stopping {
        return Err(ApplyError::Stopping);
    }
    // A full disk is drained by changes that replace something. A resend only adds.
    if batcher.disk_full && changes.iter().any(|change| change.ends.is_empty()) {
        return Err(ApplyError::DiskFull);
    }
    let queued = changes.iter().flat_map(|change| &change.ends).filter(|end| end.queued);
    queued.for_each(|end| egress.removals_committed(end.outcome.queue));
    let apply_one = |change: &QueueChange| {
        // A change that ends a queued delivery ends no other, so a failure leaves nothing half done.
        let outcomes = change.ends.iter().map(|end| {
            let mut outcome = end.outcome;
            if end.queued {
                outcome.possible_duplicate =
                    egress.remove(&outcome, end.copy, env).ok_or(SkipReason::InFlight)?;
            }
            metrics.count(counter_for(end));
            Ok(outcome)
        });
        let outcomes: Vec<Outcome> = outcomes.collect::<Result<_, _>>()?;
        if change.record.is_empty() {
            outcomes.iter().for_each(|&outcome| batcher.add_outcome(outcome, env));
            return Ok(outcomes[0].id);
        }
        Ok(write_replacement(change, &outcomes, env, batcher, metrics))
    };
    Ok(changes.iter().map(apply_one).collect())
}

fn counter_for(end: &End) -> Counter {
    match (end.queued, end.outcome.kind) {
        (false, OutcomeKind::Discarded) => Counter::Discarded,
        (false, _) => Counter::Released,
        _ if end.copy => Counter::CopiesWithdrawn,
        (true, OutcomeKind::Discarded) => Counter::Purged,
        (true, OutcomeKind::Intercepted(_)) => Counter::InterceptedLater,
        (true, _) => Counter::Moved,
    }
}

fn write_replacement(
    change: &QueueChange,
    outcomes: &[Outcome],
    env: &Environment,
    batcher: &mut Batcher,
    metrics: &mut Metrics,
) -> MessageId {
    let message = MessageRecord::parse(&change.record).expect("a change has a message record, or none");
    let circulated = change.ends.iter().any(|end| end.circulated);
    env.topology.shared.recent_messages.recall(&message, circulated, env.now);
    let action = message.operator_action();
    let is_new = action.is_some_and(OperatorAction::creates_message);
    let stamp = is_new.then(|| batcher.stamp(message.priority, env.wall));
    let out = batcher.room_for(change.journal_bytes());
    if !outcomes.is_empty() {
        record::write_outcomes(out, env.wall, outcomes);
    }
    let start = out.len();
    out.extend_from_slice(&change.record);
    stamp.inspect(|&stamp| record::restamp(&mut out[start..], stamp));
    if outcomes.iter().any(|outcome| outcome.possible_duplicate) {
        record::set_possible_duplicate(&mut out[start..]);
    }
    for link in message.deliveries().map(|delivery| delivery.link()).filter(|&link| link != NO_LINK) {
        env.topology.link(link).admit_regardless();
    }
    batcher.index_record(start, env);
    metrics.add(Counter::Resent, (action == Some(OperatorAction::Resent)).into());
    stamp.map_or(message.id(), |stamp| stamp.id)
}
