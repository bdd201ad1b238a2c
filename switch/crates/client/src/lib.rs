//! A MATIP Type B client for programs: one blocking session over TCP, TLS or UDP, with or without BATAP.
//!
//! Make a [`Socket`], and [open](Client::open) or [accept](Client::accept) a session on it. The client starts no thread:
//! it answers status queries and repeats unacknowledged messages during your calls, so keep calling it.
//!
//! ```no_run
//! use std::net::TcpStream;
//! use std::time::{Duration, Instant};
//!
//! use matip_client::tls::{TlsPeer, files};
//! use matip_client::{Client, Settings, Socket};
//!
//! let settings = Settings { batap: true, hld: Some("0x1111".parse()?), ..Settings::default() };
//! let stream = TcpStream::connect("hub.example:3510")?;
//! // Without TLS, pass the stream itself to `Client::open`.
//! let hub = TlsPeer::new("hub.example".try_into()?, files::authorities("ca.pem".as_ref())?, None);
//! let mut client = Client::open(Socket::connect_tls(stream, &hub, settings.timeout)?, settings)?;
//!
//! client.send(b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\nMVT")?;
//! client.flush()?; // The peer has now taken responsibility for the message.
//!
//! while let Some(received) = client.receive(Some(Instant::now() + Duration::from_secs(5)))? {
//!     println!("{}", received.message.escape_ascii());
//!     client.acknowledge(&received)?; // Only once the message is safe with you.
//! }
//! // With BATAP, the peer keeps every message that was not acknowledged.
//! client.close(|_unread| Ok::<_, std::io::Error>(()))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod session;
mod settings;
mod socket;
mod window;

use matip_wire::batap;
use matip_wire::matip::{self, Refusal};
pub use {matip_tls as tls, matip_wire as wire};

pub use self::session::{Client, Received};
pub use self::settings::Settings;
pub use self::socket::{Socket, is_readable};

/// Why a session could not be opened, or has ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains it")]
pub enum Error {
    #[error("the peer refused the session: {0}")]
    Refused(Refusal),
    #[error("the peer's open was refused: {0}")]
    OpenMismatch(Refusal),
    #[error("the peer hung up during the TLS handshake")]
    HungUpInHandshake,
    #[error("the peer hung up before a session was open")]
    NotOpened,
    #[error("the peer closed the session (cause {0:#04X})")]
    Closed(u8),
    #[error("the peer hung up")]
    HungUp,
    #[error("timed out waiting for {0}")]
    Timeout(&'static str),
    #[error("a message of {0} bytes does not fit a packet")]
    TooLong(usize),
    #[error("the peer {0}")]
    Misbehaved(&'static str),
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    #[error(transparent)]
    Matip(#[from] matip::Error),
    #[error(transparent)]
    Batap(#[from] batap::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    fn is_hang_up(&self) -> bool {
        matches!(self, Error::HungUp)
            || matches!(self, Error::Io(e) if e.kind() == std::io::ErrorKind::ConnectionReset)
    }
}
