//! The load generator. [`run`] measures some [`Subject`]s under a [`RunConfig`], and returns a [`RunSummary`] of each.
//!
//! Only [`protocol`] and [`switch`] know MATIP. To measure another kind of server with the same generator and checks,
//! implement [`Subject`], [`load::Server`] and [`protocol::Protocol`].

pub mod callgrind;
pub mod certificate;
pub mod figures;
mod generator;
pub mod host;
pub mod hub;
pub mod load;
mod messages;
mod pacing;
pub mod play;
pub mod protocol;
pub mod reflect;
mod search;
mod session;
pub mod site;
mod steady;
pub mod summary;
pub mod sweep;
pub mod switch;
mod threads;
mod tuning;
mod verifier;
pub mod wan;
pub mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use matip_common::units::thousands;
use matip_config::Transport;
use signal_hook::consts::{SIGINT, SIGTERM};
use tracing::info;

use self::figures::Trial;
use self::site::{Location, SocketKind, TrialSite};
use self::summary::RunSummary;
use self::workload::Workload;
use crate::bed::NapiMode;

/// A system under test.
pub trait Subject {
    fn name(&self) -> String;

    /// Starts a fresh server at `site`, measures it once, usually with [`load::drive`], and stops it.
    fn trial(&self, site: &TrialSite, config: &RunConfig) -> Result<Trial>;
}

#[derive(Clone, Debug)]
pub struct RunConfig {
    pub workload: Workload,
    pub location: Location,
    /// The test bed's mode. Without one, each trial of a closed loop over TCP finds the fastest for its subject.
    pub napi: Option<NapiMode>,
    pub transport: Transport,
    /// Whether the sessions use TLS, which only a switch that the trial starts can serve.
    pub tls: bool,
    pub generator: SocketKind,
    /// One generator thread is pinned to each of these cores.
    pub generator_cores: Vec<usize>,
    /// The cores of a server that the trial starts.
    pub server_cores: Vec<usize>,
    pub warm_up: Duration,
    pub duration: Duration,
    pub repeats: u32,
    /// If set, each subject runs at the highest rate that keeps the 99th percentile of latency within this bound.
    pub latency_bound: Option<Duration>,
    /// After this long without progress, a session has failed to open or a message is lost.
    pub timeout: Duration,
    /// Where a server's files go, such as its journal.
    pub scratch: PathBuf,
    /// Setting this flag ends the run.
    pub interrupted: Arc<AtomicBool>,
}

impl RunConfig {
    /// Defaults to the test bed, with the generator on the first allowed core and the server on the last.
    pub fn new(workload: Workload) -> Result<RunConfig> {
        let cores = allowed_cores()?;
        Ok(RunConfig {
            workload,
            location: Location::Bed { offloads: false },
            napi: Some(NapiMode::default()),
            transport: Transport::Tcp,
            tls: false,
            generator: SocketKind::Xdp,
            generator_cores: cores[..1].to_vec(),
            server_cores: cores[cores.len() - 1..].to_vec(),
            warm_up: Duration::from_millis(300),
            duration: Duration::from_secs(1),
            repeats: 5,
            latency_bound: None,
            timeout: Duration::from_secs(10),
            // Unlike /tmp, /var/tmp is hardly ever a file system in memory.
            scratch: std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from),
            interrupted: Arc::default(),
        })
    }

    /// Any error is a usage error.
    pub fn check(&self) -> Result<()> {
        self.workload.check(self.generator_cores.len())?;
        ensure!(self.transport == Transport::Tcp || !self.tls, "--tls needs --transport tcp");
        ensure!(
            self.transport == Transport::Tcp || !self.workload.hub,
            "--workload hub needs --transport tcp"
        );
        let longest = matip_common::limits::UDP_PACKET_BYTES - 64;
        ensure!(
            self.transport == Transport::Tcp || self.workload.message_bytes <= longest,
            "over UDP, --size must leave room in a datagram for what is added, and be at most {longest}"
        );
        Ok(())
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    /// Makes SIGINT and SIGTERM end the run cleanly, which removes the server's files. A second signal exits at once.
    pub fn end_on_signals(&self) -> Result<()> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 1, self.interrupted.clone())?;
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        Ok(())
    }

    fn at_rate(&self, rate: Option<f64>) -> RunConfig {
        RunConfig { workload: Workload { rate, ..self.workload }, ..self.clone() }
    }
}

pub fn allowed_cores() -> Result<Vec<usize>> {
    let cores = core_affinity::get_core_ids().context("cannot tell which CPUs this process may use")?;
    Ok(cores.into_iter().map(|core| core.id).collect())
}

/// Measures the subjects in interleaved repeats, so that a drift in the machine's speed affects all alike. The calling
/// thread must not be pinned, since the servers inherit its CPUs.
pub fn run(config: &RunConfig, subjects: &[&dyn Subject]) -> Result<Vec<RunSummary>> {
    config.check()?;
    ensure!(config.repeats > 0 && !config.duration.is_zero(), "the run must have repeats and a duration");
    matip_server::runtime::allow_many_files();
    let mut runs = Vec::new();
    for &subject in subjects {
        let config = match config.latency_bound {
            Some(bound) => config.at_rate(Some(highest_rate(subject, config, bound)?)),
            None => config.clone(),
        };
        runs.push((subject, config));
    }
    run_interleaved(runs)
}

/// Measures subjects that each have a configuration of their own, in interleaved repeats.
pub fn run_interleaved<'a>(
    runs: impl IntoIterator<Item = (&'a dyn Subject, RunConfig)>,
) -> Result<Vec<RunSummary>> {
    let mut runs: Vec<_> = runs.into_iter().map(|(subject, config)| (subject, config, Vec::new())).collect();
    let repeats = runs.iter().map(|(_, config, _)| config.repeats).max().unwrap_or(0);
    for repeat in 1..=repeats {
        for (subject, config, trials) in &mut runs {
            trials.push(trial(*subject, config, &format!("{repeat} of {repeats}"))?);
        }
    }
    let summaries = runs.into_iter().map(|(of, config, trials)| RunSummary::new(of.name(), &config, trials));
    Ok(summaries.collect())
}

fn trial(subject: &dyn Subject, config: &RunConfig, label: &str) -> Result<Trial> {
    let trial = subject.trial(&TrialSite::new(config)?, config).with_context(|| subject.name())?;
    let (rate, p99) = (thousands(trial.messages_per_second), thousands(trial.latency_microseconds.p99));
    info!("{}, {label}: {rate} a second, p99 {p99} µs", subject.name());
    Ok(trial)
}

/// Searches for the highest rate within the latency `bound`, starting from the rate of a closed loop.
fn highest_rate(subject: &dyn Subject, config: &RunConfig, bound: Duration) -> Result<f64> {
    let guess = trial(subject, &config.at_rate(None), "closed loop")?.sent_per_second;
    search::highest(guess, |rate| {
        let trial = trial(subject, &config.at_rate(Some(rate)), &format!("trying {}", thousands(rate)))?;
        Ok(summary::kept_up(&trial) && trial.latency_microseconds.p99 <= bound.as_secs_f64() * 1e6)
    })
}
