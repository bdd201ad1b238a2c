//! MATIP over UDP. Each switch here has the listener "udp" as well as the usual TCP listener.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, UdpSocket};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use matip_lab::bed::BedOptions;
use socket2::Type;

use crate::harness::*;
use crate::trace::Tracing;

on_both_backends!(
    messages_of_any_size_cross_in_both_directions,
    a_datagram_of_broken_packets_is_dropped_whole,
    an_unknown_source_hears_nothing,
    an_unverified_source_gets_no_more_bytes_than_it_sent,
    forged_opens_get_at_most_one_message_a_second,
    a_sender_without_batap_need_not_answer_the_query,
    a_guessed_acknowledgement_confirms_no_message,
    a_late_open_lets_no_old_acknowledgement_through,
    a_duplicated_datagram_is_delivered_marked,
    a_reload_lets_a_source_in_and_leaves_a_traced_session_open,
    nothing_is_lost_on_a_bad_network,
    a_message_too_long_for_a_datagram_is_intercepted,
    the_switch_dials_and_repeats_its_open,
    a_peer_without_a_session_is_told_so,
    an_idle_session_ends_when_its_peer_has_gone,
    a_restart_repeats_what_was_in_flight,
    a_full_queue_leaves_messages_unacknowledged,
    a_backlog_without_batap_is_paced,
    peers_without_a_session_are_capped,
    a_link_that_demands_tls_is_refused,
);

const OPEN_WITH_HLDS: &[u8] = b"\x01\xFE\x00\x0A\x04\x22\x11\x11\x22\x22";
const NO_SESSION: &[u8] = b"\x01\xFC\x00\x05\x84";

fn start<'a>(site: &'a Site, links: &[String]) -> Hub<'a> {
    let mut hub = site.start(&with_listener(site, links));
    let tcp = hub.switch().ready.listeners[1].address;
    hub.address = tcp;
    hub
}

fn with_listener(site: &Site, links: &[String]) -> Vec<String> {
    let listener = match &site.bed {
        Some(bed) => format!(
            "address = '{}'\ninterface = '{}'",
            SocketAddr::new(site.host(1), 351),
            bed.switch.interface
        ),
        None => format!("address = '{}'", SocketAddr::new(site.host(1), 0)),
    };
    [links, &[format!("[[listen]]\nname = 'udp'\ntransport = 'udp'\n{listener}")]].concat()
}

/// A UDP socket that hands out the packets of its datagrams one by one.
struct UdpPeer {
    socket: UdpSocket,
    packets: RefCell<VecDeque<Vec<u8>>>,
}

impl UdpPeer {
    fn bind(site: &Site, host: u8) -> UdpPeer {
        UdpPeer { socket: site.socket_of_type(host, Type::DGRAM).into(), packets: RefCell::default() }
    }

    fn new(hub: &Hub<'_>, partner: Partner) -> UdpPeer {
        let peer = UdpPeer::bind(hub.site, partner.host);
        peer.socket.connect(hub.switch().ready.listeners[0].address).unwrap();
        peer
    }

    #[track_caller]
    fn opened(hub: &Hub<'_>, partner: Partner, open: &[u8]) -> UdpPeer {
        let peer = UdpPeer::new(hub, partner);
        peer.open(open);
        peer
    }

    #[track_caller]
    fn open(&self, open: &[u8]) {
        self.send(open);
        self.expect(ACCEPT);
        if open == OPEN_PLAIN {
            self.expect(STATUS_QUERY);
            self.send(STATUS_RESPONSE);
        }
    }

    fn send(&self, datagram: &[u8]) {
        self.socket.send(datagram).unwrap();
    }

    fn acknowledge(&self, serial: usize) {
        self.send(&data(&format!("IMA{serial:03}")));
    }

