//! Runs many seeds on all cores, and sums up what happened.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use crate::diary::{self, Check, HAPPENINGS, Tally, Violation};
use crate::plant::Plant;
use crate::world::World;

/// What happened in a run, and its digest.
pub fn run(seed: u64, plant: Option<Plant>, tracing: bool) -> Result<(Tally, u64), Violation> {
    diary::begin(tracing);
    match catch_unwind(|| World::new(seed, plant).play()) {
        Ok(()) => Ok(diary::end()),
        Err(panic) => Err(panic.downcast().map_or_else(
            |_| Violation {
                check: Check::Panic,
                detail: format!("at {}: see the panic's message", diary::clock()),
            },
            |violation| *violation,
        )),
    }
}

pub struct Campaign {
    pub passed: u64,
    pub tally: Tally,
    pub failures: BTreeMap<u64, Violation>,
}

impl Campaign {
    /// Begins no further seed once there are `enough` failures.
    pub fn run(seeds: Range<u64>, enough: usize, tracing: bool) -> Campaign {
        let shared =
            Mutex::new((seeds, Campaign { passed: 0, tally: Tally::NONE, failures: BTreeMap::new() }));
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

    fn add(&mut self, seed: u64, result: Result<(Tally, u64), Violation>) {
        match result {
            Ok((tally, _)) => {
                self.passed += 1;
                self.tally.0.iter_mut().zip(tally.0).for_each(|(sum, times)| *sum += times);
            }
            Err(violation) => drop(self.failures.insert(seed, violation)),
        }
    }

    pub fn print(&self) {
        for (happening, times) in HAPPENINGS.iter().zip(self.tally.0) {
            println!("{times:>12} {happening:?}");
        }
        for (seed, Violation { check, detail }) in &self.failures {
            println!("seed {seed} fails the check {check:?} {detail}");
            println!("    replay it: cargo xtask simulate --seed {seed} --trace");
        }
        println!("{} seeds passed, {} failed", self.passed, self.failures.len());
    }

    pub fn never_happened(&self) -> Vec<String> {
        let never = HAPPENINGS.iter().zip(self.tally.0).filter(|(_, times)| *times == 0);
        never.map(|(happening, _)| format!("{happening:?}")).collect()
    }
}
