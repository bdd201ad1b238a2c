//! The results of a played profile, as text for a terminal.

use std::time::Duration;

use matip_common::units::{number, thousands, time};

use super::document::ReportTable;
use super::{paragraphs, warning_lines};
use crate::bench::play::results::{Latency, PlayResult, PlayedEvent};
use crate::profile::TimeOfDay;

pub fn text(played: &PlayResult) -> String {
    let warnings = warning_lines(&played.warnings);
    paragraphs([heading(played), totals(played), latencies(played), events(played), warnings])
}

/// Converts seconds into the play to the profile's time of day.
fn time_of_day(played: &PlayResult, seconds: f64) -> TimeOfDay {
    TimeOfDay(Duration::from_secs_f64(played.from_seconds + seconds * played.compression))
}

fn heading(played: &PlayResult) -> String {
    let PlayResult { profile, subject, place, host, links, sessions, seed, .. } = played;
    let label = if played.illustrative { " (illustrative)" } else { "" };
    let clock = match number(played.compression).as_str() {
        "1" => "in real time".to_owned(),
        factor => format!("at {factor} times the clock; rates, round trips and windows are not compressed"),
    };
    let [from, until] = [0.0, played.duration_seconds].map(|seconds| time_of_day(played, seconds));
    let (scale, duration) = (number(played.scale), time(played.duration_seconds));
    format!(
        "{profile}{label}: {links} links, {sessions} sessions, scale {scale}, seed {seed}\n\
         {from} to {until} in {duration}, {clock}\n{subject} on {place}, {host}"
    )
}

fn totals(played: &PlayResult) -> String {
    let count = |count: u64| Some(thousands(count as f64));
    let megabytes = |bytes: u64| number(bytes as f64 / 1e6);
    let most_waiting = played.timeline.iter().map(|sample| sample.waiting_at_senders).max();
    let rows = [
        ("offered", count(played.offered), Some(played.rates.offered_per_second)),
        ("accepted", count(played.accepted), Some(played.rates.accepted_per_second)),
        ("copies delivered, verified", count(played.delivered), Some(played.rates.delivered_per_second)),
        ("marked duplicates", count(played.marked_duplicates), None),
        ("peak backlog in the switch", count(played.peak_backlog), None),
        ("  at the senders", most_waiting.and_then(count), None),
        ("switch: CPU µs a copy", played.cpu_microseconds_per_message.map(number), None),
        ("  peak resident, MB", played.server_peak_resident_bytes.map(megabytes), None),
        ("generator idle, %", Some(number(100.0 * played.generator_idle_share)), None),
    ];
    let row = |(label, value, rate): (&str, Option<String>, Option<f64>)| {
        Some(vec![label.to_owned(), value?, rate.map(|rate| number(rate) + "/s").unwrap_or_default()])
    };
    ReportTable { head: Vec::new(), labels: 1, rows: rows.into_iter().filter_map(row).collect() }.to_string()
}

fn latencies(played: &PlayResult) -> String {
    let row = |name: &str, of: &Latency| {
        let [mean, p50, p99, max] =
            [of.mean_seconds, of.p50_seconds, of.p99_seconds, of.max_seconds].map(time);
        [format!("  {name}"), thousands(of.count as f64), mean, p50, p99, max]
    };
    let rows = played.latency_by_priority.iter().map(|of| row(&of.priority, &of.latency));
    let head = ["latency", "copies", "mean", "p50", "p99", "max"];
    ReportTable::new(head, 1, rows.chain([row("all", &played.latency)])).to_string()
}

fn events(played: &PlayResult) -> String {
    let row = |event: &PlayedEvent| {
        let drain =
            |factor: f64| event.drain_seconds.map_or("not drained".to_owned(), |drain| time(drain * factor));
        let name = format!("  {}, {}", event.kind, event.link.as_deref().unwrap_or("all links"));
        let [from, to] =
            [event.start_seconds, event.end_seconds].map(|at| time_of_day(played, at).to_string());
        [name, from, to, thousands(event.peak_backlog as f64), drain(1.0), drain(played.compression)]
    };
    let head = ["events", "from", "to", "peak backlog", "drained in", "in the day's time"];
    let table = ReportTable::new(head, 1, played.events.iter().map(row));
    if table.rows.is_empty() { String::new() } else { table.to_string() }
}
