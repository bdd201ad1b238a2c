//! A small, real file system that fills up: with the switch's backlog, its archive, or somebody else's file.

use super::volume::Volume;
use super::*;

on_both_backends!(
    a_backlog_fills_the_disk_and_drains,
    somebody_else_fills_the_disk,
    an_intercept_fills_the_disk_and_drains
);

const FULL: &str = "the disk is full";

/// Sends one message at a time until the disk is full and one is held back. Returns its number.
fn send_until_held(hub: &Hub, sender: &Peer) -> usize {
    for number in 0..5000 {
        sender.send_data(&first_copy(&large(number), 1));
        // A short pause, while the journal prepares a segment, does not mean that the disk is full.
        loop {
            sender.stream.set_read_timeout(Some(std::time::Duration::from_millis(600))).unwrap();
            let answered = sender.stream.peek(&mut [0]).is_ok();
            sender.stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            if answered {
                break sender.expect_data("IMA001");
            } else if is_full(hub) && hub.count("pushed_back") > 0 && hub.count("accepted") == number as u64 {
                return number;
            }
        }
    }
    panic!("the disk never fills");
}

fn is_full(hub: &Hub) -> bool {
    let log = hub.switch().log();
    log.rfind(FULL) > log.rfind("the disk has room again")
}

fn large(number: usize) -> String {
    padded("BA", number, 16_000)
}

#[track_caller]
fn expect_in_order(receiver: &Peer, numbers: Range<usize>) {
    for number in numbers {
        assert!(take(receiver) == (large(number), false), "expected {number}, unmarked");
    }
}

fn a_backlog_fills_the_disk_and_drains(site: Site) {
    let Some(_volume) = Volume::small_ext4(&site) else { return };
    let hub = site.start(&links());
    let held = send_until_held(&hub, &hub.batap(AA));
    assert!(held > 250, "only {held} messages fit");
    hub.kill();

    let hub = site.start(&links());
    hub.expect_log(FULL);
    assert_says(&hub.matip(&["status"]), FULL);
    let sender = hub.batap(AA);
    sender.send_data(&first_copy(&large(held), 1));
    hub.expect_count("pushed_back", 1);
    sender.expect_nothing();

    expect_in_order(&hub.batap(BA), 0..held + 1);
    sender.expect_data("IMA001");
    hub.expect_log("the disk has room again");
}

fn somebody_else_fills_the_disk(site: Site) {
    let Some(volume) = Volume::small_ext4(&site) else { return };
    let hub = site.start(&links());
    let (sender, filler) = (hub.batap(AA), volume.fill());
    let held = send_until_held(&hub, &sender);
    fs::remove_file(&filler).unwrap();
    sender.expect_data("IMA001");
    hub.stop();

    // Not a block is free from before start-up until all is delivered.
    volume.fill();
    let hub = site.start(&links());
    expect_backlog(&hub, (0..=held).map(large), false);
    hub.stop();
    assert_eq!(journal(&site, "check").unwrap()["queues"], serde_json::json!([]));
}

fn an_intercept_fills_the_disk_and_drains(site: Site) {
    let Some(_volume) = Volume::small_ext4(&site) else { return };
    let unrouted = [AA.batap("window = 50"), CX.batap("window = 50")];
    let hub = site.start(&unrouted);
    let sender = hub.batap(AA);
    let held = send_until_held(&hub, &sender);
    drop(sender);
    let changed = |arguments: &[&str]| hub.matip_json(arguments)["changed"].as_u64().unwrap() as usize;

    // With no receiver there, nothing that an operator does makes the backlog any smaller.
    hub.reload(&[&unrouted[..], &[BA.batap("window = 50")]].concat());
    assert_eq!(changed(&["intercept", "retry", &id(0)]), 1);
    assert_eq!(changed(&["intercept", "redirect", &id(held - 1), "--to-address", "HKGKKCX"]), 1);
    let edited = format!("QU HKGKKCX\n.JFKKKAA\n{}", "EDITED\n".repeat(1000));
    hub.post(&format!("/intercept/{}/edit", id(held - 2)), serde_json::json!({ "text": edited }));
    let rest = held - 2;
    assert_eq!(changed(&["intercept", "retry", "--until", &jiff::Timestamp::now().to_string()]) + 1, rest);
    assert_eq!(changed(&["queue", "move", "--link", "BA", "--to", "CX"]), rest);
    assert_eq!(changed(&["queue", "reroute", "--addressee", "?????BA"]), rest);

    expect_in_order(&hub.batap(BA), 0..rest);
    let cx = hub.batap(CX);
    assert!(take(&cx).0.contains(&format!("NUMBER {}", held - 1)) && take(&cx).0.contains("EDITED"));
    wait_until("the disk has room again", || !is_full(&hub));
}

/// Sends as fast as TCP allows, with no route, until the disk is full, and starts the switch again with a route to BA.
fn flood_the_intercept(site: &Site, messages: impl Iterator<Item = String>) -> Hub<'_> {
    let hub = site.start(&[AA.plain("")]);
    let sender = hub.plain(AA);
    std::thread::scope(|scope| {
        let packets = Vec::from_iter(messages.flat_map(|message| data(&message)));
        let mut stream = &sender.stream;
        scope.spawn(move || drop(std::io::Write::write_all(&mut stream, &packets)));
        hub.expect_log(FULL);
        hub.post("/links/AA/hold", serde_json::json!({ "intake": true }));
        sender.stream.shutdown(std::net::Shutdown::Both).unwrap();
    });
    hub.kill();
    site.start(&[AA.plain(""), BA.batap("window = 50")])
}

