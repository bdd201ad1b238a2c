//! The path between the switch and a partner: routers, VLAN tags, small MTUs, and changes to them.

use matip_lab::bed::{BedOptions, Faults, Side};
use matip_net::netlink;
use matip_server::runtime::report::SwitchReport;

use crate::harness::*;
use crate::network::faulty;

on_the_bed! {
    partners_may_be_behind_a_router: routed(1500),
    partners_may_be_behind_an_ipv6_router: routed(1500),
    a_router_reports_a_small_path_mtu: BedOptions { queues: 4, ..routed(1300) },
    an_ipv6_router_reports_a_small_path_mtu: BedOptions { queues: 4, ..routed(1300) },
    a_small_path_mtu_is_found_without_a_report: faulty(Faults { black_hole: Some(1300), ..Faults::default() }),
    a_router_changes_its_mac_and_partners_speak_first: routed(1500),
    a_router_changes_its_mac_and_only_the_switch_has_something_to_send: routed(1500),
    sessions_outlive_an_interface_that_goes_down: BedOptions::default(),
}

fn routed(path_mtu: u32) -> BedOptions {
    BedOptions { router: Some(path_mtu), ..BedOptions::default() }
}

/// Opens a session from AA and one to BA. Both must survive `event`, and then carry messages.
fn with_sessions(site: &Site, event: impl FnOnce(&Hub, &Peer, &Peer)) -> SwitchReport {
    let (hub, aa, ba) = site.start_dialled_pair("");
    hub.expect_count("sessions_opened", 2);
    event(&hub, &aa, &ba);
    exchange(&aa, &ba, 50);
    assert_eq!([hub.count("marked"), hub.count("sessions_ended")], [0, 0]);
    hub.report()
}

fn partners_may_be_behind_a_router(site: Site) {
    with_sessions(&site, |hub, aa, _| {
        let network =
            ipnet::IpNet::new(hub.address.ip(), if hub.address.is_ipv4() { 24 } else { 64 }).unwrap();
        assert!(!network.contains(&aa.stream.local_addr().unwrap().ip()));
    });
}

fn partners_may_be_behind_an_ipv6_router(site: Site) {
    site.with_ipv6().into_iter().for_each(partners_may_be_behind_a_router);
}

fn a_router_reports_a_small_path_mtu(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    for interface in with_sessions(&site, |_, _, _| {}).interfaces {
        assert!(interface.counters["too_big_reports"] >= 2, "each connection is told: {interface:?}");
    }
}

fn an_ipv6_router_reports_a_small_path_mtu(site: Site) {
    site.with_ipv6().into_iter().for_each(a_router_reports_a_small_path_mtu);
}

fn a_small_path_mtu_is_found_without_a_report(site: Site) {
    let bed = site.test_bed();
    if site.backend == Backend::Kernel {
        bed.switch.tune("ipv4/tcp_mtu_probing", "1").unwrap();
    }
    with_sessions(&site, |_, _, _| {});
    assert!(bed.forwarder_counts().dropped > 0);
}

/// Changes the router's MAC address without announcing it.
fn change_routers_mac(site: &Site) {
    let router = site.bed.as_ref().and_then(|bed| bed.router.as_ref()).unwrap();
    let index = router.device().unwrap().index;
    router.run(|| netlink::set_mac(index, [2, 0, 0, 0, 0, 0x99])).unwrap();
}

fn a_router_changes_its_mac_and_partners_speak_first(site: Site) {
    with_sessions(&site, |_, _, _| change_routers_mac(&site));
}