    fn packet_within(&self, timeout: Duration) -> Option<Vec<u8>> {
        let (mut packets, mut buffer) = (self.packets.borrow_mut(), vec![0; 1 << 16]);
        if packets.is_empty() {
            self.socket.set_read_timeout(Some(timeout)).unwrap();
            let length = match self.socket.recv(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return None,
                outcome => outcome.expect("no ICMP error"),
            };
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                packets.push_back(read_packet(&mut rest).expect("a datagram of whole packets"));
            }
        }
        packets.pop_front()
    }

    #[track_caller]
    fn expect(&self, expected: &[u8]) {
        assert_eq!(self.packet_within(TIMEOUT).as_deref(), Some(expected));
    }

    /// Sends the first copy of a BATAP message, and expects its acknowledgement.
    #[track_caller]
    fn hand_over(&self, message: &str, serial: usize) {
        self.send(&data(&first_copy(message, serial)));
        self.expect(&data(&format!("IMA{serial:03}")));
    }

    /// Expects a BATAP copy of `message` with this flag, and returns its serial.
    #[track_caller]
    fn expect_copy(&self, message: &str, flag: char) -> usize {
        let packet = self.packet_within(TIMEOUT).expect("a message");
        let (copy, serial) = packet[4..].split_at(packet.len().saturating_sub(7));
        assert_eq!(String::from_utf8_lossy(copy), format!("{message}{flag}"));
        String::from_utf8_lossy(serial).parse().unwrap()
    }

    #[track_caller]
    fn expect_nothing(&self) {
        self.send(STATUS_QUERY);
        self.expect(STATUS_RESPONSE);
    }

    #[track_caller]
    fn expect_silence(&self) {
        assert_eq!(self.packet_within(Duration::from_millis(100)), None);
    }
}

/// Queues messages for BA, from AA over TCP.
fn queue(hub: &Hub<'_>, count: usize) -> Peer {
    let sender = hub.plain(AA);
    sender.send_numbered("BA", 0..count);
    hub.expect_count("queued", count);
    sender
}

fn messages_of_any_size_cross_in_both_directions(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.batap("")]);
    let (tcp, udp) = (hub.plain(AA), UdpPeer::opened(&hub, BA, OPEN_BATAP));
    let sizes = [100, 1224, 1225, 1464, 1465, 4096, 65_499, 101];
    for (number, size) in (1..).zip(sizes) {
        udp.hand_over(&padded("AA", number, size), number);
        tcp.expect_data(&padded("AA", number, size));
        tcp.send_data(&padded("BA", number, size));
        udp.acknowledge(udp.expect_copy(&padded("BA", number, size), ' '));
    }
    hub.expect_count("delivered", 2 * sizes.len());
    let counts = hub.report().udp;
    let took_the_rings = counts["datagrams_sent"] > counts["datagrams_sent_by_socket"];
    assert_eq!(took_the_rings, site.backend == Backend::Xdp, "{counts:?}");
}

#[test]
fn messages_cross_over_ipv6_and_with_two_workers() {
    let sites = || {
        [
            Some(Site::loopback()),
            Site::on_bed(Backend::Xdp, BedOptions { queues: 2, ..BedOptions::default() }),
        ]
    };
    let two_workers = || sites().into_iter().flatten().filter_map(Site::with_two_workers);
    for site in two_workers().chain(two_workers().filter_map(Site::with_ipv6)) {
        let hub = start(&site, &[AA.batap("hairpin = true\nsessions = 8")]);
        for _ in 0..8 {
            let udp = UdpPeer::opened(&hub, AA, OPEN_BATAP);
            for (number, size) in (1..).zip([100, 4096, 1400, 4096]) {
                udp.hand_over(&padded("ZZ", number, size), number);
            }
            udp.send(&[STOP, &data(&first_copy(&padded("AA", 5, 4096), 5))].concat());
            udp.expect(&data("IMA005"));
            udp.send(RESUME);
            udp.acknowledge(udp.expect_copy(&padded("AA", 5, 4096), ' '));
            udp.send(STOP);
            udp.expect_nothing();
        }
        hub.expect_count("delivered", 8);
        assert_eq!(hub.count("connections"), 8);
    }
}

#[test]
fn a_wildcard_listener_answers_from_the_address_that_was_asked() {
    let Some(site) = Site::on_bed(Backend::Kernel, BedOptions::default()).map(Site::with_highest_address)
    else {
        return;
    };
    let _hub = site.start(&[AA.plain(""), "[[listen]]\naddress = '0.0.0.0:351'\ntransport = 'udp'".into()]);
    for host in [1, 200] {
        let udp = UdpPeer::bind(&site, AA.host);
        udp.socket.connect((site.host(host), 351)).unwrap();
        udp.open(OPEN_PLAIN);
    }
}

