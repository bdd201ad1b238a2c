//! BATAP in both directions: who is responsible for a message, and when a copy is marked.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use crate::harness::*;

on_both_backends!(
    each_side_has_its_own_serials,
    acknowledgements_wait_for_the_delay,
    a_full_window_is_acknowledged_at_once_in_one_packet,
    the_window_holds_and_no_acknowledgement_is_implied,
    an_unanswered_message_is_repeated_with_p,
    used_up_tries_end_the_session_and_keep_the_message,
    max_attempts_sends_a_message_to_the_intercept,
    serials_wrap_and_000_is_accepted,
    a_window_of_999_reuses_only_answered_serials,
    a_possible_duplicate_stays_marked,
    pending_acknowledgements_end_with_their_session,
    an_old_sessions_acknowledgement_confirms_no_new_message,
    a_sender_that_has_shut_its_side_is_still_acknowledged,
    a_payload_without_a_trailer_is_intercepted,
);

/// With these keys, acknowledgements are sent only when the window is full, or the session ends.
pub const LONG_DELAY: &str = "ack_delay = '10m'\nack_timeout = '1h'";

fn each_side_has_its_own_serials(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.batap("")]);
    let (sender, receiver) = (hub.batap(AA), hub.batap(BA));
    sender.send(b"\x01\x00\x00\x2F\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02IMA\r\n\x03 042");
    sender.expect(b"\x01\x00\x00\x0AIMA042");
    receiver.expect(b"\x01\x00\x00\x2F\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02IMA\r\n\x03 001");
    receiver.expect_nothing();
    assert_eq!(hub.count("delivered"), 0, "TCP's acknowledgement is not enough");
    receiver.send(b"\x01\x00\x00\x0AIMA001");
    hub.expect_count("delivered", 1);
}

fn acknowledgements_wait_for_the_delay(site: Site) {
    let hub = site.start(&[AA.batap("ack_delay = '250ms'"), BA.batap("")]);
    let (sender, start) = (hub.batap(AA), Instant::now());
    sender.hand_over(&numbered("BA", 1), 1);
    assert!(start.elapsed() >= Duration::from_millis(200));
}

fn a_full_window_is_acknowledged_at_once_in_one_packet(site: Site) {
    let hub = site.start(&[AA.batap(&format!("window = 3\n{LONG_DELAY}")), BA.batap("")]);
    let sender = hub.batap(AA);
    for serial in 1..=3 {
        sender.expect_nothing();
        sender.send_data(&first_copy(&numbered("BA", serial), serial));
        hub.expect_count("accepted", serial);
    }
    sender.expect_data("IMA001002003");
}

fn the_window_holds_and_no_acknowledgement_is_implied(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("")]);
    let (sender, receiver) = (hub.plain(AA), hub.batap(BA));
    sender.send_numbered("BA", 1..=12);
    hub.expect_count("queued", 12);
    // 500 was never sent, and the second 007 answers nothing.
    for (expected, answer) in [(1..8, "IMA007"), (8..9, "IMA500007"), (9..9, "IMA003001"), (9..11, "IMA002")]
    {
        expected.for_each(|number| receiver.expect_data(&first_copy(&numbered("BA", number), number)));
        receiver.expect_nothing();
        receiver.send_data(answer);
    }
    hub.expect_count("delivered", 4);
    hub.expect_count("stray_acknowledgements", 2);
}

fn an_unanswered_message_is_repeated_with_p(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("ack_timeout = '100ms'\ntries = 250")]);
    let (sender, receiver) = (hub.plain(AA), hub.batap(BA));
    let message = numbered("BA", 1);
    sender.send_data(&message);
    receiver.expect_data(&first_copy(&message, 1));
    receiver.expect_data(&marked_copy(&message, 1));
    receiver.acknowledge(1);
    hub.expect_count("delivered", 1);
    (1..hub.count("repeated")).for_each(|_| receiver.expect_data(&marked_copy(&message, 1)));
    receiver.expect_nothing();
}

/// Opens a session that answers nothing, and expects these payloads and then the close.
#[track_caller]
fn ignore_until_closed(hub: &Hub, payloads: &[&str]) {
    let receiver = hub.batap(BA);
    payloads.iter().for_each(|payload| receiver.expect_data(payload));
    receiver.expect_close();
}

fn used_up_tries_end_the_session_and_keep_the_message(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("ack_timeout = '50ms'")]);
    let message = numbered("BA", 1);
    hub.plain(AA).send_data(&message);
    let (first, marked) = (first_copy(&message, 1), marked_copy(&message, 1));
    ignore_until_closed(&hub, &[&first, &marked, &marked]);
    ignore_until_closed(&hub, &[&marked, &marked, &marked]);
    hub.expect_count("sessions_unanswered", 2);
    assert_eq!(hub.count("intercepted_later"), 0);
}

