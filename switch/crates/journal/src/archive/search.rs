//! Finds the messages that match a filter, each once, in the order of the log.
//!
//! A message can have several records, since retention carries it forward and an operator moves it. It is listed at the
//! first position where it matches. Messages of which only a carried copy is left are older than all others, so they
//! get a pass of their own.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::str::FromStr;

use anyhow::Result;
use foldhash::HashMap;
use matip_common::time::Timestamp;
use matip_record::{MessageId, MessageRecord, OutcomeKind, Record};

use super::ArchiveView;
use super::index::{Attribute, RecordClass};
use super::query::{BlockQuery, Term};
use super::segment::SegmentFile;
use super::trail::{self, FEW_TRAILS, MANY_TRAILS, OwnedMessage, Trails};
use crate::filter::Matcher;
use crate::format::LogPosition;

/// Where a search goes on: a position in one of its passes. Neither new messages nor retention move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pass: RecordClass,
    at: LogPosition,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}-{:x}", self.pass as u8, self.at.segment, self.at.offset)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Cursor, Self::Err> {
        let read = || {
            let [pass, segment, offset] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
            let (segment, offset) = (u32::from_str_radix(segment, 16), u64::from_str_radix(offset, 16));
            let at = LogPosition { segment: segment.ok()?, offset: offset.ok()? };
            Some(Cursor { pass: *PASSES.get(pass.parse::<usize>().ok()?)?, at })
        };
        read().ok_or("it is not the `next` of a search of the archive")
    }
}

const PASSES: [RecordClass; 2] = [RecordClass::Carried, RecordClass::New];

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

/// Receives what a search finds.
pub trait SearchSink {
    /// Returns `Break` if there is no room for this message, which then becomes the first of the next page.
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()>;

    /// Called between two reads. If it returns false, the search ends the page.
    fn has_time_left(&self) -> bool {
        true
    }
}

impl<F: FnMut(&MessageRecord<'_>) -> ControlFlow<()>> SearchSink for F {
    fn take(&mut self, message: &MessageRecord<'_>) -> ControlFlow<()> {
        self(message)
    }
}

type Hits = Vec<(LogPosition, Hit)>;

enum Hit {
    First(OwnedMessage),
    /// This is not the message's first record, so the message may have matched at an earlier position.
    Later(MessageId),
}

/// The messages that a search has listed, as a sparse bitmap. Their later records can be skipped without gathering their
/// trails. That only saves time, so a full set takes no more.
#[derive(Default)]
pub(super) struct Listed(HashMap<u64, u64>);

impl Listed {
    const MAX_WORDS: usize = 1 << 19;

    fn insert(&mut self, MessageId(id): MessageId) {
        if self.0.len() < Listed::MAX_WORDS {
            *self.0.entry(id / 64).or_default() |= 1 << (id % 64);
        }
    }

    fn contains(&self, MessageId(id): MessageId) -> bool {
        self.0.get(&(id / 64)).is_some_and(|word| word >> (id % 64) & 1 != 0)
    }
}

pub(super) struct Search<'a> {
    pub view: &'a ArchiveView,
    pub matcher: &'a Matcher,
    pub direction: Direction,
    /// The search has covered everything up to here.
    pub cursor: Option<Cursor>,
    pub sink: &'a mut dyn SearchSink,
    pub listed: &'a mut Listed,
}

