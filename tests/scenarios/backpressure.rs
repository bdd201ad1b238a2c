//! Slow, dead and full links: who is held up, who is not, and that nothing is lost on the way.

use std::io::{ErrorKind, Write};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::*;

on_both_backends!(
    a_receiver_that_stops_reading_holds_up_only_its_senders,
    a_full_queue_withholds_acknowledgements,
    a_full_queue_says_stop_and_resume_where_that_is_set_up,
    a_full_queue_can_intercept_instead,
    two_full_links_that_send_to_each_other_do_not_deadlock,
    a_sender_with_too_wide_a_window_keeps_its_order_and_so_do_its_repeats,
    nothing_overtakes_a_message_that_could_not_be_buffered,
    a_link_is_sent_to_at_its_send_rate,
    late_messages_expire,
    a_backlog_on_the_disk_expires_too,
);

/// Writes messages until the switch pushes back and TCP takes no more. Returns how many were begun, and the
/// unsent bytes of the last.
fn send_until_stuck(hub: &Hub, sender: &Peer, nth: impl Fn(usize) -> String) -> (usize, Vec<u8>) {
    let (mut begun, mut rest) = (0, Vec::new());
    sender.stream.set_nonblocking(true).unwrap();
    wait_until("the sender is stuck", || {
        let pushed_back = hub.count("pushed_back") > 0;
        loop {
            if rest.is_empty() {
                assert!(begun < 20_000, "the switch takes far more than its memory_limit");
                rest = data(&nth(begun));
                begun += 1;
            }
            match (&sender.stream).write(&rest) {
                Ok(length) => drop(rest.drain(..length)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return pushed_back,
                Err(error) => panic!("cannot send: {error}"),
            }
        }
    });
    sender.stream.set_nonblocking(false).unwrap();
    (begun, rest)
}

fn a_receiver_that_stops_reading_holds_up_only_its_senders(mut site: Site) {
    // With a journal the backlog goes to disk, and nobody is held up.
    site.durability = "memory";
    let links = [AA, BA, CX, DL].map(|partner| partner.plain("")).concat();
    let hub = site.start(&["memory_limit = '1 MiB'".to_owned(), links]);
    let [sender, receiver, cx, dl] = [AA, BA, CX, DL].map(|partner| hub.plain(partner));
    let nth = |number| padded("BA", number, 4000);
    let (count, rest) = send_until_stuck(&hub, &sender, nth);

    for number in 0..20 {
        cx.relay(&dl, &numbered("DL", number));
    }
    assert!(hub.count("accepted") < count as u64 + 20);

    thread::scope(|scope| {
        scope.spawn(|| sender.send(&rest));
        (0..count).for_each(|number| receiver.expect_data(&nth(number)));
    });
    hub.expect_count("delivered", count + 20);
}

fn a_full_queue_withholds_acknowledgements(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.plain("queue_limit = 3")]);
    let sender = hub.batap(AA);
    (1..=7).for_each(|serial| sender.send_data(&first_copy(&numbered("BA", serial), serial)));
    sender.expect_acknowledgements(1..=3);
    hub.expect_count("pushed_back", 1);
    sender.expect_nothing();

    let receiver = hub.plain(BA);
    receiver.expect_numbered("BA", 1..=7);
    sender.expect_acknowledgements(4..=7);
}

fn a_full_queue_says_stop_and_resume_where_that_is_set_up(site: Site) {
    let hub = site.start(&[AA.plain("stop_resume = true"), BA.plain("queue_limit = 2")]);
    let sender = hub.plain(AA);
    sender.send_numbered("BA", 1..=3);
    sender.expect(STOP);
    let receiver = hub.plain(BA);
    receiver.expect_numbered("BA", 1..=3);
    sender.expect(RESUME);
}

fn a_full_queue_can_intercept_instead(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.plain("queue_limit = 3\nwhen_full = 'intercept'")]);
    let sender = hub.batap(AA);
    (1..=5).for_each(|serial| sender.send_data(&first_copy(&numbered("BA", serial), serial)));
    sender.expect_acknowledgements(1..=5);
    hub.expect_count("intercepted", 2);
    hub.expect_log("queue is full");

    let receiver = hub.plain(BA);
    hub.expect_count("delivered", 3);
    sender.send_data(&first_copy(&numbered("BA", 6), 6));
    for number in [1, 2, 3, 6] {
        receiver.expect_data(&numbered("BA", number));
    }
}

