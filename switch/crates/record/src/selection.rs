//! The undelivered messages that an operator selects, and why one may have to stay where it is.

use std::fmt;

use crate::{Fate, Message, Outcome, QueueId, Reason, Share};

/// Where the journal holds an undelivered share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub queue: QueueId,
    pub position: u64,
    /// Why it is in the intercept, if it is.
    pub reason: Option<Reason>,
    /// Whether it may have left before it was intercepted. Of a queued share, only its link's home knows.
    pub marked: bool,
}

/// A holding with its record.
#[derive(Clone, Copy)]
pub struct Pick<'a> {
    pub holding: Holding,
    pub message: Message<'a>,
    pub share: Share<'a>,
}

impl<'a> Pick<'a> {
    pub fn new(holding: Holding, record: &'a [u8]) -> Option<Pick<'a>> {
        let (message, place) = (Message::parse(record)?, (holding.queue.link, holding.position));
        let share =
            message.shares().find(|share| !share.settled() && (share.link(), share.position()) == place)?;
        Some(Pick { holding, message, share })
    }

    pub fn outcome(&self, fate: Fate) -> Outcome {
        let Holding { queue, position, marked, .. } = self.holding;
        Outcome { id: self.message.id(), queue, position, fate, marked }
    }
}

/// Why a share stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    InFlight,
    AlreadyThere,
    UnknownLink,
    /// A copy or a service message, which is for a link and not for its addressees.
    NotRouted,
    /// A copy, which another link would take for a second original.
    Copy,
    /// The operator has named a message, and not which of its shares.
    SeveralShares,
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
    Because(Reason),
}

impl Obstacle {
    /// The word for JSON.
    pub fn name(self) -> &'static str {
        match self {
            Obstacle::InFlight => "in_flight",
            Obstacle::AlreadyThere => "already_there",
            Obstacle::UnknownLink => "unknown_link",
            Obstacle::NotRouted => "not_routed",
            Obstacle::Copy => "copy",
            Obstacle::SeveralShares => "several_shares",
            Obstacle::SeveralAddressees => "several_addressees",
            Obstacle::OtherAddressees => "other_addressees",
            Obstacle::ResentWithOriginal => "resent_with_original",
            Obstacle::NobodyNew => "nobody_new",
            Obstacle::NotDelivered => "not_delivered",
            Obstacle::Because(reason) => reason.name(),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Obstacle::InFlight => "it is on its way to the peer, or has just gone",
            Obstacle::NotDelivered => "it has not been delivered",
            Obstacle::ResentWithOriginal => "it is itself a resend, of a message that is also chosen",
            Obstacle::Copy => "it is a copy, which leaves its link only if copies are asked for",
            Obstacle::SeveralShares => {
                "its message goes several ways; choose one by its link, reason or addressee"
            }
            Obstacle::SeveralAddressees => "it has several addressees; say which of them to replace",
            Obstacle::OtherAddressees => "it is also for addressees that were not named",
            Obstacle::AlreadyThere => "it is in that queue already",
            Obstacle::UnknownLink => "its link is not in the configuration",
            Obstacle::NotRouted => "a copy or a service message follows no route; name a link for it",
            Obstacle::NobodyNew => "it names no addressee that is left to serve",
            Obstacle::Because(reason) => return reason.fmt(f),
        })
    }
}
