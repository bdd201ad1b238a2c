//! A link's alternate: when it takes over and hands back, whose link config applies, and what a crash marks.

use std::time::{Duration, Instant};

use crate::harness::*;

on_both_backends!(
    the_alternate_takes_backlog_and_new_traffic_until_the_link_returns,
    the_alternate_gets_messages_under_its_own_link_config,
    the_alternate_gets_messages_in_its_own_coding,
    what_the_alternate_leaves_unacknowledged_comes_back_marked,
    priorities_hold_across_both_queues_and_equal_priorities_take_turns,
    nothing_goes_back_by_way_of_an_alternate,
    links_that_are_each_others_alternate_deliver_once,
    a_crash_marks_what_the_alternate_had_and_a_stop_marks_nothing,
);

const TO_CX: &str = "alternate = 'CX'\nalternate_after = '0s'";

fn the_alternate_takes_backlog_and_new_traffic_until_the_link_returns(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub =
        site.start(&[AA.plain(""), BA.plain("alternate = 'CX'\nalternate_after = '500ms'"), CX.plain("")]);
    let [sender, ba, cx] = [AA, BA, CX].map(|partner| hub.plain(partner));
    let down = Instant::now();
    ba.crash();
    hub.expect_count("sessions_ended", 1);
    // These are more messages than a link that is down keeps in memory.
    (0..300).for_each(|number| sender.send_data(&padded("BA", number, 500)));
    cx.expect_data(&padded("BA", 0, 500));
    assert!(down.elapsed() >= Duration::from_millis(500));
    (1..300).for_each(|number| cx.expect_data(&padded("BA", number, 500)));
    sender.relay(&cx, &numbered("BA", 300));
    hub.expect_log("diverting to the alternate");

    let ba = hub.plain(BA);
    sender.relay(&ba, &numbered("BA", 301));
    cx.expect_nothing();
    hub.expect_count("delivered", 302);
    assert_eq!(hub.count("diverted"), 301);
}

fn the_alternate_gets_messages_under_its_own_link_config(site: Site) {
    let links =
        [AA.plain(""), BA.plain(&format!("{TO_CX}\nshort_blocks = false")), CX.batap(""), DL.plain("")];
    let hub = site.start(&links);
    let (sender, cx) = (hub.plain(AA), hub.batap(CX));
    let both = message("QU LHRKKBA ATLKKDL", "FOR BOTH");
    sender.send_data(&both);
    cx.expect_data(&first_copy(&format!("\r\n\x01QU LHRKKBA\r\n.\x1F{both}"), 1));
    cx.crash();
    hub.plain(BA).expect_data(&both.replace("FOR", "PDM\r\nFOR"));
}

fn the_alternate_gets_messages_in_its_own_coding(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(&format!("{TO_CX}\ncoding = 'ebcdic'")), CX.plain("")]);
    let (sender, cx) = (hub.plain(AA), hub.plain(CX));
    sender.relay(&cx, &numbered("BA", 1));
}

fn what_the_alternate_leaves_unacknowledged_comes_back_marked(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap(TO_CX), CX.batap("window = 2\nsessions = 2")]);
    let (sender, cx) = (hub.plain(AA), hub.batap(CX));
    sender.send_numbered("BA", 1..=3);
    (1..=2).for_each(|number| cx.expect_data(&first_copy(&numbered("BA", number), number)));

    let ba = hub.batap(BA);
    ba.expect_data(&first_copy(&numbered("BA", 3), 1));
    cx.acknowledge(1);
    hub.expect_count("delivered", 1);
    cx.crash();
    ba.expect_data(&marked_copy(&numbered("BA", 2), 2));
    ba.send_data("IMA001002");
    hub.expect_count("delivered", 3);
}

fn priorities_hold_across_both_queues_and_equal_priorities_take_turns(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(TO_CX), CX.batap("window = 1")]);
    let (sender, cx) = (hub.plain(AA), hub.batap(CX));
    let lines =
        ["QD HKGKKCX", "QD LHRKKBA", "QK HKGKKCX", "QK HKGKKCX", "QK LHRKKBA", "QK LHRKKBA", "QS LHRKKBA"];
    sender.send_data(&message(lines[0], "TEXT"));
    cx.payload();
    lines[1..].iter().for_each(|line| sender.send_data(&message(line, "TEXT")));
    hub.expect_count("queued", lines.len());
    let next = |serial| {
        cx.acknowledge(serial);
        cx.payload()[3..13].to_owned()
    };
    let order: Vec<_> = (1..lines.len()).map(next).collect();
    assert_eq!(order, [6, 2, 4, 3, 5, 1].map(|place| lines[place]));
    cx.acknowledge(lines.len());
}

fn nothing_goes_back_by_way_of_an_alternate(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(TO_CX), CX.plain("")]);
    let [aa, ba, cx] = [AA, BA, CX].map(|partner| hub.plain(partner));
    ba.send_data(&numbered("CX", 1));
    hub.expect_count("intercepted", 1);
    cx.relay(&ba, &numbered("BA", 2));
    hub.expect_count("delivered", 1);
    ba.crash();
    hub.expect_count("sessions_ended", 1);

    cx.send_data(&numbered("BA", 3));
    hub.expect_count("intercepted_later", 1);
    aa.relay(&cx, &numbered("BA", 4));
}

fn links_that_are_each_others_alternate_deliver_once(site: Site) {
    let hub =
        site.start(&[AA.plain(""), BA.plain(TO_CX), CX.plain("alternate = 'BA'\nalternate_after = '0s'")]);
    let sender = hub.plain(AA);
    let messages = [numbered("BA", 1), numbered("CX", 2)];
    messages.iter().for_each(|message| sender.send_data(message));
    hub.expect_count("queued", 2);
    assert_eq!(hub.count("diversions"), 0);

    let cx = hub.plain(CX);
    let mut got = [cx.payload(), cx.payload()];
    got.sort();
    assert_eq!(got, messages);
    hub.expect_count("delivered", 2);
    hub.plain(BA).expect_nothing();
    assert_eq!(hub.count("diverted"), 1);
}

fn a_crash_marks_what_the_alternate_had_and_a_stop_marks_nothing(site: Site) {
    let links = [AA.plain(""), BA.batap(&format!("{TO_CX}\nwindow = 1")), CX.batap("window = 1")];
    let hub = site.start(&links);
    let (sender, cx) = (hub.plain(AA), hub.batap(CX));
    sender.send_numbered("BA", 1..=3);
    hub.expect_count("queued", 3);
    cx.expect_data(&first_copy(&numbered("BA", 1), 1));
    cx.send(&[STOP, &data("IMA001")].concat());
    hub.expect_count("delivered", 1);
    hub.stop();

    let hub = site.start(&links);
    let cx = hub.batap(CX);
    cx.expect_data(&first_copy(&numbered("BA", 2), 1));
    hub.kill();
    cx.crash();

    let hub = site.start(&links);
    let ba = hub.batap(BA);
    ba.expect_data(&marked_copy(&numbered("BA", 2), 1));
    ba.acknowledge(1);
    assert!(ba.payload().starts_with(&numbered("BA", 3)));
    ba.acknowledge(2);
}
