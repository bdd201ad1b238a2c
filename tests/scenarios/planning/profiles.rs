//! Plans for profiles: the curve, priorities, bursts, and what a peer holds back.

use serde_json::{Value, json};

use super::{WorkDir, assert_near, assert_says, entry};

const HOUR: f64 = 3600.0;

/// Plans a profile in which `far` carries 2 × 10 ÷ 100 ms = 200 messages a second, and sends `share` per cent of all.
fn plan(head: &str, share: u32, tail: &str, options: &str) -> Value {
    let dir = WorkDir::new();
    dir.write(
        "day.toml",
        format!(
            "{head}
            [[link]]\nname = 'near'\nwindow = 999\nrtt = '1ms'\nsends = {}\nreceives = 0
            [[link]]\nname = 'far'\nsessions = 2\nwindow = 10\nrtt = '100ms'\nsends = {share}\nreceives = 1
            [[message]]\ntype = 'MVT'\nshare = 1\nsize = 100\npriority = 'urgent'
            [[message]]\ntype = 'PNL'\nshare = 3\nsize = [400, 600]
            {tail}",
            100 - share
        ),
    );
    dir.plan(&format!("day.toml {options}"))
}

#[test]
fn an_outage_falls_on_the_worst_hours_and_drains_in_those_that_follow() {
    // Six hours each of 150, 50, 50 and 100 a second. The worst eight run through midnight.
    let plan = plan("rate = 150\ncurve = [3, 1, 1, 2]", 0, "", "--outage 8h --link far");
    assert_near(&plan["outage"]["start_seconds"], 22.0 * HOUR);
    assert_near(&plan["backlog_messages"], 1100.0 * HOUR);
    assert_near(&plan["backlog_bytes"], 1100.0 * HOUR * 400.0);
    assert_near(&plan["with_sessions"]["drain_seconds"], 1100.0 / 150.0 * HOUR);
    assert_near(&plan["mean_per_second"], 87.5);
    // The urgent quarter has the whole link, and goes first.
    assert_near(&entry(&plan["priorities"], "priority", "urgent")["clear_seconds"], 275.0 / 187.5 * HOUR);
    let wait =
        |priority| entry(&plan["priorities"], "priority", priority)["wait_seconds"].as_f64().unwrap() - 0.002;
    // By Cobham's formula, the ratio of the waits is 1 − load.
    assert_near(&json!(wait("urgent") / wait("normal")), 0.25);
    assert_eq!(entry(&plan["links"], "link", "near")["outage"], Value::Null);
}

#[test]
fn a_drain_of_weeks_is_followed_through_the_days() {
    // Each day leaves 200 − 195 a second to spare, so a day's backlog takes 39 of them.
    let plan = plan("rate = 200\ncurve = [20, 19]", 0, "", "--outage 24h --link far");
    assert_near(&plan["with_sessions"]["drain_seconds"], 39.0 * 24.0 * HOUR);
    assert_says(&plan["obstacles"], "takes 39 days to drain, where 24 h is allowed");
}

#[test]
fn what_the_peer_held_back_comes_on_top() {
    let plan = plan("rate = 100", 50, "[[outage]]\nlink = 'far'\nat = '03:00'\nlasts = '1000s'", "");
    assert_eq!(plan["backlog_messages"], 50_000);
    // With 2 ms for a commit the peer sends 196 a second until its own 50,000 are gone, and all of that comes back.
    let sending = 20.0 / 0.102;
    let peak = 50_000.0 + (50.0 + sending - 200.0) * 50_000.0 / (sending - 50.0);
    assert_near(&plan["with_sessions"]["peak_backlog_messages"], peak);
    assert_near(&plan["with_sessions"]["drain_seconds"], 1000.0);
}

#[test]
fn a_slowdown_and_a_burst_leave_a_backlog_too() {
    let slow =
        plan("rate = 100", 0, "[[slowdown]]\nlink = 'far'\nat = '03:00'\nlasts = '100s'\nrate = 40", "");
    assert_eq!(slow["backlog_messages"], 6000);
    assert_near(&slow["with_sessions"]["drain_seconds"], 60.0);

    let burst = plan("rate = 100", 0, "[[burst]]\nat = '07:00'\nlasts = '10min'\nfactor = 5", "");
    assert_eq!(
        (&burst["sessions_minimum"], &burst["rush"]["backlog_messages"]),
        (&json!(5), &json!(180_000))
    );
    assert_says(&burst["obstacles"], "by 07:10, 180,000 messages wait, which take 30 min to drain");
}

#[test]
fn the_shipped_profiles_can_be_served() {
    let dir = WorkDir::new();
    for name in ["regional", "hub", "disruption"] {
        let plan = dir.plan(name);
        assert_says(&plan["recommendation"], "Recommended: ");
        assert_eq!((&plan["illustrative"], &plan["future"]["years"]), (&json!(true), &json!(5.0)));
    }
}
