//! A running switch: start-up, the workers and the queues between them, and shut-down.

pub mod changes;
pub mod control;
pub mod cores;
mod datagrams;
pub mod desk;
mod layout;
mod logbook;
pub mod network;
mod privileges;
mod rejection;
pub mod report;
mod storage;
pub mod switchboard;
pub mod trace;
mod tunnel;
pub mod worker;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};
use tracing::{info, warn};

use self::changes::Current;
use self::control::Control;
use self::layout::Layout;
use self::logbook::Logbook;
use self::network::Network;
use self::privileges::Privileges;
use self::rejection::Rejection;
use self::report::Report;
use self::switchboard::Switchboard;
use self::worker::{Post, Snapshot, Worker};
use crate::config::{Config, Durability};
use crate::engine::log::{Log, Stored};
use crate::engine::{Engine, Topology, WorkerId};
use crate::journal::memory::MemoryLog;
use crate::journal::service::Service;
use crate::limits;
use crate::mailbox::Bell;
use crate::net::xdp::device::Device;

/// How soon a failure of the journal ends the process.
const WATCH: Duration = Duration::from_millis(250);

pub struct Switch {
    cores: Vec<usize>,
    post: Arc<Post>,
    pub control: Arc<Control>,
    bell: Arc<Bell>,
    logbook: Logbook,
    journal: Option<Service>,
    workers: Vec<JoinHandle<Snapshot>>,
}

impl Switch {
    pub fn start(config: &Arc<Config>) -> Result<Switch> {
        allow_many_files();
        let privileges = Privileges::new(config)?;
        let devices = network::devices(config)?;
        let cores = cores::choose(config, &devices)?;
        let bells = cores.iter().map(|_| Bell::new()).collect::<Result<Vec<_>, _>>()?;
        match config.durability {
            Durability::Memory => {
                warn!("durability is \"memory\": messages are accepted at once and forgotten at exit");
                // Only the API has a use for it, and a lab can do without that.
                privileges.make_data_dir().unwrap_or_else(|error| warn!("{error:#}"));
                let (stored, logs) = MemoryLog::open(config, &bells);
                Switch::start_on(config, privileges, devices, cores, bells, None, stored, logs)
            }
            Durability::Sync => {
                let (journal, stored, logs) = privileges.open_journal(|| storage::open(config, &bells))?;
                Switch::start_on(config, privileges, devices, cores, bells, Some(journal), stored, logs)
            }
        }
    }

    #[expect(clippy::too_many_arguments, reason = "start-up hands over all that it has made so far")]
    fn start_on(
        config: &Arc<Config>,
        privileges: Privileges,
        devices: Vec<Device>,
        cores: Vec<usize>,
        bells: Vec<Arc<Bell>>,
        journal: Option<Service>,
        stored: Stored,
        logs: Vec<impl Log + Send + 'static>,
    ) -> Result<Switch> {
        let (network, switchboards) = Network::open(config, devices, &cores, &bells)?;
        privileges.give_up(&network)?;
        let current = Current::new(config.clone(), &stored, &network, cores.len())?;
        let topology = current.topology.clone();
        let bell = Bell::new()?;
        let post = Arc::new(Post::new(bells, bell.clone()));
        let layout = Layout::new(config, &network, &cores);
        let mut switch = Switch {
            control: Control::new(
                post.clone(),
                journal.as_ref().map(Service::handle),
                current,
                network,
                layout,
            )
            .into(),
            post,
            logbook: Logbook::default(),
            journal,
            workers: Vec::new(),
            cores,
            bell,
        };
        switch.spawn_workers(&topology, stored, logs, switchboards)?;
        for listener in &switch.control.layout.listeners {
            info!(address = %listener.address, backend = listener.backend, transport = listener.transport, mode = listener.mode, "listening");
        }
        info!(cores = ?switch.cores, links = config.links.len(), routes = config.routes.len(), "ready");
        Ok(switch)
    }

    /// Each worker builds its engine once it is pinned, so that the memory is on its own NUMA node.
    fn spawn_workers(
        &mut self,
        topology: &Arc<Topology>,
        stored: Stored,
        logs: Vec<impl Log + Send + 'static>,
        switchboards: Vec<Switchboard>,
    ) -> Result<()> {
        let stored = Arc::new(stored);
        for (index, (log, switchboard)) in logs.into_iter().zip(switchboards).enumerate() {
            let (id, core) = (WorkerId(index as u8), self.cores[index]);
            let (topology, stored, post) = (topology.clone(), stored.clone(), self.post.clone());
            let work = move || {
                cores::pin(core);
                let engine = Engine::new(id, topology, &stored, fastrand::u64(..));
                drop(stored);
                Worker::new(id, engine, log, switchboard, post).run()
            };
            let thread = std::thread::Builder::new().name(format!("worker-{index}")).spawn(work);
            self.workers.push(thread.context("cannot start a worker thread")?);
        }
        Ok(())
    }

    /// Keeps the log until `interruption` is readable, or for a moment at the most. Fails if the journal has.
    pub fn watch(&mut self, interruption: BorrowedFd<'_>) -> Result<()> {
        self.bell.sleep([interruption], WATCH, || !self.post.events.is_empty());
        self.keep_log();
        self.check_journal()
    }

    fn check_journal(&mut self) -> Result<()> {
        self.journal.take_if(|journal| journal.has_failed()).map_or(Ok(()), Service::close)
    }

    fn keep_log(&mut self) {
        self.logbook.tick(self.post.events_missed.swap(0, Ordering::Relaxed));
        for event in std::iter::from_fn(|| self.post.events.receive()).take(limits::UNLOGGED_EVENTS) {
            self.logbook.write(event, &self.control.topology());
        }
        for interface in &mut self.control.network().interfaces {
            // The program has bounded their rate already.
            for sample in interface.nic.program.turned_away() {
                Rejection::of_sample(sample).log();
            }
        }
    }

    /// Lets what is in flight finish, closes every session, and gives the final figures.
    pub fn stop(mut self) -> Result<Report> {
        info!("stopping");
        self.control
            .workers()
            .try_for_each(|worker| self.post.send(worker, |engine, _| engine.shut_down()))?;
        let start = Instant::now();
        while !self.workers.iter().all(JoinHandle::is_finished) {
            self.check_journal()?;
            ensure!(
                start.elapsed() < limits::SHUTDOWN,
                "the journal could not record the last deliveries in time; they will be repeated, marked"
            );
            self.bell.sleep([], Duration::from_millis(5), || false);
            self.keep_log();
        }
        self.keep_log();
        let last = |worker: JoinHandle<_>| worker.join().map_err(|_| anyhow!("a worker has panicked"));
        let snapshots = self.workers.drain(..).map(last).collect::<Result<Vec<_>>>()?;
        self.journal.take().map_or(Ok(()), Service::close)?;
        self.control.layout.report(&snapshots)
    }
}

/// The usual soft limit of 1,024 descriptors is too few for a hub on kernel sockets.
pub fn allow_many_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        warn!(%error, "cannot raise the limit on open files");
    }
}
