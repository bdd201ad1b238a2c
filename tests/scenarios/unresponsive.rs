//! Partners that open sessions and then fail: one that hangs, and one that a certain message brings down.

use crate::harness::*;

on_both_backends!(
    a_hung_address_is_left_for_the_next,
    an_address_that_hangs_up_unanswered_is_left_for_the_next,
    a_hung_link_goes_by_its_alternate_until_it_answers,
    what_a_hung_partner_has_failed_on_gets_its_own_attempts_on_the_alternate,
    a_partner_that_has_recovered_gets_what_its_alternate_fails_on,
    only_the_message_that_fails_its_receiver_is_intercepted,
);

const SHORT_TIMEOUT: &str = "batap = true\nack_timeout = '1200ms'\ntries = 1";

fn a_hung_address_is_left_for_the_next(site: Site) {
    let (first, second) = (site.listening_port(BA.host), site.listening_port(CX.host));
    let hub = site.start(&[AA.plain(""), dialled(&[&first, &second], SHORT_TIMEOUT)]);
    let hung = first.accept();
    hung.confirm(OPEN_BATAP);
    hub.plain(AA).send_data(&numbered("BA", 1));

    let healthy = second.accept();
    healthy.confirm(OPEN_BATAP);
    healthy.expect_data(&marked_copy(&numbered("BA", 1), 1));
    healthy.acknowledge(1);
    hub.expect_count("delivered", 1);
    assert_eq!((hub.state_of(BA).as_str(), hub.count("connections")), ("up", 3));
}

fn an_address_that_hangs_up_unanswered_is_left_for_the_next(site: Site) {
    let (first, second) = (site.listening_port(BA.host), site.listening_port(CX.host));
    let hub = site.start(&[AA.plain(""), dialled(&[&first, &second], "batap = true")]);
    let hung = first.accept();
    hung.confirm(OPEN_BATAP);
    hub.plain(AA).send_data(&numbered("BA", 1));
    hung.payload();
    // The session has to last long enough to count as stable.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    drop(hung);
    let next = second.accept();
    next.expect(OPEN_BATAP);
    assert_eq!(hub.count("dials_failed"), 0);
}

fn a_hung_link_goes_by_its_alternate_until_it_answers(site: Site) {
    let port = site.listening_port(BA.host);
    let keys = format!("{SHORT_TIMEOUT}\nalternate = 'CX'\nalternate_after = '0s'");
    let hub = site.start(&[AA.plain(""), dialled(&[&port], &keys), CX.plain("")]);
    let (sender, hung) = (hub.plain(AA), port.accept());
    hung.confirm(OPEN_BATAP);
    sender.send_data(&numbered("BA", 1));
    hung.expect_data(&first_copy(&numbered("BA", 1), 1));
    let hung = port.accept();
    hung.confirm(OPEN_BATAP);
    hung.expect_data(&marked_copy(&numbered("BA", 1), 1));
    hub.expect_log("the partner acknowledges nothing");
    assert_eq!(hub.state_of(BA), "down");

    // The link has a session whenever it can get one, and the alternate is used nevertheless.
    let alternate = hub.plain(CX);
    let recovered = port.accept();
    alternate.expect_data(&message("QU LHRKKBA", "PDM\r\nNUMBER 1"));
    hub.reload(&[AA.plain(""), dialled(&[&port], &keys.replace("1200ms", "1m")), CX.plain("")]);
    recovered.confirm(OPEN_BATAP);
    recovered.expect_nothing();
    sender.send_numbered("BA", 2..=4);
    recovered.expect_data(&first_copy(&numbered("BA", 2), 1));
    alternate.expect_numbered("BA", 3..=4);

    recovered.acknowledge(1);
    hub.expect_log("diversion ended");
    sender.send_numbered("BA", 5..=6);
    (5..=6).for_each(|number| recovered.expect_data(&first_copy(&numbered("BA", number), number - 3)));
    (2..=3).for_each(|serial| recovered.acknowledge(serial));
    alternate.expect_nothing();
}

fn what_a_hung_partner_has_failed_on_gets_its_own_attempts_on_the_alternate(site: Site) {
    let keys = "ack_timeout = '50ms'\nalternate = 'CX'\nalternate_after = '0s'";
    let hub = site.start(&[AA.plain(""), BA.batap(keys), CX.batap("max_attempts = 3")]);
    let (sender, _hung, alternate) = (hub.plain(AA), hub.batap(BA), hub.batap(CX));
    sender.send_data(&numbered("BA", 1));
    alternate.expect_data(&marked_copy(&numbered("BA", 1), 1));
    alternate.acknowledge(1);
}

fn a_partner_that_has_recovered_gets_what_its_alternate_fails_on(site: Site) {
    let keys = "ack_timeout = '50ms'\nalternate = 'CX'\nalternate_after = '0s'";
    let hub = site.start(&[AA.plain(""), BA.batap(keys), CX.batap("sessions = 2")]);
    let (sender, _hung, alternate) = (hub.plain(AA), hub.batap(BA), hub.batap(CX));
    sender.send_data(&numbered("BA", 1));
    alternate.payload();
    let (recovered, _other) = (hub.batap(BA), hub.batap(CX));
    alternate.crash();
    recovered.expect_data(&marked_copy(&numbered("BA", 1), 1));
}

fn only_the_message_that_fails_its_receiver_is_intercepted(site: Site) {
    for (most, sends) in [(1, 2), (3, 3)] {
        let hub = site.start(&[AA.plain(""), BA.batap(&format!("max_attempts = {most}"))]);
        let sender = hub.plain(AA);
        sender.send_numbered("BA", 1..=7);
        hub.expect_count("queued", 7);

        // The receiver reads all that has arrived. If that includes the third message, it crashes before it
        // acknowledges any.
        let (mut receiver, mut taken, mut failures) = (hub.batap(BA), Vec::new(), 0);
        while taken.len() < 6 {
            let mut arrived = vec![receiver.payload()];
            arrived.extend(receiver.payloads_so_far());
            if arrived.iter().any(|payload| payload.starts_with(&numbered("BA", 3))) {
                receiver.crash();
                (receiver, failures) = (hub.batap(BA), failures + 1);
                continue;
            }
            for payload in arrived {
                let (message, trailer) = payload.split_at(payload.len() - 4);
                receiver.acknowledge(trailer[1..].parse().unwrap());
                taken.push(message.to_owned());
            }
        }
        assert_eq!(taken, [1, 2, 4, 5, 6, 7].map(|number| numbered("BA", number)));
        hub.expect_count("delivered", 6);
        assert_eq!((hub.count("intercepted_later"), failures), (1, sends));
    }
}
