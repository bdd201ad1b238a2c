//! Files that are torn, damaged or missing: what start-up says, and what a repair saves.

use super::*;

/// Where each batch of a segment starts.
fn batches(path: &Path) -> Vec<usize> {
    memchr::memmem::find_iter(&fs::read(path).unwrap(), b"MTJB").collect()
}

fn batch_of(path: &Path, number: usize) -> usize {
    let text = offset_of(path, &nth(number)).unwrap();
    batches(path).into_iter().rfind(|&start| start < text).unwrap()
}

/// Damages a message's text, and returns where its batch starts.
fn damage_message(path: &Path, number: usize) -> usize {
    let batch = batch_of(path, number);
    overwrite(path, offset_of(path, &nth(number)).unwrap() + 500, b"?");
    batch
}

/// A backlog of three segments, too few for a checkpoint.
fn site_with_backlog() -> Site {
    let site = Site::loopback();
    leave_backlog(&site, 0..600);
    site
}

#[track_caller]
fn expect_refusal(site: &Site, path: &Path, words: &str) {
    let expected = format!("{} {words}", path.display());
    assert_says(&refusal_to_start(site), &expected);
    assert_says(&journal(site, "check").unwrap_err(), &expected);
}

/// Repairs, and expects just these messages to be delivered, marked, and a new one after them unmarked.
#[track_caller]
fn repair_and_expect(site: &Site, numbers: impl Iterator<Item = usize>) -> Value {
    let report = journal(site, "repair").unwrap();
    journal(site, "check").unwrap();
    let hub = site.start(&links());
    expect_backlog(&hub, numbers.map(nth), true);
    hand_over(&hub, [nth(9999)]);
    expect_backlog(&hub, [nth(9999)], false);
    report["damage"].clone()
}

#[test]
fn a_torn_tail_is_cut_off_and_saved_aside() {
    let site = Site::loopback();
    leave_backlog(&site, 0..10);
    leave_backlog(&site, 10..11);
    // As if the power had failed halfway through the last message.
    let path = segment(&site, 1);
    let (batch, tear) = (batch_of(&path, 10), offset_of(&path, &nth(10)).unwrap() + 500);
    overwrite(&path, tear, &[0; 4096]);
    let torn = fs::read(&path).unwrap()[batch..tear].to_vec();
    assert_eq!(journal(&site, "check").unwrap()["torn_bytes"], torn.len());

    let hub = site.start(&links());
    hub.expect_log("cut off a torn tail");
    hub.expect_log(&format!("offset={batch}"));
    assert!(fs::read(&files(&site, ".torn")[0]).unwrap().starts_with(&torn));
    hand_over(&hub, [nth(11)]);
    hub.kill();
    expect_backlog(&site.start(&links()), (0..10).chain([11]).map(nth), false);
}

#[test]
fn a_damaged_message_is_named_and_its_neighbours_are_saved() {
    // The damage is once in a closed segment, and once in the very last commit.
    for (number, in_segment) in [(120, 1), (599, 3)] {
        let site = site_with_backlog();
        let path = segment(&site, in_segment);
        let batch = damage_message(&path, number);
        expect_refusal(&site, &path, &format!("is damaged at offset {batch};"));

        let damage = repair_and_expect(&site, (0..600).filter(|&other| other != number));
        assert_eq!((damage.as_array().unwrap().len(), &damage[0]["offset"]), (1, &batch.into()));
        assert_eq!(damage[0]["unreadable"][0]["message"], id(number));
        assert!(offset_of(Path::new(damage[0]["saved_as"].as_str().unwrap()), &nth(number)[..400]).is_some());
    }
}

#[test]
fn the_last_commit_before_a_kill_gets_its_commit_marker_after_the_restart() {
    let site = Site::loopback();
    leave_backlog(&site, 0..1);
    let path = segment(&site, 1);
    // A kill right after the commit leaves no commit marker behind it.
    overwrite(&path, *batches(&path).last().unwrap(), &[0; 72]);
    site.start(&links()).stop();
    let batch = damage_message(&path, 0);
    expect_refusal(&site, &path, &format!("is damaged at offset {batch};"));
}

#[test]
fn a_damaged_header_costs_no_message() {
    let site = site_with_backlog();
    let path = segment(&site, 2);
    let batch = batch_of(&path, 300);
    overwrite(&path, batch, &[0xFF; 72]);
    expect_refusal(&site, &path, &format!("is damaged at offset {batch};"));
    repair_and_expect(&site, 0..600);
}

