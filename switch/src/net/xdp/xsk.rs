//! The parts of an AF_XDP socket that the `xdp` crate does not reach.
//!
//! The crate hides the rings' counters and flags, and wakes the kernel only when it has just queued a frame.
//! Draining the TX ring, honouring need-wakeup and counting frames all need more, so each ring's header is
//! mapped a second time, read-only.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::net::{RecvFlags, SendFlags};
use xdp::socket::BindFlags;

/// A view of each of a socket's four rings.
pub struct Gauges {
    pub fill: Gauge,
    pub rx: Gauge,
    pub tx: Gauge,
    pub completion: Gauge,
}

impl Gauges {
    /// The socket has its rings and is not yet bound: older kernels map nothing afterwards.
    pub fn map(socket: BorrowedFd) -> io::Result<Self> {
        // SAFETY: the offsets are plain integers.
        let offsets: libc::xdp_mmap_offsets =
            unsafe { option(socket, libc::SOL_XDP, libc::XDP_MMAP_OFFSETS) }?;
        Ok(Self {
            fill: Gauge::map(socket, libc::XDP_UMEM_PGOFF_FILL_RING, offsets.fr)?,
            rx: Gauge::map(socket, libc::XDP_PGOFF_RX_RING as u64, offsets.rx)?,
            tx: Gauge::map(socket, libc::XDP_PGOFF_TX_RING as u64, offsets.tx)?,
            completion: Gauge::map(socket, libc::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr)?,
        })
    }
}

/// The header of one ring. Its counters wrap.
pub struct Gauge {
    header: *mut c_void,
    offsets: libc::xdp_ring_offset,
}

impl Gauge {
    fn map(socket: BorrowedFd, ring: u64, offsets: libc::xdp_ring_offset) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let header = unsafe {
            mmap(ptr::null_mut(), offsets.desc as usize, ProtFlags::READ, MapFlags::SHARED, socket, ring)
        }?;
        Ok(Self { header, offsets })
    }

    pub fn produced(&self) -> u32 {
        self.read(self.offsets.producer)
    }

    pub fn consumed(&self) -> u32 {
        self.read(self.offsets.consumer)
    }

    pub fn waiting(&self) -> u32 {
        self.produced().wrapping_sub(self.consumed())
    }

    /// Whether the kernel has stopped watching this ring until the next system call.
    pub fn needs_wakeup(&self) -> bool {
        self.read(self.offsets.flags) & libc::XDP_RING_NEED_WAKEUP != 0
    }

    fn read(&self, offset: u64) -> u32 {
        // SAFETY: the kernel gave this offset of an aligned word in the header, and a relaxed load of a word
        // is sound on read-only memory.
        unsafe { &*self.header.byte_add(offset as usize).cast::<AtomicU32>() }.load(Ordering::Relaxed)
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no reference into it outlives `read`.
        let _ = unsafe { munmap(self.header, self.offsets.desc as usize) };
    }
}

/// Asks the kernel to send. The error is of no use: it reports a full device, a dropped frame or an interface
/// that is down, and the TX ring tells better what is left to do.
pub fn wake_transmit(socket: BorrowedFd) {
    let _ = rustix::net::send(socket, &[], SendFlags::DONTWAIT);
}

/// Tells a driver that ran out of buffers that there are more, or busy-polls it. If this fails, it keeps asking.
pub fn wake_receive(socket: BorrowedFd) {
    let _ = rustix::net::recv(socket, &mut [0_u8; 0], RecvFlags::DONTWAIT);
}

pub fn is_zero_copy(socket: BorrowedFd) -> io::Result<bool> {
    // SAFETY: the options are a plain integer.
    let options: libc::xdp_options = unsafe { option(socket, libc::SOL_XDP, libc::XDP_OPTIONS) }?;
    Ok(options.flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
}

/// Lets one system call send up to `frames` in copy mode. Kernels before 6.17 refuse, and send 32.
pub fn raise_transmit_budget(socket: BorrowedFd, frames: u32) {
    const XDP_MAX_TX_SKB_BUDGET: libc::c_int = 9;
    let _ = set_option(socket, libc::SOL_XDP, XDP_MAX_TX_SKB_BUDGET, frames);
}

/// Makes each send and receive call run the driver's queue, for up to `budget` frames.
pub fn prefer_busy_polling(socket: BorrowedFd, budget: u16) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_PREFER_BUSY_POLL, 1)?;
    // A call that does not block polls once, so any time but zero will do.
    set_option(socket, libc::SOL_SOCKET, libc::SO_BUSY_POLL, 20)?;
    set_option(socket, libc::SOL_SOCKET, libc::SO_BUSY_POLL_BUDGET, budget.into())
}

/// Whether the kernel knows which of the driver's pollers feeds the socket. Busy polling does nothing until then.
pub fn has_poller(socket: BorrowedFd) -> bool {
    // SAFETY: the identifier is a plain integer.
    unsafe { option::<u32>(socket, libc::SOL_SOCKET, libc::SO_INCOMING_NAPI_ID) }.is_ok_and(|id| id != 0)
}

/// The crate can only set need-wakeup together with the type of its rings, and never clear it.
pub fn bind_flags(zero_copy: Option<bool>, need_wakeup: bool) -> BindFlags {
    let copying =
        zero_copy.map_or(0, |zero_copy| if zero_copy { libc::XDP_ZEROCOPY } else { libc::XDP_COPY });
    let waking = if need_wakeup { libc::XDP_USE_NEED_WAKEUP } else { 0 };
    // SAFETY: the type's only field is the `sxdp_flags` of the address, for which any value is valid.
    unsafe { std::mem::transmute::<u16, BindFlags>(copying | waking) }
}

fn set_option(socket: BorrowedFd, level: libc::c_int, name: libc::c_int, value: u32) -> io::Result<()> {
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes of `value`.
    if unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), length) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// # Safety
/// Every bit pattern must be a valid `T`.
unsafe fn option<T>(socket: BorrowedFd, level: libc::c_int, name: libc::c_int) -> io::Result<T> {
    // SAFETY: the caller's promise covers zeros.
    let mut value: T = unsafe { std::mem::zeroed() };
    let mut length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `value`.
    if unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut value).cast(), &raw mut length) }
        < 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(value)
}
