//! Counts the messages and characters of each link and minute, in and out.
//!
//! The counts are derived from the journal's records, so a crash cannot make the two disagree. While a segment exists,
//! its index has its counts. Just before it is removed, they are saved in the files of [`retired`].

pub mod retired;

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_record::{LinkId, OutcomeKind, Record};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::index::SegmentIndex;
use super::{ArchiveView, trail};
use crate::format;

const MINUTE_MICROSECONDS: u64 = 60_000_000;
/// How often a report starts again because retention removed a segment that it was about to read.
const ATTEMPTS: usize = 20;

/// Minutes since 1970.
type Minute = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub messages_in: u64,
    pub characters_in: u64,
    pub messages_out: u64,
    pub characters_out: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Counts) {
        self.messages_in = self.messages_in.saturating_add(more.messages_in);
        self.characters_in = self.characters_in.saturating_add(more.characters_in);
        self.messages_out = self.messages_out.saturating_add(more.messages_out);
        self.characters_out = self.characters_out.saturating_add(more.characters_out);
    }
}

/// Counts as they are stored. Links go by name, since a number means nothing without the journal.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TrafficTable(BTreeMap<String, BTreeMap<Minute, Counts>>);

impl TrafficTable {
    fn add(&mut self, link: &str, minute: Minute, counts: Counts) {
        *self.0.entry(link.to_owned()).or_default().entry(minute).or_default() += counts;
    }

    fn rows(&self) -> impl Iterator<Item = (&str, Minute, Counts)> {
        let links = self.0.iter();
        links.flat_map(|(link, rows)| rows.iter().map(|(&minute, &counts)| (link.as_str(), minute, counts)))
    }
}

/// Counts the records of one segment.
#[derive(Default)]
pub(super) struct TrafficCounter {
    names: HashMap<LinkId, String>,
    counts: HashMap<(LinkId, Minute), Counts>,
}

impl TrafficCounter {
    pub fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Message(message) if trail::is_first(message) && trail::peer(message).is_some() => {
                let counts = self.at(message.source(), message.received());
                counts.messages_in += 1;
                counts.characters_in += message.bytes.len() as u64;
            }
            Record::Outcomes(outcomes) => {
                for outcome in outcomes.clone() {
                    if let OutcomeKind::Delivered { via_link, characters } = outcome.kind {
                        let counts = self.at(via_link.unwrap_or(outcome.queue.link), outcomes.time);
                        counts.messages_out += 1;
                        counts.characters_out += u64::from(characters);
                    }
                }
            }
            Record::Link(link, name, ..) if !name.is_empty() => _ = self.names.insert(*link, (*name).into()),
            _ => {}
        }
    }

    fn at(&mut self, link: LinkId, time: Timestamp) -> &mut Counts {
        self.counts.entry((link, time.0 / MINUTE_MICROSECONDS)).or_default()
    }

    pub fn table(&self) -> TrafficTable {
        let mut table = TrafficTable::default();
        for (&(link, minute), &counts) in &self.counts {
            let name = self.names.get(&link).cloned().unwrap_or_else(|| format!("lost-{}", link.0));
            table.add(&name, minute, counts);
        }
        table
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = TrafficRow)]
pub struct Row {
    /// When the minute starts.
    #[schema(value_type = String, format = DateTime)]
    pub minute: jiff::Timestamp,
    pub link: String,
    #[serde(flatten)]
    pub counts: Counts,
}

/// One page of a report: the first whole minutes of what is asked for.
struct TrafficPage<'a> {
    link: Option<&'a str>,
    minutes: Range<Minute>,
    max_rows: usize,
    is_full: bool,
    rows: BTreeMap<(Minute, String), Counts>,
}

impl TrafficPage<'_> {
    fn add(&mut self, table: &TrafficTable) {
        for (link, minute, counts) in table.rows() {
            if !self.minutes.contains(&minute) || self.link.is_some_and(|wanted| wanted != link) {
                continue;
            }
            *self.rows.entry((minute, link.to_owned())).or_default() += counts;
            if self.rows.len() > self.max_rows
                && let Some((&(last, _), _)) = self.rows.last_key_value()
                && self.rows.first_key_value().is_some_and(|((first, _), _)| *first < last)
            {
                self.rows.split_off(&(last, String::new()));
                (self.minutes.end, self.is_full) = (last, true);
            }
        }
    }
}

/// A page of rows, and the time at which to go on if there may be more.
pub type TrafficReport = (Vec<Row>, Option<Timestamp>);

pub(super) fn rows(view: &ArchiveView, link: Option<&str>, span: Range<Timestamp>) -> Result<TrafficReport> {
    let minutes = span.start.0 / MINUTE_MICROSECONDS..span.end.0.div_ceil(MINUTE_MICROSECONDS);
    let start = |minute| Timestamp(minute * MINUTE_MICROSECONDS);
    for _ in 0..ATTEMPTS {
        let (minutes, max_rows) = (minutes.clone(), limits::TRAFFIC_ROWS);
        let mut page = TrafficPage { link, minutes, max_rows, is_full: false, rows: BTreeMap::new() };
        if fill(view, &mut page)? {
            let row = |((minute, link), counts)| Row { minute: start(minute).into(), link, counts };
            let next = page.is_full.then(|| start(page.minutes.end));
            return Ok((page.rows.into_iter().map(row).collect(), next));
        }
    }
    bail!("retention removes segments faster than they can be counted; try again when there is less traffic")
}

/// Returns false if a segment was removed after the retired counts had been read, and before it was read itself.
fn fill(view: &ArchiveView, page: &mut TrafficPage<'_>) -> Result<bool> {
    // The segment before the oldest may be in the middle of being retired. If it is gone, its counts are saved.
    let mut first = view.extent.oldest.saturating_sub(1);
    while first < view.extent.newest && view.open(first)?.is_none() {
        first += 1;
    }
    let saved = retired::read(&view.archive.folder, page)?.filter(|last| last.salt == view.extent.salt.0);
    for number in first.max(saved.map_or(0, |last| last.segment.saturating_add(1)))..=view.extent.newest {
        let Some(mut segment) = view.open(number)? else {
            // Retention removes the oldest first, so a gap after `first` is not its doing.
            ensure!(view.open(first)?.is_none(), "{} is missing", format::segment_name(number));
            return Ok(false);
        };
        let Some(table) = view.ask_index(&mut segment, SegmentIndex::traffic)? else { return Ok(false) };
        page.add(&table);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_between_two_minutes_in_whatever_order_they_come() {
        let mut page =
            TrafficPage { link: None, minutes: 0..100, max_rows: 5, is_full: false, rows: BTreeMap::new() };
        for minute in [9, 3, 7, 5, 3, 9] {
            let mut table = TrafficTable::default();
            for link in ["a", "b"] {
                table.add(link, minute, Counts { messages_in: 1, ..Counts::default() });
            }
            page.add(&table);
        }
        let rows: Vec<_> =
            page.rows.iter().map(|((minute, _), counts)| (*minute, counts.messages_in)).collect();
        assert_eq!((rows, page.minutes, page.is_full), (vec![(3, 2), (3, 2), (5, 1), (5, 1)], 0..7, true));
    }
}
