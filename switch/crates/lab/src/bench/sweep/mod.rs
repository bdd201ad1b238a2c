//! Runs a benchmark at several values of one parameter, and finds the knee. The field names are part of `--json`.

mod knee;
pub mod load;
pub mod parameter;

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::info;

use self::knee::KneeFinder;
use self::load::SweepLoad;
use self::parameter::{Parameter, SweepSpec};
use super::host::HostInfo;
use super::play::results::Latency;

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
    pub host: HostInfo,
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
pub fn check(spec: &SweepSpec, load: &SweepLoad<'_>) -> Result<Vec<f64>> {
    let parameter = spec.parameter;
    let mut values = spec.values.clone();
    if spec.is_range {
        values.iter_mut().for_each(|value| *value = load.nearest(parameter, *value));
        values.dedup();
    }
    for &value in &values {
        load.check(parameter, value).with_context(|| setting(parameter, value))?;
    }
    Ok(values)
}

/// If there is a `latency_bound`, a point is good only if its 99th percentile is within it.
pub fn run(spec: &SweepSpec, load: &SweepLoad<'_>, latency_bound: Option<Duration>) -> Result<Sweep> {
    let (parameter, mut warnings) = (spec.parameter, Vec::new());
    let mut measure = |value: f64| {
        let setting = setting(parameter, value);
        info!("trying {setting}");
        let (point, run_warnings) = load.measure(parameter, value).context(setting.clone())?;
        warnings.extend(run_warnings.iter().map(|warning| format!("{setting}: {warning}")));
        anyhow::Ok(point)
    };
    let mut points = check(spec, load)?.into_iter().map(&mut measure).collect::<Result<Vec<_>>>()?;
    let finder = KneeFinder { parameter, latency_bound };
    for _ in 0..if spec.is_range { BISECTIONS } else { 0 } {
        let Ok(transition) = finder.transition(&points) else { break };
        let after = transition.good.max(transition.bad);
        let (low, high) = (points[after - 1].value, points[after].value);
        let middle = load.nearest(parameter, parameter.round((low * high).sqrt()));
        if low < middle && middle < high {
            points.insert(after, measure(middle)?);
        }
    }
    let transition = finder.transition(&points);
    let knee = transition.as_ref().ok().map(|transition| &points[transition.good]);
    Ok(Sweep {
        parameter: parameter.name(),
        unit: parameter.unit().to_owned(),
        traffic: load.traffic(),
        subject: load.subject(),
        host: HostInfo::this(),
        knee: knee.map(|point| Knee { value: point.value, delivered_per_second: point.delivered_per_second }),
        verdict: transition
            .map_or_else(|why| format!("no knee: {why}"), |transition| finder.describe(&points, &transition)),
        points,
        warnings,
    })
}

fn setting(parameter: Parameter, value: f64) -> String {
    format!("{} {}", parameter.name(), parameter.show(value))
}
