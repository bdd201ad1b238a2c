//! Columns for a terminal. Whatever a cell holds, it stays text on one line.

use std::fmt;

use matip_common::text;
use unicode_width::UnicodeWidthStr;

pub struct Table {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    /// The columns from here on are set to the right, whatever they hold.
    figures_from: usize,
}

impl Table {
    pub fn new<'a>(heading: impl IntoIterator<Item = &'a str>) -> Table {
        Table { rows: vec![heading.into_iter().map(String::from).collect()], figures_from: usize::MAX }
    }

    pub fn figures_from(self, figures_from: usize) -> Table {
        Table { figures_from, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl fmt::Display>) {
        self.rows.push(cells.into_iter().map(|cell| text::printable(cell.to_string().as_bytes())).collect());
    }

    fn column(&self, place: usize) -> impl Iterator<Item = &String> {
        self.rows.iter().filter_map(move |row| row.get(place))
    }
}

/// Without a line end after the last row. A column of numbers is set to the right.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_number = |cell: &String| cell.chars().all(|it| it.is_ascii_digit() || ",.-".contains(it));
        let shape = |place| {
            let width = self.column(place).map(|cell| cell.width()).max().unwrap_or(0);
            (
                width,
                place >= self.figures_from
                    || self.column(place).skip(1).all(is_number)
                        && self.column(place).skip(1).any(|it| !it.is_empty()),
            )
        };
        let shapes: Vec<_> = (0..self.rows[0].len()).map(shape).collect();
        for (number, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for (cell, &(width, to_the_right)) in row.iter().zip(&shapes) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if to_the_right { [&*padding, cell, "  "] } else { [cell, &*padding, "  "] });
            }
            write!(f, "{}{}", if number == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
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