#[test]
fn a_damaged_opening_batch_costs_no_message() {
    for number in 1..=3 {
        let site = site_with_backlog();
        let path = segment(&site, number);
        overwrite(&path, 0, &vec![0xFF; batches(&path)[1]]);
        expect_refusal(&site, &path, "is damaged at offset 0;");
        repair_and_expect(&site, 0..600);
    }
}

#[test]
fn a_missing_segment_is_named_and_can_be_given_up() {
    for number in [1, 2] {
        let site = site_with_backlog();
        let path = segment(&site, number);
        let kept: Vec<_> = (0..600).filter(|&number| offset_of(&path, &nth(number)).is_none()).collect();
        fs::remove_file(&path).unwrap();
        expect_refusal(&site, &path, "is missing");
        let damage = repair_and_expect(&site, kept.into_iter());
        assert_eq!((&damage[0]["file"], &damage[0]["missing"]), (&path.to_str().into(), &true.into()));
    }
}

#[test]
fn an_interrupted_repair_must_be_run_again() {
    let site = site_with_backlog();
    damage_message(&segment(&site, 1), 7);
    // The repair fails at the last segment, once it has patched the first.
    let (path, batch) = (segment(&site, 3), damage_message(&segment(&site, 3), 590));
    let end = batches(&path).into_iter().find(|&start| start > batch).unwrap();
    let checksum = crc32fast::hash(&fs::read(&path).unwrap()[batch..end]);
    let obstacle = format!("{}.{batch}.{checksum:08x}.damaged", path.display());
    fs::create_dir(&obstacle).unwrap();
    assert_says(&journal(&site, "repair").unwrap_err(), "cannot write");
    fs::remove_dir(obstacle).unwrap();

    assert_says(&refusal_to_start(&site), "was interrupted");
    assert_says(&journal(&site, "check").unwrap_err(), "was interrupted");
    repair_and_expect(&site, (0..600).filter(|number| ![7, 590].contains(number)));
}

#[test]
fn a_repair_of_a_restored_backup_marks_everything() {
    assert_eq!(repair_and_expect(&site_with_backlog(), 0..600), serde_json::json!([]));
}

#[test]
fn damage_met_while_reading_a_backlog_stops_the_switch() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, (0..1500).map(nth));
    wait_until("there is a checkpoint", || site.data_dir().join("checkpoint").exists());
    hub.stop();
    let path = segment(&site, 1);
    let record = offset_of(&path, &nth(100)).unwrap() - 64;
    let batch = damage_message(&path, 100);

    // Start-up does not read what lies before the checkpoint.
    let hub = site.start(&links());
    let _receiver = hub.batap(BA);
    assert_says(&hub.wait_for_failure(), &format!("{} is damaged at offset {record};", path.display()));
    expect_refusal(&site, &path, &format!("is damaged at offset {batch};"));
    repair_and_expect(&site, (0..1500).filter(|&number| number != 100));
}

#[test]
fn a_damaged_checkpoint_costs_nothing() {
    let site = Site::loopback();
    let (hub, checkpoint) = (site.start(&links()), site.data_dir().join("checkpoint"));
    hand_over(&hub, (0..1500).map(nth));
    wait_until("there is a checkpoint", || checkpoint.exists());
    hub.stop();
    overwrite(&checkpoint, 1000, b"damage");
    expect_backlog(&site.start(&links()), (0..1500).map(nth), false);
}

#[test]
fn the_loss_of_the_newest_segments_does_not_pass_for_an_earlier_state() {
    for kept in [1, 0] {
        let site = Site::loopback();
        leave_backlog(&site, 0..600);
        let segments = files(&site, ".segment");
        segments[kept..].iter().for_each(|path| fs::remove_file(path).unwrap());
        let missing = format!("{} is missing", segments.last().unwrap().display());
        assert_says(&refusal_to_start(&site), &missing);
        assert_says(&journal(&site, "moved").unwrap_err(), &missing);

        let repaired = journal(&site, "repair").unwrap();
        assert_eq!(repaired["damage"].as_array().unwrap().len(), [1, segments.len() - 1][kept]);
        let left = repaired["queues"][0]["messages"].as_u64().unwrap_or(0) as usize;
        assert_eq!(left > 0, kept > 0);
        expect_backlog(&site.start(&links()), (0..left).map(nth), true);
    }
}
