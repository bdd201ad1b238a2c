//! Networks between the nodes that are slow, or cut in part, and addresses that change.

use super::relay::Relay;
use super::*;
use crate::journal::{offset_of, segment};

/// Makes the nodes `from` reach node `to` through a relay. They then know it by another address than its own, as behind NAT.
fn relay(nodes: &Nodes, from: &[usize], to: usize) -> Relay {
    let relay = Relay::to(nodes.address(to));
    nodes.readdress(from, to, relay.address);
    relay
}

fn relays(nodes: &Nodes) -> [Relay; 3] {
    [0, 1, 2].map(|to| relay(nodes, &[(to + 1) % 3, (to + 2) % 3], to))
}

#[test]
fn a_cluster_serves_and_fails_over_at_a_round_trip_above_its_heartbeats_interval() {
    let nodes = Nodes::new();
    let relays = relays(&nodes);
    let [a, b, c] = nodes.form();
    // The round trip is a fifth of the lease.
    relays.iter().for_each(|relay| relay.set_round_trip(400));
    send(&a, 0..3, 100);
    a.kill();
    wait_within(lan::LONG_TIMEOUT, "a node serves", || is_ready(&b) || is_ready(&c));
    receive([&b, &c][leader(&[&b, &c])], 0..3, 100);
}

#[test]
fn a_follower_gets_entries_before_it_has_confirmed_the_earlier_ones() {
    let nodes = Nodes::new();
    let relay = relay(&nodes, &[0], 2);
    let [a, _b, c] = nodes.form();
    let has = |number| offset_of(&segment(c.site, 1), &padded("BA", number, 100)).is_some();
    send(&a, 0..1, 100);
    wait_until("c has confirmed all", || has(0) && member(&a, 2)["behind_entries"] == 0);

    relay.hold_replies(true);
    for number in 1..4 {
        send(&a, number..number + 1, 100);
        wait_until("c has the message", || has(number));
    }
    relay.hold_replies(false);
    a.matip(&["cluster", "transfer", "c"]);
    receive(&c, 0..4, 100);
}

#[test]
fn slow_heartbeats_are_named_on_every_node_for_as_long_as_they_last() {
    let nodes = Nodes::new();
    let relays = relays(&nodes);
    let [a, b, c] = nodes.form();
    relays.iter().for_each(|relay| relay.set_round_trip(1200));
    a.expect_log("no longer serving");
    for (hub, other) in [(&a, 1), (&b, 2), (&c, 0)] {
        expect_error(hub, other, "slow heartbeats");
        hub.expect_log("slow heartbeats");
    }
    let shown = b.matip(&["cluster", "status"]);
    assert!(shown.contains("slow heartbeats") && shown.contains("`lease`"), "{shown}");
    assert!(!shown.contains("UNREACHABLE"), "{shown}");

    relays.iter().for_each(|relay| relay.set_round_trip(0));
    let next = [&a, &b, &c][leader(&[&a, &b, &c])];
    wait_until("it is over", || !next.matip(&["cluster", "status"]).contains("slow heartbeats"));
}

/// While b hears from a, it gives no other node its vote, and c and d are no majority without it.
#[test]
fn a_leader_that_reaches_only_a_minority_lets_the_others_elect() {
    let nodes = Nodes::new();
    let relays = [relay(&nodes, &[2, 3], 0), relay(&nodes, &[0], 2), relay(&nodes, &[0], 3)];
    let [a, b, c, d, e] = nodes.form_of();
    send(&a, 0..3, 100);
    e.kill();
    relays.iter().for_each(Relay::cut);
    wait_within(lan::LONG_TIMEOUT, "another serves", || [&b, &c, &d].into_iter().any(is_ready));
    receive([&b, &c, &d][leader(&[&b, &c, &d])], 0..3, 100);
}

#[test]
fn a_member_moves_to_another_address_once_the_others_have_it() {
    let nodes = Nodes::new();
    let [a, b, c] = nodes.form();
    send(&a, 0..3, 100);
    c.stop();
    nodes.readdress(&[0, 1, 2], 2, nodes.address(3));
    let c = nodes.start(2);
    expect_error(&c, 0, &format!("has node `c` at {}", nodes.address(2)));

    [b, a].into_iter().for_each(|hub| drop(hub.stop()));
    let (a, b) = (nodes.start(0), nodes.start(1));
    let hubs = [&a, &b, &c];
    let next = hubs[leader(&hubs)];
    if !is_ready(&c) {
        next.matip(&["cluster", "transfer", "c"]);
    }
    receive(&c, 0..3, 100);
}

#[test]
fn a_node_with_another_lease_is_shown() {
    let nodes = Nodes::new();
    let a = nodes.start(0);
    let _b = nodes.sites[1].start(&[nodes.links(), vec![nodes.table(1, 3).replace("'2s'", "'3s'")]].concat());
    expect_error(&a, 1, "its `lease` is 3s, and that of `a` is 2s");
}
