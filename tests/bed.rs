//! The test bed carries traffic, injects the faults that it is asked for, and leaves nothing behind.

mod privileged;
mod wait;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use matip_lab::bed::{Bed, BedOptions, Bottleneck, Faults, NapiMode};
use matip_net::xdp::device::Device;
use matip_net::{netdev, netlink};
use wait::eventually;

const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

fn with_faults(faults: Faults) -> BedOptions {
    BedOptions { faults: Some(faults), ..BedOptions::default() }
}

/// Whether the kernel can give a NAPI instance a thread by netlink, and this process can see the kernel's threads.
fn has_threaded_napi() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    version >= vec![6, 17] && std::fs::read_to_string("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n")
}

#[test]
fn a_napi_mode_puts_threads_on_their_cpus_and_tcp_goes_on() {
    let Some(bed) = privileged::bed(BedOptions::default()).filter(|_| has_threaded_napi()) else { return };
    let allowed = matip_lab::bench::allowed_cores().unwrap();
    let cores = [allowed[0], allowed[allowed.len() - 1]];
    let address = (bed.switch.ipv4[0], 351);
    let listener = bed.switch.run(|| TcpListener::bind(address)).unwrap();
    let mut client = bed.peers.run(|| TcpStream::connect(address)).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let cores_of_threads = |side: &matip_lab::bed::Side| {
        let index = side.device().unwrap().index;
        let threads =
            side.run(|| netdev::napi_instances(index)).unwrap().into_iter().filter_map(|it| it.thread);
        let statuses =
            threads.map(|thread| std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap());
        let list =
            |status: String| status.split_once("Cpus_allowed_list:")?.1.lines().next()?.trim().parse().ok();
        statuses.map(list).collect::<Option<Vec<usize>>>().unwrap()
    };
    for mode in [NapiMode::ReceiverGro, NapiMode::Sender, NapiMode::ReceiverGro, NapiMode::Softirq] {
        bed.set_napi_mode(mode, [&cores[..1], &cores[1..]]).unwrap();
        // Without a program, only GRO gives an end NAPI.
        let expected = cores.map(|core| if mode == NapiMode::ReceiverGro { vec![core] } else { Vec::new() });
        assert_eq!([&bed.switch, &bed.peers].map(cores_of_threads), expected, "{mode:?}");
        let mut received = [0; 10_000];
        client.write_all(&[7; 10_000]).and_then(|()| server.read_exact(&mut received)).unwrap();
        assert_eq!(received, [7; 10_000]);
    }
}

#[test]
fn every_kind_of_bed_carries_tcp_in_both_families() {
    let megabyte: Vec<u8> = (0..1 << 20).map(|at| (at % 251) as u8).collect();
    for options in [
        BedOptions::default(),
        BedOptions { queues: 4, mtu: 9000, offloads: true, ..BedOptions::default() },
        with_faults(Faults {
            loss: 0.02,
            reorder: 0.02,
            delay: Duration::from_millis(1),
            seed: 1,
            ..Faults::default()
        }),
    ] {
        let Some(bed) = privileged::bed(options) else { return };
        let device = bed.switch.device().unwrap();
        assert_eq!((device.queues, device.mtu), (options.queues, options.mtu));
        for (switch, peer) in pairs(&bed) {
            let listener = bed.switch.run(|| TcpListener::bind((switch, 351))).unwrap();
            let mut client = bed.peers.run(|| TcpStream::connect((switch, 351))).unwrap();
            let mut received = Vec::new();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    client
                        .write_all(&megabyte)
                        .and_then(|()| client.shutdown(std::net::Shutdown::Write))
                        .unwrap()
                });
                let (mut server, source) = listener.accept().unwrap();
                server.read_to_end(&mut received).unwrap();
                assert_eq!(source.ip(), peer);
            });
            assert!(received == megabyte, "{options:?} to {switch}");
        }
    }
}

/// The first address of the switch and of the peers, in each family.
fn pairs(bed: &Bed) -> [(IpAddr, IpAddr); 2] {
    [
        (bed.switch.ipv4[0].into(), bed.peers.ipv4[0].into()),
        (bed.switch.ipv6[0].into(), bed.peers.ipv6[0].into()),
    ]
}

#[test]
fn the_next_hop_is_resolved_on_request() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let (index, mac) = (bed.switch.device().unwrap().index, bed.peers.device().unwrap().mac);
    bed.switch.run(|| {
        for (switch, peer) in pairs(&bed) {
            assert!(netlink::addresses(index).unwrap().contains(&switch));
            eventually("the peer is resolved", || {
                netlink::next_hop(index, switch, peer).unwrap() == Some(mac)
            });
            assert!(netlink::next_hop(index, switch, switch).is_err(), "our own address has no next hop");
        }
        assert_eq!(
            netlink::next_hop(index, bed.switch.ipv4[0].into(), [192, 0, 2, 99].into()).unwrap(),
            None
        );
    });
}

