//! The results for people: a column for each subject.

use matip_common::units::thousands;

use super::figures::{End, Trial};
use super::summary::Summary;
use super::workload::Workload;

type Cell<'a> = &'a dyn Fn(&Summary) -> Option<String>;

/// The first column is set to the left, and the others to the right.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().skip(1).map(|(column, cell)| format!("   {cell:>0$}", width(column)));
        format!("{:1$}{2}", row[0], width(0), cells.collect::<String>()).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The first names the subjects.
pub fn rows(summaries: &[Summary]) -> Vec<Vec<String>> {
    let mut table = Table { summaries, rows: Vec::new() };
    table.row("", &|summary| Some(summary.subject.clone()));
    table.rates();
    table.costs();
    table.ends();
    table.rows
}

pub fn render(summaries: &[Summary]) -> String {
    let Some(first) = summaries.first() else { return String::new() };
    let mut lines = vec![heading(first), String::new(), columns(&rows(summaries))];
    let warnings = summaries
        .iter()
        .flat_map(|of| of.warnings.iter().map(|warning| format!("warning: {}: {warning}", of.subject)));
    let warnings: Vec<_> = warnings.collect();
    if !warnings.is_empty() {
        lines.push(format!("\n{}", warnings.join("\n")));
    }
    lines.join("\n")
}

pub fn heading(summary: &Summary) -> String {
    let Workload { sessions, window, message_bytes, fan_out, routes, rate } = summary.traffic;
    let host = &summary.median.generator.host;
    format!(
        "{}: {sessions} sessions, window {window}, {message_bytes} bytes, fan-out {fan_out}, {routes} routes, {} loop\n\
         median of {} on {}, Linux {}",
        summary.workload,
        if rate.is_some() { "open" } else { "closed" },
        summary.repeats.len(),
        host.cpu,
        host.kernel
    )
}

struct Table<'a> {
    summaries: &'a [Summary],
    rows: Vec<Vec<String>>,
}

impl Table<'_> {
    /// A row that no subject has a figure for is left out.
    fn row(&mut self, label: &str, cell: Cell<'_>) {
        let cells: Vec<_> = self.summaries.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
            self.rows.push([label.to_owned()].into_iter().chain(cells).collect());
        }
    }

    fn number(&mut self, label: &str, decimals: usize, value: impl Fn(&Trial) -> Option<f64>) {
        let show = |value: f64| if decimals == 0 { thousands(value) } else { format!("{value:.decimals$}") };
        self.row(label, &|summary| value(&summary.median).map(show));
    }

    fn rates(&mut self) {
        self.number("offered/s", 0, |trial| trial.offered_per_second);
        self.number("delivered/s, verified", 0, |trial| Some(trial.messages_per_second));
        self.row("  slowest repeat", &|summary| Some(thousands(summary.slowest_per_second)));
        self.row("  fastest repeat", &|summary| Some(thousands(summary.fastest_per_second)));
        if let [_, .., last] = self.summaries {
            let base = self.summaries.iter().find(|summary| summary.subject == "kernel").unwrap_or(last);
            let ratio = |trial: &Trial| Some(trial.messages_per_second / base.median.messages_per_second);
            self.number(&format!("  times {}", base.subject), 2, |trial| {
                ratio(trial).filter(|ratio| ratio.is_finite())
            });
        }
        self.number("accepted/s", 0, |trial| trial.accepted_per_second);
        self.row("  acknowledged", &|summary| summary.median.acknowledged.then(|| "yes".to_owned()));
        self.number("frames/s to the server", 0, |trial| trial.frames_sent_per_second);
        self.number("frames/s from it", 0, |trial| trial.frames_received_per_second);
        self.number("Mbit/s of messages", 1, |trial| Some(trial.message_bits_per_second / 1e6));
        self.number("Mbit/s to the server", 1, |trial| Some(trial.bits_sent_per_second? / 1e6));
        self.number("Mbit/s from it", 1, |trial| Some(trial.bits_received_per_second? / 1e6));
    }

    fn costs(&mut self) {
        self.number("latency, µs: p50", 1, |trial| Some(trial.latency_microseconds.p50));
        self.number("  p90", 1, |trial| Some(trial.latency_microseconds.p90));
        self.number("  p99", 1, |trial| Some(trial.latency_microseconds.p99));
        self.number("  p99.9", 1, |trial| Some(trial.latency_microseconds.p99_9));
        self.number("  p99.99", 1, |trial| Some(trial.latency_microseconds.p99_99));
        self.number("  max", 1, |trial| Some(trial.latency_microseconds.max));
        self.number("CPU µs a message: total", 2, |trial| trial.cpu_microseconds_per_message.total);
        self.number("  server", 2, |trial| trial.cpu_microseconds_per_message.server);
        self.number("  generator", 2, |trial| trial.cpu_microseconds_per_message.generator);
        self.number("generator idle, %", 1, |trial| Some(100.0 * trial.generator_idle_share));
        self.number("server resident, MB", 1, |trial| Some(trial.server_resident_bytes? as f64 / 1e6));
        self.number("  KB a session", 1, |trial| Some(trial.server_resident_bytes_per_session? as f64 / 1e3));
    }

    fn ends(&mut self) {
        self.end("server", |trial| trial.server.as_ref());
        self.end("generator", |trial| Some(&trial.generator));
    }

    fn end(&mut self, name: &str, end: fn(&Trial) -> Option<&End>) {
        let sockets = |end: &End| {
            end.xdp_mode.as_ref().map_or("kernel sockets".to_owned(), |mode| format!("XDP {mode}"))
        };
        self.row(name, &|summary| end(&summary.median).map(sockets));
        self.row("  driver", &|summary| end(&summary.median)?.driver.clone());
        self.number("  ring drops", 0, |trial| Some(end(trial)?.ring_drops? as f64));
    }
}
