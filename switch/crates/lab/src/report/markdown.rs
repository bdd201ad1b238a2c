//! Markdown tables, and the generated sections of a page such as docs/performance.md.

use anyhow::{Context, Result};
use comfy_table::presets::ASCII_MARKDOWN;

use super::document::ReportTable;

/// The first `labels` columns are aligned left and the others right. Without rows the result is empty.
pub fn table<const N: usize>(
    head: [&str; N],
    labels: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut lines: Vec<_> =
        ReportTable::new(head, labels, rows).lay_out(ASCII_MARKDOWN, (1, 1)).lines().collect();
    let [_, rule, _, ..] = &mut lines[..] else { return String::new() };
    // comfy-table does not write the colon that aligns a column to the right.
    *rule = rule.replace("-|", ":|").replacen(":|", "-|", labels);
    lines.join("\n") + "\n"
}

/// Returns `page` with `body` between the markers of the section `name`, and all other text unchanged.
pub fn fill(page: &str, name: &str, body: &str) -> Result<String> {
    let (begin, end) = (format!("<!-- begin {name} -->"), format!("<!-- end {name} -->"));
    let (before, rest) = page.split_once(&begin).with_context(|| format!("the page lacks {begin}"))?;
    let (_, after) = rest.split_once(&end).with_context(|| format!("the page lacks {end} after {begin}"))?;
    Ok(format!("{before}{begin}\n\n{}\n\n{end}{after}", body.trim()))
}
