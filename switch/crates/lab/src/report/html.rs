//! Renders a document as one HTML file, which needs no script and fetches nothing.

use super::document::{Document, ReportBlock, ReportTable};
use crate::plan::formulas::Formula;

const STYLE: &str = include_str!("style.css");

/// Escapes text for HTML or SVG, also within quotes.
pub fn escape(text: &str) -> String {
    let markup = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    let text = matip_common::text::printable(text.as_bytes());
    markup.into_iter().fold(text, |text, (mark, entity)| text.replace(mark, entity))
}

pub fn render(document: &Document) -> String {
    let (title, subtitle) = (escape(&document.title), escape(&document.subtitle));
    let body: String = document.blocks.iter().filter(|block| !block.is_empty()).map(block).collect();
    format!(
        "<!doctype html>\n<html lang='en'>\n<head>\n<meta charset='utf-8'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n\
         <header><h1>{title}</h1><p>{subtitle}</p></header>\n<main>\n{body}</main>\n\
         <footer>matip {}</footer>\n</body>\n</html>\n",
        env!("CARGO_PKG_VERSION"),
    )
}

fn block(block: &ReportBlock) -> String {
    let list = |class: &str, items: &[String], set: fn(&str) -> String| {
        let items: String = items.iter().map(|item| format!("<li>{}</li>\n", set(item))).collect();
        format!("<ul class='{class}'>\n{items}</ul>\n")
    };
    match block {
        ReportBlock::Heading(text) => format!("<h2>{}</h2>\n", escape(text)),
        ReportBlock::Lead(text) => format!("<p class='lead'>{}</p>\n", escape(text)),
        ReportBlock::Text(text) => format!("<p>{}</p>\n", escape(text)),
        ReportBlock::Warnings(items) => list("warnings", items, escape),
        ReportBlock::Notes(items) => list("notes", items, with_code),
        ReportBlock::Cards(cards) => {
            format!("<div class='cards'>\n{}</div>\n", String::from_iter(cards.iter().map(card)))
        }
        ReportBlock::Table(rows) => table(rows),
        ReportBlock::Formulas(all) => format!("<dl>\n{}</dl>\n", String::from_iter(all.iter().map(formula))),
        ReportBlock::Chart(svg) => format!("<figure>\n{svg}</figure>\n"),
    }
}

/// Escapes `text`, and marks what is between backticks as code.
fn with_code(text: &str) -> String {
    let set =
        |(index, part)| if index % 2 == 1 { format!("<code>{}</code>", escape(part)) } else { escape(part) };
    text.split('`').enumerate().map(set).collect()
}

fn card((value, label): &(String, String)) -> String {
    format!("<div><strong>{}</strong>{}</div>\n", escape(value), escape(label))
}

fn formula(Formula { quantity, formula, numbers }: &Formula) -> String {
    let [quantity, formula, numbers] = [quantity, formula, numbers].map(|text| escape(text));
    format!("<div><dt>{quantity}</dt><dd><span>{formula}</span>{numbers}</dd></div>\n")
}

fn table(table: &ReportTable) -> String {
    let row = |tag: &str, cells: &[String]| {
        let cell = |(column, text): (usize, &String)| {
            let class = match (column < table.labels, text.starts_with(' ')) {
                (true, true) => " class='part'",
                (true, false) => "",
                (false, _) => " class='figure'",
            };
            format!("<{tag}{class}>{}</{tag}>", escape(text))
        };
        format!("<tr>{}</tr>\n", String::from_iter(cells.iter().enumerate().map(cell)))
    };
    let body: String = table.rows.iter().map(|cells| row("td", cells)).collect();
    let head = row("th", &table.head);
    format!("<div class='table'><table>\n<thead>{head}</thead>\n<tbody>\n{body}</tbody></table></div>\n")
}
