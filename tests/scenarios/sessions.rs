//! Opening, refusing, replacing and closing MATIP sessions, and the control packets within them.

use std::io::Read;

use crate::harness::*;

on_both_backends!(
    a_message_is_relayed_byte_for_byte,
    each_bad_open_gets_its_refusal,
    an_open_belongs_to_its_hld_or_else_the_longest_prefix,
    a_source_that_no_link_allows_gets_no_reply,
    an_open_beyond_the_limit_replaces_the_oldest_session,
    one_connection_carries_session_after_session,
    an_open_on_an_open_session_replaces_its_settings,
    status_queries_are_always_answered,
    a_peer_that_answers_status_queries_stays,
    three_unanswered_status_queries_end_the_session,
    stop_and_resume_are_obeyed,
    unknown_commands_are_skipped_and_counted,
);

fn a_message_is_relayed_byte_for_byte(site: Site) {
    let (hub, sender, receiver) = site.start_pair();
    let packet = b"\x01\x00\x00\x2E\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02Z\xFCrich\r\n\x03";
    sender.send(packet);
    receiver.expect(packet);
    hub.expect_count("delivered", 1);
    sender.expect_nothing();
}

fn each_bad_open_gets_its_refusal(site: Site) {
    let hub = site.start(&[AA.batap("peer_hld = 0x1111\nlocal_hld = 0x2222")]);
    let opens: [(&[u8], u8); 11] = [
        (b"\x01\xFE\x00\x0A\x06\x22\x11\x11\x22\x22", 0x41), // EBCDIC
        (b"\x01\xFE\x00\x0A\x00\x22\x11\x11\x22\x22", 0x41), // Baudot
        (b"\x01\xFE\x00\x11\x14\x10\x00\xA2\x11\x11\x00\x00\x00\x00\x00\x00\x00", 0x41), // Type A
        (b"\x01\xFE\x00\x06\x04\x22", 0x42),                 // HLDs announced and missing
        (b"\x01\xFE\x00\x0A\x04\x20\x11\x11\x22\x22", 0x42), // HLDs unannounced
        (b"\x01\xFE\x00\x04", 0x42),                         // empty
        (b"\x01\xFE\x00\x0A\x04\x02\x11\x11\x22\x22", 0x43), // no BATAP
        (b"\x01\xFE\x00\x0A\x04\x72\x11\x11\x22\x22", 0x43), // an unknown protection
        (b"\x01\xFE\x00\x0A\x04\x22\x99\x99\x22\x22", 0x44), // an unknown sender
        (b"\x01\xFE\x00\x06\x04\x20", 0x44),                 // no sender
        (b"\x01\xFE\x00\x0A\x04\x22\x11\x11\x99\x99", 0x48), // a wrong recipient
    ];
    let peer = hub.connect(AA.host);
    for (open, code) in opens {
        peer.send(open);
        peer.expect(&refusal(code));
    }
    hub.expect_count("opens_refused", opens.len());
    // A valid open is accepted from a host, and then from a gateway.
    peer.open(b"\x01\xFE\x00\x0A\x04\x22\x11\x11\x22\x22");
    peer.open(b"\x01\xFE\x00\x0A\x04\x26\x11\x11\x22\x22");
}

fn an_open_belongs_to_its_hld_or_else_the_longest_prefix(site: Site) {
    let hub = site.start(&[
        AA.link("batap = false\nallow = ['HOST16/29']"),
        BA.link("batap = false\nallow = ['HOST16/31']"),
        CX.link("batap = false\nallow = ['HOST16/28']\npeer_hld = 0x3333"),
        DL.plain(""),
    ]);
    let sender = hub.plain(DL);
    let cases = [
        (17, open_with_hlds(0x3333, 0), CX),
        (17, open_with_hlds(0x4444, 0), BA),
        (17, OPEN_PLAIN.to_vec(), BA),
        (20, open_with_hlds(0x4444, 0), AA),
        (20, open_with_hlds(0x3333, 0x7777), CX),
    ];
    for (number, (host, open, link)) in cases.into_iter().enumerate() {
        let peer = hub.connect(host);
        peer.open(&open);
        sender.relay(&peer, &numbered(link.code, number));
        hub.expect_count("delivered", number + 1);
    }
}

fn a_source_that_no_link_allows_gets_no_reply(site: Site) {
    let hub = site.start(&[AA.plain("")]);
    let stranger = site.socket(23);
    stranger.set_nonblocking(true).unwrap();
    // The kernel completes the handshake before the switch can object; the XDP program drops the SYN.
    let _in_progress = stranger.connect(&hub.address.into());
    let _perhaps_unconnected = stranger.send(OPEN_PLAIN);
    wait_until("the source is denied", || match site.backend {
        Backend::Kernel => hub.count("connections_denied") > 0,
        Backend::Xdp => hub.report().interfaces[0].verdicts.denied > 0,
    });
    hub.plain(AA).expect_nothing();
    assert_eq!((&stranger).read(&mut [0; 8]).unwrap_or(0), 0);
    assert_eq!(hub.count("connections"), 1);
}

