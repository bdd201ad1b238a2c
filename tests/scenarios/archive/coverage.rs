//! A request that reaches further back than the archive is told that its answer is incomplete.

use super::*;

/// Whether the API and the command each call a search incomplete, and then the same for an export.
fn incomplete(hub: &Hub, key: &str, value: &str) -> [bool; 4] {
    let warns = |command| {
        let output = hub.site.command(&["archive", command, &format!("--{key}"), value]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stderr).contains("incomplete: the archive reaches back only to 20")
    };
    let export = hub.call("GET", &format!("/archive/export?{key}={value}"), "");
    let page = hub.get(&format!("/archive?{key}={value}"));
    [
        page["incomplete"] == true,
        warns("search"),
        export.head.contains("matip-incomplete-before: 20"),
        warns("export"),
    ]
}

#[test]
fn a_search_an_export_and_a_resend_say_when_retention_has_taken_some_of_what_matches() {
    let mut site = site_with("segment_size = '256KiB'\nretain_size = '768KiB'");
    let hub = site.start(&links());
    relay(&hub, 0..100);
    assert_eq!(incomplete(&hub, "since", "30d"), [false; 4], "nothing has been removed");

    relay(&hub, 100..1500);
    wait_until("some segments are gone", || !segment(&site, 2).exists());
    hub.expect_log("for less than `retain_for`, since `retain_size` is reached");
    hub.stop();

    // From here on, retention removes nothing.
    site.journal = "segment_size = '256KiB'\nretain_size = '1GiB'";
    let hub = site.start(&links());
    relay(&hub, 1500..1700);
    let oldest = hub.get("/status")["journal"]["oldest"].clone();
    assert_eq!(hub.get("/archive")["oldest"], oldest);
    assert_eq!(incomplete(&hub, "since", "30d"), [true; 4]);
    assert_eq!(incomplete(&hub, "since", oldest.as_str().unwrap()), [false; 4]);
    assert_eq!(incomplete(&hub, "id", &id(0)), [true; 4]);
    assert_eq!(incomplete(&hub, "id", &id(1699)), [false; 4]);
    let resend = |since: &str| hub.matip_json(&["archive", "resend", "--since", since, "--dry-run"]);
    assert_eq!([&resend("30d")["incomplete"], &resend("30d")["oldest"]], [&json!(true), &oldest]);
    assert_ne!(resend(&now())["incomplete"], true);
    assert_eq!(incomplete(&hub, "origin", "OSLKKZZ"), [true; 4]);
    assert_eq!(incomplete(&hub, "link", "BA"), [false, false, true, true], "the first page is whole");
}
