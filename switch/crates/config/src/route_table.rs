//! Reads routes from a CSV file, as a spreadsheet saves it.

use std::path::Path;
use std::sync::Arc;

use csv::StringRecord;
use foldhash::HashMap;
use matip_wire::Pattern;

use super::table_file::{SEPARATORS, TITLE_ROWS, cell, excerpt, is_comment, rows, trim};
use super::{Link, Route, Warning, table_file};

const MATCH: &[&str] = &["match", "pattern", "address"];
const LINK: &[&str] = &["link"];
const FROM: &[&str] = &["from"];
const COMMENTS: &[&str] = &["", "comment", "comments", "description", "note", "notes", "remark", "remarks"];

/// Finds links by name. Letter case is ignored if only one link then matches.
pub struct LinkNames<'a> {
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, Option<usize>>,
}

impl<'a> LinkNames<'a> {
    pub fn new(links: &'a [Link]) -> Self {
        let mut folded = HashMap::default();
        for (place, link) in links.iter().enumerate() {
            // This is how the name reads in a table that Excel saved in Windows-1252.
            let from_excel =
                String::from_utf8_lossy(&encoding_rs::WINDOWS_1252.encode(&link.name).0).into_owned();
            for name in [&link.name, &from_excel] {
                let only = folded.entry(name.to_lowercase()).or_insert(Some(place));
                only.take_if(|other| *other != place);
            }
        }
        Self { exact: links.iter().map(|link| link.name.as_str()).zip(0..).collect(), folded }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied().or_else(|| *self.folded.get(&name.to_lowercase())?)
    }

    fn resolve(&self, name: &str) -> Result<usize, String> {
        self.find(name).ok_or_else(|| format!("no link is named `{}`", excerpt(name)))
    }
}

/// Where the columns of a route table are.
struct Columns {
    separator: u8,
    /// The line of the columns' names or, without them, of the first route.
    first_line: usize,
    names: Option<StringRecord>,
    pattern: usize,
    link: usize,
    from: Option<usize>,
}

/// Appends the file's routes. An error starts with the file and line.
pub fn read(
    path: &Path,
    links: &LinkNames<'_>,
    routes: &mut Vec<Route>,
    warnings: &mut Vec<Warning>,
) -> Result<(), String> {
    let (text, file) = (table_file::read(path)?, Some(Arc::<Path>::from(path)));
    let at = |line: usize, cause: String| format!("{}:{line}: {cause}", path.display());
    let Some(layout) = SEPARATORS
        .into_iter()
        .filter_map(|separator| Columns::find(&text, separator, links))
        .min_by_key(|layout| layout.first_line)
    else {
        return Err(at(
            1,
            "no row names the columns `match` and `link`, or is a route to a known link".into(),
        ));
    };
    let mut warn = |line, message| warnings.push(Warning { file: file.clone(), line, message });
    layout.check_names(&mut warn).map_err(|cause| at(layout.first_line, cause))?;
    let before = routes.len();
    routes.reserve(text.lines().filter(|line| !line.is_empty()).count());
    for (line, row) in rows(&text, layout.separator) {
        if layout.is_route(line, &row) {
            let (pattern, link, from) = layout.route(&row, links).map_err(|cause| at(line, cause))?;
            routes.push(Route { pattern, link, from, file: file.clone(), line });
        }
    }
    if routes.len() == before {
        warn(layout.first_line, "the table has no routes".into());
    }
    Ok(())
}

fn is_named(cell: &str, names: &[&str]) -> bool {
    names.iter().any(|name| trim(cell).eq_ignore_ascii_case(name))
}

