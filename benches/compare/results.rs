//! Takes the measurements, and keeps them for look-up.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use matip_common::units::thousands;
use matip_lab::bench::RunConfig;
use matip_lab::bench::callgrind::InstructionCount;
use matip_lab::bench::site::TrialSite;
use matip_lab::bench::summary::RunSummary;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cases::{Case, Entry, SubjectName};
use crate::instructions;
use crate::wan::WanSeries;

pub struct Row {
    pub case: Case,
    pub name: SubjectName,
    pub summary: RunSummary,
}

/// A row of benches/engine.rs.
#[derive(Deserialize)]
pub struct EngineRow {
    pub workload: String,
    pub batap: bool,
    pub instructions: f64,
    pub nanoseconds: f64,
}

/// A row of benches/frames.rs.
#[derive(Deserialize)]
pub struct FramesRow {
    pub workload: String,
    pub workers: u32,
    pub nanoseconds: f64,
    pub messages_per_second: f64,
}

pub struct Results {
    pub rows: Vec<Row>,
    pub engine: Vec<EngineRow>,
    pub frames: Vec<FramesRow>,
    pub instructions: Option<InstructionCount>,
    pub wan: Vec<WanSeries>,
}

impl Results {
    pub fn of(&self, case: Case) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.case == case)
    }

    pub fn find(&self, case: Case, name: SubjectName) -> Option<&RunSummary> {
        self.of(case).find(|row| row.name == name).map(|row| &row.summary)
    }

    pub fn rate(&self, case: Case, name: SubjectName) -> Option<f64> {
        Some(self.find(case, name)?.median.messages_per_second)
    }

    /// Each repeat runs all `entries`, so that a drift in the machine's speed affects both sides of every ratio. A
    /// further repeat starts only if it fits into the `budget`.
    pub fn measure(&mut self, entries: &[Entry], base: &RunConfig, budget: Duration) -> Result<()> {
        let mut runs = Vec::new();
        for &(case, name) in entries {
            let mut config = case.config(base);
            if case == Case::Latency {
                let top =
                    self.rate(Case::Chatty, SubjectName::Kernel).context("kernel's top rate is unknown")?;
                config.workload.rate = Some((top / 2.0).round());
            }
            config.workload.check(config.generator_cores.len())?;
            runs.push((case, name, config, Vec::new()));
        }
        let (start, repeats) = (Instant::now(), base.repeats);
        for repeat in 1..=repeats {
            for (case, name, config, trials) in &mut runs {
                let trial = name.subject().trial(&TrialSite::new(config)?, config);
                let trial = trial.with_context(|| format!("{case}, {name}"))?;
                let [rate, p99] = [trial.messages_per_second, trial.latency_microseconds.p99].map(thousands);
                eprintln!("{repeat} of {repeats}  {case:11}{name:18}{rate:>11} a second, p99 {p99} µs");
                trials.push(trial);
            }
            if start.elapsed() / repeat * (repeat + 1) > budget {
                break;
            }
        }
        for (case, name, config, trials) in runs {
            self.rows.push(Row { case, name, summary: RunSummary::new(name.to_string(), &config, trials) });
        }
        Ok(())
    }

    /// Returns the objects of `matip bench --json`, each with its case added, and then those of the other rows.
    pub fn json(&self) -> Result<Value> {
        let object = |row: &Row| {
            let mut object = serde_json::to_value(&row.summary)?;
            object["workload"] = row.case.label().into();
            object["case"] = row.case.to_string().into();
            Ok(object)
        };
        let instructions = self.instructions.iter().map(instructions::json).map(Ok);
        self.rows.iter().map(object).chain(instructions).chain(self.wan.iter().map(WanSeries::json)).collect()
    }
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
