//! A delivery with more addressees than fit in one address block is sent in parts.

use crate::harness::*;

on_both_backends!(
    a_redirect_names_every_member_on_a_link_without_short_blocks,
    the_parts_get_their_turn_on_a_busy_alternate
);

fn members() -> Vec<String> {
    (0..1100).map(|number| format!("X{number:04}BA")).collect()
}

fn group() -> String {
    format!("[[group]]\naddress = 'HDQGPXX'\nmembers = {:?}", members())
}

fn lines(addresses: &[String]) -> String {
    addresses.chunks(8).map(|line| line.join(" ")).collect::<Vec<_>>().join("\r\n")
}

#[test]
fn a_group_too_wide_for_one_short_block_reaches_the_next_switch_in_parts() {
    let sites = [Site::loopback(), Site::loopback()];
    let far = sites[1].start(&[CX.link("batap = true\nallow = ['127.0.0.1']"), BA.plain("")]);
    let trunk = BA.link(&format!("batap = true\ndial = ['{}']", far.address));
    let near = sites[0].start(&[AA.plain(""), trunk, group()]);
    let (sender, receiver) = (near.plain(AA), far.plain(BA));
    let wide = message("QU HDQGPXX", "TO ALL");
    sender.send_data(&wide);
    sender.send_data(&numbered("BA", 1));

    for part in members().chunks(512) {
        receiver.expect_data(&format!("\r\n\x01QU {}\r\n.\x1F{wide}", lines(part)));
    }
    receiver.expect_data(&numbered("BA", 1));
    near.expect_count("delivered", 2);
    assert_eq!(far.count("intercepted"), 0);
}

fn a_redirect_names_every_member_on_a_link_without_short_blocks(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain("short_blocks = false"), group()]);
    hub.plain(AA).send_data(&message("QU LHRKKXX", "TO ALL"));
    hub.expect_count("intercepted", 1);
    hub.matip(&["intercept", "redirect", "--all", "--to-address", "HDQGPXX"]);
    let receiver = hub.plain(BA);
    for part in members().chunks(512) {
        receiver.expect_data(&message(&format!("QU {}", lines(part)), "TO ALL"));
    }
    hub.expect_count("delivered", 1);
}

/// The delivery was stored for a link without short blocks, and the alternate has a backlog of its own.
fn the_parts_get_their_turn_on_a_busy_alternate(site: Site) {
    let primary = BA.plain("short_blocks = false\nalternate = 'CX'\nalternate_after = '0s'");
    let hub = site.start(&[AA.plain(""), primary, CX.batap("window = 3"), group()]);
    let (sender, alternate, wide) = (hub.plain(AA), hub.batap(CX), message("QU HDQGPXX", "TO ALL"));
    // A queue's first message waits for a sync, and on a slow disk the other queue would drain meanwhile.
    for (serial, link) in [(1, "BA"), (2, "CX")] {
        sender.send_data(&numbered(link, 0));
        alternate.payload();
        alternate.acknowledge(serial);
    }
    sender.send_numbered("CX", 1..=100);
    sender.send_data(&wide);
    hub.expect_count("queued", 103);

    let mut arrivals = Vec::new();
    for (index, serial) in (3..=105).enumerate() {
        if arrivals.len() == index {
            arrivals.push(alternate.payload());
        }
        // The switch sees each acknowledgement by itself, so the session is never idle by chance.
        alternate.acknowledge(serial);
        arrivals.extend(alternate.payloads_so_far());
    }
    for part in members().chunks(512) {
        let unmarked = format!("\r\n\x01QU {}\r\n.\x1F{wide} ", lines(part));
        assert!(arrivals[..30].iter().any(|payload| payload.starts_with(&unmarked)));
    }
}
