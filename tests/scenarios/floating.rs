//! The floating address, as the kernels on both sides of the test bed see it.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Instant;

use ipnet::IpNet;
use matip_common::limits::FLOATING_LIFETIME;
use matip_lab::bed::Bed;
use matip_lab::process::SwitchProcess;
use matip_net::floating::FloatingAddress;
use matip_net::netlink;

use crate::harness::*;
use crate::interfaces::run_shell;
use crate::privileged;

/// Runs `scenario` for IPv4 and IPv6, each on the switch's side of its own test bed. It gets a free address and a
/// peer's.
fn in_both_families(scenario: fn(&Bed, IpNet, IpAddr)) {
    let cases = [("192.0.2.10/24", "192.0.2.16"), ("2001:db8::a/64", "2001:db8::10")];
    std::thread::scope(|scope| {
        for (address, peer) in cases {
            let Some(bed) = privileged::bed(Default::default()) else { return };
            let (address, peer) = (address.parse().unwrap(), peer.parse().unwrap());
            scope.spawn(move || bed.switch.run(|| scenario(&bed, address, peer)));
        }
    });
}

fn is_held(address: IpNet) -> bool {
    netlink::lifetime_of(address.addr()).unwrap().is_some()
}

/// The address that a socket of this host would send to `peer` from.
fn source_towards(peer: IpAddr) -> IpAddr {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
    socket.connect((peer, 9)).unwrap();
    socket.local_addr().unwrap().ip()
}

#[test]
fn a_neighbour_follows_the_address_to_another_node() {
    in_both_families(|bed, address, peer| {
        // The peer's neighbour entries never expire, so only an announcement can change them.
        for family in ["ipv4", "ipv6"] {
            bed.peers.tune(&format!("{family}/neigh/peers0/base_reachable_time_ms"), "3600000").unwrap();
        }
        let (device, peers_index) = (bed.switch.device().unwrap(), bed.peers.device().unwrap().index);
        let known = || bed.peers.run(|| netlink::next_hop(peers_index, peer, address.addr()).unwrap());
        // With another MAC address, the interface looks like another node.
        for mac in [device.mac, [2, 0, 0, 0, 0, 0xB]] {
            netlink::set_mac(device.index, mac).unwrap();
            let mut floating = FloatingAddress::new(&device.name, address).unwrap();
            assert!(!is_held(address) && known() != Some(mac));
            floating.take().unwrap();
            wait_until("the peer knows the holder", || {
                floating.renew().unwrap();
                known() == Some(mac)
            });
            floating.release().unwrap();
            assert!(!is_held(address));
        }
    });
}

#[test]
fn the_address_lasts_while_it_is_renewed_and_then_expires() {
    in_both_families(|bed, address, peer| {
        let own = source_towards(peer);
        let mut floating = FloatingAddress::new(&bed.switch.interface, address).unwrap();
        floating.take().unwrap();
        let start = Instant::now();
        wait_until("two lifetimes have passed", || {
            floating.renew().unwrap();
            assert!(is_held(address));
            assert_eq!(source_towards(peer), own, "the node's own connections stay on its own address");
            start.elapsed() > 2 * FLOATING_LIFETIME
        });
        wait_until("the address lapses", || !is_held(address));
        assert_eq!(source_towards(peer), own, "the node's own address and route are still there");

        floating.renew().unwrap();
        assert!(is_held(address));
        drop(floating);
        assert!(!is_held(address));
    });
}

#[test]
fn the_address_follows_an_interface_that_is_removed_and_comes_back() {
    in_both_families(|bed, address, peer| {
        let mut floating = FloatingAddress::new(&bed.switch.interface, address).unwrap();
        floating.take().unwrap();
        run_shell(&bed.switch, "ip link del switch0");
        wait_until("the loss is noticed", || floating.renew().is_err());
        bed.replug().unwrap();
        floating.renew().unwrap();
        assert!(is_held(address));

        // The peer gets a wrong neighbour entry, which only an announcement can correct.
        let (index, mac) = (bed.peers.device().unwrap().index, bed.switch.device().unwrap().mac);
        let wrong =
            format!("ip neighbour replace {} lladdr 2:0:0:0:0:b dev peers0 nud reachable", address.addr());
        run_shell(&bed.peers, &wrong);
        wait_until("the peer is told", || {
            floating.renew().unwrap();
            bed.peers.run(|| netlink::next_hop(index, peer, address.addr()).unwrap()) == Some(mac)
        });
    });
}

