//! The network under the sessions: IPv6, several queues and workers, and a cable that loses frames.

use std::thread;

use matip_lab::bed::{BedOptions, Faults};

use crate::dialling::dialled;
use crate::harness::*;

on_both_backends!(ipv6_listens_and_dials);

/// Like `on_both_backends`, with both on a test bed that has these options.
macro_rules! on_the_bed {
    ($($scenario:ident: $options:expr,)*) => {$(
        mod $scenario {
            use super::*;

            fn run(backend: Backend) {
                if let Some(site) = Site::on_bed(backend, $options) {
                    $scenario(site);
                }
            }

            #[test]
            fn kernel() {
                run(Backend::Kernel);
            }

            #[test]
            fn xdp() {
                run(Backend::Xdp);
            }
        }
    )*};
}
pub(crate) use on_the_bed;

on_the_bed! {
    sender_and_receiver_may_be_on_different_workers: BedOptions { queues: 4, ..BedOptions::default() },
    dialled_connections_work_whichever_queue_answers: BedOptions { queues: 4, ..BedOptions::default() },
    nothing_is_lost_when_frames_are: faulty(Faults { loss: 0.02, seed: 1, ..Faults::default() }),
    nothing_is_reordered_when_frames_are: faulty(Faults { reorder: 0.05, seed: 2, ..Faults::default() }),
    nothing_stalls_with_five_percent_lost_and_reordered: faulty(Faults { loss: 0.05, reorder: 0.05, seed: 3, ..Faults::default() }),
}

pub fn faulty(faults: Faults) -> BedOptions {
    BedOptions { faults: Some(faults), ..BedOptions::default() }
}

/// Sends `count` messages each way at once, between AA's and BA's sessions without BATAP.
pub fn exchange(aa: &Peer, ba: &Peer, count: usize) {
    let nth = |to, number| padded(to, number, 100 + number * 37 % 3000);
    thread::scope(|scope| {
        for (sender, receiver, to) in [(aa, ba, "BA"), (ba, aa, "AA")] {
            scope.spawn(move || (0..count).for_each(|number| sender.send_data(&nth(to, number))));
            scope.spawn(move || (0..count).for_each(|number| receiver.expect_data(&nth(to, number))));
        }
    });
}

fn ipv6_listens_and_dials(site: Site) {
    let Some(site) = site.with_ipv6() else { return };
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), dialled(&[&port], "batap = false")]);
    assert!(hub.address.is_ipv6());
    let (aa, ba) = (hub.plain(AA), port.accept());
    ba.confirm(OPEN_PLAIN);
    exchange(&aa, &ba, 100);
    hub.expect_count("delivered", 200);
}

fn by_worker(hub: &Hub, counter: &str) -> [u64; 2] {
    let report = hub.report();
    [0, 1].map(|worker| report.workers[worker].counters[counter])
}

/// The network picks the worker, so this connects until it has picked the right one.
fn open_on_worker(hub: &Hub, partner: Partner, worker: usize) -> Peer {
    let attempt = |_| {
        let before = by_worker(hub, "sessions_opened")[worker];
        let peer = hub.plain(partner);
        (by_worker(hub, "sessions_opened")[worker] > before).then_some(peer)
    };
    (0..64).find_map(attempt).expect("one of 64 connections reaches the worker")
}

fn sender_and_receiver_may_be_on_different_workers(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    // AA's queue is at home on worker 0 and BA's on worker 1. The sessions are first there, then swapped.
    for (round, aa_worker, ba_worker) in [(1, 0, 1), (2, 1, 0)] {
        let (aa, ba) = (open_on_worker(&hub, AA, aa_worker), open_on_worker(&hub, BA, ba_worker));
        exchange(&aa, &ba, 1000);
        hub.expect_count("delivered", round * 2000);
        assert_eq!(by_worker(&hub, "delivered"), [round as u64 * 1000; 2]);
    }
}

fn dialled_connections_work_whichever_queue_answers(site: Site) {
    const SESSIONS: usize = 32;
    let Some(site) = site.with_two_workers() else { return };
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), dialled(&[&port], &format!("batap = true\nsessions = {SESSIONS}"))]);
    let (receiver, senders) = (hub.plain(AA), [(); SESSIONS].map(|()| port.accept()));
    for (number, sender) in senders.iter().enumerate() {
        sender.confirm(OPEN_BATAP);
        sender.send_data(&first_copy(&padded("AA", number, 5000), 1));
        sender.expect_data("IMA001");
        receiver.expect_data(&padded("AA", number, 5000));
    }
    assert_eq!(hub.count("dials_failed"), 0);
    for interface in hub.report().interfaces {
        assert!(interface.counters["frames_handed_over"] > 0, "some replies came to the other worker");
    }
}

fn exchange_over_a_bad_cable(site: &Site, count: usize) {
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), dialled(&[&port], "batap = false")]);
    let (aa, ba) = (hub.plain(AA), port.accept());
    ba.confirm(OPEN_PLAIN);
    exchange(&aa, &ba, count);
    hub.expect_count("delivered", 2 * count);
    assert_eq!([hub.count("marked"), hub.count("sessions_ended")], [0, 0]);
}

fn nothing_is_lost_when_frames_are(site: Site) {
    exchange_over_a_bad_cable(&site, 200);
    assert!(site.bed.unwrap().forwarder_counts().dropped > 0);
}

fn nothing_is_reordered_when_frames_are(site: Site) {
    exchange_over_a_bad_cable(&site, 200);
    assert!(site.bed.unwrap().forwarder_counts().reordered > 0);
}

fn nothing_stalls_with_five_percent_lost_and_reordered(site: Site) {
    exchange_over_a_bad_cable(&site, 100);
    let tally = site.bed.unwrap().forwarder_counts();
    assert!(tally.dropped > 0 && tally.reordered > 0);
}
