//! Links that the switch connects and opens itself.

use std::time::Instant;

use crate::harness::*;

on_both_backends!(
    a_dialled_link_opens_with_its_hlds_and_carries_both_ways,
    a_link_without_via_dials_on_kernel_sockets,
    addresses_are_tried_in_order,
    dialling_backs_off,
    a_broken_dialled_link_comes_back_with_what_was_in_flight,
    a_closed_session_is_reopened_on_its_connection,
    a_crossing_open_from_a_higher_address_wins,
    a_crossing_open_from_a_lower_address_is_ignored,
    a_crossing_open_on_a_second_connection_is_refused,
);

fn a_dialled_link_opens_with_its_hlds_and_carries_both_ways(site: Site) {
    let port = site.listening_port(BA.host);
    let link = dialled(&[&port], "batap = true\nlocal_hld = 0x2222\npeer_hld = 0x3333");
    let hub = site.start(&[AA.plain(""), link]);
    let (aa, ba) = (hub.plain(AA), port.accept());
    assert_eq!(ba.stream.peer_addr().unwrap().ip(), hub.address.ip());
    ba.expect(b"\x01\xFE\x00\x0A\x04\x22\x22\x22\x33\x33");
    aa.send_data(&numbered("BA", 1));
    hub.expect_count("queued", 1);
    ba.expect_nothing();

    ba.send(ACCEPT);
    ba.expect_and_acknowledge(&numbered("BA", 1), 1);
    ba.hand_over(&numbered("AA", 2), 1);
    aa.expect_data(&numbered("AA", 2));
    hub.expect_count("delivered", 2);
}

fn a_link_without_via_dials_on_kernel_sockets(site: Site) {
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), BA.link(&format!("batap = false\ndial = ['{}']", port.address()))]);
    let (aa, ba) = (hub.plain(AA), port.accept());
    ba.confirm(OPEN_PLAIN);
    aa.relay(&ba, &numbered("BA", 1));
    ba.relay(&aa, &numbered("AA", 2));
}

fn addresses_are_tried_in_order(site: Site) {
    let (dead, refusing, willing) =
        (PeerPort(site.socket(17)), site.listening_port(18), site.listening_port(19));
    let hub = site.start(&[dialled(&[&dead, &refusing, &willing], "batap = false")]);
    let second = refusing.accept();
    assert_eq!(hub.count("dials_failed"), 1);
    second.expect(OPEN_PLAIN);
    second.send(&refusal(0x46));
    second.expect_hang_up();
    drop(second);

    let third = willing.accept();
    third.confirm(OPEN_PLAIN);
    hub.expect_count("sessions_opened", 1);
    assert_eq!(hub.count("dials_failed"), 2);
    hub.expect_log("an operator has disabled the link");

    dead.listen();
    drop(third);
    dead.accept().expect(OPEN_PLAIN);
}

fn dialling_backs_off(site: Site) {
    let (port, start) = (site.listening_port(BA.host), Instant::now());
    let _hub = site.start(&[dialled(&[&port], "batap = false")]);
    (0..5).for_each(|_| port.accept().expect(OPEN_PLAIN));
    // The four pauses double, less up to half for jitter. Only a lower bound is safe on a busy machine.
    assert!(start.elapsed() >= matip_common::limits::MIN_REDIAL_DELAY * (1 + 2 + 4 + 8) / 2);
}

fn a_broken_dialled_link_comes_back_with_what_was_in_flight(site: Site) {
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), dialled(&[&port], "batap = true")]);
    let (sender, receiver) = (hub.plain(AA), port.accept());
    receiver.confirm(OPEN_BATAP);
    sender.send_data(&numbered("BA", 1));
    receiver.expect_data(&first_copy(&numbered("BA", 1), 1));
    receiver.crash();

    let receiver = port.accept();
    sender.send_data(&numbered("BA", 2));
    receiver.confirm(OPEN_BATAP);
    receiver.expect_data(&marked_copy(&numbered("BA", 1), 1));
    receiver.expect_data(&first_copy(&numbered("BA", 2), 2));
}

fn a_closed_session_is_reopened_on_its_connection(site: Site) {
    let port = site.listening_port(BA.host);
    let (hub, peer) = (site.start(&[dialled(&[&port], "batap = false")]), port.accept());
    peer.confirm(OPEN_PLAIN);
    peer.send(CLOSE);
    peer.confirm(OPEN_PLAIN);
    hub.expect_count("sessions_opened", 2);
    assert_eq!(hub.count("connections"), 1);
}

/// Starts a switch that dials BA, and returns BA's end of the connection once the switch's open has arrived.
fn receive_open<'a>(site: &'a Site, keys: &str) -> (Hub<'a>, Peer) {
    let port = site.listening_port(BA.host);
    let (hub, peer) = (site.start(&[dialled(&[&port], keys)]), port.accept());
    peer.expect(OPEN_PLAIN);
    (hub, peer)
}

fn a_crossing_open_from_a_higher_address_wins(site: Site) {
    let (hub, peer) = receive_open(&site, "batap = false");
    peer.open(OPEN_PLAIN);
    hub.expect_count("sessions_opened", 1);
}

fn a_crossing_open_from_a_lower_address_is_ignored(site: Site) {
    let site = site.with_highest_address();
    let (hub, peer) = receive_open(&site, "batap = false");
    peer.send(OPEN_PLAIN);
    peer.expect_nothing();
    assert_eq!(hub.count("sessions_opened"), 0);
    peer.send(ACCEPT);
    hub.expect_count("sessions_opened", 1);
}

fn a_crossing_open_on_a_second_connection_is_refused(site: Site) {
    let site = site.with_highest_address();
    let (hub, dialled) = receive_open(&site, "batap = false\nallow = ['HOST17']");
    let dialling = hub.connect(BA.host);
    dialling.send(OPEN_PLAIN);
    dialling.expect(&refusal(0x45));
    dialled.send(ACCEPT);
    hub.expect_count("sessions_opened", 1);
}
