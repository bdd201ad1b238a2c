//! Runs a benchmark at several values of one parameter, and finds the knee. The field names are part of `--json`.

pub mod axis;
mod knee;
pub mod load;

use std::time::Duration;

use anyhow::{Context, Result};
use matip_common::units::{number, thousands, time};
use serde::{Deserialize, Serialize};
use tracing::info;

use self::axis::{Axis, Parameter};
use self::knee::Judge;
use self::load::Load;
use super::host::Host;
use super::play::outcome::Latency;
use super::table::columns;

/// How many extra runs a range gets to close in on its knee.
const BISECTIONS: usize = 3;

/// One subject's runs. `matip bench --sweep` prints a list of these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sweep {
    /// The parameter as written after `--sweep`, such as "rate" or "rtt".
    pub parameter: String,
    /// The unit of the values, such as "seconds". Empty for a plain number.
    pub unit: String,
    /// The name of the profile or the workload.
    pub traffic: String,
    pub subject: String,
    pub host: Host,
    /// The points, by ascending value.
    pub points: Vec<Point>,
    pub knee: Option<Knee>,
    /// A sentence that names the knee, or says why there is none.
    pub verdict: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    pub value: f64,
    /// Counts copies, as `delivered_per_second` does. None in a closed loop.
    pub offered_per_second: Option<f64>,
    pub delivered_per_second: f64,
    pub latency: Latency,
    /// None unless a profile was played.
    pub peak_backlog: Option<u64>,
    pub cpu_microseconds_per_message: Option<f64>,
    pub generator_limited: bool,
}

/// The last good point before the bad ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Knee {
    pub value: f64,
    pub delivered_per_second: f64,
}

/// Checks every value that [`run`] starts with, and returns them. Any error is a usage error.
pub fn check(axis: &Axis, load: &Load<'_>) -> Result<Vec<f64>> {
    let parameter = axis.parameter;
    let mut values = axis.values.clone();
    if axis.is_range {
        values.iter_mut().for_each(|value| *value = load.nearest(parameter, *value));
        values.dedup();
    }
    for &value in &values {
        load.check(parameter, value).with_context(|| setting(parameter, value))?;
    }
    Ok(values)
}

/// If there is a `latency_bound`, a point is good only if its 99th percentile is within it.
pub fn run(axis: &Axis, load: &Load<'_>, latency_bound: Option<Duration>) -> Result<Sweep> {
    let (parameter, mut warnings) = (axis.parameter, Vec::new());
    let mut measure = |value: f64| {
        let setting = setting(parameter, value);
        info!("trying {setting}");
        let (point, doubts) = load.measure(parameter, value).context(setting.clone())?;
        warnings.extend(doubts.iter().map(|doubt| format!("{setting}: {doubt}")));
        anyhow::Ok(point)
    };
    let mut points = check(axis, load)?.into_iter().map(&mut measure).collect::<Result<Vec<_>>>()?;
    let judge = Judge { parameter, latency_bound };
    for _ in 0..if axis.is_range { BISECTIONS } else { 0 } {
        let Ok(bend) = judge.bend(&points) else { break };
        let after = bend.good.max(bend.bad);
        let (low, high) = (points[after - 1].value, points[after].value);
        let middle = load.nearest(parameter, parameter.round((low * high).sqrt()));
        if low < middle && middle < high {
            points.insert(after, measure(middle)?);
        }
    }
    let bend = judge.bend(&points);
    let knee = bend.as_ref().ok().map(|bend| &points[bend.good]);
    Ok(Sweep {
        parameter: parameter.name(),
        unit: parameter.unit().to_owned(),
        traffic: load.traffic(),
        subject: load.subject(),
        host: Host::this(),
        knee: knee.map(|point| Knee { value: point.value, delivered_per_second: point.delivered_per_second }),
        verdict: bend.map_or_else(|why| format!("no knee: {why}"), |bend| judge.describe(&points, &bend)),
        points,
        warnings,
    })
}

fn setting(parameter: Parameter, value: f64) -> String {
    format!("{} {}", parameter.name(), parameter.show(value))
}

impl Sweep {
    /// For people. A column that no point has a figure for is left out.
    pub fn render(&self) -> String {
        type Cell<'a> = &'a dyn Fn(&Point) -> Option<String>;
        let is_knee = |point: &Point| self.knee.as_ref().is_some_and(|knee| knee.value == point.value);
        let all: [(&str, Cell<'_>); 9] = [
            (&self.parameter, &|point| Some(axis::show(point.value, &self.unit))),
            ("offered/s", &|point| point.offered_per_second.map(number)),
            ("delivered/s", &|point| Some(number(point.delivered_per_second))),
            ("p50", &|point| Some(time(point.latency.p50_seconds))),
            ("p99", &|point| Some(time(point.latency.p99_seconds))),
            ("peak backlog", &|point| point.peak_backlog.map(|backlog| thousands(backlog as f64))),
            ("CPU µs", &|point| point.cpu_microseconds_per_message.map(number)),
            ("limit", &|point| point.generator_limited.then(|| "generator?".to_owned())),
            ("", &|point| is_knee(point).then(|| "<- knee".to_owned())),
        ];
        let shown = || all.iter().filter(|(_, cell)| self.points.iter().any(|point| cell(point).is_some()));
        let mut rows = vec![shown().map(|(name, _)| (*name).to_owned()).collect()];
        rows.extend(
            self.points
                .iter()
                .map(|point| shown().map(|(_, cell)| cell(point).unwrap_or_default()).collect()),
        );
        let Sweep { traffic, subject, host, verdict, .. } = self;
        let warnings: String = self.warnings.iter().map(|warning| format!("\nwarning: {warning}")).collect();
        format!(
            "{traffic}, {subject}, on {}, Linux {}\n\n{}\n\n{verdict}{warnings}",
            host.cpu,
            host.kernel,
            columns(&rows)
        )
    }
}
