//! CSV that a spreadsheet takes for text, whatever a cell holds.

use std::io::{self, Write};

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// What makes a formula of a cell that starts with it.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// Where a spreadsheet may start a cell. One that is set to split at semicolons does so within quotes too, if those
/// follow a comma.
const SEPARATORS: [char; 3] = [';', '\t', '\n'];

pub fn write_row(out: &mut dyn Write, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    let mut row = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    row.write_record(cells.into_iter().map(|cell| disarm(cell.as_ref())))?;
    out.write_all(&row.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

fn disarm(cell: &str) -> String {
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
