//! The partners: ordinary sockets outside the guest, which send bytes written by hand and check each that arrives.
//!
//! The partners form a ring, each sending to the next. Every second one is on IPv6, and the switch dials the last two.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use matip_lab::bed::Namespace;
use socket2::{Domain, Socket, Type};

use crate::bytes::*;
use crate::peer::{Peer, PeerPort};
use crate::{TIMEOUT, wait_until};

pub const HUB: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1))];

const RING: usize = 8;
const FIRST_DIALLED: usize = RING - 2;
/// Two partners are outside the ring: one stays away until there is a backlog for it, and one uses UDP.
const LATECOMER: usize = RING;
const ON_UDP: usize = RING + 2;

/// The lengths of a round's messages: below and above 1 KiB, an MTU, a page and a jumbo MTU.
const LENGTHS: [usize; 6] = [100, 1100, 1400, 5000, 12_000, 60_000];

pub fn address(partner: usize) -> IpAddr {
    match HUB[partner % 2] {
        IpAddr::V4(hub) => Ipv4Addr::from_bits(hub.to_bits() + 15 + partner as u32).into(),
        IpAddr::V6(hub) => Ipv6Addr::from_bits(hub.to_bits() + 15 + partner as u128).into(),
    }
}

fn airline(partner: usize) -> String {
    format!("A{}", char::from(b'A' + partner as u8))
}

/// Gives the tap device the addresses of all partners.
pub fn set_up(outside: &Namespace, mtu: u32) {
    let mut script = format!("ip link set tap0 mtu {mtu} up\n");
    for address in (0..=ON_UDP).map(address) {
        writeln!(
            script,
            "ip address add {address}{} dev tap0",
            if address.is_ipv4() { "/24" } else { "/64 nodad" }
        )
        .unwrap();
    }
    assert!(outside.command("sh").args(["-ec", &script]).status().unwrap().success());
}

/// The listeners on `interface`, the links and the routes.
pub fn configuration(interface: &str) -> String {
    let mut text = String::new();
    for (name, hub, transport) in [("0", HUB[0], "tcp"), ("1", HUB[1], "tcp"), ("udp", HUB[0], "udp")] {
        let address = SocketAddr::new(hub, 351);
        let keys = format!("address = '{address}'\ninterface = '{interface}'\ntransport = '{transport}'");
        writeln!(text, "[[listen]]\nname = '{name}'\n{keys}").unwrap();
    }
    for partner in (0..RING).chain([LATECOMER, ON_UDP]) {
        let (name, address) = (airline(partner), address(partner));
        let reach = match (FIRST_DIALLED..RING).contains(&partner) {
            true => format!("dial = ['{}']\nvia = '{}'", SocketAddr::new(address, 351), partner % 2),
            false => format!("allow = ['{address}']"),
        };
        writeln!(text, "[[link]]\nname = '{name}'\nbatap = true\n{reach}").unwrap();
        writeln!(text, "[[route]]\nmatch = '?????{name}'\nlink = '{name}'").unwrap();
    }
    text
}

pub fn bound(outside: &Namespace, partner: usize, kind: Type, port: u16) -> Socket {
    let address = SocketAddr::new(address(partner), port);
    let socket = outside.run(|| Socket::new(Domain::for_address(address), kind, None)).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).unwrap();
    socket
}

fn open(outside: &Namespace, partner: usize) -> Peer {
    let (hub, mut connected) = (SocketAddr::new(HUB[partner % 2], 351), None);
    wait_until(&format!("partner {partner} connects"), || {
        let socket = bound(outside, partner, Type::STREAM, 0);
        connected = socket.connect_timeout(&hub.into(), Duration::from_secs(2)).is_ok().then_some(socket);
        connected.is_some()
    });
    let peer = Peer::new(connected.unwrap());
    peer.open(OPEN_BATAP);
    peer
}

fn nth(partner: usize, number: usize) -> String {
    padded(&airline(partner), number, LENGTHS[number % LENGTHS.len()])
}

struct Session {
    peer: Peer,
    partner: usize,
    serial: usize,
}

impl Session {
    /// Sends `outgoing`, and waits for its acknowledgements and for exactly the messages `incoming`. Messages numbered
    /// below `forgivable` may arrive again, marked as possible duplicates.
    fn exchange(&mut self, outgoing: &[String], incoming: std::ops::Range<usize>, may_repeat: usize) {
        let mut unacknowledged = Vec::new();
        for message in outgoing {
            self.serial = self.serial % 999 + 1;
            self.peer.send_data(&first_copy(message, self.serial));
            unacknowledged.push(self.serial);
        }
        let mut next = incoming.start;
        while !unacknowledged.is_empty() || next < incoming.end {
            let payload = self.peer.payload();
            if let Some(serials) = acknowledged(&payload) {
                assert_eq!(serials, Vec::from_iter(unacknowledged.drain(..serials.len())));
                continue;
            }
            let (message, trailer) = payload.split_at(payload.len() - 4);
            let is = |number| message == nth(self.partner, number);
            let is_marked = trailer.starts_with('P');
            assert!(
                if is_marked { (0..may_repeat).any(is) } else { is(next) },
                "partner {} expected message {next}, and got {} bytes with {trailer:?}: {:?}",
                self.partner,
                message.len(),
                &message[..60]
            );
            next += usize::from(is(next));
            self.peer.acknowledge(trailer[1..].parse().unwrap());
        }
    }
}

