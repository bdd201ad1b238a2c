//! A client and a server on a faulty network, in virtual time. One of them may be smoltcp, so that a mistake which our
//! sender and our receiver share cannot hide. A seed decides everything. `cargo xtask simulate --tcp` runs more
//! seeds.

#[macro_use]
mod check;

mod application;
mod campaign;
mod connection;
mod middlebox;
mod observer;
mod ours;
mod path;
mod scenario;
mod smol;
mod stack;
mod throughput;
mod watchdog;
mod world;

use self::campaign::Campaign;
use self::check::Occurrence;

/// Enough seeds for every [`Occurrence`] to come about.
const SEEDS: u64 = 1000;
/// Things that exist once for each host are in arrays with these indexes.
const CLIENT: usize = 0;
const SERVER: usize = 1;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} is {value:?}, which is not a number")))
}

#[test]
fn every_promise_holds() {
    let (first, seeds) = (setting("SIMULATE_FIRST").unwrap_or(0), setting("SIMULATE_SEEDS").unwrap_or(SEEDS));
    let campaign = Campaign::run(first..first + seeds, setting("SIMULATE_TRACE") == Some(1));
    campaign.print();
    assert!(campaign.failures.is_empty(), "a check has failed");
    if seeds >= SEEDS {
        let missing = Occurrence::EXPECTED.iter().filter(|&&it| campaign.count(it) == 0);
        assert_eq!(Vec::from_iter(missing), [&Occurrence::Completed; 0], "some things never happened");
        let unfinished: u64 = Occurrence::UNFINISHED.iter().map(|&it| campaign.count(it)).sum();
        assert!(unfinished * 4 < campaign.count(Occurrence::Completed), "too few connections were completed");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let runs = || (0..8).map(|seed| campaign::run(seed, false).ok()).collect::<Vec<_>>();
    let (first, second) = (runs(), std::thread::spawn(runs).join().unwrap());
    assert_eq!(first, second);
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
