//! A switch that is killed, or told to stop, under load. `MATIP_KILLS` sets how often.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use super::load::{self, Load};
use super::*;

on_both_backends!(
    sigkill_loses_nothing_and_marks_every_duplicate,
    sigkill_of_two_workers_loses_nothing_and_marks_every_duplicate,
    sigterm_repeats_nothing_and_marks_nothing,
);

/// The archive is so small that kills also hit the removal of segments.
const SHORT_ARCHIVE: &str = "segment_size = '256KiB'\nretain_size = '2MiB'";

/// Lets the load get going, and then run for a random time.
fn wait_a_moment(load: &Load) {
    let before = load.acknowledged();
    wait_until("something is acknowledged", || load.acknowledged() > before);
    sleep(Duration::from_micros(fastrand::u64(..150_000)));
}

fn sigkill_loses_nothing_and_marks_every_duplicate(mut site: Site) {
    site.journal = SHORT_ARCHIVE;
    let (load, kills) = (Load::default(), setting("MATIP_KILLS", 6));
    for kill in 0..kills {
        load.run(site.start(&load::links()), |hub| {
            wait_a_moment(&load);
            hub.kill();
        });
        if kill % 3 == 0 {
            kill_during_start_up(&site);
        }
    }
    load.finish(site.start(&load::links()));
    assert_eq!(journal(&site, "check").unwrap()["queues"], serde_json::json!([]));
    println!("{kills} kills, {} messages, {} marked copies", load.acknowledged(), load.marked_copies());
}

fn kill_during_start_up(site: &Site) {
    let mut switch = site.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap();
    sleep(Duration::from_micros(fastrand::u64(..15_000)));
    switch.kill().unwrap();
    assert_eq!(switch.wait().unwrap().code(), None, "it ended by itself");
}

fn sigkill_of_two_workers_loses_nothing_and_marks_every_duplicate(site: Site) {
    if let Some(site) = site.with_two_workers() {
        sigkill_loses_nothing_and_marks_every_duplicate(site);
    }
}

fn sigterm_repeats_nothing_and_marks_nothing(mut site: Site) {
    site.journal = SHORT_ARCHIVE;
    let load = Load::trusting();
    for _ in 0..4 {
        load.run(site.start(&load::links()), |hub| {
            wait_a_moment(&load);
            hub.stop();
        });
    }
    load.finish(site.start(&load::links()));
    assert_eq!(load.marked_copies(), 0);
}
