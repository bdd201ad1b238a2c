//! Makes kernel sockets use CUBIC, whatever the host's default is.
//!
//! It is set on each socket, since a network namespace may take as its default only an algorithm that the host lists in
//! `tcp_allowed_congestion_control`.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::{Domain, Socket, Type};

use crate::bed::Side;

const CUBIC: &[u8] = b"cubic";

/// Connects from `side` to `address`.
pub fn connect(side: &Side, address: SocketAddr, timeout: Duration) -> Result<TcpStream> {
    let socket = side.run(|| Socket::new(Domain::for_address(address), Type::STREAM, None))?;
    select(&socket)?;
    socket
        .connect_timeout(&address.into(), timeout)
        .with_context(|| format!("cannot connect to {address}"))?;
    check(&socket).map(|()| socket.into())
}

/// Sets CUBIC on another process's listener at `address`. The connections that it accepts inherit the setting.
pub fn select_in_process(pid: u32, address: SocketAddr) -> Result<()> {
    sockets_at(pid, address)?.iter().try_for_each(select)
}

/// Fails unless the process has accepted a connection at `address`, and all such connections use CUBIC.
pub fn check_in_process(pid: u32, address: SocketAddr) -> Result<()> {
    let mut sockets = sockets_at(pid, address)?;
    sockets.retain(|socket| socket.peer_addr().is_ok());
    ensure!(!sockets.is_empty(), "the switch has no kernel connection at {address}");
    sockets.iter().try_for_each(check)
}

fn select(socket: &Socket) -> Result<()> {
    socket.set_tcp_congestion(CUBIC).context("cannot select CUBIC; try `modprobe tcp_cubic`")
}

fn check(socket: &Socket) -> Result<()> {
    let padded = socket.tcp_congestion()?;
    let name = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    ensure!(name == CUBIC, "a socket uses {} instead of CUBIC", name.escape_ascii());
    Ok(())
}

/// Duplicates the sockets of a process that are bound to `address`.
fn sockets_at(pid: u32, address: SocketAddr) -> Result<Vec<Socket>> {
    let process =
        pidfd_open(Pid::from_raw(pid as i32).context("the process has no ID")?, PidfdFlags::empty())?;
    let mut sockets = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let number = entry?.file_name().to_string_lossy().parse()?;
        match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            Ok(descriptor) => sockets.push(Socket::from(descriptor)),
            // The process has closed it since it was listed.
            Err(rustix::io::Errno::BADF) => {}
            Err(error) => return Err(error).context("cannot reach the switch's sockets"),
        }
    }
    sockets.retain(|socket| socket.local_addr().is_ok_and(|local| local.as_socket() == Some(address)));
    Ok(sockets)
}
