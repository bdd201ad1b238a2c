//! Reduces one subject's repeats to medians, with warnings where the figures may mislead.

use matip_common::units::thousands;
use matip_config::Transport;
use serde::{Deserialize, Serialize};

use super::RunConfig;
use super::figures::{Percentiles, Trial, TrialHost};
use super::workload::Workload;

/// A generator with a smaller share of idle time may have been the bottleneck.
pub const MIN_IDLE_SHARE: f64 = 0.05;
/// An open loop has kept up if it delivers this share of what was offered.
pub const KEPT_UP: f64 = 0.98;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSummary {
    pub workload: String,
    pub subject: String,
    pub traffic: Workload,
    pub transport: Transport,
    #[serde(default)]
    pub tls: bool,
    /// The number of workers, if the server runs on this host.
    pub workers: usize,
    /// The repeat with the median rate. Each latency percentile is its own median over the repeats, and `max` the
    /// highest.
    #[serde(flatten)]
    pub median: Trial,
    pub slowest_per_second: f64,
    pub fastest_per_second: f64,
    pub warnings: Vec<String>,
    /// All repeats, in the order in which they ran.
    pub repeats: Vec<Trial>,
}

/// For an even number of items, returns the lower of the middle two.
pub fn median<T>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> f64) -> T {
    let mut items: Vec<T> = items.collect();
    items.sort_by(|left, right| key(left).total_cmp(&key(right)));
    items.swap_remove((items.len() - 1) / 2)
}

/// Whether the rate of an open loop was reached.
pub fn kept_up(trial: &Trial) -> bool {
    let copies = trial.deliveries_per_message();
    trial.offered_per_second.is_none_or(|rate| trial.messages_per_second >= KEPT_UP * rate * copies)
}

impl RunSummary {
    /// Panics if there are no `repeats`.
    pub fn new(subject: String, config: &RunConfig, repeats: Vec<Trial>) -> RunSummary {
        let latencies = || repeats.iter().map(|trial| trial.latency_microseconds);
        let middle = |percentile: fn(Percentiles) -> f64| median(latencies().map(percentile), |value| *value);
        let latency_microseconds = Percentiles {
            mean: middle(|latency| latency.mean),
            p50: middle(|latency| latency.p50),
            p90: middle(|latency| latency.p90),
            p99: middle(|latency| latency.p99),
            p99_9: middle(|latency| latency.p99_9),
            p99_99: middle(|latency| latency.p99_99),
            max: latencies().map(|latency| latency.max).fold(0.0, f64::max),
        };
        let typical = median(repeats.iter(), |trial| trial.messages_per_second);
        let median = Trial { latency_microseconds, ..typical.clone() };
        let rates = || repeats.iter().map(|trial| trial.messages_per_second);
        RunSummary {
            workload: config.workload.name().to_owned(),
            subject,
            traffic: config.workload,
            transport: config.transport,
            tls: config.tls,
            workers: config.server_cores.len(),
            slowest_per_second: rates().fold(f64::INFINITY, f64::min),
            fastest_per_second: rates().fold(0.0, f64::max),
            warnings: warnings(&median, &repeats),
            median,
            repeats,
        }
    }
}

fn warnings(median: &Trial, repeats: &[Trial]) -> Vec<String> {
    let mut warnings = Vec::new();
    if median.generator_idle_share < MIN_IDLE_SHARE {
        warnings.push(format!(
            "the generator was idle for only {:.1}% of the time, so it may have been the bottleneck; give it more --threads",
            100.0 * median.generator_idle_share
        ));
    }
    if !kept_up(median) {
        warnings.push("the set rate was not reached, so latency grows with the length of the run".to_owned());
    }
    let drops = |end: Option<&TrialHost>| end.and_then(|end| end.ring_drops).unwrap_or(0);
    type Count<'a> = &'a dyn Fn(&Trial) -> u64;
    let counts: [(Count<'_>, &str); 5] = [
        (&|trial| drops(Some(&trial.generator)), "frames were dropped at the generator's rings"),
        (&|trial| drops(trial.server.as_ref()), "frames were dropped at the server's rings"),
        (&|trial| trial.sent.saturating_sub(trial.verified), "frames never came back"),
        (&|trial| trial.rewritten, "messages arrived in a rewritten envelope, which is slower to check"),
        (&|trial| trial.stale, "messages of another run arrived, and were not counted"),
    ];
    for (count, what) in counts {
        match repeats.iter().map(count).sum() {
            0 => {}
            sum => warnings.push(format!("{} {what}", thousands(sum as f64))),
        }
    }
    warnings
}
