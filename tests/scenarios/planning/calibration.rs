//! `matip plan --bench` derives a host's costs from a benchmark's results.

use serde_json::{Value, json};

use super::{WorkDir, assert_near, assert_says, entry};

/// Returns real runs, with their figures replaced by those of a known host. Its worker takes 1 µs a message, 2 µs a
/// further copy, 3 ns a byte and 4 µs a turn. Its journal takes 5 µs a message, 10 ns a byte and 3 ms a commit.
fn known_host(dir: &WorkDir) -> Vec<Value> {
    let printed = dir.run("bench --calibrate --loopback --json --repeats 1 --warm-up 0s --duration 20ms");
    let mut runs: Vec<Value> = serde_json::from_str(&printed).unwrap();
    for run in &mut runs {
        let [size, window, fan_out] =
            ["message_bytes", "window", "fan_out"].map(|key| run["traffic"][key].as_f64().unwrap());
        let seconds = match (run["subject"].as_str().unwrap(), run["traffic"]["rate"].as_f64()) {
            ("kernel", None) => {
                1e-6 + 2e-6 * (fan_out - 1.0) + (1.0 + fan_out) * (3e-9 * size + 4e-6 / window)
            }
            ("kernel-sync", None) => 5e-6 + 10e-9 * (size + f64::from(64 + 16 + 8 + 28)),
            (_, rate) => 1.0 / rate.unwrap(),
        };
        run["messages_per_second"] = json!(fan_out / seconds);
        run["latency_microseconds"]["p50"] = json!(3000);
    }
    runs
}

#[test]
fn the_costs_come_from_the_runs_and_the_rest_is_called_assumed() {
    let dir = WorkDir::new();
    let runs = known_host(&dir);
    let plan = |runs: &[Value]| {
        // PowerShell saves a command's output as UTF-16 with a byte-order mark and CRLF.
        let text = serde_json::to_string_pretty(runs).unwrap().replace('\n', "\r\n");
        dir.write(
            "host.json",
            Vec::from_iter([0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes)),
        );
        dir.plan("--bench host.json --rate 50000 --size 1000 --fan-out 2 --window 100")
    };
    let sources = |plan: &Value| {
        ["Worker: a byte in or out", "Journal: a byte", "Wait for a commit"]
            .map(|name| entry(&plan["inputs"], "name", name)["source"].clone())
    };

    let whole = plan(&runs);
    assert_eq!(sources(&whole), ["measured"; 3]);
    assert_says(&whole["measured_on"], "the kernel backend");
    // 1 + 2 + 9 + 12 µs, so 50,000 a second keep 1.2 workers busy.
    assert_near(&whole["worker_per_second"], 1.0 / 24e-6);
    assert_near(&whole["worker_saturated_per_second"], 1.0 / 12.12e-6);
    assert_eq!((&whole["workers"], &whole["cores"]), (&json!(2), &json!(4)));
    assert_near(&whole["journal_per_second"], 1.0 / (5e-6 + 10e-9 * f64::from(1064 + 2 * (24 + 28))));
    assert_near(&whole["commits_per_second"], 1.0 / 0.003);

    // One ordinary run tells the size of a worker's costs, but not their proportions.
    assert_eq!(sources(&plan(&runs[..1])), ["scaled", "assumed", "assumed"]);
    assert_near(&dir.plan("--bench host.json --rate 1 --size 200")["worker_per_second"], 1.0 / 10.2e-6);

    for (field, value, cause) in [
        ("messages_per_second", json!(0), "cannot be"),
        ("subject", json!("target"), "none of its runs"),
        ("traffic", json!(null), "is not what `matip bench --json`"),
    ] {
        let mut run = runs[0].clone();
        run[field] = value;
        dir.write("bad.json", json!([run]).to_string());
        dir.fails("plan --rate 1 --bench bad.json", 1, cause);
    }
    dir.fails("plan --rate 1 --bench host.json --report host.html", 1, "would replace host.json");
    dir.fails("bench --calibrate --window 3", 2, "cannot be used with");
}
