//! An action touches what the operator chose and was shown, and nothing else.

use super::*;

on_both_backends!(
    an_action_on_one_row_leaves_the_messages_other_rows,
    an_action_keeps_to_what_its_dry_run_counted,
    a_redirect_replaces_one_addressee_and_leaves_the_others,
);

#[track_caller]
fn causes(hub: &Hub, line: &str) -> Value {
    let counts = hub.matip_json(&Vec::from_iter(format!("{line} --dry-run").split(' ')));
    counts["causes"].as_array().unwrap().iter().map(|skipped| skipped["cause"].clone()).collect()
}

fn an_action_on_one_row_leaves_the_messages_other_rows(site: Site) {
    let hub = site.start(&links());
    hand_over(&hub, [message("QU LHRKKBA MANKKBA HKGKKCX ATLKKDL", "MVT")]);
    let id = first_id(&hub, "/queue");
    assert_eq!(causes(&hub, "queue purge --addressee LHRKKBA"), json!(["other_addressees"]));
    assert_eq!(counts(&hub, "queue purge --addressee LHRKKBA,MANKKBA --dry-run"), [1, 1, 0]);

    let rows = column(&hub, "/queue", "share");
    assert_eq!(hub.post("/queue/purge", json!({"shares": [rows[0]]}))["changed"], 1);
    assert_eq!(column(&hub, "/queue", "link"), json!(["CX", "DL"]));
    assert_eq!(hub.post("/queue/purge", json!({"shares": [rows[0]]}))["matched"], 0);
    for (body, words) in
        [(r#"{"shares": []}"#, "a list is empty"), (r#"{"shares": ["M1"]}"#, "the `share` of")]
    {
        hub.call("POST", "/queue/purge", body).expect_error(400, words);
    }
    assert_eq!(counts(&hub, &format!("queue purge {id}")), [2, 2, 0]);
}

fn an_action_keeps_to_what_its_dry_run_counted(site: Site) {
    let links = [AA.batap("window = 50"), BA.batap("window = 2"), CX.batap("")];
    let hub = site.start(&links);
    hand_over(&hub, [numbered("CX", 99)].into_iter().chain((0..15).map(|number| numbered("BA", number))));
    let silent = hub.batap(BA);
    (0..2).for_each(|number| silent.expect_data(&first_copy(&numbered("BA", number), number + 1)));
    let (purge, mut counted) = (["queue", "purge", "--link", "BA", "--until", "0s"], Value::Null);
    wait_until("all are old enough", || {
        counted = hub.matip_json(&[&purge[..], &["--dry-run"]].concat());
        counted["changed"] == 13
    });
    let preview = counted["preview"].as_str().unwrap();

    // More messages come to match in three ways: they grow older, they return from a session, and they are moved in.
    hand_over(&hub, (15..20).map(|number| numbered("BA", number)));
    silent.crash();
    assert_eq!(counts(&hub, "queue move --link CX --to BA"), [1, 1, 0]);
    wait_until("21 match", || counts(&hub, &format!("{} --dry-run", purge.join(" "))) == [21, 21, 0]);

    assert_says(&run_failing(&hub, &format!("queue intercept --preview {preview}")), "is of `queue purge`");
    assert_says(&run_failing(&hub, &format!("queue purge --link CX --preview {preview}")), "another filter");
    assert_eq!(counts(&hub, &format!("{} --preview {preview}", purge.join(" "))), [13, 13, 0]);
    assert_eq!(counts(&hub, &format!("queue purge --preview {preview}")), [0, 0, 0]);
    assert_eq!(hub.get("/audit")["entries"][0]["request"]["filter"]["link"], "BA");

    let hub = crash_and_restart(&site, hub, &links);
    assert_says(&run_failing(&hub, &format!("queue purge --preview {preview}")), "repeat the dry run");
    assert_eq!(column(&hub, "/queue", "link"), json!(vec!["BA"; 8]));
}

fn a_redirect_replaces_one_addressee_and_leaves_the_others(site: Site) {
    let hub = site.start(&links());
    let sent = message("QU LHRKKZZ CDGKKYY OSLKKXX FRAKKWW", "MVT");
    hand_over(&hub, [sent.clone()]);
    assert_eq!(causes(&hub, "intercept redirect --all --to-address LHRKKBA"), json!(["several_addressees"]));
    assert_eq!(counts(&hub, "intercept redirect --all --instead-of MANKKZZ --to-address LHRKKBA"), [0, 0, 0]);
    assert_eq!(counts(&hub, "intercept redirect --all --instead-of lhrkkzz --to-address LHRKKBA"), [1, 1, 0]);

    let hub = crash_and_restart(&site, hub, &links());
    assert_eq!(column(&hub, "/intercept", "addressees"), json!([["CDGKKYY", "OSLKKXX", "FRAKKWW"]]));
    assert_eq!(causes(&hub, "intercept discard --addressee CDGKKYY"), json!(["other_addressees"]));
    assert_eq!(counts(&hub, "intercept redirect --addressee CDGKKYY --to-link CX"), [1, 1, 0]);
    assert_eq!(column(&hub, "/intercept?reason=no_route", "addressees"), json!([["OSLKKXX", "FRAKKWW"]]));
    // The first redirect's addressee gets the message again, with a PDM.
    assert_eq!(counts(&hub, "intercept redirect --all --instead-of * --to-address LHRKKBA"), [1, 1, 0]);
    assert_eq!(run(&hub, "intercept list"), "No messages.\n");
    expect_all(&hub, BA, [false, true].map(|marked| (with_block("QU LHRKKBA", &sent), marked)));
    expect_all(&hub, CX, [unmarked(with_block("QU CDGKKYY", &sent))]);
}

#[test]
fn a_redirect_takes_one_entry_of_a_message_and_one_malformed_address() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [message("QU LHRKKZZ HKGKK ATLKK", "MVT")]);
    let redirect = format!("intercept redirect {}", first_id(&hub, "/intercept"));
    assert_eq!(causes(&hub, &format!("{redirect} --to-address HKGKKCX")), json!(["several_shares"]));
    assert_says(
        &run_failing(&hub, &format!("{redirect} --to-address HKGKKCX")),
        "nothing could be redirected",
    );

    assert_eq!(counts(&hub, &format!("{redirect} --instead-of HKGKK --to-address HKGKKCX")), [1, 1, 0]);
    assert_eq!(column(&hub, "/intercept", "addressees"), json!([["LHRKKZZ"], ["ATLKK"]]));
    assert_eq!(
        counts(&hub, &format!("{redirect} --reason malformed_address --to-address ATLKKDL")),
        [1, 1, 0]
    );
    assert_eq!(counts(&hub, &format!("{redirect} --to-address LHRKKBA")), [1, 1, 0]);
    assert_eq!(column(&hub, "/queue", "addressees"), json!([["LHRKKBA"], ["HKGKKCX"], ["ATLKKDL"]]));
    assert_eq!(take(&hub.batap(CX)).0, with_block("QU HKGKKCX", &message("QU LHRKKZZ", "MVT")));
    assert_eq!(run(&hub, "intercept list"), "No messages.\n");
}

