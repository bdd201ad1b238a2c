//! `matip link hold`, `release`, `divert` and `close`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::journal::hand_over;

on_both_backends!(
    a_hold_stops_delivery_until_the_release,
    a_hold_on_intake_loses_nothing_and_still_reads_acknowledgements,
    a_diversion_takes_backlog_and_new_messages_until_the_release,
    a_close_ends_one_links_sessions_cleanly,
);

fn a_hold_stops_delivery_until_the_release(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("alternate = 'CX'\nalternate_after = '0s'"), CX.plain("")]);
    let [aa, ba, cx] = [AA, BA, CX].map(|partner| hub.plain(partner));
    assert_eq!(hub.matip(&["link", "hold", "BA"]), "BA: delivery is held\n");
    aa.send_numbered("BA", 0..3);
    ba.relay(&aa, &numbered("AA", 3));
    hub.expect_count("queued", 4);
    ba.expect_nothing();
    ba.crash();
    hub.expect_count("sessions_ended", 1);
    cx.expect_nothing();

    let ba = hub.plain(BA);
    assert_eq!(hub.matip(&["link", "release", "BA"]), "BA: neither held nor diverted\n");
    ba.expect_numbered("BA", 0..3);
}

fn a_hold_on_intake_loses_nothing_and_still_reads_acknowledgements(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("window = 2"), CX.plain("")]);
    let (aa, ba, cx) = (hub.plain(AA), hub.batap(BA), hub.plain(CX));
    for link in ["AA", "BA"] {
        assert_eq!(hub.matip_json(&["link", "hold", "--intake", link])["hold_intake"], true);
    }
    aa.send_data(&numbered("CX", 0));
    (1..=2).for_each(|number| ba.send_data(&first_copy(&numbered("CX", number), number)));
    for number in 1..=5 {
        cx.send_data(&numbered("BA", number));
        ba.expect_and_acknowledge(&numbered("BA", number), number);
    }
    hub.expect_count("delivered", 5);
    cx.expect_nothing();

    hub.post("/links/BA/release", json!({}));
    ba.expect_acknowledgements(1..=2);
    cx.expect_numbered("CX", 1..=2);
    // Without BATAP the sender would not repeat its message, so the switch reads a session before it closes it.
    hub.post("/links/AA/close", json!({}));
    cx.expect_data(&numbered("CX", 0));
}

fn a_diversion_takes_backlog_and_new_messages_until_the_release(site: Site) {
    let Some(mut site) = site.with_two_workers() else { return };
    for durability in ["sync", "memory"] {
        site.durability = durability;
        let hub = site.start(&[AA.plain(""), BA.plain("coding = 'ebcdic'"), CX.batap("")]);
        let (aa, cx) = (hub.plain(AA), hub.batap(CX));
        (1..=200).for_each(|number| aa.send_data(&padded("BA", number, 500)));
        hub.expect_count("queued", 200);
        assert!(hub.matip(&["link", "divert", "BA", "--to", "CX"]).starts_with("BA: diverted to CX"));
        let ba = hub.connect(BA.host);
        ba.open(b"\x01\xFE\x00\x06\x06\x00");
        aa.send_data(&padded("BA", 201, 500));
        for number in 1..=201 {
            cx.expect_and_acknowledge(&padded("BA", number, 500), number);
        }
        ba.expect_nothing();

        cx.hand_over(&numbered("BA", 0), 1);
        hub.expect_log("reason=\"loop\"");

        // A message that is in flight on the target at the release, and is never acknowledged, returns to its own link.
        aa.send_data(&numbered("BA", 202));
        cx.expect_data(&first_copy(&numbered("BA", 202), 202));
        assert_eq!(hub.post("/links/BA/release", json!({}))["reconnecting"], json!([]));
        cx.crash();
        assert!(ba.packet().windows(3).any(|word| word == b"\xD7\xC4\xD4"), "PDM in EBCDIC");
        hub.expect_count("delivered", 202);
        assert_eq!(hub.count("diverted"), 201);
    }
}

fn a_close_ends_one_links_sessions_cleanly(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.batap("sessions = 2")]);
    let (aa, sessions) = (hub.plain(AA), [hub.batap(BA), hub.batap(BA)]);
    assert_eq!(hub.matip(&["link", "close", "BA"]), "BA: closing 2 sessions\n");
    aa.send_data(&numbered("BA", 1));
    for ba in sessions {
        ba.expect_close();
    }
    hub.expect_log("an operator closed it");
    let ba = hub.batap(BA);
    ba.expect_and_acknowledge(&numbered("BA", 1), 1);
    aa.expect_nothing();
}

