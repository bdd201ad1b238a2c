//! The client's socket, over TCP or UDP.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use bytes::BytesMut;
use matip_wire::datagram;

pub enum Socket {
    Tcp(TcpStream),
    /// Connected to its peer.
    Udp(UdpSocket),
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Socket {
        Socket::Tcp(stream)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Socket::Tcp(stream) => stream.as_fd(),
            Socket::Udp(socket) => socket.as_fd(),
        }
    }
}

impl Socket {
    pub fn udp_to(peer: SocketAddr) -> io::Result<Socket> {
        let socket = match peer {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(peer).map(|()| Socket::Udp(socket))
    }

    pub(super) fn is_udp(&self) -> bool {
        matches!(self, Socket::Udp(_))
    }

    pub(super) fn prepare(&self, write_timeout: Duration) -> io::Result<()> {
        let Socket::Tcp(stream) = self else { return Ok(()) };
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(write_timeout))
    }

    pub(super) fn has_higher_address(&self) -> io::Result<bool> {
        Ok(match self {
            Socket::Tcp(stream) => stream.peer_addr()?.ip() < stream.local_addr()?.ip(),
            Socket::Udp(socket) => socket.peer_addr()?.ip() < socket.local_addr()?.ip(),
        })
    }

    pub(super) fn write_all(&self, packets: &[u8]) -> io::Result<()> {
        match self {
            Socket::Tcp(stream) => (&*stream).write_all(packets),
            Socket::Udp(_) if packets.is_empty() => Ok(()),
            Socket::Udp(socket) => socket.send(packets).map(drop),
        }
    }

    /// Adds what has arrived to `input`, unless it is a datagram of broken packets. False at the stream's end.
    pub(super) fn read(&self, input: &mut BytesMut) -> io::Result<bool> {
        let mut buffer = vec![0; 1 << 16];
        let length = match self {
            Socket::Tcp(stream) => (&*stream).read(&mut buffer)?,
            Socket::Udp(socket) => Some(socket.recv(&mut buffer)?)
                .filter(|&length| datagram::is_whole(&buffer[..length]))
                .unwrap_or(0),
        };
        input.extend_from_slice(&buffer[..length]);
        Ok(length > 0 || self.is_udp())
    }

    pub(super) fn finish_writing(&self) -> io::Result<()> {
        if let Socket::Tcp(stream) = self { stream.shutdown(Shutdown::Write) } else { Ok(()) }
    }

    /// The bytes written that the peer's TCP has not acknowledged. UDP has no such thing to wait for.
    #[expect(unsafe_code, reason = "no library wraps this request")]
    pub(super) fn unacknowledged_bytes(&self) -> io::Result<libc::c_int> {
        use rustix::ioctl::{Getter, Opcode, ioctl};
        let Socket::Tcp(stream) = self else { return Ok(0) };
        // SAFETY: on a socket, TIOCOUTQ (which is SIOCOUTQ) writes one int and does nothing else.
        Ok(unsafe { ioctl(stream, Getter::<{ libc::TIOCOUTQ as Opcode }, libc::c_int>::new()) }?)
    }
}
