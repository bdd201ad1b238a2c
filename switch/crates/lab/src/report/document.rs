//! The content of a report, independent of its rendering. All its text is plain, and each renderer escapes it.

use matip_common::units;

use crate::plan::working::Formula;

pub struct Document {
    pub title: String,
    pub subtitle: String,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Heading(String),
    /// The main result, shown prominently.
    Lead(String),
    Text(String),
    /// What the reader must not miss.
    Warnings(Vec<String>),
    Notes(Vec<String>),
    /// The key figures. A terminal leaves them out, as it does the charts.
    Cards(Vec<Card>),
    Table(Table),
    Formulas(Vec<Formula>),
    /// A chart as SVG, or an empty string if there was nothing to draw.
    Chart(String),
}

impl Block {
    pub fn heading(text: impl Into<String>) -> Block {
        Block::Heading(text.into())
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Block::Warnings(items) | Block::Notes(items) => items.is_empty(),
            Block::Table(table) => table.rows.is_empty(),
            Block::Chart(svg) => svg.is_empty(),
            _ => false,
        }
    }
}

pub struct Card {
    pub value: String,
    pub label: String,
}

impl Card {
    pub fn new(value: String, label: impl Into<String>) -> Card {
        Card { value, label: label.into() }
    }
}

pub struct Table {
    pub head: Vec<String>,
    /// This many leading columns are aligned left, and the others right.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(
        head: [&str; N],
        labels: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Table {
        Table {
            head: head.map(str::to_owned).into(),
            labels,
            rows: rows.into_iter().map(Vec::from).collect(),
        }
    }
}

/// A table with a column for each of some things, and a row for each figure. Two things also get their ratio.
pub struct SideBySide<'a, T> {
    things: Vec<&'a T>,
    table: Table,
}

impl<'a, T> SideBySide<'a, T> {
    pub fn new(columns: impl IntoIterator<Item = (String, &'a T)>) -> Self {
        let (mut head, things): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        head.insert(0, String::new());
        head.extend((things.len() == 2).then(|| "Ratio".to_owned()));
        SideBySide { things, table: Table { head, labels: 1, rows: Vec::new() } }
    }

    /// A row that none of them has a figure for is left out.
    pub fn row<F: Into<Option<f64>>>(
        mut self,
        label: &str,
        show: fn(f64) -> String,
        figure: impl Fn(&T) -> F,
    ) -> Self {
        let figures: Vec<Option<f64>> = self.things.iter().map(|thing| figure(thing).into()).collect();
        let cells = figures.iter().map(|figure| figure.map_or("-".to_owned(), show));
        let mut row: Vec<_> = [label.to_owned()].into_iter().chain(cells).collect();
        if let [first, second] = figures[..] {
            let ratio =
                first.zip(second).map(|(first, second)| second / first).filter(|ratio| ratio.is_normal());
            row.push(ratio.map_or("-".to_owned(), |ratio| format!("× {}", units::number(ratio))));
        }
        self.table.rows.extend(figures.iter().any(Option::is_some).then_some(row));
        self
    }

    pub fn block(self) -> Block {
        Block::Table(self.table)
    }
}
