//! Socket options that socket2 and rustix do not offer, and the options that all listeners share.

#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};

use libc::c_int;

pub fn set<T>(socket: impl AsFd, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let (socket, length) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes of `value`.
    let status = unsafe { libc::setsockopt(socket, level, name, (&raw const value).cast(), length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// # Safety
/// Every bit pattern must be a valid `T`.
pub unsafe fn get<T>(socket: impl AsFd, level: c_int, name: c_int) -> io::Result<T> {
    // SAFETY: the caller makes the same promise.
    unsafe { get_with_length(socket, level, name) }.map(|(value, _)| value)
}

/// Also returns how many bytes of the value the kernel has written. The rest are zero.
///
/// # Safety
/// Every bit pattern must be a valid `T`.
pub unsafe fn get_with_length<T>(socket: impl AsFd, level: c_int, name: c_int) -> io::Result<(T, usize)> {
    // SAFETY: the caller's promise covers zeros.
    let mut value: T = unsafe { std::mem::zeroed() };
    let (socket, mut length) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to `value`.
    let status = unsafe { libc::getsockopt(socket, level, name, (&raw mut value).cast(), &raw mut length) };
    if status == 0 { Ok((value, length as usize)) } else { Err(io::Error::last_os_error()) }
}

/// Binds a socket for one IP version. If the address `floats`, this host need not have it yet. If the port is `shared`,
/// other workers' sockets can bind to it too.
pub fn bind(socket: &socket2::Socket, address: SocketAddr, floats: bool, shared: bool) -> io::Result<()> {
    socket.set_reuse_port(shared)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    if floats {
        if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }?;
    }
    socket.bind(&address.into())
}
