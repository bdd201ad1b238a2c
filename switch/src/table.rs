//! Tables for a terminal. Control characters in a cell are escaped, so that it stays plain text on one line.

use std::fmt;

use comfy_table::{CellAlignment, presets};
use matip_common::text;

pub struct Table(comfy_table::Table);

impl Table {
    pub fn new<'a>(heading: impl IntoIterator<Item = &'a str>) -> Table {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(heading);
        Table(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl fmt::Display>) {
        self.0.add_row(cells.into_iter().map(|cell| text::printable(cell.to_string().as_bytes())));
    }
}

/// Right-aligns each column that holds only numbers. No newline follows the last row.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = self.0.clone();
        for column in table.column_iter_mut() {
            let cells: String =
                self.0.column_cells_iter(column.index).flatten().map(|it| it.content()).collect();
            if !cells.is_empty() && cells.chars().all(|it| it.is_ascii_digit() || ",.-".contains(it)) {
                column.set_cell_alignment(CellAlignment::Right);
            }
            column.set_padding((0, 2));
        }
        f.write_str(&table.trim_fmt())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn cells_line_up_and_stay_text() {
        let mut table = super::Table::new(["LINK", "DEPTH", "NOTE"]);
        table.row(["東京", "7", "\x1b[2J\n"]);
        table.row(["carrier", "1,200", ""]);
        assert_eq!(table.to_string(), "LINK     DEPTH  NOTE\n東京         7  \\x1b[2J\\x0a\ncarrier  1,200");
    }
}
