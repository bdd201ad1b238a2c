//! Messages over UDP. The sessions have no BATAP, which would hold them to 999 messages a second.

use std::net::UdpSocket;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use matip_wire::matip::{self, Coding, Packet};
use socket2::SockRef;

use crate::hub::Hub;
use crate::peers::{self, LISTENER, MESSAGE_BYTES, Template, WINDOW};
use crate::relay::{PERIOD, Plain, WARM_UP};
use crate::table::Table;

/// What the kernel charges a socket for a datagram is below twice its length, and this much more.
const DATAGRAM_OVERHEAD: usize = 1280;

pub fn udp(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    let links = ["AA", "BA"].map(|name| peers::link(name, "batap = false\nudp_probe = false")).concat();
    let time = |length, per_datagram| {
        let hub = Hub::start(matip, &format!("{LISTENER}transport = 'udp'\n{links}"))?;
        let (receiver, sender) = (open(&hub, "BA")?, open(&hub, "AA")?);
        let mut relay =
            Relay { sender, receiver, message: Template::new(&["BA"], length), sent: 0, received: 0 };
        relay.run_for(WARM_UP, per_datagram)?;
        hub.time(|| relay.run_for(PERIOD, per_datagram))
    };
    table.add("200 bytes, 6 to a datagram", "message", time(MESSAGE_BYTES, 6)?, plain.short());
    plain.compare(table, ", 1 to a datagram", |length| time(length, 1))
}

fn open(hub: &Hub, link: &str) -> Result<UdpSocket> {
    let (socket, mut answer) = (UdpSocket::bind("127.0.0.1:0")?, [0; 64]);
    SockRef::from(&socket).set_recv_buffer_size(matip_common::limits::UDP_SOCKET_BYTES)?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.connect(hub.address())?;
    socket.send(&peers::open_packet(link, Coding::Ascii, false))?;
    let length = socket.recv(&mut answer)?;
    ensure!(matches!(matip::decode(&answer[..length])?, Some((Packet::Accept, _))), "{link} is refused");
    Ok(socket)
}

struct Relay {
    sender: UdpSocket,
    receiver: UdpSocket,
    message: Template,
    sent: u64,
    received: u64,
}

impl Relay {
    /// Keeps as many messages under way as a window has, or as few as no buffer can overflow with.
    fn run_for(&mut self, period: Duration, per_datagram: u64) -> Result<u64> {
        let length = self.message.bytes.len();
        let of_socket = SockRef::from(&self.receiver).recv_buffer_size()? / (2 * length + DATAGRAM_OVERHEAD);
        let of_switch = matip_common::limits::UDP_UNREAD_BYTES / (matip::HEADER_LEN + length);
        let window = WINDOW.min(of_socket.min(of_switch) as u64);
        let (begin, first) = (Instant::now(), self.sent);
        let (mut packets, mut datagram) = (Vec::new(), vec![0; 1 << 16]);
        while begin.elapsed() < period {
            while self.sent - self.received + per_datagram <= window {
                packets.clear();
                for number in self.sent..self.sent + per_datagram {
                    Packet::Data(self.message.numbered(number)).encode(&mut packets);
                }
                self.sender.send(&packets)?;
                self.sent += per_datagram;
            }
            self.receive(&mut datagram)?;
        }
        while self.received < self.sent {
            self.receive(&mut datagram)?;
        }
        Ok(self.sent - first)
    }

    /// Takes one datagram. Each message in it must be the next, byte for byte.
    fn receive(&mut self, datagram: &mut [u8]) -> Result<()> {
        let length =
            self.receiver.recv(datagram).with_context(|| format!("message {} is lost", self.received))?;
        let mut rest = &datagram[..length];
        while let Some((packet, length)) = matip::decode(rest)? {
            let is_next = packet == Packet::Data(self.message.numbered(self.received));
            ensure!(is_next, "message {} is wrong", self.received);
            (rest, self.received) = (&rest[length..], self.received + 1);
        }
        Ok(())
    }
}
