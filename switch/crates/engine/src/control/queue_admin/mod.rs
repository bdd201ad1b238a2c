//! Plans what an operator does to queued and intercepted deliveries: move, purge, retry, redirect, edit or resend.
//!
//! A [`QueueAction`] becomes a [`QueueChange`] on the operator's thread, which does the reading, routing and writing. A
//! worker only [applies](crate::Engine::apply) it: it takes the delivery out of its queue, and puts the outcome and any new
//! record in one batch, so that after a crash there are both or neither.

mod action;
mod edit;
mod redirect;
mod replacement;

use bytes::BytesMut;
use matip_record::{Outcome, OutcomeKind, QueueEntry, Reason, SelectedEntry, WorkerId};

pub use self::action::{ActionLimits, QueueAction, resend};
pub use self::edit::{edit, editable_text};
use crate::topology::Topology;

/// Ends some deliveries of one message, and adds the record that takes their place. Either part may be empty.
#[derive(Default)]
pub struct QueueChange {
    pub(crate) ends: Vec<End>,
    pub(crate) record: BytesMut,
}

/// One delivery that a change ends.
pub(crate) struct End {
    pub outcome: Outcome,
    /// Whether the delivery is in a queue, and not in the intercept.
    pub queued: bool,
    /// Whether it was intercepted for going round in a loop between switches.
    pub circulated: bool,
    pub copy: bool,
}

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

impl QueueChange {
    /// About how many bytes the change adds to the journal.
    pub fn journal_bytes(&self) -> usize {
        self.record.len() + matip_record::outcomes_length(self.ends.len())
    }

    /// The bytes that the change adds if it replaces one message record by another, and else zero.
    pub fn replacement_bytes(&self) -> u64 {
        if self.record.is_empty() || self.ends.is_empty() { 0 } else { self.journal_bytes() as u64 }
    }
}

impl End {
    fn new(selected: &SelectedEntry<'_>, kind: OutcomeKind) -> End {
        End {
            outcome: selected.outcome(kind),
            queued: selected.entry.reason.is_none(),
            circulated: selected.entry.reason == Some(Reason::Circulating),
            copy: selected.delivery.is_copy(),
        }
    }
}

/// The only worker that may change this entry. No worker holds the intercept in memory, so the first is chosen for it.
pub fn owner_of(entry: &QueueEntry, topology: &Topology) -> WorkerId {
    if entry.reason.is_some() { WorkerId(0) } else { topology.link(entry.queue.link).owner }
}
