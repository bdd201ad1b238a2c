//! A deterministic simulator: the real engine and journal on a virtual clock, network and disk, with faults
//! drawn from a seed. docs/development.md describes it, and `cargo xtask simulate` runs it at length.

#[macro_use]
mod diary;

mod campaign;
mod changes;
mod disk;
mod ledger;
mod line;
mod message;
mod network;
mod peer;
mod plant;
mod process;
mod scenario;
mod story;
mod world;

use campaign::Campaign;
use diary::Check;
use plant::Plant;

/// Enough for everything in the tally to happen.
const SEEDS: u64 = 600;
const FAILURES_SHOWN: usize = 20;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} is {value:?}, which is not a number")))
}

#[test]
fn every_promise_holds() {
    let (first, seeds) = (setting("SIMULATE_FIRST").unwrap_or(0), setting("SIMULATE_SEEDS").unwrap_or(SEEDS));
    let tracing = setting("SIMULATE_TRACE") == Some(1);
    let campaign = Campaign::run(first..first.saturating_add(seeds), FAILURES_SHOWN, tracing);
    campaign.print();
    assert!(campaign.failures.is_empty(), "a check has failed");
    if seeds >= SEEDS {
        assert_eq!(campaign.never_happened(), [""; 0], "some things never happened");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let runs = || (0..10).map(|seed| campaign::run(seed, None, false)).collect::<Vec<_>>();
    let (first, second) = (runs(), std::thread::spawn(runs).join().unwrap());
    assert_eq!(first, second);
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn planted_bugs_are_caught_by_the_right_check() {
    let plants = [
        (Plant::SkipSync, Check::Durable),
        (Plant::DropMark, Check::UnmarkedDuplicate),
        (Plant::LoseInFlight, Check::Vanished),
        (Plant::OldAcknowledgement, Check::StrayAcknowledgement),
        (Plant::IgnoreHorizon, Check::UnmarkedDuplicate),
        (Plant::MarkBacklog, Check::NeedlessMark),
    ];
    for (plant, check) in plants {
        let fails = |seed, plant| campaign::run(seed, plant, false).err().map(|violation| violation.check);
        let seed = (0..SEEDS).find(|&seed| fails(seed, Some(plant)) == Some(check));
        let seed = seed.unwrap_or_else(|| panic!("{check:?} never catches {plant:?}"));
        assert_eq!(fails(seed, None), None, "seed {seed} fails without {plant:?} too");
    }
}
