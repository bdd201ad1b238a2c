//! Service messages: what they say, when none is sent, and that they survive a crash.

use crate::harness::*;

on_both_backends!(
    a_sender_is_told_what_was_intercepted_and_why,
    a_sender_is_told_of_a_later_intercept,
    a_sender_is_told_of_an_expiry,
    a_message_with_no_addressee_of_ours_is_intercepted,
    no_service_message_is_sent_that_could_loop_or_reach_a_forged_origin,
    a_flood_of_intercepts_gets_a_bounded_answer,
    a_service_message_survives_a_crash,
);

const SERVICE_ON: &str = "service_messages = true";

fn own_address() -> String {
    "address = 'HDQSWXX'".to_owned()
}

/// Checks a service message for JFKKKAA, and returns the lines after the message's ID.
#[track_caller]
fn reasons(payload: &str) -> &str {
    let rest = payload.strip_prefix("\r\n\x01QK JFKKKAA\r\n.HDQSWXX ").expect(payload);
    assert!(rest[..6].bytes().all(|byte| byte.is_ascii_digit()), "{payload}");
    let rest = rest[6..].strip_prefix("\r\n\x02SVC\r\nYOUR MESSAGE 251200 IS HELD AS M").expect(payload);
    rest[14..].split_once("\r\n\x03").expect(payload).0
}

fn a_sender_is_told_what_was_intercepted_and_why(site: Site) {
    let hub = site.start(&[own_address(), AA.plain(SERVICE_ON), BA.plain("")]);
    let [aa, ba] = [AA, BA].map(|partner| hub.plain(partner));
    aa.send_data(&message("QU FRAKKLH BOSKKAA LHRKKBA MUCKKLH SECRET", "1SECRET/MR"));
    let told = aa.payload();
    let expected = "AN ADDRESS IS MALFORMED\r\nNO ROUTE MATCHES\r\nFOR FRAKKLH MUCKKLH\r\n\
                    IT WOULD GO BACK TO THE LINK IT CAME FROM\r\nFOR BOSKKAA";
    assert_eq!(reasons(&told), expected);
    hub.expect_log(&told[told.find("AS M").unwrap() + 3..][..13]);
    ba.payload();

    // A link that has not asked is told nothing.
    ba.send_data(&numbered("LH", 1));
    hub.expect_count("intercepted", 4);
    ba.expect_nothing();
    assert_eq!(hub.count("service_messages"), 1);
}

fn a_sender_is_told_of_a_later_intercept(site: Site) {
    let hub = site.start(&[own_address(), AA.plain(SERVICE_ON), BA.batap("max_attempts = 1")]);
    let (sender, receiver) = (hub.plain(AA), hub.batap(BA));
    // The first message is delivered, so that the second finds the link idle.
    sender.send_data(&numbered("BA", 1));
    receiver.payload();
    receiver.acknowledge(1);
    hub.expect_count("delivered", 1);
    sender.send_data(&numbered("BA", 2));
    receiver.payload();
    receiver.crash();
    let _receiver = hub.batap(BA);
    assert_eq!(reasons(&sender.payload()), "THE LINK NEVER ACKNOWLEDGED IT\r\nFOR LHRKKBA");
}

fn a_sender_is_told_of_an_expiry(site: Site) {
    let hub = site.start(&[own_address(), AA.plain(SERVICE_ON), BA.plain("expire_after = '50ms'")]);
    let sender = hub.plain(AA);
    sender.send_data(&numbered("BA", 1));
    let told = sender.payload();
    assert!(told.contains("YOUR MESSAGE 251200 HAS EXPIRED AS M"), "{told}");
    assert_eq!(
        reasons(&told.replace("HAS EXPIRED", "IS HELD")),
        "IT WAS NOT DELIVERED IN TIME\r\nFOR LHRKKBA"
    );
}

fn a_message_with_no_addressee_of_ours_is_intercepted(site: Site) {
    let links = [own_address(), AA.plain(&format!("{SERVICE_ON}\naddressees = ['CDG*']")), BA.plain("")];
    let hub = site.start(&links);
    let sender = hub.plain(AA);
    sender.send_data(&numbered("BA", 1));
    assert_eq!(reasons(&sender.payload()), "NONE OF THE ADDRESSEES IS SERVED BY THIS SWITCH\r\nFOR LHRKKBA");
    hub.kill();

    let hub = site.start(&links);
    assert!(hub.matip(&["intercept", "list", "--reason", "none_ours"]).contains("LHRKKBA"));
    hub.matip(&["intercept", "retry", "--all"]);
    hub.plain(BA).expect_data(&numbered("BA", 1));
}

fn no_service_message_is_sent_that_could_loop_or_reach_a_forged_origin(site: Site) {
    let hub = site.start(&[
        own_address(),
        AA.plain(&format!("{SERVICE_ON}\norigins = ['?????AA', '?????XX']")),
        BA.plain(""),
    ]);
    let [sender, victim] = [AA, BA].map(|partner| hub.plain(partner));
    sender.send_data(&numbered("LH", 1));
    let ours = sender.payload();
    let barred = [
        ours,
        message("QU FRAKKLH", "PDM\r\nsvc\r\nANOTHER SWITCH SAYS NO"),
        message("QU HDQSWXX", "UNABLE TO DELIVER YOUR MESSAGE"),
        numbered("LH", 2).replace("JFKKKAA", "HDQSWXX"),
        numbered("LH", 3).replace("JFKKKAA", "LHRKKBA"),
        numbered("LH", 4).replace("JFKKKAA", "JFK"),
        "\r\n\x01QU FRAKKLH\r\n\x02NO ORIGIN\r\n\x03".to_owned(),
    ];
    barred.iter().for_each(|message| sender.send_data(message));
    hub.expect_count("intercepted", 1 + barred.len());
    assert_eq!(["service_messages", "service_messages_barred"].map(|name| hub.count(name)), [1, 7]);
    sender.expect_nothing();
    victim.expect_nothing();
}

fn a_flood_of_intercepts_gets_a_bounded_answer(site: Site) {
    let hub = site.start(&[own_address(), AA.plain(SERVICE_ON)]);
    let (sender, start) = (hub.plain(AA), std::time::Instant::now());
    sender.send(&data(&numbered("LH", 1)).repeat(1000));
    hub.expect_count("intercepted", 1000);
    let told = hub.count("service_messages");
    assert!((100..=101 + start.elapsed().as_millis() as u64 / 100).contains(&told), "{told}");
    assert_eq!(hub.count("service_messages_dropped"), 1000 - told);
    (0..told).for_each(|_| assert_eq!(reasons(&sender.payload()), "NO ROUTE MATCHES\r\nFOR LHRKKLH"));
    sender.expect_nothing();
}

fn a_service_message_survives_a_crash(site: Site) {
    let links = [own_address(), AA.batap(SERVICE_ON)];
    let hub = site.start(&links);
    let sender = hub.batap(AA);
    sender.send(&[STOP, &data(&first_copy(&numbered("LH", 1), 1))].concat());
    sender.expect_acknowledgements([1]);
    hub.kill();
    sender.crash();

    let hub = site.start(&links);
    let sender = hub.batap(AA);
    assert_eq!(reasons(&sender.payload()), "NO ROUTE MATCHES\r\nFOR LHRKKLH");
    sender.acknowledge(1);
}
