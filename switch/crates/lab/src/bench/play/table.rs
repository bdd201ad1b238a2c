//! A played profile for people.

use std::time::Duration;

use matip_common::units::{number, thousands, time};

use super::outcome::{Latency, Played, PlayedEvent};
use crate::bench::table::columns;
use crate::profile::TimeOfDay;

pub fn render(played: &Played) -> String {
    let warnings: Vec<_> = played.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    let mut parts =
        vec![heading(played), totals(played), latencies(played), events(played), warnings.join("\n")];
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// The profile's own time, so many seconds into the play.
fn time_of_day(played: &Played, seconds: f64) -> TimeOfDay {
    TimeOfDay(Duration::from_secs_f64(played.from_seconds + seconds * played.compression))
}

fn heading(played: &Played) -> String {
    let Played { profile, subject, place, host, links, sessions, seed, .. } = played;
    let label = if played.illustrative { " (illustrative)" } else { "" };
    let clock = match number(played.compression).as_str() {
        "1" => "in real time".to_owned(),
        factor => format!("at {factor} times the clock; rates, round trips and windows are not compressed"),
    };
    format!(
        "{profile}{label}: {links} links, {sessions} sessions, scale {}, seed {seed}\n\
         {} to {} in {}, {clock}\n\
         {subject} on {place}, {}, Linux {}",
        number(played.scale),
        time_of_day(played, 0.0),
        time_of_day(played, played.duration_seconds),
        time(played.duration_seconds),
        host.cpu,
        host.kernel
    )
}

fn totals(played: &Played) -> String {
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
    columns(&rows.into_iter().filter_map(row).collect::<Vec<_>>())
}

fn latencies(played: &Played) -> String {
    let row = |name: &str, latency: &Latency| {
        let times = [latency.mean_seconds, latency.p50_seconds, latency.p99_seconds, latency.max_seconds];
        [format!("  {name}"), thousands(latency.count as f64)].into_iter().chain(times.map(time)).collect()
    };
    let mut rows = vec![["latency", "copies", "mean", "p50", "p99", "max"].map(String::from).to_vec()];
    rows.extend(played.latency_by_priority.iter().map(|of| row(&of.priority, &of.latency)));
    rows.push(row("all", &played.latency));
    columns(&rows)
}

fn events(played: &Played) -> String {
    if played.events.is_empty() {
        return String::new();
    }
    let row = |event: &PlayedEvent| {
        let drain =
            |factor: f64| event.drain_seconds.map_or("not drained".to_owned(), |drain| time(drain * factor));
        vec![
            format!("  {}, {}", event.kind, event.link.as_deref().unwrap_or("all links")),
            time_of_day(played, event.start_seconds).to_string(),
            time_of_day(played, event.end_seconds).to_string(),
            thousands(event.peak_backlog as f64),
            drain(1.0),
            drain(played.compression),
        ]
    };
    let names = ["events", "from", "to", "peak backlog", "drained in", "in the day's time"];
    let rows = [names.map(String::from).to_vec()].into_iter().chain(played.events.iter().map(row));
    columns(&rows.collect::<Vec<_>>())
}
