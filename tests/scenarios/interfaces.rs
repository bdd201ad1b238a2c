//! Interface faults. A switch that cannot be reached reports it, and exits when only a restart would help.

use std::io::Write;
use std::net::SocketAddr;

use aya::programs::{Xdp, XdpMode, loaded_programs};
use aya_obj::programs::XdpAttachType;
use matip_lab::bed::{BedOptions, Side};
use matip_net::interfaces::Interfaces;
use matip_net::packet;
use serde_json::json;

use crate::harness::*;

on_the_bed! {
    an_outage_shows_everywhere_while_it_lasts: BedOptions::default(),
    a_nic_that_is_removed_and_comes_back_is_served_again: BedOptions::default(),
}

/// Runs shell commands, such as "ip link set switch0 down", on one side of the test bed.
#[track_caller]
pub fn run_shell(side: &Side, commands: &str) {
    output(side.command("sh").args(["-ec", commands]));
}

#[track_caller]
fn expect_fault(hub: &Hub, cause: &str) {
    wait_until(cause, || hub.http("GET /readyz", &[], "").body.contains(cause));
    hub.http("GET /readyz", &[], "").expect_error(503, "switch0 cannot serve");
    assert!(hub.get("/status")["network"][0]["fault"].as_str().unwrap().contains(cause));
    assert!(hub.matip(&["status"]).contains("Trouble: switch0 cannot serve"));
    assert!(
        hub.http("GET /metrics", &[], "").body.contains("matip_interface_serving{interface=\"switch0\"} 0")
    );
    hub.expect_log(cause);
}

#[track_caller]
fn expect_service(hub: &Hub) {
    wait_until("it is ready", || hub.http("GET /readyz", &[], "").status == 200);
    assert_eq!(hub.get("/status")["network"], json!([{"interface": "switch0", "fault": null}]));
    exchange(&hub.plain(AA), &hub.plain(BA), 5);
}

fn an_outage_shows_everywhere_while_it_lasts(site: Site) {
    let (bed, hub) = (site.test_bed(), site.start(&plain_pair()));
    for (side, fault, cause, fix) in [
        (&bed.peers, "link set peers0 down", "it has no carrier", "link set peers0 up"),
        (&bed.switch, "link set switch0 down", "it is down", "link set switch0 up"),
        (
            &bed.switch,
            "address del 192.0.2.1/24 dev switch0",
            "the address 192.0.2.1",
            "address add 192.0.2.1/24 dev switch0",
        ),
    ] {
        run_shell(side, &format!("ip {fault}"));
        expect_fault(&hub, cause);
        run_shell(side, &format!("ip {fix}"));
        expect_service(&hub);
    }
    hub.expect_log("an interface serves again");
}

fn a_nic_that_is_removed_and_comes_back_is_served_again(site: Site) {
    let (bed, mut hub) = (site.test_bed(), site.start(&plain_pair()));
    run_shell(&bed.switch, "ip link del switch0");
    expect_fault(&hub, if site.backend == Backend::Xdp { "it has gone" } else { "it has lost the address" });
    bed.replug().unwrap();
    if site.backend == Backend::Xdp {
        let failure = hub.wait_for_failure();
        assert!(failure.contains("exit status: 1") && failure.contains("has come back"), "{failure}");
        hub = site.start(&plain_pair());
    }
    expect_service(&hub);
}

#[test]
fn a_kernel_listener_on_every_address_watches_the_interfaces_towards_its_partners() {
    let Some(site) = Site::on_bed(Backend::Kernel, BedOptions::default()) else { return };
    let bed = site.test_bed();
    run_shell(&bed.switch, "ip link add unused up type veth; ip address add 203.0.113.1/24 dev unused");
    run_shell(&bed.switch, "ip route add default via 192.0.2.16");
    for allow in ["192.0.2.16", "192.0.2.0/24", "0.0.0.0/0"] {
        let link = AA.link(&format!("batap = false\nallow = ['{allow}']"));
        let hub =
            site.start_verbatim(&format!("durability = 'memory'\n[[listen]]\naddress = '0.0.0.0'\n{link}"));
        assert_eq!(hub.get("/status")["network"], json!([{"interface": "switch0", "fault": null}]));
        run_shell(&bed.peers, "ip link set peers0 down");
        expect_fault(&hub, "it has no carrier");
        run_shell(&bed.peers, "ip link set peers0 up");
        wait_until("it is ready", || hub.http("GET /readyz", &[], "").status == 200);
    }
}

