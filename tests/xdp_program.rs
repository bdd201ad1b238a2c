//! Loads the committed XDP object and checks its verdict, and the counter of that verdict, on single frames
//! written out by hand.

mod privileged;

use std::net::Ipv4Addr;

use ipnet::IpNet;
use matip_common::limits::MAX_XDP_PREFIXES;
use matip_lab::bed::{Bed, BedOptions};
use matip_net::xdp::attachment::NicQueue;
use matip_net::xdp::program::{DroppedSource, Program, SteeringRules, Verdicts, XdpAction};
use matip_net::xdp::rings;
use matip_net::xdp::rings::Rings;

/// A SYN from 192.0.2.16:40000 to 192.0.2.1:351. The program reads no checksum.
#[rustfmt::skip]
const SYN_V4: [u8; 54] = [
    2, 0, 0, 0, 0, 1,  2, 0, 0, 0, 0, 2,  0x08, 0x00,
    0x45, 0, 0, 40,  0, 1, 0x40, 0,  64, 6, 0, 0,  192, 0, 2, 16,  192, 0, 2, 1,
    0x9c, 0x40, 0x01, 0x5f,  0, 0, 0, 1,  0, 0, 0, 0,  0x50, 0x02, 0xff, 0xff,  0, 0, 0, 0,
];

/// A SYN from [2001:db8::10]:40000 to [2001:db8::1]:351.
#[rustfmt::skip]
const SYN_V6: [u8; 74] = [
    2, 0, 0, 0, 0, 1,  2, 0, 0, 0, 0, 2,  0x86, 0xdd,
    0x60, 0, 0, 0,  0, 20, 6, 64,
    0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x10,
    0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x01,
    0x9c, 0x40, 0x01, 0x5f,  0, 0, 0, 1,  0, 0, 0, 0,  0x50, 0x02, 0xff, 0xff,  0, 0, 0, 0,
];

/// Offsets in those frames.
const IP: usize = 14;
const SOURCE_V4: usize = 26;
const DESTINATION_V4: usize = 30;
const TCP_V4: usize = 34;
const SOURCE_V6: usize = 22;
const DESTINATION_V6: usize = 38;
const TCP_V6: usize = 54;

/// An action, and what it adds to the counters passed, redirected, denied, malformed, no_socket and limited.
type Outcome = (XdpAction, [u64; 6]);
const PASSED: Outcome = (XdpAction::Pass, [1, 0, 0, 0, 0, 0]);
const REDIRECTED: Outcome = (XdpAction::Redirect, [0, 1, 0, 0, 0, 0]);
const DENIED: Outcome = (XdpAction::Drop, [0, 0, 1, 0, 0, 0]);
const MALFORMED: Outcome = (XdpAction::Drop, [0, 0, 0, 1, 0, 0]);
const NO_SOCKET: Outcome = (XdpAction::Drop, [0, 0, 0, 0, 1, 0]);
const LIMITED: Outcome = (XdpAction::Drop, [0, 0, 0, 0, 0, 1]);

fn rules() -> SteeringRules {
    let dial = |local: &str, remote: &str| (local.parse().unwrap(), remote.parse().unwrap());
    SteeringRules {
        listeners: ["192.0.2.1:351", "[2001:db8::1]:351", "0.0.0.0:352", "192.0.2.1:62000"]
            .map(|text| text.parse().unwrap())
            .into(),
        allowed: ["192.0.2.16/28", "2001:db8::10/124"].map(|text| text.parse().unwrap()).into(),
        dialled: vec![dial("192.0.2.1", "198.51.100.7:351"), dial("2001:db8::1", "[2001:db8::77]:351")],
        ..SteeringRules::default()
    }
}

/// The program with a socket on queue 0, which it needs in order to redirect.
struct Loaded {
    program: Program,
    rings: Option<Rings>,
    _bed: Bed,
}

