//! The xdp backend's TCP against Linux's, over a path with every fault at once, and with each TCP option turned off.
//!
//! The load generator shares the switch's TCP, so only a different TCP can show a mistake that both ends would make.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use etherparse::{LinkSlice, SlicedPacket, TransportSlice};
use matip_lab::bed::{Faults, Side};
use matip_net::packet;
use matip_net::xdp::device::Device;
use rustix::net::{RecvFlags, recv};

use crate::harness::*;
use crate::network::faulty;

const SACK: &str = "tcp_sack";
const TIMESTAMPS: &str = "tcp_timestamps";
const SCALING: &str = "tcp_window_scaling";

/// How many messages go each way, which comes to about 1.2 MB.
const MESSAGES: usize = 480;
/// The BATAP window of both links. It takes all the messages, so that only TCP's window holds them up.
const WINDOW: usize = 999;
/// The peers' `tcp_rmem`. The messages fill the largest buffer several times, and its window needs scaling.
const RECEIVE_BUFFERS: &str = "4096 131072 131072";
/// How long the readers leave their windows shut, which is time for the switch to probe them.
const PAUSE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Ipv4,
    Ipv6,
}

#[test]
fn with_every_option() {
    exchange_with_linux(&[], Family::Ipv4, false, 1);
}

#[test]
fn with_every_option_and_batap_over_ipv6() {
    exchange_with_linux(&[], Family::Ipv6, true, 2);
}

#[test]
fn without_sack() {
    exchange_with_linux(&[SACK], Family::Ipv4, false, 3);
}

#[test]
fn without_timestamps_over_ipv6() {
    exchange_with_linux(&[TIMESTAMPS], Family::Ipv6, false, 4);
}

#[test]
fn without_window_scaling() {
    exchange_with_linux(&[SCALING], Family::Ipv4, false, 5);
}

#[test]
fn without_any_option() {
    exchange_with_linux(&[SACK, TIMESTAMPS, SCALING], Family::Ipv4, false, 6);
}

#[test]
fn without_any_option_but_with_batap() {
    exchange_with_linux(&[SACK, TIMESTAMPS, SCALING], Family::Ipv4, true, 7);
}

/// Exchanges messages both ways between AA, whom the switch accepts, and BA, whom it dials. Halfway through, both stop
/// reading until their windows have shut.
fn exchange_with_linux(options_off: &[&str], family: Family, batap: bool, seed: u64) {
    let delay = Duration::from_millis(3);
    let faults = Faults { loss: 0.02, duplicate: 0.02, reorder: 0.03, delay, seed, ..Faults::default() };
    let site = Site::on_bed(Backend::Xdp, faulty(faults));
    let Some(site) = (if family == Family::Ipv6 { site.and_then(Site::with_ipv6) } else { site }) else {
        return;
    };
    let bed = site.test_bed();
    for option in [SACK, TIMESTAMPS, SCALING] {
        bed.peers
            .tune(&format!("ipv4/{option}"), if options_off.contains(&option) { "0" } else { "1" })
            .unwrap();
    }
    bed.peers.tune("ipv4/tcp_rmem", RECEIVE_BUFFERS).unwrap();

    // A message that waits behind a shut window must not be repeated for lack of its acknowledgement.
    let keys = if batap {
        format!("batap = true\nwindow = {WINDOW}\nack_timeout = '10m'")
    } else {
        "batap = false".into()
    };
    let port = site.listening_port(BA.host);
    let hub = site.start(&[AA.link(&format!("allow = ['HOST16']\n{keys}")), dialled(&[&port], &keys)]);
    let (aa, ba) = (hub.connect(AA.host), port.accept());
    let open = if batap { OPEN_BATAP } else { OPEN_PLAIN };
    aa.open(open);
    ba.confirm(open);

    let mut readers = [Reader::new(&aa, "AA", batap), Reader::new(&ba, "BA", batap)];
    exchange_range(&mut readers, 0..MESSAGES / 2, || {});
    exchange_range(&mut readers, MESSAGES / 2..MESSAGES, || {
        wait_for_shut_windows(&bed.peers);
        thread::sleep(PAUSE);
    });
    readers.into_iter().for_each(Reader::finish);

    hub.expect_count("delivered", 2 * MESSAGES);
    assert_eq!([hub.count("marked"), hub.count("sessions_ended")], [0, 0]);
    let counts = bed.forwarder_counts();
    assert!(counts.dropped > 0 && counts.duplicated > 0 && counts.reordered > 0, "{counts:?}");
}

