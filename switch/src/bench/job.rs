//! Chooses between a calibration, a benchmark, a play and a sweep for `matip bench`, and runs it.

use anyhow::{Result, anyhow};
use matip_lab::bench::sweep::load::SweepLoad;
use matip_lab::bench::sweep::parameter::SweepSpec;
use matip_lab::bench::{self, RunConfig, play, sweep};
use matip_lab::plan::calibration;
use matip_lab::profile::Profile;
use matip_lab::report::Results;

use super::{Args, usage};

pub fn run(args: &Args, config: &RunConfig) -> Result<Results> {
    if args.calibrate {
        require(args.local.subjects.len() <= 1, "a calibration is of one backend, so --subjects names one");
        let runs = calibration::runs(config, &args.switches(config)?[0]);
        return bench::run_interleaved(runs.iter().map(|(switch, config)| (switch as _, config.clone())))
            .map(Results::Bench);
    }
    let Some(name) = &args.playing.profile else {
        let subjects = args.subjects(config)?;
        let subjects: Vec<_> = subjects.iter().map(Box::as_ref).collect();
        let Some(spec) = &args.method.sweep else { return bench::run(config, &subjects).map(Results::Bench) };
        let loads = subjects.iter().map(|&subject| SweepLoad::Workload(config, subject));
        return sweep_each(spec, config, loads.collect());
    };
    let profile = &Profile::load(name)?;
    let (options, subjects) = (usage(args.playing.options(profile)), args.switches(config)?);
    require(config.generator_cores.len() == 1, "a profile is played by one thread, so --cores names one CPU");
    if let Some(spec) = &args.method.sweep {
        let loads = subjects.iter().map(|subject| SweepLoad::Profile(config, subject, profile, options));
        return sweep_each(spec, config, loads.collect());
    }
    require(config.latency_bound.is_none(), "with --profile, --max-p99 needs a --sweep, such as scale=1..64");
    usage(play::check(profile, &options, config.duration));
    let played = subjects.iter().map(|subject| play::run(config, subject, profile, &options));
    played.collect::<Result<_>>().map(Results::Played)
}

/// Ends the process with the exit status for wrong usage, unless the `rule` holds.
fn require(holds: bool, rule: &'static str) {
    usage(if holds { Ok(()) } else { Err(anyhow!(rule)) })
}

fn sweep_each(spec: &SweepSpec, config: &RunConfig, loads: Vec<SweepLoad<'_>>) -> Result<Results> {
    let sweeps = loads.into_iter().map(|load| {
        usage(sweep::check(spec, &load));
        sweep::run(spec, &load, config.latency_bound)
    });
    sweeps.collect::<Result<_>>().map(Results::Sweep)
}