/// Sends 1,000 numbered datagrams, and returns the numbers that arrive, in their order.
fn survivors(bed: &Bed) -> Vec<u16> {
    let receiver = bed.switch.run(|| UdpSocket::bind((bed.switch.ipv4[0], 9))).unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size_force(&receiver, 8 << 20).unwrap();
    receiver.set_nonblocking(true).unwrap();
    bed.peers.run(|| {
        // The kernel holds only a few datagrams while it waits for ARP.
        let (index, (switch, peer)) = (Device::find(&bed.peers.interface).unwrap().index, pairs(bed)[0]);
        eventually("the switch is resolved", || netlink::next_hop(index, peer, switch).unwrap().is_some());
        let sender = UdpSocket::bind((peer, 0)).unwrap();
        for number in 0..1000_u16 {
            sender.send_to(&number.to_be_bytes(), (switch, 9)).unwrap();
        }
    });
    let (mut numbers, mut bytes) = (Vec::new(), [0; 2]);
    eventually("each datagram arrives or is counted as dropped", || {
        while receiver.recv(&mut bytes).is_ok() {
            numbers.push(u16::from_be_bytes(bytes));
        }
        let counts = bed.forwarder_counts();
        numbers.len() as u64 + counts.dropped + counts.tail_dropped == 1000 + counts.duplicated
    });
    numbers
}

#[test]
fn loss_is_counted_and_follows_the_seed() {
    let arrivals = [7, 7, 8].map(|seed| {
        privileged::bed(with_faults(Faults { loss: 0.1, seed, ..Faults::default() }))
            .map(|bed| survivors(&bed))
    });
    let [Some(first), Some(again), Some(other)] = arrivals else { return };
    assert!((860..=940).contains(&first.len()), "{} of 1000 arrived", first.len());
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn reordering_loses_nothing() {
    let Some(bed) = privileged::bed(with_faults(Faults { reorder: 0.1, ..Faults::default() })) else {
        return;
    };
    let mut numbers = survivors(&bed);
    assert!(!numbers.is_sorted());
    assert!((60..=140).contains(&bed.forwarder_counts().reordered), "{:?}", bed.forwarder_counts());
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..1000));
}

#[test]
fn duplicates_are_counted_and_follow_their_originals() {
    let Some(bed) = privileged::bed(with_faults(Faults { duplicate: 0.1, ..Faults::default() })) else {
        return;
    };
    let mut numbers = survivors(&bed);
    assert!((1060..=1140).contains(&numbers.len()), "{} arrived", numbers.len());
    numbers.dedup();
    assert!(numbers.into_iter().eq(0..1000));
}

#[test]
fn a_bottleneck_keeps_to_its_rate_and_drops_what_its_queue_cannot_hold() {
    // A datagram's frame has 44 bytes, so the link sends 50 of them a second, and its queue holds 20.
    let link = Bottleneck { bits_per_second: 50 * 44 * 8, queue_bytes: 20 * 44 };
    let Some(bed) = privileged::bed(with_faults(Faults { bottleneck: Some(link), ..Faults::default() }))
    else {
        return;
    };
    let start = Instant::now();
    let numbers = survivors(&bed);
    assert!(numbers.len() as f64 <= 50.0 * start.elapsed().as_secs_f64(), "{} arrived", numbers.len());
    assert!(numbers.is_sorted() && numbers.iter().copied().take(20).eq(0..20), "{numbers:?}");
    assert!(bed.forwarder_counts().tail_dropped > 0);
}

#[test]
fn nothing_arrives_before_its_delay() {
    let delay = Duration::from_millis(50);
    let Some(bed) = privileged::bed(with_faults(Faults { delay, ..Faults::default() })) else { return };
    let listener = bed.switch.run(|| TcpListener::bind((bed.switch.ipv4[0], 351))).unwrap();
    let start = Instant::now();
    bed.peers.run(|| TcpStream::connect(listener.local_addr()?)).unwrap();
    assert!(start.elapsed() >= 2 * delay);
}

/// Runs a veth pair from `observer` into `namespace`, and returns a check that it is gone. The kernel removes
/// the pair when, and only when, it destroys that namespace.
fn watch(observer: &Bed, namespace: File, name: &'static str) -> impl Fn() -> bool {
    observer.switch.run(|| {
        let own = File::open(OWN_NAMESPACE).unwrap();
        netlink::add_veth([(name, own.as_fd()), ("witness", namespace.as_fd())], 1, 1500).unwrap();
    });
    move || observer.switch.run(|| Device::find(name).is_err())
}

#[test]
fn a_dropped_bed_leaves_nothing() {
    let Some(observer) = privileged::bed(BedOptions::default()) else { return };
    let bed = Bed::new(with_faults(Faults::default())).unwrap();
    let gone = [(&bed.switch, "first"), (&bed.peers, "second")]
        .map(|(side, name)| watch(&observer, side.run(|| File::open(OWN_NAMESPACE)).unwrap(), name));
    assert!(!gone[0]() && !gone[1]());
    assert!(Device::find(&bed.switch.interface).is_err(), "the host sees nothing of the bed");
    drop(bed);
    eventually("both namespaces are destroyed", || gone[0]() && gone[1]());
}

#[test]
fn a_killed_owner_takes_its_bed_and_its_children_with_it() {
    const NAME: &str = "a_killed_owner_takes_its_bed_and_its_children_with_it";
    if std::env::var_os(NAME).is_some() {
        let bed = Bed::new(BedOptions::default()).unwrap();
        let mut child = bed.peers.command("sleep").arg("120").spawn().unwrap();
        eprintln!("{}", child.id());
        child.wait().unwrap();
        return;
    }
    let Some(observer) = privileged::bed(BedOptions::default()) else { return };
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([NAME, "--nocapture"]).env(NAME, "owner").stdout(Stdio::null()).stderr(Stdio::piped());
    let mut owner = command.spawn().unwrap();
    let child: u32 =
        BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    let gone = watch(&observer, File::open(format!("/proc/{child}/ns/net")).unwrap(), "first");
    assert!(!gone());
    owner.kill().unwrap();
    owner.wait().unwrap();
    // The child would keep the namespace alive for two minutes.
    eventually("the namespace is destroyed", gone);
}