fn a_router_changes_its_mac_and_only_the_switch_has_something_to_send(site: Site) {
    // By default the kernel takes up to a minute to check a neighbour again.
    let switch = &site.test_bed().switch;
    for (setting, value) in
        [("base_reachable_time_ms", "50"), ("delay_first_probe_time", "0"), ("retrans_time_ms", "20")]
    {
        switch.tune(&format!("ipv4/neigh/{}/{setting}", switch.interface), value).unwrap();
    }
    let port = site.listening_port(BA.host);
    let local = "[[listen]]\naddress = '127.0.0.1:0'\n".to_owned();
    let cx = CX.link("batap = false\nallow = ['127.0.0.1']");
    let hub = site.start(&[AA.plain(""), dialled(&[&port], "batap = false"), cx, local]);
    let (wan, local) = (hub.switch().ready.listeners[1].address, hub.address);
    let (aa, ba) = (site.socket(AA.host), port.accept());
    aa.connect(&wan.into()).unwrap();
    let (aa, cx) =
        (Peer::new(aa), Peer::new(switch.run(|| std::net::TcpStream::connect(local)).unwrap().into()));
    ba.confirm(OPEN_PLAIN);
    [&aa, &cx].into_iter().for_each(|peer| peer.open(OPEN_PLAIN));
    // The first round leaves nothing unacknowledged, so the partners have no reason to send.
    for (changed, number) in [(false, 1), (true, 2)] {
        if changed {
            hub.expect_count("delivered", 2);
            change_routers_mac(&site);
        }
        for (peer, code) in [(&aa, "AA"), (&ba, "BA")] {
            cx.relay(peer, &numbered(code, number));
        }
    }
    assert_eq!(hub.count("sessions_ended"), 0);
}

fn sessions_outlive_an_interface_that_goes_down(site: Site) {
    let bed = site.test_bed();
    let set_up = |side: &Side, up| {
        let index = side.device().unwrap().index;
        side.run(|| netlink::set_up(index, up)).unwrap();
    };
    with_sessions(&site, |_, aa, ba| {
        // First the switch's own interface goes down, and then its carrier, each with messages in flight.
        for side in [&bed.switch, &bed.peers] {
            (0..20).for_each(|number| aa.send_data(&padded("BA", number, 2000)));
            set_up(side, false);
            ba.send_data(&numbered("AA", 1));
            std::thread::sleep(std::time::Duration::from_millis(300));
            set_up(side, true);
            (0..20).for_each(|number| ba.expect_data(&padded("BA", number, 2000)));
            aa.expect_data(&numbered("AA", 1));
        }
    });
}

/// On the kernel backend, the host's VLAN device handles tags, so this test is for xdp only.
#[test]
fn a_tagged_listener_answers_and_dials_on_its_vlan() {
    let trunk = faulty(Faults { vlan: Some(100), ..Faults::default() });
    let Some(mut site) = Site::on_bed(Backend::Xdp, trunk) else { return };
    site.listener = "vlan = 100";
    with_sessions(&site, |_, _, _| {});
    assert_eq!(site.test_bed().forwarder_counts().dropped, 0);

    site.listener = "vlan = 101";
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.plain(""), dialled(&[&port], "batap = false")]);
    wait_until("a dial with the wrong tag is lost", || site.test_bed().forwarder_counts().dropped > 0);
    hub.plain(AA).expect_nothing();
    assert_eq!(hub.count("sessions_opened"), 1);
}

#[test]
fn a_kernel_listener_refuses_a_vlan() {
    let mut site = Site::loopback();
    site.listener = "vlan = 100";
    site.expect_refusal(&[AA.plain("")], &["a kernel listener takes no `vlan`"]);
}

#[test]
fn sources_that_xdp_denies_or_limits_are_counted_and_logged() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions::default()) else { return };
    let hub = site.start(&["connections_per_second = 2".into(), AA.plain(""), BA.plain("")]);
    let aa = hub.plain(AA);
    let try_connect = |host| {
        let socket = site.socket(host);
        socket.set_nonblocking(true).unwrap();
        let _ = socket.connect(&hub.address.into());
        socket
    };
    let _attempts: Vec<_> = (0..30).flat_map(|_| [try_connect(AA.host), try_connect(CX.host)]).collect();
    for (host, reason) in [(AA.host, "too many new connections"), (CX.host, "no link allows this source")] {
        let source = format!("source={} ", site.host(host));
        let is_it =
            |line: &str| ["rejected kind=xdp_", &source, reason].iter().all(|part| line.contains(part));
        wait_until(reason, || hub.switch().log().lines().any(is_it));
    }
    let verdicts = &hub.report().interfaces[0].verdicts;
    assert!(verdicts.limited > 0 && verdicts.denied >= 30, "{verdicts:?}");
    exchange(&aa, &hub.plain(BA), 10);
}
