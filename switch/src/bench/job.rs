//! Chooses between a calibration, a benchmark, a play and a sweep for `matip bench`, and runs it.

use anyhow::{Result, ensure};
use matip_lab::bench::sweep::Sweep;
use matip_lab::bench::sweep::axis::Axis;
use matip_lab::bench::sweep::load::Load;
use matip_lab::bench::{RunConfig, play, sweep, table};
use matip_lab::plan::calibration;
use matip_lab::plan::costs::Costs;
use matip_lab::profile::Profile;
use matip_lab::report::Results;
use matip_lab::{bench, report};

use super::{Args, usage};
use crate::document;

pub fn run(args: &Args, plan: &RunConfig) -> Result<Results> {
    if args.calibrate {
        usage(check_calibration(args));
        let runs = calibration::runs(plan, &args.switches(plan)?[0]);
        return bench::in_turns(runs.iter().map(|(own, plan)| (own as _, plan.clone()))).map(Results::Bench);
    }
    let Some(name) = &args.playing.profile else {
        let subjects = args.subjects(plan)?;
        return match &args.method.sweep {
            Some(axis) => {
                sweep_each(axis, plan, subjects.iter().map(|subject| Load::Workload(plan, &**subject)))
            }
            None => bench::run(plan, &subjects).map(Results::Bench),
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
    played.collect::<Result<_>>().map(Results::Played)
}

fn check_calibration(args: &Args) -> Result<()> {
    ensure!(args.local.subjects.len() <= 1, "a calibration is of one backend, so --subjects names one");
    Ok(())
}

fn check_play(args: &Args, plan: &RunConfig) -> Result<()> {
    ensure!(plan.generator_cores.len() == 1, "a profile is played by one thread, so --cores names one CPU");
    ensure!(
        plan.latency_bound.is_none() || args.method.sweep.is_some(),
        "with --profile, --max-p99 needs a --sweep, such as scale=1..64"
    );
    Ok(())
}

fn sweep_each<'a>(axis: &Axis, plan: &RunConfig, loads: impl Iterator<Item = Load<'a>>) -> Result<Results> {
    let sweeps = loads.map(|load| {
        usage(sweep::check(axis, &load));
        sweep::run(axis, &load, plan.latency_bound)
    });
    sweeps.collect::<Result<_>>().map(Results::Sweep)
}

pub fn render(args: &Args, results: &Results) -> Result<String> {
    let parts: Vec<_> = match results {
        Results::Bench(summaries) if args.calibrate => {
            return Ok(document::render(&report::plan::costs(&Costs::measured(summaries)?)));
        }
        Results::Bench(summaries) => return Ok(table::render(summaries)),
        Results::Played(plays) => plays.iter().map(play::table::render).collect(),
        Results::Sweep(sweeps) => sweeps.iter().map(Sweep::render).collect(),
        Results::Plan(_) => unreachable!("a benchmark makes no plan"),
    };
    Ok(parts.join("\n\n\n"))
}
