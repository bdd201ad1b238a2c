//! What carries a session: a TCP stream, with or without TLS, or a connected UDP socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use matip_common::time::Timestamp;
use matip_tls::{TlsError, TlsPeer, TlsServer};
use matip_wire::datagram;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustls::Connection;

use crate::Error;

/// A connection to one peer. A [`TcpStream`] or a connected [`UdpSocket`] converts into one.
pub struct Socket(SocketKind);

enum SocketKind {
    Tcp(TcpStream),
    Tls(TcpStream, Box<Connection>),
    Udp(UdpSocket),
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Socket {
        Socket(SocketKind::Tcp(stream))
    }
}

impl From<UdpSocket> for Socket {
    fn from(socket: UdpSocket) -> Socket {
        Socket(SocketKind::Udp(socket))
    }
}

impl Socket {
    /// Connects a UDP socket on any free port to `peer`.
    pub fn connect_udp(peer: SocketAddr) -> io::Result<Socket> {
        let socket = match peer {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(peer).map(|()| socket.into())
    }

    /// Makes the client's side of a TLS handshake. It fails unless the server's certificate is that of `server`.
    pub fn connect_tls(stream: TcpStream, server: &TlsPeer, timeout: Duration) -> Result<Socket, Error> {
        let tls = handshake(&stream, server.connect()?, timeout)?;
        Ok(Socket(SocketKind::Tls(stream, tls)))
    }

    /// Makes the server's side of a TLS handshake. With a `client`, it fails unless the peer shows that certificate.
    pub fn accept_tls(
        stream: TcpStream,
        server: &TlsServer,
        client: Option<&TlsPeer>,
        timeout: Duration,
    ) -> Result<Socket, Error> {
        let tls = handshake(&stream, server.accept()?, timeout)?;
        if let Some(client) = client {
            client.verify(tls.peer_certificates().unwrap_or_default(), Timestamp::now())?;
        }
        Ok(Socket(SocketKind::Tls(stream, tls)))
    }

    fn stream(&self) -> Option<&TcpStream> {
        if let SocketKind::Tcp(stream) | SocketKind::Tls(stream, _) = &self.0 { Some(stream) } else { None }
    }

    pub(crate) fn is_udp(&self) -> bool {
        self.stream().is_none()
    }

    pub(crate) fn prepare(&self, write_timeout: Duration) -> io::Result<()> {
        self.stream().map_or(Ok(()), |stream| prepare(stream, write_timeout))
    }

    pub(crate) fn has_higher_address(&self) -> io::Result<bool> {
        Ok(match &self.0 {
            SocketKind::Tcp(stream) | SocketKind::Tls(stream, _) => {
                stream.peer_addr()?.ip() < stream.local_addr()?.ip()
            }
            SocketKind::Udp(socket) => socket.peer_addr()?.ip() < socket.local_addr()?.ip(),
        })
    }

    pub(crate) fn write_all(&mut self, packets: &[u8]) -> Result<(), Error> {
        match &mut self.0 {
            _ if packets.is_empty() => Ok(()),
            SocketKind::Tcp(stream) => stream.write_all(packets).map_err(write_error),
            SocketKind::Tls(stream, tls) => {
                tls.writer().write_all(packets)?;
                write_records(stream, tls)
            }
            SocketKind::Udp(socket) => Ok(socket.send(packets).map(drop)?),
        }
    }

    /// Reads into `bytes`, which must hold the longest datagram. Returns how many it has read, or `None` at the deadline. A
    /// datagram that does not hold whole packets gives no bytes.
    pub(crate) fn read(
        &mut self,
        bytes: &mut [u8],
        deadline: Option<Instant>,
    ) -> Result<Option<usize>, Error> {
        let length = match &mut self.0 {
            SocketKind::Tcp(stream) if is_readable(&*stream, deadline)? => stream.read(bytes)?,
            SocketKind::Udp(socket) if is_readable(&*socket, deadline)? => {
                let length = socket.recv(bytes)?;
                return Ok(Some(if datagram::is_whole(&bytes[..length]) { length } else { 0 }));
            }
            SocketKind::Tls(stream, tls) => {
                // rustls wants no read while it holds plaintext, such as data that came with the end of the handshake.
                if tls.wants_read() && !read_records(stream, tls, deadline)? {
                    return Ok(None);
                }
                match tls.reader().read(bytes) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Some(0)),
                    // The only other error is an end without close_notify. MATIP's lengths show if that cut a packet short.
                    read => read.unwrap_or(0),
                }
            }
            _ => return Ok(None),
        };
        if length == 0 { Err(Error::HungUp) } else { Ok(Some(length)) }
    }

    pub(crate) fn finish_writing(&mut self) -> Result<(), Error> {
        if let SocketKind::Tls(stream, tls) = &mut self.0 {
            tls.send_close_notify();
            write_records(stream, tls)?;
        }
        Ok(self.stream().map_or(Ok(()), |stream| stream.shutdown(Shutdown::Write))?)
    }

    /// The bytes written that the peer's TCP has not acknowledged. Over UDP there are none.
    #[expect(unsafe_code, reason = "no library wraps this request")]
    pub(crate) fn unacknowledged_bytes(&self) -> io::Result<libc::c_int> {
        use rustix::ioctl::{Getter, Opcode, ioctl};
        let Some(stream) = self.stream() else { return Ok(0) };
        // SAFETY: on a socket, TIOCOUTQ (which is SIOCOUTQ) writes one int and does nothing else.
        Ok(unsafe { ioctl(stream, Getter::<{ libc::TIOCOUTQ as Opcode }, libc::c_int>::new()) }?)
    }
}

