//! A UDP socket that reports which of the host's addresses a datagram arrived at, and can reply from that address.

#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo};
use matip_common::limits;
use socket2::{Domain, MsgHdr, SockAddr, Type};

use crate::sockopt;

/// Where the data of a control message starts.
const CONTROL_DATA: usize = size_of::<cmsghdr>();
/// The offsets in an `in_pktinfo` message of the address to send from, and of the address that a datagram arrived at.
const SOURCE_V4: usize = CONTROL_DATA + std::mem::offset_of!(in_pktinfo, ipi_spec_dst);
const DESTINATION_V4: usize = CONTROL_DATA + std::mem::offset_of!(in_pktinfo, ipi_addr);

/// Room for the one control message that is asked for.
#[repr(C, align(8))]
struct ControlBuffer([u8; 40]);

pub struct DatagramSocket {
    pub(super) socket: socket2::Socket,
    pub address: SocketAddr,
}

impl DatagramSocket {
    /// Opens one socket for each worker, and the kernel spreads the peers over them. If the address `floats`, this host
    /// need not have it yet.
    pub fn listen(address: SocketAddr, floats: bool, workers: usize) -> io::Result<Vec<DatagramSocket>> {
        // The first bind is without SO_REUSEPORT, so that a second switch fails and does not silently share the port.
        let address = DatagramSocket::bind(address, floats, false)?.address;
        (0..workers).map(|_| DatagramSocket::bind(address, floats, workers > 1)).collect()
    }

    /// Opens a connected socket, which receives only from `peer` and reports its ICMP errors.
    pub fn dial(local: SocketAddr, peer: SocketAddr) -> io::Result<DatagramSocket> {
        let DatagramSocket { socket, .. } = DatagramSocket::bind(local, false, false)?;
        socket.connect(&peer.into())?;
        DatagramSocket::bound(socket)
    }

    fn bind(address: SocketAddr, floats: bool, shared: bool) -> io::Result<DatagramSocket> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        match address {
            SocketAddr::V4(_) => sockopt::set(&socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?,
            SocketAddr::V6(_) => sockopt::set(&socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?,
        }
        // Without privileges, `net.core.rmem_max` limits the buffer.
        sockopt::set(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, limits::UDP_SOCKET_BYTES as c_int)
            .or_else(|_| socket.set_recv_buffer_size(limits::UDP_SOCKET_BYTES))?;
        sockopt::bind(&socket, address, floats, shared)?;
        DatagramSocket::bound(socket)
    }

    fn bound(socket: socket2::Socket) -> io::Result<DatagramSocket> {
        let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(DatagramSocket { socket, address })
    }

    /// Returns the length of the next datagram, the address that it came to, and its source.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr, SocketAddr)> {
        let mut control = ControlBuffer([0; _]);
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: zeros are a valid `msghdr`. Each pointer in it goes with the length of its buffer, which
        // outlives the call, and the address's length is set to what the kernel wrote.
        let (length, source) = unsafe {
            SockAddr::try_init(|name, name_length| {
                let mut header: libc::msghdr = std::mem::zeroed();
                (header.msg_name, header.msg_namelen) = (name.cast(), *name_length);
                (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
                (header.msg_control, header.msg_controllen) =
                    ((&raw mut control).cast(), size_of::<ControlBuffer>() as _);
                let length = libc::recvmsg(self.socket.as_raw_fd(), &raw mut header, 0);
                *name_length = header.msg_namelen;
                usize::try_from(length).map_err(|_| io::Error::last_os_error())
            })
        }?;
        let local = match self.address {
            SocketAddr::V4(_) => control.0[DESTINATION_V4..].first_chunk::<4>().copied().map(IpAddr::from),
            SocketAddr::V6(_) => control.0[CONTROL_DATA..].first_chunk::<16>().copied().map(IpAddr::from),
        };
        let (local, source) = local.zip(source.as_socket()).ok_or(io::ErrorKind::InvalidData)?;
        Ok((length, SocketAddr::new(local, self.address.port()), source))
    }

    pub fn send(&self, datagram: &[u8], from: IpAddr, to: SocketAddr) -> io::Result<()> {
        let mut control = ControlBuffer([0; _]);
        let (level, kind, length) = match from {
            IpAddr::V4(from) => {
                control.0[SOURCE_V4..][..4].copy_from_slice(&from.octets());
                (libc::IPPROTO_IP, libc::IP_PKTINFO, CONTROL_DATA + size_of::<in_pktinfo>())
            }
            IpAddr::V6(from) => {
                control.0[CONTROL_DATA..][..16].copy_from_slice(&from.octets());
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, CONTROL_DATA + size_of::<in6_pktinfo>())
            }
        };
        // SAFETY: the buffer is aligned for a `cmsghdr` and longer than one, and zeros are a valid one.
        let header = unsafe { &mut *(&raw mut control).cast::<cmsghdr>() };
        (header.cmsg_level, header.cmsg_type, header.cmsg_len) = (level, kind, length as _);
        let (to, parts) = (to.into(), [IoSlice::new(datagram)]);
        let message = MsgHdr::new().with_addr(&to).with_buffers(&parts).with_control(&control.0[..length]);
        self.socket.sendmsg(&message, 0).map(drop)
    }
}
