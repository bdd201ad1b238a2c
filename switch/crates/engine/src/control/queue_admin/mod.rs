//! What an operator does to queued and intercepted shares.
//!
//! An [`Action`] becomes a [`Change`] on the operator's thread, which does the reading, routing and writing. A worker
//! only [applies](crate::Engine::apply) it: it takes the share out of its queue, and puts the outcome and any new
//! record in one batch, so that a crash finds both or neither.

mod action;
mod apply;
mod edit;
mod redirect;
mod sequel;

use bytes::BytesMut;
use matip_record::{Outcome, OutcomeKind, QueueEntry, Reason, SelectedEntry, WorkerId};

pub use self::action::{ActionLimits, QueueAction, resend};
pub use self::apply::ApplyError;
pub use self::edit::{edit, editable_text};
use crate::Topology;

/// The end of some shares of one message, and the record that takes their place. Either may be missing.
#[derive(Default)]
pub struct QueueChange {
    ends: Vec<End>,
    record: BytesMut,
}

struct End {
    outcome: Outcome,
    queued: bool,
    circulated: bool,
    copy: bool,
}

impl QueueChange {
    /// The bytes that it adds to the journal, about.
    pub fn journal_bytes(&self) -> usize {
        self.record.len() + matip_record::outcomes_length(self.ends.len())
    }

    /// Its weight, if it writes a message in the place of another.
    pub fn replacement_bytes(&self) -> u64 {
        if self.record.is_empty() || self.ends.is_empty() { 0 } else { self.journal_bytes() as u64 }
    }
}

impl End {
    fn new(pick: &SelectedEntry<'_>, fate: OutcomeKind) -> End {
        End {
            outcome: pick.outcome(fate),
            queued: pick.entry.reason.is_none(),
            circulated: pick.entry.reason == Some(Reason::Circulating),
            copy: pick.delivery.is_copy(),
        }
    }
}

/// The one worker that may change an entry. The intercept is in no worker's memory, so any would do for that.
pub fn owner_of(holding: &QueueEntry, topology: &Topology) -> WorkerId {
    if holding.reason.is_some() { WorkerId(0) } else { topology.link(holding.queue.link).owner }
}