impl Loaded {
    fn new(rules: &SteeringRules) -> Option<Self> {
        let bed = privileged::bed(BedOptions::default())?;
        let (device, options) = (bed.switch.device().unwrap(), rings::RingOptions::default());
        let rings =
            bed.switch.run(|| Rings::bind(&device, 0, &options, options.copying(1500, false))).unwrap();
        let mut program = Program::load(rules).unwrap();
        program.register(NicQueue { device: 0, number: 0 }, &rings).unwrap();
        Some(Self { program, rings: Some(rings), _bed: bed })
    }

    fn outcome(&self, frame: &[u8]) -> Outcome {
        let counters = || {
            let Verdicts { passed, redirected, denied, malformed, no_socket, limited } =
                self.program.verdicts().unwrap();
            [passed, redirected, denied, malformed, no_socket, limited]
        };
        let (before, action, after) = (counters(), self.program.test_run(frame).unwrap(), counters());
        (action, std::array::from_fn(|index| after[index] - before[index]))
    }
}

fn with(frame: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    [&frame[..offset], bytes, &frame[offset + bytes.len()..]].concat()
}

fn inserted(frame: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    [&frame[..offset], bytes, &frame[offset..]].concat()
}

fn to_port(frame: &[u8], tcp: usize, port: u16) -> Vec<u8> {
    with(frame, tcp + 2, &port.to_be_bytes())
}

#[test]
fn only_allowed_sources_reach_a_listener() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    for (host, expected) in [(15, DENIED), (16, REDIRECTED), (31, REDIRECTED), (32, DENIED)] {
        assert_eq!(loaded.outcome(&with(&SYN_V4, SOURCE_V4 + 3, &[host])), expected, "IPv4 host {host}");
        assert_eq!(loaded.outcome(&with(&SYN_V6, SOURCE_V6 + 15, &[host])), expected, "IPv6 host {host}");
    }
}

#[test]
fn a_prefix_covers_its_own_family_alone() {
    for (prefix, v4, v6) in [("0.0.0.0/0", REDIRECTED, DENIED), ("::/0", DENIED, REDIRECTED)] {
        let Some(loaded) = Loaded::new(&SteeringRules { allowed: vec![prefix.parse().unwrap()], ..rules() })
        else {
            return;
        };
        assert_eq!((loaded.outcome(&SYN_V4), loaded.outcome(&SYN_V6)), (v4, v6), "{prefix}");
    }
}

#[test]
fn a_listener_on_a_vlan_takes_that_vlan_alone() {
    let tagged = |tags: &[[u8; 4]]| inserted(&SYN_V4, 12, tags.as_flattened());
    let (ours, urgent, other, outer) =
        ([0x81, 0, 0, 100], [0x81, 0, 0xE0, 100], [0x81, 0, 1, 100], [0x88, 0xA8, 0, 7]);
    let frames = [&[][..], &[ours], &[urgent], &[other], &[outer, ours], &[ours, other]].map(tagged);
    for (vlans, expected) in [
        ([100, 0], [PASSED, REDIRECTED, REDIRECTED, PASSED, PASSED, PASSED]),
        ([7, 100], [PASSED, PASSED, PASSED, PASSED, REDIRECTED, PASSED]),
    ] {
        let vlans = [("192.0.2.1:351".parse().unwrap(), vlans)].into();
        let Some(loaded) = Loaded::new(&SteeringRules { vlans, ..rules() }) else { return };
        assert_eq!(frames.each_ref().map(|frame| loaded.outcome(frame)), expected);
    }
}

