//! The tuning keys of `[[interface]]`: messages are relayed with each key set, and the switch reports it as in force.

use std::fs;

use matip_lab::bed::{BedOptions, Side};
use serde_json::json;

use crate::harness::*;

fn parts(keys: &str) -> [String; 3] {
    [AA.plain(""), BA.plain(""), interface_table(keys)]
}

/// Sends more frames than the smallest ring holds, and more bytes than the smallest window.
#[track_caller]
fn relay(hub: &Hub) {
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    for number in 0..200 {
        sender.relay(&receiver, &numbered("BA", number));
    }
    sender.send_numbered("BA", 0..200);
    receiver.expect_numbered("BA", 0..200);
}

#[test]
fn messages_are_relayed_with_each_tuning_key() {
    for (keys, control, value) in [
        ("zero_copy = false", "zero_copy", json!(false)),
        ("need_wakeup = false", "need_wakeup", json!(false)),
        ("busy_poll = true\nbusy_poll_budget = 16", "busy_poll_budget", json!(16)),
        ("ring_size = 64", "ring_size", json!(64)),
        ("batch_size = 1", "batch_size", json!(1)),
        ("frame_size = '4KiB'", "frame_size", json!(4096)),
        ("tcp_window = '4KiB'", "tcp_window", json!(4096)),
    ] {
        let Some(mut site) = Site::on_bed(Backend::Xdp, BedOptions::default()) else { return };
        site.durability = "memory";
        let hub = site.start(&parts(keys));
        relay(&hub);
        hub.expect_log(&format!("\"{control}\":{value}"));
        assert_eq!(json!(hub.report().interfaces[0].controls)[control], value);
    }
}

fn finish_checksums_in_software(side: &Side) {
    let device = side.device().unwrap();
    side.run(|| device.disable_transmit_offloads()).unwrap();
}

#[test]
fn offloaded_checksums_come_out_right() {
    for ipv6 in [false, true] {
        let site = Site::on_bed(Backend::Xdp, BedOptions { offloads: true, ..BedOptions::default() });
        let Some(mut site) = site.and_then(|site| if ipv6 { site.with_ipv6() } else { Some(site) }) else {
            return;
        };
        site.durability = "memory";
        let bed = site.test_bed();
        finish_checksums_in_software(&bed.peers);
        let hub = site.start(&parts("checksum_offload = true"));
        // With its offload on, veth computes no checksum and the peer checks none. With it off, the kernel follows
        // the switch's request as a NIC would, and the peer's TCP checks the result.
        finish_checksums_in_software(&bed.switch);
        relay(&hub);
        assert!(hub.report().interfaces[0].controls.checksum_offload);
    }
}

#[test]
fn what_the_device_cannot_do_is_refused() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions::default()) else { return };
    for (keys, cause) in [
        ("checksum_offload = true", "ethtool -K switch0 tx on"),
        ("queues = [1]", "names queue 1, and switch0 has 1"),
        ("zero_copy = true", "has no zero-copy"),
    ] {
        site.expect_refusal(&parts(keys), &[cause]);
    }
}

#[test]
fn a_subset_of_the_queues_goes_to_the_core_named() {
    let site = Site::on_bed(Backend::Xdp, BedOptions { queues: 2, ..BedOptions::default() });
    let Some(mut site) = site.and_then(Site::with_two_workers) else { return };
    site.durability = "memory";
    // veth has no RSS: giving the peer one queue keeps frames off the switch's second queue.
    let peers = &site.test_bed().peers;
    match peers.command("ethtool").args(["-L", "peers0", "tx", "1"]).status() {
        Ok(status) => assert!(status.success()),
        Err(_) => return crate::privileged::skip("ethtool is not installed").unwrap_or(()),
    }
    let core = core_affinity::get_core_ids().unwrap()[1].id;
    let hub = site.start(&parts(&format!("queues = [0]\ncores = [{core}]")));
    relay(&hub);
    hub.expect_log("the other queues are dropped");
    let report = hub.report();
    assert_eq!(
        json!(report.interfaces[0].queues),
        json!([{ "device": "switch0", "queue": 0, "core": core }])
    );
    let opened: Vec<_> = report.workers.iter().map(|worker| worker.counters["sessions_opened"]).collect();
    assert_eq!(opened, [0, 2]);
}

#[test]
fn the_journal_commits_on_its_core() {
    let mut site = Site::loopback();
    let core = core_affinity::get_core_ids().unwrap()[0].id;
    site.journal = format!("segment_size = '256KiB'\ncore = {core}").leak();
    let hub = site.start(&[AA.plain("")]);
    let status = |id| fs::read_to_string(format!("/proc/{id}/status"));
    wait_until("the journal's thread is pinned", || {
        let mut statuses = hub.threads("journal").into_iter().flat_map(status);
        statuses.any(|status| status.contains(&format!("Cpus_allowed_list:\t{core}\n")))
    });
}
