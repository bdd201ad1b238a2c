//! Writes CSV so that a spreadsheet never takes a cell for a formula.

use std::borrow::Cow;
use std::io::{self, Write};

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// A cell that starts with one of these characters is a formula.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// A spreadsheet may start a new cell after any of these. If it is set to split at semicolons, it does so even within
/// quotes that follow a comma.
const SEPARATORS: [char; 3] = [';', '\t', '\n'];

/// Quotes as RFC 4180 does. The `csv` crate's writer is not used, since making one takes longer than writing a row.
pub fn write_row(out: &mut dyn Write, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    let mut row = String::with_capacity(512);
    for cell in cells {
        let cell = escape_formulas(cell.as_ref());
        if has_any(&cell, *b"\",\r\n") {
            let doubled = if cell.contains('"') { cell.replace('"', "\"\"").into() } else { cell };
            row.extend(["\"", &doubled, "\","]);
        } else {
            row.extend([&cell, ","]);
        }
    }
    row.pop();
    // A reader would skip an empty line.
    row.push_str(if row.is_empty() { "\"\"\n" } else { "\n" });
    out.write_all(row.as_bytes())
}

/// The test does not stop early, so that it is vectorised.
fn has_any<const N: usize>(cell: &str, bytes: [u8; N]) -> bool {
    cell.bytes()
        .fold(false, |found, byte| bytes.iter().fold(found, |found, &wanted| found | (byte == wanted)))
}

fn escape_formulas(cell: &str) -> Cow<'_, str> {
    if cell.is_ascii() && !has_any(cell, *b"=+-@") {
        return cell.into();
    }
    let mut safe = String::with_capacity(cell.len());
    for piece in cell.split_inclusive(SEPARATORS) {
        if piece.trim_start_matches(|it: char| it.is_whitespace() || it == '"').starts_with(FORMULA) {
            safe.push('\'');
        }
        safe.push_str(piece);
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn cells_are_quoted_as_the_csv_crate_does() {
        let mut random = fastrand::Rng::with_seed(4180);
        for _ in 0..2000 {
            let lengths = Vec::from_iter((0..random.usize(1..4)).map(|_| random.usize(..4)));
            let mut character = |_| random.choice(['a', 'ø', ' ', ',', '"', '\r', '\n']).unwrap();
            let cells =
                Vec::from_iter(lengths.iter().map(|&it| String::from_iter((0..it).map(&mut character))));
            let (mut ours, mut theirs) = (Vec::new(), csv::Writer::from_writer(Vec::new()));
            super::write_row(&mut ours, &cells).unwrap();
            theirs.write_record(&cells).unwrap();
            assert_eq!(ours, theirs.into_inner().unwrap(), "{cells:?}");
        }
    }

    #[test]
    fn no_cell_starts_a_formula() {
        let mut out = Vec::new();
        super::write_row(&mut out, ["=1+1", " @SUM(A1)", "a;-2\n+3", "1-1", "\"=a,b\""]).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "'=1+1,' @SUM(A1),\"a;'-2\n'+3\",1-1,\"'\"\"=a,b\"\"\"\n");
    }
}