fn a_datagram_of_broken_packets_is_dropped_whole(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.plain("udp_probe = false")]);
    let (tcp, udp) = (hub.plain(AA), UdpPeer::new(&hub, BA));
    udp.send(OPEN_PLAIN);
    udp.expect(ACCEPT);
    let [first, second, third] = [1, 2, 3].map(|number| data(&numbered("AA", number)));
    for broken in
        [&first[..20], &[&first[..], &second[..3]].concat(), b"", b"\x02\x00\x00\x04", b"\x01\x00\x00\x00"]
    {
        udp.send(broken);
    }
    udp.send(&[&second[..], &third].concat());
    tcp.expect(&second);
    tcp.expect(&third);
    tcp.send_data(&numbered("BA", 4));
    udp.expect(&data(&numbered("BA", 4)));
    hub.expect_count("delivered", 3);
    assert_eq!(hub.report().udp["datagrams_malformed"], 5);
}

fn an_unknown_source_hears_nothing(site: Site) {
    let hub = start(&site, &[AA.plain("")]);
    let stranger = UdpPeer::new(&hub, DL);
    for datagram in [OPEN_PLAIN, STATUS_QUERY, b"noise", &data(&padded("AA", 1, 4096))] {
        stranger.send(datagram);
    }
    UdpPeer::opened(&hub, AA, OPEN_PLAIN);
    stranger.expect_silence();
    assert_eq!(hub.count("connections"), 1);
}

fn an_unverified_source_gets_no_more_bytes_than_it_sent(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.batap("udp_probe = true")]);
    let real = UdpPeer::opened(&hub, BA, OPEN_BATAP);
    real.expect(STATUS_QUERY);
    real.send(STATUS_RESPONSE);
    real.send(STOP);
    real.expect_nothing();
    let _sender = queue(&hub, 20);
    let answered_blindly = [OPEN_WITH_HLDS, STATUS_RESPONSE].concat();
    for datagram in
        [OPEN_BATAP, OPEN_WITH_HLDS, &answered_blindly, OPEN_PLAIN, b"\x01\xFE\x00\x04", STATUS_QUERY]
    {
        let (silent, mut received) = (UdpPeer::new(&hub, BA), 0);
        for sent in 1..=if datagram == answered_blindly { 1 } else { 4 } {
            silent.send(datagram);
            while let Some(packet) = silent.packet_within(Duration::from_millis(20)) {
                received += packet.len();
            }
            // Ethernet pads a shorter datagram to 18 bytes.
            assert!(
                received <= sent * datagram.len().max(18),
                "{received} bytes for {sent} of {datagram:02X?}"
            );
        }
    }
    real.send(RESUME);
    for number in 0..20 {
        real.acknowledge(real.expect_copy(&numbered("BA", number), ' '));
    }
    hub.expect_count("delivered", 20);
    assert_eq!(hub.count("sessions_replaced"), 0);
}

fn forged_opens_get_at_most_one_message_a_second(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.batap("")]);
    let (_sender, silent) = (queue(&hub, 20), UdpPeer::new(&hub, BA));
    let (start, mut messages) = (Instant::now(), 0);
    for _ in 0..50 {
        silent.send(OPEN_BATAP);
        while let Some(packet) = silent.packet_within(Duration::from_millis(10)) {
            messages += u64::from(packet[1] == 0);
        }
    }
    assert!(messages <= 5 + start.elapsed().as_secs(), "{messages} messages in {:?}", start.elapsed());
    wait_until("an open is ignored", || {
        silent.send(OPEN_BATAP);
        hub.count("opens_ignored") > 0
    });
    assert_eq!(hub.count("delivered"), 0);
}

fn a_sender_without_batap_need_not_answer_the_query(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.plain("")]);
    let (tcp, udp) = (hub.plain(AA), UdpPeer::new(&hub, BA));
    udp.send(OPEN_PLAIN);
    udp.expect(ACCEPT);
    udp.send(&data(&numbered("AA", 1)));
    tcp.expect_data(&numbered("AA", 1));
}

