//! A copy of the data directory marks its backlog as possible duplicates. The original does not, wherever it is.

use std::process::Command;

use super::volume::Mounts;
use super::*;

/// Runs a shell command in the folder that holds `data`.
fn shell(site: &Site, line: &str) {
    output(Command::new("sh").args(["-ec", line]).current_dir(site.folder()));
}

/// Backs up a backlog and an intercepted message, and then has the backlog delivered.
fn back_up_and_deliver(site: &Site, back_up: &str) {
    let hub = site.start(&links());
    hand_over(&hub, (0..5).map(nth).chain([numbered("CX", 0)]));
    hub.stop();
    shell(site, back_up);
    let hub = site.start(&links());
    expect_backlog(&hub, (0..5).map(nth), false);
    hub.stop();
}

#[test]
fn a_restored_backup_marks_all_that_it_holds_and_nothing_later() {
    for (back_up, restore) in [
        ("cp -a data backup", "mv data lost; cp -a backup data"),
        ("cp -a data backup", "rm -r data; mv backup data"),
        ("cp -a data backup", "cp -a backup/. data"),
        ("tar -cf backup.tar data", "rm -r data; tar -xf backup.tar"),
        ("tar -cf backup.tar data", "tar -xf backup.tar"),
    ] {
        let site = Site::loopback();
        back_up_and_deliver(&site, back_up);
        shell(&site, restore);
        let checked = journal(&site, "check").unwrap();

        // The marks must survive the start that made them.
        site.start(&links()).kill();
        let hub = site.start(&links());
        hand_over(&hub, [nth(5)]);
        hub.stop();
        let hub = site.start(&links());
        let receiver = hub.batap(BA);
        (0..6).for_each(|number| assert_eq!(take(&receiver), (nth(number), number < 5), "{restore}"));
        assert_eq!(hub.get("/intercept")["messages"][0]["possible_duplicate"], true, "{restore}");
        assert_eq!(checked["copy"], true, "{restore}");
    }
}

#[test]
fn a_copy_of_a_running_switchs_directory_is_marked_and_says_so() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, (0..5).map(nth));
    let frozen = hub.freeze();
    shell(&site, "cp -a data backup || cp -a data/. backup");
    drop(frozen);
    expect_backlog(&hub, (0..5).map(nth), false);
    hub.stop();
    shell(&site, "cp -a backup/. data");
    let hub = site.start(&links());
    expect_backlog(&hub, (0..5).map(nth), true);
    hub.expect_log("the data directory is a copy");
}

#[test]
fn a_directory_that_was_moved_on_purpose_is_not_marked() {
    let site = Site::loopback();
    leave_backlog(&site, 0..5);
    shell(&site, "mv data old; mkdir data");
    assert_says(&journal(&site, "moved").unwrap_err(), "holds no journal");
    shell(&site, "cp -a old/. data");
    assert_eq!(journal(&site, "moved").unwrap()["was_copy"], true);
    expect_backlog(&site.start(&links()), (0..5).map(nth), false);
}

#[test]
fn another_mode_or_device_number_makes_no_copy() {
    let site = Site::loopback();
    let Some(mounts) = Mounts::with_loop_devices() else { return };
    let (image, device) = (site.folder().join("image"), || {
        std::os::unix::fs::MetadataExt::dev(&fs::metadata(site.data_dir()).unwrap())
    });
    let volume = mounts.new_ext4(&image, 12, &site.data_dir(), "defaults");
    leave_backlog(&site, 0..5);
    let before = device();
    // The bind mount keeps the first loop device busy, so that the image gets another.
    shell(
        &site,
        "chmod -R g+r data; touch data/*; mkdir old; mount --bind data old; sync -f data; cp image moved",
    );
    drop(volume);
    let _volume = mounts.ext4(&site.folder().join("moved"), &site.data_dir(), "defaults");
    shell(&site, "umount old");
    assert_ne!(device(), before);
    expect_backlog(&site.start(&links()), (0..5).map(nth), false);
}