#[test]
fn other_traffic_is_left_to_the_kernel() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    for (what, frame) in [
        ("SSH", to_port(&SYN_V4, TCP_V4, 22)),
        ("SSH over IPv6", to_port(&SYN_V6, TCP_V6, 22)),
        ("another address", with(&SYN_V4, DESTINATION_V4 + 3, &[2])),
        ("another IPv6 address", with(&SYN_V6, DESTINATION_V6 + 15, &[2])),
        ("UDP", with(&SYN_V4, IP + 9, &[17])),
        ("ICMPv6", with(&SYN_V6, IP + 6, &[58])),
        ("ARP", with(&SYN_V4, 12, &[0x08, 0x06])),
        ("a wrong IP version", with(&SYN_V4, IP, &[0x55])),
        ("an impossible IP header length", with(&SYN_V4, IP, &[0x44])),
        ("a later fragment, which has no ports", with(&SYN_V4, IP + 6, &[0, 1])),
        (
            "a later IPv6 fragment",
            inserted(&with(&SYN_V6, IP + 4, &[0, 28, 44]), TCP_V6, &[6, 0, 0, 8, 0, 0, 0, 1]),
        ),
    ] {
        assert_eq!(loaded.outcome(&frame), PASSED, "{what}");
    }
}

#[test]
fn whole_datagrams_take_the_rings_and_fragments_the_kernel() {
    let SteeringRules { listeners: udp_listeners, dialled: udp_dialled, allowed, .. } = rules();
    let Some(loaded) =
        Loaded::new(&SteeringRules { udp_listeners, udp_dialled, allowed, ..SteeringRules::default() })
    else {
        return;
    };
    let (v4, v6) = (with(&SYN_V4, IP + 9, &[17]), with(&SYN_V6, IP + 6, &[17]));
    let first_v4 = with(&v4, IP + 6, &[0x20, 0]);
    let first_v6 = inserted(&with(&v6, IP + 4, &[0, 28, 44]), TCP_V6, &[17, 0, 0, 1, 0, 0, 0, 1]);
    for (frame, host, expected) in [
        (&v4, SOURCE_V4 + 3, REDIRECTED),
        (&v6, SOURCE_V6 + 15, REDIRECTED),
        (&first_v4, SOURCE_V4 + 3, PASSED),
        (&first_v6, SOURCE_V6 + 15, PASSED),
    ] {
        assert_eq!(loaded.outcome(frame), expected);
        assert_eq!(loaded.outcome(&with(frame, host, &[99])), DENIED);
    }
    let reply = with(&with(&v4, SOURCE_V4, &[198, 51, 100, 7]), TCP_V4, &[0x01, 0x5f]);
    assert_eq!(loaded.outcome(&to_port(&reply, TCP_V4, 61_000)), REDIRECTED);
    assert_eq!(loaded.outcome(&SYN_V4), PASSED, "TCP on a port that is ours for UDP alone");
}

#[test]
fn a_wildcard_listener_takes_every_address_of_its_family() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    let elsewhere = with(&to_port(&SYN_V4, TCP_V4, 352), DESTINATION_V4, &[203, 0, 113, 9]);
    assert_eq!(loaded.outcome(&elsewhere), REDIRECTED);
    assert_eq!(loaded.outcome(&with(&elsewhere, SOURCE_V4 + 3, &[99])), DENIED);
    assert_eq!(loaded.outcome(&to_port(&SYN_V6, TCP_V6, 352)), PASSED);
}

#[test]
fn replies_to_a_dial_need_no_allowed_prefix() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    let v4 = with(&with(&SYN_V4, SOURCE_V4, &[198, 51, 100, 7]), TCP_V4, &[0x01, 0x5f]);
    let v6 = with(&with(&SYN_V6, SOURCE_V6 + 15, &[0x77]), TCP_V6, &[0x01, 0x5f]);
    for (reply, tcp) in [(v4, TCP_V4), (v6, TCP_V6)] {
        for (port, expected) in [(60_999, PASSED), (61_000, REDIRECTED), (65_535, REDIRECTED), (351, DENIED)]
        {
            assert_eq!(loaded.outcome(&to_port(&reply, tcp, port)), expected, "to port {port}");
        }
        let reply = to_port(&reply, tcp, 61_000);
        assert_eq!(loaded.outcome(&with(&reply, tcp, &[0, 80])), PASSED, "from another port");
        assert_eq!(loaded.outcome(&with(&reply, tcp - 1, &[2])), PASSED, "to another address");
        assert_eq!(loaded.outcome(&reply[..tcp + 10]), MALFORMED);
    }
    assert_eq!(
        loaded.outcome(&to_port(&SYN_V4, TCP_V4, 62_000)),
        REDIRECTED,
        "a listener among the dial ports"
    );
}

