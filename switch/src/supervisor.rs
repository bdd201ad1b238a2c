//! Tells systemd, or whoever else has set `NOTIFY_SOCKET`, how the switch is doing (sd_notify(3)). The sd-notify crate
//! would not do: it cannot reach an abstract socket, has no timeout, and reconnects after privileges are dropped.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tracing::warn;

/// Bounds each send, so that a supervisor that does not read cannot block the switch.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Supervisor(Option<UnixDatagram>);

impl Supervisor {
    /// Connects to the supervisor. Call this before dropping privileges, which the socket may need.
    pub fn find() -> Supervisor {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        let socket = name.as_deref().map(connect).transpose();
        Supervisor(socket.inspect_err(|error| warn!(%error, "cannot reach NOTIFY_SOCKET")).unwrap_or(None))
    }

    /// Reports that `reload` is running, and then that the switch is ready, which it is even after a failed reload.
    pub fn reloading<T>(&self, reload: impl FnOnce() -> T) -> T {
        let now = clock_gettime(ClockId::Monotonic);
        self.notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.tv_sec * 1_000_000 + now.tv_nsec / 1000));
        let outcome = reload();
        self.notify("READY=1");
        outcome
    }

    pub fn notify(&self, state: &str) {
        if let Some(Err(error)) = self.0.as_ref().map(|socket| socket.send(state.as_bytes())) {
            warn!(%error, "cannot write to NOTIFY_SOCKET");
        }
    }
}

fn connect(name: &OsStr) -> io::Result<UnixDatagram> {
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(name),
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.connect_addr(&address?)?;
    Ok(socket)
}
