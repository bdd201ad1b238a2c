//! What a sweep runs at each value: a workload, or a profile.

use anyhow::Result;

use super::Point;
use super::parameter::Parameter;
use crate::bench::figures::Trial;
use crate::bench::play::results::{Latency, Percentile};
use crate::bench::play::{self, PlayOptions};
use crate::bench::summary::MIN_IDLE_SHARE;
use crate::bench::switch::LocalSwitch;
use crate::bench::{self, RunConfig, Subject};
use crate::profile::Profile;

pub enum SweepLoad<'a> {
    Workload(&'a RunConfig, &'a dyn Subject),
    Profile(&'a RunConfig, &'a LocalSwitch, &'a Profile, PlayOptions),
}

impl SweepLoad<'_> {
    pub(super) fn traffic(&self) -> String {
        match self {
            SweepLoad::Workload(config, _) => config.workload.name().to_owned(),
            SweepLoad::Profile(_, _, profile, _) if profile.illustrative => {
                format!("{} (illustrative)", profile.name)
            }
            SweepLoad::Profile(_, _, profile, _) => profile.name.clone(),
        }
    }

    pub(super) fn subject(&self) -> String {
        match self {
            SweepLoad::Workload(_, subject) => subject.name(),
            SweepLoad::Profile(_, subject, ..) => subject.name(),
        }
    }

    /// Rounds a value up to one that is possible: a workload's sessions come in whole groups.
    pub(super) fn nearest(&self, parameter: Parameter, value: f64) -> f64 {
        match (self, parameter) {
            (SweepLoad::Workload(config, _), Parameter::Sessions) => {
                let group_size = f64::from(config.workload.group_size());
                (value / group_size).ceil() * group_size
            }
            _ => value,
        }
    }

    pub(super) fn check(&self, parameter: Parameter, value: f64) -> Result<()> {
        match *self {
            SweepLoad::Workload(config, _) => varied(config, parameter, value)?.check(),
            SweepLoad::Profile(config, _, profile, options) => {
                let (profile, options) = parameter.vary_profile(profile, options, value)?;
                play::check(&profile, &options, config.duration)
            }
        }
    }

    /// Runs at one value, and returns the point with the run's warnings.
    pub(super) fn measure(&self, parameter: Parameter, value: f64) -> Result<(Point, Vec<String>)> {
        match *self {
            SweepLoad::Workload(config, subject) => {
                let summary = bench::run(&varied(config, parameter, value)?, &[subject])?.remove(0);
                let (trial, copies) = (&summary.median, summary.median.deliveries_per_message());
                let point = Point {
                    value,
                    offered_per_second: trial.offered_per_second.map(|rate| rate * copies),
                    delivered_per_second: trial.messages_per_second,
                    latency: latency(trial),
                    peak_backlog: None,
                    cpu_microseconds_per_message: trial.cpu_microseconds_per_message.server,
                    generator_limited: trial.generator_idle_share < MIN_IDLE_SHARE,
                };
                Ok((point, summary.warnings))
            }
            SweepLoad::Profile(config, subject, profile, options) => {
                let (profile, options) = parameter.vary_profile(profile, options, value)?;
                let played = play::run(config, subject, &profile, &options)?;
                let point = Point {
                    value,
                    // The latencies count every copy that came due, sent or not.
                    offered_per_second: Some(played.latency.count as f64 / played.duration_seconds),
                    delivered_per_second: played.rates.delivered_per_second,
                    latency: played.latency,
                    peak_backlog: Some(played.peak_backlog),
                    cpu_microseconds_per_message: played.cpu_microseconds_per_message,
                    generator_limited: played.generator_limited,
                };
                Ok((point, played.warnings))
            }
        }
    }
}

fn varied(config: &RunConfig, parameter: Parameter, value: f64) -> Result<RunConfig> {
    let workload = parameter.vary_workload(config.workload, value)?;
    Ok(RunConfig { workload, latency_bound: None, ..config.clone() })
}

fn latency(trial: &Trial) -> Latency {
    let of = trial.latency_microseconds;
    let curve = of.curve().into_iter().chain([[100.0, of.max / 1e6]]);
    Latency {
        count: trial.verified,
        mean_seconds: of.mean / 1e6,
        p50_seconds: of.p50 / 1e6,
        p99_seconds: of.p99 / 1e6,
        max_seconds: of.max / 1e6,
        curve: curve.map(|[percentile, seconds]| Percentile { percentile, seconds }).collect(),
    }
}
