//! Format version 2: segments in reused files. The fixture is of a switch that was killed with a backlog in two such
//! segments, and with delivered messages from the file's earlier life after the last batch.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::*;
use crate::journal::{
    assert_says, expect_backlog, files, hand_over, is_reusing, journal, links, nth, offset_of, overwrite,
    refusal_to_start, relay,
};

const FIXTURE: &str = "fixtures/switch-2.tar.gz";
const BACKLOG: Range<usize> = 9000..9300;
const LAST: usize = BACKLOG.end - 1;

fn newest(site: &Site) -> PathBuf {
    files(site, ".segment").pop().unwrap()
}

/// Where the newest segment's own batches start, and where the first from its file's earlier life does.
fn batches(path: &Path) -> (Vec<usize>, Option<usize>) {
    let bytes = fs::read(path).unwrap();
    let number: u8 = path.file_stem().unwrap().to_str().unwrap().parse().unwrap();
    let (own, stale): (Vec<_>, _) =
        memchr::memmem::find_iter(&bytes, b"MTJB").partition(|at| bytes[at + 24] == number);
    (own, stale.first().copied())
}

#[test]
#[ignore = "makes a fixture"]
fn make() {
    assert!(!data_file(FIXTURE).exists(), "{FIXTURE} is there already");
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_size = '1MiB'";
    let hub = site.start(&links());
    (0..).take_while(|_| !is_reusing(&site)).for_each(|round| relay(&hub, 10 * round..10 * round + 10));
    BACKLOG.for_each(|number| hand_over(&hub, [nth(number)]));
    let last = offset_of(&newest(&site), &nth(LAST));
    wait_until("the commit marker is written", || batches(&newest(&site)).0.pop() > last);
    hub.kill();
    assert!(is_reusing(&site) && batches(&newest(&site)).1.is_some());
    // Without it, an unpacked directory does not count as a copy.
    fs::remove_file(site.data_dir().join("identity")).unwrap();
    making::pack(FIXTURE, &site, &["data"]);
}

fn unpacked() -> (Site, PathBuf) {
    let mut site = Site::loopback();
    unpack(FIXTURE, &mut site);
    site.rewrite_config(&links());
    let newest = newest(&site);
    (site, newest)
}

#[test]
fn the_directory_is_whole_and_start_up_erases_the_old_bytes() {
    let (site, newest) = unpacked();
    let checked = journal(&site, "check").unwrap();
    assert_eq!([&checked["format_version"], &checked["torn_bytes"]], [2, 0]);
    let hub = site.start(&links());
    assert!(
        batches(&newest).1.is_none()
            && files(&site, ".torn").is_empty()
            && files(&site, "retired").is_empty()
    );
    for number in [BACKLOG.start, LAST] {
        let found = hub.get(&format!("/archive/{}", id_of(&hub, &format!("NUMBER {number}"))));
        assert_eq!(column(&found["addressees"][0]["history"], "event"), ["queued"]);
    }
    expect_backlog(&hub, BACKLOG.map(nth), false);
}

#[test]
fn a_torn_tail_is_told_from_the_old_bytes() {
    let (site, newest) = unpacked();
    overwrite(&newest, offset_of(&newest, &nth(LAST)).unwrap() + 500, &[0; 1024]);
    let hub = site.start(&links());
    hub.expect_log("cut off a torn tail");
    expect_backlog(&hub, (BACKLOG.start..LAST).map(nth), false);
}

#[test]
fn a_repair_takes_nothing_from_the_old_bytes() {
    let (site, _) = unpacked();
    assert_eq!(journal(&site, "repair").unwrap()["damage"], json!([]));
    expect_backlog(&site.start(&links()), BACKLOG.map(nth), true);
}

#[test]
fn a_repair_saves_every_message_even_if_only_old_headers_are_left() {
    for damaged in [1, usize::MAX] {
        let (site, newest) = unpacked();
        batches(&newest).0.iter().take(damaged).for_each(|&header| overwrite(&newest, header, &[0xFF; 72]));
        assert_says(&refusal_to_start(&site), "is damaged at offset 0");
        journal(&site, "repair").unwrap();
        assert_eq!(journal(&site, "check").unwrap()["torn_bytes"], 0);
        expect_backlog(&site.start(&links()), BACKLOG.map(nth), true);
    }
}

/// A disk that has dropped a write leaves old records, intact, in the middle of the segment.
#[test]
fn old_bytes_in_place_of_a_commit_are_damage() {
    let (site, newest) = unpacked();
    let (bytes, (own, stale)) = (fs::read(&newest).unwrap(), batches(&newest));
    let lost = own[own.len() - 6]..own[own.len() - 2];
    overwrite(&newest, lost.start, &bytes[stale.unwrap()..][..lost.len()]);
    assert_says(&refusal_to_start(&site), &format!("is damaged at offset {}", lost.start));
    assert_eq!(journal(&site, "repair").unwrap()["damage"][0]["messages_saved"], 0);
    let kept = BACKLOG.filter(|number| !(LAST - 4..LAST).contains(number));
    expect_backlog(&site.start(&links()), kept.map(nth), true);
}

#[test]
fn a_repair_saves_the_records_behind_an_old_header_although_no_own_header_follows() {
    let (site, newest) = unpacked();
    let (bytes, (own, stale)) = (fs::read(&newest).unwrap(), batches(&newest));
    overwrite(&newest, own[own.len() - 2], &bytes[stale.unwrap()..][..72]);
    overwrite(&newest, own[own.len() - 1], &[0; 72]);
    assert_eq!(journal(&site, "repair").unwrap()["damage"][0]["messages_saved"], 1);
    expect_backlog(&site.start(&links()), BACKLOG.map(nth), true);
}
