//! The archive shrinks by size and by age, and undelivered messages outlive it.

use super::*;

/// Leaves one message stuck for CX and one in the intercept, and then relays about 14 segments' worth.
fn relay_past_a_stuck_message(site: &Site) -> Hub<'_> {
    let hub = site.start(&[&links()[..], &[CX.plain("")]].concat());
    hand_over(&hub, [numbered("CX", 0), numbered("ZZ", 0)]);
    for first in (0..3000).step_by(100) {
        hand_over(&hub, (first..first + 100).map(nth));
        expect_backlog(&hub, (first..first + 100).map(nth), false);
    }
    hub
}

fn expect_only_the_stuck(site: &Site) {
    let hub = site.start(&[&links()[..], &[CX.plain("")]].concat());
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
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_size = '1MiB'";
    let hub = relay_past_a_stuck_message(&site);
    wait_until("four segments are left", || files(&site, ".segment").len() == 4);
    hub.stop();
    assert!(!segment(&site, 1).exists());
    expect_only_the_stuck(&site);
}

#[test]
fn the_archive_ages_out_even_on_a_quiet_switch() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_for = '1s'";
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
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_size = '512KiB'\nretain_for = '1s'";
    let hub = site.start(&links());
    hand_over(&hub, (0..1500).map(nth));
    wait_until("it has been carried forward", || !segment(&site, 3).exists());
    hub.kill();
    expect_backlog(&site.start(&links()), (0..1500).map(nth), false);
}