fn two_full_links_that_send_to_each_other_do_not_deadlock(site: Site) {
    let hub = site.start(&[AA.batap("queue_limit = 2"), BA.batap("queue_limit = 2")]);
    let (aa, ba) = (hub.batap(AA), hub.batap(BA));
    for (sender, to) in [(&aa, "BA"), (&ba, "AA")] {
        (1..=7).for_each(|serial| sender.send_data(&first_copy(&numbered(to, serial), serial)));
    }
    hub.expect_count("pushed_back", 2);

    // The acknowledgements that make room are now behind messages that have no room.
    let drain = |peer: &Peer, own: &str| {
        let (mut received, mut answered) = (0, Vec::new());
        while received < 7 || answered.len() < 7 {
            let payload = peer.payload();
            if let Some(serials) = acknowledged(&payload) {
                answered.extend(serials);
            } else {
                received += 1;
                assert_eq!(payload, first_copy(&numbered(own, received), received));
                peer.acknowledge(received);
            }
        }
        assert_eq!(answered, [1, 2, 3, 4, 5, 6, 7]);
    };
    thread::scope(|scope| {
        scope.spawn(|| drain(&aa, "AA"));
        drain(&ba, "BA");
    });
    hub.expect_count("delivered", 14);
}

fn a_sender_with_too_wide_a_window_keeps_its_order_and_so_do_its_repeats(site: Site) {
    let hub = site.start(&[AA.batap(""), BA.plain("queue_limit = 1")]);
    let sender = hub.batap(AA);
    (1..=900).for_each(|serial| sender.send_data(&first_copy(&numbered("BA", serial), serial)));
    (2..=10).for_each(|serial| sender.send_data(&marked_copy(&numbered("BA", serial), serial)));
    sender.send_data(&first_copy(&numbered("BA", 901), 901));
    sender.expect_acknowledgements([1]);
    sender.expect_nothing();

    hub.reload(&[AA.batap(""), BA.plain("")]);
    sender.expect_acknowledgements((2..=900).chain(2..=10).chain([901]));
    let receiver = hub.plain(BA);
    receiver.expect_numbered("BA", 1..=900);
    (2..=10)
        .for_each(|number| receiver.expect_data(&message("QU LHRKKBA", &format!("PDM\r\nNUMBER {number}"))));
    receiver.expect_data(&numbered("BA", 901));
}

fn nothing_overtakes_a_message_that_could_not_be_buffered(site: Site) {
    let hub = site.start(&["memory_limit = '64KiB'".into(), AA.batap(""), BA.plain("queue_limit = 1")]);
    let sender = hub.batap(AA);
    // Half of `memory_limit` buffers the second and third messages. The fourth does not fit, though the fifth would.
    let nth = |number| padded("BA", number, if number < 5 { 15_000 } else { 100 });
    (1..=5).for_each(|serial| sender.send_data(&first_copy(&nth(serial), serial)));
    hub.expect_count("left_unacknowledged", 2);

    let receiver = hub.plain(BA);
    (1..=3).for_each(|number| receiver.expect_data(&nth(number)));
    sender.expect_acknowledgements(1..=3);
    sender.expect(CLOSE);
    receiver.expect_nothing();
    let sender = hub.batap(AA);
    (4..=5).for_each(|number| sender.send_data(&marked_copy(&nth(number), number)));
    (4..=5).for_each(|number| receiver.expect_data(&nth(number).replace("NUMBER", "PDM\r\nNUMBER")));
}

fn a_link_is_sent_to_at_its_send_rate(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("send_rate = 50")]);
    let (sender, receiver, start) = (hub.plain(AA), hub.plain(BA), Instant::now());
    sender.send_numbered("BA", 0..=25);
    receiver.expect_numbered("BA", 0..=25);
    // Only a lower bound is safe on a busy machine.
    assert!(start.elapsed() >= Duration::from_millis(490));
}

fn late_messages_expire(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("expire_after = '1s'"), CX.plain("")]);
    let sender = hub.plain(AA);
    sender.send_data(&numbered("CX", 1));
    sender.send_data(&numbered("BA", 2));
    hub.expect_count("expired", 1);
    hub.expect_log("expired undelivered");

    hub.plain(CX).expect_data(&numbered("CX", 1));
    let receiver = hub.plain(BA);
    sender.relay(&receiver, &numbered("BA", 3));
}

fn a_backlog_on_the_disk_expires_too(site: Site) {
    let hub = site.start(&["memory_limit = '64KiB'".into(), AA.plain(""), BA.plain("expire_after = '1s'")]);
    let sender = hub.plain(AA);
    (0..100).for_each(|number| {
        sender.send_data(&padded("BA", number, if number % 9 == 0 { 40_000 } else { 900 }))
    });
    hub.expect_count("expired", 100);
}
