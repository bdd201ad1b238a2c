//! A deterministic simulator: the real workers, journal and reconfiguration on a virtual clock, network and disk, with
//! faults drawn from a seed. docs/development.md describes it, and `cargo xtask simulate` runs it at length.

#[macro_use]
mod context;

mod campaign;

mod disk;
mod message;
mod network;
mod oracle;
mod peer;
mod peer_connection;
mod planted_bug;
mod process;
mod scenario;
mod script;
mod world;

use campaign::Campaign;
use context::Check;
use planted_bug::PlantedBug;

/// Enough seeds for every `Occurrence` to come about.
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
    let bugs = [
        (PlantedBug::SkipSync, Check::Durable),
        (PlantedBug::DropMark, Check::UnmarkedDuplicate),
        (PlantedBug::LoseInFlight, Check::Vanished),
        (PlantedBug::OldAcknowledgement, Check::StrayAcknowledgement),
        (PlantedBug::IgnoreWatermark, Check::UnmarkedDuplicate),
        (PlantedBug::MarkBacklog, Check::NeedlessMark),
    ];
    for (bug, check) in bugs {
        let fails = |seed, bug| campaign::run(seed, bug, false).err().map(|violation| violation.check);
        let seed = (0..SEEDS).find(|&seed| fails(seed, Some(bug)) == Some(check));
        let seed = seed.unwrap_or_else(|| panic!("{check:?} never catches {bug:?}"));
        assert_eq!(fails(seed, None), None, "seed {seed} fails without {bug:?} too");
    }
}
