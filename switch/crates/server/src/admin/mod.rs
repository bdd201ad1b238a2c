//! The HTTP side of a running switch: the API that the commands and the console use, metrics and health.
//!
//! It runs on a thread of its own, away from the workers' cores, and reaches them only through [`Control`].

mod actions;
pub mod api;
pub mod audit;
mod call;
pub mod comparison;
mod console;
mod error;
mod extract;
pub mod files;
mod guard;
pub mod metrics;
mod query;
mod route;
mod server;
pub mod status;
pub mod tokens;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use matip_config as config;
use matip_config::Config;
use parking_lot::RwLock;
use tracing::{info, warn};

use self::actions::{Previews, Running};
use self::audit::Audit;
pub use self::call::Call;
use self::call::Lanes;
pub use self::error::{Error, Result};
pub use self::extract::{Json, Path, Queries, Query};
use self::files::Files;
pub use self::server::Socket;
use self::status::Monitor;
pub use self::tokens::Right;
use self::tokens::Tokens;
use crate::cluster::Node;
use crate::runtime::control::Control;
use crate::runtime::cores;

/// What all requests share.
pub struct Admin {
    pub control: Arc<Control>,
    pub cluster: Option<Arc<Node>>,
    pub audit: Audit,
    /// Where a client on this host finds the server.
    pub url: String,
    settings: RwLock<Arc<config::Admin>>,
    tokens: Tokens,
    monitor: Monitor,
    lanes: Lanes,
    previews: Previews,
    running: Running,
    stopping: AtomicBool,
}

impl Admin {
    /// Serves on `socket` until the process ends. No trouble with the data directory keeps a switch from carrying
    /// messages, so a lab on a read-only disk, or a hub on a full one, starts with a warning.
    pub fn start(
        socket: Socket,
        config: &Config,
        control: Arc<Control>,
        cluster: Option<Arc<Node>>,
    ) -> anyhow::Result<Arc<Admin>> {
        let url = socket.url(config.admin.tls.is_some());
        let files = Files::claim(&config.data_dir, &url).map(Arc::new);
        let files = files.inspect_err(|error| warn!("{error:#}; the API will take no token")).ok();
        let mut busy_cores = control.cores().to_vec();
        let admin = Arc::new(Admin {
            monitor: Monitor::new(control.clone(), cluster.clone()),
            control,
            cluster,
            audit: Audit::new(files.clone()),
            url,
            settings: Arc::new(config.admin.clone()).into(),
            tokens: Tokens::open(files),
            lanes: Lanes::default(),
            previews: Previews::default(),
            running: Running::default(),
            stopping: false.into(),
        });
        busy_cores.extend(config.journal.core);
        let server = socket.prepare(admin.clone()).context("cannot start the HTTP server")?;
        let keeper = admin.clone();
        spawn_aside("admin", &busy_cores, server)?;
        spawn_aside("admin-rates", &busy_cores, move || keeper.monitor.keep_rates())?;
        info!(url = admin.url, "serving HTTP");
        Ok(admin)
    }

    /// Takes the certificate and the host names of a reloaded configuration. The socket stays as it is, and so
    /// does whether it speaks TLS.
    pub fn reconfigure(&self, new: &config::Admin) {
        let old = self.settings();
        let tls = old.tls.as_ref().map(|old| new.tls.as_ref().unwrap_or(old).clone());
        let settings = config::Admin { address: old.address, tls, hosts: new.hosts.clone() };
        *self.settings.write() = settings.into();
    }

    fn settings(&self) -> Arc<config::Admin> {
        self.settings.read().clone()
    }

    /// From now on the switch is not ready.
    pub fn begin_stopping(&self) {
        self.stopping.store(true, Relaxed);
    }

    /// Why partners should not be sent here, if they should not. It may block.
    pub fn readiness(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.stopping.load(Relaxed), "the switch is stopping");
        self.control.health.check()?;
        self.cluster.iter().try_for_each(|node| node.ensure_leader())?;
        self.control.workers().try_for_each(|worker| self.control.ask(worker, |_, _| ()))
    }
}

fn spawn_aside(name: &str, busy_cores: &[usize], work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let busy_cores = busy_cores.to_vec();
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        cores::avoid(&busy_cores);
        work();
    });
    thread.map(drop).context("cannot start a thread")
}