impl Search<'_> {
    pub fn run(mut self) -> Result<Option<Cursor>> {
        for pass in self.direction.arrange(PASSES) {
            for number in self.direction.arrange(self.view.segments()) {
                if self.is_unsearched(pass, number, 0..u64::MAX) && !self.search_segment(pass, number)? {
                    return Ok(self.cursor);
                }
            }
        }
        Ok(None)
    }

    fn is_unsearched(&self, pass: RecordClass, segment: u32, offsets: Range<u64>) -> bool {
        let point = |offset| Cursor { pass, at: LogPosition { segment, offset } };
        self.cursor.is_none_or(|cursor| match self.direction {
            Direction::NewestFirst => point(offsets.start) < cursor,
            Direction::OldestFirst => point(offsets.end) > cursor,
        })
    }

    fn advance_past(&mut self, pass: RecordClass, segment: u32, offsets: Range<u64>) {
        let offset = if self.direction == Direction::NewestFirst { offsets.start } else { offsets.end };
        self.cursor = Some(Cursor { pass, at: LogPosition { segment, offset } });
    }

    /// Returns whether the page goes on. The cursor moves before the time is checked, so every page makes progress.
    fn search_segment(&mut self, pass: RecordClass, number: u32) -> Result<bool> {
        let mut queries = vec![BlockQuery::messages(self.matcher, pass)];
        if let Some(reason) = self.matcher.filter.reason.filter(|_| pass == RecordClass::New) {
            let later = Term::Time(RecordClass::Outcomes, self.matcher.span.start..Timestamp(u64::MAX));
            queries.push(BlockQuery(vec![later, Term::Attribute(Attribute::Intercepted(reason))]));
        }
        let Some((mut segment, blocks)) = self.view.select(number, &queries)? else { return Ok(true) };
        for block in self.direction.arrange(blocks) {
            if !self.is_unsearched(pass, number, block.clone()) {
                continue;
            }
            let hits = self.hits(pass, &mut segment, block.clone())?;
            if !self.report(pass, &hits, MANY_TRAILS)? {
                return Ok(false);
            }
            self.advance_past(pass, number, block);
            if !self.sink.has_time_left() {
                return Ok(false);
            }
        }
        self.advance_past(pass, number, 0..u64::MAX);
        Ok(self.sink.has_time_left())
    }

    fn hits(&self, pass: RecordClass, segment: &mut SegmentFile, block: Range<u64>) -> Result<Hits> {
        let (mut hits, matcher) = (Vec::new(), self.matcher);
        let is_hit = |it: &MessageRecord<'_>| RecordClass::of(it) == pass && trail::matches(matcher, it);
        self.view.read(segment, block, |at, record| match record {
            Record::Message(message) if is_hit(&message) => {
                let first = trail::is_first(&message).then(|| OwnedMessage::new(&message));
                hits.push((at, first.map_or(Hit::Later(message.id()), Hit::First)));
            }
            Record::Outcomes(outcomes) if pass == RecordClass::New => {
                let Some(kind) = matcher.filter.reason.map(OutcomeKind::Intercepted) else { return };
                let intercepted = trail::positioned(at, outcomes).filter(|(_, outcome)| outcome.kind == kind);
                hits.extend(intercepted.map(|(at, outcome)| (at, Hit::Later(outcome.id))));
            }
            _ => {}
        })?;
        hits.retain(|(at, hit)| {
            self.is_unsearched(pass, at.segment, at.offset..at.offset + 1)
                && !matches!(hit, Hit::Later(id) if self.listed.contains(*id))
        });
        Ok(self.direction.arrange(hits))
    }

    /// Passes the hits to the sink, so many `at_once`, and returns whether the page goes on.
    fn report(&mut self, pass: RecordClass, hits: &[(LogPosition, Hit)], at_once: usize) -> Result<bool> {
        let later = |(_, hit): &(_, Hit)| if let Hit::Later(id) = hit { Some(*id) } else { None };
        for hits in hits.chunks(at_once) {
            let goes_on = match trail::gather(self.view, hits.iter().filter_map(later))? {
                Some(trails) => self.report_with(pass, hits, &trails),
                None => self.report(pass, hits, FEW_TRAILS)?,
            };
            if !goes_on {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn report_with(&mut self, pass: RecordClass, hits: &[(LogPosition, Hit)], trails: &Trails) -> bool {
        for (at, hit) in hits {
            let message = match hit {
                Hit::First(owned) => Some(owned.get()),
                Hit::Later(id) => {
                    let first = trails[id].first_match(self.matcher);
                    first.filter(|(first, _)| first == at).map(|(_, message)| message)
                }
            };
            if let Some(message) = message {
                if self.sink.take(&message).is_break() {
                    return false;
                }
                self.listed.insert(message.id());
            }
            self.advance_past(pass, at.segment, at.offset..at.offset + 1);
        }
        self.sink.has_time_left()
    }
}
