//! Tables that read as well in a terminal as on a page, and the generated sections of a page.

use anyhow::{Context, Result};

/// The first `labels` columns are set left and the others right. Without rows there is no table.
pub fn table<const N: usize>(
    head: [&str; N],
    labels: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut rows: Vec<_> = rows.into_iter().collect();
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, head.map(str::to_owned));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max));
    let rule = |column| "-".repeat(widths[column] - 1) + if column < labels { "-" } else { ":" };
    rows.insert(1, std::array::from_fn(rule));
    let cell = |(column, (text, width)): (usize, (&String, usize))| match column < labels {
        true => format!("| {text:<width$} "),
        false => format!("| {text:>width$} "),
    };
    rows.iter().map(|row| row.iter().zip(widths).enumerate().map(cell).collect::<String>() + "|\n").collect()
}

/// `page` with `body` in place of whatever stood between the markers of the section `name`.
pub fn fill(page: &str, name: &str, body: &str) -> Result<String> {
    let (begin, end) = (format!("<!-- begin {name} -->"), format!("<!-- end {name} -->"));
    let (before, rest) = page.split_once(&begin).with_context(|| format!("the page lacks {begin}"))?;
    let (_, after) = rest.split_once(&end).with_context(|| format!("the page lacks {end} after {begin}"))?;
    Ok(format!("{before}{begin}\n\n{}\n\n{end}{after}", body.trim()))
}
