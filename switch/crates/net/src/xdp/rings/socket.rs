//! The system calls of an AF_XDP socket (linux/if_xdp.h).

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{SOL_SOCKET, SOL_XDP, c_int};
use rustix::io::Errno;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, socket_with};

use crate::sockopt;
use crate::xdp::startup::Unavailable;

const XDP_MAX_TX_SKB_BUDGET: c_int = 9;

pub struct XdpSocket(OwnedFd);

impl XdpSocket {
    pub fn new() -> io::Result<XdpSocket> {
        let socket = socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        Ok(XdpSocket(socket))
    }

    pub fn bind(&self, device_index: u32, queue: u32, flags: u16) -> io::Result<()> {
        let address = SocketAddrXdp::new(SocketAddrXdpFlags::from_bits_retain(flags), device_index, queue);
        Ok(rustix::net::bind(self, &address)?)
    }

    /// Asks the kernel to send. An error means a full device, a dropped frame or an interface that is down. It is
    /// ignored, because the TX ring shows better what is left to do.
    pub fn wake_transmit(&self) {
        let _ = rustix::net::send(self, &[], SendFlags::DONTWAIT);
    }

    /// Tells a driver that ran out of buffers that there are more, or busy-polls it. On a failure it asks again.
    pub fn wake_receive(&self) {
        let _ = rustix::net::recv(self, &mut [0_u8; 0], RecvFlags::DONTWAIT);
    }

    /// Lets one system call send up to `frames` in copy mode. Kernels before 6.17 refuse, and send 32.
    pub fn raise_transmit_budget(&self, frames: u32) {
        let _ = sockopt::set(self, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, frames);
    }

    /// Makes each send and receive call run the driver's queue, for up to `budget` frames.
    pub fn prefer_busy_polling(&self, budget: u16) -> io::Result<()> {
        sockopt::set(self, SOL_SOCKET, libc::SO_PREFER_BUSY_POLL, 1_u32)?;
        // A call that does not block polls once, so any time but zero will do.
        sockopt::set(self, SOL_SOCKET, libc::SO_BUSY_POLL, 20_u32)?;
        sockopt::set(self, SOL_SOCKET, libc::SO_BUSY_POLL_BUDGET, u32::from(budget))
    }

    /// Whether the kernel knows which of the driver's pollers feeds the socket. Busy polling does nothing until then.
    pub fn has_poller(&self) -> bool {
        // SAFETY: the identifier is a plain integer.
        unsafe { sockopt::get::<u32>(self, SOL_SOCKET, libc::SO_INCOMING_NAPI_ID) }.is_ok_and(|id| id != 0)
    }

    pub fn ring_offsets(&self) -> io::Result<libc::xdp_mmap_offsets> {
        // SAFETY: the offsets are plain integers.
        unsafe { sockopt::get(self, SOL_XDP, libc::XDP_MMAP_OFFSETS) }
    }

    pub fn statistics(&self) -> io::Result<libc::xdp_statistics> {
        // SAFETY: the counters are plain integers.
        unsafe { sockopt::get(self, SOL_XDP, libc::XDP_STATISTICS) }
    }
}

impl AsFd for XdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether the kernel lets a frame span several buffers, as it does from Linux 6.6. Fails if there is no AF_XDP at all.
pub fn has_multi_buffer() -> anyhow::Result<bool> {
    const MISSING: &str = "the kernel lacks CONFIG_XDP_SOCKETS, or a sandbox forbids AF_XDP";
    let socket = XdpSocket::new().map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::PERM | Errno::ACCESS) => Unavailable::not_permitted("open an AF_XDP socket").into(),
        Some(Errno::AFNOSUPPORT) => Unavailable::Kernel(MISSING.into()).into(),
        _ => anyhow::Error::new(error).context("cannot open an AF_XDP socket"),
    })?;
    // The kernel checks the flags before it looks for the device. So "no such device" means that it knows the flag.
    Ok(socket.bind(0, 0, libc::XDP_USE_SG).is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV)))
}
