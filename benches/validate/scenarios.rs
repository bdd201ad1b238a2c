//! The scenarios to validate. Predictions come from the real `matip plan`, which sees only the calibration.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use matip_common::units::{number, per_second, time};
use matip_lab::bench::play::results::PlayResult;
use matip_lab::bench::site::SocketKind;
use matip_lab::bench::summary::RunSummary;
use matip_lab::bench::switch::{LocalSwitch, SwitchSettings};
use matip_lab::bench::workload::Workload;
use matip_lab::bench::{self, RunConfig, play};
use matip_lab::plan::calibration;
use matip_lab::plan::result::{CapacityPlan, Sizing};
use matip_lab::profile::Profile;
use tempfile::NamedTempFile;

use crate::Check;

const MATIP: &str = env!("CARGO_BIN_EXE_matip-under-bench");

/// Closed loops with sizes and sessions that the calibration does not have. The first also has another window and
/// fan-out. In the second each message travels alone, which is what the planner sizes the cores for.
const CPU_BOUND: [Workload; 2] = [
    Workload { message_bytes: 600, fan_out: 2, ..Workload::uniform(192, 4) },
    Workload { message_bytes: 500, ..Workload::uniform(256, 1) },
];
/// Each profile's event is over, and its backlog gone, well within this.
const PLAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    Cpu,
    Window,
    Outage,
}

pub struct Calibration {
    pub started: Instant,
    pub summaries: Vec<RunSummary>,
    file: NamedTempFile,
}

impl Calibration {
    fn predict(&self, arguments: &[&str]) -> Result<Sizing> {
        let mut plan = Command::new(MATIP);
        let output =
            plan.args(["plan", "--json", "--bench"]).arg(self.file.path()).args(arguments).output()?;
        ensure!(output.status.success(), "`matip plan` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice::<CapacityPlan>(&output.stdout)?.today)
    }
}

fn local(sync: bool) -> LocalSwitch {
    let settings = SwitchSettings { backend: SocketKind::Xdp, batap: true, sync };
    LocalSwitch { program: MATIP.into(), settings }
}

pub fn run(config: &RunConfig, chosen: &[Scenario]) -> Result<(Calibration, Vec<Check>)> {
    // The CPU-bound runs are interleaved with the calibration, so that a drift in the machine's speed affects both.
    let (started, brief) =
        (Instant::now(), RunConfig { duration: calibration::DEFAULT_DURATION, ..config.clone() });
    let mut runs = calibration::runs(&brief, &local(false));
    let calibrating = runs.len();
    if chosen.contains(&Scenario::Cpu) {
        runs.extend(CPU_BOUND.map(|workload| (local(false), RunConfig { workload, ..brief.clone() })));
    }
    eprintln!("{} runs, {} times over", runs.len(), config.repeats);
    let mut summaries =
        bench::run_interleaved(runs.iter().map(|(local, config)| (local as _, config.clone())))?;
    let cpu_bound = summaries.split_off(calibrating);
    let calibration = Calibration { started, summaries, file: NamedTempFile::new()? };
    fs::write(&calibration.file, serde_json::to_vec(&calibration.summaries)?)?;

    let mut checks = cpu_bound.iter().map(|run| cpu(&calibration, run)).collect::<Result<Vec<_>>>()?;
    for (scenario, file) in [(Scenario::Window, "window.toml"), (Scenario::Outage, "outage.toml")] {
        if chosen.contains(&scenario) {
            let path = format!("{}/../benches/validate/{file}", env!("CARGO_MANIFEST_DIR"));
            eprintln!("{file}, {} times over", config.repeats);
            checks.extend(played(scenario, &path, &calibration, config)?);
        }
    }
    Ok((calibration, checks))
}

fn cpu(calibration: &Calibration, run: &RunSummary) -> Result<Check> {
    let Workload { window, message_bytes, fan_out, .. } = run.traffic;
    let options = format!("--rate 1 --window {window} --size {message_bytes} --fan-out {fan_out}");
    let predicted =
        calibration.predict(&Vec::from_iter(options.split(' ')))?.host.worker_saturated_per_second;
    let rates = run.repeats.iter().map(|trial| trial.messages_per_second / f64::from(fan_out));
    let figure = format!("rate: window {window}, {message_bytes} bytes, fan-out {fan_out}");
    Ok(Check::new(Scenario::Cpu, &figure, per_second, predicted, rates.collect()))
}

/// The profile at `path` has one event, and one link that receives.
fn played(scenario: Scenario, path: &str, planner: &Calibration, config: &RunConfig) -> Result<[Check; 3]> {
    let sizing = planner.predict(&[path])?;
    let (link, drain) = (&sizing.link, sizing.link.with_sessions);
    let (backlog, seconds) = match link.rush {
        Some(rush) => (rush.backlog_messages, rush.drain_seconds),
        None => {
            drain.peak_backlog_messages.zip(drain.drain_seconds).context("it is planned never to drain")?
        }
    };
    let (profile, config) = (Profile::load(path)?, RunConfig { duration: PLAY, ..config.clone() });
    let play = |seed| {
        let options = play::PlayOptions { seed, scale: 1.0, from: Duration::ZERO, until: PLAY };
        play::run(&config, &local(true), &profile, &options)
    };
    let plays = (1..=config.repeats.into()).map(play).collect::<Result<Vec<_>>>()?;
    let measured = |figure: fn(&PlayResult) -> Option<f64>| {
        let runs: Option<Vec<_>> = plays.iter().map(figure).collect();
        runs.context("the backlog did not drain within the play")
    };
    let peak_backlogs = measured(|of| Some(of.events[0].peak_backlog as f64))?;
    let (capacity, rates) = (drain.capacity_per_second, measured(draining_rate)?);
    Ok([
        Check::new(scenario, "rate while it drains", per_second, capacity, rates),
        Check::new(scenario, "peak backlog", number, backlog as f64, peak_backlogs),
        Check::new(scenario, "drain time", time, seconds, measured(|of| of.events[0].drain_seconds)?),
    ])
}

/// The copies a second that were delivered from the end of the event until its backlog was gone.
fn draining_rate(played: &PlayResult) -> Option<f64> {
    let event = &played.events[0];
    let drain = event.end_seconds..=event.end_seconds + event.drain_seconds?;
    let within =
        played.timeline.windows(2).filter(|ends| ends.iter().all(|end| drain.contains(&end.at_seconds)));
    let rates: Vec<_> = within.map(|ends| ends[1].rates.delivered_per_second).collect();
    (!rates.is_empty()).then(|| rates.iter().sum::<f64>() / rates.len() as f64)
}
