//! Chooses what a resend is for.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::Instant;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_record::{
    Delivery, MessageId, MessageRecord, NO_LINK, OperatorAction, Outcome, OutcomeKind, Record, SkipReason,
};

use super::index::{Sort, Trait};
use super::query::{Query, Term};
use super::search::{Direction, SearchSink};
use super::trail::{Step, TRAILS, Trail};
use super::{ArchiveView, Place, trail};
use crate::filter::Matcher;
use crate::queue_scan::DeliveryId;

/// What a filter's times are held against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeBasis {
    /// A partner that lost an hour lost what it was given in that hour, however long that had waited.
    Delivery,
    /// As in a search. Each message that the search lists is then accounted for.
    Arrival,
}

/// A message, and those of its shares that are to go again, or why none is.
pub type ResendChoice<'a> = (MessageRecord<'a>, Result<Vec<Delivery<'a>>, SkipReason>);

/// A share that has ended, with the place of its outcome.
type End<'a> = (Place, MessageRecord<'a>, Delivery<'a>);

/// A message to look at, and the delivery that led to it, if one did.
type Lead = (MessageId, Option<Place>);

/// A page of a search.
struct Leads(Vec<Lead>, Instant);

impl SearchSink for Leads {
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()> {
        if self.0.len() == TRAILS {
            return ControlFlow::Break(());
        }
        self.0.push((message.id(), None));
        ControlFlow::Continue(())
    }

    fn has_time_left(&self) -> bool {
        self.1.elapsed() < limits::SEARCH_TIME
    }
}

struct Chooser<'a> {
    view: &'a ArchiveView,
    matcher: Matcher,
    /// That of the deliveries.
    span: Range<Timestamp>,
    times: TimeBasis,
    /// Whether a delivery was found whose message has left the archive.
    lacks_messages: Cell<bool>,
    send: &'a mut dyn FnMut(Vec<ResendChoice<'_>>) -> Result<()>,
}

impl ArchiveView {
    /// Gives `send` the choices, oldest first and some at a time. While it finds none it still calls now and then,
    /// so that `send` can end the search. Returns whether some delivery that may fit has lost its message to retention.
    pub fn choose_resends(
        &self,
        mut matcher: Matcher,
        times: TimeBasis,
        send: &mut dyn FnMut(Vec<ResendChoice<'_>>) -> Result<()>,
    ) -> Result<bool> {
        let mut span = Timestamp(0)..Timestamp(u64::MAX);
        if times == TimeBasis::Delivery {
            std::mem::swap(&mut span, &mut matcher.span);
        }
        let mut chooser = Chooser { view: self, matcher, span, times, lacks_messages: false.into(), send };
        if times == TimeBasis::Delivery && chooser.matcher.filter.since.is_some() && !chooser.is_by_id() {
            chooser.follow_deliveries()?;
        } else {
            chooser.follow_messages()?;
        }
        Ok(chooser.lacks_messages.get())
    }
}

impl Chooser<'_> {
    fn is_by_id(&self) -> bool {
        !self.matcher.filter.id.is_empty()
    }

    /// What has expired or was discarded goes only if it is named.
    fn counts(&self, time: Timestamp, outcome: &Outcome) -> bool {
        let has_ended = match outcome.kind {
            OutcomeKind::Delivered { .. } => true,
            OutcomeKind::Expired | OutcomeKind::Discarded => self.is_by_id(),
            OutcomeKind::Intercepted(_) | OutcomeKind::Replaced(_) => false,
        };
        has_ended
            && self.span.contains(&time)
            && self.matcher.link.is_none_or(|link| link == outcome.queue.link)
    }

