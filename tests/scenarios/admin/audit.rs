//! The audit log: who did what, kept across crashes, within bounds, and without passengers' data.

use matip_common::limits::{AUDIT_FILE_BYTES, AUDIT_FILES};

use super::*;

fn column(page: &Value, field: &str) -> Value {
    page["entries"].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

#[test]
fn actions_are_kept_by_name_and_without_the_text_of_messages() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    hub.plain(AA).send_data(&message("QK LHRKKBA", "1SMITH/JOHN"));
    hub.expect_count("accepted", 1);
    let ann = hub.token_for("ann", "read,operate");
    hub.call_as(&ann, "POST", "/queue/purge", r#"{"filter": {"link": "BA", "text": "SMITH"}}"#).ok();
    hub.call_as(&ann, "DELETE", "/tokens/%1B%5B2J", "").expect_error(404, "no token");
    let log = hub.switch().log();
    hub.kill();
    assert!(!log.contains("SMITH"));
    assert!(!fs::read_to_string(site.data_dir().join("audit.log")).unwrap().contains("SMITH"));

    let hub = site.start(&[AA.plain("")]);
    hub.token_for("bob", "watch");
    let all = hub.matip_json(&["audit"]);
    assert_eq!(column(&all, "number"), json!([4, 3, 2, 1]));
    assert_eq!(column(&all, "by"), json!(["admin", "ann", "ann", "admin"]));
    assert_eq!(column(&all, "outcome"), json!(["done", "failed", "done", "done"]));
    let purge = &all["entries"][2];
    assert_eq!(purge["request"]["filter"], json!({ "link": "BA", "text": "(withheld)" }));
    assert!(purge["action"] == "queue purge" && purge["answer"]["changed"] == 1, "{purge}");

    let page = hub.get("/audit?by=ann&limit=1");
    let rest = hub.get(&format!("/audit?by=ann&limit=1&after={}", page["next"]));
    assert_eq!(
        [column(&page, "number"), column(&rest, "number"), rest["next"].clone()],
        [json!([3]), json!([2]), Value::Null]
    );
    assert_says(&hub.matip(&["audit"]), "name=\\x1b[2J -> FAILED: no token is named");
}

#[test]
fn a_crash_hides_nothing_that_was_begun() {
    let site = Site::loopback();
    site.start(&[AA.plain("")]).token_for("ann", "watch");
    let path = site.data_dir().join("audit.log");
    let whole = fs::read_to_string(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 20]).unwrap();

    let hub = site.start(&[AA.plain("")]);
    hub.token_for("bob", "watch");
    assert_eq!(column(&hub.get("/audit"), "outcome"), json!(["done", "begun"]));
    assert_says(&hub.matip(&["audit"]), "name=ann rights=watch -> UNFINISHED");
}

#[test]
fn the_files_rotate_and_the_oldest_goes() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain("")]);
    for number in 1..=AUDIT_FILES + 2 {
        if let Ok(file) = fs::OpenOptions::new().write(true).open(site.data_dir().join("audit.log")) {
            file.set_len(AUDIT_FILE_BYTES).unwrap();
        }
        hub.post("/tokens", json!({ "name": format!("t{number}") }));
    }
    let names = fs::read_dir(site.data_dir()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with("audit.log")).count(), AUDIT_FILES);
    assert_eq!(column(&hub.get("/audit"), "number"), Value::from_iter((3..=AUDIT_FILES + 2).rev()));
}

#[test]
fn an_unwritable_log_blocks_no_action_and_is_reported() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain("")]);
    fs::create_dir(site.data_dir().join("audit.log")).unwrap();
    hub.token_for("ann", "watch");
    hub.expect_log("cannot write the audit log");
    assert_says(&hub.switch().log(), r#"\"name\":\"ann\""#);
    assert_eq!(metric(&hub, "matip_audit_unwritten_total"), 2.0);
}