/// Each peer sends the other the messages with these numbers, and starts to read once `pause` has returned.
fn exchange_range(readers: &mut [Reader<'_>; 2], numbers: Range<usize>, pause: impl FnOnce()) {
    thread::scope(|scope| {
        for (&Reader { peer, batap, .. }, to) in readers.iter().zip([readers[1].airline, readers[0].airline])
        {
            let numbers = numbers.clone();
            scope.spawn(move || numbers.for_each(|number| peer.send_data(&payload(to, number, batap))));
        }
        pause();
        for reader in readers {
            scope.spawn(|| reader.read_messages(numbers.end));
        }
    });
}

/// Most messages are smaller than a segment, some take a few, and one in forty takes dozens.
fn payload(to: &str, number: usize, batap: bool) -> String {
    let longest = match number % 40 {
        39 => 60_000,
        place if place % 4 == 0 => 8000,
        _ => 1500,
    };
    let message = padded(to, number, fastrand::Rng::with_seed(number as u64).usize(longest / 20..longest));
    if batap { first_copy(&message, number + 1) } else { message }
}

/// Checks what one peer receives.
struct Reader<'a> {
    peer: &'a Peer,
    airline: &'static str,
    batap: bool,
    messages: usize,
    /// The serials of the peer's own messages that the switch has acknowledged.
    acknowledged: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn new(peer: &'a Peer, airline: &'static str, batap: bool) -> Self {
        Self { peer, airline, batap, messages: 0, acknowledged: Vec::new() }
    }

    /// Reads until `count` messages have arrived in all.
    fn read_messages(&mut self, count: usize) {
        while self.messages < count {
            self.read_packet();
        }
    }

    fn read_packet(&mut self) {
        let got = self.peer.payload();
        if let Some(serials) = acknowledged(&got) {
            return self.acknowledged.extend(serials);
        }
        let Self { airline, messages, batap, .. } = *self;
        assert!(
            got == payload(airline, messages, batap),
            "message {messages} for {airline} is wrong: {got:?}"
        );
        self.messages += 1;
    }

    /// Settles the acknowledgements in both directions, and checks that nothing else comes.
    fn finish(mut self) {
        if self.batap {
            (1..=MESSAGES).for_each(|serial| self.peer.acknowledge(serial));
            while self.acknowledged.len() < MESSAGES {
                self.read_packet();
            }
            assert_eq!(self.acknowledged, Vec::from_iter(1..=MESSAGES));
        }
        self.peer.expect_nothing();
    }
}

/// Watches the peers' interface until each of the two peers has advertised a window of zero. If the first such segment
/// has gone already, the answer to the switch's next probe is another.
fn wait_for_shut_windows(peers: &Side) {
    let Device { index, mac, .. } = peers.device().unwrap();
    let capture = peers.run(|| packet::open(index, libc::ETH_P_ALL as u16)).unwrap();
    let (mut shut, mut frame) = (BTreeSet::new(), [0; 2048]);
    wait_until("both peers have shut their windows", || {
        while let Ok((length, _)) = recv(&capture, &mut frame, RecvFlags::DONTWAIT) {
            if let Ok(SlicedPacket {
                transport: Some(TransportSlice::Tcp(tcp)),
                link: Some(LinkSlice::Ethernet2(link)),
                ..
            }) = SlicedPacket::from_ethernet(&frame[..length])
                && link.source() == mac
                && tcp.window_size() == 0
            {
                shut.insert((tcp.source_port(), tcp.destination_port()));
            }
        }
        shut.len() == 2
    });
}
