//! Messages and characters for each link and minute, in and out.
//!
//! They are a fold of the journal's records, so a crash cannot make them differ from it. While a segment is there, its
//! index has its counts. Just before it goes, they are entered in the [`books`].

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

use super::index::Index;
use super::{ArchiveView, trail};
use crate::format;

const MINUTE_MICROSECONDS: u64 = 60_000_000;
/// How often a report starts again because retention took a segment from under it.
const ATTEMPTS: usize = 20;

/// Since 1970.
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

/// Counts as they are stored: by the link's name, which means something without the journal.
#[derive(Default, Serialize, Deserialize)]
pub struct Sheet(BTreeMap<String, BTreeMap<Minute, Counts>>);

impl Sheet {
    fn add(&mut self, link: &str, minute: Minute, counts: Counts) {
        *self.0.entry(link.to_owned()).or_default().entry(minute).or_default() += counts;
    }

    fn rows(&self) -> impl Iterator<Item = (&str, Minute, Counts)> {
        self.0
            .iter()
            .flat_map(|(link, rows)| rows.iter().map(|(&minute, &counts)| (link.as_str(), minute, counts)))
    }
}

/// Counts the records of one segment.
#[derive(Default)]
pub struct Tally {
    names: HashMap<LinkId, String>,
    counts: HashMap<(LinkId, Minute), Counts>,
}

impl Tally {
    pub fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Message(message) if trail::is_first(message) && trail::peer(message).is_some() => {
                let counts = self.at(message.source(), message.received());
                counts.messages_in += 1;
                counts.characters_in += message.bytes.len() as u64;
            }
            Record::Outcomes(outcomes) => {
                for outcome in outcomes.clone() {
                    if let OutcomeKind::Delivered { via_link: carrier, characters } = outcome.kind {
                        let counts = self.at(carrier.unwrap_or(outcome.queue.link), outcomes.time);
                        counts.messages_out += 1;
                        counts.characters_out += u64::from(characters);
                    }
                }
            }
            Record::Link(link, name, ..) if !name.is_empty() => {
                drop(self.names.insert(*link, (*name).to_owned()))
            }
            _ => {}
        }
    }

    fn at(&mut self, link: LinkId, time: Timestamp) -> &mut Counts {
        self.counts.entry((link, time.0 / MINUTE_MICROSECONDS)).or_default()
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = Sheet::default();
        for (&(link, minute), &counts) in &self.counts {
            sheet.add(
                &self.names.get(&link).cloned().unwrap_or_else(|| format!("lost-{}", link.0)),
                minute,
                counts,
            );
        }
        sheet
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = TrafficRow)]
pub struct Row {
    /// When it starts.
    #[schema(value_type = String, format = DateTime)]
    pub minute: jiff::Timestamp,
    pub link: String,
    #[serde(flatten)]
    pub counts: Counts,
}

/// The first whole minutes of what is asked for, as many as make a page.
struct Page<'a> {
    link: Option<&'a str>,
    minutes: Range<Minute>,
    most_rows: usize,
    is_cut: bool,
    rows: BTreeMap<(Minute, String), Counts>,
}

impl Page<'_> {
    fn add(&mut self, sheet: &Sheet) {
        for (link, minute, counts) in sheet.rows() {
            if !self.minutes.contains(&minute) || self.link.is_some_and(|wanted| wanted != link) {
                continue;
            }
            *self.rows.entry((minute, link.to_owned())).or_default() += counts;
            if self.rows.len() > self.most_rows
                && let Some((&(last, _), _)) = self.rows.last_key_value()
                && self.rows.first_key_value().is_some_and(|((first, _), _)| *first < last)
            {
                self.rows.split_off(&(last, String::new()));
                (self.minutes.end, self.is_cut) = (last, true);
            }
        }
    }
}

impl ArchiveView {
    /// The rows of the minutes that overlap `span`, in order, and where to go on if there may be more.
    pub fn traffic(
        &self,
        link: Option<&str>,
        span: Range<Timestamp>,
    ) -> Result<(Vec<Row>, Option<Timestamp>)> {
        let minutes = span.start.0 / MINUTE_MICROSECONDS..span.end.0.div_ceil(MINUTE_MICROSECONDS);
        let start = |minute| Timestamp(minute * MINUTE_MICROSECONDS);
        for _ in 0..ATTEMPTS {
            let (minutes, most_rows) = (minutes.clone(), limits::TRAFFIC_ROWS);
            let mut page = Page { link, minutes, most_rows, is_cut: false, rows: BTreeMap::new() };
            if self.fill(&mut page)? {
                let row = |((minute, link), counts)| Row { minute: start(minute).into(), link, counts };
                let next = page.is_cut.then(|| start(page.minutes.end));
                return Ok((page.rows.into_iter().map(row).collect(), next));
            }
        }
        bail!(
            "retention removes segments faster than they can be counted; try again when there is less traffic"
        )
    }

    /// Returns false if a segment went between the reading of the books and its own turn.
    fn fill(&self, page: &mut Page<'_>) -> Result<bool> {
        // The segment before the oldest may be on its way into the books. If it is gone, it is in them.
        let mut first = self.extent.oldest.saturating_sub(1);
        while first < self.extent.newest && self.open(first)?.is_none() {
            first += 1;
        }
        let entered =
            retired::read(&self.archive.folder, page)?.filter(|last| last.salt == self.extent.salt.0);
        for number in first.max(entered.map_or(0, |last| last.segment.saturating_add(1)))..=self.extent.newest
        {
            let Some(mut segment) = self.open(number)? else {
                // Retention takes the oldest first.
                ensure!(self.open(first)?.is_none(), "{} is missing", format::segment_name(number));
                return Ok(false);
            };
            let Some(sheet) = self.consult(&mut segment, Index::traffic)? else { return Ok(false) };
            page.add(&sheet);
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_between_two_minutes_in_whatever_order_they_come() {
        let mut page =
            Page { link: None, minutes: 0..100, most_rows: 5, is_cut: false, rows: BTreeMap::new() };
        for minute in [9, 3, 7, 5, 3, 9] {
            let mut sheet = Sheet::default();
            for link in ["a", "b"] {
                sheet.add(link, minute, Counts { messages_in: 1, ..Counts::default() });
            }
            page.add(&sheet);
        }
        let rows: Vec<_> =
            page.rows.iter().map(|((minute, _), counts)| (*minute, counts.messages_in)).collect();
        assert_eq!((rows, page.minutes, page.is_cut), (vec![(3, 2), (3, 2), (5, 1), (5, 1)], 0..7, true));
    }
}
