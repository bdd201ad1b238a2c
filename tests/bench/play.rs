//! `matip bench --profile`. A slow machine can only lower a rate or lengthen a time, so the tests assert only upper
//! bounds on rates and lower bounds on times.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use matip_lab::bench::site::{Location, SocketKind};
use matip_lab::bench::switch::{LocalSwitch, SwitchSettings};
use matip_lab::bench::workload::Preset;
use matip_lab::bench::{RunConfig, play};
use matip_lab::profile::Profile;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{MATIP, assert_fails, bench, number, privileged, results, with_file};

/// Plays in real time, so that the times in a profile are those of the play.
const TWO_SECONDS: &str = "--until 00:00:02";

fn play(profile: &str, options: &str) -> Value {
    results(&with_file("p.toml", profile, &format!("bench --json --profile p.toml {options}"))).remove(0)
}

fn warns(played: &Value, words: &str) -> bool {
    played["warnings"].to_string().contains(words)
}

/// Integrates a rate over the timeline.
fn total(played: &Value, rate: &str) -> f64 {
    let mut before = 0.0;
    let count = |sample: &Value| {
        let at = number(&sample["at_seconds"]);
        number(&sample[rate]) * (at - std::mem::replace(&mut before, at))
    };
    played["timeline"].as_array().unwrap().iter().map(count).sum::<f64>().round()
}

/// Both links send and receive on parallel sessions, and the carrier fails twice with much in flight.
const OUTAGES: &str = r#"
rate = 1000
link = [
    { name = "host", sessions = 2, window = 300, rtt = "10ms" },
    { name = "carrier", sessions = 3, window = 300, rtt = "100ms" },
]
message = [
    { type = "MVT", size = [90, 900], priority = "QU", fan_out = 2 },
    { type = "SSM", size = [90, 3000], priority = "deferred", fan_out = 2 },
]
outage = [
    { link = "carrier", at = "00:00:00.5", lasts = "500ms" },
    { link = "carrier", at = "00:00:01.2", lasts = "1ms" },
]
"#;

fn assert_survives_outages(played: &Value) {
    assert_eq!(number(&played["delivered"]), 2.0 * number(&played["accepted"]), "{played}");
    assert_eq!(total(played, "offered_per_second"), number(&played["offered"]));
    let [first, _] = &played["events"].as_array().unwrap()[..] else { panic!("{played}") };
    assert_eq!((&first["kind"], &first["link"]), (&"outage".into(), &"carrier".into()));
    assert_eq!((number(&first["start_seconds"]), number(&first["end_seconds"])), (0.5, 1.0));
    // A message that was due just after the carrier failed cannot have arrived before the carrier returned.
    assert!(number(&played["latency"]["max_seconds"]) > 0.48, "{played}");
    let priorities = played["latency_by_priority"].as_array().unwrap();
    assert_eq!(Vec::from_iter(priorities.iter().map(|of| &of["priority"])), ["urgent", "deferred"]);
    assert_eq!(
        priorities.iter().map(|of| number(&of["count"])).sum::<f64>(),
        2.0 * number(&played["offered"])
    );
}

#[test]
fn every_copy_survives_outages_on_loopback_and_on_the_bed() {
    let played = play(OUTAGES, &format!("{TWO_SECONDS} --loopback"));
    assert_eq!((&played["subject"], &played["place"]), (&"kernel-sync".into(), &"loopback".into()));
    assert_survives_outages(&played);
    if privileged::bed(Default::default()).is_some() {
        let on_bed = play(OUTAGES, TWO_SECONDS);
        assert_eq!((&on_bed["subject"], &on_bed["place"]), (&"xdp-sync".into(), &"veth".into()));
        assert_survives_outages(&on_bed);
        assert_eq!(on_bed["offered"], played["offered"], "the seed is the same");
    }
}

/// A profile in which link `in` sends to link `out`. The argument `out` holds further keys of that link.
fn one_way(rate: u32, out: &str) -> String {
    format!(
        "rate = {rate}\n[[message]]\ntype = 'MVT'\nsize = 200\n\
         [[link]]\nname = 'in'\nreceives = 0\nwindow = 999\nrtt = '60ms'\n\
         [[link]]\nname = 'out'\nsends = 0\n{out}\n"
    )
}

