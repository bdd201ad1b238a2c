//! Tests the checks on made-up facts about a two-socket server with a zero-copy NIC.

use matip_net::netdev::Features;
use matip_net::xdp::device::{Device, NumaNode, Offloads};
use matip_net::xdp::startup::Unavailable;
use rustix::thread::CapabilitySet;

use super::Level::{Failure, Unknown, Warning};
use super::facts::{Interrupt, Nic};
use super::*;

fn server() -> Host {
    Host {
        runner: Runner::ThisUser,
        release: "6.12.9-amd64".into(),
        program: Ok(()),
        has_multi_buffer: Some(true),
        page_bytes: 4096,
        capabilities: CapabilitySet::all(),
        lockable_bytes: Some(8 << 20),
        cores: (0..16).collect(),
        runs_irqbalance: false,
    }
}

fn tuned() -> Nic {
    Nic {
        device: Device {
            name: "eth0".into(),
            index: 2,
            mac: [2; 6],
            mtu: 1500,
            queues: 4,
            driver: "ice".into(),
            features: Some(Features { native: true, zero_copy: true, ..Features::default() }),
        },
        base: "eth0".into(),
        is_configured: true,
        program: None,
        offloads: Offloads { transmit_checksum: true, vlan_stripping: true, ..Offloads::default() },
        carries_vlans: false,
        peer: None,
        indirection_table: Some([0, 1, 2, 3].repeat(32)),
        hashes_ports: [Some(true); 2],
        interrupts: (0..4)
            .map(|queue| Interrupt { queue, number: 90 + queue, cores: vec![queue as usize] })
            .collect(),
        node: Some(NumaNode { number: 0, cores: (0..8).collect() }),
        defers_interrupts: Some(false),
    }
}

/// Asserts the findings that are not `Ok`, each by its check, level and commands.
#[track_caller]
fn expect(findings: &[Finding], expected: &[(&str, Level, &str)]) {
    let problems = findings.iter().filter(|finding| finding.level != Level::Ok);
    let found: Vec<_> =
        problems.map(|finding| (finding.check, finding.level, finding.mend.join("; "))).collect();
    let found: Vec<_> = found.iter().map(|(check, level, mend)| (*check, *level, mend.as_str())).collect();
    assert_eq!(found, expected);
}

fn judged(keys: &str, change: impl FnOnce(&mut Nic)) -> Vec<Finding> {
    let config = Config::parse(&format!("[[interface]]\nname = 'eth0'\n{keys}"), "").unwrap();
    let mut facts = tuned();
    change(&mut facts);
    nic::judge(&facts, &config.interfaces[0], Some(config.cores.as_deref().unwrap_or(&[6, 7])), &server())
}

#[test]
fn a_tuned_nic_has_no_problems() {
    expect(&judged("zero_copy = true", |_| {}), &[]);
    expect(&host::judge(&server(), Failure, 48 << 20), &[]);
}

#[test]
fn what_a_driver_lacks_fails_only_if_insisted_on() {
    let plain = |nic: &mut Nic| nic.device.features = Some(Features::default());
    expect(&judged("", plain), &[("driver", Warning, "")]);
    expect(&judged("mode = 'native'", plain), &[("driver", Failure, "")]);
    expect(&judged("zero_copy = true", plain), &[("driver", Failure, "")]);
    expect(&judged("zero_copy = true", |nic| nic.device.features = None), &[("driver", Unknown, "")]);
    expect(&judged("checksum_offload = true", |_| {}), &[("checksum offload", Failure, "")]);
    expect(&judged("checksum_offload = true\nzero_copy = false", |_| {}), &[]);
    let virtio =
        judged("checksum_offload = true\nzero_copy = false", |nic| nic.device.driver = "virtio_net".into());
    expect(&virtio, &[("checksum offload", Failure, "")]);
}

#[test]
fn rss_must_match_the_queues_served() {
    expect(&judged("queues = [1, 3]", |_| {}), &[("rss", Failure, "ethtool -X eth0 weight 0 1 0 1")]);
    expect(&judged("queues = [1, 3]", |nic| nic.indirection_table = Some(vec![1, 3])), &[]);
    let one_queue = judged("", |nic| nic.indirection_table = Some(vec![0]));
    expect(&one_queue, &[("rss", Warning, "ethtool -X eth0 weight 1 1 1 1")]);
    let no_ports = judged("", |nic| nic.hashes_ports[1] = Some(false));
    expect(&no_ports, &[("rss hash", Warning, "ethtool -N eth0 rx-flow-hash tcp6 sdfn")]);
    expect(&judged("queues = [5]", |_| {}), &[("queues", Failure, "ethtool -L eth0 combined 6")]);
    expect(&judged("cores = [5, 6, 7]", |_| {}), &[("queues", Warning, "ethtool -L eth0 combined 3")]);
}

