//! Metrics for Prometheus, in its classic text format, which every collector reads and `promtool` can check.

mod catalogue;
mod tallies;

use std::fmt::{Display, Write};

use matip_engine::{BOUNDS_MICROSECONDS, Histogram};

pub use self::catalogue::catalogue;
use super::Admin;
use super::status::Sample;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Metrics that belong together.
pub struct MetricGroup {
    pub title: &'static str,
    pub metrics: Vec<Metric>,
}

pub struct Metric {
    pub name: String,
    /// `counter`, `gauge` or `histogram`.
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    pub meaning: &'static str,
    write: Box<dyn Fn(&mut Series<'_>)>,
}

impl Metric {
    fn new(
        kind: &'static str,
        name: &str,
        labels: &'static [&'static str],
        meaning: &'static str,
        write: impl Fn(&mut Series<'_>) + 'static,
    ) -> Metric {
        let name = format!("matip_{name}{}", if kind == "counter" { "_total" } else { "" });
        Metric { name, kind, labels, meaning, write: Box::new(write) }
    }
}

/// What one metric reads from, and writes its lines to.
struct Series<'a> {
    admin: &'a Admin,
    sample: &'a Sample,
    metric: &'a Metric,
    text: &'a mut String,
}

impl Series<'_> {
    /// `values` are those of the metric's labels.
    fn add(&mut self, values: &[&str], number: impl Display) {
        debug_assert_eq!(values.len(), self.metric.labels.len(), "{}", self.metric.name);
        self.line("", self.metric.labels, values, number);
    }

    fn add_histogram(&mut self, histogram: &Histogram) {
        let bounds = BOUNDS_MICROSECONDS.iter().map(|&bound| (bound as f64 / 1e6).to_string());
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(histogram.counts) {
            total += count;
            self.line("_bucket", &["le"], &[&bound], total);
        }
        self.line("_sum", &[], &[], histogram.sum_microseconds as f64 / 1e6);
        self.line("_count", &[], &[], total);
    }

    fn line(&mut self, suffix: &str, labels: &[&str], values: &[&str], number: impl Display) {
        self.text.extend([&self.metric.name, suffix]);
        for (place, (label, value)) in labels.iter().zip(values).enumerate() {
            self.text.extend([if place == 0 { "{" } else { "," }, label, "=\""]);
            for character in value.chars() {
                match character {
                    '"' | '\\' | '\n' => self.text.extend(character.escape_default()),
                    _ => self.text.push(character),
                }
            }
            self.text.push('"');
        }
        let _ = writeln!(self.text, "{} {number}", if labels.is_empty() { "" } else { "}" });
    }
}

pub fn render(admin: &Admin, sample: &Sample) -> String {
    let mut text = String::new();
    for metric in catalogue().iter().flat_map(|section| &section.metrics) {
        let Metric { name, kind, meaning, .. } = metric;
        let _ = writeln!(text, "# HELP {name} {meaning}\n# TYPE {name} {kind}");
        (metric.write)(&mut Series { admin, sample, metric, text: &mut text });
    }
    text
}
