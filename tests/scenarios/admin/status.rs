//! What the status says of links, backlogs and the journal, and how `matip status` shows it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

on_both_backends!(a_link_shows_its_peer_its_traffic_and_why_it_went_down);

fn depth(emergency: u64, urgent: u64, normal: u64, deferred: u64) -> Value {
    json!({ "emergency": emergency, "urgent": urgent, "normal": normal, "deferred": deferred })
}

fn a_link_shows_its_peer_its_traffic_and_why_it_went_down(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&["address = 'HDQSWXX'".into(), AA.plain(""), BA.batap(""), CX.plain("")]);
    let (aa, ba) = (hub.plain(AA), hub.batap(BA));
    aa.send_numbered("BA", 0..3);
    (0..3).for_each(|number| ba.expect_data(&first_copy(&numbered("BA", number), number + 1)));
    ba.acknowledge(1);
    let up = wait_for_link(&hub, "BA", |link| link["depth"] == depth(0, 2, 0, 0));
    assert_eq!(
        [&up["state"], &up["sessions"], &up["delivered"], &up["in_flight"]],
        [&json!("up"), &json!(1), &json!(1), &json!(2)]
    );
    assert_eq!(up["peers"], json!([ba.stream.local_addr().unwrap()]));
    assert!(up["oldest_seconds"].is_number() && up["last_error"].is_null(), "{up}");
    assert_eq!([&link(&hub, "AA")["received"], &up["received"]], [3, 0]);

    ba.crash();
    let down = wait_for_link(&hub, "BA", |link| link["state"] == "down" && link["in_flight"] == 0);
    assert_eq!((&down["peers"], &down["depth"]), (&json!([]), &depth(0, 2, 0, 0)));
    expect_last_error(&down, "connection reset");

    let shown = hub.matip(&["status"]);
    for words in ["HDQSWXX", "Trouble: of 3 links, 2 down.", "2 queued", "connection reset"] {
        assert_says(&shown, words);
    }
    assert_eq!(shown.contains("0 ring drops"), site.backend == Backend::Xdp, "{shown}");
    assert_eq!(names_in(&shown), ["BA", "CX", "AA"], "down with a backlog, down, up");
    assert!(!shown.contains('\x1b'), "colour is for terminals");
    assert_eq!(hub.matip_json(&["status"])["counters"]["accepted"], 3);
}

fn names_in(shown: &str) -> Vec<&str> {
    let rows = shown.lines().skip_while(|line| !line.starts_with("LINK")).skip(1);
    rows.map(|row| row.split(' ').next().unwrap()).collect()
}

#[test]
fn a_backlog_counts_on_disk_after_a_restart_and_when_parked() {
    let site = Site::loopback();
    let links = [AA.plain(""), BA.plain("")];
    let hub = site.start(&links);
    let (aa, start) = (hub.plain(AA), Instant::now());
    aa.send_data(&message("QD LHRKKBA", "FIRST"));
    hub.expect_count("accepted", 1);
    let accepted = Instant::now();
    // This is far more than a link that is down keeps in memory.
    (0..400).for_each(|number| aa.send_data(&padded("BA", number, 1000)));
    ["QS LHRKKBA", "QK LHRKKBA", "QK LHRKKBA", "QK LHRKKZZ"]
        .into_iter()
        .for_each(|to| aa.send_data(&message(to, "MORE")));
    hub.expect_count("accepted", 405);
    let expect_backlog = |hub: &Hub, state: &str| {
        let (least, link) = (accepted.elapsed().as_secs_f64(), link(hub, "BA"));
        assert_eq!((&link["state"], &link["depth"]), (&json!(state), &depth(1, 400, 2, 1)));
        let age = link["oldest_seconds"].as_f64().unwrap();
        assert!((least - 0.01..start.elapsed().as_secs_f64() + 0.01).contains(&age), "{age} against {least}");
        let status = hub.get("/status");
        assert_eq!(status["intercepted"], 1);
        assert!(status["journal"]["undelivered_bytes"].as_u64().unwrap() > 400_000, "{status}");
    };
    expect_backlog(&hub, "down");
    drop(aa);
    hub.kill();
    expect_backlog(&site.start(&links[..1]), "parked");

    let hub = site.start(&links);
    expect_backlog(&hub, "down");
    hub.post("/queue/intercept", json!({ "filter": { "priority": "urgent" } }));
    assert_eq!(
        (&link(&hub, "BA")["depth"], &hub.get("/status")["intercepted"]),
        (&depth(1, 0, 2, 1), &json!(401))
    );
    let ba = hub.plain(BA);
    (0..4).for_each(|_| drop(ba.payload()));
    let drained = wait_for_link(&hub, "BA", |link| link["depth"] == depth(0, 0, 0, 0));
    assert_eq!((&drained["oldest_seconds"], &drained["delivered"]), (&Value::Null, &json!(4)));
    drop(ba);
    hub.stop();
    let status = site.start(&links[..1]).get("/status");
    assert_eq!(status["links"].as_array().unwrap().len(), 1, "nothing is parked");
}

