//! The report of a benchmark, as a page and as text.

use matip_common::units::{number, thousands, time};

use super::bars::{self, Bar, BarGroup};
use super::document::{Document, ReportBlock, ReportTable, SideBySide};
use super::lines::{LineStyle, chart};
use super::{
    DELIVERED, Labelled, P99, canvas, distinct, paragraphs, percentile_chart, series, warning_lines, warnings,
};
use crate::bench::figures::{Trial, TrialHost};
use crate::bench::summary::RunSummary;
use crate::bench::workload::Workload;

/// Names a summary by its subject, and by whatever sets its traffic apart from the first of `all`.
pub fn name(summary: &RunSummary, all: &[RunSummary]) -> String {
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

pub fn document(all: &[Labelled<'_, RunSummary>]) -> Document {
    let point = |trial: &Trial| [trial.messages_per_second, trial.latency_microseconds.p99 / 1e6];
    let repeats = series(all, "", LineStyle::Dots, |of| of.repeats.iter().map(point).collect());
    let curves =
        series(all, "", LineStyle::SolidWithDots, |of| of.median.latency_microseconds.curve().into());
    let mut workloads = distinct(all.iter().map(|(_, of)| heading(of).replace('\n', "; ")));
    let subtitle = match workloads.len() {
        1 => workloads.remove(0),
        count => format!("{count} kinds of traffic"),
    };
    let note = "In a closed loop, latency is mostly the time spent behind the other messages in flight.";
    let blocks = vec![
        ReportBlock::Lead(conclusion(all)),
        warnings(all, |of| &of.warnings),
        ReportBlock::Chart(bars::draw("Verified deliveries a second", &[rates(all)])),
        ReportBlock::heading("Latency"),
        ReportBlock::Text(note.to_owned()),
        percentile_chart("Percentiles of latency", &curves),
        chart("Latency against load, in each repeat", DELIVERED, P99, &repeats, &[]),
        ReportBlock::heading("Figures"),
        ReportBlock::Table(figures(all)),
        ReportBlock::Notes(workloads),
    ];
    Document { title: "Benchmark".to_owned(), subtitle, blocks }
}

pub fn text(summaries: &[RunSummary]) -> String {
    let all: Vec<_> = summaries.iter().map(|of| (of.subject.clone(), of)).collect();
    let warnings =
        summaries.iter().flat_map(|of| of.warnings.iter().map(|text| format!("{}: {text}", of.subject)));
    paragraphs([heading(&summaries[0]), figures(&all).to_string(), warning_lines(warnings)])
}

fn conclusion(all: &[Labelled<'_, RunSummary>]) -> String {
    let mut ranked: Vec<_> = all.iter().map(|(label, of)| (label, &of.median)).collect();
    ranked.sort_by(|(_, one), (_, other)| other.messages_per_second.total_cmp(&one.messages_per_second));
    let (label, best) = ranked[0];
    let (rate, latency) = (number(best.messages_per_second), time(best.latency_microseconds.p99 / 1e6));
    let mut text = format!("{label} delivered {rate} messages a second, 99% of them within {latency}.");
    if let Some((label, next)) = ranked.get(1).filter(|(_, next)| next.messages_per_second > 0.0) {
        let ratio = number(best.messages_per_second / next.messages_per_second);
        text += &format!(" That is {ratio} times the rate of {label}.");
    }
    text
}

fn rates(all: &[Labelled<'_, RunSummary>]) -> BarGroup {
    let bar = |(index, (label, of)): (usize, &Labelled<'_, RunSummary>)| Bar {
        label: label.clone(),
        value: of.median.messages_per_second,
        spread: Some((of.slowest_per_second, of.fastest_per_second)),
        caption: number(of.median.messages_per_second),
        colour: canvas::colour(index),
    };
    let title = "The median, with the slowest and the fastest repeat".to_owned();
    BarGroup { title, bars: all.iter().enumerate().map(bar).collect(), limit: None }
}

fn heading(summary: &RunSummary) -> String {
    let Workload { sessions, window, message_bytes, fan_out, routes, rate, hub } = summary.traffic;
    let (name, repeats, host) = (&summary.workload, summary.repeats.len(), &summary.median.generator.host);
    let kind = if rate.is_some() { "open" } else { "closed" };
    let tls = if summary.tls { "TLS, " } else { "" };
    let messages = match hub {
        true => format!("about {message_bytes} bytes and {fan_out} addressees on average"),
        false => format!("{message_bytes} bytes, fan-out {fan_out}"),
    };
    format!(
        "{name}: {sessions} sessions, window {window}, {messages}, {routes} routes, {tls}{kind} loop\nmedian of {repeats} on {host}"
    )
}

fn figures<'a>(all: &[Labelled<'a, RunSummary>]) -> ReportTable {
    let (tenths, hundredths) = (|value| format!("{value:.1}"), |value| format!("{value:.2}"));
    let (base_name, base) = all.iter().find(|(label, _)| label == "kernel").unwrap_or(&all[all.len() - 1]);
    let relative = |of: &RunSummary| {
        let ratio = of.median.messages_per_second / base.median.messages_per_second;
        (all.len() > 1 && ratio.is_finite()).then_some(ratio)
    };
    let table = SideBySide::new(all.iter().cloned())
        .row("offered/s", thousands, |of| of.median.offered_per_second)
        .row("delivered/s, verified", thousands, |of| of.median.messages_per_second)
        .row("  slowest repeat", thousands, |of| of.slowest_per_second)
        .row("  fastest repeat", thousands, |of| of.fastest_per_second)
        .row(&format!("  times {base_name}"), hundredths, relative)
        .row("  deliveries a message", hundredths, |of| {
            Some(of.median.deliveries_per_message()).filter(|_| of.traffic.fan_out > 1)
        })
        .row("accepted/s", thousands, |of| of.median.accepted_per_second)
        .text("  acknowledged", |of| of.median.acknowledged.then(|| "yes".to_owned()))
        .row("frames/s to the server", thousands, |of| of.median.frames_sent_per_second)
        .row("frames/s from it", thousands, |of| of.median.frames_received_per_second)
        .row("Mbit/s of messages", tenths, |of| of.median.message_bits_per_second / 1e6)
        .row("Mbit/s to the server", tenths, |of| Some(of.median.bits_sent_per_second? / 1e6))
        .row("Mbit/s from it", tenths, |of| Some(of.median.bits_received_per_second? / 1e6))
        .row("latency, µs: p50", tenths, |of| of.median.latency_microseconds.p50)
        .row("  p90", tenths, |of| of.median.latency_microseconds.p90)
        .row("  p99", tenths, |of| of.median.latency_microseconds.p99)
        .row("  p99.9", tenths, |of| of.median.latency_microseconds.p99_9)
        .row("  p99.99", tenths, |of| of.median.latency_microseconds.p99_99)
        .row("  max", tenths, |of| of.median.latency_microseconds.max)
        .row("CPU µs a delivery: total", hundredths, |of| of.median.cpu_microseconds_per_message.total)
        .row("  server", hundredths, |of| of.median.cpu_microseconds_per_message.server)
        .row("  generator", hundredths, |of| of.median.cpu_microseconds_per_message.generator)
        .row("generator idle, %", tenths, |of| 100.0 * of.median.generator_idle_share)
        .row("server resident, MB", tenths, |of| Some(of.median.server_resident_bytes? as f64 / 1e6))
        .row("  KB a session", tenths, |of| Some(of.median.server_resident_bytes_per_session? as f64 / 1e3));
    let sockets = |end: &TrialHost| {
        end.xdp_mode.as_ref().map_or("kernel sockets".to_owned(), |mode| format!("XDP {mode}"))
    };
    let add_host = |table: SideBySide<'a, RunSummary>, name, end: fn(&Trial) -> Option<&TrialHost>| {
        table
            .text(name, |of| end(&of.median).map(sockets))
            .text("  driver", |of| end(&of.median)?.driver.clone())
            .row("  ring drops", thousands, |of| Some(end(&of.median)?.ring_drops? as f64))
    };
    let table = add_host(table, "server", |trial| trial.server.as_ref());
    add_host(table, "generator", |trial| Some(&trial.generator)).table
}
