//! What `send` and `recv` share: the session's options, connecting, and showing a message.

use std::io::{self, IsTerminal, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, anyhow};
use matip_client::{Client, Error, Settings, Socket};
use matip_common::text;
use matip_config::{Period, Transport};
use matip_wire::matip;
use matip_wire::matip::{Hld, Refusal};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// This end's HLD, in hexadecimal; on a switch, the link's peer_hld
    #[arg(long, value_name = "HLD")]
    hld: Option<Hld>,
    /// The other end's HLD, in hexadecimal; on a switch, the link's local_hld
    #[arg(long, value_name = "HLD")]
    peer_hld: Option<Hld>,
    /// Use BATAP, so that every message is acknowledged
    #[arg(long)]
    batap: bool,
    /// What carries the session
    #[arg(long, value_name = "KIND", default_value = "tcp", ignore_case = true)]
    transport: Transport,
    #[command(flatten)]
    coding: super::coding::Args,
}

impl Args {
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let (coding, charset) = self.coding.load()?;
        Ok(Settings {
            batap: self.batap,
            udp: self.transport == Transport::Udp,
            coding,
            charset,
            hld: self.hld,
            peer_hld: self.peer_hld,
            ..Settings::default()
        })
    }
}

/// Reads a time as the configuration does.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let Period(period) = text.parse()?;
    if period.is_zero() { Err("it must be more than zero".into()) } else { Ok(period) }
}

/// Looks up `HOST` or `HOST:PORT`.
pub fn resolve(peer: &str) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = match peer.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => return Ok(vec![(ip, matip::PORT).into()]),
        Err(_) if peer.contains(':') => peer.to_socket_addrs(),
        Err(_) => (peer, matip::PORT).to_socket_addrs(),
    };
    Ok(addresses.with_context(|| format!("cannot resolve {peer:?}"))?.collect())
}

/// Connects and opens a session.
pub fn open(peer: &str, settings: Settings) -> anyhow::Result<Client> {
    let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in resolve(peer)? {
        stream = stream.or_else(|_| match settings.udp {
            true => Socket::udp_to(address),
            false => TcpStream::connect_timeout(&address, settings.timeout).map(Socket::from),
        });
    }
    let stream = stream.with_context(|| format!("cannot connect to {peer}"))?;
    Client::open(stream, settings).map_err(|error| {
        let advice = match error {
            Error::Refused(Refusal::Protection) if settings.batap => "; leave out --batap",
            Error::Refused(Refusal::Protection) => "; add --batap",
            Error::Refused(Refusal::Mismatch) => "; check --coding",
            Error::Refused(Refusal::UnknownSender) => "; check --hld",
            Error::Refused(Refusal::WrongRecipient) => "; check --peer-hld",
            Error::Timeout(_) if settings.udp => {
                "; it may not listen on UDP, or not allow this source address"
            }
            Error::NotOpened if settings.sends_only => {
                "; it may not allow this source address, not lead its cluster, or need --no-stop"
            }
            Error::NotOpened => "; it may not allow this source address, or not lead its cluster",
            _ => "",
        };
        anyhow!("cannot open a session with {peer}: {error}{advice}")
    })
}

/// Writes a message and a line end to standard output: its exact bytes, unless that is a terminal.
pub fn show(message: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if stdout.is_terminal() {
        let mut unframed = message.to_vec();
        unframed.retain(|byte| !matches!(byte, 0x01..=0x03 | 0x1F));
        text::printable_lines(unframed.trim_ascii()).try_for_each(|line| writeln!(stdout, "{line}"))?;
    } else {
        stdout.write_all(message)?;
    }
    writeln!(stdout)?;
    stdout.flush()
}
