//! A switch that listens with TLS, and streams to it.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use matip_tls::{TlsPeer, files};
use rustls::{Connection, StreamOwned};

use crate::hub::{self, Hub};
use crate::peers::{self, Stream};

/// The flags with which `send` and `recv` trust the switch.
pub const FLAGS: &str = "--tls-authority hub.pem";

/// Starts a switch with a second listener, which speaks TLS under a self-signed certificate.
pub fn start<'a>(matip: &'a Path, config: &str) -> Result<Hub<'a>> {
    let folder = hub::scratch()?;
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90 -subj /CN=hub -keyout hub.key \
                   -out hub.pem -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.2";
    let openssl = Command::new("openssl").args(request.split(' ')).current_dir(folder.path()).output();
    let openssl = openssl.context("cannot run openssl")?;
    ensure!(openssl.status.success(), "{}", String::from_utf8_lossy(&openssl.stderr));
    let listener =
        "[[listen]]\naddress = '127.0.0.2:0'\ntls = { certificate = 'hub.pem', key = 'hub.key' }\n";
    Hub::start_in(folder, matip, &format!("{config}{listener}"))
}

pub fn address(hub: &Hub) -> std::net::SocketAddr {
    hub.switch.ready.listeners[1].address
}

pub fn connect(hub: &Hub) -> Result<impl Stream + use<>> {
    let server = TlsPeer::new(address(hub).ip().into(), files::authorities(&hub.path("hub.pem"))?, None);
    let Connection::Client(mut tls) = server.connect()? else { bail!("the connection is not a client's") };
    tls.set_buffer_limit(None);
    let stream = BufReader::with_capacity(256 << 10, peers::connect(address(hub))?);
    Ok(StreamOwned::new(tls, ReadAhead(stream)))
}

/// rustls reads 4 KiB at a time, which would make the peers slower than the switch.
struct ReadAhead(BufReader<TcpStream>);

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for ReadAhead {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