#[test]
fn a_window_over_a_distance_bounds_the_rate_and_what_cannot_drain_is_still_verified() {
    let profile = one_way(2000, "sessions = 2\nwindow = 5\nrtt = '80ms'\nack_delay = '20ms'");
    let played = play(&profile, "--loopback --duration 1s");
    let last = played["timeline"].as_array().unwrap().last().unwrap();
    // Ten messages leave at once, and ten more in each tenth of a second.
    assert!(total(&played, "delivered_per_second") <= 10.0 + 100.0 * number(&last["at_seconds"]), "{played}");
    assert!(number(&played["latency"]["curve"][0]["seconds"]) > 0.0699, "half of each round trip: {played}");
    assert_eq!(
        number(&last["backlog"]),
        total(&played, "accepted_per_second") - total(&played, "delivered_per_second")
    );
    assert!(
        warns(&played, "the backlog did not drain") && played["delivered"] == played["accepted"],
        "{played}"
    );
}

#[test]
fn a_backlog_drains_no_faster_than_the_window_allows() {
    let profile =
        one_way(200, "window = 20\nrtt = '50ms'\n[[outage]]\nlink = 'out'\nat = '00:00'\nlasts = '6h'");
    let played = play(&profile, "--loopback --subjects kernel --duration 3s");
    let (outage, samples) = (&played["events"][0], played["timeline"].as_array().unwrap());
    let mut during = samples.iter().filter(|sample| number(&sample["at_seconds"]) < 0.75);
    assert!(during.all(|sample| sample["delivered_per_second"] == 0.0), "{played}");
    let peak = number(&outage["peak_backlog"]);
    assert!(samples.iter().all(|sample| number(&sample["backlog"]) <= number(&played["peak_backlog"])));
    assert!(peak > 0.0 && peak <= number(&played["accepted"]), "{played}");
    // One window leaves at once, and one may be left. The rest go at 400 a second.
    assert!(number(&played["drain_seconds"]) >= (peak - 40.0) / 400.0, "{played}");
}

#[test]
fn a_slow_receiver_takes_no_more_than_its_rate() {
    let profile =
        one_way(500, "window = 2\n[[slowdown]]\nlink = 'out'\nat = '00:00'\nlasts = '1d'\nrate = 20");
    let played = play(&profile, "--loopback --duration 1s");
    let before_the_end = |sample: &&Value| number(&sample["at_seconds"]) < 1.0;
    let slowed =
        Vec::from_iter(played["timeline"].as_array().unwrap().iter().filter(before_the_end).cloned());
    assert!(total(&serde_json::json!({ "timeline": slowed }), "delivered_per_second") <= 23.0, "{played}");
    assert_eq!(
        (&played["events"][0]["kind"], &played["delivered"]),
        (&"slowdown".into(), &played["accepted"])
    );
}

#[test]
fn unsent_messages_are_reported_and_count_in_the_latency() {
    let profile = one_way(1000, "").replace("window = 999", "window = 1");
    let played = play(&profile, "--loopback --duration 500ms");
    assert!(number(&played["accepted"]) < 100.0 && warns(&played, "the load was not carried"), "{played}");
    assert_eq!(played["latency"]["count"], played["offered"]);
    assert!(number(&played["latency"]["p50_seconds"]) > 2.0, "{played}");
}

#[test]
fn the_load_follows_the_curve_bursts_scale_growth_and_seed() {
    let profile = format!(
        "curve = [0, 1, 0, 2]\ngrowth = '100%'\n{}[[burst]]\nat = '18:00'\nlasts = '3h'\nfactor = 3\n",
        one_way(1000, "window = 999")
    );
    let offered = |options: &str| {
        let played = play(&profile, &format!("--loopback --subjects kernel --duration 500ms {options}"));
        (number(&played["offered"]), number(&played["compression"]))
    };
    // The traffic is 1/8 s at 500 a second, 1/16 s at 3,000 and 1/16 s at 1,000. Both runs scale it by 8, to 2,500 messages.
    let (whole, other_seed) = (offered("--scale 2 --years 2"), offered("--scale 8 --seed 2"));
    assert!(
        [whole.0, other_seed.0].iter().all(|count| (2350.0..2650.0).contains(count)),
        "{whole:?} {other_seed:?}"
    );
    assert!(whole.0 != other_seed.0 && whole.1 == 172_800.0);
    assert_eq!(offered("--from 12:00 --until 18:00"), (0.0, 43_200.0));
}

