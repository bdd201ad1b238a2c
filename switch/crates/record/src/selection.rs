//! The undelivered messages that an operator selects, and why one may have to stay where it is.

use std::fmt;

use crate::{Delivery, MessageRecord, Outcome, OutcomeKind, QueueId, Reason};

/// Where the journal holds an undelivered share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueEntry {
    pub queue: QueueId,
    pub position: u64,
    /// Why it is in the intercept, if it is.
    pub reason: Option<Reason>,
    /// Whether it may have left before it was intercepted. Of a queued share, only its link's home knows.
    pub possible_duplicate: bool,
}

/// A holding with its record.
#[derive(Clone, Copy)]
pub struct SelectedEntry<'a> {
    pub entry: QueueEntry,
    pub message: MessageRecord<'a>,
    pub delivery: Delivery<'a>,
}

impl<'a> SelectedEntry<'a> {
    pub fn new(holding: QueueEntry, record: &'a [u8]) -> Option<SelectedEntry<'a>> {
        let (message, place) = (MessageRecord::parse(record)?, (holding.queue.link, holding.position));
        let share = message
            .deliveries()
            .find(|share| !share.is_settled() && (share.link(), share.position()) == place)?;
        Some(SelectedEntry { entry: holding, message, delivery: share })
    }

    pub fn outcome(&self, fate: OutcomeKind) -> Outcome {
        let QueueEntry { queue, position, possible_duplicate: marked, .. } = self.entry;
        Outcome { id: self.message.id(), queue, position, kind: fate, possible_duplicate: marked }
    }
}

/// Why a share stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    InFlight,
    AlreadyThere,
    UnknownLink,
    /// A copy or a service message, which is for a link and not for its addressees.
    NotRouted,
    /// A copy, which another link would take for a second original.
    Copy,
    /// The operator has named a message, and not which of its shares.
    SeveralDeliveries,
    /// The operator has named a share, and not which of its addressees.
    SeveralAddressees,
    /// It has addressees that the operator has not named, and cannot be parted from them.
    OtherAddressees,
    NobodyNew,
    /// It is to be resent, and has not been sent yet.
    NotDelivered,
    /// It is a resend, and its original is resent in its place.
    ResentWithOriginal,
    /// It would only be intercepted.
    WouldBeIntercepted(Reason),
}

impl SkipReason {
    /// The word for JSON.
    pub fn name(self) -> &'static str {
        match self {
            SkipReason::InFlight => "in_flight",
            SkipReason::AlreadyThere => "already_there",
            SkipReason::UnknownLink => "unknown_link",
            SkipReason::NotRouted => "not_routed",
            SkipReason::Copy => "copy",
            SkipReason::SeveralDeliveries => "several_shares",
            SkipReason::SeveralAddressees => "several_addressees",
            SkipReason::OtherAddressees => "other_addressees",
            SkipReason::ResentWithOriginal => "resent_with_original",
            SkipReason::NobodyNew => "nobody_new",
            SkipReason::NotDelivered => "not_delivered",
            SkipReason::WouldBeIntercepted(reason) => reason.name(),
        }
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            SkipReason::InFlight => "it is on its way to the peer, or has just gone",
            SkipReason::NotDelivered => "it has not been delivered",
            SkipReason::ResentWithOriginal => "it is itself a resend, of a message that is also chosen",
            SkipReason::Copy => "it is a copy, which leaves its link only if copies are asked for",
            SkipReason::SeveralDeliveries => {
                "its message goes several ways; choose one by its link, reason or addressee"
            }
            SkipReason::SeveralAddressees => "it has several addressees; say which of them to replace",
            SkipReason::OtherAddressees => "it is also for addressees that were not named",
            SkipReason::AlreadyThere => "it is in that queue already",
            SkipReason::UnknownLink => "its link is not in the configuration",
            SkipReason::NotRouted => "a copy or a service message follows no route; name a link for it",
            SkipReason::NobodyNew => "it names no addressee that is left to serve",
            SkipReason::WouldBeIntercepted(reason) => return reason.fmt(f),
        })
    }
}
