//! `matip profile`: reading profiles, and deriving them from traffic counts.

use std::process::{Command, Output};

use matip_lab::profile::{Effect, Profile};
use serde_json::{Value, json};

use super::{MATIP, assert_fails, results, with_file};

const VALID: &str = r#"rate = 10
curve = [1, 2]
[[link]]
name = "host"
[[link]]
name = "stations"
count = 3
rtt = "20ms"
[[message]]
type = "MVT"
size = [100, 300]
fan_out = 2
[[burst]]
at = "13:00"
every = "6h"
lasts = "1h"
factor = 3
[[outage]]
link = "host"
at = "06:00"
lasts = "4h"
"#;

fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn totals(profile: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&printed(with_file("p.toml", profile, "profile check --json p.toml"))).unwrap()
}

#[test]
fn a_profile_adds_up_however_it_was_saved() {
    let expected = json!({
        "name": "p", "description": null, "illustrative": false, "links": 4, "sessions": 4,
        "messages_per_day": (12 * 5 + 10 * 10 + 2 * 30) as f64 * 3600.0, "peak_per_second": 30.0, "peak_at": "13:00",
        "mean_message_bytes": 200.0, "copies_per_message": 2.0, "events": 3,
    });
    let windows = format!("\u{FEFF}{}", VALID.replace('\n', "\r\n"));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [VALID.as_bytes(), windows.as_bytes(), &wide] {
        assert_eq!(totals(saved), expected);
    }
}

#[test]
fn no_link_gets_a_message_twice_and_the_excess_goes_to_the_others() {
    let profile =
        Profile::parse(&VALID.replace("\"host\"\n[[l", "\"host\"\nreceives = 3\n[[l"), "p").unwrap();
    for (fan_out, expected) in [(1, [0.75, 0.25 / 3.0]), (2, [1.0, 1.0 / 3.0]), (4, [1.0, 1.0])] {
        let chances = profile.receive_chances(fan_out);
        assert!(chances.iter().zip(expected).all(|(one, other)| (one - other).abs() < 1e-12), "{chances:?}");
    }
}

#[test]
fn what_is_printed_of_a_shipped_profile_is_that_profile() {
    let listed = results(&Command::new(MATIP).args(["profile", "list", "--json"]).output().unwrap());
    assert_eq!(
        Vec::from_iter(listed.iter().map(|totals| &totals["name"])),
        ["regional", "hub", "disruption"]
    );
    for expected in listed {
        let name = expected["name"].as_str().unwrap();
        let text = printed(Command::new(MATIP).args(["profile", "show", name]).output().unwrap());
        assert!(text.starts_with("# Illustrative") && expected["illustrative"] == true);
        assert_eq!(totals(text), expected);
    }
    assert_fails(&with_file("p", "", "profile check hubb"), 1, "the shipped profiles are regional, hub");
}

#[test]
fn a_profile_that_makes_no_sense_gets_an_error_with_its_line() {
    let again = "lasts = \"4h\"\n[[outage]]\nlink = \"host\"\nat = \"09:00\"\nlasts = \"1h\"";
    for (valid, wrong, line, cause) in [
        ("rate = 10", "", 1, "has no `rate`"),
        ("rate = 10", "rate = 0", 1, "more than zero"),
        ("rate = 10", "rate = nan", 1, "a number from"),
        ("rate = 10", "rate = \"10/s\"", 1, "without quotes or unit"),
        ("rate = 10", "rate = 10\ngrowth = \"5\"", 2, "such as \"4.5%\""),
        ("[1, 2]", "[1, -2]", 2, "a number from"),
        ("[1, 2]", "[0, 0]", 2, "zero all day"),
        ("[1, 2]", "[]", 2, "0 steps"),
        ("[1, 2]", "[1, 2, 3, 4, 5, 6, 7]", 2, "7 steps do not divide a day"),
        ("\"stations\"", "\"host\"", 6, "two links are named"),
        ("count = 3", "count = 1000", 6, "this makes 1001 links"),
        ("count = 3", "windw = 3", 7, "did you mean `window`?"),
        ("\"20ms\"", "20", 8, "needs its unit"),
        ("\"20ms\"", "\"20m\"", 8, "milliseconds are `ms`"),
        ("\"MVT\"", "\"M T\"", 10, "letters or digits"),
        ("[100, 300]", "[300, 100]", 11, "the least size comes first"),
        ("[100, 300]", "100000", 11, "a message has 30 to 64512 bytes"),
        ("fan_out = 2", "fan_out = 5", 12, "only 4 receive"),
        ("fan_out = 2", "priority = \"high\"", 12, "expected emergency"),
        ("fan_out = 2", "share = 0", 10, "0 for every message"),
        ("\"13:00\"", "\"1:00 PM\"", 14, "24-hour clock"),
        ("\"13:00\"", "\"24:00\"", 14, "the day is over"),
        ("\"6h\"", "\"1h\"", 15, "comes again before it is over"),
        ("\"6h\"\nlasts = \"1h\"", "\"2s\"\nlasts = \"1s\"", 14, "more than 1000 events"),
        ("factor = 3", "factor = 0.5", 17, "more than 1"),
        ("link = \"host\"", "link = \"hots\"", 19, "did you mean `host`?"),
        ("\"4h\"", "\"0s\"", 21, "more than zero"),
        ("lasts = \"4h\"", again, 24, "overlaps another outage"),
    ] {
        let output = with_file("p.toml", VALID.replace(valid, wrong), "profile check p.toml");
        assert_fails(&output, 1, cause);
        assert_fails(&output, 1, &format!("p.toml:{line}:"));
    }
}

