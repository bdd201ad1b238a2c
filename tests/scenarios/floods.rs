//! The caps on connections and opens, the rate of a link, and the log that an intrusion detector reads.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::*;

on_both_backends!(
    one_source_cannot_take_all_the_room,
    the_oldest_unopened_connection_makes_room,
    open_sessions_are_never_closed_to_make_room,
    the_open_has_a_deadline,
    the_opens_that_wait_for_a_session_slot_are_capped,
    a_rate_limit_slows_a_plain_sender_and_loses_nothing,
    acknowledgements_are_still_read_from_a_rate_limited_link,
    the_documented_pattern_finds_each_rejection,
);

/// A connection that the switch has accepted, and that has no session.
fn idle(hub: &Hub, partner: Partner) -> Peer {
    let peer = hub.connect(partner.host);
    peer.expect_nothing();
    peer
}

/// Connects and ignores the result, since the switch may reset the connection before `connect` returns.
fn try_connect(site: &Site, hub: &Hub, host: u8) -> Peer {
    let socket = site.socket(host);
    let _ = socket.connect_timeout(&hub.address.into(), TIMEOUT);
    Peer::new(socket)
}

fn one_source_cannot_take_all_the_room(site: Site) {
    let hub = site.start(&["max_unopened_per_source = 2".into(), AA.plain(""), BA.plain("")]);
    let (first, _second) = (idle(&hub, AA), idle(&hub, AA));
    try_connect(&site, &hub, AA.host).expect_hang_up();
    hub.expect_count("connections_too_many", 1);
    hub.expect_log("max_unopened_per_source");
    hub.plain(BA);

    first.open(OPEN_PLAIN);
    let third = idle(&hub, AA);
    third.open(OPEN_PLAIN);
    third.send(CLOSE);
    hub.expect_count("sessions_ended", 3);
    try_connect(&site, &hub, AA.host).expect_hang_up();
    hub.expect_count("connections_too_many", 2);
}

fn the_oldest_unopened_connection_makes_room(site: Site) {
    let hub = site.start(&["max_unopened = 2".into(), AA.plain(""), BA.plain(""), CX.plain("")]);
    let (session, oldest, newer) = (hub.plain(AA), idle(&hub, AA), idle(&hub, CX));
    let ba = hub.plain(BA);
    oldest.expect_hang_up();
    [session, newer, ba].iter().for_each(Peer::expect_nothing);
    hub.expect_count("connections_crowded_out", 1);
}

fn open_sessions_are_never_closed_to_make_room(site: Site) {
    let hub = site.start(&["max_connections = 2".into(), AA.plain(""), BA.plain(""), CX.plain("")]);
    let (aa, unopened, ba) = (hub.plain(AA), idle(&hub, CX), hub.plain(BA));
    unopened.expect_hang_up();
    try_connect(&site, &hub, CX.host).expect_hang_up();
    hub.expect_log("max_connections");
    aa.expect_nothing();
    ba.crash();
    hub.expect_count("sessions_ended", 1);
    hub.plain(CX);
}

fn the_open_has_a_deadline(site: Site) {
    let hub = site.start(&["open_timeout = '300ms'".into(), AA.plain("")]);
    let (start, slow) = (Instant::now(), hub.connect(AA.host));
    slow.send(&OPEN_PLAIN[..3]);
    slow.expect_hang_up();
    assert!(start.elapsed() >= Duration::from_millis(300));
    hub.expect_count("open_timeouts", 1);
}

fn the_opens_that_wait_for_a_session_slot_are_capped(site: Site) {
    matip_server::runtime::allow_many_files();
    let hub = site.start(&[AA.plain("")]);
    let crowd: Vec<_> = (0..2 * matip_common::limits::WAITING_OPENS).map(|_| idle(&hub, AA)).collect();
    crowd.iter().for_each(|peer| peer.send(OPEN_PLAIN));
    let answers: Vec<_> = crowd.iter().map(Peer::packet).collect();
    let refused = answers.iter().filter(|answer| **answer == refusal(0x47)).count();
    let accepted = answers.iter().filter(|answer| *answer == ACCEPT).count();
    assert!(
        refused > 0 && accepted > matip_common::limits::WAITING_OPENS && refused + accepted == crowd.len()
    );
    hub.expect_count("opens_refused", refused);
}