#[test]
fn a_shipped_profile_is_played_by_name_and_called_illustrative() {
    let output = bench(Command::new(MATIP), "--loopback --profile disruption --duration 1s");
    let table = String::from_utf8_lossy(&output.stdout);
    for part in [
        "disruption (illustrative): 145 links",
        "at 86,400 times the clock",
        "  emergency",
        "outage, carrier",
    ] {
        assert!(table.contains(part), "{part:?} in {table}{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_generator_that_lacks_cpu_says_so() {
    let mut command = Command::new(MATIP);
    command.args("bench --json --loopback --profile regional --duration 1s".split(' '));
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut child = command.stdout(report.reopen().unwrap()).stderr(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        for signal in [Signal::STOP, Signal::CONT] {
            kill_process(Pid::from_child(&child), signal).unwrap();
            thread::sleep(Duration::from_millis(100));
        }
    }
    let played = &serde_json::from_reader::<_, Value>(report).unwrap()[0];
    assert!(played["generator_limited"] == true && warns(played, "may be its own"), "{played}");
}

/// Plays against a real switch whose configuration has been through a `sed` script.
fn against_tampered(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (text, program) = (folder.path().join("text"), folder.path().join("tampered"));
    fs::write(&text, format!("#!/bin/sh\nsed -i '{script}' \"$4\" && exec '{MATIP}' \"$@\"\n")).unwrap();
    // If this process wrote the program itself, another test's fork could hold it open and make it fail with ETXTBSY.
    assert!(Command::new("install").args([&text, &program]).status().unwrap().success());
    let config = RunConfig {
        location: Location::Loopback,
        generator: SocketKind::Kernel,
        duration: Duration::from_millis(300),
        timeout: Duration::from_secs(3),
        ..RunConfig::new(Preset::Chatty.into()).unwrap()
    };
    let subject = LocalSwitch {
        program,
        settings: SwitchSettings { backend: SocketKind::Kernel, batap: true, sync: false },
    };
    let profile = Profile::parse(&one_way(500, "window = 1\nrtt = '50ms'"), "test").unwrap();
    format!("{:#}", play::run(&config, &subject, &profile, &Default::default()).unwrap_err())
}

#[test]
fn a_switch_that_loses_misroutes_or_repeats_fails_the_play() {
    for (script, cause) in [
        (r#"s/^window = 1$/&\nexpire_after = "1ms"/"#, "lost: "),
        (r#"s/^link = "s1"/link = "s0"/"#, "misrouted: "),
        (r#"s/^ack_timeout.*/ack_timeout = "5ms"\ntries = 200/"#, "marked, for no reason"),
    ] {
        let error = against_tampered(script);
        assert!(error.contains(cause), "{cause:?} in {error}");
    }
}

#[test]
fn an_impossible_play_is_wrong_usage() {
    for (options, cause) in [
        ("--profile hub --from 10:00 --until 09:00", "--from must be earlier"),
        ("--profile hub --from 7pm", "24-hour clock"),
        ("--profile hub --scale 0", "more than zero"),
        ("--profile hub --scale 1e9", "lower --scale"),
        ("--profile hub --years 1e9", "from 0 to 100"),
        ("--profile hub --duration 2d", "to a day"),
        ("--profile hub --rate 5", "cannot be used with"),
        ("--profile hub --max-p99 1s", "needs a --sweep"),
        ("--seed 3", "--profile"),
    ] {
        assert_fails(&bench(Command::new(MATIP), &format!("--loopback {options}")), 2, cause);
    }
}