/// Counts for two hours. `host` sends 60 messages a minute and then 120, but 1,320 at 15:10. `carrier` receives every
/// message, and `feed` every second one.
fn counts() -> String {
    let mut text = "minute,link,messages_in,characters_in,messages_out,characters_out\n".to_owned();
    for minute in 0..120 {
        let time = format!("2026-07-01T{}:{:02}:00Z", 14 + minute / 60, minute % 60);
        let count = if minute == 70 { 1320 } else { 60 * (1 + minute / 60) };
        text += &format!("{time},host,{count},{},0,0\n{time},carrier,0,0,{count},{0}\n", 250 * count);
        text += &format!("{time},feed,0,0,{},{}\n", count / 2, 125 * count);
    }
    text
}

fn derive(counts: &str) -> Output {
    with_file("c.csv", counts, "profile derive c.csv")
}

#[test]
fn a_derived_profile_gives_the_counts_back_and_says_what_it_assumes() {
    let text = printed(derive(&counts()));
    let profile = Profile::parse(&text, "derived").unwrap();
    assert_eq!((profile.rate, profile.curve[15]), (2.333, 1.0));
    assert!((profile.rate * profile.curve[14] - 1.0).abs() < 1e-9);
    assert_eq!(Vec::from_iter(profile.links.iter().map(|link| link.sends)), [0.0, 0.0, 1.0]);
    assert_eq!(profile.per_message(|kind| kind.mean_bytes()), 250.0);
    assert_eq!(profile.per_message(|kind| kind.fan_out.into()), 1.5);
    let copies = [0, 1].map(|link| profile.per_message(|kind| profile.receive_chances(kind.fan_out)[link]));
    assert!((copies[0] - 1.0).abs() < 0.01 && (copies[1] - 0.5).abs() < 0.01, "{copies:?}");
    let [burst] = profile.events[..] else { panic!("{text}") };
    assert_eq!((burst.at.as_secs() / 60, burst.effect), (910, Effect::Burst { link: None, factor: 9.429 }));
    for comment in ["rtt = \"20ms\"  # assumed", "size = 250  # derived", "# 03:00, assumed", "# 14:00\n"] {
        assert!(text.contains(comment), "{comment:?} in {text}");
    }
}

#[test]
fn counts_that_a_spreadsheet_has_saved_give_the_same_profile() {
    let clean = counts();
    let (header, rows) = clean.split_once('\n').unwrap();
    let reordered = |line: &str| line.split(',').rev().collect::<Vec<_>>().join("\t") + "\n";
    for saved in [
        format!("\u{FEFF}Traffic in July\n\n{clean},,,,,\n").replace(',', ";").replace('\n', "\r\n"),
        format!(
            "{}\n{}",
            header.to_uppercase().replace('_', " "),
            rows.replace('T', " ").replace(":00Z", "")
        ),
        clean.replace("T14:", "T16:").replace("T15:", "T17:").replace('Z', "+02:00"),
        clean.replace(",1320,", ",\"1,320\",").replace(",60,", ",60.0,").replace(",120,", ",1.2E+02,")
            + header,
        clean.lines().map(reordered).collect(),
    ] {
        assert_eq!(printed(derive(&saved)), printed(derive(&clean)));
    }
}

#[test]
fn a_link_that_is_spelt_in_two_ways_draws_a_warning() {
    let warnings = |counts: &str| String::from_utf8(derive(counts).stderr).unwrap();
    assert!(warnings(&counts().replacen("host", "Host.", 1)).contains(r#""Host." and "host" look alike"#));
    assert_eq!(warnings(&counts()), "");
}

#[test]
fn counts_that_are_wrong_or_ambiguous_get_an_error_with_their_line() {
    for (valid, wrong, cause) in [
        ("messages_out", "out", "c.csv:1: there is no column `messages_out`"),
        ("2026-07-01T14:00:00Z", "01/07/2026 14:00", "c.csv:2: `01/07/2026 14:00` is not a minute"),
        (",15000,0", ",15.000,0", "c.csv:2: `characters_in` is `15.000`, which could be thousands"),
        (",15000,0", ",15,000,0", "c.csv:2: the row has 7 cells"),
        ("host,60", "host,-60", "c.csv:2: `messages_in` is `-60`, which is not a count"),
        ("2026-07-01T14:00:00Z", "####", "c.csv:2: `####` is not a minute"),
        ("host,60", "host,", "c.csv:2: `messages_in` is empty"),
        ("14:01:00Z,host", "14:00:00Z,host", "c.csv:5: line 2 is for the same minute and link"),
    ] {
        assert_fails(&derive(&counts().replacen(valid, wrong, 1)), 1, cause);
    }
    assert_fails(&derive(counts().lines().next().unwrap()), 1, "no message came in");
    assert_fails(&derive(""), 1, "no row names the columns");
}
