//! Reads the traffic counts that a switch exports, also after a spreadsheet has saved them again.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use csv::StringRecord;
use foldhash::HashMap;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use matip_common::limits::MAX_PROFILE_LINKS;
use matip_config::table_file::{self, SEPARATORS, TITLE_ROWS, cell, excerpt, is_comment, rows};
use matip_config::values::Name;
use tracing::warn;

const COLUMNS: [&str; 6] =
    ["minute", "link", "messages_in", "characters_in", "messages_out", "characters_out"];

/// Traffic counts. A minute is numbered from 1970, in UTC.
#[derive(Default)]
pub struct TrafficCounts {
    pub links: BTreeMap<String, LinkCounts>,
    /// The incoming messages of all links in each minute. A minute without a row is absent.
    pub minutes: BTreeMap<i64, f64>,
    pub characters_in: f64,
}

#[derive(Default)]
pub struct LinkCounts {
    pub messages_in: f64,
    pub messages_out: f64,
    /// The most messages in one direction in one minute.
    pub busiest_minute: f64,
    /// The file's line for each minute, to report duplicates.
    lines: HashMap<i64, usize>,
}

/// Reads a CSV file of counts. An error starts with the file's name and line.
pub fn read(path: &Path) -> Result<TrafficCounts> {
    let text = table_file::read(path).map_err(|cause| anyhow!(cause))?;
    let at = |line: usize, cause: String| anyhow!("{}:{line}: {cause}", path.display());
    let headers = SEPARATORS.into_iter().flat_map(|separator| {
        rows(&text, separator).take(TITLE_ROWS).map(move |(line, row)| (separator, line, indexes(&row), row))
    });
    let named = |indexes: &[Vec<usize>; 6]| indexes.iter().filter(|found| !found.is_empty()).count();
    let best = headers.min_by_key(|(_, line, indexes, _)| (COLUMNS.len() - named(indexes), *line));
    let Some((separator, first_line, found, header)) = best.filter(|(_, _, indexes, _)| named(indexes) > 1)
    else {
        return Err(at(1, format!("no row names the columns {}", COLUMNS.join(", "))));
    };
    let mut columns = [0; 6];
    for ((column, found), name) in columns.iter_mut().zip(&found).zip(COLUMNS) {
        *column = match found[..] {
            [only] => only,
            [] => return Err(at(first_line, format!("there is no column `{name}`"))),
            _ => return Err(at(first_line, format!("two columns are named `{name}`"))),
        };
    }
    let mut counts = TrafficCounts::default();
    // A row with counts is not a comment, even if a spreadsheet has put `####` or `#VALUE!` in its first cell.
    let is_remark = |row: &StringRecord| is_comment(row) && count(cell(row, columns[2])).is_err();
    for (line, row) in rows(&text, separator).filter(|(line, row)| *line > first_line && !is_remark(row)) {
        if (header.len()..row.len()).any(|column| !cell(&row, column).is_empty()) {
            let cause = format!("the row has {} cells, and the header {}", row.len(), header.len());
            return Err(at(line, cause));
        }
        // Concatenated exports repeat the header, which is skipped.
        if indexes(&row) != found {
            counts.add(columns.map(|column| cell(&row, column)), line).map_err(|cause| at(line, cause))?;
        }
    }
    if counts.minutes.values().all(|&messages| messages == 0.0) {
        bail!("{}: no message came in, so there is nothing to derive a profile from", path.display());
    }
    let mut spellings = HashMap::default();
    for name in counts.links.keys() {
        if let Some(other) = spellings.insert(skeleton(name), name) {
            warn!("{}: {other:?} and {name:?} look alike, and are taken for two links", path.display());
        }
    }
    Ok(counts)
}