fn a_rate_limit_slows_a_plain_sender_and_loses_nothing(site: Site) {
    let hub = site.start(&[AA.plain("rate_limit = 100\nrate_burst = 10"), BA.plain("")]);
    let (aa, ba, start) = (hub.plain(AA), hub.plain(BA), Instant::now());
    aa.send(&(0..60).flat_map(|number| data(&numbered("BA", number))).collect::<Vec<_>>());
    ba.expect_numbered("BA", 0..60);
    assert!(start.elapsed() >= Duration::from_millis(490), "50 beyond the burst take half a second");
    assert!(hub.count("rate_limited") > 0);
}

/// The rate limit delays AA's messages for seconds. The switch must still read the acknowledgements that follow them.
fn acknowledgements_are_still_read_from_a_rate_limited_link(site: Site) {
    let hub = site.start(&[AA.batap("rate_limit = 1\nwindow = 50"), BA.plain("")]);
    let (aa, ba) = (hub.batap(AA), hub.plain(BA));
    (1..=50).for_each(|serial| aa.send_data(&first_copy(&numbered("CX", serial), serial)));
    ba.send_data(&numbered("AA", 1));
    while aa.payload() != first_copy(&numbered("AA", 1), 1) {}
    aa.acknowledge(1);
    hub.expect_count("delivered", 1);
    assert!(hub.count("intercepted") < 50);
    assert_eq!(hub.stop().counters["intercepted"], 50, "a shutdown accepts the buffered messages");
}

#[test]
fn the_kernel_backend_limits_how_fast_a_source_connects() {
    let site = Site::loopback();
    let hub = site.start(&["connections_per_second = 5".into(), AA.plain(""), BA.plain("")]);
    let start = Instant::now();
    let _crowd: Vec<_> = (0..100).map(|_| try_connect(&site, &hub, AA.host)).collect();
    hub.plain(BA);
    let (taken, refused) = (hub.count("connections") - 1, hub.count("connections_too_fast"));
    assert!(taken >= 5 && taken as f64 <= 5.0 + 5.0 * start.elapsed().as_secs_f64(), "{taken}");
    assert_eq!(taken + refused, 100);
}

/// The kind and the source of each line that the pattern in the manual matches.
fn rejections(site: &Site) -> Vec<String> {
    let manual = include_str!("../../docs/security.md");
    let pattern = manual.lines().find_map(|line| line.strip_prefix("failregex = ")).unwrap();
    let script = format!(r"s/{}/\1 \2/p", pattern.replace("<ADDR>", "([0-9a-f.:]+)"));
    let output =
        Command::new("sed").args(["-nE", &script]).arg(site.folder().join("matip.log")).output().unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

fn the_documented_pattern_finds_each_rejection(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(""), CX.plain("")]);
    let (aa, ba, cx) = (hub.connect(AA.host), hub.connect(BA.host), hub.plain(CX));
    aa.send(OPEN_BATAP);
    ba.send(b"GET / HTTP/1.1\r\n\r\n");
    cx.send(b"SSH-2.0-\r\n");
    let mut expected = vec![("not_matip", BA), ("not_matip", CX), ("refused", AA)];
    if site.backend == Backend::Kernel {
        try_connect(&site, &hub, DL.host);
        expected.insert(0, ("denied", DL));
    }
    wait_until("all are logged", || rejections(&site).len() >= expected.len());
    let mut found = rejections(&site);
    found.sort();
    let expected = expected.iter().map(|(kind, partner)| format!("{kind} {}", site.host(partner.host)));
    assert_eq!(found, expected.collect::<Vec<_>>());
}

#[test]
fn a_flood_of_one_kind_is_logged_in_part_and_hides_no_other() {
    let site = Site::loopback();
    let (start, hub) = (Instant::now(), site.start(&[AA.plain("")]));
    let aa = hub.connect(AA.host);
    aa.send(&OPEN_BATAP.repeat(2000));
    (0..2000).for_each(|_| aa.expect(&refusal(0x43)));
    try_connect(&site, &hub, DL.host);
    hub.expect_log("kind=denied");
    hub.expect_log("too many events to log");
    assert!(rejections(&site).len() as u64 <= 1 + 100 * (start.elapsed().as_secs() + 1));
    assert_eq!(hub.count("opens_refused"), 2000);
}
