//! Nodes that reach each other on one interface, and their partners on another.

use std::time::{Duration, Instant};

use matip_switch::limits::CARRIER_LOSS;

use super::{NAMES, expect_roles, give_key, is_ready};
use crate::harness::*;
use crate::interfaces::run;

#[test]
fn a_leader_without_carrier_hands_over_only_to_a_node_that_has_one() {
    let hand_over = |backend| Site::bridged(backend).iter().for_each(hand_over);
    std::thread::scope(|scope| {
        for backend in [Backend::Kernel, Backend::Xdp] {
            scope.spawn(move || hand_over(backend));
        }
    });
}

fn hand_over(sites: &[Site; 3]) {
    let on = |node: usize, commands: &str| run(&sites[node].bed.as_ref().unwrap().switch, commands);
    let hubs = [0, 1, 2].map(|node| {
        let site = &sites[node];
        give_key(site);
        on(node, "ip link add wan0 up type veth peer name cable; ip link set cable up; ip address add 203.0.113.1/24 dev wan0");
        let interface = if site.backend == Backend::Xdp { "interface = 'wan0'" } else { "" };
        let members = "a = '192.0.2.1:7351', b = '192.0.2.2:7351', c = '192.0.2.3:7351'";
        site.start(&[
            AA.batap(""),
            format!("[[listen]]\naddress = '203.0.113.1'\n{interface}"),
            format!("[cluster]\nnode = '{}'\nmembers = {{ {members} }}\nkey_file = 'cluster.key'\nlease = '2s'", NAMES[node]),
        ])
    });
    hubs[0].matip(&["cluster", "init"]);
    expect_roles(&hubs[0], &["leader", "follower", "follower"]);

    let start = Instant::now();
    [2, 1, 0].into_iter().for_each(|node| on(node, "ip link set cable down"));
    hubs[0].expect_log("no other node is better off");
    assert!(start.elapsed() >= CARRIER_LOSS);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(hubs[0].get("/cluster")["serving"], true);

    on(2, "ip link set cable up");
    wait_until("the node with a carrier serves", || is_ready(&hubs[2]));
    hubs[0].expect_log("so it hands the lead over");
}