#[test]
fn holds_and_diversions_survive_retention_a_crash_and_a_repair() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_size = '256KiB'";
    let links = [AA.plain(""), BA.plain(""), CX.plain(""), DL.plain("")];
    let hub = site.start(&links);
    hub.post("/links/BA/divert", json!({"to": "CX"}));
    hub.post("/links/DL/hold", json!({}));
    hub.post("/links/CX/hold", json!({"intake": true}));
    hub.post("/links/AA/hold", json!({}));
    hub.post("/links/AA/release", json!({}));
    let (aa, cx) = (hub.plain(AA), hub.plain(CX));
    for number in 0..40 {
        aa.relay(&cx, &padded("CX", number, 60_000));
    }
    let first = matip_journal::format::segment_name(1);
    wait_until("the first segment is gone", || !site.data_dir().join(&first).exists());
    hub.kill();

    for round in 0..2 {
        let hub = site.start(&links);
        let [aa, cx, dl] = [AA, CX, DL].map(|partner| hub.plain(partner));
        ["DL", "BA"].into_iter().for_each(|airline| aa.send_data(&numbered(airline, round)));
        while cx.payload() != numbered("BA", round) {}
        dl.expect_nothing();
        dl.relay(&aa, &numbered("AA", round));
        assert_eq!(hub.post("/links/CX/hold", json!({"intake": false}))["hold_intake"], true);
        hub.post("/links/CX/release", json!({}));
        hub.post("/links/CX/hold", json!({"intake": true}));
        hub.stop();
        output(&mut site.command(&["journal", "repair"]));
    }
}

#[test]
fn a_parked_links_backlog_can_be_diverted() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    hub.plain(AA).send_data(&numbered("BA", 1));
    hub.expect_count("queued", 1);
    hub.stop();
    let hub = site.start(&[CX.plain("")]);
    hub.call("POST", "/links/CX/divert", r#"{"to": "BA"}"#).expect_error(409, "is parked");
    hub.post("/links/BA/divert", json!({"to": "CX"}));
    hub.plain(CX).expect_data(&numbered("BA", 1));
}

#[test]
fn chains_cycles_and_unknown_links_are_refused() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.plain(""), CX.plain("")]);
    hub.post("/links/BA/divert", json!({"to": "CX"}));
    for (link, to, status, words) in [
        ("AA", "AA", 409, "to itself"),
        ("AA", "BA", 409, "link `BA` is itself diverted to `CX`"),
        ("CX", "BA", 409, "link `BA` is itself diverted to `CX`"),
        ("CX", "AA", 409, "link `BA` is diverted to `CX`"),
        ("AA", "ZZ", 404, "no link named \"ZZ\""),
        ("ZZ", "AA", 404, "no link named \"ZZ\""),
    ] {
        hub.call("POST", &format!("/links/{link}/divert"), &json!({"to": to}).to_string())
            .expect_error(status, words);
    }
    site.rewrite_config(&[AA.plain(""), BA.plain("")]);
    assert!(hub.matip_fails(&["reload"]).contains("release it before `CX` is removed"));
    hub.call_as(&hub.token_for("wall", "watch,read"), "POST", "/links/BA/release", "")
        .expect_error(403, "operate");
    assert!(hub.matip(&["audit"]).contains("link divert"));
}

/// Runs the `failing` link command while the disk hangs, so that it is undone. Returns whether BA is held once the disk
/// is back and the `later` commands have run, and whether it is held after a crash.
fn states_after_a_failed_command(earlier: &[&str], failing: &str, later: &[&str]) -> Option<[Value; 2]> {
    let (site, links) = (Site::loopback(), [AA.batap(""), BA.batap(""), CX.batap("")]);
    let hub = site.start(&links);
    let run = |command: &&str| drop(hub.matip(&["link", command, "BA"]));
    earlier.iter().for_each(run);
    let hung = hub.hang_disk()?;
    assert!(hub.matip_fails(&["link", failing, "BA"]).contains("has not committed in time"));
    drop(hung);
    later.iter().for_each(run);
    // Once this message is acknowledged, every earlier record has been committed.
    hand_over(&hub, [numbered("CX", 0)]);
    let state = |hub: &Hub| hub.get("/status")["links"][1]["hold_delivery"].take();
    let before = state(&hub);
    hub.kill();
    Some([before, state(&site.start(&links))])
}

#[test]
fn a_hold_whose_commit_timed_out_does_not_survive_its_release() {
    let Some(held) = states_after_a_failed_command(&[], "hold", &["release"]) else { return };
    assert_eq!(held, [false, false]);
}

#[test]
fn a_release_whose_commit_timed_out_does_not_take_effect_at_the_next_start() {
    let Some(held) = states_after_a_failed_command(&["hold"], "release", &[]) else { return };
    assert_eq!(held, [true, true]);
}
