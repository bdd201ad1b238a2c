//! An acknowledgement waits for its sync: shown by power cuts, by the order of system calls, and by a disk that fails.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::load::{self, Load};
use super::volume::Mounts;
use super::*;
use crate::privileged;

on_both_backends!(
    a_power_cut_past_the_page_cache,
    a_power_cut_through_the_page_cache,
    a_power_cut_in_a_reused_file
);

/// The journal writes with `O_DIRECT`, so here the image gets a write even if no sync follows.
fn a_power_cut_past_the_page_cache(site: Site) {
    cut_power(site, "data=ordered,commit=600", |_| true);
}

/// With `data=journal`, ext4 ignores `O_DIRECT`, so the image gets nothing that was not synced.
fn a_power_cut_through_the_page_cache(site: Site) {
    cut_power(site, "data=journal,commit=600", |_| true);
}

fn a_power_cut_in_a_reused_file(mut site: Site) {
    site.journal = "segment_size = '256KiB'\nretain_size = '512KiB'";
    cut_power(site, "data=journal,commit=600", is_reusing);
}

/// Each run of the switch starts from a copy of the image, taken while the last run's file system is still mounted.
fn cut_power(site: Site, options: &str, is_ready: fn(&Site) -> bool) {
    let Some(mounts) = Mounts::with_loop_devices() else { return };
    let image = |run| site.folder().join(format!("image-{run}"));
    let (mut volume, load) = (mounts.new_ext4(&image(0), 32, &site.data_dir(), options), Load::default());
    for run in 0..3 {
        let enough = load.acknowledged() + fastrand::usize(1..2000);
        load.run(site.start(&load::links()), |hub| {
            wait_until("enough is acknowledged", || load.acknowledged() >= enough && is_ready(&site));
            hub.kill();
            fs::copy(image(run), image(run + 1)).unwrap();
        });
        drop(volume);
        volume = mounts.ext4(&image(run + 1), &site.data_dir(), options);
    }
    load.finish(site.start(&load::links()));
}

#[test]
fn write_then_sync_then_acknowledgement() {
    let site = Site::loopback();
    let (hub, trace) = (site.start(&links()), site.folder().join("trace"));
    let mut command = Command::new("strace");
    // Slow syncs give an early acknowledgement all the time it needs to show.
    command.args(["-f", "-s", "20000", "-e", "trace=pwrite64,fdatasync,write,writev,sendto,sendmsg"]);
    command.args(["-e", "inject=fdatasync:delay_enter=20ms", "-p", &hub.switch().pid().to_string(), "-o"]);
    let Ok(mut strace) = command.arg(&trace).stderr(Stdio::piped()).spawn() else {
        return privileged::skip("no strace").unwrap_or(());
    };
    let mut messages = BufReader::new(strace.stderr.take().unwrap()).lines();
    let first = messages.next().unwrap().unwrap();
    if !first.contains("attached") {
        strace.wait().unwrap();
        return privileged::skip(&first).unwrap_or(());
    }
    let sender = hub.batap(AA);
    for serial in 1..=9 {
        sender.send_data(&first_copy(&numbered("BA", serial), serial));
        sender.expect_acknowledgements([serial]);
    }
    drop(sender);
    hub.stop();
    strace.wait().unwrap();

    let trace = fs::read_to_string(trace).unwrap();
    let lines: Vec<_> = trace.lines().collect();
    let find = |from: usize, words: &[&str]| {
        let found = lines[from..].iter().position(|line| words.iter().all(|word| line.contains(word)));
        from + found.unwrap_or_else(|| panic!("no call with {words:?}"))
    };
    for serial in 1..=9 {
        let written = find(0, &["pwrite64(", &format!("NUMBER {serial}")]);
        let (thread, call) = lines[written].split_once("pwrite64(").unwrap();
        let begun = find(written, &[thread, &format!("fdatasync({}", call.split(',').next().unwrap())]);
        let synced = find(begun, &[thread, "fdatasync", "= 0"]);
        assert!(synced < find(0, &[&format!("IMA{serial:03}")]), "{serial} is acknowledged before its sync");
    }
}

/// The image is sparse, and the file system under it runs full. Writes still go to the page cache; the sync fails.
#[test]
fn a_failed_sync_stops_the_switch_with_nothing_more_acknowledged() {
    let site = Site::loopback();
    let Some(mounts) = Mounts::with_loop_devices() else { return };
    let (under, options) = (site.folder().join("under"), "data=journal,commit=600");
    let backing = mounts.tmpfs(&under, 24);
    let volume = mounts.new_ext4(&under.join("image"), 256, &site.data_dir(), options);
    leave_backlog(&site, 0..10);

    let hub = site.start(&links());
    let sender = hub.batap(AA);
    // Until the journal has all its spares, writing a spare might fail before the sync does.
    wait_until("the spares are ready", || files(&site, ".spare").len() == 3);
    let filler = backing.fill();
    sender.send_data(&first_copy(&nth(10), 1));
    let failure = hub.wait_for_failure();
    for words in ["exit status: 1", "nothing more is acknowledged", "cannot sync", "0000000001.segment"] {
        assert_says(&failure, words);
    }
    sender.expect_hang_up();

    fs::remove_file(filler).unwrap();
    fs::copy(under.join("image"), site.folder().join("image")).unwrap();
    drop(volume);
    let _volume = mounts.ext4(&site.folder().join("image"), &site.data_dir(), options);
    expect_backlog(&site.start(&links()), (0..10).map(nth), false);
}