pub struct Partners<'a> {
    outside: &'a Namespace,
    ports: Vec<PeerPort>,
    sessions: Vec<Session>,
    /// How many messages each partner has sent, in all and before the switch last started.
    sent: usize,
    sent_before_start: usize,
}

impl<'a> Partners<'a> {
    /// The partners that the switch dials start listening here.
    pub fn new(outside: &'a Namespace) -> Self {
        let ports: Vec<_> = (FIRST_DIALLED..RING)
            .map(|partner| PeerPort(bound(outside, partner, Type::STREAM, 351)))
            .collect();
        ports.iter().for_each(PeerPort::listen);
        Partners { outside, ports, sessions: Vec::new(), sent: 0, sent_before_start: 0 }
    }

    /// Opens the ring's sessions with a switch that has just started.
    pub fn connect(&mut self) {
        let dialled = self.ports.iter().map(PeerPort::accept).inspect(|peer| peer.confirm(OPEN_BATAP));
        let mut peers: Vec<_> = dialled.collect();
        peers.splice(..0, (0..FIRST_DIALLED).map(|partner| open(self.outside, partner)));
        self.sessions =
            (0..).zip(peers).map(|(partner, peer)| Session { peer, partner, serial: 0 }).collect();
        self.sent_before_start = self.sent;
    }

    pub fn hang_up(&mut self) {
        self.sessions.drain(..).for_each(|session| session.peer.crash());
    }

    /// Has each partner send a message of every length, and receive those of its neighbour.
    pub fn round(&mut self) {
        let (numbers, may_repeat) = (self.sent..self.sent + LENGTHS.len(), self.sent_before_start);
        self.sent = numbers.end;
        thread::scope(|scope| {
            for session in &mut self.sessions {
                let to = (session.partner + 1) % RING;
                let (outgoing, incoming) =
                    (Vec::from_iter(numbers.clone().map(|it| nth(to, it))), numbers.clone());
                scope.spawn(move || session.exchange(&outgoing, incoming, may_repeat));
            }
        });
    }

    /// Runs rounds during `fault`, and one more after it. No session may break, and no message may be repeated.
    pub fn relay_through(&mut self, fault: impl FnOnce()) {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    self.round();
                }
                self.round();
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(fault));
            is_over.store(true, Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    /// Has the switch accept messages for a partner that is not connected.
    pub fn leave_backlog(&mut self) {
        let backlog: Vec<_> = (0..LENGTHS.len()).map(|number| nth(LATECOMER, number)).collect();
        self.sessions[0].exchange(&backlog, 0..0, 0);
    }

    pub fn collect_backlog(&self) {
        let mut session = Session { peer: open(self.outside, LATECOMER), partner: LATECOMER, serial: 0 };
        session.exchange(&[], 0..LENGTHS.len(), LENGTHS.len());
    }

    /// A message that fills a frame of this MTU goes in by UDP, and one comes out.
    pub fn exchange_datagrams(&mut self, mtu: u32) {
        let socket = UdpSocket::from(bound(self.outside, ON_UDP, Type::DGRAM, 0));
        socket.connect((HUB[0], 351)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let answer = || {
            let mut buffer = vec![0; 1 << 16];
            let length = socket.recv(&mut buffer).expect("a datagram");
            buffer[..length].to_vec()
        };
        socket.send(OPEN_BATAP).unwrap();
        assert_eq!(answer(), ACCEPT);
        let length = mtu as usize - 36;
        let message = padded(&airline(0), 0, length);
        socket.send(&data(&first_copy(&message, 1))).unwrap();
        assert_eq!(answer(), data("IMA001"));
        let payload = self.sessions[0].peer.payload();
        let serial = payload.strip_prefix(&format!("{message} ")).expect("the same message");
        self.sessions[0].peer.acknowledge(serial.parse().unwrap());

        let message = padded(&airline(ON_UDP), 1, length);
        self.sessions[0].exchange(std::slice::from_ref(&message), 0..0, 0);
        let delivery = answer();
        let (text, serial) = delivery[4..].split_at(length + 1);
        assert!(text == format!("{message} ").as_bytes(), "the message differs");
        socket.send(&data(&format!("IMA{}", String::from_utf8_lossy(serial)))).unwrap();
        socket.send(CLOSE).unwrap();
    }
}