fn a_guessed_acknowledgement_confirms_no_message(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.batap("")]);
    let (_sender, udp) = (queue(&hub, 2), UdpPeer::new(&hub, BA));
    udp.send(OPEN_WITH_HLDS);
    udp.expect(ACCEPT);
    let serial = udp.expect_copy(&numbered("BA", 0), ' ');
    udp.expect_nothing();
    udp.send(&data(&format!("IMA{:03}{serial:03}", serial % 999 + 1)));
    udp.expect(b"\x01\xFE\x00\x0A\x04\x22\x22\x22\x11\x11");
    assert_eq!(hub.count("delivered"), 0);
    udp.send(ACCEPT);
    udp.acknowledge(udp.expect_copy(&numbered("BA", 0), 'P'));
    udp.acknowledge(udp.expect_copy(&numbered("BA", 1), ' '));
    hub.expect_count("delivered", 2);
}

fn a_late_open_lets_no_old_acknowledgement_through(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.batap("")]);
    let (_sender, udp) = (queue(&hub, 1), UdpPeer::opened(&hub, BA, OPEN_BATAP));
    let old = udp.expect_copy(&numbered("BA", 0), ' ');
    udp.open(OPEN_BATAP);
    let new = udp.expect_copy(&numbered("BA", 0), 'P');
    udp.acknowledge(old);
    udp.expect_nothing();
    assert_eq!(hub.count("delivered"), 0);
    udp.acknowledge(new);
    hub.expect_count("delivered", 1);
}

fn a_duplicated_datagram_is_delivered_marked(site: Site) {
    let hub = start(&site, &[AA.batap(""), BA.batap("")]);
    let (tcp, udp) = (hub.batap(AA), UdpPeer::opened(&hub, BA, OPEN_BATAP));
    (0..2).for_each(|_| udp.send(&data(&first_copy(&numbered("AA", 1), 1))));
    tcp.expect_data(&first_copy(&numbered("AA", 1), 1));
    tcp.expect_data(&marked_copy(&numbered("AA", 1), 2));
    tcp.send_data("IMA001002");
    hub.expect_count("delivered", 2);
}

fn a_reload_lets_a_source_in_and_leaves_a_traced_session_open(site: Site) {
    let hub = start(&site, &[BA.batap("")]);
    let (old, new) = (UdpPeer::new(&hub, BA), UdpPeer::new(&hub, AA));
    old.open(OPEN_BATAP);
    let trace = Tracing::start(&site, &[]);
    hub.reload(&with_listener(&site, &[BA.batap(""), AA.batap("")]));
    new.open(OPEN_BATAP);
    new.hand_over(&numbered("BA", 1), 1);
    old.acknowledge(old.expect_copy(&numbered("BA", 1), ' '));
    hub.expect_count("delivered", 1);
    trace.wait_for(b"IMA");
    let Some(text) = trace.read() else { return };
    assert!(text.contains("[udp sum ok]") && text.contains("NUMBER 1"), "{text}");
}

/// The receiver's packets, including those of the handshake, are lost, duplicated and delayed. The serials wrap once.
fn nothing_is_lost_on_a_bad_network(site: Site) {
    const MESSAGES: usize = 1100;
    let hub = start(&site, &[AA.plain(""), BA.batap("ack_timeout = '30ms'\nwindow = 50")]);
    let (_sender, udp) = (queue(&hub, MESSAGES), UdpPeer::new(&hub, BA));
    let (mut random, mut late) = (fastrand::Rng::with_seed(5), Vec::new());
    let mut losses = random.fork();
    let mut send = |datagram: &[u8]| match random.u8(..20) {
        0 => {}
        1 => {
            udp.send(datagram);
            udp.send(&std::mem::replace(&mut late, datagram.to_vec()));
        }
        _ => udp.send(datagram),
    };
    let (mut unmarked, deadline) = (BTreeMap::<Vec<u8>, usize>::new(), Instant::now() + 2 * TIMEOUT);
    loop {
        assert!(Instant::now() < deadline, "only {} arrived", unmarked.len());
        match udp.packet_within(Duration::from_millis(200)).as_deref() {
            None if hub.count("delivered") == MESSAGES as u64 => break,
            None => send(OPEN_BATAP),
            Some(_) if losses.u8(..20) == 0 => {}
            Some(STATUS_QUERY) => send(STATUS_RESPONSE),
            Some(OPEN_BATAP) => send(ACCEPT),
            Some([1, 0, _, _, message @ .., flag, a, b, c]) => {
                *unmarked.entry(message.to_vec()).or_default() += usize::from(*flag == b' ');
                send(&[1, 0, 0, 10, b'I', b'M', b'A', *a, *b, *c]);
            }
            Some(_) => {}
        }
    }
    assert_eq!(unmarked.len(), MESSAGES);
    assert!(unmarked.values().all(|&copies| copies <= 1));
    assert!(hub.count("repeated") > 0);
}

