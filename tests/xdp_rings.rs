//! AF_XDP rings and the attached program on the veth bed: frames arrive whole and in order, no buffer leaks, a killed
//! owner leaves the interface clean, and each start-up error says how to fix it.

mod privileged;
mod wait;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use matip_lab::bed::{Bed, BedOptions, Faults, Side};
use matip_net::interfaces::Interfaces;
use matip_net::netlink;
use matip_net::xdp::attachment::{Attachment, Mode, NicQueue};
use matip_net::xdp::device::Device;
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::program::{AttachMode, Program, SteeringRules};
use matip_net::xdp::rings::{Drops, Rings};
use matip_net::xdp::segment::leave_checksum_unfinished;
use matip_net::xdp::uplink::Uplink;
use matip_net::xdp::{attachment, rings};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use socket2::{Domain, Socket, Type};
use wait::eventually;

const HEADERS: usize = 54;

/// An interface with the program attached and a socket on every queue.
struct Attached {
    device: Device,
    program: Program,
    queues: Vec<Rings>,
}

impl Attached {
    fn open(side: &Side, mode: Mode) -> Self {
        side.run(|| Self::open_here(&side.interface, mode)).unwrap()
    }

    fn open_here(interface: &str, mode: Mode) -> anyhow::Result<Self> {
        let rules = SteeringRules {
            listeners: vec!["0.0.0.0:351".parse()?],
            allowed: vec!["192.0.2.0/24".parse()?],
            ..SteeringRules::default()
        };
        let options = attachment::XdpOptions { mode, ..Default::default() };
        let mut attachment = Attachment::new(Uplink::find(interface)?, rules, options)?;
        assert_eq!(
            attachment.attached,
            [if mode == Mode::Generic { AttachMode::Generic } else { AttachMode::Native }]
        );
        let device = attachment.uplink.devices[0].clone();
        let queues = (0..device.queues).map(|number| attachment.bind(NicQueue { device: 0, number }));
        Ok(Self { queues: queues.collect::<Result<_, _>>()?, device, program: attachment.program })
    }
}

fn both_ends(bed: &Bed, mode: Mode) -> (Attached, Attached) {
    (Attached::open(&bed.switch, mode), Attached::open(&bed.peers, mode))
}

fn bring_up(side: &Side, index: u32) {
    side.run(|| netlink::set_up(index, true)).unwrap();
    eventually("the carrier is back", || side.run(Interfaces::read).unwrap().get(index).unwrap().has_carrier);
}

/// Binds a socket in copy mode, without attaching a program.
fn bind(device: &Device, queue: u32, options: rings::RingOptions) -> anyhow::Result<Rings> {
    Rings::bind(device, queue, &options, options.copying(device.mtu, true))
}

/// A segment to port 351 whose length and content follow from its number.
fn frame(number: usize) -> Vec<u8> {
    segment(number, number % 1461)
}

fn segment(number: usize, payload: usize) -> Vec<u8> {
    let [high, low] = (40 + payload as u16).to_be_bytes();
    #[rustfmt::skip]
    let headers: [u8; HEADERS] = [
        2, 0, 0, 0, 0, 1,  2, 0, 0, 0, 0, 2,  0x08, 0x00,
        0x45, 0, high, low,  0, 1, 0x40, 0,  64, 6, 0, 0,  192, 0, 2, 16,  192, 0, 2, 1,
        0x9c, 0x40, 0x01, 0x5f,  0, 0, 0, 1,  0, 0, 0, 0,  0x50, 0x10, 0xff, 0xff,  0, 0, 0, 0,
    ];
    headers.into_iter().chain((0..payload).map(|at| (number + at / 7) as u8)).collect()
}

fn queue_frame(rings: &mut Rings, number: usize) -> bool {
    let frame = frame(number);
    rings.transmit(frame.len(), |buffer| buffer.copy_from_slice(&frame))
}

fn send(rings: &mut Rings, numbers: std::ops::Range<usize>) {
    numbers.for_each(|number| assert!(queue_frame(rings, number), "no room for frame {number}"));
    eventually("the TX ring empties", || !rings.flush());
}

