//! Bounds on the memory and descriptors that dead links, wide groups and idle connections can use.

use matip_server::runtime::footprint;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::*;

on_both_backends!(
    a_wide_group_on_dead_links_takes_little_memory,
    dead_links_leave_the_memory_to_a_healthy_one
);

/// The configuration of `count` links that never connect, each with one address, and of a group of those addresses.
fn dead_links(count: usize, keys: &str) -> String {
    let member = |number| format!("X{number:04}ZZ");
    let link = |number| {
        format!(
            "[[link]]\nname = 'dead{number}'\nbatap = true\nallow = ['192.0.2.1']\npeer_hld = {number}\n{keys}\n\
             [[route]]\nmatch = '{}'\nlink = 'dead{number}'\n",
            member(number)
        )
    };
    let members = Vec::from_iter((0..count).map(member));
    (0..count).map(link).collect::<String>()
        + &format!("[[group]]\naddress = 'HDQGPXX'\nmembers = {members:?}")
}

fn peak(hub: &Hub) -> u64 {
    footprint::peak_resident_bytes(hub.switch().pid()).unwrap()
}

fn a_wide_group_on_dead_links_takes_little_memory(mut site: Site) {
    site.journal = "segment_size = '4MiB'";
    let hub =
        site.start(&["memory_limit = '8MiB'".into(), AA.plain(""), dead_links(2000, "expire_after = '1d'")]);
    let (sender, before) = (hub.plain(AA), peak(&hub));
    // If each link kept the whole record, these messages would take 900 MB, and their texts alone 120 MB.
    sender.send_data(&message("QU HDQGPXX", "HELLO"));
    for priority in ["QS", "QK", "QD"] {
        sender.send_data(&message(&format!("{priority} HDQGPXX"), &"X".repeat(20_000)));
    }
    hub.expect_count("queued", 8000);
    // The journal's index and buffers grow too, by an amount that depends on the allocator.
    let grown = peak(&hub) - before;
    assert!(grown < 96 << 20, "{grown} bytes");
}

fn dead_links_leave_the_memory_to_a_healthy_one(mut site: Site) {
    site.journal = "segment_size = '4MiB'";
    let links = [AA.plain(""), BA.batap("window = 1"), dead_links(80, "expire_after = '1d'")].concat();
    let hub = site.start(&["memory_limit = '8MiB'".into(), links]);
    let (sender, receiver) = (hub.plain(AA), hub.batap(BA));
    (0..100).for_each(|_| sender.send_data(&message("QU HDQGPXX", &"X".repeat(2000))));
    (1..=200).for_each(|number| sender.send_data(&padded("BA", number, 2000)));
    hub.expect_count("queued", 8200);
    for number in 1..=200 {
        receiver.expect_and_acknowledge(&padded("BA", number, 2000), number);
    }
    assert_eq!(hub.count("fetched"), 0, "the healthy link's queue was never out of memory");
}

#[test]
fn idle_connections_leave_descriptors_to_the_journal_and_to_partners() {
    let site = Site::loopback();
    let hub = site.start(&[AA.batap(""), BA.plain(""), CX.plain("")]);
    let limit = Rlimit { current: Some(256), maximum: Some(256) };
    prlimit(Pid::from_raw(hub.switch().pid() as i32), Resource::Nofile, limit).unwrap();
    let crowd: Vec<_> = (0..300).map(|_| hub.connect(CX.host)).collect();
    crowd[0].expect_hang_up();

    let (sender, receiver) = (hub.batap(AA), hub.plain(BA));
    // These messages fill several segments, so the journal has to open files.
    for number in 1..=40 {
        sender.hand_over(&padded("BA", number, 30_000), number);
        receiver.expect_data(&padded("BA", number, 30_000));
    }
    assert_eq!(hub.state_of(AA), "up");
}
