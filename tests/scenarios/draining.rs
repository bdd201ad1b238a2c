//! A sender without BATAP disconnects while it is pushed back. Everything that TCP acknowledged must be accepted, in
//! order.

use std::ops::Range;

use socket2::SockRef;

use crate::harness::*;

on_both_backends!(
    a_rate_limited_sender_that_reconnects_loses_nothing,
    a_connection_that_is_reset_is_read_to_its_end,
    a_new_session_is_delivered_to_while_the_old_one_drains,
    opens_are_refused_beyond_a_few_undrained_connections,
    a_hold_on_intake_outlasts_a_reconnect,
    a_dialled_link_dials_again_while_it_drains,
    a_replaced_sender_that_goes_on_is_closed_and_loses_nothing,
    an_open_that_waits_on_a_replaced_connection_does_not_take_the_session_slot_back,
    a_draining_connection_ends_at_bytes_that_are_not_matip,
    a_shutdown_accepts_what_waited_for_a_full_queue,
);

/// Sends these messages for BA, and closes once the switch's TCP has acknowledged them.
fn send_and_close(sender: Peer, numbers: Range<usize>) {
    sender.send_numbered("BA", numbers);
    sender.send(CLOSE);
    SockRef::from(&sender.stream).set_linger(Some(TIMEOUT)).unwrap();
}

#[track_caller]
fn expect_all(receiver: &Peer, numbers: Range<usize>) {
    receiver.expect_numbered("BA", numbers);
    receiver.expect_nothing();
}

fn a_rate_limited_sender_that_reconnects_loses_nothing(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&[AA.plain("rate_limit = 60\nrate_burst = 1"), BA.plain("")]);
    let receiver = hub.plain(BA);
    for first in [0, 100, 200] {
        send_and_close(hub.plain(AA), first..first + 100);
    }
    expect_all(&receiver, 0..300);
}

fn a_connection_that_is_reset_is_read_to_its_end(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("queue_limit = 10"), CX.plain("")]);
    let sender = hub.plain(AA);
    sender.send_numbered("BA", 0..11);
    hub.expect_count("pushed_back", 1);
    // These messages stay unread in the backend. The message for AA triggers the reset, as a keep-alive eventually
    // would.
    send_and_close(sender, 11..100);
    hub.plain(CX).send_data(&numbered("AA", 1));
    hub.expect_count("sessions_drained", 1);
    assert_eq!(hub.state_of(AA), "down");
    expect_all(&hub.plain(BA), 0..100);
    hub.plain(AA).expect_data(&message("QU LHRKKAA", "PDM\r\nNUMBER 1"));
}

fn a_new_session_is_delivered_to_while_the_old_one_drains(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("queue_limit = 2"), CX.plain("")]);
    send_and_close(hub.plain(AA), 0..5);
    let (aa, cx) = (hub.plain(AA), hub.plain(CX));
    aa.expect_nothing();
    // CX's queue has room for this message, but it must not overtake those of the old connection.
    aa.send_data(&numbered("CX", 5));
    cx.relay(&aa, &numbered("AA", 1));
    cx.expect_nothing();
    expect_all(&hub.plain(BA), 0..5);
    cx.expect_data(&numbered("CX", 5));
}

fn opens_are_refused_beyond_a_few_undrained_connections(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("queue_limit = 1")]);
    let (few, mut taken) = (matip_common::limits::UNDRAINED_CONNECTIONS + 1, 0);
    let refused = loop {
        let sender = hub.connect(AA.host);
        sender.send(OPEN_PLAIN);
        if sender.packet() == refusal(0x47) {
            break sender;
        }
        send_and_close(sender, 3 * taken..3 * taken + 3);
        taken += 1;
        // The last connection may still have its session slot.
        assert!(taken <= few + 1);
    };
    assert!(taken >= few);
    expect_all(&hub.plain(BA), 0..3 * taken);
    refused.open(OPEN_PLAIN);
}

fn a_hold_on_intake_outlasts_a_reconnect(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    hub.matip(&["link", "hold", "--intake", "AA"]);
    let receiver = hub.plain(BA);
    send_and_close(hub.plain(AA), 0..5);
    send_and_close(hub.plain(AA), 5..10);
    receiver.expect_nothing();
    assert_eq!(hub.count("accepted"), 0);
    hub.matip(&["link", "release", "AA"]);
    expect_all(&receiver, 0..10);
}

fn a_dialled_link_dials_again_while_it_drains(site: Site) {
    let port = site.listening_port(AA.host);
    let link = AA.link(&format!("batap = false\ndial = ['{}']\nvia = 'wan'", port.address()));
    let hub = site.start(&[link, BA.plain("queue_limit = 2"), CX.plain("")]);
    let first = port.accept();
    first.confirm(OPEN_PLAIN);
    send_and_close(first, 0..10);
    hub.plain(CX).send_data(&numbered("AA", 1));
    let second = port.accept();
    second.confirm(OPEN_PLAIN);
    second.payload();
    send_and_close(second, 10..20);
    expect_all(&hub.plain(BA), 0..20);
}

fn a_replaced_sender_that_goes_on_is_closed_and_loses_nothing(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let (old, new) = (hub.plain(AA), hub.connect(AA.host));
    new.send(OPEN_PLAIN);
    let sent = std::thread::scope(|scope| {
        let close = scope.spawn(|| old.expect(CLOSE));
        let mut numbers = 0..;
        while !close.is_finished() {
            old.send_data(&numbered("BA", numbers.next().unwrap()));
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        // This message stands for one that was in flight when the close arrived.
        old.send_data(&numbered("BA", numbers.start));
        numbers.start + 1
    });
    new.expect(ACCEPT);
    new.send_data(&numbered("BA", sent));
    expect_all(&hub.plain(BA), 0..sent + 1);
}

/// The old connection reads nothing, so its session takes a moment to end.
fn an_open_that_waits_on_a_replaced_connection_does_not_take_the_session_slot_back(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let (old, ba) = (hub.plain_with_small_buffer(AA), hub.plain(BA));
    ba.send_data(&padded("AA", 1, 60_000));
    old.stream.peek(&mut [0]).unwrap();
    old.send(&[&data(&numbered("BA", 1)), OPEN_PLAIN, &data(&numbered("BA", 2))].concat());
    ba.expect_data(&numbered("BA", 1));

    let new = hub.plain(AA);
    ba.expect_data(&numbered("BA", 2));
    ba.send_data(&numbered("AA", 2));
    assert!(new.payload().contains("PDM\r\nNUMBER 1"));
    assert!(new.payload().contains("NUMBER 2"));
}

fn a_draining_connection_ends_at_bytes_that_are_not_matip(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("queue_limit = 1")]);
    let old = hub.plain(AA);
    old.send_numbered("BA", 0..3);
    old.send(b"GET / HTTP/1.1");
    hub.expect_count("pushed_back", 1);
    send_and_close(hub.plain(AA), 3..5);
    expect_all(&hub.plain(BA), 0..5);
}

fn a_shutdown_accepts_what_waited_for_a_full_queue(site: Site) {
    let links = [AA.plain(""), BA.plain("queue_limit = 2")];
    let hub = site.start(&links);
    // These connections fall silent, and are never closed.
    let send = |first| {
        let sender = hub.plain(AA);
        sender.send_numbered("BA", first..first + 5);
        sender
    };
    let _silent = [0, 5, 10, 15, 20].map(send);
    send_and_close(hub.plain(AA), 25..30);
    hub.stop();
    expect_all(&site.start(&links).plain(BA), 0..30);
}