fn expect(rings: &mut Rings, mut numbers: std::ops::Range<usize>) {
    eventually("every frame arrives", || {
        while rings
            .receive(100, |bytes, _| assert_eq!(bytes, frame(numbers.next().expect("a frame too many"))))
            > 0
        {}
        numbers.is_empty()
    });
}

fn is_readable(rings: &Rings) -> bool {
    poll(&mut [PollFd::new(rings, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn bursts_arrive_whole_and_in_order_and_no_buffer_leaks() {
    for mode in [Mode::Auto, Mode::Generic] {
        let Some(bed) = privileged::bed(BedOptions { queues: 2, ..BedOptions::default() }) else { return };
        let (mut here, mut there) = both_ends(&bed, mode);
        let mut sent = 0;
        for burst in [1, 31, 33, 256, 257, 2000, 2048].repeat(10) {
            let (near, far) = (&mut here.queues[0], &mut there.queues[0]);
            let numbers = sent..sent + burst;
            send(far, numbers.clone());
            send(near, numbers.clone());
            expect(near, numbers.clone());
            expect(far, numbers);
            assert_eq!((near.leaked_frames(), far.leaked_frames()), (0, 0));
            sent += burst;
        }
        for port in [&here, &there] {
            assert_eq!(port.program.verdicts().unwrap().redirected, sent as u64);
            assert_eq!(port.queues[0].drops().unwrap(), Drops::default());
        }
    }
}

#[test]
fn frames_keep_their_queue_and_a_budget_is_kept() {
    let Some(bed) = privileged::bed(BedOptions { queues: 2, ..BedOptions::default() }) else { return };
    let (mut here, mut there) = both_ends(&bed, Mode::Native);
    assert!(!here.queues[1].layout().zero_copy);
    send(&mut there.queues[1], 0..10);
    eventually("queue 1 is readable", || is_readable(&here.queues[1]));
    assert!(!is_readable(&here.queues[0]));
    assert_eq!(here.queues[1].receive(0, |_, _| unreachable!()), 0);
    assert_eq!(here.queues[1].receive(1, |bytes, _| assert_eq!(bytes, frame(0))), 1);
    expect(&mut here.queues[1], 1..10);
    assert!(!is_readable(&here.queues[1]));
}

#[test]
fn a_receiver_that_does_not_read_loses_counted_frames_and_no_buffer() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let (mut here, mut there) = both_ends(&bed, Mode::Native);
    let (near, far) = (&mut here.queues[0], &mut there.queues[0]);
    send(far, 0..2048);
    send(far, 2048..2148);
    eventually("the drops are counted", || {
        near.drops().is_ok_and(|drops| drops.rx_dropped + drops.rx_ring_full == 100)
    });
    assert_eq!(near.leaked_frames(), 0);
    expect(near, 0..2048);
    send(far, 0..2048);
    expect(near, 0..2048);
}

#[test]
fn a_full_ring_pushes_back_and_outlasts_an_interface_that_is_down() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let (mut here, mut there) = both_ends(&bed, Mode::Native);
    let (index, near) = (here.device.index, &mut here.queues[0]);
    bed.switch.run(|| netlink::set_up(index, false)).unwrap();
    assert_eq!((0..3000).take_while(|&number| queue_frame(near, number)).count(), 2048);
    assert!(near.flush(), "the frames wait");
    assert!(!near.has_room());
    assert_eq!(near.leaked_frames(), 0);

    bring_up(&bed.switch, index);
    eventually("the TX ring empties", || !near.flush());
    expect(&mut there.queues[0], 0..2048);
    assert!(near.has_room());
    assert_eq!(near.leaked_frames(), 0);
}

#[test]
fn cancelled_frames_reach_nobody_when_the_interface_returns() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let (mut here, mut there) = both_ends(&bed, Mode::Native);
    let (index, near) = (here.device.index, &mut here.queues[0]);
    send(near, 0..5);
    expect(&mut there.queues[0], 0..5);
    bed.switch.run(|| netlink::set_up(index, false)).unwrap();
    assert!((5..50).all(|number| queue_frame(near, number)) && near.flush());
    near.cancel();

    bring_up(&bed.switch, index);
    send(near, 50..55);
    expect(&mut there.queues[0], 50..55);
    assert_eq!(near.leaked_frames(), 0);
}

#[test]
fn kernel_clients_reach_every_queue_and_other_ports_still_work() {
    for faults in [None, Some(Faults::default())] {
        let Some(bed) = privileged::bed(BedOptions { queues: 4, faults, ..BedOptions::default() }) else {
            return;
        };
        let mut port = Attached::open(&bed.switch, Mode::Native);
        let switch = |port| SocketAddr::from((bed.switch.ipv4[0], port));

        let listener = bed.switch.run(|| TcpListener::bind(switch(22))).unwrap();
        bed.peers.run(|| TcpStream::connect(switch(22))).unwrap().write_all(b"still here").unwrap();
        assert_eq!(std::io::read_to_string(listener.accept().unwrap().0).unwrap(), "still here");

        // The chance that 100 connections miss one of four queues is about 1 in 10^12.
        let connect = |_| {
            let client = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
            assert_eq!(
                client.connect(&switch(351).into()).unwrap_err().raw_os_error(),
                Some(libc::EINPROGRESS)
            );
            client
        };
        let _clients: Vec<Socket> = bed.peers.run(|| (0..100).map(connect).collect());
        for rings in &mut port.queues {
            eventually("a SYN arrives", || rings.receive(1, |bytes, _| assert_eq!(bytes[47], 0x02)) == 1);
        }
    }
}

#[test]
fn after_sigkill_a_successor_starts_at_once() {
    const NAME: &str = "after_sigkill_a_successor_starts_at_once";
    if let Ok(interface) = std::env::var(NAME) {
        let _port = Attached::open_here(&interface, Mode::Native).unwrap();
        eprintln!("attached");
        let _ = std::io::stdin().read(&mut [0]);
        return;
    }
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let mut command = bed.switch.command(std::env::current_exe().unwrap());
    command.args([NAME, "--nocapture"]).env(NAME, &bed.switch.interface);
    let mut owner =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap(), "attached");
    owner.kill().unwrap();

    let (mut here, mut there) = both_ends(&bed, Mode::Native);
    send(&mut there.queues[0], 0..5);
    expect(&mut here.queues[0], 0..5);
    owner.wait().unwrap();

    drop(here);
    let refused = bed
        .peers
        .run(|| TcpStream::connect_timeout(&(bed.switch.ipv4[0], 351).into(), Duration::from_secs(10)));
    assert_eq!(
        refused.unwrap_err().kind(),
        std::io::ErrorKind::ConnectionRefused,
        "the port is the kernel's again"
    );
}

