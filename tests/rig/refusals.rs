//! Hosts that are set up wrongly for the switch. `serve` and `doctor` must agree, and the commands that they advise
//! must work.

use crate::host::{Host, Setup};
use crate::hub::{self, Hub};
use crate::partners::Partners;
use crate::relay::lose_carrier;

/// Both commands refuse, with these `words`. Returns the commands that they advise.
#[track_caller]
fn refused(host: &Host, words: &str) -> Vec<String> {
    host.expect_carrier();
    let failures = hub::failures(host, "matip doctor");
    let log = Hub::spawn(host).failure();
    let [failure] = &failures[..] else { panic!("{failures:?}") };
    let fix: Vec<String> = serde_json::from_value(failure["mend"].clone()).unwrap();
    let message = failure["message"].as_str().unwrap();
    assert!(
        log.contains(words) && log.contains(message) && fix.iter().all(|it| log.contains(it)),
        "{failure}\n{log}"
    );
    fix
}

#[track_caller]
pub fn fix(host: &Host, words: &str) {
    host.run(&refused(host, words).join("; "));
}

fn serves(host: &Host) {
    let mut partners = Partners::new(&host.outside);
    let hub = Hub::start(host);
    partners.connect();
    lose_carrier(host, &hub, &mut partners);
    partners.hang_up();
    hub.stop();
}

/// The setup insists on a mode that its driver does not have at a jumbo MTU.
pub fn jumbo_is_refused(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup.jumbo());
    hub::configure(&host, "eth0");
    fix(&host, "mtu 1500");
    serves(&host);
}

/// The bridge has the addresses, so the dials through its port need the bridge's routes and neighbours.
pub fn a_bridge_is_refused_and_its_port_serves(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup);
    host.run(
        "modprobe bridge; ip address flush dev eth0; ip link add br0 address 2:0:0:0:0:b up type bridge",
    );
    host.run("ip link set eth0 master br0");
    host.add_addresses("br0");
    hub::configure(&host, "br0");
    refused(&host, "interface = \"eth0\"");
    hub::configure(&host, "eth0");
    serves(&host);
}

/// The listeners name the NIC, and the addresses are on a VLAN device above it.
pub fn a_vlan_above_the_named_nic_serves(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup.vlan());
    hub::configure(&host, "eth0");
    fix(&host, "rxvlan off");
    serves(&host);
}

pub fn a_bond_that_rewrites_addresses_is_refused(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup.bond("mode balance-alb"));
    hub::configure(&host, "bond0");
    refused(&host, "balance-alb");
}

/// A macvlan hides its NIC, which merges segments beyond the MTU.
pub fn a_macvlan_needs_multi_buffer(kernel: &str, setup: Setup, has_it: bool) {
    let host = Host::boot(kernel, setup);
    host.run("modprobe macvlan; ip address flush dev eth0; ip link add link eth0 name mv0 up type macvlan");
    host.add_addresses("mv0");
    hub::configure(&host, "mv0");
    if has_it { serves(&host) } else { drop(refused(&host, "Linux 6.6")) }
}
