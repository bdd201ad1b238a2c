//! Retrying, redirecting and discarding what is intercepted.

use std::process::Stdio;

use super::*;

on_both_backends!(a_retry_follows_a_new_route_and_happens_once);

fn a_retry_follows_a_new_route_and_happens_once(site: Site) {
    let hub = site.start(&links());
    let partly = message("QU LHRKKBA FRAKKZZ FRAKKYY", "MVT");
    hand_over(&hub, [numbered("ZZ", 0), partly.clone()]);
    assert_eq!(column(&hub, "/intercept", "addressees"), json!([["LHRKKZZ"], ["FRAKKZZ", "FRAKKYY"]]));
    assert_says(&run_failing(&hub, "intercept retry --all"), "nothing could be retried");

    let hub = crash_and_restart(&site, hub, &links_and_a_route_for_zz());
    let mut retry = site.command(&["intercept", "retry", "--all"]);
    retry.stdout(Stdio::null()).stderr(Stdio::null());
    for mut child in [(); 4].map(|()| retry.spawn().unwrap()) {
        assert!(matches!(child.wait().unwrap().code(), Some(0 | 1)));
    }
    assert_eq!(["released", "intercepted", "queued"].map(|name| hub.count(name)), [2, 1, 2]);

    let hub = crash_and_restart(&site, hub, &links());
    expect_all(&hub, DL, [numbered("ZZ", 0), with_block("QU FRAKKZZ", &partly)].map(unmarked));
    assert_eq!(counts(&hub, "intercept discard --addressee FRAKKYY"), [1, 1, 0]);
    let hub = crash_and_restart(&site, hub, &links());
    assert_eq!(run(&hub, "intercept list"), "No messages.\n");
    expect_all(&hub, BA, [unmarked(with_block("QU LHRKKBA", &partly))]);
}

#[test]
fn a_malformed_address_is_shown_and_redirected() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [message("QU LHRKKBA HKGKK", "MVT"), message("QU HKGKK", "LDM")]);
    assert_eq!(column(&hub, "/intercept", "reason"), json!(["malformed_address", "no_addressee"]));
    assert_eq!(column(&hub, "/intercept", "addressees")[0], json!(["HKGKK"]));
    assert_says(&run_failing(&hub, "intercept retry --all"), "nothing could be retried");
    assert_says(&run_failing(&hub, "intercept redirect --all --to-link CX"), "nothing could be redirected");
    assert_eq!(counts(&hub, "intercept redirect --all --to-address hkgkkcx"), [2, 2, 0]);

    let hub = crash_and_restart(&site, hub, &links());
    let partly = message("QU LHRKKBA", "MVT");
    expect_all(&hub, CX, [with_block("QU HKGKKCX", &partly), message("QU HKGKKCX", "LDM")].map(unmarked));
    expect_all(&hub, BA, [unmarked(partly)]);
}

#[test]
fn a_redirect_names_the_new_addressee_in_a_way_that_its_link_takes() {
    let site = Site::loopback();
    let hub = site.start(&[AA.batap(""), BA.batap(""), CX.batap(""), DL.batap("short_blocks = false")]);
    let partly = message("QU LHRKKBA LHRKKZZ", "MVT");
    hand_over(&hub, [numbered("ZZ", 0), numbered("ZZ", 1), partly.clone()]);
    let ids = column(&hub, "/intercept", "id");
    let redirect = |place: usize, how| {
        counts(&hub, &format!("intercept redirect {} {how}", ids[place].as_str().unwrap()))
    };
    assert_eq!(redirect(0, "--to-address HKGKKCX,ATLKKDL"), [1, 1, 0]);
    assert_eq!(redirect(1, "--to-link CX"), [1, 1, 0]);
    assert_eq!(redirect(2, "--to-address LHRKKBA"), [1, 1, 0]);
    expect_all(&hub, CX, [with_block("QU HKGKKCX", &numbered("ZZ", 0)), numbered("ZZ", 1)].map(unmarked));
    expect_all(&hub, DL, [unmarked(message("QU ATLKKDL", "NUMBER 0"))]);
    // LHRKKBA has its copy already.
    expect_all(&hub, BA, [false, true].map(|marked| (with_block("QU LHRKKBA", &partly), marked)));
}

#[test]
fn a_retry_checks_the_origin_and_the_room_again() {
    let site = Site::loopback();
    let full = BA.batap("queue_limit = 1\nwhen_full = 'intercept'");
    let hub = site.start(&[AA.batap("origins = ['JFK*']"), full.clone(), CX.batap("")]);
    let forged = numbered("CX", 2).replace("JFKKKAA", "OSLKKAA");
    hand_over(&hub, [numbered("BA", 0), numbered("BA", 1), forged.clone()]);
    let causes = hub.post("/intercept/retry", json!({"all": true}))["causes"].clone();
    assert_eq!([&causes[0]["cause"], &causes[1]["cause"]], ["queue_full", "forged_origin"]);
    expect_all(&hub, BA, [unmarked(numbered("BA", 0))]);
    hub.stop();

    let hub = site.start(&[AA.batap(""), full, CX.batap("")]);
    assert_eq!(counts(&hub, "intercept retry --all"), [2, 2, 0]);
    expect_all(&hub, BA, [unmarked(numbered("BA", 1))]);
    expect_all(&hub, CX, [unmarked(forged)]);
}

#[test]
fn after_a_restore_and_its_repair_a_retry_is_marked() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [numbered("ZZ", 0), numbered("BA", 1), numbered("BA", 2)]);
    hub.post("/queue/intercept", json!({"filter": {"text": "NUMBER 1"}}));
    assert_eq!(counts(&hub, "queue move --all --to CX"), [1, 1, 0]);
    hub.stop();
    let checked = crate::journal::journal(&site, "check").unwrap();
    assert_eq!(checked["queues"], json!([{"link": "CX", "priority": "urgent", "messages": 1, "marked": 0}]));
    assert_eq!([0, 1].map(|place| &checked["intercept"][place]["reason"]), ["no_route", "operator"]);
    crate::journal::journal(&site, "repair").unwrap();

    let hub = site.start(&links_and_a_route_for_zz());
    assert_eq!(counts(&hub, "intercept retry --all"), [2, 2, 0]);
    for (partner, message) in [(DL, numbered("ZZ", 0)), (BA, numbered("BA", 1)), (CX, numbered("BA", 2))] {
        expect_all(&hub, partner, [(message, true)]);
    }
}
