//! The metrics, and the files that are generated from their catalogue or name them: the manual, the alerts and the
//! dashboard.

use std::io::Write;
use std::process::{Command, Stdio};

use matip_server::admin::metrics::catalogue;

use super::*;

on_both_backends!(metrics_agree_with_the_traffic_and_leave_no_counter_out);

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/monitoring");

#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let mut command = Command::new("promtool");
    command
        .args(arguments)
        .current_dir(MONITORING)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let Ok(mut child) = command.spawn() else { return privileged::skip("no promtool").unwrap_or(()) };
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

fn metrics_agree_with_the_traffic_and_leave_no_counter_out(site: Site) {
    let odd = "[[link]]\nname = 'a\"b\\é'\nbatap = true\nallow = ['HOST20']".to_owned();
    let hub = site.start(&[AA.plain(""), BA.plain(""), CX.batap("queue_limit = 100"), odd]);
    let (aa, ba) = (hub.plain(AA), hub.plain(BA));
    aa.send_numbered("BA", 0..50);
    (0..50).for_each(|_| drop(ba.payload()));
    aa.send_numbered("CX", 0..3);
    hub.expect_count("accepted", 53);
    std::thread::sleep(Duration::from_millis(260));
    let cx = hub.batap(CX);
    cx.payload();
    cx.acknowledge(1);
    hub.expect_count("delivered", 51);
    wait_for_link(&hub, "CX", |link| link["depth"]["urgent"] == 2);
    for (series, value) in [
        ("matip_accepted_total", 53),
        (r#"matip_link_received_total{link="AA"}"#, 53),
        (r#"matip_link_delivered_total{link="BA"}"#, 50),
        (r#"matip_link_delivered_total{link="CX"}"#, 1),
        (r#"matip_link_depth{link="CX",priority="urgent"}"#, 2),
        (r#"matip_link_state{link="a\"b\\é",state="down"}"#, 1),
        (r#"matip_links{state="up"}"#, 3),
        ("matip_commit_latency_seconds_count", 53),
        (r#"matip_delivery_latency_seconds_bucket{le="120"}"#, 51),
        ("matip_journal_durable", 1),
    ] {
        assert_eq!(metric(&hub, series), f64::from(value), "{series}");
    }
    let quick = metric(&hub, r#"matip_delivery_latency_seconds_bucket{le="0.25"}"#);
    assert!(quick <= 50.0, "one has waited longer");
    assert!(metric(&hub, "matip_commit_latency_seconds_sum") > 0.0);
    assert!(metric(&hub, "matip_resident_memory_bytes") > 1e6);

    let text = hub.http("GET /metrics", &[], "").body;
    for name in hub.report().interfaces.iter().flat_map(|interface| interface.counters.keys()) {
        assert_says(&text, &format!("\nmatip_interface_{name}"));
    }
    assert_says(&text, r#"matip_commit_latency_seconds_bucket{le="0.00005"}"#);
    promtool(&["check", "metrics"], &text);
    (2..=3).for_each(|serial| cx.acknowledge(serial));
}

#[test]
fn every_counter_of_udp_is_a_metric() {
    let mut site = Site::loopback();
    site.listener = "transport = 'udp'";
    let hub = site.start(&[AA.plain("")]);
    let (text, udp) = (hub.http("GET /metrics", &[], "").body, hub.report().udp);
    assert!(!udp.is_empty());
    udp.keys().for_each(|name| assert_says(&text, &format!("\nmatip_udp_{name}")));
}

#[test]
fn the_counters_page_is_made_from_the_catalogue() {
    let mut tables = String::new();
    for group in catalogue() {
        tables += &format!("\n### {}\n\n| Name | Meaning |\n|---|---|\n", group.title);
        for metric in group.metrics {
            let labels = format!("{{{}}}", metric.labels.join(",")).replace("{}", "");
            tables += &format!("| `{}{labels}` | {} |\n", metric.name, metric.meaning);
        }
    }
    expect_page_to_end("counters.md", "## The catalogue\n", &tables);
}

#[test]
fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let known: Vec<_> = catalogue().into_iter().flat_map(|group| group.metrics).collect();
    for file in ["alerts.yml", "dashboard.json", "../../docs/monitoring.md"] {
        let text = fs::read_to_string(format!("{MONITORING}/{file}")).unwrap();
        let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("matip_")).collect();
        assert!(!named.is_empty(), "{file}");
        for name in named {
            let exists = known.iter().any(|metric| match name.strip_prefix(&metric.name) {
                Some("_bucket" | "_sum" | "_count") => metric.kind == "histogram",
                rest => rest == Some(""),
            });
            assert!(exists, "{file} names {name}");
        }
    }
}

#[test]
fn the_alerts_fire_and_the_dashboards_queries_parse() {
    promtool(&["test", "rules", "../../tests/scenarios/admin/alerts.yml"], "");

    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{MONITORING}/dashboard.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |target: &Value| json!({ "alert": "Panel", "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "1m") });
    let rules = json!({ "groups": [{ "name": "panels", "rules": Vec::from_iter(targets.map(rule)) }] });
    promtool(&["check", "rules", "--lint=none", "/dev/stdin"], &rules.to_string());
}
