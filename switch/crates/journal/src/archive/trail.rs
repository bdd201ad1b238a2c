//! Gathers a message's *trail*: all of its records, outcomes, edits and resends that the archive holds.

use std::net::SocketAddr;

use anyhow::Result;
use foldhash::HashMap;
use matip_common::time::Timestamp;
use matip_record::{
    Delivery, MessageId, MessageRecord, NO_LINK, OperatorAction, Outcome, OutcomeKind, Outcomes, Record,
};

use super::ArchiveView;
use super::query::{BlockQuery, Term};
use crate::filter::Matcher;
use crate::format::LogPosition;

/// How many trails are best gathered at once. That reads several blocks and indexes, however few are wanted.
pub const MANY_TRAILS: usize = 16 << 10;
/// How many trails can be gathered at once whatever their size.
pub const FEW_TRAILS: usize = 1024;
/// The memory that more than [`FEW_TRAILS`] may take, with their messages.
const MAX_BYTES: usize = 32 << 20;

/// An owned copy of a message's record.
pub struct OwnedMessage(Vec<u8>);

impl OwnedMessage {
    pub fn new(message: &MessageRecord<'_>) -> OwnedMessage {
        let mut record = Vec::new();
        message.copy_to(&mut record);
        OwnedMessage(record)
    }

    pub fn get(&self) -> MessageRecord<'_> {
        MessageRecord::parse(&self.0).expect("it is a copy of a message")
    }
}

pub enum TrailStep {
    Record(OwnedMessage),
    Outcome(Timestamp, Outcome),
    /// A new message that an edit or a resend made of this one.
    Child(OwnedMessage),
}

impl TrailStep {
    fn bytes(&self) -> usize {
        size_of::<(LogPosition, TrailStep)>()
            + match self {
                TrailStep::Record(owned) | TrailStep::Child(owned) => owned.0.len(),
                TrailStep::Outcome(..) => 0,
            }
    }
}

/// The steps of one message, oldest first. Retention may have removed the first ones.
#[derive(Default)]
pub struct Trail(pub Vec<(LogPosition, TrailStep)>);

pub type Trails = HashMap<MessageId, Trail>;

/// Whether this is the first record with its ID.
pub fn is_first(message: &MessageRecord<'_>) -> bool {
    !message.is_carried_forward() && !is_replacement(message)
}

/// Whether an operator's action wrote this record for a message that existed before, as a move does.
pub fn is_replacement(message: &MessageRecord<'_>) -> bool {
    message.operator_action().is_some_and(|action| !action.creates_message())
}

/// Who sent the message, unless the switch or an operator wrote it.
pub fn peer(message: &MessageRecord<'_>) -> Option<SocketAddr> {
    let is_operators = message.operator_action().is_some_and(OperatorAction::creates_message);
    Some(message.peer()).filter(|peer| !peer.ip().is_unspecified() && !is_operators)
}

/// Whether the addressees are another switch's to deliver. Any other delivery is identified by its link and position.
pub fn is_not_ours(delivery: &Delivery<'_>) -> bool {
    delivery.link() == NO_LINK && delivery.reason().is_none()
}

/// Gives each outcome a distinct position within its record, so that a cursor can point between two.
pub fn positioned(at: LogPosition, outcomes: Outcomes<'_>) -> impl Iterator<Item = (LogPosition, Outcome)> {
    (at.offset..).map(move |offset| LogPosition { offset, ..at }).zip(outcomes)
}

impl Trail {
    pub fn steps(&self) -> impl Iterator<Item = &TrailStep> {
        self.0.iter().map(|(_, step)| step)
    }

    pub fn records(&self) -> impl Iterator<Item = MessageRecord<'_>> {
        self.steps()
            .filter_map(|step| if let TrailStep::Record(owned) = step { Some(owned.get()) } else { None })
    }

    /// The delivery that an outcome refers to, and its record.
    pub fn delivery_of(&self, outcome: &Outcome) -> Option<(MessageRecord<'_>, Delivery<'_>)> {
        let named = |delivery: &Delivery<'_>| {
            !is_not_ours(delivery)
                && (delivery.link(), delivery.position()) == (outcome.queue.link, outcome.position)
        };
        let mut records = self.records().filter(|message| message.priority == outcome.queue.priority);
        records.find_map(|message| Some((message, message.deliveries().find(named)?)))
    }

    /// The first step at which the message matches.
    pub fn first_match(&self, matcher: &Matcher) -> Option<(LogPosition, MessageRecord<'_>)> {
        self.0.iter().find_map(|(position, step)| match step {
            TrailStep::Record(owned) => matches(matcher, &owned.get()).then(|| (*position, owned.get())),
            TrailStep::Outcome(_, outcome @ Outcome { kind: OutcomeKind::Intercepted(reason), .. })
                if matcher.filter.reason.is_some() =>
            {
                let (message, delivery) = self.delivery_of(outcome)?;
                (matcher.matches_delivery(&delivery, Some(*reason)) && matcher.matches_message(&message))
                    .then_some((*position, message))
            }
            _ => None,
        })
    }
}

pub fn matches(matcher: &Matcher, message: &MessageRecord<'_>) -> bool {
    message.deliveries().any(|delivery| matcher.matches_delivery(&delivery, delivery.reason()))
        && matcher.matches_message(message)
}

/// Returns a trail for each of the IDs. It is empty if the archive has nothing of that message. Returns `None` if the
/// trails take too much memory, which [`FEW_TRAILS`] never do.
pub fn gather(view: &ArchiveView, ids: impl IntoIterator<Item = MessageId>) -> Result<Option<Trails>> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    ids.dedup();
    let mut trails: Trails = ids.iter().map(|&id| (id, Trail::default())).collect();
    let (queries, mut unfinished, mut bytes) = ([BlockQuery(vec![Term::Ids(&ids)])], ids.len(), 0);
    for number in view.segments().rev() {
        // No record names a message before its first one, so older segments have nothing more.
        if unfinished == 0 {
            break;
        }
        let Some((mut segment, blocks)) = view.select(number, &queries)? else { continue };
        for block in blocks {
            let mut add = |Trail(steps): &mut Trail, at, step: TrailStep| {
                bytes += step.bytes();
                steps.push((at, step));
            };
            view.read(&mut segment, block, |at, record| match record {
                Record::Message(message) => {
                    if let Some(trail) = trails.get_mut(&message.id()) {
                        add(trail, at, TrailStep::Record(OwnedMessage::new(&message)));
                        unfinished = unfinished.saturating_sub(is_first(&message).into());
                    }
                    let parent = message.parent().filter(|_| is_first(&message));
                    if let Some(trail) = parent.and_then(|id| trails.get_mut(&id)) {
                        add(trail, at, TrailStep::Child(OwnedMessage::new(&message)));
                    }
                }
                Record::Outcomes(outcomes) => {
                    let time = outcomes.time;
                    for (at, outcome) in positioned(at, outcomes) {
                        if let Some(trail) = trails.get_mut(&outcome.id) {
                            add(trail, at, TrailStep::Outcome(time, outcome));
                        }
                    }
                }
                _ => {}
            })?;
            if bytes > MAX_BYTES && ids.len() > FEW_TRAILS {
                return Ok(None);
            }
        }
    }
    trails.values_mut().for_each(|Trail(steps)| steps.sort_by_key(|(at, _)| *at));
    Ok(Some(trails))
}
