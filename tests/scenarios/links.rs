//! What a link can be set up to do: parallel sessions, going back to its first address, and its own routing rules.

use crate::harness::*;

on_both_backends!(
    parallel_sessions_multiply_the_window_and_keep_each_origins_order,
    a_route_can_depend_on_the_incoming_link,
    a_forged_origin_reaches_nobody_in_any_form,
    the_first_address_takes_over_only_once_it_opens,
    going_back_replaces_the_session_on_the_later_address,
);

fn parallel_sessions_multiply_the_window_and_keep_each_origins_order(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("sessions = 3\nwindow = 2")]);
    let (sender, receivers) = (hub.plain(AA), [(); 3].map(|()| hub.batap(BA)));
    receivers.iter().for_each(Peer::expect_nothing);
    let nth = |origin: usize, number| numbered("BA", number).replace("JFKKKAA", &format!("JFKK{origin}AA"));
    (0..4).for_each(|number| (0..3).for_each(|origin| sender.send_data(&nth(origin, number))));
    hub.expect_count("queued", 12);

    // Three full windows are out before anything is acknowledged, each with the messages of one origin.
    let origins = receivers.each_ref().map(|receiver| {
        let first = receiver.payload();
        let origin =
            (0..3).find(|&origin| first == first_copy(&nth(origin, 0), 1)).expect("an origin's first");
        receiver.expect_data(&first_copy(&nth(origin, 1), 2));
        receiver.expect_nothing();
        origin
    });
    // An origin stays with its session while it has a message in flight, though another session is idle.
    for (receiver, origin) in receivers.iter().zip(origins) {
        for number in 2..4 {
            receiver.acknowledge(number - 1);
            receiver.expect_data(&first_copy(&nth(origin, number), number + 1));
        }
        receiver.send_data("IMA003004");
        receiver.expect_nothing();
    }
    hub.expect_count("delivered", 12);
}

fn a_route_can_depend_on_the_incoming_link(site: Site) {
    let exception = "[[route]]\nmatch = '?????BA'\nlink = 'DL'\nfrom = ['CX']".to_owned();
    let hub = site.start(&[exception, [AA, BA, CX, DL].map(|partner| partner.plain("")).concat()]);
    let [aa, ba, cx, dl] = [AA, BA, CX, DL].map(|partner| hub.plain(partner));
    cx.relay(&dl, &numbered("BA", 1));
    aa.relay(&ba, &numbered("BA", 2));
    hub.expect_count("queued", 2);
}

fn a_forged_origin_reaches_nobody_in_any_form(site: Site) {
    let copy = "[[copy]]\nlink = 'CX'".to_owned();
    let hub = site.start(&[AA.plain("origins = ['?????AA']"), BA.plain(""), CX.plain(""), copy]);
    let [sender, ba, cx] = [AA, BA, CX].map(|partner| hub.plain(partner));
    let forged = numbered("BA", 1).replace("JFKKKAA", "ATLKKDL");
    sender.send_data(&forged);
    sender.send_data(&format!("\r\n\x01QU LHRKKBA\r\n.\x1F{forged}"));
    sender.send_data("qu lhrkkba hkgkkcx\n.atlkkdl 251200\n.JFKKKAA 251200\n");
    sender.relay(&ba, &numbered("BA", 2));
    cx.expect_data(&numbered("BA", 2));
    hub.expect_count("intercepted", 3);
    hub.expect_log("forged_origin");
}

fn the_first_address_takes_over_only_once_it_opens(site: Site) {
    let (first, second) = (PeerPort(site.socket(17)), site.listening_port(18));
    let hub =
        site.start(&[AA.plain(""), dialled(&[&first, &second], "batap = true\nretry_first_after = '50ms'")]);
    let (sender, standby) = (hub.plain(AA), second.accept());
    standby.confirm(OPEN_BATAP);
    wait_until("the first address is tried again", || hub.count("dials_failed") >= 3);

    first.listen();
    let refusing = first.accept();
    refusing.expect(OPEN_BATAP);
    refusing.send(&refusal(0x46));
    let main = first.accept();
    main.expect(OPEN_BATAP);
    sender.send_data(&numbered("BA", 1));
    standby.expect_and_acknowledge(&numbered("BA", 1), 1);
    hub.expect_count("delivered", 1);
    assert_eq!(hub.count("sessions_ended"), 0);

    main.send(ACCEPT);
    standby.expect(CLOSE);
    sender.send_data(&numbered("BA", 2));
    main.expect_and_acknowledge(&numbered("BA", 2), 1);
}

fn going_back_replaces_the_session_on_the_later_address(site: Site) {
    let (first, second) = (site.listening_port(17), site.listening_port(18));
    let hub =
        site.start(&[dialled(&[&first, &second], "batap = false\nsessions = 2\nretry_first_after = '50ms'")]);
    let oldest = first.accept();
    oldest.confirm(OPEN_PLAIN);
    hub.expect_count("sessions_opened", 1);
    first.accept().expect(OPEN_PLAIN);
    let standby = second.accept();
    standby.confirm(OPEN_PLAIN);

    let newest = first.accept();
    newest.confirm(OPEN_PLAIN);
    standby.expect(CLOSE);
    hub.expect_count("sessions_opened", 3);
    oldest.expect_nothing();
}
