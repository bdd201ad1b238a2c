//! The report of a sweep, as a page and as text.

use matip_common::units::{number, thousands, time};

use super::axis::Scale;
use super::document::{Document, ReportBlock, ReportTable};
use super::lines::{Band, LineStyle, chart};
use super::{
    DELIVERED, Labelled, distinct, percentile_chart, percentile_curve, series, solid_lines, warnings,
};
use crate::bench::sweep::{Point, Sweep, parameter::show};

/// The most percentile curves in one chart. They are picked evenly from the sweep.
const CURVES: usize = 6;

pub fn document(all: &[Labelled<'_, Sweep>]) -> Document {
    let parameter = distinct(all.iter().map(|(_, of)| of.parameter.clone())).join(" and ");
    let x = (scale(all), parameter.as_str());
    let lines = |suffix, style, point: &dyn Fn(&Point) -> Option<[f64; 2]>| {
        series(all, suffix, style, |of| of.points.iter().filter_map(point).collect())
    };
    let latencies = |x: fn(&Point) -> f64| {
        let mut both =
            lines(", 99th percentile", LineStyle::SolidWithDots, &|at| Some([x(at), at.latency.p99_seconds]));
        both.extend(lines(", median", LineStyle::Dashed, &|at| Some([x(at), at.latency.p50_seconds])));
        both
    };
    let mut rates =
        lines(", delivered", LineStyle::SolidWithDots, &|at| Some([at.value, at.delivered_per_second]));
    rates.extend(lines(", offered", LineStyle::Dashed, &|at| Some([at.value, at.offered_per_second?])));
    let knees = all.iter().filter_map(|(_, of)| of.knee.as_ref());
    let knees: Vec<_> = knees.map(|knee| Band { label: "knee", from: knee.value, to: knee.value }).collect();
    let latency = (Scale::Latency, "Latency");
    let copies = (if x.0 == Scale::Powers { Scale::Powers } else { Scale::Count }, "Copies a second");
    let mut blocks: Vec<_> =
        all.iter().map(|(label, of)| ReportBlock::Lead(format!("{label}: {}", of.verdict))).collect();
    blocks.extend([
        warnings(all, |of| &of.warnings),
        chart("Throughput", x, copies, &rates, &knees),
        ReportBlock::heading("Latency"),
        chart("Latency against load", DELIVERED, latency, &latencies(|at| at.delivered_per_second), &[]),
        chart("Latency through the sweep", x, latency, &latencies(|at| at.value), &knees),
    ]);
    blocks.extend(all.iter().map(curves));
    blocks.extend([ReportBlock::heading("Figures"), figures(all, &parameter)]);
    let about = all.iter().map(|(_, of)| format!("{}, on {}", of.traffic, of.host.cpu));
    Document { title: format!("Sweep of {parameter}"), subtitle: distinct(about).join("; "), blocks }
}

/// Chooses a logarithmic scale if the values lie far apart.
fn scale(all: &[Labelled<'_, Sweep>]) -> Scale {
    let values = || all.iter().flat_map(|(_, of)| &of.points).map(|point| point.value);
    let (min, max) = (values().fold(f64::INFINITY, f64::min), values().fold(0.0, f64::max));
    match (all[0].1.unit == "seconds", min > 0.0 && max > 30.0 * min) {
        (true, true) => Scale::Latency,
        (true, false) => Scale::Time,
        (false, true) => Scale::Powers,
        (false, false) => Scale::Count,
    }
}

fn curves((label, of): &Labelled<'_, Sweep>) -> ReportBlock {
    let chosen = of.points.iter().rev().step_by(of.points.len().div_ceil(CURVES).max(1)).rev();
    let name = |point: &Point| format!("{} {}", of.parameter, show(point.value, &of.unit));
    let curves = solid_lines(chosen.map(|point| (name(point), percentile_curve(&point.latency))));
    percentile_chart(&format!("Percentiles of latency: {label}"), &curves)
}

fn figures(all: &[Labelled<'_, Sweep>], parameter: &str) -> ReportBlock {
    let or_dash = |figure: Option<f64>| figure.map_or("-".to_owned(), number);
    let rows = all.iter().flat_map(|(label, of)| {
        of.points.iter().map(move |point| {
            [
                label.clone(),
                show(point.value, &of.unit),
                or_dash(point.offered_per_second),
                number(point.delivered_per_second),
                time(point.latency.p50_seconds),
                time(point.latency.p99_seconds),
                or_dash(point.peak_backlog.map(|backlog| backlog as f64)),
                if point.generator_limited { "yes" } else { "no" }.to_owned(),
            ]
        })
    });
    let head = [
        "Subject",
        parameter,
        "Offered/s",
        "Delivered/s",
        "Median",
        "99th percentile",
        "Peak backlog",
        "Generator at its limit",
    ];
    ReportBlock::Table(ReportTable::new(head, 1, rows))
}

/// A column that no point has a figure for is left out.
pub fn text(sweep: &Sweep) -> String {
    type Cell<'a> = &'a dyn Fn(&Point) -> Option<String>;
    let Sweep { traffic, subject, host, points, verdict, .. } = sweep;
    let is_knee = |point: &Point| sweep.knee.as_ref().is_some_and(|knee| knee.value == point.value);
    let columns: [(&str, Cell<'_>); 9] = [
        (&sweep.parameter, &|point| Some(show(point.value, &sweep.unit))),
        ("offered/s", &|point| point.offered_per_second.map(number)),
        ("delivered/s", &|point| Some(number(point.delivered_per_second))),
        ("p50", &|point| Some(time(point.latency.p50_seconds))),
        ("p99", &|point| Some(time(point.latency.p99_seconds))),
        ("peak backlog", &|point| point.peak_backlog.map(|backlog| thousands(backlog as f64))),
        ("CPU µs", &|point| point.cpu_microseconds_per_message.map(number)),
        ("limit", &|point| point.generator_limited.then(|| "generator?".to_owned())),
        ("", &|point| is_knee(point).then(|| "<- knee".to_owned())),
    ];
    let shown = || columns.iter().filter(|(_, cell)| points.iter().any(|point| cell(point).is_some()));
    let rows = points.iter().map(|point| shown().map(|(_, cell)| cell(point).unwrap_or_default()).collect());
    let head = shown().map(|(name, _)| (*name).to_owned()).collect();
    let table = ReportTable { head, labels: 1, rows: rows.collect() };
    let warnings: String = sweep.warnings.iter().map(|warning| format!("\nwarning: {warning}")).collect();
    format!("{traffic}, {subject}, on {host}\n\n{table}\n\n{verdict}{warnings}")
}
