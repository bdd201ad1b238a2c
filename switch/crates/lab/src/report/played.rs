//! The report of a played profile, as a page.

use matip_common::units::{bytes, clock, count, number, per_second, percent, time};

use super::axis::Scale;
use super::document::{Document, ReportBlock, ReportTable, SideBySide};
use super::lines::{Band, ChartSeries, LineStyle, chart};
use super::{Labelled, P99, distinct, percentile_chart, percentile_curve, series, solid_lines, warnings};
use crate::bench::play::results::{PlayResult, PlayedEvent, Sample};

pub fn document(all: &[Labelled<'_, PlayResult>]) -> Document {
    let profiles = distinct(all.iter().map(|(_, of)| of.profile.clone()));
    let hosts = distinct(all.iter().map(|(_, of)| format!("Measured on {}, {}", of.place, of.host.cpu)));
    let load = |sample: &Sample| {
        Some([sample.rates.offered_per_second, sample.p99_seconds?]).filter(|[load, _]| *load > 0.0)
    };
    let loads = series(all, "", LineStyle::Dots, |of| of.timeline.iter().filter_map(load).collect());
    let note = "From when a message was due until its copy reached the peer. It includes half a round trip at each \
                end, and any wait for a link that was down.";
    let mut blocks = vec![ReportBlock::Lead(all.iter().map(conclusion).collect::<Vec<_>>().join(" "))];
    blocks.push(warnings(all, |of| &of.warnings));
    blocks.extend((all.len() == 1).then(|| cards(all[0].1)));
    blocks.push(ReportBlock::Notes(distinct(all.iter().flat_map(|(_, of)| caveats(of)))));
    blocks.push(ReportBlock::heading("Over time"));
    blocks.extend(over_time(all));
    blocks.extend([events(all), ReportBlock::heading("Latency"), ReportBlock::Text(note.to_owned())]);
    let offered = (Scale::Count, "Offered a second");
    blocks.push(chart("Latency against load, in each interval of the play", offered, P99, &loads, &[]));
    if all.len() > 1 {
        let curves = series(all, "", LineStyle::Solid, |of| percentile_curve(&of.latency));
        blocks.push(percentile_chart("Percentiles of latency", &curves));
    }
    blocks.extend(all.iter().map(by_priority));
    blocks.extend([ReportBlock::heading("Figures"), figures(all)]);
    let title = format!("Played profile: {}", profiles.join(" and "));
    Document { title, subtitle: hosts.join("; "), blocks }
}

fn conclusion((label, of): &Labelled<'_, PlayResult>) -> String {
    let drained = of.drain_seconds.map(|seconds| format!(", and the longest drain took {}", time(seconds)));
    format!(
        "{label} delivered {} copies of {}, each verified. At most {} waited in the switch{}.",
        number(of.delivered as f64),
        count(of.accepted as f64, "message"),
        number(of.peak_backlog as f64),
        drained.unwrap_or_default()
    )
}

fn cards(of: &PlayResult) -> ReportBlock {
    ReportBlock::Cards(vec![
        (per_second(of.rates.delivered_per_second), "delivered, on average".into()),
        (time(of.latency.p50_seconds), "median latency".into()),
        (time(of.latency.p99_seconds), "99th percentile".into()),
        (number(of.peak_backlog as f64), "peak backlog".into()),
    ])
}

fn caveats(of: &PlayResult) -> impl Iterator<Item = String> + use<> {
    let (factor, from) = (number(of.compression), clock(of.from_seconds));
    let compressed = format!(
        "{} of the profile, from {from}, were played in {}, with the real rates and round trips. In real time, an \
         event's backlog and drain would be {factor} times those here.",
        time(of.duration_seconds * of.compression),
        time(of.duration_seconds)
    );
    let illustrative = format!("The profile {} is illustrative: its figures are made up.", of.profile);
    (of.compression > 1.001).then_some(compressed).into_iter().chain(of.illustrative.then_some(illustrative))
}

/// The x axis is the profile's time of day, unless the play was short or the plays cover different periods.
fn over_time<'a>(all: &[Labelled<'a, PlayResult>]) -> [ReportBlock; 3] {
    let first = all[0].1;
    let period = |of: &PlayResult| (of.compression, of.from_seconds);
    let alike = all.iter().all(|(_, of)| period(of) == period(first));
    let by_clock = alike && first.duration_seconds * first.compression >= 600.0;
    let x = match by_clock {
        true => (Scale::Clock, "The profile's time of day"),
        false => (Scale::Time, "Time into the play"),
    };
    let at = |seconds: f64| if by_clock { first.from_seconds + seconds * first.compression } else { seconds };
    let band =
        |of: &'a PlayedEvent| Band { label: &of.kind, from: at(of.start_seconds), to: at(of.end_seconds) };
    let bands: Vec<_> = first.events.iter().map(band).collect();
    let lines = |suffix, style, value: fn(&Sample) -> Option<f64>| {
        let point = |sample: &Sample| Some([at(sample.at_seconds), value(sample)?]);
        series(all, suffix, style, |of| of.timeline.iter().filter_map(point).collect())
    };
    // With only one play, a chart's second series gets a colour of its own instead of dashes.
    let secondary = |suffix, value| {
        let recolour = |line| {
            if all.len() == 1 { ChartSeries { colour: 1, style: LineStyle::Solid, ..line } } else { line }
        };
        lines(suffix, LineStyle::Dashed, value).into_iter().map(recolour)
    };
    let mut traffic = lines(", copies delivered", LineStyle::Solid, |at| Some(at.rates.delivered_per_second));
    traffic.extend(secondary(", messages offered", |at| Some(at.rates.offered_per_second)));
    let mut backlog = lines(", in the switch", LineStyle::Solid, |at| Some(at.backlog as f64));
    backlog.extend(secondary(", at the senders", |at| Some(at.waiting_at_senders as f64)));
    [
        chart("Traffic", x, (Scale::Count, "A second"), &traffic, &bands),
        chart("Backlog", x, (Scale::Count, "Messages"), &backlog, &bands),
        chart("Latency", x, P99, &lines("", LineStyle::Solid, |at| at.p99_seconds), &bands),
    ]
}

