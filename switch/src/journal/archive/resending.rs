//! Chooses what a resend is for. Its times are those of delivery, since a partner that lost an hour lost what it was given
//! in that hour, however long that had waited.

use std::ops::{ControlFlow, Range};

use anyhow::Result;

use super::index::{Sort, Trait};
use super::query::{Query, Term};
use super::search::Direction;
use super::trail::{self, Step, TRAILS, Trail};
use super::{Place, View};
use crate::engine::Act;
use crate::engine::record::{Fate, Message, MessageId, NO_LINK, Outcome, Record, Share};
use crate::journal::filter::Matcher;
use crate::time::Timestamp;

/// A message, and those of its shares that are to go again. One that was named by its ID may have none.
pub type Choice<'a> = (Message<'a>, Vec<Share<'a>>);

/// A message to look at, and the delivery that led to it, if one did.
type Lead = (MessageId, Option<Place>);

struct Chooser<'a> {
    view: &'a View,
    /// For any time of arrival.
    matcher: Matcher,
    span: Range<Timestamp>,
    send: &'a mut dyn FnMut(&[Choice<'_>]) -> Result<()>,
}

impl View {
    /// Gives `send` the choices, oldest first and some at a time.
    pub fn choose(&self, matcher: Matcher, send: &mut dyn FnMut(&[Choice<'_>]) -> Result<()>) -> Result<()> {
        let span = matcher.span.clone();
        let matcher = Matcher { span: Timestamp(0)..Timestamp(u64::MAX), ..matcher };
        let mut chooser = Chooser { view: self, matcher, span, send };
        if chooser.matcher.filter.since.is_some() && !chooser.is_by_id() {
            chooser.follow_deliveries()
        } else {
            chooser.follow_messages()
        }
    }
}

impl Chooser<'_> {
    fn is_by_id(&self) -> bool {
        !self.matcher.filter.id.is_empty()
    }

    /// What has expired or was discarded goes only if it is named.
    fn counts(&self, time: Timestamp, outcome: &Outcome) -> bool {
        let has_ended = match outcome.fate {
            Fate::Delivered { .. } => true,
            Fate::Expired | Fate::Discarded => self.is_by_id(),
            Fate::Intercepted(_) | Fate::Replaced(_) => false,
        };
        has_ended
            && self.span.contains(&time)
            && self.matcher.link.is_none_or(|link| link == outcome.queue.link)
    }

    fn follow_messages(&mut self) -> Result<()> {
        let mut after = None;
        loop {
            let mut leads = Vec::new();
            after = self.view.search(
                &self.matcher,
                Direction::OldestFirst,
                after,
                &mut |message: &Message<'_>| {
                    if leads.len() == TRAILS {
                        return ControlFlow::Break(());
                    }
                    leads.push((message.id(), None));
                    ControlFlow::Continue(())
                },
            )?;
            self.follow(&leads)?;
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
            }
        }
        self.follow(&leads)
    }

    fn follow(&mut self, leads: &[Lead]) -> Result<()> {
        let trails = self.view.trails(leads.iter().map(|(id, _)| *id))?;
        let resent = |(id, _): &Lead| resend_of(&trails[*id]).filter(|_| !self.is_by_id());
        let parents = self.view.trails(leads.iter().filter_map(resent))?;
        let mut choices = Vec::new();
        for lead @ &(id, place) in leads {
            let mut ends = self.ends(&trails[id]);
            // A message with several deliveries is dealt with at the first.
            if place.is_some() && place != ends.first().map(|(first, ..)| *first) {
                continue;
            }
            // Otherwise each resend of an hour would double what the next one sends.
            if let Some(parent) = resent(lead) {
                let of_parent = self.ends(&parents[parent]);
                ends.retain(|(.., share)| of_parent.iter().all(|(.., other)| other.link() != share.link()));
            }
            if ends.is_empty() && self.is_by_id() {
                choices.extend(trails[id].records().next().map(|message| (message, Vec::new())));
            }
            // Shares that were moved are in a record of their own.
            ends.sort_by_key(|(_, message, _)| message.bytes.as_ptr());
            for of_record in ends.chunk_by(|one, next| std::ptr::eq(one.1.bytes, next.1.bytes)) {
                choices.push((of_record[0].1, of_record.iter().map(|(.., share)| *share).collect()));
            }
        }
        (self.send)(&choices)
    }

    /// The shares that fit, in the order of their outcomes. Copies go again only if their link is named.
    fn ends<'t>(&self, trail: &'t Trail) -> Vec<(Place, Message<'t>, Share<'t>)> {
        let end = |(place, step): &(Place, Step)| {
            let Step::Outcome(time, outcome) = step else { return None };
            let (message, share) = trail.share_of(outcome).filter(|_| self.counts(*time, outcome))?;
            let fits = self.matcher.fits_share(&share, None) && self.matcher.fits_message(&message);
            let was_queued = share.link() != NO_LINK;
            (fits && was_queued && (!share.is_copy() || self.matcher.link.is_some()))
                .then_some((*place, message, share))
        };
        trail.0.iter().filter_map(end).collect()
    }
}

fn resend_of(trail: &Trail) -> Option<MessageId> {
    trail.records().next().filter(|message| message.act() == Some(Act::Resent))?.parent()
}
