//! Starts the generator threads of one trial, and keeps them in step: get ready, tune the bed, warm up, measure, drain.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use crossbeam_utils::CachePadded;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use matip_common::time::{Clock, Time};
use matip_server::runtime::cores;

use super::RunConfig;
use super::site::TrialSite;

/// How often the supervising thread checks on the generator threads.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A turn without work that takes longer than this has given its CPU to another thread, so the rest is not idle time.
const IDLE_TURN: Duration = Duration::from_micros(5);

#[derive(Clone, Copy)]
pub struct Phases {
    pub measure: Time,
    pub end: Time,
}

/// The state that the generator threads share. Their results are returned by joining them, not through this.
pub struct ThreadGroup<'a> {
    pub config: &'a RunConfig,
    pub clock: Clock,
    /// When the last thread was ready.
    start: OnceLock<Time>,
    /// Set once the bed is tuned, which takes an unknown time.
    phases: OnceLock<Phases>,
    unready: AtomicUsize,
    undrained: AtomicUsize,
    delivered: Vec<CachePadded<AtomicU64>>,
    /// Only the first error is kept, since later ones are its consequences.
    failure: OnceLock<Error>,
}

impl<'a> ThreadGroup<'a> {
    /// Runs `work` on a pinned thread for each of `members`, and takes a `sample` as measuring begins and ends.
    pub fn run<M: Send, T: Send, S>(
        config: &'a RunConfig,
        site: &TrialSite,
        members: Vec<M>,
        work: impl Fn(GeneratorThread<'_>, M) -> Result<T> + Sync,
        sample: impl FnMut() -> Result<S>,
    ) -> Result<(Vec<T>, [S; 2])> {
        let group = ThreadGroup {
            config,
            clock: Clock::default(),
            start: OnceLock::new(),
            phases: OnceLock::new(),
            unready: members.len().into(),
            undrained: members.len().into(),
            delivered: members.iter().map(|_| CachePadded::default()).collect(),
            failure: OnceLock::new(),
        };
        let outcome = thread::scope(|scope| {
            let (group, work) = (&group, &work);
            let spawn = |(index, member)| {
                let work = move || {
                    cores::pin(config.generator_cores[index]);
                    let thread =
                        GeneratorThread { group, index, now: group.clock.now(), idle: Duration::ZERO };
                    group.record_failure(work(thread, member))
                };
                let thread = thread::Builder::new().name(format!("generator-{index}"));
                group.record_failure(site.at_generator(|| thread.spawn_scoped(scope, work)))
            };
            let threads: Vec<_> = members.into_iter().enumerate().map(spawn).collect();
            let samples = group.record_failure(group.supervise(site, sample));
            let results: Option<Vec<T>> = threads.into_iter().map(|thread| thread?.join().ok()?).collect();
            results.zip(samples)
        });
        let failure = group.failure.into_inner();
        outcome.ok_or_else(|| failure.unwrap_or_else(|| anyhow!("a generator thread has panicked")))
    }

    fn record_failure<T>(&self, outcome: Result<T, impl Into<Error>>) -> Option<T> {
        outcome.map_err(|error| self.failure.set(error.into())).ok()
    }

    fn supervise<S>(&self, site: &TrialSite, mut sample: impl FnMut() -> Result<S>) -> Result<[S; 2]> {
        // indicatif draws only on a terminal, and clears its line when it is dropped.
        let is_quiet = !tracing::enabled!(tracing::Level::INFO);
        let target =
            if is_quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr_with_hz(4) };
        let style = ProgressStyle::with_template("{msg}: {elapsed}, {per_sec:0}")?;
        let progress = ProgressBar::with_draw_target(None, target).with_style(style);
        let delivered = || self.delivered.iter().map(|count| count.load(Relaxed)).sum();
        let wait_for = |stage, moment: &dyn Fn() -> Option<Time>| loop {
            self.check()?;
            let now = self.clock.now();
            let left = moment().map_or(POLL_INTERVAL / 10, |moment| moment - now);
            if left.is_zero() {
                return anyhow::Ok(());
            }
            progress.set_message(stage);
            progress.set_position(delivered());
            thread::sleep(left.min(POLL_INTERVAL));
        };
        wait_for("opening sessions", &|| self.start.get().copied())?;
        site.tune(self.config, delivered)?;
        let measure = self.clock.now() + self.config.warm_up;
        let phases = self.phases.get_or_init(|| Phases { measure, end: measure + self.config.duration });
        wait_for("warming up", &|| Some(phases.measure))?;
        let first = sample()?;
        wait_for("measuring", &|| Some(phases.end))?;
        Ok([first, sample()?])
    }

    /// Fails once another thread has failed, or the user has interrupted the run.
    #[inline]
    fn check(&self) -> Result<()> {
        ensure!(self.failure.get().is_none() && !self.config.is_interrupted(), "interrupted");
        Ok(())
    }

    /// Takes turns until every thread is ready. Returns when that was.
    pub fn wait_for_start(&self, turn: impl FnMut() -> Result<()>) -> Result<Time> {
        if self.unready.fetch_sub(1, Relaxed) == 1 {
            self.start.get_or_init(|| self.clock.now());
        }
        turn_until_set(&self.start, turn)
    }

    /// Takes turns, in which traffic is to flow, until the warm-up begins.
    pub fn wait_for_phases(&self, turn: impl FnMut() -> Result<()>) -> Result<Phases> {
        turn_until_set(&self.phases, turn)
    }

    /// A thread that then sees [`Self::all_drained`] also sees everything that this thread has counted.
    pub fn report_drained(&self) {
        self.undrained.fetch_sub(1, Release);
    }

    /// Every thread must keep polling until all have drained, since its queues may receive another thread's frames.
    pub fn all_drained(&self) -> bool {
        self.undrained.load(Acquire) == 0
    }
}

fn turn_until_set<T: Copy>(value: &OnceLock<T>, mut turn: impl FnMut() -> Result<()>) -> Result<T> {
    loop {
        match value.get() {
            Some(value) => return Ok(*value),
            None => turn()?,
        }
    }
}

/// A generator thread's own view of its group and of the time.
pub struct GeneratorThread<'a> {
    pub group: &'a ThreadGroup<'a>,
    pub index: usize,
    /// When the current turn began.
    pub now: Time,
    /// The time of the turns that found no work. CPU time cannot show this, since the thread spins.
    pub idle: Duration,
}

impl GeneratorThread<'_> {
    /// Reports the copies `delivered` so far, and fails if the run is to end early.
    #[inline]
    pub fn end_turn(&mut self, worked: bool, delivered: u64) -> Result<()> {
        self.group.delivered[self.index].store(delivered, Relaxed);
        if !worked {
            // The switch's journal thread may be waiting for this core.
            thread::yield_now();
        }
        let began = std::mem::replace(&mut self.now, self.group.clock.now());
        if !worked {
            self.idle += (self.now - began).min(IDLE_TURN);
        }
        self.group.check()
    }
}