#[test]
fn the_watched_interfaces_follow_the_routes_and_a_reload() {
    let Some(site) = Site::on_bed(Backend::Kernel, BedOptions::default()) else { return };
    let bed = site.test_bed();
    run_shell(&bed.switch, "ip link add spare up type veth peer name far; ip link set far up");
    run_shell(&bed.switch, "ip route add default via 192.0.2.16; ip route add default dev spare metric 9");
    let configuration = |allow: &str| {
        let link = AA.link(&format!("batap = false\nallow = ['{allow}']"));
        format!(
            "durability = 'memory'\n[admin]\naddress = '127.0.0.1:0'\n[[listen]]\naddress = '0.0.0.0'\n{link}"
        )
    };
    let hub = site.start_verbatim(&configuration("203.0.113.7"));
    let expect_watched = |name| {
        wait_until(name, || hub.get("/status")["network"] == json!([{"interface": name, "fault": null}]));
    };
    expect_watched("switch0");
    run_shell(&bed.switch, "ip link set switch0 down");
    expect_watched("spare");
    run_shell(&bed.switch, "ip link set switch0 up");
    std::fs::write(site.folder().join("matip.toml"), configuration("192.0.2.16")).unwrap();
    hub.matip(&["reload"]);
    expect_watched("switch0");
}

#[test]
fn a_restart_waits_until_it_would_succeed() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions::default()) else { return };
    let bed = site.test_bed();
    let add = "ip link add other up type veth peer name far; ip link set far up";
    run_shell(&bed.switch, add);
    let hub = site.start(&[AA.plain(""), "[[listen]]\naddress = '0.0.0.0:352'\ninterface = 'other'".into()]);
    run_shell(&bed.switch, "ip link del other; ip link set switch0 mtu 1400");
    hub.expect_log("the MTU of switch0 has changed");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(hub.http("GET /healthz", &[], "").status, 200);
    run_shell(&bed.switch, add);
    assert!(hub.wait_for_failure().contains("has to be started again"));
}

#[test]
fn one_kernel_listener_of_two_that_is_cut_off_leaves_the_switch_ready() {
    let Some(site) = Site::on_bed(Backend::Kernel, BedOptions::default()) else { return };
    let hub = site.start(&[AA.plain(""), "[[listen]]\naddress = '127.0.0.1:0'".into()]);
    run_shell(&site.test_bed().peers, "ip link set peers0 down");
    wait_until("the status shows it", || hub.get("/status")["network"][0]["fault"] == "it has no carrier");
    assert_eq!(hub.http("GET /readyz", &[], "").status, 200);
}

#[test]
fn new_queues_and_a_new_mtu_shut_the_switch_down_cleanly() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions { queues: 2, ..BedOptions::default() }) else {
        return;
    };
    let bed = site.test_bed();
    run_shell(&bed.peers, "ethtool -L peers0 tx 1");
    run_shell(&bed.switch, "ethtool -L switch0 rx 1");
    for (change, cause) in
        [("ethtool -L switch0 rx 2", "more queues"), ("ip link set switch0 mtu 1400", "the MTU")]
    {
        let hub = site.start(&plain_pair());
        let aa = hub.plain(AA);
        run_shell(&bed.switch, change);
        aa.expect(CLOSE);
        drop(aa);
        let failure = hub.wait_for_failure();
        assert!(failure.contains("exit status: 1") && failure.contains(cause), "{failure}");
    }
}

#[test]
fn sessions_relay_in_jumbo_frames_and_the_kernel_gets_its_own() {
    for mode in ["native", "generic"] {
        let Some(site) = Site::on_bed(Backend::Xdp, BedOptions { mtu: 9000, ..BedOptions::default() }) else {
            return;
        };
        let hub = site.start(&[plain_pair().concat(), interface_table(&format!("mode = '{mode}'"))]);
        let (aa, ba) = (hub.plain(AA), hub.plain(BA));
        for number in 0..20 {
            aa.relay(&ba, &padded("BA", number, 60_000));
        }
        let counters = &hub.report().interfaces[0].counters;
        assert!(counters["frames_sent"] < 20 * 60_000 / 3818, "too many for jumbo frames: {counters:?}");
        assert_eq!(counters["frames_missed"], 0);

        let (bed, address) = (site.test_bed(), SocketAddr::new(hub.address.ip(), 9));
        let kernel = bed.switch.run(|| std::net::UdpSocket::bind(address)).unwrap();
        kernel.set_read_timeout(Some(TIMEOUT)).unwrap();
        bed.peers.run(|| std::net::UdpSocket::bind("0.0.0.0:0")?.send_to(&[7; 8972], address)).unwrap();
        assert_eq!(kernel.recv(&mut [0; 9000]).unwrap(), 8972);
    }
}

