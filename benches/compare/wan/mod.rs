//! Measures the rows that compare the two backends' TCP over distance.

pub mod rows;
pub mod tables;

use std::path::Path;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result};
use matip_common::units::thousands;
use matip_lab::bench::site::SocketKind;
use matip_lab::bench::summary::median;
use matip_lab::bench::wan::WanTrial;
use matip_lab::bench::{RunConfig, allowed_cores};
use serde_json::{Value, json};

use self::rows::{BATCHES, WanRow};
use crate::cases::{MATIP, SubjectName};
use crate::verdict::Estimate;

/// The name that selects all rows.
pub const NAME: &str = "wan";
pub const SUBJECTS: [SubjectName; 2] = [SubjectName::Xdp, SubjectName::Kernel];
const REPEATS: usize = 5;
/// Long enough for several retransmission timeouts in a row.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The repeats of one row on one backend.
pub struct WanSeries {
    pub row: &'static WanRow,
    pub subject: SubjectName,
    pub trials: Vec<WanTrial>,
}

/// Measures the rows and subjects that are `selected`, with at most `max_beds` at a time. A quick run has one repeat.
pub fn measure(
    selected: impl Fn(&WanRow, SubjectName) -> bool,
    base: &RunConfig,
    quick: bool,
    max_beds: usize,
) -> Result<Vec<WanSeries>> {
    let (repeats, mut all) = (if quick { 1 } else { REPEATS }, Vec::new());
    for batch in &BATCHES {
        let config =
            RunConfig { warm_up: batch.warm_up, duration: batch.duration, timeout: TIMEOUT, ..base.clone() };
        let pairs = batch.rows.iter().flat_map(|row| SUBJECTS.map(|subject| (row, subject)));
        let chosen = pairs.filter(|&(row, subject)| selected(row, subject));
        let mut series: Vec<_> =
            chosen.map(|(row, subject)| WanSeries { row, subject, trials: Vec::new() }).collect();
        for repeat in 1..=repeats {
            for together in series.chunks_mut(batch.beds.min(max_beds)) {
                run_side_by_side(together, &config, repeat)?;
                for WanSeries { row: WanRow { name, .. }, subject, trials } in together {
                    let rate = thousands(trials[repeat - 1].messages_per_second);
                    eprintln!("{repeat} of {repeats}  {name:17}{subject:12}{rate:>11} a second");
                }
            }
        }
        all.append(&mut series);
    }
    Ok(all)
}

/// Adds a trial to each series. The repeat's number is the seed, so both backends lose the same frames.
fn run_side_by_side(series: &mut [WanSeries], config: &RunConfig, repeat: usize) -> Result<()> {
    let cores = allowed_cores()?;
    thread::scope(|scope| {
        let spawn = |(index, series)| {
            // Neither backend keeps a core to itself, from one row or repeat to the next.
            let core = cores[(index + index / SUBJECTS.len() + repeat) % cores.len()];
            let config = RunConfig { server_cores: vec![core], ..config.clone() };
            scope.spawn(move || WanSeries::add_trial(series, &config, repeat as u64))
        };
        let threads: Vec<_> = series.iter_mut().enumerate().map(spawn).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}

impl WanSeries {
    fn add_trial(&mut self, config: &RunConfig, seed: u64) -> Result<()> {
        let backend = if self.subject == SubjectName::Xdp { SocketKind::Xdp } else { SocketKind::Kernel };
        let trial = self.row.case.trial(Path::new(MATIP), backend, seed, config);
        self.trials.push(trial.with_context(|| format!("{}, {}", self.row.name, self.subject))?);
        Ok(())
    }

    /// The repeat with the median rate.
    pub fn median(&self) -> &WanTrial {
        median(self.trials.iter(), |trial| trial.messages_per_second)
    }

    pub fn json(&self) -> Result<Value> {
        let mut object = serde_json::to_value(self.median())?;
        object["case"] = self.row.name.into();
        object["workload"] = NAME.into();
        object["subject"] = self.subject.to_string().into();
        object["repeats"] = json!(self.trials);
        Ok(object)
    }
}

/// The series of `xdp` and of `kernel`, for each row that has both and has its link to itself.
pub fn pairs(all: &[WanSeries]) -> impl Iterator<Item = [&WanSeries; 2]> {
    let rows = all.chunk_by(|left, right| left.row.name == right.row.name);
    let pairs = rows.filter_map(|row| row.first_chunk().map(<[WanSeries; 2]>::each_ref));
    pairs.filter(|[xdp, _]| xdp.row.case.shared_link.is_none())
}

/// The median rate of the first series, as a part of the second's.
pub fn ratio([ours, theirs]: [&WanSeries; 2]) -> Estimate {
    let rates =
        |series: &WanSeries| Vec::from_iter(series.trials.iter().map(|trial| trial.messages_per_second));
    Estimate::ratio(&rates(ours), &rates(theirs))
}