#[test]
fn tags_options_and_padding_hide_nothing() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    let options = inserted(&with(&SYN_V4, IP, &[0x4f, 0, 0, 80]), TCP_V4, &[1; 40]);
    let padded = [&SYN_V4[..], &[0; 6]].concat();
    for frame in [&SYN_V4[..], &SYN_V6, &options, &padded] {
        let once = inserted(frame, 12, &[0x81, 0x00, 0, 7]);
        let twice = inserted(&once, 12, &[0x88, 0xa8, 0, 9]);
        for tagged in [frame, &once, &twice] {
            assert_eq!(loaded.outcome(tagged), REDIRECTED, "{tagged:02x?}");
        }
        assert_eq!(loaded.outcome(&inserted(&twice, 12, &[0x81, 0x00, 0, 1])), PASSED, "three tags");
    }
}

#[test]
fn a_frame_cut_anywhere_is_never_redirected() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    for (frame, tcp) in [(&SYN_V4[..], TCP_V4), (&SYN_V6, TCP_V6)] {
        for length in IP..frame.len() {
            let expected = if length < tcp + 4 { PASSED } else { MALFORMED };
            assert_eq!(loaded.outcome(&frame[..length]), expected, "{length} of {} bytes", frame.len());
        }
    }
}

#[test]
fn malformed_segments_for_a_listener_are_dropped() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    let extended = |kind, header: &[u8]| inserted(&with(&SYN_V6, IP + 4, &[0, 28, kind]), TCP_V6, header);
    for (what, frame) in [
        ("a first fragment", with(&SYN_V4, IP + 6, &[0x20, 0])),
        ("a packet longer than its frame", with(&SYN_V4, IP + 2, &[0, 41])),
        ("the longest packet", with(&SYN_V4, IP + 2, &[0xff, 0xff])),
        ("a packet that ends inside the TCP header", with(&SYN_V4, IP + 2, &[0, 39])),
        ("a packet that ends inside its own header", with(&SYN_V4, IP + 2, &[0, 0])),
        ("a TCP header of 16 bytes", with(&SYN_V4, TCP_V4 + 12, &[0x40])),
        ("a TCP header longer than its segment", with(&SYN_V4, TCP_V4 + 12, &[0x60])),
        ("an IPv6 packet longer than its frame", with(&SYN_V6, IP + 4, &[0, 21])),
        ("an IPv6 packet that ends inside the TCP header", with(&SYN_V6, IP + 4, &[0, 19])),
        ("a first IPv6 fragment", extended(44, &[6, 0, 0, 1, 0, 0, 0, 1])),
        ("destination options", extended(60, &[6, 0, 1, 4, 0, 0, 0, 0])),
    ] {
        assert_eq!(loaded.outcome(&frame), MALFORMED, "{what}");
    }
}

#[test]
fn without_a_socket_a_segment_is_dropped_rather_than_reset() {
    let Some(mut loaded) = Loaded::new(&rules()) else { return };
    assert_eq!(loaded.outcome(&SYN_V4), REDIRECTED);
    loaded.rings = None;
    assert_eq!(loaded.outcome(&SYN_V4), NO_SOCKET);
}