fn a_message_too_long_for_a_datagram_is_intercepted(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.plain("")]);
    let (tcp, udp) = (hub.plain(AA), UdpPeer::opened(&hub, BA, OPEN_PLAIN));
    tcp.send_data(&padded("BA", 1, 65_504));
    tcp.send_data(&padded("BA", 2, 65_503));
    udp.expect(&data(&padded("BA", 2, 65_503)));
    hub.expect_count("intercepted_later", 1);
}

fn the_switch_dials_and_repeats_its_open(site: Site) {
    let udp = UdpPeer::bind(&site, BA.host);
    let dial = format!("batap = true\nvia = 'udp'\ndial = ['{}']", udp.socket.local_addr().unwrap());
    let hub = start(&site, &[AA.plain(""), BA.link(&dial)]);
    udp.socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    udp.socket.connect(udp.socket.peek_from(&mut [0]).unwrap().1).unwrap();
    udp.expect(OPEN_BATAP);
    udp.send(&data(&first_copy(&numbered("AA", 0), 1)));
    udp.expect(OPEN_BATAP);
    udp.send(ACCEPT);
    let tcp = hub.plain(AA);
    for (number, size) in [(2, 100), (3, 4096)] {
        tcp.send_data(&padded("BA", number, size));
        udp.acknowledge(udp.expect_copy(&padded("BA", number, size), ' '));
        udp.hand_over(&padded("AA", number, size), number);
        tcp.expect_data(&padded("AA", number, size));
    }
    udp.send(NO_SESSION);
    udp.expect(OPEN_BATAP);
}

/// The close packet is how a peer learns that the switch has restarted.
fn a_peer_without_a_session_is_told_so(site: Site) {
    let hub = start(&site, &[AA.batap("")]);
    let udp = UdpPeer::new(&hub, AA);
    udp.send(&data(&first_copy(&numbered("AA", 1), 1)));
    udp.expect(NO_SESSION);
    udp.send(STATUS_QUERY);
    udp.expect(NO_SESSION);
    assert_eq!(hub.count("accepted"), 0);
    udp.send(OPEN_BATAP);
    udp.expect(ACCEPT);
}

fn a_restart_repeats_what_was_in_flight(site: Site) {
    let links = [AA.plain(""), BA.batap("")];
    let hub = start(&site, &links);
    let (_sender, udp) = (queue(&hub, 1), UdpPeer::opened(&hub, BA, OPEN_BATAP));
    udp.expect_copy(&numbered("BA", 0), ' ');
    hub.kill();
    let hub = start(&site, &links);
    udp.socket.connect(hub.switch().ready.listeners[0].address).unwrap();
    udp.open(OPEN_BATAP);
    udp.acknowledge(udp.expect_copy(&numbered("BA", 0), 'P'));
    hub.expect_count("delivered", 1);
}

fn a_full_queue_leaves_messages_unacknowledged(site: Site) {
    let hub = start(&site, &[AA.plain("queue_limit = 1"), BA.batap("window = 1")]);
    let udp = UdpPeer::opened(&hub, BA, OPEN_BATAP);
    udp.hand_over(&numbered("AA", 1), 1);
    [2, 3].into_iter().for_each(|number| udp.send(&data(&first_copy(&numbered("AA", number), number))));
    udp.expect_nothing();
    let tcp = hub.plain(AA);
    ["IMA002", "IMA003"].into_iter().for_each(|answer| udp.expect(&data(answer)));
    tcp.expect_numbered("AA", 1..=3);
}

fn an_idle_session_ends_when_its_peer_has_gone(site: Site) {
    let hub = start(&site, &[AA.plain("status_query_after = '200ms'")]);
    let udp = UdpPeer::opened(&hub, AA, OPEN_PLAIN);
    [STATUS_QUERY, STATUS_QUERY, STATUS_QUERY, CLOSE].into_iter().for_each(|packet| udp.expect(packet));
    wait_until("the pair is forgotten", || hub.report().udp["pairs"] == 0);
}

