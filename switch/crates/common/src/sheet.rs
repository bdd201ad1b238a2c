//! Writes CSV so that a spreadsheet never takes a cell for a formula.

use std::io::{self, Write};

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// A cell that starts with one of these characters is a formula.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// A spreadsheet may start a new cell after any of these. If it is set to split at semicolons, it does so even within
/// quotes that follow a comma.
const SEPARATORS: [char; 3] = [';', '\t', '\n'];

pub fn write_row(out: &mut dyn Write, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    let mut row = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    row.write_record(cells.into_iter().map(|cell| escape_formulas(cell.as_ref())))?;
    out.write_all(&row.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

fn escape_formulas(cell: &str) -> String {
    let mut safe = String::with_capacity(cell.len());
    for piece in cell.split_inclusive(SEPARATORS) {
        if piece.trim_start_matches(|it: char| it.is_whitespace() || it == '"').starts_with(FORMULA) {
            safe.push('\'');
        }
        safe.push_str(piece);
    }
    safe
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_starts_a_formula() {
        let mut out = Vec::new();
        super::write_row(&mut out, ["=1+1", " @SUM(A1)", "a;-2\n+3", "1-1", "\"=a,b\""]).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "'=1+1,' @SUM(A1),\"a;'-2\n'+3\",1-1,\"'\"\"=a,b\"\"\"\n");
    }
}