#[test]
fn a_hundred_thousand_prefixes_fit_and_too_many_are_refused() {
    let even_hosts = |count| {
        (0..count).map(|n| IpNet::new(Ipv4Addr::from_bits(0x0a00_0000 + 2 * n).into(), 32).unwrap()).collect()
    };
    let Some(loaded) = Loaded::new(&SteeringRules { allowed: even_hosts(100_000), ..rules() }) else {
        return;
    };
    assert_eq!(loaded.outcome(&with(&SYN_V4, SOURCE_V4, &[10, 3, 13, 62])), REDIRECTED, "the last one");
    assert_eq!(loaded.outcome(&with(&SYN_V4, SOURCE_V4, &[10, 3, 13, 61])), DENIED);

    let too_many = SteeringRules { allowed: even_hosts(MAX_XDP_PREFIXES as u32 + 1), ..rules() };
    let refusal = Program::load(&too_many).err().unwrap().to_string();
    assert!(refusal.contains("allowed prefixes on one interface are more than the limit"), "{refusal}");
}

#[test]
fn each_source_has_its_own_allowance_of_syns_which_comes_back() {
    let Some(mut loaded) = Loaded::new(&SteeringRules { connections_per_second: Some(5), ..rules() }) else {
        return;
    };
    for (syn, host, tcp) in [(&SYN_V4[..], SOURCE_V4 + 3, TCP_V4), (&SYN_V6, SOURCE_V6 + 15, TCP_V6)] {
        let start = std::time::Instant::now();
        let admitted = (0..1000).take_while(|_| loaded.outcome(syn) != LIMITED).count() as u128;
        assert!((5..=5 + start.elapsed().as_millis() / 200).contains(&admitted), "{admitted}");
        assert_eq!(loaded.outcome(&with(syn, tcp + 13, &[0x10])), REDIRECTED, "an open connection");
        assert_eq!(loaded.outcome(&with(syn, host, &[17])), REDIRECTED, "another source");
    }
    let sources = ["192.0.2.16:40000", "[2001:db8::10]:40000"];
    assert_eq!(
        loaded.program.sample_drops(),
        sources.map(|source| DroppedSource::Limited(source.parse().unwrap()))
    );
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(loaded.outcome(&SYN_V4), REDIRECTED);
}

#[test]
fn denied_sources_are_sampled_at_a_bounded_rate() {
    let Some(mut loaded) = Loaded::new(&rules()) else { return };
    let (start, mut samples) = (std::time::Instant::now(), Vec::new());
    for _ in 0..500 {
        assert_eq!(loaded.outcome(&with(&SYN_V4, SOURCE_V4 + 3, &[99])), DENIED);
        samples.extend(loaded.program.sample_drops());
    }
    assert!(
        (20..=20 + start.elapsed().as_millis() / 50).contains(&(samples.len() as u128)),
        "{}",
        samples.len()
    );
    assert_eq!(samples[0], DroppedSource::Denied("192.0.2.99:40000".parse().unwrap()));
}

#[test]
fn an_icmp_report_about_our_segment_is_redirected() {
    let Some(loaded) = Loaded::new(&rules()) else { return };
    for (syn, tcp, source, protocol, icmp) in [
        (&SYN_V4[..], TCP_V4, SOURCE_V4, (IP + 9, 1), [3, 4, 0, 0, 0, 0, 5, 0]),
        (&SYN_V6, TCP_V6, SOURCE_V6, (IP + 6, 58), [2, 0, 0, 0, 0, 0, 5, 0]),
    ] {
        let mut answer = syn.to_vec();
        answer[source..tcp].rotate_left((tcp - source) / 2);
        answer[tcp..tcp + 4].rotate_left(2);
        let report =
            |quoted: &[u8]| [&with(syn, protocol.0, &[protocol.1])[..tcp], &icmp, &quoted[IP..]].concat();
        assert_eq!(loaded.outcome(&report(&answer)), REDIRECTED);
        assert_eq!(loaded.outcome(&report(&with(&answer, tcp, &[0, 22]))), PASSED, "about SSH");
        assert_eq!(loaded.outcome(&report(&with(&answer, protocol.0, &[17]))), PASSED, "about UDP");
        assert_eq!(loaded.outcome(&with(&report(&answer), tcp, &[1])), PASSED, "another kind of report");
    }
}
