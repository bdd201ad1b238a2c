//! What has to hold on every kernel, driver and network.

use std::io::Write;
use std::time::Duration;

use serde_json::Value;

use crate::guest::Guest;
use crate::host::{ACTIVE_BACKUP, Host, Setup};
use crate::hub::{self, Hub};
use crate::partners::{self, Partners};
use crate::{refusals, wait_until};

pub fn demo(kernel: &str) {
    let guest = Guest::boot(kernel, &[], "");
    let story = guest.run("matip demo");
    assert!(
        story.contains("did not use AF_XDP: the kernel has no veth") && !story.contains("sudo"),
        "{story}"
    );
    guest.run("modprobe veth");
    let outcome: Value = serde_json::from_str(&guest.run("matip demo --json")).unwrap();
    assert_eq!([&outcome["backend"], &outcome["xdp"]["mode"]], ["xdp", "native, copy"], "{outcome}");
}

/// `mode` is what the switch is expected to choose.
pub fn relays(kernel: &str, setup: Setup, mode: &str) {
    let host = Host::boot(kernel, setup);
    hub::configure(&host, &setup.interface());
    // virtio_net leaves tags in the frame as it is.
    if !setup.vlans.is_empty() && setup.driver != "virtio_net" {
        refusals::fix(&host, "rxvlan off");
    }
    survives_everything(&host, mode);
}

fn survives_everything(host: &Host, mode: &str) {
    let (setup, interface) = (host.setup, host.setup.interface());
    host.expect_carrier();
    hub::expect_no_failure(host, "matip doctor");
    let (settings, mut partners) = (host.settings(), Partners::new(&host.outside));

    let hub = Hub::start(host);
    partners.connect();
    partners.round();
    partners.exchange_datagrams(setup.mtu);
    let ping = format!("ping -c 1 -W 30 -s {} {}", setup.mtu - 28, partners::address(0));
    host.run(&ping);
    let state = hub.interface();
    assert_eq!([&state["name"], &state["driver"], &state["mode"]], [&interface, setup.driver, mode]);
    if state["controls"]["multi_buffer"] == true {
        assert_eq!(state["controls"]["mtu"], setup.mtu);
    }
    hub::expect_no_failure(host, "matip doctor");

    if setup.bond.is_some() {
        fail_over(host, &hub, &mut partners);
    }
    lose_carrier(host, &hub, &mut partners);
    partners.relay_through(|| {
        setup.nics().for_each(|nic| drop(host.run(&format!("ip link set eth{nic} down"))));
        hub.expect_readiness(503);
        setup.nics().for_each(|nic| drop(host.run(&format!("ip link set eth{nic} up"))));
        hub.expect_readiness(200);
    });
    check_counters(&hub);

    partners.leave_backlog();
    hub.kill();
    partners.hang_up();
    let hub = Hub::start(host);
    partners.connect();
    partners.round();
    partners.collect_backlog();
    check_counters(&hub);
    partners.hang_up();
    hub.stop();
    assert_settings_kept(&settings, &host.settings());

    let (release, controls) = (host.run("uname -r"), &state["controls"]);
    let (queues, mtu) = (state["queues"].as_array().unwrap().len(), &controls["mtu"]);
    // The harness hides `println!` in a test that passes.
    writeln!(
        std::io::stdout(),
        "{release}, {} as {interface}: {mode}, {queues} queues, MTU {mtu}",
        setup.driver
    )
    .unwrap();
}

/// Pulls all cables for long enough that the switch retransmits what is in flight, and asks the kernel for the next
/// hop.
pub fn lose_carrier(host: &Host, hub: &Hub, partners: &mut Partners) {
    partners.relay_through(|| {
        host.setup.nics().for_each(|nic| host.set_cable(nic, false));
        hub.expect_readiness(503);
        std::thread::sleep(Duration::from_millis(500));
        host.setup.nics().for_each(|nic| host.set_cable(nic, true));
        hub.expect_readiness(200);
    });
}

/// Checks that traffic flows on each bond member alone.
fn fail_over(host: &Host, hub: &Hub, partners: &mut Partners) {
    let is_member = |nic| host.run(&format!("ip -d link show eth{nic}")).contains("mii_status UP");
    for nic in host.setup.nics() {
        wait_until("both members are up", || host.setup.nics().all(is_member));
        partners.relay_through(|| host.set_cable(nic, false));
        hub.expect_readiness(200);
        partners.exchange_datagrams(host.setup.mtu);
        partners.relay_through(|| host.set_cable(nic, true));
    }
    if host.setup.bond.is_some_and(|options| options.starts_with(ACTIVE_BACKUP)) {
        wait_until("both members are up", || host.setup.nics().all(is_member));
        partners.relay_through(|| drop(host.run("ip link set bond0 type bond active_slave eth1")));
        let sent = || host.run("cat /sys/class/net/eth0/statistics/tx_bytes").parse::<u64>().unwrap();
        partners.round();
        let before = sent();
        partners.round();
        assert!(sent() - before < 60_000, "the backup has a carrier, and must not be sent on");
    }
}

fn check_counters(hub: &Hub) {
    let state = hub.interface();
    let counters =
        ["bad_checksums", "frames_leaked", "frames_malformed", "invalid_descriptors", "frames_missed"];
    assert!(counters.iter().all(|name| state["counters"][name] == 0), "{state}");
    assert!(
        state["verdicts"]["malformed"] == 0 && state["counters"]["frames_received"].as_u64() > Some(50),
        "{state}"
    );
}

/// The kernel itself turns the NIC's coalescing off under a generic program, and leaves it so.
fn assert_settings_kept(before: &str, after: &str) {
    let kept = |line: &&str| !line.starts_with("rx-gro-hw") && !line.starts_with("large-receive-offload");
    assert_eq!(Vec::from_iter(before.lines().filter(kept)), Vec::from_iter(after.lines().filter(kept)));
}
