//! What a message costs this host: fitted to the results of `matip bench`, or else assumed.

use anyhow::{Result, ensure};
use matip_record as record;
use serde::{Deserialize, Serialize};

use super::InputSource;
use crate::bench::summary::{RunSummary, kept_up};
use crate::bench::workload::Workload;

/// The assumed costs roughly reproduce the rates with BATAP in docs/performance.md, for the xdp backend on veth.
const ASSUMED_WORKER: [f64; 4] = [0.7e-6, 0.4e-6, 1e-9, 1.5e-6];
const ASSUMED_JOURNAL: [f64; 2] = [1e-6, 6e-9];
const ASSUMED_COMMIT: f64 = 2e-3;
const ASSUMED_PROCESS: f64 = 64e6;

const FITTING_ROUNDS: usize = 20_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sourced<T> {
    pub value: T,
    pub source: InputSource,
}

#[derive(Clone, Debug)]
pub struct Costs {
    /// The backend and the host that were measured. None if all costs are assumed.
    pub origin: Option<String>,
    /// A worker's seconds for each of the things that [`work`] counts.
    pub worker: Sourced<[f64; 4]>,
    /// The journal's seconds for a message, and for each byte of its records.
    pub journal: Sourced<[f64; 2]>,
    /// The time from a message's arrival to its acknowledgement.
    pub commit_seconds: Sourced<f64>,
    /// The memory of the switch with no backlog.
    pub process_bytes: Sourced<f64>,
    /// Why the measurements may mislead.
    pub caveats: Vec<String>,
}

/// Counts a worker's work for one message: the message with its first copy, further copies, bytes in and out, and
/// session turns in and out. A turn has its own frames or system calls, which `batch` messages share.
pub fn work(bytes: f64, copy_bytes: f64, fan_out: f64, batch: f64) -> [f64; 4] {
    [1.0, fan_out - 1.0, bytes + fan_out * copy_bytes, (1.0 + fan_out) / batch]
}

/// The bytes that the journal holds for each copy of a message: its delivery, its addressee and its outcome.
pub fn copy_record_bytes() -> usize {
    record::DELIVERY_HEADER_LEN + record::ADDRESSEE_LEN + record::outcomes_length(1)
        - record::outcomes_length(0)
}

pub fn record_bytes(bytes: f64, fan_out: f64) -> f64 {
    record::MESSAGE_HEADER_LEN as f64 + bytes + fan_out * copy_record_bytes() as f64
}

fn total<const N: usize>(costs: [f64; N], counts: [f64; N]) -> f64 {
    costs.iter().zip(counts).map(|(cost, count)| cost * count).sum()
}

impl Costs {
    pub fn assumed() -> Costs {
        Costs {
            origin: None,
            worker: Sourced::or(None, ASSUMED_WORKER),
            journal: Sourced::or(None, ASSUMED_JOURNAL),
            commit_seconds: Sourced::or(None, ASSUMED_COMMIT),
            process_bytes: Sourced::or(None, ASSUMED_PROCESS),
            caveats: Vec::new(),
        }
    }

    pub fn worker_seconds(&self, work: [f64; 4]) -> f64 {
        total(self.worker.value, work)
    }

    pub fn journal_seconds(&self, record_bytes: f64) -> f64 {
        total(self.journal.value, [1.0, record_bytes])
    }

