//! `matip bench --sweep`. The rules for the knee have unit tests; here the only knee comes from too small a window.

use std::process::Command;

use super::{MATIP, assert_fails, bench, number, results, with_file};

/// All 200 messages come due in the first tenth of the play. A window of 1 carries 10 a second.
const DISTANT: &str = "rate = 1000\ncurve = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0]\n\
                       link = [{name = 'far', rtt = '100ms'}]\nmessage = [{type = 'MVT', size = 200}]";

#[test]
fn the_knee_is_where_the_window_stops_starving_a_distant_link() {
    let options = "bench --loopback --subjects kernel --profile p.toml --duration 2s --sweep window=500,1";
    let output = with_file("p.toml", DISTANT, options);
    let table = String::from_utf8_lossy(&output.stdout);
    let marked = Vec::from_iter(table.lines().filter(|line| line.ends_with("<- knee")));
    assert!(matches!(marked[..], [line] if line.starts_with("500 ")), "{table}");
    assert!(table.contains("the knee is at window 500,") && table.contains("; at 1, it delivers"), "{table}");
}

#[test]
fn a_range_of_a_workload_gives_rising_points_that_are_possible() {
    let options = "--json --loopback --warm-up 0s --duration 50ms --repeats 1 --sweep sessions=2..9";
    let sweep = &results(&bench(Command::new(MATIP), options))[0];
    let points = sweep["points"].as_array().unwrap();
    let values = Vec::from_iter(points.iter().map(|point| number(&point["value"])));
    assert_eq!((&sweep["parameter"], &values[..]), (&"sessions".into(), &[2.0, 4.0, 6.0, 8.0, 10.0][..]));
    assert!(
        points
            .iter()
            .all(|point| point["offered_per_second"].is_null() && number(&point["latency"]["count"]) > 0.0)
    );
    assert_eq!(sweep["knee"].is_null(), sweep["verdict"].as_str().unwrap().starts_with("no knee: "));
}

#[test]
fn an_impossible_sweep_is_refused_before_any_run() {
    for (options, cause) in [
        ("colour=1,2", "the parameters are rate, sessions"),
        ("window", "such as window=1,4,16"),
        ("window=4", "2 to 100 values"),
        ("window=1.5,2", "not a whole number"),
        ("window=1,1000", "window 1,000: --window is 1000"),
        ("rate=9..1", "rises"),
        ("rate=1,000,2,000", "above zero"),
        ("rtt=1ms,2ms", "only a --profile"),
        ("rtt=1,2 --profile hub", "with its unit"),
        ("sessions=1,100 --profile hub", "from 1 to 28"),
        ("routes=1,2 --profile hub", "no such parameter"),
    ] {
        assert_fails(&bench(Command::new(MATIP), &format!("--loopback --sweep {options}")), 2, cause);
    }
}
