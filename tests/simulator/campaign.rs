//! Runs many seeds on all cores, and sums up what happened.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use crate::context::{self, Check, OCCURRENCES, OccurrenceCounts, Violation};
use crate::planted_bug::PlantedBug;
use crate::script;
use crate::world::World;

/// Runs one seed. Returns what occurred, and the run's digest.
pub fn run(seed: u64, bug: Option<PlantedBug>, tracing: bool) -> Result<(OccurrenceCounts, u64), Violation> {
    context::begin(tracing);
    match catch_unwind(|| script::play(&mut World::new(seed, bug))) {
        Ok(()) => Ok(context::end()),
        Err(panic) => {
            let detail = format!("at {}: see the panic's message", context::clock());
            Err(panic.downcast().map_or(Violation { check: Check::Panic, detail }, |violation| *violation))
        }
    }
}

pub struct Campaign {
    pub passed: u64,
    pub counts: OccurrenceCounts,
    pub failures: BTreeMap<u64, Violation>,
}

impl Campaign {
    /// Begins no further seed once there are `enough` failures.
    pub fn run(seeds: Range<u64>, enough: usize, tracing: bool) -> Campaign {
        let shared = Mutex::new((seeds, Campaign { passed: 0, counts: [0; _], failures: BTreeMap::new() }));
        let next = || {
            let (seeds, campaign) = &mut *shared.lock().unwrap();
            seeds.next().filter(|_| campaign.failures.len() < enough)
        };
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(|| {
                    while let Some(seed) = next() {
                        let result = run(seed, None, tracing);
                        shared.lock().unwrap().1.add(seed, result);
                    }
                });
            }
        });
        shared.into_inner().unwrap().1
    }

    fn add(&mut self, seed: u64, result: Result<(OccurrenceCounts, u64), Violation>) {
        match result {
            Ok((counts, _)) => {
                self.passed += 1;
                self.counts.iter_mut().zip(counts).for_each(|(sum, times)| *sum += times);
            }
            Err(violation) => drop(self.failures.insert(seed, violation)),
        }
    }

    pub fn print(&self) {
        for (occurrence, times) in OCCURRENCES.iter().zip(self.counts) {
            println!("{times:>12} {occurrence:?}");
        }
        for (seed, Violation { check, detail }) in &self.failures {
            println!("seed {seed} fails the check {check:?} {detail}");
            println!("    replay it: cargo xtask simulate --seed {seed} --trace");
        }
        println!("{} seeds passed, {} failed", self.passed, self.failures.len());
    }

    pub fn never_happened(&self) -> Vec<String> {
        let never = OCCURRENCES.iter().zip(self.counts).filter(|(_, times)| *times == 0);
        never.map(|(occurrence, _)| format!("{occurrence:?}")).collect()
    }
}
