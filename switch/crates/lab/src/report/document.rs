//! The content of a report, independent of its rendering. All its text is plain, and each renderer escapes it.

use std::fmt;

use comfy_table::{CellAlignment, TableStyle, presets};
use matip_common::text::printable;
use matip_common::units;

use crate::plan::formulas::Formula;

pub struct Document {
    pub title: String,
    pub subtitle: String,
    pub blocks: Vec<ReportBlock>,
}

pub enum ReportBlock {
    Heading(String),
    /// The main result, shown prominently.
    Lead(String),
    Text(String),
    /// Warnings, which are highlighted so that the reader cannot miss them.
    Warnings(Vec<String>),
    Notes(Vec<String>),
    /// The key figures, each a value and its label. A terminal leaves them out, as it does the charts.
    Cards(Vec<(String, String)>),
    Table(ReportTable),
    Formulas(Vec<Formula>),
    /// A chart as SVG, or an empty string if there was nothing to draw.
    Chart(String),
}

impl ReportBlock {
    pub fn heading(text: impl Into<String>) -> ReportBlock {
        ReportBlock::Heading(text.into())
    }

    pub fn is_empty(&self) -> bool {
        match self {
            ReportBlock::Warnings(items) | ReportBlock::Notes(items) => items.is_empty(),
            ReportBlock::Table(table) => table.rows.is_empty(),
            ReportBlock::Chart(svg) => svg.is_empty(),
            _ => false,
        }
    }
}

pub struct ReportTable {
    pub head: Vec<String>,
    /// This many leading columns are aligned left, and the others right.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl ReportTable {
    pub fn new<const N: usize>(
        head: [&str; N],
        labels: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> ReportTable {
        let rows = rows.into_iter().map(Vec::from).collect();
        ReportTable { head: head.map(str::to_owned).into(), labels, rows }
    }

    /// Aligns the columns as plain text. Control characters in a cell are escaped, so that a row stays one line.
    pub(super) fn lay_out(&self, style: TableStyle, padding: (u16, u16)) -> comfy_table::Table {
        let safe = |row: &[String]| Vec::from_iter(row.iter().map(|cell| printable(cell.as_bytes())));
        let mut table = comfy_table::Table::new();
        table.load_style(style).add_rows(self.rows.iter().map(|row| safe(row)));
        if !self.head.is_empty() {
            table.set_header(safe(&self.head));
        }
        for column in table.column_iter_mut() {
            let alignment =
                if column.index < self.labels { CellAlignment::Left } else { CellAlignment::Right };
            column.set_padding(padding).set_cell_alignment(alignment);
        }
        table
    }
}

impl fmt::Display for ReportTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lay_out(presets::NOTHING, (0, 2)).trim_fmt())
    }
}

/// Formats a figure with its unit.
pub type Show = fn(f64) -> String;

/// Builds a table with a column for each item and a row for each figure. A row that no item has a value for is left out.
pub struct SideBySide<'a, T> {
    items: Vec<&'a T>,
    has_ratio: bool,
    pub table: ReportTable,
}

impl<'a, T> SideBySide<'a, T> {
    pub fn new(columns: impl IntoIterator<Item = (String, &'a T)>) -> Self {
        let (mut head, items): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        head.insert(0, String::new());
        SideBySide { items, has_ratio: false, table: ReportTable { head, labels: 1, rows: Vec::new() } }
    }

    /// If there are two items, adds a column with the ratio of the second to the first.
    pub fn with_ratio(mut self) -> Self {
        self.has_ratio = self.items.len() == 2;
        self.table.head.extend(self.has_ratio.then(|| "Ratio".to_owned()));
        self
    }

    pub fn text(self, label: &str, cell: impl Fn(&T) -> Option<String>) -> Self {
        let cells = self.items.iter().map(|item| cell(item)).collect();
        self.add(label, cells)
    }

    pub fn row<F: Into<Option<f64>>>(self, label: &str, show: Show, figure: impl Fn(&T) -> F) -> Self {
        let figures: Vec<Option<f64>> = self.items.iter().map(|item| figure(item).into()).collect();
        let ratio = || Some(figures[1]? / figures[0]?).filter(|ratio| ratio.is_normal());
        let ratio = self.has_ratio.then(|| ratio().map(|ratio| format!("× {}", units::number(ratio))));
        self.add(label, figures.iter().map(|figure| figure.map(show)).chain(ratio).collect())
    }

    fn add(mut self, label: &str, cells: Vec<Option<String>>) -> Self {
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
            self.table.rows.push([label.to_owned()].into_iter().chain(cells).collect());
        }
        self
    }

    pub fn block(self) -> ReportBlock {
        ReportBlock::Table(self.table)
    }
}
