//! `matip plan` for one link, with options instead of a profile.

use serde_json::{Value, json};

use super::{WorkDir, assert_near, assert_says, entry};

/// One session carries 7 ÷ 20 ms = 350 messages a second.
const LINK: &str = "--size 500 --rtt 20ms --window 7";

fn plan(options: &str) -> Value {
    WorkDir::new().plan(&format!("{LINK} {options}"))
}

fn sessions(plan: &Value) -> [u64; 2] {
    ["sessions_minimum", "sessions_recommended"].map(|field| plan[field].as_u64().unwrap())
}

#[test]
fn the_answer_leads_with_the_recommendation() {
    let plan = plan("--rate 2000 --outage 4h");
    assert_eq!((&plan["backlog_messages"], sessions(&plan)), (&json!(28_800_000), [6, 12]));
    assert_near(&plan["with_minimum"]["drain_seconds"], 80.0 * 3600.0);
    assert_near(&plan["with_recommended"]["drain_seconds"], 28.8e6 / (4200.0 - 2000.0));
    assert_eq!(plan["bottleneck"], "windows to the link");

    let text = WorkDir::new().run(&format!("plan {LINK} --rate 2000 --outage 4h")).replace('\n', " ");
    assert!(text.starts_with("Recommended: 12 sessions for the link"), "{text}");
    for words in ["drains in 80 h", "2,000/s ÷ 350/s = 5.71, so 6", "Nothing was measured on this host"] {
        assert!(text.contains(words), "{words:?} in {text}");
    }
    for (input, source) in [("Rate", "given"), ("Wait for a commit", "assumed"), ("Retention", "switch")] {
        assert_eq!(entry(&plan["inputs"], "name", input)["source"], source);
    }
}

#[test]
fn the_time_to_drain_and_the_delay_of_acknowledgements_count() {
    // 2,000 + 28,800,000 ÷ 3,600 s = 10,000 a second.
    assert_eq!(sessions(&plan("--rate 2000 --outage 4h --drain-within 1h")), [6, 29]);
    // A session now carries 7 ÷ 270 ms.
    assert_eq!(sessions(&plan("--rate 2000 --outage 4h --ack-delay 250ms")), [78, 155]);
    // With a very long time to drain, the headroom decides: 2,000 ÷ 0.7 ÷ 350.
    assert_eq!(sessions(&plan("--rate 2000 --outage 4h --drain-within 30d")), [6, 9]);
}

#[test]
fn an_exact_fit_takes_no_further_session_and_never_drains() {
    for count in [1, 3, 6, 7, 11, 19, 57, 101] {
        assert_eq!(sessions(&plan(&format!("--rate {} --headroom 0%", 350 * count))), [count; 2]);
    }
    assert_eq!(sessions(&plan("--rate 2100.01"))[0], 7);
    assert_eq!(sessions(&plan("--rate 2450"))[1], 10);

    let plan = plan("--rate 2100 --outage 1h");
    assert_eq!(sessions(&plan), [6, 12]);
    assert_eq!(plan["with_minimum"]["drain_seconds"], Value::Null);
    assert_says(&plan["recommendation"], "with that the backlog never drains");
    assert_near(&plan["with_recommended"]["drain_seconds"], 3600.0);
    assert_eq!(plan["obstacles"], json!([]));
}

#[test]
fn a_load_that_can_never_drain_is_called_so() {
    let short = plan("--rate 2000 --outage 1h --sessions 5");
    assert_eq!(short["with_sessions"]["drain_seconds"], Value::Null);
    assert_eq!(short["with_sessions"]["peak_backlog_messages"], Value::Null);
    assert_eq!(short["priorities"][0]["wait_seconds"], Value::Null);
    // 4,000 a second fill 80 window slots, which is 16 on each of five sessions.
    assert_says(&short["obstacles"], "a backlog never drains. Give it 12 sessions, or a window of 16.");

    let flood = plan("--rate 1e9 --outage 30d");
    assert_eq!(flood["backlog_messages"], 2_592_000_000_000_000_u64);
    assert_says(&flood["recommendation"], "This cannot be done as asked");
    for words in ["The journal can take", "The network port", "The workers", "at most 4,096 sessions"] {
        assert_says(&flood["obstacles"], words);
    }
}

