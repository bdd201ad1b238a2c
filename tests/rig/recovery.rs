//! NICs that change under a running switch. The switch must never report that it is ready while it cannot receive.

use crate::host::{ACTIVE_BACKUP, Host, Setup};
use crate::hub::{self, Hub};
use crate::partners::Partners;
use crate::refusals;

/// A switch that has relayed a round, and holds a backlog.
fn running(host: &Host) -> (Hub<'_>, Partners<'_>) {
    let mut partners = Partners::new(&host.outside);
    let hub = Hub::start(host);
    partners.connect();
    partners.round();
    partners.leave_backlog();
    (hub, partners)
}

/// Checks that the switch exits by itself for this `cause`, and that nothing is lost after a restart.
#[track_caller]
fn restarts(host: &Host, hub: Hub, mut partners: Partners, cause: &str) {
    let log = hub.failure();
    assert!(log.contains(cause) && log.contains("stopped in good order"), "{log}");
    partners.hang_up();
    let _hub = Hub::start(host);
    partners.connect();
    partners.round();
    partners.collect_backlog();
}

pub fn driver_is_reloaded(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup);
    hub::configure(&host, "eth0");
    let (hub, partners) = running(&host);
    host.run(&format!("rmmod {}", setup.driver));
    hub.expect_readiness(503);
    assert!(hub.log().contains("an interface cannot serve"));
    host.run(&format!("modprobe {}", setup.driver));
    host.build_interface();
    restarts(&host, hub, partners, "eth0 is new, or was removed and has come back");
}

pub fn a_member_is_removed_and_replaced(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup.bond(ACTIVE_BACKUP));
    hub::configure(&host, "bond0");
    let (hub, mut partners) = running(&host);
    let mut slot = String::new();
    partners.relay_through(|| slot = host.unbind("eth0"));
    hub.expect_readiness(200);
    host.bind(&slot);
    host.run("ip link set eth0 master bond0");
    restarts(&host, hub, partners, "eth0 is new");
}

pub fn a_driver_forgets_the_program(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup.keys("mode = 'native'"));
    hub::configure(&host, "eth0");
    let (hub, partners) = running(&host);
    host.run("ip link set eth0 down; ip link set eth0 up");
    restarts(&host, hub, partners, "eth0 has lost the XDP program");
}

/// A second VLAN shares the NIC.
pub fn tags_are_stripped_for_a_while(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup.vlan());
    host.run("ip link add link eth0 name other up type vlan id 200");
    hub::configure(&host, "eth0.100");
    host.run("printf '[[listen]]\\naddress = \"0.0.0.0\"\\ninterface = \"other\"\\n' >> matip.toml");
    refusals::fix(&host, "rxvlan off");
    let (hub, mut partners) = running(&host);
    assert_eq!(hub.interface()["name"], "eth0");
    host.run("ethtool -K eth0 rxvlan on");
    hub.expect_readiness(503);
    assert!(host.run("matip status").contains("ethtool -K eth0 rxvlan off"));
    partners.hang_up();
    host.run("ethtool -K eth0 rxvlan off");
    hub.expect_readiness(200);
    partners.collect_backlog();
}