fn prepare(stream: &TcpStream, write_timeout: Duration) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(write_timeout))
}

fn write_error(error: io::Error) -> Error {
    let stalled = || io::Error::new(ErrorKind::TimedOut, "the peer has stopped reading");
    Error::Io(if error.kind() == ErrorKind::WouldBlock { stalled() } else { error })
}

/// rustls's own `complete_io` has no deadline for the whole handshake, so a slow peer could hold it for ever.
fn handshake(stream: &TcpStream, mut tls: Connection, timeout: Duration) -> Result<Box<Connection>, Error> {
    prepare(stream, timeout)?;
    // Each packet is written through at once, and the longest would not fit rustls's default limit.
    tls.set_buffer_limit(None);
    let (deadline, mut result) = (Instant::now() + timeout, write_records(stream, &mut tls));
    while result.is_ok() && tls.is_handshaking() {
        if Instant::now() >= deadline {
            return Err(Error::Timeout("the TLS handshake"));
        }
        result = read_records(stream, &mut tls, Some(deadline)).and_then(|_| write_records(stream, &mut tls));
    }
    result.map_err(|error| if error.is_hang_up() { Error::HungUpInHandshake } else { error })?;
    Ok(tls.into())
}

/// Reads from the stream once, and decrypts what is complete. Returns false if nothing came by the deadline.
fn read_records(
    mut stream: &TcpStream,
    tls: &mut Connection,
    deadline: Option<Instant>,
) -> Result<bool, Error> {
    if !is_readable(stream, deadline)? {
        return Ok(false);
    } else if tls.read_tls(&mut stream)? == 0 {
        return Err(Error::HungUp);
    }
    // After a failure, rustls has an alert ready that tells the peer why.
    tls.process_new_packets().inspect_err(|_| _ = tls.write_tls(&mut stream)).map_err(TlsError::from)?;
    Ok(true)
}

fn write_records(mut stream: &TcpStream, tls: &mut Connection) -> Result<(), Error> {
    while tls.wants_write() {
        // On a socket with a write timeout, even stopping and continuing the process interrupts a write.
        if let Err(error) = tls.write_tls(&mut stream)
            && error.kind() != ErrorKind::Interrupted
        {
            // A peer that has rejected our certificate hangs up, and the alert that it sent first is the real cause.
            let alert = read_records(stream, tls, Some(Instant::now())).err();
            return Err(alert.filter(|alert| matches!(alert, Error::Tls(_))).unwrap_or(write_error(error)));
        }
    }
    Ok(())
}

/// Waits until a socket has input, or a listener a connection. Returns false at the deadline, or after a signal.
pub fn is_readable(socket: impl AsFd, deadline: Option<Instant>) -> io::Result<bool> {
    let wait = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
    match rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], wait.as_ref()) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
