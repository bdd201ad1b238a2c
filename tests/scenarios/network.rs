//! The network under the sessions: IPv6, several queues and workers, and a cable that loses frames.

use matip_lab::bed::{BedOptions, Faults};

use crate::harness::*;

on_both_backends!(ipv6_listens_and_dials);

on_the_bed! {
    sender_and_receiver_may_be_on_different_workers: BedOptions { queues: 4, ..BedOptions::default() },
    busy_links_move_to_the_workers_of_their_sessions: BedOptions { queues: 4, ..BedOptions::default() },
    dialled_connections_work_whichever_queue_answers: BedOptions { queues: 4, ..BedOptions::default() },
    lost_frames_lose_no_message: faulty(Faults { loss: 0.02, seed: 1, ..Faults::default() }),
    reordered_frames_reorder_no_message: faulty(Faults { reorder: 0.05, seed: 2, ..Faults::default() }),
    nothing_stalls_with_five_percent_lost_and_reordered: faulty(Faults { loss: 0.05, reorder: 0.05, seed: 3, ..Faults::default() }),
}

pub fn faulty(faults: Faults) -> BedOptions {
    BedOptions { faults: Some(faults), ..BedOptions::default() }
}

fn ipv6_listens_and_dials(site: Site) {
    let Some(site) = site.with_ipv6() else { return };
    let (hub, aa, ba) = site.start_dialled_pair("");
    assert!(hub.address.is_ipv6());
    exchange(&aa, &ba, 100);
    hub.expect_count("delivered", 200);
}

fn by_worker(hub: &Hub, counter: &str) -> [u64; 2] {
    let report = hub.report();
    [0, 1].map(|worker| report.workers[worker].counters[counter])
}

/// The network picks the worker, so this connects until it has picked the right one.
pub fn open_on_worker(hub: &Hub, partner: Partner, worker: usize) -> Peer {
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
    // Worker 0 owns AA's queue and worker 1 owns BA's. Each session is first on its link's owner, then on the other
    // worker.
    for (round, aa_worker, ba_worker) in [(1, 0, 1), (2, 1, 0)] {
        let (aa, ba) = (open_on_worker(&hub, AA, aa_worker), open_on_worker(&hub, BA, ba_worker));
        exchange(&aa, &ba, 1000);
        hub.expect_count("delivered", round * 2000);
        assert_eq!(by_worker(&hub, "delivered"), [round as u64 * 1000; 2]);
    }
}

fn busy_links_move_to_the_workers_of_their_sessions(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let (aa, ba) = (open_on_worker(&hub, AA, 1), open_on_worker(&hub, BA, 0));
    let ended = hub.count("sessions_opened") - 2;
    (0..8).for_each(|_| exchange(&aa, &ba, 1000));
    hub.expect_log("moved links to the workers of their sessions");
    hub.expect_count("delivered", 16_000);

    // A delivery counts at its link's owner, which for BA was worker 1.
    let before = by_worker(&hub, "delivered");
    aa.send_numbered("BA", 0..100);
    ba.expect_numbered("BA", 0..100);
    hub.expect_count("delivered", 16_100);
    assert_eq!(by_worker(&hub, "delivered"), [before[0] + 100, before[1]]);
    assert_eq!([hub.count("marked"), hub.count("sessions_ended")], [0, ended]);
}

fn dialled_connections_work_whichever_queue_answers(site: Site) {
    const SESSIONS: usize = 32;
    let Some(site) = site.with_two_workers() else { return };
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), dialled(&[&port], &format!("batap = true\nsessions = {SESSIONS}"))]);
    let (receiver, senders) = (hub.plain(AA), [(); SESSIONS].map(|()| port.accept()));
    for (number, sender) in senders.iter().enumerate() {
        sender.confirm(OPEN_BATAP);
        sender.hand_over(&padded("AA", number, 5000), 1);
        receiver.expect_data(&padded("AA", number, 5000));
    }
    assert_eq!(hub.count("dials_failed"), 0);
    for interface in hub.report().interfaces {
        assert!(interface.counters["frames_handed_over"] > 0, "some replies came to the other worker");
    }
}

fn exchange_over_a_bad_cable(site: &Site, count: usize) {
    let (hub, aa, ba) = site.start_dialled_pair("");
    exchange(&aa, &ba, count);
    hub.expect_count("delivered", 2 * count);
    assert_eq!([hub.count("marked"), hub.count("sessions_ended")], [0, 0]);
}

fn lost_frames_lose_no_message(site: Site) {
    exchange_over_a_bad_cable(&site, 200);
    assert!(site.bed.unwrap().forwarder_counts().dropped > 0);
}

fn reordered_frames_reorder_no_message(site: Site) {
    exchange_over_a_bad_cable(&site, 200);
    assert!(site.bed.unwrap().forwarder_counts().reordered > 0);
}

fn nothing_stalls_with_five_percent_lost_and_reordered(site: Site) {
    exchange_over_a_bad_cable(&site, 100);
    let tally = site.bed.unwrap().forwarder_counts();
    assert!(tally.dropped > 0 && tally.reordered > 0);
}