/// With no receiver connected, the space of the replaced records comes back only by carrying the rest forward.
#[test]
fn a_full_disk_of_any_size_is_retried_in_a_few_passes() {
    for megabytes in [4, 32] {
        let site = Site::loopback();
        let Some(_volume) = Volume::tmpfs(&site, megabytes) else {
            return;
        };
        let hub = flood_the_intercept(&site, (0..2200).map(large));
        let (waiting, segments) = (hub.get("/status")["intercepted"].clone(), files(&site, ".segment").len());
        assert_eq!(hub.matip_json(&["intercept", "retry", "--all"])["changed"], waiting);
        hub.stop();
        let newest = files(&site, ".segment").pop().unwrap();
        assert!(newest < segment(&site, 25 * segments), "{newest:?}, and {segments} fill the disk");
        expect_backlog(&site.start(&links()), (0..waiting.as_u64().unwrap() as usize).map(large), false);
    }
}

/// The journal starts with no spares for its backlog, as it does after an upgrade.
#[test]
fn the_room_for_a_backlog_is_there_before_a_sender_is() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, (0..1000).map(large));
    hub.stop();
    files(&site, ".spare").into_iter().for_each(|spare| fs::remove_file(spare).unwrap());
    let hub = site.start(&links());
    // A sixteenth of the backlog is nearly four segments.
    assert!(files(&site, ".spare").len() >= 5);
    hand_over(&hub, [nth(0)]);
}

/// The retry never frees most of any segment, and the disk holds no less at the end than at the start.
#[test]
fn a_few_short_messages_from_all_over_a_full_disk_are_retried() {
    let site = Site::loopback();
    let Some(_volume) = Volume::tmpfs(&site, 8) else { return };
    let nth = |number: usize| padded(if number.is_multiple_of(7) { "BA" } else { "ZZ" }, number, 100);
    let hub = flood_the_intercept(&site, (0..60_000).map(nth));
    let waiting = hub.get("/status")["intercepted"].as_u64().unwrap() as usize;
    let retried = hub.matip_json(&["intercept", "retry", "--addressee", "?????BA"]);
    assert!(waiting > 20_000 && retried["changed"] == waiting.div_ceil(7), "{retried} of {waiting}");
    expect_backlog(&hub, (0..waiting).step_by(7).map(nth), false);
}

/// Each redirect to a large group makes the message longer.
#[test]
fn changes_that_add_to_a_full_disk_are_refused_before_deliveries_lack_room() {
    let site = Site::loopback();
    let Some(_volume) = Volume::tmpfs(&site, 4) else { return };
    let members = Vec::from_iter((0..400).map(|number| format!("{number:05}CX")));
    let group = format!("[[group]]\naddress = 'ALLKKZZ'\nmembers = {members:?}");
    let hub = site.start(&[AA.batap("window = 50"), CX.batap("window = 50"), group]);
    let held = send_until_held(&hub, &hub.batap(AA));
    let request = serde_json::json!({ "all": true, "addressees": ["ALLKKZZ"] }).to_string();
    let redirect = || hub.call("POST", "/intercept/redirect", &request);
    redirect().expect_error(503, "the disk is full");

    let cx = hub.batap(CX);
    let mut delivered = 0;
    while delivered < held as u64 {
        let released = hub.count("released");
        (delivered..released).for_each(|_| drop(take(&cx)));
        delivered = released;
        hub.expect_count("delivered", delivered as usize);
        redirect();
        assert!(
            delivered >= held as u64 || hub.count("released") > released,
            "stuck at {released} of {held}"
        );
    }
}

#[test]
fn without_a_journal_the_intercept_blocks_no_link_and_says_what_it_drops() {
    let mut site = Site::loopback();
    site.durability = "memory";
    let hub = site.start(&[&["memory_limit = '1MiB'".into()], &links()[..]].concat());
    hand_over(&hub, (0..200).map(|number| padded("ZZ", number, 16_000)).chain([nth(0)]));
    expect_backlog(&hub, [nth(0)], false);
    hub.expect_count("intercepted", 200);
    hub.expect_log("intercepted and dropped");
}

#[test]
fn the_archive_gives_way_and_a_stuck_message_stays() {
    let site = site_with("segment_size = '256KiB'\nretain_size = '1GiB'");
    let Some(_volume) = Volume::tmpfs(&site, 3) else { return };
    let links = links_with_cx();
    let hub = site.start(&links);
    hand_over(&hub, [numbered("CX", 0)]);
    let receiver = hub.batap(BA);
    // These messages take four times as much as the disk holds.
    std::thread::scope(|scope| {
        scope.spawn(move || expect_in_order(&receiver, 0..800));
        hand_over(&hub, (0..800).map(large));
    });
    hub.stop();
    site.start(&links).plain(CX).expect_data(&numbered("CX", 0));
}

#[test]
fn a_disk_with_no_room_for_a_journal_stops_start_up() {
    let site = Site::loopback();
    let Some(volume) = Volume::tmpfs(&site, 1) else { return };
    volume.fill();
    assert_says(&refusal_to_start(&site), "cannot make room for the journal");
}
