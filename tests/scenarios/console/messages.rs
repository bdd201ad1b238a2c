//! Each action on messages, checked by what the peers then get.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::json;

use super::Console;
use super::browser::ENTER;
use crate::harness::*;

#[test]
fn the_intercept_is_repaired_one_by_one_and_in_bulk() {
    let site = Site::loopback();
    let (hub, aa, ba) = site.start_pair();
    for (number, airline) in ["B8", "8A", "ZZ", "ZZ", "XX", "XX"].into_iter().enumerate() {
        aa.send_data(&numbered(airline, number));
    }
    hub.expect_count("intercepted", 6);
    let Some(mut console) = Console::signed_in(&hub) else { return };
    console.allow_error("status of 400");
    let open_the_one_for = |addressee: &str| {
        console.go(&format!("intercept?addressee={addressee}"));
        console.expect_all("td.note", &[addressee]);
        console.click("a.open");
        console.expect(".advice", &format!("{addressee} No route matches"));
    };
    console.expect_all("nav .tab-count", &["6"]);

    open_the_one_for("LHRKKB8");
    console.press(".message", "Redirect");
    console.fill("dialog [name=addressees]", &format!("LHRKKYY{ENTER}"));
    console.expect(".finding", "0 messages would be redirected. 1 skipped");
    console.expect_all("dialog button:enabled", &["Cancel"]);
    console.fill("dialog [name=addressees]", &format!("lhrkkba{ENTER}"));
    console.confirm("Redirect 1", "Redirected 1 message.");
    assert!(ba.payload().contains("NUMBER 0"));

    open_the_one_for("LHRKK8A");
    console.press(".message", "Edit");
    console.expect("dialog", "under a new ID");
    console.press("dialog", "Send");
    console.expect("dialog .error", "route");
    console.fill("dialog textarea", "QU LHRKKBA\n.JFKKKAA 251200\nMENDED");
    console.confirm("Send", "Sent the edit of");
    ba.expect_data(&message("QU LHRKKBA", "MENDED"));

    let mut config = OpenOptions::new().append(true).open(site.folder().join("matip.toml")).unwrap();
    config.write_all(b"[[route]]\nmatch = '?????ZZ'\nlink = 'BA'\n").unwrap();
    console.go("routes");
    console.press("main", "Reload configuration");
    console.expect("dialog .lines", "?????ZZ, such as XXXXXZZ: no route -> BA");
    console.confirm("Reload", "with 3 routes");
    console.go("intercept");
    console.tick("thead [type=checkbox]");
    console.press(".list", "Retry");
    console.expect(".finding", "2 messages would be retried. 2 skipped");
    console.confirm("Retry 2", "Retried 2 messages.");
    ba.expect_data(&numbered("ZZ", 2));
    ba.expect_data(&numbered("ZZ", 3));

    // The dry run changes nothing, and a message that arrives after it is not discarded.
    console.expect_all("td.note", &["LHRKKXX", "LHRKKXX"]);
    console.act_on_all("Discard");
    console.expect(".finding", "2 messages would be discarded.");
    aa.send_data(&numbered("WW", 6));
    console.expect_all("nav .tab-count", &["3"]);
    console.confirm("Discard 2", "Discarded 2 messages.");
    console.expect_all("td.note", &["LHRKKWW"]);
    ba.expect_nothing();
}

#[test]
fn a_queue_is_paged_moved_rerouted_intercepted_and_purged() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.plain(""), CX.plain(""), DL.plain("")]);
    let (aa, ba) = (hub.plain(AA), hub.plain(BA));
    aa.send_numbered("CX", 0..60);
    aa.send_data(&numbered("DL", 60));
    hub.expect_count("queued", 61);
    let Some(console) = Console::signed_in(&hub) else { return };
    let open_first = |link: &str, number: usize| {
        console.go(&format!("link?name={link}"));
        console.click("a.open");
        console.expect(".message pre", &format!("NUMBER {number} "));
    };

    console.go("queues?link=CX");
    console.press("footer", "Next page");
    console.expect_all("td.note", &["LHRKKCX"; 10]);

    open_first("CX", 0);
    console.press(".message", "Move");
    console.fill("dialog [name=to]", &format!("BA{ENTER}"));
    console.confirm("Move 1", "Moved 1 message.");
    assert!(ba.payload().contains("NUMBER 0"));

    console.go("queues?link=DL");
    console.expect_all("td.note", &["LHRKKDL"]);
    console.keys("jx");
    console.press(".list", "Move");
    console.fill("dialog [name=to]", &format!("CX{ENTER}"));
    console.confirm("Move 1", "Moved 1 message.");
    console.go("queues?addressee=LHRKKDL");
    console.tick("tbody [type=checkbox]");
    console.press(".list", "Reroute");
    console.confirm("Reroute 1", "Rerouted 1 message.");

    open_first("CX", 1);
    console.press(".message", "Intercept");
    console.confirm("Intercept 1", "Intercepted 1 message.");
    console.expect_all("nav .tab-count", &["1"]);

    console.act_on_all("Purge");
    console.expect("dialog", "Purge all with link CX");
    console.confirm("Purge 58", "Purged 58 messages.");
    console.expect(".list", "Nothing is queued");
    assert!(hub.plain(DL).payload().contains("NUMBER 60"));
    hub.plain(CX).expect_nothing();
}