#[test]
fn what_a_killed_process_left_is_removed_and_the_hosts_own_address_is_refused() {
    in_both_families(|bed, address, peer| {
        let mut killed = FloatingAddress::new(&bed.switch.interface, address).unwrap();
        killed.take().unwrap();
        let _restarted = FloatingAddress::new(&bed.switch.interface, address).unwrap();
        assert!(!is_held(address));

        let own = IpNet::new(source_towards(peer), address.prefix_len()).unwrap();
        let error = FloatingAddress::new(&bed.switch.interface, own).err().unwrap().to_string();
        assert!(error.contains("is one of this host's own"), "{error}");
        assert!(is_held(own));
    });
}

#[test]
fn an_address_in_another_network_brings_its_route() {
    in_both_families(|bed, _, peer| {
        let (address, peer) = match peer {
            IpAddr::V4(_) => ("203.0.113.10/24", "203.0.113.16"),
            IpAddr::V6(_) => ("2001:db8:7::a/64", "2001:db8:7::10"),
        };
        let address: IpNet = address.parse().unwrap();
        let mut floating = FloatingAddress::new(&bed.switch.interface, address).unwrap();
        floating.take().unwrap();
        let socket = UdpSocket::bind((address.addr(), 0)).unwrap();
        socket.connect((peer, 9)).expect("a route");
    });
}

#[test]
fn listeners_wait_for_the_address_on_both_backends_and_transports() {
    for (backend, ipv6) in
        [Backend::Kernel, Backend::Xdp].into_iter().flat_map(|kind| [(kind, false), (kind, true)])
    {
        let site = Site::on_bed(backend, Default::default());
        let Some(site) = site.and_then(|site| if ipv6 { site.with_ipv6() } else { Some(site) }) else {
            return;
        };
        let (bed, port) = (site.test_bed(), site.listening_port(BA.host));
        let address = IpNet::new(site.host(10), if ipv6 { 64 } else { 24 }).unwrap();
        let (at, nic) = (
            SocketAddr::new(address.addr(), 351),
            if backend == Backend::Xdp { "interface = 'switch0'" } else { "" },
        );
        let members = "members = { a = '127.0.0.1:7351', b = '127.0.0.1:7352' }\nlease = '5s'";
        let key = site.folder().join("cluster.key");
        std::fs::write(&key, "7".repeat(64)).unwrap();
        let (folder, program) = (tempfile::tempdir().unwrap(), MATIP.as_ref());
        let other = format!(
            "listen = [{{ address = '127.0.0.1' }}]\n[cluster]\nnode = 'b'\n{members}\nkey_file = {key:?}"
        );
        let _other = SwitchProcess::start(program, &other, folder.path(), Some(&bed.switch)).unwrap();
        let hub = site.start(&[
            format!("[[listen]]\nname = 'floats'\naddress = '{at}'\n{nic}"),
            format!("[[listen]]\ntransport = 'udp'\naddress = '{at}'\n{nic}"),
            format!(
                "[cluster]\nnode = 'a'\n{members}\nkey_file = 'cluster.key'\n\
                 floating = {{ address = '{address}', interface = 'switch0' }}"
            ),
            AA.plain(""),
            BA.link(&format!("batap = false\ndial = ['{}']\nvia = 'floats'", port.address())),
            CX.batap(""),
        ]);
        hub.expect_log("CAP_NET_ADMIN");
        assert!(!bed.switch.run(|| is_held(address)));
        hub.matip(&["cluster", "init"]);

        let (aa, ba) = (hub.plain(AA), port.accept());
        assert_eq!([aa.stream.peer_addr().unwrap().ip(), ba.stream.peer_addr().unwrap().ip()], [at.ip(); 2]);
        ba.confirm(OPEN_PLAIN);
        aa.relay(&ba, &numbered("BA", 1));

        let (cx, mut answer) = (bed.peers.run(|| UdpSocket::bind((site.host(CX.host), 0))).unwrap(), [0; 64]);
        cx.set_read_timeout(Some(TIMEOUT)).unwrap();
        cx.send_to(OPEN_BATAP, at).unwrap();
        let (length, from) = cx.recv_from(&mut answer).unwrap();
        assert_eq!((&answer[..length], from), (ACCEPT, at));
    }
}
