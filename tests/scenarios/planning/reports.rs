//! The HTML reports, and the files beside them.

use serde_json::Value;

use super::WorkDir;

const BRIEFLY: &str = "bench --loopback --warm-up 0s --duration 400ms --repeats 2 --sessions 4";

/// Asserts that the page has these charts, and nothing that a browser would run or fetch.
#[track_caller]
fn assert_page(page: &str, charts: &[&str]) {
    for chart in charts {
        assert!(page.contains(&format!("<title>{chart}")), "no chart {chart:?}");
    }
    let page = page.replace(r#"xmlns="http://www.w3.org/2000/svg""#, "");
    for foreign in ["<script", "<img", "<link", "http:", "https:", "url(", "NaN", "inf "] {
        assert!(!page.contains(foreign), "the page has {foreign:?}");
    }
}

/// Returns the cells of one column.
fn column(sheet: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(sheet.as_bytes());
    let index = reader.headers().unwrap().iter().position(|head| head == name).unwrap();
    reader.records().map(|row| row.unwrap()[index].to_owned()).collect()
}

#[test]
fn a_plan_comes_with_its_figures_and_can_stand_beside_another() {
    let dir = WorkDir::new();
    let printed = dir.plan("--rate 2000 --outage 4h --growth 100% --years 1 --report slow.html");
    assert_page(
        &dir.read("slow.html"),
        &["Backlog of", "Waiting time against load", "Share of each capacity"],
    );
    assert_eq!(serde_json::from_str::<Value>(&dir.read("slow.json")).unwrap(), printed);
    assert_eq!(column(&dir.read("slow.csv"), "backlog_messages"), ["28800000", "57600000"]);
    dir.run("report slow.json --out again.html");
    assert_eq!(dir.read("again.html"), dir.read("slow.html"));

    dir.run("plan --rate 2000 --outage 4h --window 28 --report wide.html");
    dir.run("report slow.json wide.json");
    let page = dir.read("slow-wide.html");
    assert_page(&page, &["Backlog, with"]);
    assert!(page.contains(">12</td><td class='figure'>3</td><td class='figure'>× 0.25<"), "{page}");
    assert!(page.contains("<td>Window</td>") && !page.contains("<td>Round trip</td>"), "{page}");
    assert_eq!(column(&dir.read("slow-wide.csv"), "file"), ["slow", "slow", "wide"]);
}

#[test]
fn a_benchmark_and_a_sweep_have_reports() {
    let dir = WorkDir::new();
    dir.run(&format!("{BRIEFLY} --report run.html"));
    assert_page(
        &dir.read("run.html"),
        &["Verified deliveries", "Percentiles of latency", "Latency against load"],
    );
    assert_eq!(column(&dir.read("run.csv"), "traffic.sessions"), ["4", "4"]);
    dir.run("report run.json run.json --out both.html");
    assert!(dir.read("both.html").contains("B: kernel"));

    dir.run(&format!("{BRIEFLY} --sweep window=1,8 --report sweep.html"));
    assert_page(&dir.read("sweep.html"), &["Throughput", "Latency against load", "Percentiles of latency"]);
    assert_eq!(column(&dir.read("sweep.csv"), "value"), ["1.0", "8.0"]);
    dir.fails("report run.json sweep.json", 1, "run is a benchmark and sweep is a sweep");
}

#[test]
fn names_stay_text_in_the_page_and_in_the_sheet() {
    let dir = WorkDir::new();
    dir.write(
        "odd.toml",
        "name = '=1+1</title><script>'\nrate = 200
        [[link]]\nname = '@<img src=x>&'\nrtt = '1ms'
        [[message]]\ntype = 'MVT'\nsize = 100
        [[outage]]\nlink = '@<img src=x>&'\nat = '06:00'\nlasts = '6h'",
    );
    dir.run("plan odd.toml --report plan.html");
    dir.run("bench --loopback --profile odd.toml --duration 1s --report play.html");
    assert_page(&dir.read("play.html"), &["Backlog", "Latency against load", "Percentiles of latency by"]);
    assert_page(&dir.read("plan.html"), &["Backlog of @&lt;img src=x&gt;&amp;"]);
    assert!(dir.read("play.html").contains("<h1>Played profile: =1+1&lt;/title&gt;&lt;script&gt;</h1>"));
    assert_eq!(column(&dir.read("plan.csv"), "link"), ["'@<img src=x>&"]);
    assert_eq!(column(&dir.read("play.csv"), "profile")[0], "'=1+1</title><script>");
}

#[test]
fn a_report_replaces_nothing_but_an_earlier_one() {
    let dir = WorkDir::new();
    dir.write("hub.csv", "minute,link");
    dir.write("other.json", "{}");
    for (line, cause) in [
        ("plan hub --report hub.html", "would replace hub.csv"),
        ("plan hub --report hub.toml", "ends in .html"),
        ("bench --loopback --report nowhere/run.html", "there is no folder nowhere"),
        ("report hub.csv", "line 1 column 1"),
        ("report other.json", "JSON of another kind"),
        ("report missing.json", "cannot read missing.json"),
    ] {
        dir.fails(line, 1, cause);
    }
    assert_eq!(dir.read("hub.csv"), "minute,link");
    for rate in ["100", "200"] {
        dir.run(&format!("plan --rate {rate} --report plan.html"));
    }
    assert_eq!(column(&dir.read("plan.csv"), "host.peak_per_second"), ["200.0"]);
}