impl Columns {
    fn find(text: &str, separator: u8, links: &LinkNames<'_>) -> Option<Self> {
        rows(text, separator).take(TITLE_ROWS).filter(|(_, row)| !is_comment(row)).find_map(
            |(first_line, row)| {
                let column = |names| row.iter().position(|cell| is_named(cell, names));
                // With blanks between the columns, a title could pass for their names.
                if let Some((pattern, link)) =
                    column(MATCH).zip(column(LINK)).filter(|_| separator != b' ' || row.len() <= 3)
                {
                    return Some(Self {
                        separator,
                        first_line,
                        pattern,
                        link,
                        from: column(FROM),
                        names: Some(row),
                    });
                }
                let is_route =
                    cell(&row, 0).parse::<Pattern>().is_ok() && links.find(cell(&row, 1)).is_some();
                is_route.then_some(Self {
                    separator,
                    first_line,
                    names: None,
                    pattern: 0,
                    link: 1,
                    from: Some(2),
                })
            },
        )
    }

    /// Warns of each column that is ignored, since it may be a misspelt `from`.
    fn check_names(&self, warn: &mut impl FnMut(usize, String)) -> Result<(), String> {
        for (column, name) in self.names.iter().flatten().enumerate() {
            if [Some(self.pattern), Some(self.link), self.from].contains(&Some(column))
                || is_named(name, COMMENTS)
            {
                continue;
            }
            if [MATCH, LINK, FROM].iter().any(|names| is_named(name, names)) {
                return Err(format!(
                    "the column `{}` means the same as an earlier one; rename one of them",
                    excerpt(name)
                ));
            }
            warn(
                self.first_line,
                format!("the column `{}` is ignored; only `match`, `link` and `from` count", excerpt(name)),
            );
        }
        Ok(())
    }

    /// Whether the row is meant as a route, even if it is a faulty one.
    fn is_route(&self, line: usize, row: &StringRecord) -> bool {
        let (pattern, link) = (cell(row, self.pattern), cell(row, self.link));
        if is_comment(row) || (is_named(pattern, MATCH) && is_named(link, LINK)) {
            return false;
        }
        // If the columns have no names, a row above the first route is taken for a title only if it has one cell.
        line >= self.first_line || (self.names.is_none() && !link.is_empty() && !pattern.starts_with("sep="))
    }

    fn route(
        &self,
        row: &StringRecord,
        links: &LinkNames<'_>,
    ) -> Result<(Pattern, usize, Vec<usize>), String> {
        self.check_quotes(row, links)?;
        let (pattern, link) = (cell(row, self.pattern), cell(row, self.link));
        let pattern =
            pattern.parse().map_err(|error| format!("`{}` is no pattern: {error}", excerpt(pattern)))?;
        if link.is_empty() {
            return Err(format!("the route for {pattern} has no link"));
        }
        if let Some(names) = self.names.as_ref().filter(|_| self.from.is_some())
            && let Some(extra) =
                row.iter().skip(names.len()).map(trim).find(|cell| links.find(cell).is_some())
        {
            return Err(format!(
                "`{}` stands in no column; set the links in `from` apart by blanks",
                excerpt(extra)
            ));
        }
        let from = match self.from.map_or("", |column| cell(row, column)) {
            whole if links.find(whole).is_some() => vec![whole],
            "*" => Vec::new(),
            list => list
                .split(|c: char| c.is_whitespace() || ",;|".contains(c))
                .filter(|name| !name.is_empty())
                .collect(),
        };
        let mut from = from.into_iter().map(|name| links.resolve(name)).collect::<Result<Vec<_>, _>>()?;
        from.sort_unstable();
        Ok((pattern, links.resolve(link)?, from))
    }

    /// Refuses a quote that is never closed, which would swallow the routes below it.
    fn check_quotes(&self, row: &StringRecord, links: &LinkNames<'_>) -> Result<(), String> {
        let is_route = |line: &str| {
            let cell = |column| line.split(char::from(self.separator)).nth(column).map_or("", trim);
            cell(self.pattern).parse::<Pattern>().is_ok() && links.find(cell(self.link)).is_some()
        };
        match row.iter().flat_map(|cell| cell.split(['\r', '\n']).skip(1)).any(is_route) {
            true => Err("a quote opens here and takes in the routes below; close it".into()),
            false => Ok(()),
        }
    }
}
