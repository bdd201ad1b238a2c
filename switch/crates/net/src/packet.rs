//! A packet socket for whole Ethernet frames on one interface. Only opening it needs a privilege, CAP_NET_RAW.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// Pass this as the EtherType of a socket that only sends.
pub const HEARS_NOTHING: u16 = 0;

pub fn open(device_index: u32, ether_type: u16) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    bind(&socket, device_index, ether_type).map(|()| socket)
}

/// Binds the socket to an interface, or moves it to another.
#[expect(unsafe_code)]
pub fn bind(socket: &OwnedFd, device_index: u32, ether_type: u16) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ether_type.to_be(),
        sll_ifindex: device_index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes from `address`, which is that long.
    let status = unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
