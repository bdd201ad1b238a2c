//! Chooses between a calibration, a benchmark, a play and a sweep for `matip bench`, and runs it.

use anyhow::{Result, ensure};
use matip_lab::bench::sweep::load::SweepLoad;
use matip_lab::bench::sweep::parameter::SweepSpec;
use matip_lab::bench::{self, RunConfig, play, sweep};
use matip_lab::plan::calibration;
use matip_lab::plan::costs::Costs;
use matip_lab::profile::Profile;
use matip_lab::report::{self, Results, terminal};

use super::{Args, usage};

pub fn run(args: &Args, config: &RunConfig) -> Result<Results> {
    if args.calibrate {
        usage(check_calibration(args));
        let runs = calibration::runs(config, &args.switches(config)?[0]);
        return bench::run_interleaved(runs.iter().map(|(switch, config)| (switch as _, config.clone())))
            .map(Results::Bench);
    }
    let Some(name) = &args.playing.profile else {
        let subjects = args.subjects(config)?;
        let subjects: Vec<_> = subjects.iter().map(Box::as_ref).collect();
        return match &args.method.sweep {
            Some(spec) => {
                sweep_each(spec, config, subjects.iter().map(|&subject| SweepLoad::Workload(config, subject)))
            }
            None => bench::run(config, &subjects).map(Results::Bench),
        };
    };
    let profile = &Profile::load(name)?;
    let (options, subjects) = (usage(args.playing.options(profile)), args.switches(config)?);
    usage(check_play(args, config));
    if let Some(spec) = &args.method.sweep {
        let loads = subjects.iter().map(|subject| SweepLoad::Profile(config, subject, profile, options));
        return sweep_each(spec, config, loads);
    }
    usage(play::check(profile, &options, config.duration));
    let played = subjects.iter().map(|subject| play::run(config, subject, profile, &options));
    played.collect::<Result<_>>().map(Results::Played)
}

fn check_calibration(args: &Args) -> Result<()> {
    ensure!(args.local.subjects.len() <= 1, "a calibration is of one backend, so --subjects names one");
    Ok(())
}

fn check_play(args: &Args, config: &RunConfig) -> Result<()> {
    ensure!(config.generator_cores.len() == 1, "a profile is played by one thread, so --cores names one CPU");
    ensure!(
        config.latency_bound.is_none() || args.method.sweep.is_some(),
        "with --profile, --max-p99 needs a --sweep, such as scale=1..64"
    );
    Ok(())
}

fn sweep_each<'a>(
    spec: &SweepSpec,
    config: &RunConfig,
    loads: impl Iterator<Item = SweepLoad<'a>>,
) -> Result<Results> {
    let sweeps = loads.map(|load| {
        usage(sweep::check(spec, &load));
        sweep::run(spec, &load, config.latency_bound)
    });
    sweeps.collect::<Result<_>>().map(Results::Sweep)
}

pub fn render(args: &Args, results: &Results) -> Result<String> {
    Ok(match results {
        Results::Bench(summaries) if args.calibrate => {
            terminal::render(&report::plan::costs(&Costs::measured(summaries)?))
        }
        _ => results.text(),
    })
}
