//! The report of a benchmark.

use matip_common::units::{number, time};

use super::axis::Scale;
use super::bars::{Bar, Group};
use super::document::{Block, Document, Table};
use super::lines::{Chart, Style};
use super::{Labelled, bars, distinct, percentile_chart, series, svg, warnings};
use crate::bench::figures::{Percentiles, Trial};
use crate::bench::summary::Summary;
use crate::bench::table;
use crate::bench::workload::Workload;

/// Names a summary by its subject, and by whatever sets its traffic apart from the first of `all`.
pub fn name(summary: &Summary, all: &[Summary]) -> String {
    let (Workload { window, message_bytes, fan_out, rate, .. }, first) = (summary.traffic, all[0].traffic);
    let parts = [
        Some(summary.subject.clone()),
        all.iter().any(|other| other.traffic.window != first.window).then(|| format!("window {window}")),
        (message_bytes != first.message_bytes).then(|| format!("{message_bytes} B")),
        (fan_out != first.fan_out).then(|| format!("fan-out {fan_out}")),
        (rate != first.rate).then(|| "paced".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn document(all: &[Labelled<'_, Summary>]) -> Document {
    let renamed: Vec<_> =
        all.iter().map(|(label, of)| Summary { subject: label.clone(), ..(*of).clone() }).collect();
    let mut rows = table::rows(&renamed);
    let curve = |of: &Summary| {
        let Percentiles { p50, p90, p99, p99_9, p99_99, .. } = of.median.latency_microseconds;
        [[50.0, p50], [90.0, p90], [99.0, p99], [99.9, p99_9], [99.99, p99_99]]
            .map(|[x, y]| [x, y / 1e6])
            .into()
    };
    let point = |trial: &Trial| [trial.messages_per_second, trial.latency_microseconds.p99 / 1e6];
    let repeats = series(all, "", Style::Dots, |of| of.repeats.iter().map(point).collect());
    let mut traffics = distinct(all.iter().map(|(_, of)| table::heading(of).replace('\n', "; ")));
    Document {
        title: "Benchmark".to_owned(),
        subtitle: if traffics.len() == 1 {
            traffics.remove(0)
        } else {
            format!("{} kinds of traffic", traffics.len())
        },
        blocks: vec![
            Block::Lead(verdict(all)),
            warnings(all, |of| &of.warnings),
            Block::Chart(bars::draw("Verified deliveries a second", &[rates(all)])),
            Block::heading("Latency"),
            Block::Text(
                "In a closed loop, latency is mostly the time spent behind the other messages in flight."
                    .to_owned(),
            ),
            percentile_chart("Percentiles of latency", series(all, "", Style::Dotted, curve)),
            Chart::new(
                "Latency against load, in each repeat",
                (Scale::Count, "Delivered a second"),
                (Scale::Latency, "99th percentile"),
                repeats,
            )
            .block(),
            Block::heading("Figures"),
            Block::Table(Table { head: rows.remove(0), labels: 1, rows }),
            Block::Notes(traffics),
        ],
    }
}

fn verdict(all: &[Labelled<'_, Summary>]) -> String {
    let mut ranked: Vec<_> = all.iter().map(|(label, of)| (label, &of.median)).collect();
    ranked.sort_by(|(_, one), (_, other)| other.messages_per_second.total_cmp(&one.messages_per_second));
    let (label, best) = ranked[0];
    let rival = ranked.get(1).filter(|(_, next)| next.messages_per_second > 0.0).map(|(label, next)| {
        format!(
            " That is {} times the rate of {label}.",
            number(best.messages_per_second / next.messages_per_second)
        )
    });
    let (rate, latency) = (number(best.messages_per_second), time(best.latency_microseconds.p99 / 1e6));
    format!(
        "{label} delivered {rate} messages a second, 99% of them within {latency}.{}",
        rival.unwrap_or_default()
    )
}

fn rates(all: &[Labelled<'_, Summary>]) -> Group {
    let bar = |(place, (label, of)): (usize, &Labelled<'_, Summary>)| Bar {
        label: label.clone(),
        value: of.median.messages_per_second,
        spread: Some((of.slowest_per_second, of.fastest_per_second)),
        caption: number(of.median.messages_per_second),
        colour: svg::colour(place),
    };
    let title = "The median, with the slowest and the fastest repeat".to_owned();
    Group { title, bars: all.iter().enumerate().map(bar).collect(), limit: None }
}
