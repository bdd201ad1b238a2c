//! Runs many seeds on all cores, and sums up what happened.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::thread;

use super::check::{Check, Occurrence, Violation};
use super::scenario::Scenario;
use super::world::{Outcome, World};

/// A campaign stops after so many failures.
const FAILURES_SHOWN: usize = 10;

/// A failure is returned as a line for the report.
pub fn run(seed: u64, tracing: bool) -> Result<Outcome, String> {
    let scenario = Scenario::new(seed);
    if tracing {
        println!("{scenario:#?}");
    }
    let mut world = World::new(&scenario, tracing);
    panic::catch_unwind(AssertUnwindSafe(|| world.run())).map_err(|payload| {
        let Violation { check, detail } = payload.downcast().map(|it| *it).unwrap_or_else(|other| {
            let text = other.downcast_ref::<String>().map(String::as_str).or(other.downcast_ref().copied());
            Violation { check: Check::Panic, detail: text.unwrap_or_default().into() }
        });
        let peer = if scenario.smoltcp.is_some() { "smoltcp" } else { "itself" };
        format!("seed {seed} fails the check {check:?} against {peer} at {:?}: {detail}", world.elapsed())
    })
}

#[derive(Default)]
pub struct Campaign {
    pub failures: BTreeMap<u64, String>,
    runs: u64,
    frames: u64,
    occurrences: BTreeMap<Occurrence, u64>,
}

impl Campaign {
    pub fn run(seeds: Range<u64>, tracing: bool) -> Campaign {
        let (seeds, campaign) = (Mutex::new(seeds), Mutex::new(Campaign::default()));
        let next = || seeds.lock().unwrap().next();
        let work = || {
            while let Some(seed) = next().filter(|_| campaign.lock().unwrap().failures.len() < FAILURES_SHOWN)
            {
                let result = run(seed, tracing);
                campaign.lock().unwrap().add(seed, result);
            }
        };
        let threads = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        campaign.into_inner().unwrap()
    }

    fn add(&mut self, seed: u64, result: Result<Outcome, String>) {
        self.runs += 1;
        match result {
            Ok(Outcome { frames, occurrences }) => {
                self.frames += frames;
                occurrences.into_iter().for_each(|it| *self.occurrences.entry(it).or_default() += 1);
            }
            Err(failure) => drop(self.failures.insert(seed, failure)),
        }
    }

    pub fn count(&self, occurrence: Occurrence) -> u64 {
        self.occurrences.get(&occurrence).copied().unwrap_or(0)
    }

    pub fn print(&self) {
        println!("{} seeds, {} frames, {:?}", self.runs, self.frames, self.occurrences);
        for (seed, failure) in &self.failures {
            println!("{failure}\n    cargo xtask simulate --tcp --seed {seed} --trace");
        }
    }
}
