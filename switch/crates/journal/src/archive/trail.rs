//! Gathers all that the archive holds of some messages: their records, their outcomes and their children.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::Index;

use anyhow::Result;
use matip_common::time::Timestamp;
use matip_record::{
    Delivery, MessageId, MessageRecord, NO_LINK, OperatorAction, Outcome, OutcomeKind, Outcomes, Record,
};

use super::query::{Query, Term};
use super::{ArchiveView, Place};
use crate::filter::Matcher;

/// How many trails are followed at once. They are held in memory, with their messages.
pub const TRAILS: usize = 1024;

/// A message record of one's own.
#[derive(Clone)]
pub struct Kept(Vec<u8>);

impl Kept {
    pub fn new(message: &MessageRecord<'_>) -> Kept {
        let mut record = Vec::new();
        message.copy_to(&mut record);
        Kept(record)
    }

    pub fn get(&self) -> MessageRecord<'_> {
        MessageRecord::parse(&self.0).expect("it is a copy of a message")
    }
}

pub enum Step {
    Record(Kept),
    Outcome(Timestamp, Outcome),
    /// An edit or a resend.
    Child(Kept),
}

/// Oldest first. Retention may have taken its beginning.
#[derive(Default)]
pub struct Trail(pub(super) Vec<(Place, Step)>);

/// A trail for each ID that was asked for, which is empty if the archive has nothing of it.
pub struct Trails {
    ids: Vec<MessageId>,
    trails: Vec<Trail>,
}

impl Index<MessageId> for Trails {
    type Output = Trail;

    fn index(&self, id: MessageId) -> &Trail {
        &self.trails[self.ids.binary_search(&id).expect("it was asked for")]
    }
}

/// Whether this is the first record with its ID.
pub fn is_first(message: &MessageRecord<'_>) -> bool {
    !message.is_carried_forward() && message.operator_action().is_none_or(OperatorAction::creates_message)
}

/// Who sent it, unless it is a service message or an operator's.
pub fn peer(message: &MessageRecord<'_>) -> Option<SocketAddr> {
    Some(message.peer()).filter(|peer| {
        !peer.ip().is_unspecified() && !message.operator_action().is_some_and(OperatorAction::creates_message)
    })
}

/// Whether the share is nobody's to deliver. Any other is known by its link and position.
pub fn is_foreign(share: &Delivery<'_>) -> bool {
    share.link() == NO_LINK && share.reason().is_none()
}

/// Gives each outcome a place of its own within its record.
pub(super) fn placed(place: Place, outcomes: Outcomes<'_>) -> impl Iterator<Item = (Place, Outcome)> {
    (place.offset..).map(move |offset| Place { offset, ..place }).zip(outcomes)
}

impl Trail {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.0.iter().map(|(_, step)| step)
    }

    pub fn records(&self) -> impl Iterator<Item = MessageRecord<'_>> {
        self.steps().filter_map(|step| if let Step::Record(kept) = step { Some(kept.get()) } else { None })
    }

    /// The share that an outcome is of, and its record.
    pub fn share_of(&self, outcome: &Outcome) -> Option<(MessageRecord<'_>, Delivery<'_>)> {
        let named = |share: &Delivery<'_>| {
            !is_foreign(share) && (share.link(), share.position()) == (outcome.queue.link, outcome.position)
        };
        let mut records = self.records().filter(|message| message.priority == outcome.queue.priority);
        records.find_map(|message| Some((message, message.deliveries().find(named)?)))
    }

    /// The first step by which the message fits.
    pub(super) fn first_fit(&self, matcher: &Matcher) -> Option<(Place, MessageRecord<'_>)> {
        self.0.iter().find_map(|(place, step)| match step {
            Step::Record(kept) => fits(matcher, &kept.get()).then(|| (*place, kept.get())),
            Step::Outcome(_, outcome @ Outcome { kind: OutcomeKind::Intercepted(reason), .. })
                if matcher.filter.reason.is_some() =>
            {
                let (message, share) = self.share_of(outcome)?;
                (matcher.matches_delivery(&share, Some(*reason)) && matcher.matches_message(&message))
                    .then_some((*place, message))
            }
            _ => None,
        })
    }
}

pub fn fits(matcher: &Matcher, message: &MessageRecord<'_>) -> bool {
    message.deliveries().any(|share| matcher.matches_delivery(&share, share.reason()))
        && matcher.matches_message(message)
}

impl ArchiveView {
    pub(super) fn trails(&self, ids: impl IntoIterator<Item = MessageId>) -> Result<Trails> {
        let ids = Vec::from_iter(BTreeSet::from_iter(ids));
        let mut trails: Vec<Trail> = ids.iter().map(|_| Trail::default()).collect();
        let (queries, mut unfinished) = ([Query(vec![Term::Ids(&ids)])], ids.len());
        let find = |id| ids.binary_search(&id).ok();
        for number in self.segments().rev() {
            // Nothing names a message before its first record.
            if unfinished == 0 {
                break;
            }
            let Some(mut segment) = self.open(number)? else { continue };
            for block in self.blocks(&mut segment, &queries)? {
                self.read(&mut segment, block, |place, record| match record {
                    Record::Message(message) => {
                        if let Some(at) = find(message.id()) {
                            trails[at].0.push((place, Step::Record(Kept::new(&message))));
                            unfinished = unfinished.saturating_sub(is_first(&message).into());
                        }
                        if let Some(at) = message.parent().filter(|_| is_first(&message)).and_then(find) {
                            trails[at].0.push((place, Step::Child(Kept::new(&message))));
                        }
                    }
                    Record::Outcomes(outcomes) => {
                        let time = outcomes.time;
                        for (place, outcome) in placed(place, outcomes) {
                            if let Some(at) = find(outcome.id) {
                                trails[at].0.push((place, Step::Outcome(time, outcome)));
                            }
                        }
                    }
                    _ => {}
                })?;
            }
        }
        trails.iter_mut().for_each(|trail| trail.0.sort_by_key(|(place, _)| *place));
        drop(queries);
        Ok(Trails { ids, trails })
    }
}
