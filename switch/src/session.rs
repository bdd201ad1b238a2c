//! What `send` and `recv` share: the session's options, and connecting.

mod tls;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use matip_client::tls::TlsError;
use matip_client::{Client, Error, Settings, Socket};
use matip_config::{Period, Transport};
use matip_wire::matip::{self, Hld, Refusal};

/// The first byte of a TLS alert, with which a TLS server answers a MATIP open.
const TLS_ALERT: u8 = 0x15;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// This end's HLD, in hexadecimal; a switch at the other end knows it as the link's peer_hld
    #[arg(long, value_name = "HLD")]
    hld: Option<Hld>,
    /// The other end's HLD, in hexadecimal; if that end is a switch, give the link's local_hld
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
    #[command(flatten)]
    pub tls: tls::Args,
}

impl Args {
    pub fn is_udp(&self) -> bool {
        self.transport == Transport::Udp
    }

    pub fn settings(&self) -> anyhow::Result<Settings> {
        ensure!(!(self.is_udp() && self.tls.is_used()), "TLS needs TCP; leave out --transport udp");
        let ((coding, charset), &Args { batap, hld, peer_hld, .. }) = (self.coding.load()?, self);
        Ok(Settings { batap, coding, charset, hld, peer_hld, ..Settings::default() })
    }

    /// Connects to `peer` and opens a session.
    pub fn open(&self, peer: &str, settings: Settings) -> anyhow::Result<Client> {
        let (tls, addresses) = (self.tls.for_connecting(split_port(peer).0)?, resolve(peer)?);
        let cannot_connect = || format!("cannot connect to {peer}");
        let socket = if self.is_udp() {
            Ok(connect_any(&addresses, Socket::connect_udp).with_context(cannot_connect)?)
        } else {
            let stream = connect_any(&addresses, |to| TcpStream::connect_timeout(&to, settings.timeout));
            match (stream.with_context(cannot_connect)?, tls) {
                (stream, Some(server)) => Socket::connect_tls(stream, &server, settings.timeout),
                (stream, None) => Ok(stream.into()),
            }
        };
        socket.and_then(|socket| Client::open(socket, settings)).map_err(|error| {
            let advice = self.advice(&error, &settings).map(|advice| format!("; {advice}"));
            anyhow!("cannot open a session with {peer}: {error}{}", advice.unwrap_or_default())
        })
    }

    /// The flag to change, or the likely cause, when a session cannot be opened.
    fn advice(&self, error: &Error, settings: &Settings) -> Option<&'static str> {
        Some(match error {
            Error::Refused(Refusal::Protection) if self.batap => "leave out --batap",
            Error::Refused(Refusal::Protection) => "add --batap",
            Error::Refused(Refusal::Mismatch) => "check --coding",
            Error::Refused(Refusal::UnknownSender) if self.tls.is_used() => {
                "check --hld and --tls-certificate"
            }
            Error::Refused(Refusal::UnknownSender) => "check --hld",
            Error::Refused(Refusal::WrongRecipient) => "check --peer-hld",
            Error::Tls(TlsError::UnknownAuthority) => "check --tls-authority",
            Error::Tls(TlsError::WrongName) => "check --tls-name",
            Error::Tls(TlsError::Alert(_)) => "check --tls-certificate",
            Error::HungUpInHandshake => "it may not speak TLS on this port, or not allow this source address",
            Error::Matip(matip::Error::Version(TLS_ALERT)) => "the peer speaks TLS; add --tls-authority",
            Error::Timeout(_) if self.is_udp() => {
                "it may not listen on UDP, or not allow this source address"
            }
            Error::NotOpened if settings.sends_only => {
                "it may not allow this source address, not lead its cluster, or need --no-stop"
            }
            Error::NotOpened => "it may not allow this source address, or not lead its cluster",
            _ => return None,
        })
    }
}

/// Reads a time in the form that the configuration uses.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let Period(period) = text.parse()?;
    if period.is_zero() { Err("it must be more than zero".into()) } else { Ok(period) }
}

/// Splits `HOST` or `HOST:PORT`. An IPv6 address needs brackets only before a port.
fn split_port(peer: &str) -> (&str, Option<&str>) {
    let is_bare_address = peer.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let parts = peer.rsplit_once(':').filter(|_| !is_bare_address);
    (parts.map_or(peer, |(host, _)| host).trim_matches(['[', ']']), parts.map(|(_, port)| port))
}

pub fn resolve(peer: &str) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = match split_port(peer) {
        (host, None) => (host, matip::PORT).to_socket_addrs(),
        _ => peer.to_socket_addrs(),
    };
    Ok(addresses.with_context(|| format!("cannot resolve {peer:?}"))?.collect())
}

/// Tries each address in turn, and returns the first success or else the last error.
fn connect_any<T>(addresses: &[SocketAddr], connect: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    addresses.iter().fold(none, |earlier, &address| earlier.or_else(|_| connect(address)))
}
