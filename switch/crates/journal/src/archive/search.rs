//! Finds the messages that fit a filter, each once, in the order of the log.
//!
//! A message can have several records: retention carries it forward, and an operator moves it. It is listed at the first
//! place where it fits. Those that only a carried copy is left of are older than all others, so they have a pass of their own.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::str::FromStr;

use anyhow::Result;
use matip_common::time::Timestamp;
use matip_record::{MessageId, MessageRecord, OutcomeKind, Record};

use super::index::{Sort, Trait};
use super::query::{Query, Term};
use super::segment::Segment;
use super::trail::{Kept, TRAILS};
use super::{ArchiveView, Place, trail};
use crate::filter::Matcher;

/// A point between two places of one pass. Neither new messages nor retention move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pass: Sort,
    place: Place,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}-{:x}", self.pass as u8, self.place.segment, self.place.offset)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Cursor, Self::Err> {
        let read = || {
            let [pass, segment, offset] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
            let (segment, offset) = (u32::from_str_radix(segment, 16), u64::from_str_radix(offset, 16));
            let place = Place { segment: segment.ok()?, offset: offset.ok()? };
            Some(Cursor { pass: *PASSES.get(pass.parse::<usize>().ok()?)?, place })
        };
        read().ok_or("it is not the `next` of a search of the archive")
    }
}

const PASSES: [Sort; 2] = [Sort::Carried, Sort::Fresh];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    NewestFirst,
    OldestFirst,
}

impl Direction {
    fn arrange<T>(self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items = Vec::from_iter(items);
        if self == Direction::NewestFirst {
            items.reverse();
        }
        items
    }
}

/// Is given what a search finds.
pub trait SearchSink {
    /// Breaks if it has no room for this message, which is then the first of the next page.
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()>;

    /// Asked between two reads.
    fn has_time_left(&self) -> bool {
        true
    }
}

impl<F: FnMut(&MessageRecord<'_>) -> ControlFlow<()>> SearchSink for F {
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()> {
        self(message)
    }
}

enum Hit {
    First(Kept),
    /// The message may have fitted at an earlier place.
    Later(MessageId),
}

struct Search<'a> {
    view: &'a ArchiveView,
    matcher: &'a Matcher,
    direction: Direction,
    /// All on the near side of it is done.
    cursor: Option<Cursor>,
    taker: &'a mut dyn SearchSink,
}

impl ArchiveView {
    /// Returns where to go on, unless it came to the end.
    pub fn search(
        &self,
        matcher: &Matcher,
        direction: Direction,
        after: Option<Cursor>,
        taker: &mut dyn SearchSink,
    ) -> Result<Option<Cursor>> {
        let mut search = Search { view: self, matcher, direction, cursor: after, taker };
        for pass in direction.arrange(PASSES) {
            for number in direction.arrange(self.segments()) {
                if search.is_ahead(pass, number, 0..u64::MAX) && search.segment(pass, number)?.is_break() {
                    return Ok(search.cursor);
                }
            }
        }
        Ok(None)
    }
}

impl Search<'_> {
    fn is_ahead(&self, pass: Sort, segment: u32, offsets: Range<u64>) -> bool {
        let at = |offset| Cursor { pass, place: Place { segment, offset } };
        self.cursor.is_none_or(|cursor| match self.direction {
            Direction::NewestFirst => at(offsets.start) < cursor,
            Direction::OldestFirst => at(offsets.end) > cursor,
        })
    }

    fn leave_behind(&mut self, pass: Sort, segment: u32, offsets: Range<u64>) {
        let offset = if self.direction == Direction::NewestFirst { offsets.start } else { offsets.end };
        self.cursor = Some(Cursor { pass, place: Place { segment, offset } });
    }

    /// Each time that it is asked the cursor has moved, so that every page gets further.
    fn go_on(&self) -> ControlFlow<()> {
        if self.taker.has_time_left() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn segment(&mut self, pass: Sort, number: u32) -> Result<ControlFlow<()>> {
        let mut queries = vec![Query::messages(self.matcher, pass)];
        if let Some(reason) = self.matcher.filter.reason.filter(|_| pass == Sort::Fresh) {
            let later = Term::Time(Sort::Outcomes, self.matcher.span.start..Timestamp(u64::MAX));
            queries.push(Query(vec![later, Term::Trait(Trait::Withdrawn(reason))]));
        }
        let Some(mut segment) = self.view.open(number)? else { return Ok(ControlFlow::Continue(())) };
        for block in self.direction.arrange(self.view.blocks(&mut segment, &queries)?) {
            if !self.is_ahead(pass, number, block.clone()) {
                continue;
            }
            for hits in self.hits(pass, &mut segment, block.clone())?.chunks(TRAILS) {
                if self.hand_over(pass, hits)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            self.leave_behind(pass, number, block);
            if self.go_on().is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.leave_behind(pass, number, 0..u64::MAX);
        Ok(self.go_on())
    }

    fn hits(&self, pass: Sort, segment: &mut Segment, block: Range<u64>) -> Result<Vec<(Place, Hit)>> {
        let (mut hits, matcher) = (Vec::new(), self.matcher);
        self.view.read(segment, block, |place, record| match record {
            Record::Message(message) if Sort::of(&message) == pass && trail::fits(matcher, &message) => {
                let is_first = trail::is_first(&message);
                hits.push((
                    place,
                    if is_first { Hit::First(Kept::new(&message)) } else { Hit::Later(message.id()) },
                ));
            }
            Record::Outcomes(outcomes) if pass == Sort::Fresh => {
                let Some(fate) = matcher.filter.reason.map(OutcomeKind::Intercepted) else { return };
                let withdrawn = trail::placed(place, outcomes).filter(|(_, outcome)| outcome.kind == fate);
                hits.extend(withdrawn.map(|(place, outcome)| (place, Hit::Later(outcome.id))));
            }
            _ => {}
        })?;
        hits.retain(|(place, _)| self.is_ahead(pass, place.segment, place.offset..place.offset + 1));
        Ok(self.direction.arrange(hits))
    }

    fn hand_over(&mut self, pass: Sort, hits: &[(Place, Hit)]) -> Result<ControlFlow<()>> {
        let later = |(_, hit): &(_, Hit)| if let Hit::Later(id) = hit { Some(*id) } else { None };
        let trails = self.view.trails(hits.iter().filter_map(later))?;
        for (place, hit) in hits {
            let message = match hit {
                Hit::First(kept) => Some(kept.get()),
                Hit::Later(id) => {
                    let fit = trails[*id].first_fit(self.matcher);
                    fit.filter(|(first, _)| first == place).map(|(_, message)| message)
                }
            };
            if message.is_some_and(|message| self.taker.take(&message).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
            self.leave_behind(pass, place.segment, place.offset..place.offset + 1);
        }
        Ok(self.go_on())
    }
}
