//! The Debian package, installed by dpkg and run by systemd.

use crate::guest::staged;
use crate::host::{Host, Setup};
use crate::partners::{self, Partners};
use crate::{hub, wait_until};

fn install(kernel: &str, setup: Setup) -> Host {
    let disk = format!("-drive file={},format=raw,if=virtio,snapshot=on", staged("root.img"));
    let host = Host::boot_with(kernel, setup, &[disk], "disk=/dev/vda");
    host.run("dpkg --install /*.deb");
    host
}

fn configure(host: &Host) {
    host.write(
        "/etc/matip/matip.toml",
        &format!("data_dir = '/var/lib/matip'\n{}", partners::configuration("eth0")),
    );
    host.expect_carrier();
}

/// The limit is enough for two queues in copy mode, or for one in zero-copy.
pub fn too_little_memory_for_zero_copy(kernel: &str, setup: Setup) {
    let host = install(kernel, setup);
    configure(&host);
    host.run("mkdir /etc/systemd/system/matip.service.d");
    host.write(
        "/etc/systemd/system/matip.service.d/memory.conf",
        "[Service]\nAmbientCapabilities=~CAP_IPC_LOCK\nCapabilityBoundingSet=~CAP_IPC_LOCK\nLimitMEMLOCK=24M",
    );
    host.run("systemctl daemon-reload; systemctl start matip");
    assert!(host.run("matip status").contains("(igb; native, copy)"));
    let mut partners = Partners::new(&host.outside);
    partners.connect();
    partners.round();
}

pub fn runs_under_systemd(kernel: &str, setup: Setup) {
    let host = install(kernel, setup);
    host.run("systemctl enable --now matip");
    let is_ready = || hub::readiness(&host) == Some(200);
    let doctor_passes = || {
        for user in ["root", "matip", "nobody"] {
            hub::expect_no_failure(&host, &format!("setpriv --reuid={user} matip doctor"));
        }
    };
    wait_until("the switch is ready as it comes", is_ready);
    doctor_passes();

    host.run("systemctl stop matip");
    configure(&host);
    doctor_passes();
    let mut partners = Partners::new(&host.outside);
    let mut relays = || {
        partners.hang_up();
        wait_until("the switch is ready", is_ready);
        partners.connect();
        partners.round();
    };
    host.run("systemctl start matip");
    relays();
    doctor_passes();
    host.run("systemctl reload matip");

    let restarts = || host.run("systemctl show --value --property NRestarts matip");
    host.run("systemctl kill --signal KILL matip");
    wait_until("systemd starts it again", || restarts() == "1");
    relays();

    let slot = host.unbind("eth0");
    wait_until("it is not ready", || hub::readiness(&host) == Some(503));
    host.bind(&slot);
    host.build_interface();
    wait_until("systemd starts it again", || restarts() != "1");
    relays();
    partners.hang_up();
    host.run("systemctl stop matip; test \"$(systemctl show --value --property Result matip)\" = success");
}
