//! What an operator does to queued and intercepted shares.
//!
//! An [`Action`] becomes a [`Change`] on the operator's thread, which does the reading, routing and writing. A worker
//! only [applies](super::Engine::apply) it: it takes the share out of its queue, and puts the outcome and any new
//! record in one batch, so that a crash finds both or neither.

mod action;
mod apply;
mod edit;
mod redirect;
mod sequel;

use std::fmt;

use bytes::BytesMut;

pub use self::action::{Action, Reach, resend};
pub use self::apply::Hindrance;
pub use self::edit::{edit, typed_form};
use super::record::{Fate, Message, Outcome, QueueId, Share};
use super::{Reason, Topology, WorkerId};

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

impl Holding {
    /// The one worker that may change it. The intercept is in no worker's memory, so any would do for that.
    pub fn worker(&self, topology: &Topology) -> WorkerId {
        if self.reason.is_some() { WorkerId(0) } else { topology.link(self.queue.link).home }
    }
}

/// A holding with its record.
#[derive(Clone, Copy)]
pub struct Pick<'a> {
    pub holding: Holding,
    pub message: Message<'a>,
    pub share: Share<'a>,
}

/// The end of some shares of one message, and the record that takes their place. Either may be missing.
#[derive(Default)]
pub struct Change {
    ends: Vec<End>,
    record: BytesMut,
}

struct End {
    outcome: Outcome,
    queued: bool,
    circulated: bool,
    copy: bool,
}

impl Change {
    /// The bytes that it adds to the journal, about.
    pub fn weight(&self) -> usize {
        self.record.len() + super::record::outcomes_length(self.ends.len())
    }

    /// Its weight, if it writes a message in the place of another.
    pub fn replacing_bytes(&self) -> u64 {
        if self.record.is_empty() || self.ends.is_empty() { 0 } else { self.weight() as u64 }
    }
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

    fn end(&self, fate: Fate) -> End {
        End {
            outcome: self.outcome(fate),
            queued: self.holding.reason.is_none(),
            circulated: self.holding.reason == Some(Reason::Circulating),
            copy: self.share.is_copy(),
        }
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
