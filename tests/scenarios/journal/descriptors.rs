//! The journal goes on when the process has no descriptor left.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

#[test]
fn segments_are_begun_read_back_and_removed_with_no_descriptor_free() {
    let site = site_with("segment_size = '256KiB'\nretain_size = '512KiB'");
    let hub = site.start(&links());
    let (sender, receiver) = (hub.batap(AA), hub.batap(BA));
    let pid = hub.switch().pid();

    // Every descriptor below the new limit is taken, and connections wait for any that comes free.
    wait_until("the spares are ready", || files(&site, ".spare").len() == 3);
    let first_free = (0..).find(|number| fs::symlink_metadata(format!("/proc/{pid}/fd/{number}")).is_err());
    let limit = Rlimit { current: first_free, maximum: first_free };
    prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limit).unwrap();
    let idle = Vec::from_iter((0..40).map(|_| hub.connect(AA.host)));

    let large = |number| padded("BA", number, 30_000);
    for number in 0..120 {
        sender.send_data(&first_copy(&large(number), 1));
        sender.expect_data("IMA001");
    }
    (0..120).for_each(|number| assert!(take(&receiver) == (large(number), false), "{number}"));
    wait_until("retention has done its work", || !segment(&site, 10).exists());
    drop(idle);
    assert!(!hub.switch().log().contains("are lost"), "the counts of traffic are kept");
}
