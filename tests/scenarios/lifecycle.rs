//! Peers that come and go, and a switch that idles and stops.

use std::fs;
use std::time::Duration;

use crate::batap::LONG_DELAY;
use crate::harness::*;

on_both_backends!(
    a_receiver_that_reconnects_gets_what_it_missed,
    a_receiver_that_crashes_gets_the_unacknowledged_again_marked,
    a_half_dead_session_hands_its_messages_to_the_new_one,
    a_sender_that_closes_and_reconnects_at_once_loses_nothing,
    sigterm_waits_for_what_is_in_flight,
    an_idle_switch_sleeps,
    sigterm_stops_a_sleeping_switch,
);

fn a_receiver_that_reconnects_gets_what_it_missed(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let sender = hub.plain(AA);
    for round in 1..=10 {
        sender.send_data(&numbered("BA", round));
        hub.expect_count("queued", round);
        // BA disconnects at once. Its TCP acknowledgement must still count, so the next round has no repeat.
        hub.plain(BA).expect_data(&numbered("BA", round));
        hub.expect_count("sessions_ended", round);
    }
    hub.expect_count("delivered", 10);
}

/// BA acknowledges only the second message of a window of three. `reconnect` then opens its next session.
fn resume_after(site: Site, reconnect: fn(&Hub, Peer) -> Peer) {
    let hub = site.start(&[AA.plain(""), BA.batap("window = 3")]);
    let (sender, receiver) = (hub.plain(AA), hub.batap(BA));
    sender.send_numbered("BA", 1..=5);
    (1..=3).for_each(|number| receiver.expect_data(&first_copy(&numbered("BA", number), number)));
    receiver.acknowledge(2);
    receiver.expect_data(&first_copy(&numbered("BA", 4), 4));

    let receiver = reconnect(&hub, receiver);
    for (serial, number) in [(1, 1), (2, 3), (3, 4)] {
        receiver.expect_data(&marked_copy(&numbered("BA", number), serial));
    }
    receiver.send_data("IMA001002003");
    receiver.expect_and_acknowledge(&numbered("BA", 5), 4);
    hub.expect_count("delivered", 5);
}

fn a_receiver_that_crashes_gets_the_unacknowledged_again_marked(site: Site) {
    resume_after(site, |hub, old| {
        old.crash();
        hub.batap(BA)
    });
}

fn a_half_dead_session_hands_its_messages_to_the_new_one(site: Site) {
    resume_after(site, |hub, old| {
        let new = hub.batap(BA);
        old.expect(CLOSE);
        new
    });
}

fn a_sender_that_closes_and_reconnects_at_once_loses_nothing(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let receiver = hub.plain(BA);
    let nth = |number| padded("BA", number, 1000);
    for round in 0..20 {
        let packets: Vec<_> =
            (round * 100..(round + 1) * 100).flat_map(|number| data(&nth(number))).collect();
        let close = if round % 2 == 0 { CLOSE } else { &[] };
        let sender = hub.connect(AA.host);
        // Behind a slow sync the earlier connections pile up undrained, and opens are refused for a while.
        wait_until("the open is confirmed", || {
            sender.send(OPEN_PLAIN);
            sender.packet() == ACCEPT
        });
        sender.send(&[&packets, close].concat());
    }
    (0..2000).for_each(|number| receiver.expect_data(&nth(number)));
    hub.expect_count("delivered", 2000);
}

fn sigterm_waits_for_what_is_in_flight(site: Site) {
    let hub =
        site.start(&[AA.batap(&format!("stop_resume = true\n{LONG_DELAY}")), BA.batap(""), CX.plain("")]);
    let (sender, receiver, idle) = (hub.batap(AA), hub.batap(BA), hub.plain(CX));
    sender.relay(&receiver, &first_copy(&numbered("BA", 1), 1));

    hub.switch().terminate().unwrap();
    idle.expect_close();
    sender.expect(STOP);
    sender.expect_data("IMA001");
    sender.expect(CLOSE);
    // The others are gone, and this session is still served.
    receiver.expect_nothing();
    receiver.acknowledge(1);
    receiver.expect_close();
    drop((sender, receiver, idle));

    let counters = hub.wait().counters;
    assert_eq!([counters["accepted"], counters["delivered"], counters["marked"]], [1, 1, 0]);
}

/// The CPU time and the context switches of all threads of a process.
fn activity(pid: u32) -> (Duration, u64) {
    let (mut ticks, mut switches) = (0, 0);
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let read = |name| fs::read_to_string(task.as_ref().unwrap().path().join(name)).unwrap();
        let (stat, status) = (read("stat"), read("status"));
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        ticks += user_and_system.map(|field| field.parse::<u64>().unwrap()).sum::<u64>();
        let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
        switches += counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum::<u64>();
    }
    (Duration::from_millis(ticks * 10), switches)
}

fn wait_until_asleep(pid: u32) {
    // Spinning would take most of the half second, and polling each millisecond would cause 500 context switches.
    wait_until("half a second passes in sleep", || {
        let before = activity(pid);
        std::thread::sleep(Duration::from_millis(500));
        let after = activity(pid);
        after.0 - before.0 <= Duration::from_millis(20) && after.1 - before.1 <= 50
    });
}

fn an_idle_switch_sleeps(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let (sender, receiver, pid) = (hub.plain(AA), hub.plain(BA), hub.switch().pid());
    let relay = |number| {
        sender.relay(&receiver, &numbered("BA", number));
    };
    relay(1);
    wait_until_asleep(pid);
    relay(2);
}

fn sigterm_stops_a_sleeping_switch(site: Site) {
    let hub = site.start(&[AA.plain("")]);
    wait_until_asleep(hub.switch().pid());
    hub.switch().terminate().unwrap();
    assert_eq!(hub.wait().counters["connections"], 0);
}
