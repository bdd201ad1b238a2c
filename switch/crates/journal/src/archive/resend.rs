//! Chooses the deliveries that a resend repeats.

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

use super::ArchiveView;
use super::index::{Attribute, RecordClass};
use super::query::{BlockQuery, Term};
use super::search::{Direction, Listed, Search, SearchSink};
use super::trail::{self, FEW_TRAILS, MANY_TRAILS, Trail, TrailStep, Trails};
use crate::DeliveryId;
use crate::filter::Matcher;
use crate::format::LogPosition;

/// Which time a filter's `since` and `until` apply to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeBasis {
    /// The time of delivery: a partner that lost an hour lost what it was sent then, however long that had waited.
    Delivery,
    /// The time of arrival, as in a search. Each message that the search lists is then accounted for.
    Arrival,
}

/// A message with those of its deliveries that are to be resent, or with the reason why none is.
pub type ResendChoice<'a> = (MessageRecord<'a>, Result<Vec<Delivery<'a>>, SkipReason>);

/// Receives the choices, several at a time.
pub type ResendSink<'a> = &'a mut dyn FnMut(Vec<ResendChoice<'_>>) -> Result<()>;

/// A finished delivery, with the position of its outcome.
type FinishedDelivery<'a> = (LogPosition, MessageRecord<'a>, Delivery<'a>);

/// A message to look at, and the position of the outcome that led to it, if one did.
type Candidate = (MessageId, Option<LogPosition>);

/// One page of a search, and when it was begun.
struct Candidates(Vec<Candidate>, Instant);

impl SearchSink for Candidates {
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()> {
        if self.0.len() == MANY_TRAILS {
            return ControlFlow::Break(());
        }
        self.0.push((message.id(), None));
        ControlFlow::Continue(())
    }

    fn has_time_left(&self) -> bool {
        self.1.elapsed() < limits::SEARCH_TIME
    }
}

struct ResendSelector<'a> {
    view: &'a ArchiveView,
    matcher: Matcher,
    /// The span of time in which the deliveries must have finished.
    span: Range<Timestamp>,
    basis: TimeBasis,
    /// Whether an outcome was found whose message has left the archive.
    lacks_messages: Cell<bool>,
    send: ResendSink<'a>,
}

pub fn choose(view: &ArchiveView, mut matcher: Matcher, basis: TimeBasis, send: ResendSink) -> Result<bool> {
    let mut span = Timestamp(0)..Timestamp(u64::MAX);
    if basis == TimeBasis::Delivery {
        std::mem::swap(&mut span, &mut matcher.span);
    }
    let mut selector = ResendSelector { view, matcher, span, basis, lacks_messages: false.into(), send };
    if basis == TimeBasis::Delivery && selector.matcher.filter.since.is_some() && !selector.is_by_id() {
        selector.select_by_delivery()?;
    } else {
        selector.select_by_arrival()?;
    }
    Ok(selector.lacks_messages.get())
}

