//! A UDP socket that tells which of the host's addresses a datagram came to, and answers from that one.

#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::mem::size_of;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo};
use matip_common::limits;
use socket2::{Domain, MsgHdr, SockAddr, Type};

/// Where the data of a control message starts.
const CONTROL_DATA: usize = size_of::<cmsghdr>();
/// Where an `in_pktinfo` has the address to send from, and the one that a datagram came to.
const SOURCE_V4: usize = CONTROL_DATA + std::mem::offset_of!(in_pktinfo, ipi_spec_dst);
const DESTINATION_V4: usize = CONTROL_DATA + std::mem::offset_of!(in_pktinfo, ipi_addr);

/// Room for the one control message that is asked for.
#[repr(C, align(8))]
struct Control([u8; 40]);

pub struct DatagramSocket {
    socket: socket2::Socket,
    pub address: SocketAddr,
}

impl DatagramSocket {
    /// One socket for each worker, among which the kernel spreads the pairs. An address that `floats` need not be
    /// this host's at present.
    pub fn listen(address: SocketAddr, floats: bool, workers: usize) -> io::Result<Vec<DatagramSocket>> {
        // Binding alone first keeps a second switch from quietly joining the first one's port.
        let address = DatagramSocket::bind(address, floats, false)?.address;
        (0..workers).map(|_| DatagramSocket::bind(address, floats, workers > 1)).collect()
    }

    /// A socket that hears `peer` alone, and learns of its ICMP errors.
    pub fn dial(local: SocketAddr, peer: SocketAddr) -> io::Result<DatagramSocket> {
        let DatagramSocket { socket, .. } = DatagramSocket::bind(local, false, false)?;
        socket.connect(&peer.into())?;
        DatagramSocket::bound(socket)
    }

    fn bind(address: SocketAddr, floats: bool, shared: bool) -> io::Result<DatagramSocket> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        socket.set_reuse_port(shared)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
            set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
        } else {
            set_option(&socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?;
        }
        // Without privileges the buffer is held to `net.core.rmem_max`.
        set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, limits::UDP_SOCKET_BYTES as c_int)
            .or_else(|_| socket.set_recv_buffer_size(limits::UDP_SOCKET_BYTES))?;
        if floats {
            crate::bind_freely(&socket, address)?;
        }
        socket.bind(&address.into())?;
        DatagramSocket::bound(socket)
    }

    fn bound(socket: socket2::Socket) -> io::Result<DatagramSocket> {
        let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(DatagramSocket { socket, address })
    }

    /// Returns the length of the next datagram, the address that it came to, and its source.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr, SocketAddr)> {
        let mut control = Control([0; _]);
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: zeros are a valid `msghdr`. Each pointer in it goes with the length of its buffer, which
        // outlives the call, and the address's length is set to what the kernel wrote.
        let (length, source) = unsafe {
            SockAddr::try_init(|name, name_length| {
                let mut header: libc::msghdr = std::mem::zeroed();
                (header.msg_name, header.msg_namelen) = (name.cast(), *name_length);
                (header.msg_iov, header.msg_iovlen) = (&raw mut part, 1);
                (header.msg_control, header.msg_controllen) =
                    ((&raw mut control).cast(), size_of::<Control>() as _);
                let length = libc::recvmsg(self.as_raw_fd(), &raw mut header, 0);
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
        let mut control = Control([0; _]);
        // SAFETY: the buffer is aligned for a `cmsghdr` and longer than one, and zeros are a valid one.
        let header = unsafe { &mut *(&raw mut control).cast::<cmsghdr>() };
        let (level, kind, length) = match from {
            IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_PKTINFO, CONTROL_DATA + size_of::<in_pktinfo>()),
            IpAddr::V6(_) => {
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, CONTROL_DATA + size_of::<in6_pktinfo>())
            }
        };
        (header.cmsg_level, header.cmsg_type, header.cmsg_len) = (level, kind, length as _);
        match from {
            IpAddr::V4(from) => control.0[SOURCE_V4..][..4].copy_from_slice(&from.octets()),
            IpAddr::V6(from) => control.0[CONTROL_DATA..][..16].copy_from_slice(&from.octets()),
        }
        let (to, parts) = (to.into(), [IoSlice::new(datagram)]);
        let message = MsgHdr::new().with_addr(&to).with_buffers(&parts).with_control(&control.0[..length]);
        self.socket.sendmsg(&message, 0).map(drop)
    }
}

impl AsRawFd for DatagramSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

fn set_option(socket: &socket2::Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let length = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the descriptor is open, and the kernel reads one `int` through the pointer.
    let status =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
