//! Which of its jobs `matip bench` does, and what comes of it.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Args, usage};
use crate::lab::bench::play::outcome::Played;
use crate::lab::bench::summary::Summary;
use crate::lab::bench::sweep::axis::Axis;
use crate::lab::bench::sweep::load::Load;
use crate::lab::bench::sweep::{self, Sweep};
use crate::lab::bench::{self, Plan, play, table};
use crate::lab::profile::Profile;

/// Each list has an entry for each subject, and is all that `--json` prints.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Results {
    Workload(Vec<Summary>),
    Profile(Vec<Played>),
    Sweep(Vec<Sweep>),
}

pub fn run(args: &Args, plan: &Plan) -> Result<Results> {
    let Some(name) = &args.playing.profile else {
        let subjects = args.subjects(plan)?;
        return match &args.method.sweep {
            Some(axis) => {
                sweep_each(axis, plan, subjects.iter().map(|subject| Load::Workload(plan, &**subject)))
            }
            None => bench::run(plan, &subjects).map(Results::Workload),
        };
    };
    let profile = &Profile::load(name)?;
    let (options, subjects) = (usage(args.playing.options(profile)), args.switches(plan)?);
    usage(check_play(args, plan));
    if let Some(axis) = &args.method.sweep {
        return sweep_each(
            axis,
            plan,
            subjects.iter().map(|subject| Load::Profile(plan, subject, profile, options)),
        );
    }
    usage(play::check(profile, &options, plan.duration));
    let played = subjects.iter().map(|subject| play::run(plan, subject, profile, &options));
    played.collect::<Result<_>>().map(Results::Profile)
}

fn check_play(args: &Args, plan: &Plan) -> Result<()> {
    ensure!(plan.generator_cores.len() == 1, "a profile is played by one thread, so --cores names one CPU");
    ensure!(
        plan.latency_bound.is_none() || args.method.sweep.is_some(),
        "with --profile, --max-p99 needs a --sweep, such as scale=1..64"
    );
    Ok(())
}

fn sweep_each<'a>(axis: &Axis, plan: &Plan, loads: impl Iterator<Item = Load<'a>>) -> Result<Results> {
    let sweeps = loads.map(|load| {
        usage(sweep::check(axis, &load));
        sweep::run(axis, &load, plan.latency_bound)
    });
    sweeps.collect::<Result<_>>().map(Results::Sweep)
}

impl Results {
    pub fn render(&self) -> String {
        let parts: Vec<_> = match self {
            Results::Workload(summaries) => return table::render(summaries),
            Results::Profile(plays) => plays.iter().map(play::table::render).collect(),
            Results::Sweep(sweeps) => sweeps.iter().map(Sweep::render).collect(),
        };
        parts.join("\n\n\n")
    }
}