    fn follow_messages(&mut self) -> Result<()> {
        let mut after = None;
        loop {
            let mut leads = Leads(Vec::new(), Instant::now());
            after = self.view.search(&self.matcher, Direction::OldestFirst, after, &mut leads)?;
            self.follow(&leads.0)?;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    fn follow_deliveries(&mut self) -> Result<()> {
        let mut terms = vec![Term::Time(Sort::Outcomes, self.span.clone())];
        terms.extend(self.matcher.link.map(|link| Term::Trait(Trait::Delivered(link))));
        let (queries, mut leads) = ([Query(terms)], Vec::new());
        for number in self.view.segments() {
            let Some(mut segment) = self.view.open(number)? else { continue };
            for block in self.view.blocks(&mut segment, &queries)? {
                self.view.read(&mut segment, block, |place, record| {
                    let Record::Outcomes(outcomes) = record else { return };
                    let time = outcomes.time;
                    let wanted =
                        trail::placed(place, outcomes).filter(|(_, outcome)| self.counts(time, outcome));
                    leads.extend(wanted.map(|(place, outcome)| (outcome.id, Some(place))));
                })?;
                leads.chunks_exact(TRAILS).try_for_each(|leads| self.follow(leads))?;
                leads.drain(..leads.len() / TRAILS * TRAILS);
                (self.send)(Vec::new())?;
            }
        }
        self.follow(&leads)
    }

    fn follow(&mut self, leads: &[Lead]) -> Result<()> {
        let trails = self.view.trails(leads.iter().map(|(id, _)| *id))?;
        let resent = |(id, _): &Lead| resend_of(&trails[*id]).filter(|_| !self.is_by_id());
        let parents = self.view.trails(leads.iter().filter_map(resent))?;
        let (mut choices, mut known) = (Vec::new(), HashMap::default());
        for lead @ &(id, place) in leads {
            let ends = known.entry(id).or_insert_with(|| self.ends(&trails[id]));
            // A message with several deliveries is dealt with at the first.
            if place.is_some() && place != ends.first().map(|(first, ..)| *first) {
                continue;
            }
            let mut ends = ends.clone();
            let obstacle =
                if ends.is_empty() { SkipReason::NotDelivered } else { SkipReason::ResentWithOriginal };
            // Otherwise each resend of an hour would double what the next one sends.
            if let Some(parent) = resent(lead) {
                let served: HashSet<_> =
                    self.ends(&parents[parent]).iter().map(|(.., share)| share.link()).collect();
                ends.retain(|(.., share)| !served.contains(&share.link()));
            }
            if ends.is_empty() && (self.is_by_id() || self.times == TimeBasis::Arrival) {
                choices.extend(trails[id].records().next().map(|message| (message, Err(obstacle))));
            }
            // Shares that were moved are in a record of their own.
            ends.sort_by_key(|(_, message, _)| message.bytes.as_ptr());
            for of_record in ends.chunk_by(|one, next| std::ptr::eq(one.1.bytes, next.1.bytes)) {
                choices.push((of_record[0].1, Ok(of_record.iter().map(|(.., share)| *share).collect())));
            }
        }
        (self.send)(choices)
    }

    /// The shares that fit, in the order of their outcomes. Copies go again only if their link is named.
    fn ends<'t>(&self, trail: &'t Trail) -> Vec<End<'t>> {
        let mut known = BTreeMap::new();
        for message in trail.records() {
            let fits = self.matcher.matches_message(&message);
            for share in message.deliveries().filter(|share| share.link() != NO_LINK) {
                let fits = fits
                    && self.matcher.matches_delivery(&share, None)
                    && (!share.is_copy() || self.matcher.link.is_some());
                known.entry(DeliveryId::of(&message, &share)).or_insert(fits.then_some((message, share)));
            }
        }
        let end = |(place, step): &(Place, Step)| match step {
            Step::Outcome(time, outcome) if outcome.queue.link != NO_LINK && self.counts(*time, outcome) => {
                let found = known.get(&DeliveryId(outcome.queue, outcome.position));
                self.lacks_messages.update(|lacks| lacks || found.is_none());
                found.copied().flatten().map(|(message, share)| (*place, message, share))
            }
            _ => None,
        };
        trail.0.iter().filter_map(end).collect()
    }
}

fn resend_of(trail: &Trail) -> Option<MessageId> {
    trail
        .records()
        .next()
        .filter(|message| message.operator_action() == Some(OperatorAction::Resent))?
        .parent()
}
