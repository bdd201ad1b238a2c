//! The traffic of the micro-benchmarks: session `i` sends 200-byte canonical messages to session `i ^ 1`.

use std::fmt::Write;
use std::path::Path;

use matip_config::Config;
use matip_wire::matip::{Coding, Hld, Hlds, Open, Packet};

pub const MESSAGE_BYTES: usize = 200;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub sessions: usize,
    pub window: usize,
}

pub const WORKLOADS: [Workload; 3] = [
    Workload { name: "chatty", sessions: 256, window: 1 },
    Workload { name: "windowed", sessions: 256, window: 10 },
    Workload { name: "bulk", sessions: 16, window: 256 },
];

fn address(session: usize) -> String {
    format!("AAA{:02X}ZZ", session)
}

impl Workload {
    /// A link and a route for each session.
    pub fn config(&self, batap: bool) -> Config {
        let mut text = "durability = 'memory'\n[[listen]]\naddress = '192.0.2.1'\n".to_owned();
        for session in 0..self.sessions {
            let (window, address) = (self.window, address(session));
            let keys =
                format!("batap = {batap}\nallow = ['192.0.2.0/24']\npeer_hld = {session}\nwindow = {window}");
            writeln!(
                text,
                "[[link]]\nname = 's{session}'\n{keys}\n[[route]]\nmatch = '{address}'\nlink = 's{session}'"
            )
            .unwrap();
        }
        Config::parse(&text, Path::new("rig.toml")).unwrap()
    }
}

pub fn open(session: usize, batap: bool) -> Vec<u8> {
    let hlds = Some(Hlds { sender: Hld(session as u16), recipient: Hld(0) });
    let mut packet = Vec::new();
    Packet::Open(Open { coding: Coding::Ascii, batap, gateway: false, hlds }).encode(&mut packet);
    packet
}

/// The data packet that `session` sends, with `trailer` after the message.
pub fn data(session: usize, trailer: &[u8]) -> Vec<u8> {
    let envelope =
        format!("\r\n\x01QU {}\r\n.{} 140915\r\n\x02MVT\r\n", address(session ^ 1), address(session));
    let text = "ZZ412/14.LNXYZ.OSL AD0902/0914 EA1108 LHR\r\n".bytes().cycle();
    let mut message: Vec<u8> = envelope.bytes().chain(text).take(MESSAGE_BYTES - 3).collect();
    message.extend_from_slice(b"\r\n\x03");
    message.extend_from_slice(trailer);
    let mut packet = Vec::new();
    Packet::Data(&message).encode(&mut packet);
    packet
}