#[test]
fn an_offloaded_checksum_is_left_to_the_device() {
    let Some(bed) = privileged::bed(BedOptions { offloads: true, ..BedOptions::default() }) else { return };
    let mut here = Attached::open(&bed.switch, Mode::Native);
    let options = rings::RingOptions { checksum_offload: true, ..rings::RingOptions::default() };
    let mut there = bed.peers.run(|| bind(&Device::find("peers0")?, 0, options)).unwrap();
    send(&mut there, 1460..1461);
    // veth computes no checksum, so the frame arrives with it unfinished.
    let (mut unfinished, mut arrived) = (frame(1460), Vec::new());
    leave_checksum_unfinished(&mut unfinished).unwrap();
    eventually("the frame", || here.queues[0].receive(1, |frame, _| arrived = frame.to_vec()) == 1);
    assert_eq!((arrived, there.leaked_frames()), (unfinished, 0));
}

#[test]
fn a_queue_that_cannot_send_is_refused() {
    let Some(bed) = privileged::bed(BedOptions { queues: 2, ..BedOptions::default() }) else { return };
    match bed.switch.command("ethtool").args(["-L", "switch0", "tx", "1"]).status() {
        Ok(status) => assert!(status.success()),
        Err(_) => return privileged::skip("ethtool is not installed").unwrap_or(()),
    }
    assert_refused(
        bed.switch.run(|| Attached::open_here("switch0", Mode::Native)),
        "queue 1 of switch0 receives and cannot send",
    );
}

#[track_caller]
fn assert_refused<T>(outcome: anyhow::Result<T>, words: &str) {
    let message = format!("{:#}", outcome.err().expect("a refusal"));
    assert!(message.contains(words), "{message}");
}

