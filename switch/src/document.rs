//! A report's document as lines for a terminal.

use matip_common::text::printable;
use matip_lab::plan::working::Formula;
use matip_lab::report::document;
use matip_lab::report::document::{Block, Document};

use super::table::Table;

const WIDTH: usize = 100;

/// The answer comes first, so there is no title.
pub fn render(document: &Document) -> String {
    let paragraphs = document.blocks.iter().filter(|block| !block.is_empty()).map(lines);
    let paragraphs = paragraphs.filter(|lines| !lines.is_empty()).map(|lines| {
        lines.iter().map(|line| printable(line.trim_end().as_bytes())).collect::<Vec<_>>().join("\n")
    });
    paragraphs.collect::<Vec<_>>().join("\n\n")
}

fn lines(block: &Block) -> Vec<String> {
    let formula = |Formula { quantity, formula, numbers }: &Formula| {
        [wrap("", &format!("{quantity} = {formula}")), wrap("    = ", numbers)].concat()
    };
    match block {
        Block::Heading(text) => vec![text.clone(), "-".repeat(text.chars().count())],
        Block::Lead(text) | Block::Text(text) => wrap("", text),
        Block::Warnings(items) => items.iter().flat_map(|item| wrap("! ", item)).collect(),
        Block::Notes(items) => items.iter().flat_map(|item| wrap("- ", item)).collect(),
        Block::Table(rows) => table(rows),
        Block::Formulas(all) => all.iter().flat_map(formula).collect(),
        Block::Cards(_) | Block::Chart(_) => Vec::new(),
    }
}

/// Further lines are indented as far as `lead` reaches.
fn wrap(lead: &str, text: &str) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), lead.to_owned());
    for word in text.split(' ') {
        if line.len() > lead.len() && line.chars().count() + word.chars().count() > WIDTH {
            lines.push(std::mem::replace(&mut line, " ".repeat(lead.len())));
        }
        line.extend([word, " "]);
    }
    lines.push(line);
    lines
}

fn table(table: &document::Table) -> Vec<String> {
    let mut columns = Table::new(table.head.iter().map(String::as_str)).figures_from(table.labels);
    table.rows.iter().for_each(|row| columns.row(row));
    columns.to_string().lines().map(str::to_owned).collect()
}
