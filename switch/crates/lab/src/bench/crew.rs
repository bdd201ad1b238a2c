//! Starts the generator threads of one trial, and keeps them in step: get ready, warm up, measure, drain.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use crossbeam_utils::CachePadded;
use matip_common::time::{Clock, Time};
use matip_server::runtime::cores;

use super::RunConfig;
use super::progress::Progress;
use super::site::TrialSite;

/// How often the supervising thread checks on the generator threads.
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Timetable {
    pub start: Time,
    pub measure: Time,
    pub end: Time,
}

/// The state that the generator threads share. Their results are returned by joining them, not through this.
pub struct Crew<'a> {
    pub plan: &'a RunConfig,
    pub clock: Clock,
    timetable: OnceLock<Timetable>,
    unready: AtomicUsize,
    undrained: AtomicUsize,
    delivered: Vec<CachePadded<AtomicU64>>,
    abandoned: AtomicBool,
    /// Only the first error is kept, since later ones are its consequences.
    failure: Mutex<Option<Error>>,
}

impl<'a> Crew<'a> {
    /// Runs `work` on a pinned thread for each of `members`, and takes a `sample` as measuring begins and ends.
    pub fn run<M: Send, T: Send, S>(
        plan: &'a RunConfig,
        site: &TrialSite,
        members: Vec<M>,
        work: impl Fn(&Crew<'a>, usize, M) -> Result<T> + Sync,
        sample: impl FnMut() -> Result<S>,
    ) -> Result<(Vec<T>, [S; 2])> {
        let crew = Crew {
            plan,
            clock: Clock::default(),
            timetable: OnceLock::new(),
            unready: members.len().into(),
            undrained: members.len().into(),
            delivered: members.iter().map(|_| CachePadded::default()).collect(),
            abandoned: false.into(),
            failure: Mutex::new(None),
        };
        let outcome = thread::scope(|scope| {
            let (crew, work) = (&crew, &work);
            let spawn = |(index, member)| {
                let work = move || {
                    cores::pin(plan.generator_cores[index]);
                    crew.note(work(crew, index, member))
                };
                let thread = thread::Builder::new().name(format!("generator-{index}"));
                crew.note(site.at_generator(|| thread.spawn_scoped(scope, work)))
            };
            let threads: Vec<_> = members.into_iter().enumerate().map(spawn).collect();
            let samples = crew.note(crew.watch(sample));
            let results: Option<Vec<T>> = threads.into_iter().map(|thread| thread?.join().ok()?).collect();
            results.zip(samples)
        });
        let failure = crew.failure.into_inner().ok().flatten();
        outcome.ok_or_else(|| failure.unwrap_or_else(|| anyhow!("a generator thread has panicked")))
    }

    fn note<T>(&self, outcome: Result<T, impl Into<Error>>) -> Option<T> {
        let fail = |error| {
            if let Ok(mut failure) = self.failure.lock() {
                failure.get_or_insert(error);
            }
            self.abandoned.store(true, Relaxed);
        };
        outcome.map_err(|error| fail(error.into())).ok()
    }

    fn watch<S>(&self, mut sample: impl FnMut() -> Result<S>) -> Result<[S; 2]> {
        let mut progress = Progress::default();
        let mut wait_for = |stage, moment: fn(&Timetable) -> Time| loop {
            self.check()?;
            let now = self.clock.now();
            let left = self.timetable().map_or(GLANCE / 10, |timetable| moment(&timetable) - now);
            if left.is_zero() {
                return anyhow::Ok(());
            }
            progress.show(stage, now, self.delivered.iter().map(|count| count.load(Relaxed)).sum());
            thread::sleep(left.min(GLANCE));
        };
        wait_for("opening sessions", |timetable| timetable.start)?;
        wait_for("warming up", |timetable| timetable.measure)?;
        let first = sample()?;
        wait_for("measuring", |timetable| timetable.end)?;
        Ok([first, sample()?])
    }

    /// Fails once another thread has failed, or the user has interrupted the run.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.abandoned.load(Relaxed) || self.plan.is_interrupted() {
            return Err(anyhow!("interrupted"));
        }
        Ok(())
    }

    /// The last thread to become ready fixes the times of the phases.
    pub fn report_ready(&self) {
        if self.unready.fetch_sub(1, Relaxed) == 1 {
            let start = self.clock.now();
            let measure = start + self.plan.warm_up;
            self.timetable.get_or_init(|| Timetable { start, measure, end: measure + self.plan.duration });
        }
    }

    pub fn timetable(&self) -> Option<Timetable> {
        self.timetable.get().copied()
    }

    #[inline]
    pub fn report_delivered(&self, thread: usize, total: u64) {
        self.delivered[thread].store(total, Relaxed);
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

/// A thread's clock, which also adds up the time of idle turns. CPU time cannot show that, since the thread spins.
pub struct Stopwatch<'a> {
    clock: &'a Clock,
    pub now: Time,
    pub idle: Duration,
}

impl Stopwatch<'_> {
    pub fn new(clock: &Clock) -> Stopwatch<'_> {
        Stopwatch { clock, now: clock.now(), idle: Duration::ZERO }
    }

    #[inline]
    pub fn end_turn(&mut self, worked: bool) {
        if !worked {
            // The switch's journal thread may be waiting for this core.
            thread::yield_now();
        }
        let began = std::mem::replace(&mut self.now, self.clock.now());
        if !worked {
            self.idle += self.now - began;
        }
    }
}
