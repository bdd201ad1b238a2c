//! Renders a document as text for a terminal.

use matip_common::text::printable;

use super::document::{Document, ReportBlock};
use crate::plan::formulas::Formula;

const WIDTH: usize = 100;

/// Leaves out the title, so that the result is the first thing that the user reads.
pub fn render(document: &Document) -> String {
    let paragraphs = document.blocks.iter().filter(|block| !block.is_empty()).map(lines);
    let paragraphs = paragraphs.filter(|lines| !lines.is_empty()).map(|lines| {
        lines.iter().map(|line| printable(line.trim_end().as_bytes())).collect::<Vec<_>>().join("\n")
    });
    paragraphs.collect::<Vec<_>>().join("\n\n")
}

fn lines(block: &ReportBlock) -> Vec<String> {
    let formula = |Formula { quantity, formula, numbers }: &Formula| {
        [wrap("", &format!("{quantity} = {formula}")), wrap("    = ", numbers)].concat()
    };
    match block {
        ReportBlock::Heading(text) => vec![text.clone(), "-".repeat(text.chars().count())],
        ReportBlock::Lead(text) | ReportBlock::Text(text) => wrap("", text),
        ReportBlock::Warnings(items) => items.iter().flat_map(|item| wrap("! ", item)).collect(),
        ReportBlock::Notes(items) => items.iter().flat_map(|item| wrap("- ", item)).collect(),
        ReportBlock::Table(table) => table.to_string().lines().map(str::to_owned).collect(),
        ReportBlock::Formulas(all) => all.iter().flat_map(formula).collect(),
        ReportBlock::Cards(_) | ReportBlock::Chart(_) => Vec::new(),
    }
}

/// Wraps `text` after the prefix `lead`, and indents further lines by the width of that prefix.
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