impl ResendSelector<'_> {
    fn is_by_id(&self) -> bool {
        !self.matcher.filter.id.is_empty()
    }

    /// Whether the outcome qualifies for the resend. An expired or discarded message does only if its ID is named.
    fn qualifies(&self, time: Timestamp, outcome: &Outcome) -> bool {
        let has_ended = match outcome.kind {
            OutcomeKind::Delivered { .. } => true,
            OutcomeKind::Expired | OutcomeKind::Discarded => self.is_by_id(),
            OutcomeKind::Intercepted(_) | OutcomeKind::Replaced(_) => false,
        };
        has_ended
            && self.span.contains(&time)
            && self.matcher.link.is_none_or(|link| link == outcome.queue.link)
    }

    fn select_by_arrival(&mut self) -> Result<()> {
        let (mut cursor, listed) = (None, &mut Listed::default());
        loop {
            let (view, matcher, sink) =
                (self.view, &self.matcher, &mut Candidates(Vec::new(), Instant::now()));
            cursor =
                Search { view, matcher, direction: Direction::OldestFirst, cursor, sink, listed }.run()?;
            self.select(&sink.0)?;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    fn select_by_delivery(&mut self) -> Result<()> {
        let mut terms = vec![Term::Time(RecordClass::Outcomes, self.span.clone())];
        terms.extend(self.matcher.link.map(|link| Term::Attribute(Attribute::Delivered(link))));
        let (queries, mut candidates) = ([BlockQuery(terms)], Vec::new());
        for number in self.view.segments() {
            let Some((mut segment, blocks)) = self.view.select(number, &queries)? else { continue };
            for block in blocks {
                self.view.read(&mut segment, block, |at, record| {
                    let Record::Outcomes(outcomes) = record else { return };
                    let time = outcomes.time;
                    let wanted =
                        trail::positioned(at, outcomes).filter(|(_, outcome)| self.qualifies(time, outcome));
                    candidates.extend(wanted.map(|(at, outcome)| (outcome.id, Some(at))));
                })?;
                candidates.chunks_exact(MANY_TRAILS).try_for_each(|candidates| self.select(candidates))?;
                candidates.drain(..candidates.len() / MANY_TRAILS * MANY_TRAILS);
                (self.send)(Vec::new())?;
            }
        }
        self.select(&candidates)
    }

    fn select(&mut self, candidates: &[Candidate]) -> Result<()> {
        let Some([trails, parents]) = self.gather(candidates)? else {
            return candidates.chunks(FEW_TRAILS).try_for_each(|few| self.select(few));
        };
        let (mut choices, mut known) = (Vec::new(), HashMap::default());
        for &(id, at) in candidates {
            let finished = known.entry(id).or_insert_with(|| self.finished(&trails[&id]));
            // A message with several deliveries is handled at the first of them.
            if at.is_some() && at != finished.first().map(|(first, ..)| *first) {
                continue;
            }
            let mut finished = finished.clone();
            let reason =
                if finished.is_empty() { SkipReason::NotDelivered } else { SkipReason::ResentWithOriginal };
            // Skip an earlier resend whose original is resent too, or each resend of an hour would double the next.
            if let Some(parent) = self.original_of(&trails[&id]) {
                let served: HashSet<_> =
                    self.finished(&parents[&parent]).iter().map(|(.., delivery)| delivery.link()).collect();
                finished.retain(|(.., delivery)| !served.contains(&delivery.link()));
            }
            if finished.is_empty() && (self.is_by_id() || self.basis == TimeBasis::Arrival) {
                choices.extend(trails[&id].records().next().map(|message| (message, Err(reason))));
            }
            // Deliveries that were moved are in a record of their own, so group them by record.
            finished.sort_by_key(|(_, message, _)| message.bytes.as_ptr());
            for of_record in finished.chunk_by(|one, next| std::ptr::eq(one.1.bytes, next.1.bytes)) {
                choices
                    .push((of_record[0].1, Ok(of_record.iter().map(|(.., delivery)| *delivery).collect())));
            }
        }
        (self.send)(choices)
    }

    /// The trails of the candidates, and those of their originals. `None` if they take too much memory.
    fn gather(&self, candidates: &[Candidate]) -> Result<Option<[Trails; 2]>> {
        let Some(trails) = trail::gather(self.view, candidates.iter().map(|(id, _)| *id))? else {
            return Ok(None);
        };
        let parents = trail::gather(self.view, trails.values().filter_map(|trail| self.original_of(trail)))?;
        Ok(parents.map(|parents| [trails, parents]))
    }

    /// The message that this one is a resend of. It is of no concern if messages are named by their IDs.
    fn original_of(&self, trail: &Trail) -> Option<MessageId> {
        let first = trail.records().next().filter(|_| !self.is_by_id())?;
        first.parent().filter(|_| first.operator_action() == Some(OperatorAction::Resent))
    }

    /// The matching deliveries, in the order of their outcomes. A copy is resent only if its link is named.
    fn finished<'t>(&self, trail: &'t Trail) -> Vec<FinishedDelivery<'t>> {
        let mut known = BTreeMap::new();
        for message in trail.records() {
            let matches = self.matcher.matches_message(&message);
            for delivery in message.deliveries().filter(|delivery| delivery.link() != NO_LINK) {
                let matches = matches
                    && self.matcher.matches_delivery(&delivery, None)
                    && (!delivery.is_copy() || self.matcher.link.is_some());
                let id = DeliveryId::of(&message, &delivery);
                known.entry(id).or_insert(matches.then_some((message, delivery)));
            }
        }
        let end = |(at, step): &(LogPosition, TrailStep)| match step {
            TrailStep::Outcome(time, outcome)
                if outcome.queue.link != NO_LINK && self.qualifies(*time, outcome) =>
            {
                let found = known.get(&DeliveryId(outcome.queue, outcome.position));
                self.lacks_messages.update(|lacks| lacks || found.is_none());
                found.copied().flatten().map(|(message, delivery)| (*at, message, delivery))
            }
            _ => None,
        };
        trail.0.iter().filter_map(end).collect()
    }
}