fn events(all: &[Labelled<'_, PlayResult>]) -> ReportBlock {
    let rows = all.iter().flat_map(|(label, of)| {
        of.events.iter().map(move |event| {
            [
                label.clone(),
                event.kind.clone(),
                event.link.clone().unwrap_or_else(|| "all".to_owned()),
                clock(of.from_seconds + event.start_seconds * of.compression),
                time(event.end_seconds - event.start_seconds),
                number(event.peak_backlog as f64),
                event.drain_seconds.map_or("-".to_owned(), time),
            ]
        })
    });
    let head = ["Subject", "Event", "Link", "From", "Played for", "Peak backlog", "Drained in"];
    ReportBlock::Table(ReportTable::new(head, 3, rows))
}

fn by_priority((label, of): &Labelled<'_, PlayResult>) -> ReportBlock {
    let curves = of.latency_by_priority.iter().map(|of| (of.priority.clone(), percentile_curve(&of.latency)));
    percentile_chart(&format!("Percentiles of latency by priority: {label}"), &solid_lines(curves))
}

fn figures(all: &[Labelled<'_, PlayResult>]) -> ReportBlock {
    SideBySide::new(all.iter().cloned())
        .with_ratio()
        .row("Links", number, |of| f64::from(of.links))
        .row("Sessions", number, |of| f64::from(of.sessions))
        .row("Workers", number, |of| of.workers as f64)
        .row("Scale of the profile's rates", number, |of| of.scale)
        .row("Messages offered", per_second, |of| of.rates.offered_per_second)
        .row("Messages accepted", per_second, |of| of.rates.accepted_per_second)
        .row("Copies delivered", per_second, |of| of.rates.delivered_per_second)
        .row("Copies repeated and marked", number, |of| of.marked_duplicates as f64)
        .row("Mean size", bytes, |of| of.mean_message_bytes)
        .row("Latency: median", time, |of| of.latency.p50_seconds)
        .row("  99th percentile", time, |of| of.latency.p99_seconds)
        .row("  longest", time, |of| of.latency.max_seconds)
        .row("Peak backlog", number, |of| of.peak_backlog as f64)
        .row("Longest drain", time, |of| of.drain_seconds)
        .row("CPU a delivery, with spinning", time, |of| Some(of.cpu_microseconds_per_message? / 1e6))
        .row("Peak memory", bytes, |of| Some(of.server_peak_resident_bytes? as f64))
        .row("Generator idle", percent, |of| of.generator_idle_share)
        .block()
}
