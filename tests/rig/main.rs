//! The switch on Debian's kernels, with real drivers on emulated NICs. `cargo xtask rig` runs these tests.

#[path = "../scenarios/harness/bytes.rs"]
#[expect(dead_code, reason = "the scenarios use the rest")]
mod bytes;
#[path = "../scenarios/harness/peer.rs"]
#[expect(dead_code, reason = "the scenarios use the rest")]
mod peer;

mod guest;
mod host;
mod hub;
mod package;
mod partners;
mod recovery;
mod refusals;
mod relay;
mod silence;

use std::time::{Duration, Instant};

use self::bytes::*;
use self::host::*;
use self::package::*;
use self::recovery::*;
use self::refusals::*;
use self::relay::*;
use self::silence::*;

/// How long anything may take before a test fails. No passing test waits for it.
const TIMEOUT: Duration = Duration::from_secs(90);

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Makes a module of tests for each kernel. Each calls its function with the kernel's name first.
macro_rules! tests {
    ($($kernel:ident { $($name:ident: $function:ident($($argument:expr),*),)* })*) => {$(
        mod $kernel {
            use super::*;

            $(#[test]
            fn $name() {
                super::$function(stringify!($kernel), $($argument),*);
            })*
        }
    )*};
}

const NATIVE: &str = "native, copy";
const ZERO_COPY: &str = "native, zero-copy";
const GENERIC: &str = "generic, copy";

tests! {
    linux_5_10 {
        demo: demo(),
        virtio: relays(VIRTIO, NATIVE),
        virtio_queues: relays(VIRTIO_QUEUES, NATIVE),
        igb: relays(IGB, NATIVE),
        e1000e: relays(E1000E, GENERIC),
        vmxnet3: relays(VMXNET3, GENERIC),
        vlan_on_active_backup: relays(IGB.vlan().bond(ACTIVE_BACKUP), NATIVE),
        systemd: runs_under_systemd(IGB),
    }
    linux_6_1 {
        demo: demo(),
        virtio: relays(VIRTIO, NATIVE),
        virtio_queues: relays(VIRTIO_QUEUES, NATIVE),
        virtio_jumbo: relays(VIRTIO.jumbo(), GENERIC),
        igb: relays(IGB, NATIVE),
        igb_jumbo: relays(IGB.jumbo(), GENERIC),
        e1000e: relays(E1000E, GENERIC),
        vmxnet3: relays(VMXNET3, GENERIC),
        macvlan: a_macvlan_needs_multi_buffer(VIRTIO, false),
        driver_reload: driver_is_reloaded(IGB),
        silence: only_a_dead_peer_is_cut(VIRTIO),
    }
    linux_6_12 {
        demo: demo(),
        virtio: relays(VIRTIO, NATIVE),
        virtio_queues: relays(VIRTIO_QUEUES, NATIVE),
        virtio_jumbo: relays(VIRTIO.jumbo(), NATIVE),
        igb: relays(IGB, NATIVE),
        e1000e: relays(E1000E, GENERIC),
        vmxnet3: relays(VMXNET3, GENERIC),
        systemd: runs_under_systemd(IGB),
    }
    newest {
        demo: demo(),
        virtio: relays(VIRTIO, NATIVE),
        virtio_queues: relays(VIRTIO_QUEUES, NATIVE),
        virtio_generic: relays(VIRTIO.keys("mode = 'generic'"), GENERIC),
        virtio_zero_copy: relays(VIRTIO_DMA, ZERO_COPY),
        virtio_queues_zero_copy: relays(VIRTIO_DMA_QUEUES, ZERO_COPY),
        virtio_jumbo: relays(VIRTIO_DMA.jumbo(), NATIVE),
        igb: relays(IGB.keys("zero_copy = false"), NATIVE),
        igb_zero_copy: relays(IGB, ZERO_COPY),
        igb_jumbo: relays(IGB.jumbo(), GENERIC),
        e1000e: relays(E1000E, GENERIC),
        vmxnet3: relays(VMXNET3, GENERIC),
        vlan: relays(IGB.vlan(), ZERO_COPY),
        active_backup: relays(IGB.bond(ACTIVE_BACKUP).keys("cores = [0, 1]"), ZERO_COPY),
        active_backup_changing_mac: relays(E1000E.bond(CHANGING_MAC), GENERIC),
        two_tags: relays(VIRTIO.two_tags(), NATIVE),
        balance_xor: relays(IGB.bond(STATIC), ZERO_COPY),
        lacp: relays(IGB.bond(LACP), ZERO_COPY),
        vlan_on_lacp_jumbo: relays(IGB.vlan().bond(LACP).jumbo(), GENERIC),
        jumbo_native: jumbo_is_refused(IGB.keys("mode = 'native'")),
        jumbo_zero_copy: jumbo_is_refused(VIRTIO_DMA.keys("zero_copy = true")),
        bridge: a_bridge_is_refused_and_its_port_serves(IGB),
        nic_under_vlan: a_vlan_above_the_named_nic_serves(IGB),
        balance_alb: a_bond_that_rewrites_addresses_is_refused(IGB),
        macvlan: a_macvlan_needs_multi_buffer(VIRTIO, true),
        driver_reload: driver_is_reloaded(IGB),
        member_replaced: a_member_is_removed_and_replaced(IGB),
        vmxnet3_native: a_driver_forgets_the_program(VMXNET3),
        memory_limit: too_little_memory_for_zero_copy(IGB),
        rxvlan_turned_on: tags_are_stripped_for_a_while(IGB),
        systemd: runs_under_systemd(IGB),
    }
}
