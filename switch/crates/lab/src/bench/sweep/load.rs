//! What a sweep runs at each value: a workload, or a profile.

use anyhow::Result;

use super::Point;
use super::axis::Parameter;
use crate::bench;
use crate::bench::figures::Trial;
use crate::bench::play::Options;
use crate::bench::play::outcome::{Latency, Percentile};
use crate::bench::summary::LEAST_IDLE_SHARE;
use crate::bench::switch::Own;
use crate::bench::{RunConfig, Subject, play};
use crate::profile::Profile;

pub enum Load<'a> {
    Workload(&'a RunConfig, &'a dyn Subject),
    Profile(&'a RunConfig, &'a Own, &'a Profile, Options),
}

impl Load<'_> {
    pub(super) fn traffic(&self) -> String {
        match self {
            Load::Workload(plan, _) => plan.workload.name().to_owned(),
            Load::Profile(_, _, profile, _) if profile.illustrative => {
                format!("{} (illustrative)", profile.name)
            }
            Load::Profile(_, _, profile, _) => profile.name.clone(),
        }
    }

    pub(super) fn subject(&self) -> String {
        match self {
            Load::Workload(_, subject) => subject.name(),
            Load::Profile(_, subject, ..) => subject.name(),
        }
    }

    /// Rounds a value up to one that is possible: a workload's sessions come in whole groups.
    pub(super) fn nearest(&self, parameter: Parameter, value: f64) -> f64 {
        match (self, parameter) {
            (Load::Workload(plan, _), Parameter::Sessions) => {
                let circle = f64::from(plan.workload.circle());
                (value / circle).ceil() * circle
            }
            _ => value,
        }
    }

    pub(super) fn check(&self, parameter: Parameter, value: f64) -> Result<()> {
        match *self {
            Load::Workload(plan, _) => varied(plan, parameter, value)?.check(),
            Load::Profile(plan, _, profile, options) => {
                let (profile, options) = parameter.vary_profile(profile, options, value)?;
                play::check(&profile, &options, plan.duration)
            }
        }
    }

    /// Runs at one value, and returns the point with the run's warnings.
    pub(super) fn measure(&self, parameter: Parameter, value: f64) -> Result<(Point, Vec<String>)> {
        match *self {
            Load::Workload(plan, subject) => {
                let summary = bench::run_each(&varied(plan, parameter, value)?, &[subject])?.remove(0);
                let (trial, copies) = (&summary.median, f64::from(summary.traffic.fan_out));
                let point = Point {
                    value,
                    offered_per_second: trial.offered_per_second.map(|rate| rate * copies),
                    delivered_per_second: trial.messages_per_second,
                    latency: latency(trial),
                    peak_backlog: None,
                    cpu_microseconds_per_message: trial.cpu_microseconds_per_message.server,
                    generator_limited: trial.generator_idle_share < LEAST_IDLE_SHARE,
                };
                Ok((point, summary.warnings))
            }
            Load::Profile(plan, subject, profile, options) => {
                let (profile, options) = parameter.vary_profile(profile, options, value)?;
                let played = play::run(plan, subject, &profile, &options)?;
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

fn varied(plan: &RunConfig, parameter: Parameter, value: f64) -> Result<RunConfig> {
    Ok(RunConfig {
        workload: parameter.vary_workload(plan.workload, value)?,
        latency_bound: None,
        ..plan.clone()
    })
}

fn latency(trial: &Trial) -> Latency {
    let of = trial.latency_microseconds;
    let curve = [
        (50.0, of.p50),
        (90.0, of.p90),
        (99.0, of.p99),
        (99.9, of.p99_9),
        (99.99, of.p99_99),
        (100.0, of.max),
    ];
    Latency {
        count: trial.verified,
        mean_seconds: of.mean / 1e6,
        p50_seconds: of.p50 / 1e6,
        p99_seconds: of.p99 / 1e6,
        max_seconds: of.max / 1e6,
        curve: curve.map(|(percentile, micros)| Percentile { percentile, seconds: micros / 1e6 }).into(),
    }
}