#[test]
fn a_message_is_found_traced_and_resent() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.batap(""), CX.plain("")]);
    let (aa, ba) = (hub.plain(AA), hub.batap(BA));
    aa.send_data(&numbered("CX", 1));
    aa.send_data(&message("QU LHRKKBA HKGKKCX", "MVT\r\nAA100/25.N717AN.JFK"));
    assert!(ba.payload().ends_with(" 001"));
    ba.acknowledge(1);
    hub.expect_count("delivered", 1);
    let Some(mut console) = Console::signed_in(&hub) else { return };
    console.allow_error("since=yesteryear");

    console.press("nav", "Archive");
    console.expect_all("td.note", &["LHRKKBA HKGKKCX", "LHRKKCX"]);
    console.fill("[name=since]", &format!("yesteryear{ENTER}"));
    console.expect(".list .error", "a time is like");
    console.fill("[name=since]", "1h");
    console.fill("[name=text]", &format!("n717an{ENTER}"));
    console.expect_all("td.note", &["LHRKKBA HKGKKCX"]);
    console.click("a.open");
    console.expect(".message", "AA100/25.N717AN.JFK");

    // The search text is in nothing that the browser stores, so after a reload it has to be entered again.
    let kept = "return JSON.stringify([navigation.entries().map((entry) => entry.url), history.state, localStorage, sessionStorage])";
    let expect_not_kept = || {
        let kept = console.run(kept, json!([])).to_string();
        assert!(kept.contains("since=1h") && !kept.contains("n717an"), "{kept}");
    };
    expect_not_kept();
    console.reload();
    console.expect(".list", "The text of a search is not kept");
    console.go(&format!("archive?since=1h&text=n717an&show={}", console.texts(".message h2")[0]));
    console.expect_all("td.note", &["LHRKKBA HKGKKCX"]);
    expect_not_kept();
    console.expect_all(".history b", &["LHRKKBA", "queued", "delivered", "HKGKKCX", "queued"]);
    let found = hub.get("/archive?type=MVT");
    let received = found["messages"][0]["received"].as_str().unwrap();
    console.expect(".message dd", &received[..19].replace('T', " "));

    console.fill("[name=link]", &format!("BA{ENTER}"));
    console.expect_all(".message", &[]);
    console.click("a.open");
    console.press(".message", "Resend");
    console.press("dialog", "Count");
    console.confirm("Resend 1", "Resent 1 message.");
    let copy = ba.payload();
    assert!(copy.contains("N717AN") && copy.ends_with("P002"), "{copy:?}");
    ba.acknowledge(2);
    console.expect("tbody tr:first-child", "PDM");
    console.click("a.open");
    console.expect(".message .facts", &format!("Made from {}", found["messages"][0]["id"].as_str().unwrap()));
}

#[test]
fn a_search_or_a_resend_that_reaches_further_back_than_the_archive_says_so() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_size = '512KiB'";
    let (hub, aa, ba) = site.start_pair();
    for number in 0..40 {
        aa.relay(&ba, &padded("BA", number, 60_000));
    }
    wait_until("a resend is incomplete", || {
        hub.post("/archive/resend", json!({"dry_run": true}))["incomplete"] == true
    });
    let said = site.command(&["archive", "resend", "--since", "1h", "--dry-run"]).output().unwrap().stderr;
    assert!(String::from_utf8(said).unwrap().contains("reaches back only to"));

    let Some(console) = Console::signed_in(&hub) else { return };
    console.go("archive");
    console.expect(".list .error", "the archive reaches back only to 20");
    console.act_on_all("Resend");
    console.press("dialog", "Count");
    console.expect(".finding", "the archive reaches back only to 20");
    console.press("dialog", "Cancel");
    console.go("system");
    console.expect(".facts", "cut short");
}
