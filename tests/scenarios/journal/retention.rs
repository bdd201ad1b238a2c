//! The archive shrinks by size and by age, and undelivered messages outlive it.

use std::time::{Duration, Instant};

use super::volume::Volume;
use super::*;

/// Leaves one message stuck for CX and one in the intercept, and then relays about 14 segments' worth.
fn relay_past_a_stuck_message(site: &Site) -> Hub<'_> {
    let hub = site.start(&links_with_cx());
    hand_over(&hub, [numbered("CX", 0), numbered("ZZ", 0)]);
    for first in (0..3000).step_by(100) {
        relay(&hub, first..first + 100);
    }
    hub
}

fn expect_only_the_stuck(site: &Site) {
    let hub = site.start(&links_with_cx());
    hub.expect_log("queued=1 intercepted=1");
    hub.plain(CX).expect_data(&numbered("CX", 0));
}

#[test]
fn the_archive_is_kept_within_its_limits() {
    let site = Site::loopback();
    relay_past_a_stuck_message(&site).stop();
    assert!(files(&site, ".segment").len() > 12 && segment(&site, 1).exists());
    expect_only_the_stuck(&site);
}

#[test]
fn the_archive_shrinks_to_its_size() {
    let site = site_with("segment_size = '256KiB'\nretain_size = '1MiB'");
    let hub = relay_past_a_stuck_message(&site);
    wait_until("four segments are left", || files(&site, ".segment").len() == 4);
    hub.stop();
    assert!(!segment(&site, 1).exists());
    expect_only_the_stuck(&site);
}

#[test]
fn the_archive_ages_out_even_on_a_quiet_switch() {
    let site = site_with("segment_size = '256KiB'\nretain_for = '1s'");
    let hub = relay_past_a_stuck_message(&site);
    let holds_the_last = |path: &PathBuf| {
        fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, nth(2999).as_bytes()).is_some())
    };
    wait_until("the last message is gone", || !files(&site, "").iter().any(holds_the_last));
    hub.kill();
    expect_only_the_stuck(&site);
}

#[test]
fn a_backlog_outlives_both_limits() {
    let site = site_with("segment_size = '256KiB'\nretain_size = '512KiB'\nretain_for = '1s'");
    let hub = site.start(&links_with_cx());
    hand_over(&hub, (0..700).map(nth).chain([numbered("CX", 0)]));
    hub.plain(CX).expect_data(&numbered("CX", 0));
    wait_until("it has been carried forward", || !segment(&site, 3).exists());
    hub.kill();
    expect_backlog(&site.start(&links()), (0..700).map(nth), false);
}

#[test]
fn with_no_archive_an_idle_switch_leaves_its_backlog_alone() {
    for backlog in [1, 3000] {
        let site = site_with("segment_size = '256KiB'\nretain_for = '0s'");
        let hub = site.start(&links());
        hand_over(&hub, (0..backlog).map(nth));
        let (mut segments, mut changed) = (Vec::new(), Instant::now());
        wait_until("the journal is at rest", || {
            let now = files(&site, ".segment");
            if std::mem::replace(&mut segments, now) != segments {
                changed = Instant::now();
            }
            changed.elapsed() > Duration::from_secs(3)
        });
        expect_backlog(&hub, (0..backlog).map(nth), false);
        wait_until("what is delivered is gone", || segments.iter().all(|path| !path.exists()));
    }
}

#[test]
fn with_no_archive_a_trickle_of_traffic_does_not_keep_a_backlog_moving() {
    let site = site_with("segment_size = '256KiB'\nretain_for = '0s'");
    let (hub, start) = (site.start(&links_with_cx()), Instant::now());
    hand_over(&hub, (0..3000).map(nth));
    let (sender, receiver) = (hub.batap(AA), hub.plain(CX));
    for number in 0..100 {
        sender.send_data(&first_copy(&numbered("CX", number), 1));
        sender.expect_data("IMA001");
        receiver.expect_data(&numbered("CX", number));
        std::thread::sleep(Duration::from_millis(20));
    }
    // The backlog fills 14 segments. Each second may close one, and carry another's worth forward.
    let newest = files(&site, ".segment").pop().unwrap();
    let most = 2 * 14 + 3 * start.elapsed().as_secs() as usize;
    assert!(newest <= segment(&site, most), "{}", newest.display());
}

#[test]
fn by_default_the_archive_takes_all_but_a_fifth_of_its_file_system() {
    const SIZE: u64 = 12 << 20;
    let site = Site::loopback();
    let Some(_volume) = Volume::tmpfs(&site, SIZE >> 20) else {
        return;
    };
    let hub = site.start(&links());
    let status = || hub.get("/status")["journal"].clone();
    let relay = |count| {
        for number in 0..count {
            let messages = || (0..10).map(move |_| padded("BA", number, 20_000));
            hand_over(&hub, messages());
            expect_backlog(&hub, messages(), false);
        }
    };
    let at_first = status();
    relay(30);
    assert_eq!((&status()["oldest"], &status()["cut_short"]), (&at_first["oldest"], &false.into()));

    relay(40);
    let free = || status()["free_bytes"].as_u64().unwrap();
    wait_until("a fifth is free, and little more", || (SIZE / 5..SIZE / 5 + (1 << 20)).contains(&free()));
    let oldest = |status: &Value| status["oldest"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(oldest(&status()) > oldest(&at_first));
    hub.expect_log("for less than `retain_for`, since its disk is short of room");
    assert_says(&hub.matip(&["status"]), "which for lack of room is less than `retain_for`");
    let metrics = || hub.http("GET /metrics", &[], "").body;
    assert_says(&metrics(), "\nmatip_journal_cut_short 1\n");
    wait_until("the metrics have the same time", || {
        let seconds = oldest(&status()).as_second();
        metrics().contains(&format!("\nmatip_journal_oldest_timestamp_seconds {seconds}\n"))
    });
}
