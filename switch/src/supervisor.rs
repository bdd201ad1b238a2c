//! Tells systemd, or whoever else has set `NOTIFY_SOCKET`, how the switch is doing (sd_notify(3)).

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tracing::warn;

/// A supervisor that does not read must not hold up the switch.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Supervisor(Option<UnixDatagram>);

impl Supervisor {
    /// Call it before privileges are given up, since the socket may be out of reach afterwards.
    pub fn find() -> Supervisor {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        Supervisor(name.and_then(|name| {
            connect(&name).inspect_err(|error| warn!(%error, "cannot reach NOTIFY_SOCKET")).ok()
        }))
    }

    pub fn ready(&self) {
        self.tell("READY=1");
    }

    /// Says that `reload` is under way, and then that the switch is ready, as it is even after one that failed.
    pub fn reloading<T>(&self, reload: impl FnOnce() -> T) -> T {
        let now = clock_gettime(ClockId::Monotonic);
        self.tell(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.tv_sec * 1_000_000 + now.tv_nsec / 1000));
        let outcome = reload();
        self.ready();
        outcome
    }

    pub fn stopping(&self) {
        self.tell("STOPPING=1");
    }

    fn tell(&self, state: &str) {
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
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.connect_addr(&address?)?;
    Ok(socket)
}