#[test]
fn a_message_that_was_intercepted_whole_is_redirected_whole_or_not_at_all() {
    let site = Site::loopback();
    let hub = site.start(&[AA.batap("origins = ['OSL*']"), BA.batap(""), CX.batap("")]);
    hand_over(&hub, [message("QU LHRKKBA HKGKKCX", "MVT")]);
    let redirect = "intercept redirect --all --to-address MANKKBA";
    assert_eq!(causes(&hub, redirect), json!(["several_addressees"]));
    assert_eq!(causes(&hub, &format!("{redirect} --instead-of LHRKKBA")), json!(["other_addressees"]));
    assert_eq!(counts(&hub, &format!("{redirect} --instead-of LHRKKBA,HKGKKCX")), [1, 1, 0]);
}

#[test]
fn mistyped_addresses_are_counted_even_if_none_is_valid_or_none_is_shown() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [message("QU HKGKK ATLKK", "LDM"), message("QU LHRKKBA 1SMITH/J 1JONES/K", "PNL")]);
    assert_eq!(column(&hub, "/intercept", "addressees"), json!([["HKGKK", "ATLKK"], ["?"]]));
    let redirect = |rest: &str| counts(&hub, &format!("intercept redirect --to-address HKGKKCX {rest}"));
    assert_eq!(redirect("--dry-run"), [2, 0, 2]);
    // A malformed address may be passenger text, so `--instead-of` must not confirm a guess at it.
    assert_eq!(redirect("--all --instead-of 1SMITH/J"), [0, 0, 0]);
    assert_eq!(redirect("--all --instead-of ?"), [1, 1, 0]);
    assert_eq!(redirect("--type LDM --origin JFK* --instead-of HKGKK,ATLKK"), [1, 1, 0]);
}
