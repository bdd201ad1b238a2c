//! Renders the results as Markdown tables.

use matip_common::units::thousands;
use matip_lab::report::markdown::table;

use crate::cases::Case;
use crate::results::{Results, Row};

fn decimals(value: Option<f64>, places: usize) -> String {
    value.map_or(String::new(), |value| format!("{value:.places$}"))
}

pub fn rates(results: &Results, cases: &[Case]) -> String {
    let row = |Row { case, name, summary }: &Row| {
        let median = &summary.median;
        let first = results.of(*case).next().map(|first| first.summary.median.messages_per_second);
        [
            case.to_string(),
            name.to_string(),
            thousands(median.messages_per_second),
            format!("{} to {}", thousands(summary.slowest_per_second), thousands(summary.fastest_per_second)),
            decimals(first.map(|first| median.messages_per_second / first), 2),
            decimals(median.cpu_microseconds_per_message.total, 2),
            format!("{:.0}%", 100.0 * median.generator_idle_share),
        ]
    };
    let head = ["Workload", "Subject", "Deliveries/s", "Spread", "Relative", "CPU µs each", "Generator idle"];
    table(head, 2, cases.iter().flat_map(|&case| results.of(case)).map(row))
}

pub fn latency(results: &Results) -> String {
    let row = |Row { name, summary, .. }: &Row| {
        let (median, latency) = (&summary.median, summary.median.latency_microseconds);
        let p99s = || summary.repeats.iter().map(|trial| trial.latency_microseconds.p99);
        [
            name.to_string(),
            median.offered_per_second.map(thousands).unwrap_or_default(),
            thousands(median.messages_per_second),
            format!("{:.1}", latency.p50),
            format!("{:.1}", latency.p99),
            format!("{:.1}", latency.p99_9),
            format!("{:.1} to {:.1}", p99s().fold(f64::INFINITY, f64::min), p99s().fold(0.0, f64::max)),
        ]
    };
    let head = ["Subject", "Offered/s", "Delivered/s", "p50 µs", "p99 µs", "p99.9 µs", "Spread of p99"];
    table(head, 1, results.of(Case::Latency).map(row))
}

pub fn micro(results: &Results) -> String {
    let rows = results.frames.iter().zip(&results.engine).map(|(worker, engine)| {
        let figures = [
            worker.instructions_per_message,
            worker.instructions_per_delivery,
            engine.instructions_per_delivery,
            worker.nanoseconds_per_message,
        ];
        let [message, delivery, engine, time] = figures.map(thousands);
        [worker.workload.clone(), message, delivery, engine, time]
    });
    table(
        ["Workload", "Instructions a message", "A delivery", "A delivery, without TCP", "ns a message"],
        1,
        rows,
    )
}

/// Lists the warnings of all rows.
pub fn warnings(results: &Results) -> String {
    let items = results.rows.iter().flat_map(|Row { case, name, summary }| {
        // What follows a semicolon is advice on the options of `matip bench`.
        let findings = summary.warnings.iter().filter_map(|warning| warning.split(';').next());
        findings.map(move |finding| format!("- {case}, {name}: {finding}.\n"))
    });
    items.collect()
}
