//! Actions during traffic, kills and retention, and on a full disk.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::journal::volume::Mounts;

fn nth(number: usize) -> String {
    padded("BA", number, 1000)
}

#[test]
fn messages_that_are_moved_about_under_traffic_arrive_once() {
    const MESSAGES: usize = 6000;
    let Some(site) = Site::loopback().with_two_workers() else { return };
    let links = [AA.batap("window = 50"), BA.batap("window = 2"), CX.batap("window = 2"), DL.batap("")];
    let hub = site.start(&links);
    hand_over(&hub, (0..MESSAGES / 2).map(nth));
    let [sender, ba, cx] = [AA, BA, CX].map(|partner| hub.batap(partner));
    assert!(counts(&hub, "queue move --all --to CX")[1] >= MESSAGES as u64 / 2 - 2);
    let (arrived, sent) = (Mutex::new(BTreeMap::new()), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for receiver in [&ba, &cx] {
            let arrived = &arrived;
            scope.spawn(move || {
                while receiver.stream.peek(&mut [0]).is_ok_and(|length| length > 0) {
                    *arrived.lock().unwrap().entry(take(receiver)).or_insert(0) += 1;
                }
            });
        }
        scope.spawn(|| {
            for first in (MESSAGES / 2..MESSAGES).step_by(10) {
                (1..=10).for_each(|serial| sender.send_data(&first_copy(&nth(first + serial - 1), serial)));
                sender.expect_acknowledgements(1..=10);
            }
            sent.store(true, Relaxed);
        });
        while {
            hub.post("/queue/move", json!({"filter": {"link": "BA"}, "to": "CX"}));
            hub.post("/queue/intercept", json!({"filter": {"text": "7"}}));
            hub.post("/queue/reroute", json!({"filter": {"text": "3"}}));
            hub.post("/intercept/retry", json!({"all": true}));
            !sent.load(Relaxed)
        } {}
        hub.expect_count("delivered", MESSAGES);
        for receiver in [&ba, &cx] {
            receiver.stream.shutdown(std::net::Shutdown::Read).unwrap();
        }
    });
    let once_each = BTreeMap::from_iter((0..MESSAGES).map(|number| (unmarked(nth(number)), 1)));
    assert!(arrived.into_inner().unwrap() == once_each);
    let [queued, moved, intercepted, released] =
        ["queued", "moved", "intercepted_later", "released"].map(|name| hub.count(name));
    assert_eq!((queued - moved - intercepted, released), (MESSAGES as u64, intercepted));
}

#[test]
fn a_kill_in_the_middle_of_a_move_leaves_each_message_in_one_queue() {
    let mut site = Site::loopback();
    // With these limits, retention keeps carrying the backlog forward during the move.
    site.journal = "segment_size = '256KiB'\nretain_size = '512KiB'\nretain_for = '1s'";
    let mut hub = site.start(&links());
    hand_over(&hub, (0..3000).map(nth));
    let ids = column(&hub, "/queue?limit=10000", "id");
    for _ in 0..3 {
        let mut command = site.command(&["queue", "move", "--link", "BA", "--to", "CX"]);
        let mut mover = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("some are moved", || hub.count("moved") > 0 || mover.try_wait().unwrap().is_some());
        hub = crash_and_restart(&site, hub, &links());
        mover.wait().unwrap();
        let [moved, left] =
            ["CX", "BA"].map(|link| column(&hub, &format!("/queue?link={link}&limit=10000"), "id"));
        assert!(moved.as_array().unwrap().iter().chain(left.as_array().unwrap()).eq(ids.as_array().unwrap()));
    }
    run(&hub, "queue move --link BA --to CX");
    expect_all(&hub, CX, (0..3000).map(nth).map(unmarked));
}

#[test]
fn an_intercepted_message_keeps_its_mark_through_retention_and_checkpoints() {
    for journal in ["segment_size = '256KiB'", "segment_size = '256KiB'\nretain_size = '512KiB'"] {
        let mut site = Site::loopback();
        site.journal = journal;
        let links = [AA.batap("window = 50"), BA.batap("window = 50"), CX.batap("window = 1")];
        let hub = site.start(&links);
        hand_over(&hub, (0..2).map(|number| numbered("CX", number)));
        hub.batap(CX).payload();
        wait_until("it is back", || column(&hub, "/queue", "possible_duplicate") == json!([true, false]));
        assert_eq!(counts(&hub, "queue intercept --all"), [2, 2, 0]);
        hand_over(&hub, (0..1500).map(nth));
        assert_eq!(counts(&hub, "queue purge --all"), [1500, 1500, 0]);
        wait_until("start-up need not read the first segment", || match journal.contains("retain") {
            true => !site.data_dir().join("0000000001.segment").exists(),
            false => site.data_dir().join("checkpoint").exists(),
        });
        let hub = crash_and_restart(&site, hub, &links);
        assert_eq!(column(&hub, "/intercept", "possible_duplicate"), json!([true, false]));
    }
}

#[test]
fn on_a_full_disk_a_purge_makes_room() {
    let site = Site::loopback();
    let Some(mounts) = Mounts::private() else { return };
    let _volume = mounts.tmpfs(&site.data_dir(), 4);
    let hub = site.start(&[AA.plain(""), BA.batap(""), CX.batap("")]);
    let sender = hub.plain(AA);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..300).for_each(|number| sender.send_data(&padded("BA", number, 16_000))));
        hub.expect_log("the disk is full");
        let [_, purged, _] = counts(&hub, "queue purge --all");
        assert!(purged > 100, "{purged}");
        hub.expect_count("accepted", 300);
    });
}
