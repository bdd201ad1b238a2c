//! A switch that listens with TLS, and streams to it.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use anyhow::{Result, bail};
use matip_lab::bench::certificate::{self, CERTIFICATE, NAME};
use matip_tls::TlsPeer;
use rustls::{Connection, StreamOwned};

use crate::hub::{self, Hub};
use crate::peers::{self, Stream};

/// Starts a switch with a second listener, which speaks TLS. Also returns the identity that a client is to expect.
pub fn start<'a>(matip: &'a Path, config: &str) -> Result<(Hub<'a>, TlsPeer)> {
    let folder = hub::scratch()?;
    let (identity, key) = (certificate::issue(folder.path())?, certificate::listener_key());
    let config = format!("{config}[[listen]]\naddress = '127.0.0.2:0'\n{key}");
    Ok((Hub::start_in(folder, matip, &config)?, identity))
}

fn address(hub: &Hub) -> SocketAddr {
    hub.switch.ready.listeners[1].address
}

/// The address for `send` or `recv`, and the flags with which they trust the switch.
pub fn arguments(hub: &Hub) -> String {
    format!("{} --tls-authority {CERTIFICATE} --tls-name {NAME}", address(hub))
}

pub fn connect(hub: &Hub, identity: &TlsPeer) -> Result<impl Stream + use<>> {
    let Connection::Client(mut tls) = identity.connect()? else { bail!("the connection is not a client's") };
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
