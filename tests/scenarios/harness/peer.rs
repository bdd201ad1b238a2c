//! A partner's end of a connection: an ordinary socket that sends and expects exact bytes.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{SockRef, Socket};

use super::{
    ACCEPT, CLOSE, STATUS_QUERY, STATUS_RESPONSE, TIMEOUT, acknowledged, data, first_copy, numbered, padded,
};

pub struct Peer {
    pub stream: TcpStream,
}

impl Peer {
    pub fn new(socket: Socket) -> Self {
        let stream = TcpStream::from(socket);
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self { stream }
    }

    #[track_caller]
    pub fn send(&self, bytes: &[u8]) {
        (&self.stream).write_all(bytes).expect("the switch takes what is sent");
    }

    #[track_caller]
    pub fn send_data(&self, payload: &str) {
        self.send(&data(payload));
    }

    #[track_caller]
    pub fn acknowledge(&self, serial: usize) {
        self.send_data(&format!("IMA{serial:03}"));
    }

    /// Sends a [`numbered`] message for each of the numbers.
    #[track_caller]
    pub fn send_numbered(&self, airline: &str, numbers: impl Iterator<Item = usize>) {
        numbers.for_each(|number| self.send_data(&numbered(airline, number)));
    }

    #[track_caller]
    pub fn expect_numbered(&self, airline: &str, numbers: impl Iterator<Item = usize>) {
        numbers.for_each(|number| self.expect_data(&numbered(airline, number)));
    }

    /// Sends a payload, and expects `receiver` to get it unchanged.
    #[track_caller]
    pub fn relay(&self, receiver: &Peer, payload: &str) {
        self.send_data(payload);
        receiver.expect_data(payload);
    }

    /// Sends the first copy of a BATAP message, and expects its acknowledgement.
    #[track_caller]
    pub fn hand_over(&self, message: &str, serial: usize) {
        self.send_data(&first_copy(message, serial));
        self.expect_data(&format!("IMA{serial:03}"));
    }

    /// Expects the first copy of a BATAP message, and acknowledges it.
    #[track_caller]
    pub fn expect_and_acknowledge(&self, message: &str, serial: usize) {
        self.expect_data(&first_copy(message, serial));
        self.acknowledge(serial);
    }

    /// Sends an open and expects it to be accepted.
    #[track_caller]
    pub fn open(&self, open: &[u8]) {
        self.send(open);
        self.expect(ACCEPT);
    }

    /// Expects the switch's open and accepts it.
    #[track_caller]
    pub fn confirm(&self, open: &[u8]) {
        self.expect(open);
        self.send(ACCEPT);
    }

    /// The next packet, header and all.
    #[track_caller]
    pub fn packet(&self) -> Vec<u8> {
        read_packet(&self.stream).expect("a packet from the switch")
    }

    /// The payload of the next packet, which must be data.
    #[track_caller]
    pub fn payload(&self) -> String {
        payload_of(self.packet())
    }

    #[track_caller]
    pub fn expect(&self, expected: &[u8]) {
        let packet = self.packet();
        assert!(packet == expected, "\n     got {}\nexpected {}", show(&packet), show(expected));
    }

    #[track_caller]
    pub fn expect_data(&self, payload: &str) {
        self.expect(&data(payload));
    }

    /// Expects exactly these serials to be acknowledged, however they are grouped.
    #[track_caller]
    pub fn expect_acknowledgements(&self, serials: impl IntoIterator<Item = usize>) {
        let (expected, mut got) = (Vec::from_iter(serials), Vec::new());
        while got.len() < expected.len() {
            got.extend(acknowledged(&self.payload()).expect("an acknowledgement"));
        }
        assert_eq!(got, expected);
    }

    /// Checks that the switch has read everything sent so far, and has nothing to send. It sends a status query, whose
    /// response would come after any pending packet.
    #[track_caller]
    pub fn expect_nothing(&self) {
        self.send(STATUS_QUERY);
        self.expect(STATUS_RESPONSE);
    }

    /// Returns the payloads that the switch has sent so far, by reading up to the response to a status query.
    #[track_caller]
    pub fn payloads_so_far(&self) -> Vec<String> {
        self.send(STATUS_QUERY);
        let packets = std::iter::repeat_with(|| self.packet()).take_while(|packet| packet != STATUS_RESPONSE);
        packets.map(payload_of).collect()
    }

    #[track_caller]
    pub fn expect_hang_up(&self) {
        let mut rest = [0; 64];
        match (&self.stream).read(&mut rest) {
            Ok(length) => assert!(length == 0, "expected the end, got {}", show(&rest[..length])),
            Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset, "expected the end"),
        }
    }

    /// Expects a close packet, and then the end of the connection.
    #[track_caller]
    pub fn expect_close(&self) {
        self.expect(CLOSE);
        self.expect_hang_up();
    }

    /// Ends the connection with a reset, as a crash does.
    pub fn crash(self) {
        SockRef::from(&self.stream).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

/// Sends `count` messages each way at once, between AA's and BA's sessions without BATAP.
pub fn exchange(aa: &Peer, ba: &Peer, count: usize) {
    let nth = |to, number| padded(to, number, 100 + number * 37 % 3000);
    std::thread::scope(|scope| {
        for (sender, receiver, to) in [(aa, ba, "BA"), (ba, aa, "AA")] {
            scope.spawn(move || (0..count).for_each(|number| sender.send_data(&nth(to, number))));
            scope.spawn(move || (0..count).for_each(|number| receiver.expect_data(&nth(to, number))));
        }
    });
}

/// A port for the switch to dial. It refuses connections until it listens.
pub struct PeerPort(pub Socket);

impl PeerPort {
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub fn listen(&self) {
        self.0.set_read_timeout(Some(TIMEOUT)).unwrap();
        self.0.listen(128).unwrap();
    }

    #[track_caller]
    pub fn accept(&self) -> Peer {
        Peer::new(self.0.accept().expect("the switch dials").0)
    }
}

pub fn read_packet(mut input: impl Read) -> std::io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    input.read_exact(&mut packet)?;
    packet.resize(u16::from_be_bytes([packet[2], packet[3]]).into(), 0);
    input.read_exact(&mut packet[4..])?;
    Ok(packet)
}

#[track_caller]
fn payload_of(packet: Vec<u8>) -> String {
    assert!(packet.starts_with(b"\x01\x00"), "expected data, got {packet:02X?}");
    String::from_utf8(packet[4..].to_vec()).expect("text")
}

fn show(bytes: &[u8]) -> String {
    format!("{} bytes: {}", bytes.len(), bytes[..bytes.len().min(200)].escape_ascii())
}