#[test]
fn each_origin_keeps_to_one_session() {
    let one = plan("--rate 2000 --outage 4h --origins 1");
    assert_near(&one["with_recommended"]["capacity_per_second"], 350.0);
    assert_says(&one["obstacles"], "too few origins");
    assert_says(&one["obstacles"], "A window of 80");
    // With 12 to 19 sessions, some session has two of the 20 origins, and a tenth of 4,000 is more than it carries.
    assert_eq!(sessions(&plan("--rate 2000 --outage 4h --origins 20")), [7, 20]);
    assert_eq!(sessions(&plan("--rate 2000 --outage 4h --origins 1000")), [6, 12]);
}

#[test]
fn the_host_follows_from_the_journals_format() {
    let plan = plan("--rate 2000 --outage 4h --fan-out 2 --retain-for 30d --headroom 20%");
    // A record has a header, the text, and a delivery, an addressee and an outcome for each copy. A commit takes 2 ms.
    let records = f64::from(64 + 500 + 2 * (16 + 8 + 28));
    let per_second = 2000.0 * records + 500.0 * f64::from(72 + 17);
    let journal = per_second * 30.0 * 86_400.0;
    assert_near(&plan["journal_bytes"], journal);
    let spares = 4.0 * 67_108_864.0 + 28.8e6 * records / 16.0;
    assert_near(&plan["disk_bytes"], (journal + spares + 2.0 * 28.0 * 28.8e6) / 0.8);
    assert_near(&plan["disk_bytes_per_second"], 2.0 * per_second + 500.0 * 4096.0);
    assert_near(
        &plan["memory_bytes"],
        64e6 + 12.0 * (12_000.0 + 2.0 * 7.0 * 508.0) + 268_435_456.0 + 17.0 * 28.8e6,
    );
    assert_near(&plan["sent_bits_per_second"], 2000.0 * 8.0 * f64::from(2 * (508 + 90) + 10 + 90));
    assert!(!plan["notes"].to_string().contains("retain_size"));
}

#[test]
fn less_headroom_than_the_archive_leaves_free_needs_a_retain_size() {
    assert_says(&plan("--rate 2000 --outage 4h --headroom 10%")["notes"], "Set `retain_size`");
}

#[test]
fn growth_compounds_and_fills_the_sessions_of_today() {
    let plan = plan("--rate 1000 --sessions 8 --growth 100% --years 3 --outage 1h");
    assert_eq!((sessions(&plan), sessions(&plan["future"])), ([3, 6], [23, 46]));
    assert_eq!(plan["future"]["backlog_messages"], 28_800_000);
    assert_near(&plan["loads"][0]["full_in_years"], 2.8_f64.log2());
    assert_says(&plan["future"]["obstacles"], "never drains");
}

#[test]
fn nothing_at_all_is_planned_too() {
    let dir = WorkDir::new();
    for options in
        ["--rate 0 --outage 1h", "--rate 5 --rtt 0s --outage 0s", "--rate 1e-300 --outage 1ns --growth -99%"]
    {
        let plan = dir.plan(&format!("{options} --report zero.html"));
        assert_eq!((&plan["backlog_messages"], sessions(&plan)), (&json!(0), [1, 1]), "{options}");
        dir.run("report zero.json --out again.html");
        assert!(!dir.read("again.html").contains("NaN"), "{options}");
    }
}

#[test]
fn absurd_input_is_refused_with_its_cause() {
    let dir = WorkDir::new();
    for (options, status, cause) in [
        ("", 2, "<PROFILE>"),
        ("--rate -5", 2, "from 0 to 1000000000"),
        ("--rate NaN", 2, "from 0 to"),
        ("--rate 2,000", 2, "no separators"),
        ("--rate 1 --size 0", 2, "from 1 to 65527"),
        ("--rate 1 --window 0", 2, "1..=999"),
        ("--rate 1 --rtt 20", 2, "with its unit"),
        ("--rate 1 --outage 5M", 2, "minutes or months"),
        ("--rate 1 --outage 1y", 2, "at most 30 days"),
        ("--rate 1 --drain-within 0s", 2, "more than zero"),
        ("--rate 1 --growth 0.05", 2, "-99% to 1000%"),
        ("--rate 1 --headroom 100%", 2, "0% to 95%"),
        ("hub --rate 1", 2, "cannot be used with"),
        ("hub --link nowhere", 1, "it has carrier, second-carrier"),
        ("--rate 1000 --growth 1000% --years 100", 1, "fewer --years"),
    ] {
        dir.fails(&format!("plan {options}"), status, cause);
    }
}
