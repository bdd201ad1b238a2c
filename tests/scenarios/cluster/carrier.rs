//! Nodes that reach each other on one interface, and their partners on another.

use std::time::{Duration, Instant};

use matip_common::limits::CARRIER_LOSS;

use super::lan::LONG_TIMEOUT;
use super::{NAMES, expect_roles, is_ready, write_key};
use crate::harness::*;
use crate::interfaces::run_shell;

#[test]
fn a_leader_without_carrier_hands_over_only_to_a_node_that_is_better_off() {
    for backend in [Backend::Kernel, Backend::Xdp] {
        Site::bridged(backend).iter().for_each(hand_over);
    }
}

/// Each node also has a VPN interface that is down throughout.
fn hand_over(sites: &[Site; 3]) {
    let on = |node: usize, commands: &str| run_shell(&sites[node].bed.as_ref().unwrap().switch, commands);
    let hubs = [0, 1, 2].map(|node| {
        let site = &sites[node];
        write_key(site);
        on(node, "ip link add wan0 up type veth peer name cable; ip link set cable up; ip address add 203.0.113.1/24 dev wan0");
        on(node, "ip link add vpn0 up type veth; ip address add 198.51.100.1/24 dev vpn0");
        let interface = if site.backend == Backend::Xdp { "interface = 'wan0'" } else { "" };
        let members = "a = '192.0.2.1:7351', b = '192.0.2.2:7351', c = '192.0.2.3:7351'";
        site.start(&[
            AA.batap(""),
            "[[listen]]\naddress = '198.51.100.1'".into(),
            format!("[[listen]]\naddress = '203.0.113.1'\n{interface}"),
            format!("[cluster]\nnode = '{}'\nmembers = {{ {members} }}\nkey_file = 'cluster.key'\nlease = '4s'", NAMES[node]),
        ])
    });
    hubs[0].matip(&["cluster", "init"]);
    expect_roles(&hubs[0], &["leader", "follower", "follower"]);

    [2, 1, 0].into_iter().for_each(|node| on(node, "ip link set cable down"));
    std::thread::sleep(CARRIER_LOSS + Duration::from_secs(2));
    hubs[0].expect_log("no other node is better off");
    assert!(hubs.iter().all(|hub| !hub.switch().log().contains("hands the lead over")));

    on(2, "ip link set cable up");
    wait_within(LONG_TIMEOUT, "the node with a carrier serves", || is_ready(&hubs[2]));
    hubs[0].expect_log("so it hands the lead over");

    on(1, "ip link set cable up");
    let start = Instant::now();
    on(2, "ip link set cable down");
    wait_within(LONG_TIMEOUT, "the next one serves", || is_ready(&hubs[1]));
    assert!(start.elapsed() >= CARRIER_LOSS);
}
