//! Reports of a benchmark, a played profile, a sweep or a plan, or of two of the same kind side by side.
//!
//! A result becomes a [`Document`], which is rendered as a self-contained HTML page or for a terminal.

mod axis;
pub mod bars;
mod bench;
mod canvas;
pub mod document;
mod files;
mod html;
mod lines;
pub mod markdown;
pub mod plan;
mod played;
mod played_text;
mod sheet;
mod sweep;
pub mod terminal;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use matip_common::limits::MAX_CONFIG_BYTES;
use matip_common::text;
use serde::Serialize;
use serde_json::{Value, from_value};

use self::axis::Scale;
use self::document::{Document, ReportBlock};
pub use self::files::ReportFiles;
use self::lines::{AxisSpec, ChartSeries, LineStyle};
use super::bench::play::results::{Latency, PlayResult};
use super::bench::summary::RunSummary;
use super::bench::sweep::Sweep;
use super::plan::result::CapacityPlan;

const DELIVERED: AxisSpec<'_> = (Scale::Count, "Delivered a second");
const P99: AxisSpec<'_> = (Scale::Latency, "99th percentile");

/// What one command's `--json` prints. No list is empty.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Results {
    Bench(Vec<RunSummary>),
    Played(Vec<PlayResult>),
    Sweep(Vec<Sweep>),
    Plan(Box<CapacityPlan>),
}

impl Results {
    pub fn read(path: &Path) -> Result<Results> {
        let text =
            text::read(path, MAX_CONFIG_BYTES).with_context(|| format!("cannot read {}", path.display()))?;
        let parse = || {
            let value: Value = serde_json::from_str(&text)?;
            let first_has = |field| value[0].get(field).is_some();
            Ok(match () {
                () if value.get("recommendation").is_some() => Results::Plan(from_value(value)?),
                () if first_has("repeats") => Results::Bench(from_value(value)?),
                () if first_has("timeline") => Results::Played(from_value(value)?),
                () if first_has("points") => Results::Sweep(from_value(value)?),
                () => bail!("it is JSON of another kind"),
            })
        };
        parse().with_context(|| {
            format!("{} is not what `matip bench --json` or `matip plan --json` prints", path.display())
        })
    }

    /// Renders the results for a terminal.
    pub fn text(&self) -> String {
        match self {
            Results::Bench(summaries) => bench::text(summaries),
            Results::Played(plays) => Vec::from_iter(plays.iter().map(played_text::text)).join("\n\n\n"),
            Results::Sweep(sweeps) => Vec::from_iter(sweeps.iter().map(sweep::text)).join("\n\n\n"),
            Results::Plan(plan) => terminal::render(&plan::document(plan)),
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Results::Bench(_) => "a benchmark",
            Results::Played(_) => "a played profile",
            Results::Sweep(_) => "a sweep",
            Results::Plan(_) => "a plan",
        }
    }
}

/// A result with its label. Each gets a column in tables and a colour in charts.
type Labelled<'a, T> = (String, &'a T);

/// Builds the document of one or two named results.
fn document(all: &[(String, Results)]) -> Result<Document> {
    let [(first_name, first), (last_name, last)] = [&all[0], &all[all.len() - 1]];
    let (one, other) = (first.kind(), last.kind());
    let rule = "only two of a kind can stand side by side";
    ensure!(one == other, "{first_name} is {one} and {last_name} is {other}, and {rule}");
    let (mut summaries, mut plays, mut sweeps, mut plans) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (name, results) in all {
        let label =
            |subject: &str| if all.len() > 1 { format!("{name}: {subject}") } else { subject.to_owned() };
        match results {
            Results::Bench(list) => {
                summaries.extend(list.iter().map(|one| (label(&bench::name(one, list)), one)))
            }
            Results::Played(list) => plays.extend(list.iter().map(|one| (label(&one.subject), one))),
            Results::Sweep(list) => sweeps.extend(list.iter().map(|one| (label(&one.subject), one))),
            Results::Plan(plan) => plans.push((name.clone(), &**plan)),
        }
    }
    Ok(match first {
        Results::Bench(_) => bench::document(&summaries),
        Results::Played(_) => played::document(&plays),
        Results::Sweep(_) => sweep::document(&sweeps),
        Results::Plan(plan) if all.len() == 1 => plan::document(plan),
        Results::Plan(_) => plan::comparison(&plans),
    })
}

/// Removes duplicates, and keeps the order.
fn distinct(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = foldhash::HashSet::default();
    texts.into_iter().filter(|text| seen.insert(text.clone())).collect()
}

/// Lists the warnings of all results, each prefixed with its result's label.
fn warnings<T>(all: &[Labelled<'_, T>], of: fn(&T) -> &[String]) -> ReportBlock {
    let labelled =
        all.iter().flat_map(|(label, one)| of(one).iter().map(move |warning| format!("{label}: {warning}")));
    ReportBlock::Warnings(labelled.collect())
}

/// Makes a series for each result, in that result's colour.
fn series<T>(
    all: &[Labelled<'_, T>],
    suffix: &str,
    style: LineStyle,
    points: impl Fn(&T) -> Vec<[f64; 2]>,
) -> Vec<ChartSeries> {
    let one = |(colour, (label, of)): (usize, &Labelled<'_, T>)| {
        let (label, points) = (format!("{label}{suffix}"), points(of));
        (!points.is_empty()).then_some(ChartSeries { label, colour, style, points })
    };
    all.iter().enumerate().filter_map(one).collect()
}

/// Makes a solid series of each label and its points, each in the next colour.
fn solid_lines(lines: impl IntoIterator<Item = (String, Vec<[f64; 2]>)>) -> Vec<ChartSeries> {
    let one = |(colour, (label, points))| ChartSeries { label, colour, style: LineStyle::Solid, points };
    lines.into_iter().enumerate().map(one).collect()
}

fn percentile_curve(latency: &Latency) -> Vec<[f64; 2]> {
    latency.curve.iter().map(|point| [point.percentile, point.seconds]).collect()
}

fn percentile_chart(title: &str, series: &[ChartSeries]) -> ReportBlock {
    let (x, y) = ((Scale::Nines, "Share of the messages"), (Scale::Latency, "Arrived within"));
    lines::chart(title, x, y, series, &[])
}

/// Joins the parts that are not empty with blank lines.
fn paragraphs<const N: usize>(parts: [String; N]) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

fn warning_lines(warnings: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    Vec::from_iter(warnings.into_iter().map(|warning| format!("warning: {warning}"))).join("\n")
}
