//! What reaches further back than the archive says that it is incomplete.

use super::*;

#[test]
fn a_search_an_export_and_a_resend_say_when_retention_has_taken_some_of_what_fits() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_size = '768KiB'";
    let hub = site.start(&links());
    // What the API and the command say of a search, and then of an export.
    let incomplete = |key: &str, value: &str| {
        let warns = |command| {
            let output = site.command(&["archive", command, &format!("--{key}"), value]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8_lossy(&output.stderr)
                .contains("incomplete: the archive reaches back only to 20")
        };
        let export = hub.call("GET", &format!("/archive/export?{key}={value}"), "");
        let page = hub.get(&format!("/archive?{key}={value}"));
        [
            page["incomplete"] == true,
            warns("search"),
            export.head.contains("matip-incomplete-before: 20"),
            warns("export"),
        ]
    };
    relay(&hub, 0..100);
    assert_eq!(incomplete("since", "30d"), [false; 4], "nothing has been removed");

    relay(&hub, 100..1500);
    wait_until("three segments are left", || files(&site, ".segment").len() == 3);
    hub.expect_log("for less than `retain_for`, since `retain_size` is reached");
    let oldest = hub.get("/status")["journal"]["oldest"].clone();
    assert_eq!(hub.get("/archive")["oldest"], oldest);
    assert_eq!(incomplete("since", "30d"), [true; 4]);
    assert_eq!(incomplete("since", oldest.as_str().unwrap()), [false; 4]);
    assert_eq!(incomplete("id", &id(0)), [true; 4]);
    assert_eq!(incomplete("id", &id(1499)), [false; 4]);
    let resend = |since: &str| hub.matip_json(&["archive", "resend", "--since", since, "--dry-run"]);
    assert_eq!([&resend("30d")["incomplete"], &resend("30d")["oldest"]], [&json!(true), &oldest]);
    assert_ne!(resend(&now())["incomplete"], true);
    assert_eq!(incomplete("origin", "OSLKKZZ"), [true; 4]);
    assert_eq!(incomplete("link", "BA"), [false, false, true, true], "the first page is whole");
}
