//! Goes through the queues or the intercept, a short leg at a time.
//!
//! Each leg is laid out on the journal's thread and read on another. Between legs a walk holds nothing but its place,
//! so retention goes on meanwhile, and a backlog of any length costs it no memory.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use bytes::BytesMut;

use super::disk::Disk;
use super::error::Result;
use super::filter::Matcher;
use super::index::Slot;
use super::ledger::Ledger;
use super::reading::Reading;
use super::store::Journal;
use crate::engine::LinkId;
use crate::engine::desk::{Holding, Pick};
use crate::engine::record::{self, QueueId};
use crate::limits;
use crate::wire::Priority;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Queues,
    Intercept,
}

/// A place in a walk, which goes by link, priority and position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub QueueId, pub u64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.0.link, self.0.priority.index(), self.1)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Cursor, Self::Err> {
        let read = || {
            let (link, rest) = text.split_once('-')?;
            let (priority, position) = rest.split_once('-')?;
            let (link, priority) =
                (LinkId(link.parse().ok()?), Priority::from_index(priority.parse().ok()?)?);
            Some(Cursor(QueueId { link, priority }, position.parse().ok()?))
        };
        read().ok_or("`after` has to be the `next` of an earlier page")
    }
}

pub struct Walk {
    area: Area,
    /// It ends where the queues ended when it began, so it never meets what it has moved.
    ahead: VecDeque<(QueueId, Range<u64>)>,
    wanted: Matcher,
}

impl Walk {
    pub fn begin(ledger: &Ledger, area: Area, wanted: Matcher, after: Option<Cursor>) -> Walk {
        let stretch = |(id, tail): (QueueId, u64)| {
            let start = match after {
                Some(Cursor(queue, _)) if id < queue => return None,
                Some(Cursor(queue, position)) if id == queue => position.saturating_add(1),
                _ => 0,
            };
            let fits = wanted.link.is_none_or(|link| link == id.link)
                && wanted.filter.priority.is_none_or(|priority| priority == id.priority)
                && ledger.index(id).is_some_and(|index| match area {
                    Area::Queues => index.waiting() > 0,
                    Area::Intercept => index.has_intercepted,
                });
            (fits && start < tail).then_some((id, start..tail))
        };
        let mut ahead: Vec<_> = ledger.tails().filter_map(stretch).collect();
        ahead.sort_by_key(|(id, _)| *id);
        Walk { area, ahead: ahead.into(), wanted }
    }

    pub fn is_over(&self) -> bool {
        self.ahead.is_empty()
    }

    /// The next leg, which may be empty. `None` while the ledger is ahead of the disk.
    pub fn next_leg(&mut self, journal: &Journal) -> Option<Leg<Reading>> {
        if !journal.is_written() {
            return None;
        }
        let (mut holdings, mut places, mut bytes, mut seen) = (Vec::new(), Vec::new(), 0, 0);
        'queues: while let Some((queue, positions)) = self.ahead.front_mut() {
            let slots = journal.ledger().index(*queue).map(|index| index.range(positions.clone()));
            for (position, slot) in slots.into_iter().flatten() {
                if places.len() == limits::DESK_SHARES
                    || bytes >= limits::DESK_READ_BYTES
                    || seen == limits::DESK_SLOTS
                {
                    positions.start = position;
                    break 'queues;
                }
                seen += 1;
                if slot.reason.is_some() == (self.area == Area::Intercept)
                    && self.wanted.filter.reason.is_none_or(|reason| slot.reason == Some(reason))
                {
                    holdings.push(holding(*queue, position, slot));
                    places.push(slot.place);
                    bytes += slot.place.length as usize;
                }
            }
            self.ahead.pop_front();
        }
        Some(Leg { holdings, records: journal.reading(places) })
    }

    /// The shares of a leg that fit the filter.
    pub fn picks<'a>(&self, leg: &'a Leg) -> impl Iterator<Item = Pick<'a>> {
        let all = record::split(&leg.records)
            .zip(&leg.holdings)
            .filter_map(|(record, &holding)| Pick::new(holding, record));
        all.filter(|pick| {
            self.wanted.fits_share(&pick.share, pick.holding.reason)
                && self.wanted.fits_message(&pick.message)
        })
    }
}

fn holding(queue: QueueId, position: u64, slot: Slot) -> Holding {
    Holding { queue, position, reason: slot.reason, marked: slot.marked }
}

/// Whether the ledger still has a share as a leg found it.
pub fn still_holds(ledger: &Ledger, found: &Holding) -> bool {
    let slot = ledger.index(found.queue).and_then(|index| index.get(found.position));
    slot.is_some_and(|slot| holding(found.queue, found.position, slot) == *found)
}

/// Some holdings, and the record of each.
pub struct Leg<Records = BytesMut> {
    holdings: Vec<Holding>,
    records: Records,
}

impl Leg<Reading> {
    pub fn read(self, disk: &dyn Disk) -> Result<Leg> {
        Ok(Leg { holdings: self.holdings, records: self.records.run(disk)? })
    }
}
