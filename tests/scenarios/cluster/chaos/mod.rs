//! Three nodes under load go through one fault after another. Every message must arrive, and every duplicate must be
//! marked.
//!
//! `MATIP_ROUNDS` sets the number of faults. `MATIP_SEED` repeats a run's faults, though not their timing.

mod partners;
mod rounds;

use std::time::Instant;

use self::rounds::{FAULTS, Rounds};
use super::lan::{Discovery, LONG_TIMEOUT, Lan};
use super::*;
use crate::journal::load::{self, Load};
use crate::journal::setting;

/// A link that is down throughout. Its backlog has to survive every carry-forward, truncation and snapshot.
const EK: Partner = Partner { code: "EK", host: 20 };
const BACKLOG: usize = 200;

macro_rules! variants {
    ($($name:ident: $backend:ident, $discovery:ident;)*) => {$(
        #[test]
        fn $name() {
            loses_nothing_and_marks_every_duplicate(Backend::$backend, Discovery::$discovery);
        }
    )*};
}

variants! {
    kernel_by_each_address: Kernel, EachAddress;
    kernel_by_the_floating_address: Kernel, Floating;
    xdp_by_each_address: Xdp, EachAddress;
    xdp_by_the_floating_address: Xdp, Floating;
}

fn loses_nothing_and_marks_every_duplicate(backend: Backend, discovery: Discovery) {
    let links = load::links().into_iter().chain([EK.batap("window = 500")]).collect();
    let Some(mut lan) = Lan::new(backend, discovery, links) else { return };
    lan.sites.iter_mut().for_each(|site| site.journal = "segment_size = '256KiB'\nretain_size = '2MiB'");
    let (seed, count) = (setting("MATIP_SEED", fastrand::u64(..)), setting("MATIP_ROUNDS", 4));
    println!("MATIP_SEED={seed}");
    leave_a_backlog(&lan);

    let (load, mut random) = (Load::default(), fastrand::Rng::with_seed(seed));
    let mut rounds = Rounds::new(&lan, &load, random.fork());
    partners::play(&lan, &load, || {
        let mut deck = Vec::new();
        for round in 1..=count {
            if deck.is_empty() {
                deck = FAULTS.to_vec();
                random.shuffle(&mut deck);
            }
            let (fault, start) = (deck.pop().unwrap(), Instant::now());
            print!("round {round}: {fault:?}");
            rounds.play(fault);
            println!(", {:.1?}", start.elapsed());
        }
        let totals = load.finish_sending();
        load.expect_all(totals, LONG_TIMEOUT);
        wait_within(LONG_TIMEOUT, "all is acknowledged", || {
            load.acknowledged() == totals.iter().sum::<usize>()
        });
    });
    expect_the_backlog(&lan);
    let events = rounds.end();
    println!(
        "{count} rounds, {} messages, {} marked copies, {events:?}",
        load.acknowledged(),
        load.marked_copies()
    );
}

/// Queues the backlog on the founder, while that is still a single switch.
fn leave_a_backlog(lan: &Lan) {
    let single = lan.sites[0].start(&lan.links);
    let sender = single.batap(AA);
    for number in 0..BACKLOG {
        sender.send_data(&first_copy(&padded("EK", number, 500), 1));
        sender.expect_acknowledgements([1]);
    }
}

/// Marks are accepted only on a second session, which is needed if an election on a busy machine ends the first.
fn expect_the_backlog(lan: &Lan) {
    let start = Instant::now();
    let sessions = partners::dial(lan, EK, OPEN_BATAP, || start.elapsed() > LONG_TIMEOUT);
    for (attempt, peer) in sessions.filter(partners::is_accepted).enumerate() {
        let packets = std::iter::from_fn(|| read_packet(&peer.stream).ok()).take(BACKLOG);
        let is_right = |(number, packet): (usize, &Vec<u8>)| {
            let (text, serial) = (padded("EK", number, 500), number + 1);
            *packet == data(&first_copy(&text, serial))
                || (attempt > 0 && *packet == data(&marked_copy(&text, serial)))
        };
        let packets = Vec::from_iter(packets);
        assert_eq!(packets.iter().enumerate().find(|&packet| !is_right(packet)), None);
        if packets.len() == BACKLOG {
            return;
        }
    }
    panic!("the backlog of the link that was down has not arrived");
}