/// Strips a name of letter case, character width, punctuation and accented letters, to find look-alikes.
fn skeleton(name: &str) -> String {
    let mut skeleton = String::new();
    for character in name.chars() {
        match character {
            '\u{300}'..='\u{36F}' => drop(skeleton.pop()),
            '\u{C0}'..='\u{24F}' => {}
            '\u{FF01}'..='\u{FF5E}' => skeleton.push(char::from((u32::from(character) - 0xFEE0) as u8)),
            _ => skeleton.push(character),
        }
    }
    skeleton.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

/// For each of the [`COLUMNS`], finds the indexes of the cells that have its name.
fn indexes(row: &StringRecord) -> [Vec<usize>; 6] {
    let letters = |name: &'_ str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    let names: Vec<_> = row.iter().map(letters).collect();
    let find = |name: String| (0..row.len()).filter(|&at| names[at].eq_ignore_ascii_case(&name)).collect();
    COLUMNS.map(letters).map(find)
}

impl TrafficCounts {
    fn add(&mut self, cells: [&str; 6], line: usize) -> Result<(), String> {
        let minute = minute(cells[0])?;
        let Name(name) = cells[1].parse().map_err(|cause| format!("`link`: {cause}"))?;
        let read = |at: usize| count(cells[at]).map_err(|cause| format!("`{}` {cause}", COLUMNS[at]));
        let [messages_in, characters_in, messages_out, _] = [read(2)?, read(3)?, read(4)?, read(5)?];
        if self.links.len() == MAX_PROFILE_LINKS as usize && !self.links.contains_key(&name) {
            return Err(format!("a profile can have {MAX_PROFILE_LINKS} links, and this is one more"));
        }
        let link = self.links.entry(name).or_default();
        if let Some(first) = link.lines.insert(minute, line) {
            return Err(format!("line {first} is for the same minute and link; do two exports overlap?"));
        }
        link.messages_in += messages_in;
        link.messages_out += messages_out;
        link.busiest_minute = link.busiest_minute.max(messages_in).max(messages_out);
        *self.minutes.entry(minute).or_default() += messages_in;
        self.characters_in += characters_in;
        Ok(())
    }
}

/// A time without a zone is in UTC, as the export was.
fn minute(cell: &str) -> Result<i64, String> {
    let read = || -> Option<Timestamp> {
        let pieces = Pieces::parse(cell.strip_suffix("UTC").unwrap_or(cell).trim_end()).ok()?;
        let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
        offset.to_timestamp(DateTime::from_parts(pieces.date(), pieces.time()?)).ok()
    };
    read().map(|time| time.as_second().div_euclid(60)).ok_or_else(|| {
        format!("`{}` is not a minute such as 2026-07-01T14:05:00Z, with the year first", excerpt(cell))
    })
}

fn count(cell: &str) -> Result<f64, String> {
    let digits = cell.replace([' ', '\u{A0}', '\u{202F}', '\''], "");
    let (groups, shown) = (Vec::from_iter(digits.split(['.', ','])), excerpt(cell));
    let are_thousands = |groups: &[&str]| groups.iter().all(|group| group.len() == 3);
    let whole = match groups[..] {
        [whole] | [whole, "0" | "00"] => whole.to_owned(),
        // A count has no fraction, so three digits after a separator are thousands. Only `000` is ambiguous.
        [_, "000"] => {
            return Err(format!("is `{shown}`, which could be thousands or not; write digits only"));
        }
        [first, ref rest @ ..] if (1..=3).contains(&first.len()) && are_thousands(rest) => groups.concat(),
        // A spreadsheet writes a number in a narrow column as 1.234E+05.
        _ if digits.contains(['E', 'e']) => {
            digits.replace(',', ".").parse::<f64>().map(|count| count.to_string()).unwrap_or_default()
        }
        _ => String::new(),
    };
    match whole.parse::<u64>() {
        Ok(count @ ..1_000_000_000_000) => Ok(count as f64),
        _ if cell.is_empty() => Err("is empty; write 0 for none".into()),
        _ => Err(format!("is `{shown}`, which is not a count")),
    }
}