#[test]
fn interrupts_and_workers_belong_near_the_nic() {
    for core in [7, 12] {
        let misplaced = judged("", |nic| nic.interrupts[1].cores = vec![core]);
        expect(&misplaced, &[("interrupts", Warning, "echo 1 > /proc/irq/91/smp_affinity_list")]);
    }
    expect(&judged("cores = [7, 8]", |_| {}), &[("numa", Warning, "")]);
    let defer = "echo 2 > /sys/class/net/eth0/napi_defer_hard_irqs; echo 200000 > /sys/class/net/eth0/gro_flush_timeout";
    expect(
        &judged("busy_poll = true\ncores = [0, 1, 2, 4]", |_| {}),
        &[("busy poll", Warning, defer), ("interrupts", Warning, "echo 4 > /proc/irq/93/smp_affinity_list")],
    );
    let balanced = Host { runs_irqbalance: true, ..server() };
    let findings = nic::judge(&tuned(), &Default::default(), Some(&[6, 7]), &balanced);
    expect(&findings, &[("irqbalance", Warning, "systemctl stop irqbalance")]);
}

#[test]
fn offloads_that_alter_frames_are_named() {
    let findings = judged("", |nic| (nic.offloads.large_receive, nic.carries_vlans) = (true, true));
    expect(&findings, &[("offloads", Warning, "ethtool -K eth0 lro off; ethtool -K eth0 rxvlan off")]);
}

#[test]
fn a_jumbo_mtu_costs_what_the_driver_cannot_do_at_it() {
    let lower = "ip link set dev bond0 mtu 1500";
    let jumbo = |multi_buffer, zero_copy_buffers| {
        move |nic: &mut Nic| {
            (nic.device.mtu, nic.base) = (9000, "bond0".into());
            nic.device.features =
                nic.device.features.map(|it| Features { multi_buffer, zero_copy_buffers, ..it });
        }
    };
    expect(&judged("zero_copy = true", jumbo(true, 8)), &[]);
    expect(&judged("", jumbo(true, 1)), &[("mtu", Warning, lower)]);
    expect(&judged("zero_copy = true", jumbo(true, 1)), &[("mtu", Failure, lower)]);
    expect(&judged("mode = 'native'", jumbo(false, 1)), &[("mtu", Failure, lower)]);
    expect(&judged("mode = 'generic'", jumbo(false, 1)), &[]);
}

#[test]
fn a_driver_that_rounds_its_buffers_down_needs_the_larger_frames() {
    let igb = |mtu| move |nic: &mut Nic| (nic.device.driver, nic.device.mtu) = ("igb".into(), mtu);
    expect(&judged("zero_copy = true\nframe_size = 2048", |_| {}), &[]);
    expect(&judged("zero_copy = true\nframe_size = 2048", igb(1500)), &[("mtu", Failure, "")]);
    expect(&judged("zero_copy = true", igb(3046)), &[]);
    expect(&judged("zero_copy = true", igb(3047)), &[("mtu", Failure, "ip link set dev eth0 mtu 1500")]);
}

#[test]
fn an_ordinary_user_lacks_privileges_unless_another_runs_the_switch() {
    let user = |runner| Host {
        runner,
        capabilities: CapabilitySet::empty(),
        program: Err(Unavailable::not_permitted("load it").into()),
        ..server()
    };
    let judged = |host| host::judge(&host, Failure, nic::locked_bytes(&tuned(), &Default::default(), &host));
    let memory = ("locked memory", Failure, "ulimit -l 49152");
    expect(&judged(user(Runner::ThisUser)), &[("privileges", Failure, ""), ("kernel", Unknown, ""), memory]);
    for runner in [Runner::Systemd, Runner::Running] {
        expect(&judged(user(runner)), &[("kernel", Unknown, "")]);
    }
}

#[test]
fn a_disk_needs_room_and_must_outlast_a_reboot() {
    const EXT4: u32 = 0xEF53;
    for (keys, kind, free, level) in [
        ("", EXT4, 1 << 38, Level::Ok),
        ("", EXT4, 1 << 37, Warning),
        ("retain_size = '100GiB'", EXT4, 1 << 37, Level::Ok),
        ("retain_size = '300GiB'", EXT4, 1 << 38, Warning),
        ("", EXT4, 1 << 20, Failure),
        ("", 0x0102_1994, 1 << 40, Warning),
    ] {
        let journal = Config::parse(&format!("[journal]\n{keys}"), "").unwrap().journal;
        let space = matip_journal::disk::Space { size: 1 << 40, free };
        let disk = FileSystem { directory: "/data".into(), kind, space, is_writable: true };
        let found = host::judge_disk(&disk, &journal, Runner::ThisUser).level;
        assert_eq!(found, level, "{kind:x} with {free} and {keys:?}");
    }
}