#[test]
fn a_switch_without_a_journal_has_depths_too() {
    let mut site = Site::loopback();
    site.durability = "memory";
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let aa = hub.plain(AA);
    ["QS LHRKKBA", "QD LHRKKBA", "QD LHRKKBA", "QK LHRKKZZ"]
        .into_iter()
        .for_each(|to| aa.send_data(&message(to, "TEXT")));
    hub.expect_count("accepted", 4);
    let (status, link) = (hub.get("/status"), link(&hub, "BA"));
    assert!(link["depth"] == depth(1, 0, 0, 2) && link["oldest_seconds"].is_number(), "{link}");
    assert!(status["intercepted"] == 1 && status["journal"]["durability"] == "memory", "{status}");
    assert_says(&hub.matip(&["status"]), "forgotten at exit");
}

#[test]
fn rates_rise_with_traffic_and_fall_without() {
    let site = Site::loopback();
    let (hub, aa, ba) = site.start_pair();
    let rates = || {
        [link(&hub, "AA")["received_per_second"].as_f64(), link(&hub, "BA")["delivered_per_second"].as_f64()]
    };
    wait_until("both rates show", || {
        aa.send_data(&numbered("BA", 0));
        ba.payload();
        rates().iter().all(|&rate| rate > Some(0.0))
    });
    assert_eq!(link(&hub, "AA")["delivered_per_second"], 0.0);
    wait_until("both have fallen", || {
        std::thread::sleep(Duration::from_millis(100));
        rates() == [Some(0.0); 2]
    });
}

#[test]
fn a_failed_dial_and_an_alternate_show() {
    let site = Site::loopback();
    let closed = PeerPort(site.socket(BA.host));
    let primary = dialled(&[&closed], "batap = false\nalternate = 'CX'\nalternate_after = '1ms'");
    let hub = site.start(&[primary, CX.plain("")]);
    let failed = wait_for_link(&hub, "BA", |link| !link["last_error"].is_null());
    expect_last_error(&failed, &format!("{}: connection refused", closed.address()));
    assert!(failed["state"] == "down" && failed["alternate"] == "CX" && failed["diverted_to"].is_null());
    let _cx = hub.plain(CX);
    assert_eq!(wait_for_link(&hub, "BA", |link| link["state"] == "diverted")["diverted_to"], "CX");
    assert_says(&hub.matip(&["status"]), "goes by CX");
}

#[test]
fn a_thousand_links_fit_a_screen_with_the_worst_first() {
    let site = Site::loopback();
    let idle = (0..998)
        .map(|n| format!("[[link]]\nname = 'idle-{n}'\nbatap = true\nallow = ['HOST20']\npeer_hld = {n}"));
    let hub = site.start(&Vec::from_iter([AA.plain("")].into_iter().chain(idle).chain([BA.plain("")])));
    let aa = hub.plain(AA);
    aa.send_data(&numbered("BA", 0));
    hub.expect_count("accepted", 1);
    let shown = hub.matip(&["status"]);
    assert!(shown.lines().count() <= 50 && names_in(&shown)[0] == "BA", "{shown}");
    assert_says(&shown, "and 960 more (959 down, 1 up)");
    assert_eq!(names_in(&hub.matip(&["status", "--all"])).len(), 1000);
    assert_eq!(names_in(&hub.matip(&["status", "aa", "E-997"])), ["idle-997", "AA"]);
    assert_eq!(hub.matip_json(&["status", "ba"])["links"].as_array().unwrap().len(), 1);
    assert_says(&hub.matip_fails(&["status", "nowhere"]), "no link's name contains `nowhere`");
}