#[test]
fn wrong_settings_are_refused_with_their_cause() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    bed.switch.run(|| {
        for name in ["eth9", "", "switch0:1", "a-name-too-long-for-any-interface"] {
            assert_refused(Device::find(name), "there is no interface");
        }
        assert_refused(Device::find("lo"), "use backend = \"kernel\"");
        let device = Device::find("switch0").unwrap();
        assert_eq!((device.driver.as_str(), device.mtu, device.queues), ("veth", 1500, 1));
        let bind = |queue, options| bind(&device, queue, options);
        let usual = rings::RingOptions::default;
        assert_refused(bind(1, usual()), "has no queue 1");
        assert_refused(bind(0, rings::RingOptions { ring_size: 1000, ..usual() }), "power of two");
        assert_refused(bind(0, rings::RingOptions { frame_size: Some(0), ..usual() }), "2048 or 4096");
        let zero_copy = usual().zero_copy_on(&device).unwrap();
        assert_refused(Rings::bind(&device, 0, &usual(), zero_copy), "driver veth has no zero-copy");
    });
}

#[test]
fn jumbo_frames_span_buffers_in_both_directions() {
    for mode in [Mode::Native, Mode::Generic] {
        let Some(bed) = privileged::bed(BedOptions { mtu: 9000, ..BedOptions::default() }) else { return };
        let (mut here, mut there) = both_ends(&bed, mode);
        let (near, far) = (&mut here.queues[0], &mut there.queues[0]);
        // Around the ends of the first and second buffer, and enough of them to go round the rings.
        let payloads = [0, 3785, 3786, 3787, 7625, 7626, 7627, 8960].repeat(10);
        for round in 0..40 {
            let frames: Vec<_> = payloads.iter().map(|&payload| segment(round, payload)).collect();
            assert!(frames.iter().all(|frame| far.transmit(frame.len(), |room| room.copy_from_slice(frame))));
            let mut arrived = Vec::new();
            eventually("every frame arrives", || {
                far.flush();
                while near.receive(3, |frame, _| arrived.push(frame.to_vec())) > 0 {}
                arrived.len() >= frames.len()
            });
            assert!(arrived == frames);
        }
        assert_eq!((near.leaked_frames(), far.leaked_frames()), (0, 0));
        assert_eq!([near.drops().unwrap(), far.drops().unwrap()], [Drops::default(); 2]);
    }
}

#[test]
fn a_second_owner_is_told_of_the_first() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    let first = Attached::open(&bed.switch, Mode::Native);
    bed.switch.run(|| {
        assert_refused(Attached::open_here("switch0", Mode::Auto), "another XDP program is attached");
    });
    let device = &first.device;
    assert_refused(
        bed.switch.run(|| bind(device, 0, rings::RingOptions::default())),
        "another AF_XDP socket",
    );
}

#[test]
fn the_documented_capabilities_suffice_and_their_lack_is_named() {
    let Some(bed) = privileged::bed(BedOptions::default()) else { return };
    // Capabilities belong to a thread, and `run` has one of its own.
    let open_with = |set| {
        bed.switch.run(|| {
            set_capabilities(
                None,
                CapabilitySets { effective: set, permitted: set, inheritable: CapabilitySet::empty() },
            )?;
            Attached::open_here("switch0", Mode::Native)
        })
    };
    let needed = CapabilitySet::BPF
        | CapabilitySet::PERFMON
        | CapabilitySet::NET_ADMIN
        | CapabilitySet::NET_RAW
        | CapabilitySet::IPC_LOCK;
    open_with(needed).unwrap();
    for lacking in [needed, CapabilitySet::BPF, CapabilitySet::NET_ADMIN, CapabilitySet::NET_RAW] {
        assert_refused(open_with(needed - lacking), "needs root, or the capabilities");
    }
    // Some kernels do without it.
    if let refused @ Err(_) = open_with(needed - CapabilitySet::PERFMON) {
        assert_refused(refused, "CAP_PERFMON");
    }
    // The limit is the whole process's, but the other tests hold CAP_IPC_LOCK, which lifts it.
    setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), ..getrlimit(Resource::Memlock) }).unwrap();
    assert_refused(open_with(needed - CapabilitySet::IPC_LOCK), "each queue locks 12 MiB");
}