fn a_backlog_without_batap_is_paced(site: Site) {
    let hub = start(&site, &[AA.plain(""), BA.plain("")]);
    let (sender, udp) = (queue(&hub, 510), UdpPeer::new(&hub, BA));
    // The large buffer keeps datagrams from being dropped if a busy machine delays this reader.
    socket2::SockRef::from(&udp.socket).set_recv_buffer_size(4 << 20).unwrap();
    let begun = Instant::now();
    udp.open(OPEN_PLAIN);
    (0..510).for_each(|number| udp.expect(&data(&numbered("BA", number))));
    assert!(begun.elapsed() >= Duration::from_millis(490));
    sender.send_data(&numbered("BA", 510));
    udp.expect(&data(&numbered("BA", 510)));
}

fn peers_without_a_session_are_capped(site: Site) {
    let hub = start(&site, &["max_unopened = 8".into(), AA.plain(""), BA.plain("")]);
    let open = UdpPeer::opened(&hub, AA, OPEN_PLAIN);
    hub.expect_count("sessions_opened", 1);
    let strangers: Vec<_> = (0..50).map(|_| UdpPeer::new(&hub, BA)).collect();
    strangers.iter().for_each(|stranger| stranger.send(OPEN_PLAIN));
    hub.expect_count("connections", 51);
    wait_until("the oldest are forgotten", || hub.report().udp["pairs"] == 9);
    open.expect_nothing();
    UdpPeer::opened(&hub, BA, OPEN_PLAIN);
}

fn a_link_that_demands_tls_is_refused(site: Site) {
    crate::tls::pki::issue(site.folder(), "ca", None, 90);
    let tls = "tls = { authority = 'ca.pem', name = 'aa.example' }\nudp_probe = false";
    let hub = start(&site, &[AA.plain(tls)]);
    let udp = UdpPeer::new(&hub, AA);
    udp.send(OPEN_PLAIN);
    udp.expect(&refusal(0x44));
}

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/messages/canonical.tty");

fn client(arguments: &[&str]) -> Command {
    let mut command = Command::new(MATIP);
    command
        .args(arguments)
        .args(["--transport=udp", "--batap"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

#[track_caller]
fn expect_sample(receiver: Output) {
    assert!(receiver.status.success(), "{}", String::from_utf8_lossy(&receiver.stderr));
    assert_eq!(receiver.stdout, [&std::fs::read(SAMPLE).unwrap()[..], b"\n"].concat());
}

#[test]
fn send_and_recv_pass_a_message_through_the_switch() {
    let site = Site::loopback();
    let links = "[[link]]\nname = 'from'\nbatap = true\nallow = ['127.0.0.1']\npeer_hld = 1\n\
        [[link]]\nname = 'to'\nbatap = true\nallow = ['127.0.0.1']\n[[route]]\nmatch = '*'\nlink = 'to'";
    let hub = start(&site, &[links.into()]);
    let address = hub.switch().ready.listeners[0].address.to_string();
    assert!(client(&["send", SAMPLE, "--hld", "1", "--to", &address]).output().unwrap().status.success());
    expect_sample(
        client(&["recv", "--count", "1", "--timeout", "20s", "--from", &address]).output().unwrap(),
    );
    hub.expect_count("delivered", 1);
}

#[test]
fn send_repeats_its_open_and_recv_listens() {
    let mut receiver =
        client(&["recv", "--count", "1", "--timeout", "20s", "--listen", "127.0.0.1:0"]).spawn().unwrap();
    let mut log = BufReader::new(receiver.stderr.take().unwrap()).lines();
    let address = log.next().unwrap().unwrap().rsplit(' ').next().unwrap().to_owned();
    assert!(client(&["send", SAMPLE, "--to", &address]).output().unwrap().status.success());
    expect_sample(receiver.wait_with_output().unwrap());

    let silent = UdpPeer::bind(&Site::loopback(), AA.host);
    let address = silent.socket.local_addr().unwrap().to_string();
    let sender = client(&["send", SAMPLE, "--timeout", "3s", "--to", &address]).spawn().unwrap();
    [OPEN_BATAP, STOP].repeat(2).into_iter().for_each(|packet| silent.expect(packet));
    assert_eq!(sender.wait_with_output().unwrap().status.code(), Some(1));
}
