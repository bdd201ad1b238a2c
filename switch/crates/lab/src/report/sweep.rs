//! The report of a sweep.

use matip_common::units::{number, time};

use super::axis::Scale;
use super::document::{Block, Document, Table};
use super::lines::{Band, Chart, Series, Style};
use super::{Labelled, distinct, percentile_chart, percentile_curve, series, warnings};
use crate::bench::sweep::{Point, Sweep};

/// The most percentile curves in one chart. They are picked evenly from the sweep.
const CURVES: usize = 6;

pub fn document(all: &[Labelled<'_, Sweep>]) -> Document {
    let parameter = distinct(all.iter().map(|(_, of)| of.parameter.clone())).join(" and ");
    let x = (scale(all), parameter.as_str());
    let lines = |suffix, style, point: fn(&Point) -> Option<[f64; 2]>| {
        series(all, suffix, style, |of| of.points.iter().filter_map(point).collect())
    };
    let knee = |(_, of): &Labelled<'_, Sweep>| {
        of.knee.as_ref().map(|knee| Band { label: "knee".to_owned(), from: knee.value, to: knee.value })
    };
    let chart =
        |title, x, y, lines: [Vec<Series>; 2]| Chart::new(title, x, y, lines.into_iter().flatten().collect());
    let latency = (Scale::Latency, "Latency");
    let deliveries = if x.0 == Scale::Powers { Scale::Powers } else { Scale::Count };
    let mut blocks: Vec<_> =
        all.iter().map(|(label, of)| Block::Lead(format!("{label}: {}", of.verdict))).collect();
    blocks.extend([
        warnings(all, |of| &of.warnings),
        chart(
            "Throughput",
            x,
            (deliveries, "Copies a second"),
            [
                lines(", delivered", Style::Dotted, |at| Some([at.value, at.delivered_per_second])),
                lines(", offered", Style::Dashed, |at| Some([at.value, at.offered_per_second?])),
            ],
        )
        .shading(all.iter().filter_map(knee))
        .block(),
        Block::heading("Latency"),
        chart(
            "Latency against load",
            (Scale::Count, "Delivered a second"),
            latency,
            [
                lines(", 99th percentile", Style::Dotted, |at| {
                    Some([at.delivered_per_second, at.latency.p99_seconds])
                }),
                lines(", median", Style::Dashed, |at| {
                    Some([at.delivered_per_second, at.latency.p50_seconds])
                }),
            ],
        )
        .block(),
        chart(
            "Latency through the sweep",
            x,
            latency,
            [
                lines(", 99th percentile", Style::Dotted, |at| Some([at.value, at.latency.p99_seconds])),
                lines(", median", Style::Dashed, |at| Some([at.value, at.latency.p50_seconds])),
            ],
        )
        .shading(all.iter().filter_map(knee))
        .block(),
    ]);
    blocks.extend(all.iter().map(curves));
    blocks.extend([Block::heading("Figures"), figures(all, &parameter)]);
    let about = all.iter().map(|(_, of)| format!("{}, on {}", of.traffic, of.host.cpu));
    Document { title: format!("Sweep of {parameter}"), subtitle: distinct(about).join("; "), blocks }
}

/// Chooses a logarithmic scale if the values lie far apart.
fn scale(all: &[Labelled<'_, Sweep>]) -> Scale {
    let values = || all.iter().flat_map(|(_, of)| &of.points).map(|point| point.value);
    let (least, most) = (values().fold(f64::INFINITY, f64::min), values().fold(0.0, f64::max));
    match (all[0].1.unit == "seconds", least > 0.0 && most > 30.0 * least) {
        (true, true) => Scale::Latency,
        (true, false) => Scale::Time,
        (false, true) => Scale::Powers,
        (false, false) => Scale::Count,
    }
}

fn value(sweep: &Sweep, point: &Point) -> String {
    if sweep.unit == "seconds" { time(point.value) } else { number(point.value) }
}

fn curves((label, of): &Labelled<'_, Sweep>) -> Block {
    let chosen = of.points.iter().rev().step_by(of.points.len().div_ceil(CURVES).max(1)).rev();
    let line = |(place, point): (usize, &Point)| {
        Series::new(
            format!("{} {}", of.parameter, value(of, point)),
            place,
            Style::Solid,
            percentile_curve(&point.latency),
        )
    };
    percentile_chart(format!("Percentiles of latency: {label}"), chosen.enumerate().map(line).collect())
}

fn figures(all: &[Labelled<'_, Sweep>], parameter: &str) -> Block {
    let or_dash = |figure: Option<f64>| figure.map_or("-".to_owned(), number);
    let rows = all.iter().flat_map(|(label, of)| {
        of.points.iter().map(move |point| {
            [
                label.clone(),
                value(of, point),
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
    Block::Table(Table::new(head, 1, rows))
}