#[test]
fn watching_survives_a_restart_and_ends_with_its_reader() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain("")]);
    let mut command = site.command(&["status", "--watch", "--json", "--interval", "100ms"]);
    let mut watcher = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut expect = |words: &str| wait_until(words, || lines.next().unwrap().unwrap().contains(words));
    expect(r#""name":"AA""#);
    hub.stop();
    expect("no switch is running");
    let _hub = site.start(&[BA.plain("")]);
    expect(r#""name":"BA""#);
    drop(lines);
    assert!(watcher.wait().unwrap().success());
}

#[test]
fn the_log_can_be_json() {
    let site = Site::loopback();
    site.start(&[AA.plain("")]).stop();
    let mut command = site.command(&["serve", "--log-format", "json"]);
    let mut switch = command.stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(switch.stderr.take().unwrap()).lines();
    let mut entries = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut next = |message: &str| entries.find(|entry| entry["message"] == message).unwrap();
    let address: std::net::SocketAddr = next("listening")["address"].as_str().unwrap().parse().unwrap();
    let _stranger = site.socket(CX.host).connect(&address.into());
    let rejection = next("rejected");
    switch.kill().and_then(|()| switch.wait()).unwrap();
    assert_eq!([&rejection["level"], &rejection["kind"]], ["WARN", "denied"]);
    assert!(rejection["source"] == site.host(CX.host).to_string() && rejection["timestamp"].is_string());

    let stderr = site.command(&["status", "--log-format", "json"]).output().unwrap().stderr;
    assert_eq!(serde_json::from_slice::<Value>(&stderr).unwrap()["level"], "ERROR");
}

#[test]
fn holds_diversions_and_refused_opens_show() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.batap(""), CX.plain("")]);
    let mistaken = hub.connect(BA.host);
    mistaken.send(OPEN_PLAIN);
    mistaken.packet();
    expect_last_error(&link(&hub, "BA"), &format!("refused {}", site.host(BA.host)));

    hub.matip(&["link", "hold", "AA"]);
    hub.matip(&["link", "divert", "BA", "--to", "CX"]);
    hub.matip(&["link", "hold", "CX", "--intake"]);
    let admin_state = |name| {
        ["state", "hold_delivery", "hold_intake", "diverted_to"].map(|field| link(&hub, name)[field].clone())
    };
    assert_eq!(json!(admin_state("AA")), json!(["held", true, false, null]));
    assert_eq!(json!(admin_state("BA")), json!(["diverted", false, false, "CX"]));
    assert_eq!([&admin_state("CX")[0], &admin_state("CX")[2]], [&json!("held"), &json!(true)]);
    assert_says(&hub.matip(&["status"]), "Trouble: of 3 links, 2 held, 1 diverted.");

    hub.reload(&[AA.plain(""), BA.batap(""), CX.plain(""), DL.plain("")]);
    hub.plain(DL).send_data(&numbered("AA", 0));
    wait_for_link(&hub, "DL", |link| link["received"] == 1);
}

#[test]
fn the_status_still_comes_when_the_disk_hangs() {
    let site = Site::loopback();
    let hub = site.start(&[AA.batap(""), BA.plain("")]);
    let aa = hub.batap(AA);
    aa.hand_over(&numbered("BA", 1), 1);
    assert_eq!(link(&hub, "BA")["depth"], depth(0, 1, 0, 0));

    let Some(hung) = hub.hang_disk() else { return };
    aa.send_data(&first_copy(&numbered("BA", 2), 2));
    wait_until("the journal is stuck", || metric(&hub, "matip_journal_stalled") == 1.0);
    let shown = hub.matip(&["status"]);
    drop(hung);
    ["the journal is stuck", "1 queued"].into_iter().for_each(|words| assert_says(&shown, words));

    aa.expect_acknowledgements([2]);
    wait_for_link(&hub, "BA", |link| link["depth"] == depth(0, 2, 0, 0));
    assert_eq!(hub.get("/status")["journal"]["stalled"], false);
}
