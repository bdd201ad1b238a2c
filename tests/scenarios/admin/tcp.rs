//! What the status and the metrics say of each link's TCP: retransmissions, round-trip time and windows.

use matip_lab::bed::{BedOptions, Faults};

use super::*;
use crate::network::{faulty, open_on_worker};

const ONE_WAY: Duration = Duration::from_millis(5);

on_the_bed! {
    retransmissions_outlast_a_session_and_the_round_trip_does_not: faulty(Faults { loss: 0.05, delay: ONE_WAY, seed: 4, ..Faults::default() }),
    the_windows_of_parallel_sessions_add_up: BedOptions { queues: 4, ..BedOptions::default() },
}

fn retransmissions_outlast_a_session_and_the_round_trip_does_not(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(""), CX.plain("")]);
    let (aa, ba) = (hub.plain(AA), hub.plain(BA));
    (0..400).for_each(|number| aa.send_data(&padded("BA", number, 1400)));
    (0..400).for_each(|number| ba.expect_data(&padded("BA", number, 1400)));
    hub.expect_count("delivered", 400);
    drop(ba);
    hub.expect_count("sessions_ended", 1);
    let down = link(&hub, "BA");
    let retransmitted = down["retransmissions"].as_u64().unwrap();
    assert!(retransmitted > 0 && down["tcp"].is_null(), "{down}");
    assert_eq!(link(&hub, "CX")["retransmissions"], 0);
    let metrics = hub.http("GET /metrics", &[], "").body;
    assert!(!metrics.contains(r#"matip_link_round_trip_seconds{link="BA"}"#), "{metrics}");

    let ba = hub.plain(BA);
    aa.relay(&ba, &numbered("BA", 0));
    let up = wait_for_link(&hub, "BA", |link| link["tcp"]["round_trip_seconds"].is_number());
    assert!(up["retransmissions"].as_u64().unwrap() >= retransmitted, "{up}");
    assert!(up["tcp"]["round_trip_seconds"].as_f64().unwrap() > ONE_WAY.as_secs_f64(), "{up}");
    assert!(metric(&hub, r#"matip_link_retransmissions_total{link="BA"}"#) >= retransmitted as f64);
    for name in ["round_trip_seconds", "send_window_bytes", "receive_window_bytes"] {
        assert!(metric(&hub, &format!("matip_link_{name}{{link=\"BA\"}}")) > 0.0, "{name}");
    }
    let shown = hub.matip(&["status", "BA"]);
    let row = shown.lines().find(|line| line.starts_with("BA")).unwrap();
    assert!(row.contains("s  ") && row.contains("iB  "), "{shown}");
}

fn the_windows_of_parallel_sessions_add_up(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    // There are slots to spare, so that a session that lands on the wrong worker replaces no other.
    let hub = site.start(&[AA.plain("sessions = 100")]);
    let window_with = |sessions: u64| {
        wait_for_link(&hub, "AA", |link| link["sessions"] == sessions);
        link(&hub, "AA")["tcp"]["receive_window_bytes"].as_u64().unwrap()
    };
    let _first = open_on_worker(&hub, AA, 0);
    let one = window_with(1);
    let second = open_on_worker(&hub, AA, 1);
    let two = window_with(2);
    assert!(two > one * 3 / 2, "{one} bytes for one session, and {two} for two");
    drop(second);
    assert_eq!(window_with(1), one);
}
