//! Nodes that lack part of the log, or all of it, and the data directory of a single switch.

use super::*;

#[test]
fn a_node_that_was_away_catches_up_from_the_segments() {
    let nodes = Nodes::new();
    let [a, b, c] = nodes.form();
    c.kill();
    send(&a, 0..1500, 1000);
    // After a restart of the others, nothing is left in their memory.
    [b, a].into_iter().for_each(|hub| drop(hub.stop()));
    let hubs = [0, 1, 2].map(|node| nodes.start(node));
    let next = &hubs[leader(&hubs.each_ref())];
    wait_until("c has caught up", || member(next, 2)["behind_entries"] == 0);
    // Node c may have caught up in time to be elected.
    if !is_ready(&hubs[2]) {
        next.matip(&["cluster", "transfer", "c"]);
    }
    receive(&hubs[2], 0..1500, 1000);
    assert!(!hubs[2].switch().log().contains("snapshot"));
}

#[test]
fn a_node_that_was_away_beyond_the_retention_catches_up_while_it_is_needed_for_a_majority() {
    let mut nodes = Nodes::new();
    nodes.sites.iter_mut().for_each(|site| site.journal = "segment_size = '256KiB'\nretain_size = '1MiB'");
    nodes.links.set(vec![AA.batap("window = 500"), BA.batap("window = 500"), CX.batap("")]).unwrap();
    let [a, b, c] = nodes.form();
    send(&a, 0..10, 1000);
    a.matip(&["link", "hold", "CX"]);
    let sender = a.batap(AA);
    sender.send_data(&first_copy(&numbered("CX", 7), 1));
    sender.expect_acknowledgements([1]);
    c.kill();
    receive(&a, 0..10, 1000);
    for first in (10..4010).step_by(500) {
        send(&a, first..first + 500, 1000);
        receive(&a, first..first + 500, 1000);
    }
    send(&a, 5000..5300, 1000);
    wait_until("retention has been at work", || {
        !nodes.sites[0].data_dir().join("0000000003.segment").exists()
    });

    // The leader's last entry can now commit only through the node that needs the snapshot.
    b.kill();
    sender.crash();
    a.kill();
    let (a, c) = (nodes.start(0), nodes.start(2));
    c.expect_log("caught up from the leader's snapshot");
    assert_eq!(leader(&[&a, &c]), 0);
    c.kill();
    let c = nodes.start(2);
    wait_until("a serves with c", || is_ready(&a) && member(&a, 2)["behind_entries"] == 0);
    a.matip(&["cluster", "transfer", "c"]);
    assert_eq!(link(&c, "CX")["state"], "held");
    c.matip(&["link", "release", "CX"]);
    c.batap(CX).expect_data(&first_copy(&numbered("CX", 7), 1));
    // The kill may have come before the send watermark was lowered, so the messages may be marked.
    let receiver = c.batap(BA);
    for number in 5000..5300 {
        assert!(receiver.payload().starts_with(&padded("BA", number, 1000)), "{number}");
    }
    receiver.expect_nothing();
}

#[test]
fn a_node_with_an_empty_disk_cannot_vote_acknowledged_messages_away() {
    let nodes = Nodes::new();
    let [a, b, c] = nodes.form();
    c.kill();
    send(&a, 0..5, 100);
    // Only a and b have the messages. Now b loses its disk, and with c it would be a majority that knows nothing of
    // them.
    a.kill();
    b.kill();
    std::fs::remove_dir_all(nodes.sites[1].data_dir()).unwrap();
    let (b, c) = (nodes.start(1), nodes.start(2));
    let term = c.get("/cluster")["term"].clone();
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!((c.get("/cluster")["term"].clone(), is_ready(&b), is_ready(&c)), (term, false, false));
    assert_eq!(member(&c, 1)["role"], "learner");

    let a = nodes.start(0);
    assert_eq!(leader(&[&a, &b, &c]), 0);
    a.expect_log("back with an empty disk");
    expect_roles(&a, &["leader", "follower", "follower"]);
    a.matip(&["cluster", "transfer", "b"]);
    receive(&b, 0..5, 100);
}

#[test]
fn a_single_switch_becomes_a_cluster_with_its_backlog_and_one_again() {
    let nodes = Nodes::new();
    let single = nodes.sites[1].start(&nodes.links());
    send(&single, 0..900, 1000);
    single.stop();

    let [a, b, c] = [0, 1, 2].map(|node| nodes.start(node));
    assert!(a.matip_fails(&["cluster", "init"]).contains("node `b` holds 900 undelivered messages"));
    b.matip(&["cluster", "init"]);
    send(&b, 900..910, 1000);
    b.kill();
    let next = [&a, &c][leader(&[&a, &c])];
    receive(next, 0..910, 1000);
    send(next, 910..912, 1000);

    // Two of three are gone for good. What is left may have been sent by them.
    [a, c].into_iter().for_each(Hub::kill);
    let refusal = nodes.sites[0].try_start(&nodes.links()).err().expect("it refuses").to_string();
    assert!(refusal.contains("belongs to a node of a cluster"), "{refusal}");
    assert!(nodes.sites[0].command(&["journal", "repair"]).output().unwrap().status.success());
    let single = nodes.sites[0].start(&nodes.links());
    let receiver = single.batap(BA);
    (910..912)
        .zip(1..)
        .for_each(|(number, serial)| receiver.expect_data(&marked_copy(&padded("BA", number, 1000), serial)));
}