fn max_attempts_sends_a_message_to_the_intercept(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("ack_timeout = '50ms'\nmax_attempts = 4")]);
    let (sender, message) = (hub.plain(AA), numbered("BA", 1));
    sender.send_data(&message);
    let (first, marked) = (first_copy(&message, 1), marked_copy(&message, 1));
    ignore_until_closed(&hub, &[&first, &marked, &marked]);
    ignore_until_closed(&hub, &[&marked]);

    sender.send_data(&numbered("BA", 2));
    hub.batap(BA).expect_data(&first_copy(&numbered("BA", 2), 1));
    hub.expect_count("intercepted_later", 1);
    hub.expect_log("never acknowledged it");
}

fn serials_wrap_and_000_is_accepted(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.batap("")]);
    let (sender, receiver) = (hub.batap(AA), hub.batap(BA));
    for first in (1..=1050).step_by(7) {
        let window = first..first + 7;
        window
            .clone()
            .for_each(|number| sender.send_data(&first_copy(&numbered("BA", number), number % 1000)));
        sender.expect_acknowledgements(window.clone().map(|number| number % 1000));
        for (number, serial) in window.map(|number| (number, (number - 1) % 999 + 1)) {
            receiver.expect_and_acknowledge(&numbered("BA", number), serial);
        }
    }
    hub.expect_count("delivered", 1050);
}

fn a_window_of_999_reuses_only_answered_serials(site: Site) {
    let hub = site.start(&[AA.batap("window = 999"), BA.batap("window = 999")]);
    let (sender, receiver) = (hub.batap(AA), hub.batap(BA));
    let nth = |number, serial| first_copy(&numbered("BA", number), serial);
    (1..=999).for_each(|number| sender.send_data(&nth(number, number)));
    sender.expect_acknowledgements(1..=999);
    sender.send_data(&nth(1000, 1));
    sender.expect_data("IMA001");

    (1..=999).for_each(|number| receiver.expect_data(&nth(number, number)));
    receiver.expect_nothing();
    receiver.acknowledge(500);
    receiver.expect_data(&nth(1000, 500));
    receiver.send_data(&(1..=999).fold("IMA".to_owned(), |all, serial| format!("{all}{serial:03}")));
    hub.expect_count("delivered", 1000);
}

fn a_possible_duplicate_stays_marked(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.batap(""), CX.plain("")]);
    let (sender, with_batap, without) = (hub.batap(AA), hub.batap(BA), hub.plain(CX));
    // The same serial and the same bytes are no reason to discard a copy.
    sender.send_data(&first_copy(&numbered("BA", 1), 1));
    sender.send_data(&marked_copy(&numbered("BA", 1), 1));
    with_batap.expect_data(&first_copy(&numbered("BA", 1), 1));
    with_batap.expect_data(&marked_copy(&numbered("BA", 1), 2));

    for (serial, text) in [(2, "MVT"), (3, "PDM\r\nMVT")] {
        sender.send_data(&marked_copy(&message("QU HKGKKCX", text), serial));
        without.expect_data(&message("QU HKGKKCX", "PDM\r\nMVT"));
    }
    sender.expect_acknowledgements([1, 1, 2, 3]);
}

fn pending_acknowledgements_end_with_their_session(site: Site) {
    let hub = site.start(&[AA.batap(&format!("window = 2\n{LONG_DELAY}")), BA.batap("")]);
    let sender = hub.batap(AA);
    for reopen in [OPEN_BATAP.to_vec(), [CLOSE, OPEN_BATAP].concat()] {
        sender.send_data(&first_copy(&numbered("BA", 1), 1));
        sender.open(&reopen);
        (5..=6).for_each(|serial| sender.send_data(&first_copy(&numbered("BA", serial), serial)));
        sender.expect_data("IMA005006");
    }
    hub.expect_count("accepted", 6);
}

fn an_old_sessions_acknowledgement_confirms_no_new_message(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("")]);
    let (sender, receiver) = (hub.plain(AA), hub.batap(BA));
    sender.send_data(&numbered("BA", 1));
    receiver.expect_data(&first_copy(&numbered("BA", 1), 1));
    receiver.open(OPEN_BATAP);
    receiver.expect_data(&marked_copy(&numbered("BA", 1), 2));
    receiver.acknowledge(1);
    receiver.expect_nothing();
    assert_eq!(hub.count("delivered"), 0);
    receiver.acknowledge(2);
    hub.expect_count("delivered", 1);
}

fn a_sender_that_has_shut_its_side_is_still_acknowledged(site: Site) {
    let hub = site.start(&[AA.batap(LONG_DELAY), BA.batap("")]);
    let sender = hub.batap(AA);
    (1..=3).for_each(|serial| sender.send_data(&first_copy(&numbered("BA", serial), serial)));
    sender.stream.shutdown(Shutdown::Write).unwrap();
    sender.expect_acknowledgements(1..=3);
    sender.expect_hang_up();
}

fn a_payload_without_a_trailer_is_intercepted(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.plain("")]);
    let (sender, receiver) = (hub.batap(AA), hub.plain(BA));
    sender.send_data(&numbered("BA", 1));
    sender.hand_over(&numbered("BA", 2), 2);
    receiver.expect_data(&numbered("BA", 2));
    hub.expect_count("intercepted", 1);
}
