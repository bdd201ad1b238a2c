//! How the fixtures were made. An existing fixture is never made again: a new format gets new names.

use super::*;
use crate::codings::{OPEN_EBCDIC, ebcdic};
use crate::journal::files;

pub fn pack(fixture: &str, site: &Site, names: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"]).arg(data_file(fixture));
    output(tar.args(names).current_dir(site.folder()));
}

fn send(hub: &Hub, messages: &[(&str, &str)]) {
    let sender = hub.batap(AA);
    for ((to, text), serial) in messages.iter().zip(1..) {
        sender.send_data(&first_copy(&message(to, text), serial));
        sender.expect_acknowledgements([serial]);
    }
}

/// Fills six segments with 24 delivered messages.
fn fill_segments_until(hub: &Hub, ending: &str) {
    for number in 0..24 {
        cluster::send(hub, number..number + 1, 60_000);
        cluster::receive(hub, number..number + 1, 60_000);
    }
    wait_for_file(hub, ending);
}

fn wait_for_file(hub: &Hub, ending: &str) {
    wait_until(&format!("there is a {ending}"), || !files(hub.site, ending).is_empty());
}

#[test]
#[ignore = "makes a fixture"]
fn a_switch() {
    assert!(!data_file(SWITCH).exists(), "{SWITCH} is there already");
    let (mut site, all) = (Site::loopback(), [links(), vec![ZZ.batap("")]].concat());
    site.journal = "segment_size = '256KiB'\nretain_size = '512KiB'";
    let hub = site.start(&all);
    send(&hub, &[("QU ATLKKDL", "CARRIED")]);
    fill_segments_until(&hub, ".traffic");
    hub.stop();

    site.journal = KEEP_ALL;
    let hub = site.start(&all);
    send(&hub, &[("QU LHRKKBA", "DELIVERED"), ("QU HKGKKCX", "MARKED"), ("QU OSLKKZZ", "PARKED")]);
    let (ba, cx) = (hub.batap(BA), hub.batap(CX));
    expect_first_copies(&ba, 1, &[("QU LHRKKBA", "DELIVERED")]);
    ba.expect_nothing();
    cx.payload();
    drop((ba, cx));
    hub.expect_count("sessions_ended", 3);
    hub.matip(&["link", "hold", "CX"]);
    send(&hub, &[("QD HKGKKCX", "DEFERRED"), ("QK HKGKKCX", "NORMAL"), ("QU HKGKKCX", "PURGED")]);
    send(&hub, &[("QU LHRKKXX", "LOST"), ("QU LHRKKXX", "REDIRECTED"), ("QU LHRKKXX", "MISTYPED")]);
    let eb = hub.connect(EB.host);
    eb.open(OPEN_EBCDIC);
    let translated = message("QU HKGKKCX", "TRANSLATED");
    eb.send(&[&data(&translated)[..4], &ebcdic(&translated)].concat());
    hub.expect_count("accepted", 10);
    fill_segments_until(&hub, "checkpoint");
    wait_for_file(&hub, ".index");

    // The rest is newer than the checkpoint.
    send(&hub, &[("QS HKGKKCX", "EMERGENCY")]);
    hub.matip(&["queue", "purge", "--text", "PURGED"]);
    hub.matip(&["intercept", "redirect", "--text", "REDIRECTED", "--to-address", "HKGKKCX"]);
    let edit = format!("/intercept/{}/edit", id_of(&hub, "MISTYPED"));
    hub.post(&edit, json!({"text": message("QU ATLKKDL", "MENDED")}));
    hub.matip(&["link", "divert", "DL", "--to", "BA"]);
    hub.reload(&links());
    fs::write(site.folder().join("ann.token"), hub.token_for("ann", "read")).unwrap();
    hub.stop();
    pack(SWITCH, &site, &["data", "ann.token"]);
}

#[test]
#[ignore = "makes a fixture"]
fn a_cluster() {
    assert!(!data_file(NODES[0]).exists(), "{} is there already", NODES[0]);
    let nodes = Nodes::new();
    let hubs = nodes.form();
    cluster::send(&hubs[0], 0..3, 200);
    cluster::receive(&hubs[0], 0..3, 200);
    hubs[0].matip(&["link", "hold", "BA"]);
    cluster::send(&hubs[0], 3..8, 200);
    drop(hubs);
    NODES.iter().zip(&nodes.sites).for_each(|(fixture, site)| pack(fixture, site, &["data"]));
}
