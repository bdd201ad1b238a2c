//! What a restart keeps, what it marks, and who may touch the data directory.

use std::os::unix::fs::PermissionsExt;

use super::*;

on_both_backends!(a_dead_links_backlog_keeps_priority_and_order_unmarked, what_was_in_flight_is_marked);

fn a_dead_links_backlog_keeps_priority_and_order_unmarked(site: Site) {
    const CODES: [&str; 4] = ["QS", "QU", "QK", "QD"];
    let nth = |number: usize| nth(number).replacen("QU", CODES[number % 4], 1);
    // This fills enough segments for a checkpoint, in two runs of the switch.
    for numbers in [0..1500, 1500..2000] {
        let hub = site.start(&links());
        hand_over(&hub, numbers.map(nth));
        hub.kill();
    }
    let hub = site.start(&links());
    expect_backlog(&hub, (0..4).flat_map(|priority| (priority..2000).step_by(4)).map(nth), false);
}

fn what_was_in_flight_is_marked(site: Site) {
    let links = [AA.batap("window = 50"), BA.batap("window = 3")];
    let hub = site.start(&links);
    hand_over(&hub, (0..500).map(nth));
    let receiver = hub.batap(BA);
    (0..3).for_each(|number| receiver.expect_data(&first_copy(&nth(number), number + 1)));
    hub.kill();
    receiver.crash();

    let hub = site.start(&links);
    let receiver = hub.batap(BA);
    let (messages, marks): (Vec<_>, Vec<_>) = (0..500).map(|_| take(&receiver)).unzip();
    assert!(messages.into_iter().eq((0..500).map(nth)));
    let marked = marks.iter().take_while(|&&marked| marked).count();
    assert!((3..=100).contains(&marked) && !marks[marked..].contains(&true), "{marks:?}");
}

#[test]
fn a_checkpoint_that_is_written_by_several_tasks_is_used() {
    let site = site_with("segment_size = '4MiB'");
    let hub = site.start(&links());
    let sender = hub.batap(AA);
    let nth = |number: usize| message(["QU LHRKKBA", "QK LHRKKBA"][number % 2], "");
    let window = Vec::from_iter((1..=500).flat_map(|serial| data(&first_copy(&nth(serial), serial))));
    let mut sent = 0;
    let is_long = || fs::metadata(site.data_dir().join("checkpoint")).is_ok_and(|file| file.len() > 5 << 20);
    while !is_long() {
        assert!(sent < 5_000_000, "no long checkpoint is written");
        sender.send(&window);
        sender.expect_acknowledgements(1..=500);
        sent += 500;
    }
    hub.kill();
    // Only a start-up that uses the checkpoint gets past an emptied first segment.
    fs::write(segment(&site, 1), "").unwrap();
    site.start(&links()).expect_log(&format!("queued={sent} "));
}

#[test]
fn the_intercept_survives() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [message("QU LHRKKBA LHRKKZZ", "HALF"), "no envelope".to_owned()]);
    hub.kill();
    let hub = site.start(&links());
    hub.expect_log("queued=1 intercepted=2");
    hub.stop();

    let report = journal(&site, "check").unwrap();
    let intercept = report["intercept"].as_array().unwrap();
    let unrouted = intercept.iter().find(|entry| entry["reason"] == "no_route").unwrap();
    assert_eq!((intercept.len(), &unrouted["from"]), (2, &"AA".into()));
    assert_eq!(unrouted["addressees"], serde_json::json!(["LHRKKZZ"]));
    assert!(!report.to_string().contains("HALF"), "text is shown only on request");
}

#[test]
fn a_backlog_waits_for_a_link_that_has_left_the_configuration() {
    let site = Site::loopback();
    leave_backlog(&site, 0..300);

    // Another link takes BA's place in the file, and its route.
    let hub = site.start(&[AA.batap("window = 50"), CX.plain("").replace("?????CX", "?????BA")]);
    hub.expect_log("no longer configured has a backlog");
    hand_over(&hub, [nth(300)]);
    hub.plain(CX).expect_data(&nth(300));
    hub.kill();

    expect_backlog(&site.start(&[BA.batap(""), AA.batap("")]), (0..300).map(nth), false);
}

#[test]
fn a_second_process_is_locked_out() {
    let site = Site::loopback();
    let hub = site.start(&links());
    std::thread::scope(|scope| {
        for arguments in [&["serve"][..], &["journal", "check"], &["journal", "repair"]] {
            let mut command = site.command(arguments);
            scope.spawn(move || {
                let output = command.output().unwrap();
                assert_eq!(output.status.code(), Some(1));
                let error = String::from_utf8_lossy(&output.stderr);
                assert_says(&error, "is locked: another process is using it");
            });
        }
    });
    hand_over(&hub, [nth(0)]);
    expect_backlog(&hub, [nth(0)], false);
}

#[test]
fn files_are_private_to_their_owner() {
    let site = Site::loopback();
    leave_backlog(&site, 0..1500);
    let mode = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&site.data_dir()), 0o700);
    assert!(files(&site, ".segment").len() > 1);
    files(&site, "").iter().for_each(|path| assert_eq!(mode(path), 0o600, "{}", path.display()));
}
