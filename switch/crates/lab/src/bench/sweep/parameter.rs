//! Parses the argument of `--sweep`, and applies a parameter's value to a workload or a profile.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::ValueEnum;
use matip_common::limits::{
    MAX_BENCH_WINDOW, MAX_PROFILE_DELAY, MAX_PROFILE_SESSIONS, MAX_SWEEP_VALUES, PROFILE_MESSAGE_BYTES,
};
use matip_common::units::{number, time};
use matip_config::Period;

use crate::bench::play::PlayOptions;
use crate::bench::workload::Workload;
use crate::profile::Profile;

/// How many values of a range are tried before bisection closes in on the knee.
const RANGE_STEPS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Parameter {
    Rate,
    Sessions,
    Window,
    Size,
    FanOut,
    Routes,
    Rtt,
    Scale,
}

/// A parameter and its values, as in `window=1,4,16` or `rate=1000..64000`.
#[derive(Clone, Debug)]
pub struct SweepSpec {
    pub parameter: Parameter,
    /// The values in ascending order.
    pub values: Vec<f64>,
    /// Whether values in between may be tried too.
    pub is_range: bool,
}

impl FromStr for SweepSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<SweepSpec> {
        let (name, values) =
            text.split_once('=').context("expected such as window=1,4,16 or rate=1000..64000")?;
        let Ok(parameter) = Parameter::from_str(&name.trim().replace('_', "-"), true) else {
            let names: Vec<_> =
                Parameter::value_variants().iter().map(|parameter| parameter.name()).collect();
            bail!("the parameters are {}", names.join(", "));
        };
        let range = values.split_once("..");
        let mut values = match range {
            Some((min, max)) => {
                let (min, max) = (parameter.read(min)?, parameter.read(max)?);
                ensure!(0.0 < min && min < max, "a range starts above zero, and rises");
                let step = |step| min * (max / min).powf(f64::from(step) / f64::from(RANGE_STEPS - 1));
                let between = (1..RANGE_STEPS - 1).map(|at| parameter.round(step(at)).clamp(min, max));
                between.chain([min, max]).collect()
            }
            None => values.split(',').map(|value| parameter.read(value)).collect::<Result<Vec<_>>>()?,
        };
        values.sort_by(f64::total_cmp);
        values.dedup();
        ensure!((2..=MAX_SWEEP_VALUES).contains(&values.len()), "a sweep has 2 to {MAX_SWEEP_VALUES} values");
        Ok(SweepSpec { parameter, values, is_range: range.is_some() })
    }
}

pub fn show(value: f64, unit: &str) -> String {
    if unit == Parameter::Rtt.unit() { time(value) } else { number(value) }
}

impl Parameter {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn unit(self) -> &'static str {
        match self {
            Parameter::Rate => "messages a second",
            Parameter::Size => "bytes",
            Parameter::Rtt => "seconds",
            _ => "",
        }
    }

    fn is_whole(self) -> bool {
        !matches!(self, Parameter::Rate | Parameter::Rtt | Parameter::Scale)
    }

    fn read(self, text: &str) -> Result<f64> {
        let text = text.trim();
        if self == Parameter::Rtt {
            return Ok(text.parse::<Period>().map_err(Error::msg)?.0.as_secs_f64());
        }
        let number = text.parse::<f64>().ok().filter(|number| (1e-9..=1e9).contains(number));
        let kind = if self.is_whole() { "whole number" } else { "number" };
        let number = number.filter(|number| !self.is_whole() || number.fract() == 0.0);
        number.with_context(|| format!("{text:?} is not a {kind} above zero and up to 1e9"))
    }

    /// Rounds to three significant digits, and to a whole number if the parameter is a count.
    pub fn round(self, value: f64) -> f64 {
        let value: f64 = format!("{value:.2e}").parse().unwrap_or(value);
        if self.is_whole() { value.round() } else { value }
    }

    pub fn show(self, value: f64) -> String {
        show(value, self.unit())
    }

    pub fn vary_workload(self, mut workload: Workload, value: f64) -> Result<Workload> {
        match self {
            Parameter::Rate => workload.rate = Some(value),
            Parameter::Sessions => {
                // If there was one route for each session, keep it so.
                if workload.routes == workload.sessions {
                    workload.routes = value as u32;
                }
                workload.sessions = value as u32;
            }
            Parameter::Window => workload.window = value as u32,
            Parameter::Size => workload.message_bytes = value as usize,
            Parameter::FanOut => workload.fan_out = value as u32,
            Parameter::Routes => workload.routes = value as u32,
            Parameter::Rtt | Parameter::Scale => bail!("only a --profile has this parameter"),
        }
        Ok(workload)
    }

    /// Applies the value to every link, or to every kind of message.
    pub fn vary_profile(
        self,
        profile: &Profile,
        mut options: PlayOptions,
        value: f64,
    ) -> Result<(Profile, PlayOptions)> {
        let mut profile = profile.clone();
        let within = |min: f64, max: f64| {
            let range = format!("from {} to {}", self.show(min), self.show(max));
            ensure!((min..=max).contains(&value), "it must be {range}");
            Ok(value)
        };
        match self {
            Parameter::Rate => profile.rate = value,
            Parameter::Scale => options.scale *= value,
            Parameter::Sessions => {
                let sessions = within(1.0, (MAX_PROFILE_SESSIONS / profile.link_count()).into())? as u32;
                profile.links.iter_mut().for_each(|link| link.sessions = sessions);
            }
            Parameter::Window => {
                let window = within(1.0, MAX_BENCH_WINDOW.into())? as u32;
                profile.links.iter_mut().for_each(|link| link.window = window);
            }
            Parameter::Rtt => {
                let round_trip = Duration::from_secs_f64(within(0.0, MAX_PROFILE_DELAY.as_secs_f64())?);
                profile.links.iter_mut().for_each(|link| link.round_trip = round_trip);
            }
            Parameter::Size => {
                let (min, max) = PROFILE_MESSAGE_BYTES.into_inner();
                let bytes = within(min as f64, max as f64)? as usize;
                profile.mix.iter_mut().for_each(|kind| (kind.min_bytes, kind.max_bytes) = (bytes, bytes));
            }
            Parameter::FanOut | Parameter::Routes => bail!("a --profile has no such parameter"),
        }
        Ok((profile, options))
    }
}
