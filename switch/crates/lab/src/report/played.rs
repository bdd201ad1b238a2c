//! The report of a played profile.

use matip_common::units::{bytes, clock, count, number, per_second, percent, time};

use super::axis::Scale;
use super::document::{Block, Card, Document, SideBySide, Table};
use super::lines::{Band, Chart, Series, Style};
use super::{Labelled, distinct, percentile_chart, percentile_curve, series, warnings};
use crate::bench::play::outcome::{Played, PlayedEvent, PriorityLatency, Sample};

pub fn document(all: &[Labelled<'_, Played>]) -> Document {
    let first = all[0].1;
    let profiles = distinct(all.iter().map(|(_, of)| of.profile.clone()));
    let hosts = distinct(all.iter().map(|(_, of)| format!("Measured on {}, {}", of.place, of.host.cpu)));
    let load = |sample: &Sample| {
        Some([sample.rates.offered_per_second, sample.p99_seconds?]).filter(|[load, _]| *load > 0.0)
    };
    let loads = series(all, "", Style::Dots, |of| of.timeline.iter().filter_map(load).collect());
    let mut blocks = vec![
        Block::Lead(all.iter().map(verdict).collect::<Vec<_>>().join(" ")),
        warnings(all, |of| &of.warnings),
        cards(first),
        Block::Notes(distinct(all.iter().flat_map(|(_, of)| caveats(of)))),
        Block::heading("Over time"),
    ];
    blocks.extend(over_time(all));
    blocks.extend([
        events(all),
        Block::heading("Latency"),
        Block::Text("From when a message was due until its copy reached the peer. It includes half a round trip at each end, and any wait for a link that was down.".to_owned()),
        Chart::new("Latency against load, in each stretch of the play", (Scale::Count, "Offered a second"), (Scale::Latency, "99th percentile"), loads).block(),
    ]);
    if all.len() > 1 {
        blocks.retain(|block| !matches!(block, Block::Cards(_)));
        blocks.push(percentile_chart(
            "Percentiles of latency",
            series(all, "", Style::Solid, |of| percentile_curve(&of.latency)),
        ));
    }
    blocks.extend(all.iter().map(by_priority));
    blocks.extend([Block::heading("Figures"), figures(all)]);
    Document {
        title: format!("Played profile: {}", profiles.join(" and ")),
        subtitle: hosts.join("; "),
        blocks,
    }
}

fn verdict((label, of): &Labelled<'_, Played>) -> String {
    let drained = of.drain_seconds.map(|seconds| format!(", and the longest drain took {}", time(seconds)));
    format!(
        "{label} delivered {} copies of {}, each verified. At most {} waited in the switch{}.",
        number(of.delivered as f64),
        count(of.accepted as f64, "message"),
        number(of.peak_backlog as f64),
        drained.unwrap_or_default()
    )
}

fn cards(of: &Played) -> Block {
    Block::Cards(vec![
        Card::new(per_second(of.rates.delivered_per_second), "delivered, on average"),
        Card::new(time(of.latency.p50_seconds), "median latency"),
        Card::new(time(of.latency.p99_seconds), "99th percentile"),
        Card::new(number(of.peak_backlog as f64), "peak backlog"),
    ])
}

fn caveats(of: &Played) -> impl Iterator<Item = String> + use<> {
    let (factor, from) = (number(of.compression), clock(of.from_seconds));
    let compressed = format!(
        "{} of the profile, from {from}, were played in {}, with the real rates and round trips. In real time, an \
         event's backlog and drain would be {factor} times those here.",
        time(of.duration_seconds * of.compression),
        time(of.duration_seconds)
    );
    let illustrative = format!("The profile {} is illustrative: its figures are made up.", of.profile);
    [(of.compression > 1.001, compressed), (of.illustrative, illustrative)]
        .into_iter()
        .filter_map(|(applies, text)| applies.then_some(text))
}

/// The x axis is the profile's time of day, unless the play was short or the plays cover different periods.
fn over_time(all: &[Labelled<'_, Played>]) -> [Block; 3] {
    let first = all[0].1;
    let alike = all
        .iter()
        .all(|(_, of)| (of.compression, of.from_seconds) == (first.compression, first.from_seconds));
    let by_clock = alike && first.duration_seconds * first.compression >= 600.0;
    let x = if by_clock {
        (Scale::Clock, "The profile's time of day")
    } else {
        (Scale::Time, "Time into the play")
    };
    let at = |seconds: f64| if by_clock { first.from_seconds + seconds * first.compression } else { seconds };
    let lines = |suffix, style, value: fn(&Sample) -> Option<f64>| {
        let point = |sample: &Sample| Some([at(sample.at_seconds), value(sample)?]);
        series(all, suffix, style, |of| of.timeline.iter().filter_map(point).collect())
    };
    let chart = |title, y, lines: [Vec<Series>; 2]| {
        let band = |event: &PlayedEvent| Band {
            label: event.kind.clone(),
            from: at(event.start_seconds),
            to: at(event.end_seconds),
        };
        Chart::new(title, x, y, lines.into_iter().flatten().collect())
            .shading(first.events.iter().map(band))
            .block()
    };
    // With only one play, the second series gets a colour of its own instead of dashes.
    let second = |lines: Vec<Series>| match all.len() {
        1 => lines.into_iter().map(|line| Series::new(line.label, 1, Style::Solid, line.points)).collect(),
        _ => lines,
    };
    [
        chart(
            "Traffic",
            (Scale::Count, "A second"),
            [
                lines(", copies delivered", Style::Solid, |at| Some(at.rates.delivered_per_second)),
                second(lines(", messages offered", Style::Dashed, |at| Some(at.rates.offered_per_second))),
            ],
        ),
        chart(
            "Backlog",
            (Scale::Count, "Messages"),
            [
                lines(", in the switch", Style::Solid, |at| Some(at.backlog as f64)),
                second(lines(", at the senders", Style::Dashed, |at| Some(at.waiting_at_senders as f64))),
            ],
        ),
        chart(
            "Latency",
            (Scale::Latency, "99th percentile"),
            [lines("", Style::Solid, |at| at.p99_seconds), Vec::new()],
        ),
    ]
}

fn events(all: &[Labelled<'_, Played>]) -> Block {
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
    Block::Table(Table::new(
        ["Subject", "Event", "Link", "From", "Played for", "Peak backlog", "Drained in"],
        3,
        rows,
    ))
}

fn by_priority((label, of): &Labelled<'_, Played>) -> Block {
    let line = |(place, of): (usize, &PriorityLatency)| {
        Series::new(&of.priority, place, Style::Solid, percentile_curve(&of.latency))
    };
    let lines = of.latency_by_priority.iter().enumerate().map(line).collect();
    percentile_chart(format!("Percentiles of latency by priority: {label}"), lines)
}

fn figures(all: &[Labelled<'_, Played>]) -> Block {
    SideBySide::new(all.iter().cloned())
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
