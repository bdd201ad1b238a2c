//! Takes the measurements, and keeps them for look-up.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use matip_common::units::thousands;
use matip_lab::bench::RunConfig;
use matip_lab::bench::figures::Trial;
use matip_lab::bench::site::TrialSite;
use matip_lab::bench::summary::RunSummary;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cases::{Case, Entry, SubjectName};
use crate::grid::GridRow;
use crate::instructions::CountedRow;
use crate::wan::WanSeries;

pub struct Row {
    pub case: Case,
    pub name: SubjectName,
    pub summary: RunSummary,
}

/// A row of benches/engine.rs or benches/frames.rs.
#[derive(Deserialize)]
pub struct MicroRow {
    pub workload: String,
    pub instructions_per_message: f64,
    pub instructions_per_delivery: f64,
    pub nanoseconds_per_message: f64,
}

#[derive(Default)]
pub struct Results {
    pub rows: Vec<Row>,
    pub engine: Vec<MicroRow>,
    pub frames: Vec<MicroRow>,
    pub grid: Vec<GridRow>,
    pub instructions: Vec<CountedRow>,
    pub wan: Vec<WanSeries>,
}

impl Results {
    pub fn of(&self, case: Case) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.case == case)
    }

    pub fn find(&self, case: Case, name: SubjectName) -> Option<&RunSummary> {
        self.of(case).find(|row| row.name == name).map(|row| &row.summary)
    }

    /// The rate in each repeat.
    pub fn rates(&self, case: Case, name: SubjectName) -> Option<Vec<f64>> {
        self.find(case, name).map(rates)
    }

    pub fn measure(&mut self, entries: &[Entry], base: &RunConfig, budget: Duration) -> Result<()> {
        let run = |&(case, subject): &Entry| {
            let mut config = case.config(base);
            if case == Case::Latency {
                let top =
                    self.find(Case::Chatty, SubjectName::Kernel).context("kernel's top rate is unknown")?;
                config.workload.rate = Some((top.median.messages_per_second / 2.0).round());
            }
            Ok(Run { label: case.to_string(), subject, config })
        };
        let summaries = measure(entries.iter().map(run).collect::<Result<Vec<_>>>()?, base.repeats, budget)?;
        self.rows.extend(entries.iter().zip(summaries).map(|(&(case, name), summary)| Row {
            case,
            name,
            summary,
        }));
        Ok(())
    }

    pub fn json(&self) -> Result<Value> {
        let rows = self.rows.iter().map(|row| json(&row.summary, &row.case.label(), &row.case.to_string()));
        let rows = rows.chain(self.grid.iter().map(GridRow::json));
        let rows = rows.chain(self.instructions.iter().map(|row| Ok(row.json())));
        rows.chain(self.wan.iter().map(WanSeries::json)).collect()
    }
}

/// The object of `matip bench --json`, with its case added.
pub fn json(summary: &RunSummary, workload: &str, case: &str) -> Result<Value> {
    let mut object = serde_json::to_value(summary)?;
    object["workload"] = workload.into();
    object["case"] = case.into();
    Ok(object)
}

pub fn repeats(summary: &RunSummary, figure: fn(&Trial) -> f64) -> Vec<f64> {
    summary.repeats.iter().map(figure).collect()
}

pub fn rates(summary: &RunSummary) -> Vec<f64> {
    repeats(summary, |trial| trial.messages_per_second)
}

pub struct Run {
    pub label: String,
    pub subject: SubjectName,
    pub config: RunConfig,
}

/// Each repeat makes all `runs`, so that a drift in the machine's speed affects both sides of every ratio. A further
/// repeat starts only if it fits into the `budget`.
pub fn measure(
    runs: impl IntoIterator<Item = Run>,
    repeats: u32,
    budget: Duration,
) -> Result<Vec<RunSummary>> {
    let mut runs: Vec<_> = runs.into_iter().map(|run| (run, Vec::new())).collect();
    runs.iter().try_for_each(|(run, _)| run.config.check())?;
    let start = Instant::now();
    for repeat in 1..=repeats {
        for (Run { label, subject, config }, trials) in &mut runs {
            let trial = subject.subject().trial(&TrialSite::new(config)?, config);
            let trial = trial.with_context(|| format!("{label}, {subject}"))?;
            let [rate, p99] = [trial.messages_per_second, trial.latency_microseconds.p99].map(thousands);
            eprintln!("{repeat} of {repeats}  {label:16}{subject:18}{rate:>11} a second, p99 {p99} µs");
            trials.push(trial);
        }
        if start.elapsed() / repeat * (repeat + 1) > budget {
            break;
        }
    }
    let summary = |(run, trials): (Run, _)| RunSummary::new(run.subject.to_string(), &run.config, trials);
    Ok(runs.into_iter().map(summary).collect())
}

/// Runs a micro-benchmark and returns its rows, or no rows if no `program` is given.
pub fn micro<T: DeserializeOwned>(program: Option<&Path>) -> Result<Vec<T>> {
    let Some(program) = program else { return Ok(Vec::new()) };
    let name = program.display();
    let output = Command::new(program).arg("--json").stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    serde_json::from_slice(&output.stdout).with_context(|| format!("cannot read the rows of {name}"))
}
