//! Answers "where is my message?": what became of each addressee, and when.

use anyhow::Result;
use matip_common::text;
use matip_common::time::Timestamp;
use matip_record::{
    Delivery, LinkId, MessageId, MessageRecord, NO_LINK, OperatorAction, Outcome, OutcomeKind, Reason,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::trail::{Step, Trail};
use super::{ArchiveView, trail};
use crate::filter::Summary;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub received: jiff::Timestamp,
    /// The link that it came in on.
    pub from: String,
    /// The socket address that it came from. Null if the switch wrote it.
    pub peer: Option<String>,
    pub origin: Option<String>,
    pub priority: String,
    #[serde(rename = "type")]
    pub message_type: Option<String>,
    pub characters: usize,
    pub possible_duplicate: bool,
    /// The message that it is an edit or a resend of.
    pub parent: Option<String>,
    pub addressees: Vec<Addressee>,
    /// The whole message. Null without the right to read.
    pub text: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Addressee {
    /// Null if the message has none that can be read.
    pub address: Option<String>,
    /// Whether this is the history of a copy that a `[[copy]]` rule asked for.
    pub copy: bool,
    /// Oldest first.
    pub history: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Null if retention has removed the record of it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub time: Option<jiff::Timestamp>,
    /// One of `queued`, `not_ours`, `intercepted`, `delivered`, `expired`, `discarded`, `moved`, `rerouted`, `retried`,
    /// `redirected`, `edited`, `resent`, and `finished` for an end that the archive no longer has.
    pub event: String,
    pub link: Option<String>,
    pub reason: Option<String>,
    /// The message that an edit or a resend made.
    pub id: Option<String>,
}

impl ArchiveView {
    /// `None` if the archive has no such message. `names` are the links', by number.
    pub fn history(&self, id: MessageId, names: &[String]) -> Result<Option<History>> {
        let trail = &self.trails([id])?[id];
        let Some(message) = trail.records().next() else { return Ok(None) };
        let mut teller = Teller { trail, names, addressees: Vec::new() };
        teller.tell();
        let Summary {
            id,
            received,
            from,
            origin,
            priority,
            message_type,
            characters,
            possible_duplicate,
            parent,
            ..
        } = Summary::of_message(&message, names);
        Ok(Some(History {
            id,
            received,
            from,
            peer: trail::peer(&message).map(|peer| peer.to_string()),
            origin,
            priority,
            message_type,
            characters,
            possible_duplicate,
            parent,
            addressees: teller.addressees,
            text: Some(text::unicode(message.bytes)),
        }))
    }
}

struct Teller<'a> {
    trail: &'a Trail,
    names: &'a [String],
    addressees: Vec<Addressee>,
}

impl Teller<'_> {
    fn tell(&mut self) {
        let trail = self.trail;
        self.tell_of_carried();
        // A record that an operator's act wrote has the time of the arrival. That of the act is in the outcome before it.
        let mut acted = None;
        for step in trail.steps() {
            match step {
                Step::Record(kept) if kept.get().is_carried_forward() => {}
                Step::Record(kept) => {
                    let message = kept.get();
                    let time = if trail::is_first(&message) { Some(message.received()) } else { acted };
                    for share in message.deliveries() {
                        self.add(&message, share, self.start(time, &share, share.reason()));
                    }
                }
                Step::Outcome(time, outcome) => {
                    acted = Some(*time);
                    if let Some((message, share)) = trail.share_of(outcome) {
                        self.add(&message, share, self.end(*time, outcome));
                    }
                }
                Step::Child(kept) => self.tell_of_child(&kept.get()),
            }
        }
    }

    /// Shares that are known only from a carried record began before all else.
    fn tell_of_carried(&mut self) {
        let (trail, mut seen) = (self.trail, foldhash::HashSet::default());
        for message in trail.records() {
            for share in message.deliveries() {
                let key = (share.link(), share.position(), trail::is_foreign(&share));
                if !seen.insert(key) || !message.is_carried_forward() {
                    continue;
                }
                let has_outcome = |intercepted: bool| {
                    trail.steps().any(|step| {
                        matches!(step, Step::Outcome(_, outcome)
                            if (outcome.queue.link, outcome.position, false) == key
                                && matches!(outcome.kind, OutcomeKind::Intercepted(_)) == intercepted)
                    })
                };
                let time = message
                    .operator_action()
                    .is_none_or(OperatorAction::creates_message)
                    .then(|| message.received());
                let was_queued = share.link() != NO_LINK;
                self.add(&message, share, self.start(time, &share, share.reason().filter(|_| !was_queued)));
                if was_queued && share.reason().is_some() && !has_outcome(true) {
                    self.add(&message, share, self.start(None, &share, share.reason()));
                }
                if share.is_settled() && !trail::is_foreign(&share) && !has_outcome(false) {
                    self.add(&message, share, self.event(None, "finished", share.link(), None));
                }
            }
        }
    }

    fn tell_of_child(&mut self, child: &MessageRecord<'_>) {
        let id = Some(child.id().to_string());
        if child.operator_action() == Some(OperatorAction::Resent) {
            for share in child.deliveries() {
                let event =
                    self.event(Some(child.received()), OperatorAction::Resent.name(), share.link(), None);
                self.add(child, share, Event { id: id.clone(), ..event });
            }
        } else {
            let events = self.addressees.iter_mut().flat_map(|addressee| &mut addressee.history);
            for edit in
                events.filter(|event| event.event == OperatorAction::Edited.name() && event.id.is_none())
            {
                edit.id.clone_from(&id);
            }
        }
    }

    fn start(&self, time: Option<Timestamp>, share: &Delivery<'_>, reason: Option<Reason>) -> Event {
        let word = match reason {
            Some(_) => "intercepted",
            None if share.link() == NO_LINK => "not_ours",
            None => "queued",
        };
        self.event(time, word, share.link(), reason)
    }

    fn end(&self, time: Timestamp, outcome: &Outcome) -> Event {
        let (time, link) = (Some(time), outcome.queue.link);
        match outcome.kind {
            OutcomeKind::Delivered { via_link: carrier, .. } => {
                self.event(time, "delivered", carrier.unwrap_or(link), None)
            }
            OutcomeKind::Expired => self.event(time, "expired", link, None),
            OutcomeKind::Intercepted(reason) => self.event(time, "intercepted", link, Some(reason)),
            OutcomeKind::Discarded => self.event(time, "discarded", link, None),
            OutcomeKind::Replaced(act) => self.event(time, act.name(), link, None),
        }
    }

    fn event(&self, time: Option<Timestamp>, word: &str, link: LinkId, reason: Option<Reason>) -> Event {
        Event {
            time: time.map(Into::into),
            event: word.into(),
            link: self.names.get(link.index()).cloned(),
            reason: reason.map(|reason| reason.name().into()),
            id: None,
        }
    }

    /// Adds the event to the history of each of the share's addressees.
    fn add(&mut self, message: &MessageRecord<'_>, share: Delivery<'_>, event: Event) {
        let Summary { addressees, copy, .. } = Summary::of_delivery(message, share, None, self.names);
        let nobody = addressees.is_empty().then_some(None);
        for address in addressees.into_iter().map(Some).chain(nobody) {
            match self.addressees.iter_mut().find(|known| known.address == address && known.copy == copy) {
                Some(known) => known.history.push(event.clone()),
                None => self.addressees.push(Addressee { address, copy, history: vec![event.clone()] }),
            }
        }
    }
}
