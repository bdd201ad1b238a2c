//! BATAP peers that move numbered 200-byte messages in bulk, and check each one that arrives.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use matip_wire::batap::{Payload, Serial};
use matip_wire::matip::Packet;
use matip_wire::{batap, matip};

pub const WINDOW: u64 = 900;
/// The number of messages in one write.
pub const BURST: u64 = 100;
const MESSAGE_BYTES: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(60);

/// A link's HLD is its index here plus one.
const LINKS: [&str; 4] = ["AA", "BA", "CX", "DL"];

/// The message for one link, whose number can be changed in place.
pub struct Template {
    bytes: Vec<u8>,
    /// A hook that changes other parts of the message with this number.
    pub vary: fn(u64, &mut [u8]),
}

impl Template {
    fn new(to: &str) -> Template {
        let mut bytes = format!("\r\n\x01QK LHRKK{to}\r\n.JFKKKAA 251200\r\n\x02").into_bytes();
        bytes.resize(MESSAGE_BYTES - 3, b'X');
        bytes.extend(b"\r\n\x03");
        Template { bytes, vary: |_, _| {} }
    }

    fn numbered(&mut self, mut number: u64) -> &[u8] {
        (self.vary)(number, &mut self.bytes);
        for digit in self.bytes[100..112].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        &self.bytes
    }
}

/// The benchmark's one argument, a number of `what`. Options such as cargo's `--bench` are skipped.
pub fn argument<T: std::str::FromStr>(what: &str, default: T) -> Result<T> {
    let argument = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let value = argument.map_or(Some(default), |text| text.parse().ok());
    value.with_context(|| format!("give a number of {what}"))
}

/// The configuration of a switch with the [`LINKS`] and a route for each.
pub fn configuration() -> String {
    let mut config = "[[listen]]\naddress = '127.0.0.1:0'\nbackend = 'kernel'\n".to_owned();
    for (name, hld) in LINKS.iter().zip(1..) {
        config += &format!(
            "[[link]]\nname = '{name}'\nbatap = true\nallow = ['127.0.0.1']\npeer_hld = {hld}\nwindow = {WINDOW}\n\
             [[route]]\nmatch = '?????{name}'\nlink = '{name}'\n"
        );
    }
    config
}

/// Opens a MATIP session for this link.
pub fn connect(address: SocketAddr, link: &str) -> Result<TcpStream> {
    let hld = LINKS.iter().position(|name| *name == link).expect("a configured link") as u8 + 1;
    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&[0x01, 0xFE, 0, 10, 0x04, 0x22, 0, hld, 0, 0])?;
    let mut confirm = [0; 5];
    stream.read_exact(&mut confirm)?;
    ensure!(confirm == [0x01, 0xFD, 0, 5, 0], "the switch refused {link}: {confirm:02X?}");
    Ok(stream)
}

struct Session {
    stream: TcpStream,
    input: Vec<u8>,
    filled: usize,
}

impl Session {
    fn open(address: SocketAddr, link: &str) -> Result<Session> {
        let stream = connect(address, link)?;
        Ok(Session { stream, input: vec![0; 256 << 10], filled: 0 })
    }

    /// Reads once, and handles each whole packet.
    fn read(&mut self, mut handle: impl FnMut(Payload<'_>) -> Result<()>) -> Result<()> {
        let count = self.stream.read(&mut self.input[self.filled..])?;
        ensure!(count > 0, "the switch hung up");
        let (mut start, end) = (0, self.filled + count);
        while let Some((packet, length)) = matip::decode(&self.input[start..end])? {
            let Packet::Data(payload) = packet else { bail!("the switch sent {packet:?}") };
            handle(batap::decode(payload)?)?;
            start += length;
        }
        self.input.copy_within(start..end, 0);
        self.filled = end - start;
        Ok(())
    }
}

pub struct Sender {
    session: Session,
    pub template: Template,
    serial: Serial,
    output: Vec<u8>,
    pub sent: u64,
    acknowledged: u64,
}

impl Sender {
    pub fn open(address: SocketAddr, link: &str, to: &str) -> Result<Sender> {
        let (session, template) = (Session::open(address, link)?, Template::new(to));
        Ok(Sender { session, template, serial: Serial::FIRST, output: Vec::new(), sent: 0, acknowledged: 0 })
    }

    /// Sends the next [`BURST`] as soon as the window has room for it.
    pub fn burst(&mut self) -> Result<()> {
        self.await_window(WINDOW - BURST)?;
        self.output.clear();
        for number in self.sent..self.sent + BURST {
            self.output.extend([0x01, 0x00, 0, (4 + MESSAGE_BYTES + batap::TRAILER_LEN) as u8]);
            self.output.extend(self.template.numbered(number));
            self.output.extend(batap::trailer(self.serial, false));
            self.serial = self.serial.next();
        }
        self.sent += BURST;
        Ok(self.session.stream.write_all(&self.output)?)
    }

    /// Waits until at most so many messages are unacknowledged.
    pub fn await_window(&mut self, most: u64) -> Result<()> {
        while self.sent - self.acknowledged > most {
            self.session.read(|payload| {
                let Payload::Ack(serials) = payload else {
                    bail!("a message came to a link that only sends")
                };
                self.acknowledged += serials.count() as u64;
                Ok(())
            })?;
        }
        Ok(())
    }
}

pub struct Receiver {
    session: Session,
    pub template: Template,
    pub received: u64,
}

impl Receiver {
    pub fn open(address: SocketAddr, link: &str) -> Result<Receiver> {
        Ok(Receiver { session: Session::open(address, link)?, template: Template::new(link), received: 0 })
    }

    /// Takes messages until it has `count` in all. Each must be the next, byte for byte, and unmarked.
    pub fn receive_until(&mut self, count: u64) -> Result<()> {
        let (mut serials, mut answer) = (Vec::new(), Vec::new());
        while self.received < count {
            self.session.read(|payload| {
                let Payload::Message { message, serial, possible_duplicate } = payload else {
                    bail!("an acknowledgement came to a link that only receives");
                };
                let expected = self.template.numbered(self.received);
                ensure!(message == expected, "message {} is wrong", self.received);
                ensure!(!possible_duplicate, "message {} is marked", self.received);
                self.received += 1;
                serials.push(serial);
                Ok(())
            })?;
            batap::write_ack(&serials, &mut answer);
            self.session.stream.write_all(&answer)?;
            serials.clear();
            answer.clear();
        }
        Ok(())
    }
}
