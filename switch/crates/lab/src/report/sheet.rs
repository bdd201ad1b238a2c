//! Renders a report's figures as CSV. The columns are named after the JSON fields.

use anyhow::Result;
use matip_common::sheet::write_row;
use serde_json::{Value, json};

use super::{Results, distinct};

/// Pairs of a column name and a cell.
type Row = Vec<(String, String)>;

pub fn render(all: &[(String, Results)]) -> Result<String> {
    let mut rows = Vec::new();
    for (name, results) in all {
        let file = (all.len() > 1).then(|| ("file".to_owned(), name.clone()));
        rows.extend(rows_of(results).into_iter().map(|row| file.iter().cloned().chain(row).collect::<Row>()));
    }
    let names = distinct(rows.iter().flatten().map(|(name, _)| name.clone()));
    let mut out = Vec::new();
    write_row(&mut out, &names)?;
    for row in &rows {
        let cell = |name: &String| row.iter().find(|(other, _)| other == name).map_or("", |(_, cell)| cell);
        write_row(&mut out, names.iter().map(cell))?;
    }
    Ok(String::from_utf8(out)?)
}

/// Makes a row for each repeat of a benchmark, sample of a play, point of a sweep, or link and year of a plan.
fn rows_of(results: &Results) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add = |parts: &[Value]| rows.push(parts.iter().flat_map(|part| cells("", part)).collect());
    match results {
        Results::Bench(summaries) => {
            for of in summaries {
                let about = json!({"subject": of.subject, "traffic": of.traffic});
                of.repeats.iter().for_each(|trial| add(&[about.clone(), json!(trial)]));
            }
        }
        Results::Played(plays) => {
            for of in plays {
                let about = json!({"profile": of.profile, "subject": of.subject});
                of.timeline.iter().for_each(|sample| add(&[about.clone(), json!(sample)]));
            }
        }
        Results::Sweep(sweeps) => {
            for of in sweeps {
                let about = json!({"parameter": of.parameter, "subject": of.subject});
                of.points
                    .iter()
                    .for_each(|point| add(&[about.clone(), json!({"value": point.value}), json!(point)]));
            }
        }
        Results::Plan(plan) => {
            for of in [&plan.today].into_iter().chain(&plan.future) {
                let (about, host) =
                    (|name| json!({"link": name, "years": of.years}), json!({"host": of.host}));
                of.links.iter().for_each(|link| add(&[about(&link.link), json!(link), host.clone()]));
            }
        }
    }
    rows
}

/// Flattens a JSON value. A nested field is named `outer.inner`, and lists are left out.
fn cells(name: &str, value: &Value) -> Row {
    match value {
        Value::Object(fields) => {
            let dot = if name.is_empty() { "" } else { "." };
            fields.iter().flat_map(|(field, value)| cells(&format!("{name}{dot}{field}"), value)).collect()
        }
        Value::Array(_) => Vec::new(),
        Value::Null => vec![(name.to_owned(), String::new())],
        Value::String(text) => vec![(name.to_owned(), text.clone())],
        Value::Number(number) if let Some(number) = number.as_f64().filter(|_| number.is_f64()) => {
            // Rounding to twelve digits removes floating-point noise.
            let rounded = format!("{number:.11e}").parse().unwrap_or(number);
            vec![(name.to_owned(), json!(rounded).to_string())]
        }
        plain => vec![(name.to_owned(), plain.to_string())],
    }
}