#[test]
fn frames_that_are_dropped_on_the_way_to_a_worker_show_in_the_status() {
    /// A SYN from 192.0.2.16 to the listener, with zeros for checksums.
    #[rustfmt::skip]
    const SYN: [u8; 54] = [
        2, 0, 0, 0, 0, 1,  2, 0, 0, 0, 0, 2,  0x08, 0x00,
        0x45, 0, 0, 40,  0, 1, 0x40, 0,  64, 6, 0, 0,  192, 0, 2, 16,  192, 0, 2, 1,
        0x9c, 0x40, 0x01, 0x5f,  0, 0, 0, 1,  0, 0, 0, 0,  0x50, 0x02, 0xff, 0xff,  0, 0, 0, 0,
    ];
    let send = |side: &Side, interface: &str, count| {
        let index = side.run(Interfaces::read).unwrap().named(interface).unwrap().index;
        let mut socket =
            std::fs::File::from(side.run(|| packet::open(index, packet::HEARS_NOTHING)).unwrap());
        (0..count).for_each(|_| socket.write_all(&SYN).unwrap());
    };
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions::default()) else { return };
    let (bed, hub) = (site.test_bed(), site.start(&plain_pair()));
    exchange(&hub.plain(AA), &hub.plain(BA), 100);
    assert!(hub.matip(&["status"]).contains("): 0 ring drops\n"));
    send(&bed.peers, "peers0", 2);

    // An AF_XDP socket receives only from its own device. The kernel drops frames redirected from another, uncounted.
    run_shell(&bed.switch, "ip link add near up type veth peer name far; ip link set far up");
    let (_, id) = bed.switch.run(Interfaces::read).unwrap().named("switch0").unwrap().program.unwrap();
    let info = loaded_programs().flatten().find(|program| program.id() == id).unwrap();
    let mut program = Xdp::from_program_info(info, "matip".into(), XdpAttachType::Interface).unwrap();
    bed.switch.run(|| program.attach("near", XdpMode::Skb)).unwrap();
    wait_until("the pair has a carrier", || {
        bed.switch.run(Interfaces::read).unwrap().named("far").unwrap().has_carrier
    });
    send(&bed.switch, "far", 3);

    let expected = "0 ring drops, 3 redirected and never received, 2 with a bad checksum\n";
    wait_until(expected, || hub.matip(&["status"]).contains(expected));
    assert!(
        hub.http("GET /metrics", &[], "").body.contains("frames_missed_total{interface=\"switch0\"} 3\n")
    );
    hub.kill();
}

#[test]
fn frames_on_a_queue_that_is_not_served_show_in_the_status() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions { queues: 2, ..BedOptions::default() }) else {
        return;
    };
    let hub = site.start(&[AA.plain(""), interface_table("queues = [0]")]);
    wait_until("a connection falls to the other queue", || {
        let _ = site.socket(AA.host).connect_timeout(&hub.address.into(), TIMEOUT / 1000);
        hub.matip(&["status"]).contains(" on a queue with no socket")
    });
}

#[test]
fn a_bridge_is_refused_and_dials_leave_through_its_port() {
    let Some(site) = Site::on_bed(Backend::Xdp, BedOptions::default()) else { return };
    let bed = site.test_bed();
    run_shell(
        &bed.switch,
        "ip address flush dev switch0; ip link add br0 address 2:0:0:0:0:b up type bridge; \
         ip link set switch0 master br0; ip address add 192.0.2.1/24 dev br0",
    );
    let on_bridge = "[[listen]]\naddress = '192.0.2.1:352'\ninterface = 'br0'".into();
    site.expect_refusal(&[AA.plain(""), on_bridge], &["br0 is a bridge", "interface = \"switch0\""]);

    let (_hub, aa, ba) = site.start_dialled_pair("");
    exchange(&aa, &ba, 20);
}
