//! Reads a table that stands in a file of its own, in whichever encoding it was saved.

use std::io::Read;
use std::path::Path;

use csv::StringRecord;
use matip_common::limits::MAX_CONFIG_BYTES;
use matip_common::text;

pub const SEPARATORS: [u8; 5] = *b",;\t| ";
/// How far down the names of the columns, or else the first row of data, are looked for.
pub const TITLE_ROWS: usize = 100;

/// The file's text with LF for every line end. What is not Unicode is taken for ISO 8859-1: such bytes belong in
/// remarks only.
pub fn read(path: &Path) -> Result<String, String> {
    let fail = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| fail(&error))?;
    file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes).map_err(|error| fail(&error))?;
    if bytes.len() as u64 > MAX_CONFIG_BYTES {
        return Err(fail(&format_args!("a table can be at most {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xD0\xCF\x11\xE0") {
        return Err(fail(&"it is a workbook; save the sheet as CSV"));
    }
    let bytes = text::to_plain(bytes).map_err(|error| fail(&error))?;
    let mut text = String::from_utf8(bytes)
        .unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect());
    text.truncate(text.trim_end_matches('\x1A').len());
    for line_end in ["\r\r\n", "\r\n", "\r"] {
        if text.contains(line_end) {
            text = text.replace(line_end, "\n");
        }
    }
    Ok(text)
}

/// Each row with the line that it starts on.
pub fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().map(|row| {
        let row = row.expect("rows of any length from text in memory cannot fail");
        let start = row.position().expect("a row that was read has a position");
        let empty_lines =
            text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n').count();
        (start.line() as usize + empty_lines, row)
    })
}

pub fn cell(row: &StringRecord, column: usize) -> &str {
    trim(row.get(column).unwrap_or_default())
}

pub fn is_comment(row: &StringRecord) -> bool {
    row.iter().map(trim).find(|cell| !cell.is_empty()).is_none_or(|first| first.starts_with('#'))
}

/// A cell without the blanks and invisible marks that pasting leaves around it.
pub fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200B}' | '\u{FEFF}' | '"' | '\''))
}

/// The start of a cell, safe to quote in an error.
pub fn excerpt(cell: &str) -> String {
    text::printable(cell.chars().take(60).collect::<String>().as_bytes())
}
