//! What only the xdp backend promises: it really bypasses the kernel, and it shares the interface with it.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};

use crate::harness::*;

fn site() -> Option<Site> {
    Site::on_bed(Backend::Xdp, Default::default())
}

#[track_caller]
fn relay(hub: &Hub) -> [Peer; 2] {
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    sender.relay(&receiver, &numbered("BA", 1));
    [sender, receiver]
}

/// Connects a partner's host to a kernel socket at `address` on the switch's host, and gives both ends.
#[track_caller]
fn reach_the_kernel(site: &Site, address: SocketAddr) -> [Peer; 2] {
    let listener = site.test_bed().switch.run(|| TcpListener::bind(address)).unwrap();
    let socket = site.socket(AA.host);
    socket.connect_timeout(&address.into(), TIMEOUT).expect("the kernel answers");
    let (client, server) = (Peer::new(socket), Peer::new(listener.accept().unwrap().0.into()));
    client.send_data("THROUGH THE KERNEL");
    server.expect_data("THROUGH THE KERNEL");
    [client, server]
}

/// The local port of each TCP socket that has a peer, in the network namespace of a process.
fn connected_ports(pid: u32) -> Vec<u16> {
    let table = fs::read_to_string(format!("/proc/{pid}/net/tcp")).unwrap();
    let port = |field: &str| u16::from_str_radix(field.split_once(':').unwrap().1, 16).unwrap();
    let rows = table.lines().skip(1).map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| port(row[2]) != 0).map(|row| port(row[1])).collect()
}

#[test]
fn the_kernel_holds_no_socket_for_a_session_and_serves_other_ports() {
    let Some(site) = site() else { return };
    let port = site.listening_port(CX.host);
    let dialled = CX.link(&format!("batap = false\nvia = 'wan'\ndial = ['{}']", port.address()));
    let hub = site.start(&[plain_pair().concat(), dialled]);
    let (sessions, dialled) = (relay(&hub), port.accept());
    dialled.confirm(OPEN_PLAIN);
    let _other = reach_the_kernel(&site, SocketAddr::new(hub.address.ip(), 352));
    assert_eq!(connected_ports(hub.switch().pid()), [352]);

    sessions.iter().chain([&dialled]).for_each(Peer::expect_nothing);
    let verdicts = &hub.report().interfaces[0].verdicts;
    assert!(verdicts.redirected > 0 && verdicts.passed > 0, "{verdicts:?}");
}

#[test]
fn sigkill_leaves_the_interface_clean() {
    let Some(site) = site() else { return };
    let hub = site.start(&plain_pair());
    let (address, _sessions) = (hub.address, relay(&hub));
    hub.kill();
    // An XDP program that was still attached would drop these frames.
    reach_the_kernel(&site, address);
}

#[test]
fn a_restart_right_after_sigkill_works() {
    let Some(mut site) = site() else { return };
    // A journal would bring back the previous round's message.
    site.durability = "memory";
    let mut survivors: Vec<Peer> = Vec::new();
    for _ in 0..4 {
        let hub = site.start(&plain_pair());
        // Peers of the dead process learn of it as soon as they send, even if it is only a delayed ACK.
        for peer in &survivors {
            let _reset_already = (&peer.stream).write_all(STATUS_QUERY);
            peer.expect_hang_up();
        }
        survivors = relay(&hub).into();
        hub.kill();
    }
}

#[test]
fn the_mode_in_force_is_reported_and_can_be_chosen() {
    for (keys, mode) in [("", "native, copy"), ("mode = 'generic'", "generic, copy")] {
        let Some(site) = site() else { return };
        let hub = site.start(&[plain_pair().concat(), interface_table(keys)]);
        assert_eq!(hub.switch().ready.listeners[0].mode.as_deref(), Some(mode));
        hub.expect_log(mode);
        relay(&hub);
    }
}

#[test]
fn insisting_on_zero_copy_fails_on_veth_with_advice() {
    let Some(site) = site() else { return };
    site.expect_refusal(
        &[plain_pair().concat(), interface_table("zero_copy = true")],
        &["exit status: 1", "driver veth has no zero-copy", "allow copy mode"],
    );
    relay(&site.start(&plain_pair()));
}