fn an_open_beyond_the_limit_replaces_the_oldest_session(site: Site) {
    let hub = site.start(&[AA.plain("sessions = 2")]);
    let [oldest, older, newest] = [(); 3].map(|()| hub.plain(AA));
    assert_eq!(hub.count("sessions_ended"), 1, "the open is confirmed once the oldest has stopped");
    oldest.expect_close();
    older.expect_nothing();
    newest.expect_nothing();
    hub.expect_count("sessions_replaced", 1);
}

fn one_connection_carries_session_after_session(site: Site) {
    let (hub, sender, receiver) = site.start_pair();
    for (number, cause) in [0x00, 0x84, 0xFF].into_iter().enumerate() {
        receiver.send(&[0x01, 0xFC, 0x00, 0x05, cause]);
        hub.expect_count("sessions_ended", number + 1);
        sender.send_data(&numbered("BA", number));
        hub.expect_count("queued", number + 1);
        // The switch neither replies to the close nor sends the message.
        receiver.expect_nothing();
        receiver.open(OPEN_PLAIN);
        receiver.expect_data(&numbered("BA", number));
        hub.expect_count("delivered", number + 1);
    }
    assert_eq!(hub.count("connections"), 2);
}

fn an_open_on_an_open_session_replaces_its_settings(site: Site) {
    let with_batap = CX.link("batap = true\nallow = ['HOST17']\npeer_hld = 0x3333");
    let hub = site.start(&[AA.plain(""), BA.plain(""), with_batap]);
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    receiver.open(b"\x01\xFE\x00\x0A\x04\x22\x33\x33\x00\x00");
    sender.send_data(&numbered("BA", 1));
    sender.send_data(&numbered("CX", 2));
    receiver.expect_data(&first_copy(&numbered("CX", 2), 1));
    receiver.expect_nothing();
}

fn status_queries_are_always_answered(site: Site) {
    let hub = site.start(&[AA.plain("")]);
    let peer = hub.connect(AA.host);
    for (packet, answer) in
        [(STATUS_QUERY, STATUS_RESPONSE), (OPEN_PLAIN, ACCEPT), (STATUS_QUERY, STATUS_RESPONSE)]
    {
        peer.send(packet);
        peer.expect(answer);
    }
    // Unsolicited responses change nothing.
    peer.send(&[STATUS_RESPONSE, ACCEPT].concat());
    peer.expect_nothing();
    assert_eq!(hub.count("sessions_ended"), 0);
}

fn a_peer_that_answers_status_queries_stays(site: Site) {
    let hub = site.start(&[AA.plain("status_query_after = '400ms'")]);
    let peer = hub.plain(AA);
    for _ in 0..4 {
        peer.expect(STATUS_QUERY);
        peer.send(STATUS_RESPONSE);
    }
    assert_eq!(hub.count("sessions_ended"), 0);
}

fn three_unanswered_status_queries_end_the_session(site: Site) {
    let hub = site.start(&[AA.plain("status_query_after = '50ms'"), BA.plain("")]);
    let (unasked, silent) = (hub.plain(BA), hub.plain(AA));
    for packet in [STATUS_QUERY, STATUS_QUERY, STATUS_QUERY, CLOSE] {
        silent.expect(packet);
    }
    silent.expect_hang_up();
    hub.expect_count("sessions_unanswered", 1);
    unasked.expect_nothing();
}

fn stop_and_resume_are_obeyed(site: Site) {
    let (hub, sender, receiver) = site.start_pair();
    receiver.send(STOP);
    receiver.expect_nothing();
    sender.send_numbered("BA", 0..3);
    hub.expect_count("queued", 3);
    receiver.expect_nothing();

    // A stop holds in one direction only.
    receiver.relay(&sender, &numbered("AA", 9));

    receiver.send(RESUME);
    receiver.expect_numbered("BA", 0..3);
}

fn unknown_commands_are_skipped_and_counted(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let (sender, receiver) = (hub.connect(AA.host), hub.plain(BA));
    sender.send(b"\x01\xF0\x00\x04");
    sender.open(OPEN_PLAIN);
    // This unknown command's body looks like a close, and must not be taken for one.
    sender.send(b"\x01\x85\x00\x09\x01\xFC\x00\x05\x00");
    sender.send_data("");
    sender.relay(&receiver, &numbered("BA", 1));
    hub.expect_count("unknown_commands", 2);
    hub.expect_count("empty_packets", 1);
}