    /// Fits the costs to the runs of the first backend in `summaries`. A cost that no run shows stays assumed.
    pub fn measured(summaries: &[RunSummary]) -> Result<Costs> {
        let backend =
            |run: &RunSummary| ["xdp", "kernel"].into_iter().find(|name| run.subject.starts_with(name));
        let chosen = summaries.iter().find_map(backend);
        let runs: Vec<_> =
            summaries.iter().filter(|run| chosen.is_some() && backend(run) == chosen).collect();
        for run in &runs {
            run.traffic.check(1)?;
            let (rate, latency) = (run.median.messages_per_second, run.median.latency_microseconds.p50);
            ensure!(
                (1.0..=1e12).contains(&rate) && (1e-3..=1e12).contains(&latency) && run.workers > 0,
                "a run of {} has a rate, a latency or a count of workers that cannot be",
                run.subject
            );
        }
        let those = |journalled: bool, closed: bool| {
            let fits = move |run: &&RunSummary| {
                run.subject.ends_with("-sync") == journalled && run.traffic.rate.is_none() == closed
            };
            runs.iter().copied().filter(fits)
        };
        let seconds = |run: &RunSummary| f64::from(run.traffic.fan_out) / run.median.messages_per_second;
        let worker = those(false, true).map(|run| {
            let Workload { message_bytes, fan_out, window, .. } = run.traffic;
            let bytes = message_bytes as f64;
            (work(bytes, bytes, fan_out.into(), window.into()), seconds(run) * run.workers as f64)
        });
        let journal = those(true, true).map(|run| {
            ([1.0, record_bytes(run.traffic.message_bytes as f64, run.traffic.fan_out.into())], seconds(run))
        });
        let paced = those(true, false).filter(|run| kept_up(&run.median));
        let calmest =
            paced.min_by(|one, other| one.median.sent_per_second.total_cmp(&other.median.sent_per_second));
        let commit_seconds = calmest.map(|run| run.median.latency_microseconds.p50 / 1e6);
        let process_bytes = calmest.and_then(|run| Some(run.median.server_resident_bytes? as f64));
        let costs = Costs {
            origin: chosen.zip(runs.first()).map(|(backend, run)| origin(backend, run)),
            worker: fit(ASSUMED_WORKER, &worker.collect::<Vec<_>>()),
            journal: fit(ASSUMED_JOURNAL, &journal.collect::<Vec<_>>()),
            commit_seconds: Sourced::or(commit_seconds, ASSUMED_COMMIT),
            process_bytes: Sourced::or(process_bytes, ASSUMED_PROCESS),
            caveats: caveats(&runs),
        };
        ensure!(
            [costs.worker.source, costs.journal.source, costs.commit_seconds.source]
                != [InputSource::Assumed; 3],
            "none of its runs tells what a message costs this switch; `matip bench --calibrate --json` makes some that do"
        );
        Ok(costs)
    }
}

impl<T> Sourced<T> {
    fn or(measured: Option<T>, assumed: T) -> Sourced<T> {
        let source = if measured.is_some() { InputSource::Measured } else { InputSource::Assumed };
        Sourced { value: measured.unwrap_or(assumed), source }
    }
}

fn origin(backend: &str, run: &RunSummary) -> String {
    let end = run.median.server.as_ref().unwrap_or(&run.median.generator);
    format!("the {backend} backend on {}, {}", end.driver.as_deref().unwrap_or("loopback"), end.host.cpu)
}

fn caveats(runs: &[&RunSummary]) -> Vec<String> {
    let spread = runs.iter().map(|run| run.fastest_per_second / run.slowest_per_second).fold(1.0, f64::max);
    let mut caveats = Vec::new();
    if runs.iter().any(|run| !run.median.acknowledged) {
        caveats.push("The benchmark ran without BATAP, which makes a message look cheaper than it is.");
    }
    if spread > 1.5 {
        caveats
            .push("The benchmark's repeats differ by more than half. Run it again while the host is idle.");
    }
    caveats.into_iter().map(str::to_owned).collect()
}

/// Finds the costs that best explain each run's seconds by its counts. The updates are multiplicative, so no cost turns
/// negative, and costs that the runs cannot tell apart keep their assumed proportions.
fn fit<const N: usize>(mut costs: [f64; N], runs: &[([f64; N], f64)]) -> Sourced<[f64; N]> {
    for _ in 0..FITTING_ROUNDS / runs.len().max(1) {
        costs = std::array::from_fn(|term| {
            let (mut weights, mut scaled) = (0.0, 0.0);
            for &(counts, seconds) in runs {
                weights += counts[term] / seconds;
                scaled += counts[term] / total(costs, counts);
            }
            if weights > 0.0 { costs[term] * scaled / weights } else { costs[term] }
        });
    }
    let source = match rank(runs.iter().map(|run| run.0).collect()) {
        0 => InputSource::Assumed,
        rank if rank < N => InputSource::Scaled,
        _ => InputSource::Measured,
    };
    Sourced { value: costs, source }
}

/// The rank of the matrix of counts, which is how many of the costs the runs can tell apart.
fn rank<const N: usize>(mut rows: Vec<[f64; N]>) -> usize {
    let eliminate = |&column: &usize| {
        let Some(index) = rows.iter().position(|row| row[column].abs() > 1e-6) else { return false };
        let pivot = rows.swap_remove(index);
        for row in &mut rows {
            *row = std::array::from_fn(|at| row[at] - pivot[at] * row[column] / pivot[column]);
        }
        true
    };
    (0..N).filter(eliminate).count()
}
