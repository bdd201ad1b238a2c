//! A running switch: start-up, the workers and the queues between them, and shut-down.

pub mod control;
pub mod cores;
mod crew;
mod datagrams;
pub mod footprint;
pub mod health;
pub mod io_driver;
mod layout;
mod logbook;
pub mod network;
pub mod privileges;
pub mod queue_admin;
pub mod reconfiguration;
mod rejection;
pub mod report;
mod storage;
pub mod trace;
mod tunnel;
pub mod uplinks;
pub mod worker;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::BytesMut;
use matip_common::limits;
use matip_common::mailbox::Waker;
use matip_config::{Config, Durability};
use matip_engine::Counters;
use matip_journal::memory::MemoryLog;
use matip_journal::service::JournalService;
use matip_net::floating::FloatingAddress;
use matip_record::log::{Log, StoredState};
use rustix::process::{Resource, getrlimit, setrlimit};
use tracing::{info, warn};

use self::control::Control;
use self::crew::{Crew, Station};
use self::layout::Layout;
use self::logbook::Logbook;
use self::network::Network;
use self::privileges::Privileges;
use self::reconfiguration::RunningConfig;
use self::rejection::Rejection;
use self::report::SwitchReport;
use self::worker::{Snapshot, WorkerChannels};

/// How soon a failure of the journal ends the process.
const WATCH: Duration = Duration::from_millis(250);

pub struct Switch {
    post: Arc<WorkerChannels>,
    pub control: Arc<Control>,
    waker: Arc<Waker>,
    logbook: Logbook,
    journal: Option<JournalService>,
    crew: Crew,
}

impl Switch {
    pub fn start(config: &Arc<Config>) -> Result<Switch> {
        match config.durability {
            Durability::Sync => Switch::start_with(config, |bells| storage::open(config, bells)),
            Durability::Memory => Switch::start_on(config, |privileges, bells| {
                warn!(
                    "durability is \"memory\": messages are accepted at once and forgotten at exit, and those that are intercepted are dropped"
                );
                // Only the API has a use for it, and a lab can do without that.
                privileges.make_data_dir().unwrap_or_else(|error| warn!("{error:#}"));
                let (stored, logs) = MemoryLog::open(config, bells);
                Ok((None, stored, logs))
            }),
        }
    }

    /// `open` opens the journal, and gives what the workers start from and a log for each one's bell.
    pub fn start_with<L: Log + Send + 'static>(
        config: &Arc<Config>,
        open: impl FnOnce(&[Arc<Waker>]) -> Result<(JournalService, StoredState, Vec<L>)> + Send,
    ) -> Result<Switch> {
        cores::check_allowed("`core` in [journal]", config.journal.core.as_slice(), &cores::allowed()?)?;
        Switch::start_on(config, |privileges, bells| {
            let (journal, stored, logs) = privileges.open_journal(|| open(bells))?;
            Ok((Some(journal), stored, logs))
        })
    }

    fn start_on<L: Log + Send + 'static>(
        config: &Arc<Config>,
        open: impl FnOnce(&Privileges, &[Arc<Waker>]) -> Result<(Option<JournalService>, StoredState, Vec<L>)>,
    ) -> Result<Switch> {
        allow_many_files();
        let privileges = Privileges::new(config)?;
        let uplinks = uplinks::find(config)?;
        let cores = cores::choose(config, &uplinks)?;
        let bells = cores.iter().map(|_| Waker::new()).collect::<Result<Vec<_>, _>>()?;
        let (journal, stored, logs) = open(&privileges, &bells)?;
        let (network, switchboards) = Network::open(config, uplinks, &cores, &bells)?;
        privileges.give_up(&network)?;
        let health = health::watch(config, &network, &cores)?;

        let current = RunningConfig::new(config.clone(), &stored, &network, cores.len())?;
        let bell = Waker::new()?;
        let post = Arc::new(WorkerChannels::new(bells, bell.clone()));
        let station = |switchboard| Station { switchboard, counters: Counters::default() };
        let stations = switchboards.into_iter().map(station).collect();
        let crew = Crew::spawn(stations, &cores, (&current.topology, stored), logs, &post)?;
        let layout = Layout::new(config, &network, &cores);
        for listener in &layout.listeners {
            info!(address = %listener.address, backend = listener.backend, transport = listener.transport, mode = listener.mode, "listening");
        }
        info!(?cores, links = config.links.len(), routes = config.routes.len(), "ready");
        let control = Control::new(
            post.clone(),
            journal.as_ref().map(JournalService::handle),
            current,
            network,
            layout,
            health,
        );
        Ok(Switch { control: control.into(), post, logbook: Logbook::default(), journal, crew, waker: bell })
    }

    /// That of the thread which calls [`Switch::watch`].
    pub fn waker(&self) -> &Arc<Waker> {
        &self.waker
    }

    pub fn worker_wakers(&self) -> &[Arc<Waker>] {
        &self.post.bells
    }

    pub fn take_floating(&self) -> Option<FloatingAddress> {
        self.control.network().floating.take()
    }

    /// Drops every connection, and has new workers begin from `stored`. Before they do, `enrol` gets the records
    /// of the configured links that it lacks.
    pub fn replace_workers(
        &mut self,
        mut stored: StoredState,
        logs: Vec<impl Log + Send + 'static>,
        enrol: impl FnOnce(BytesMut),
    ) -> Result<()> {
        // Workers that stand by wait for no log, so a reload that is under way on them can finish.
        let control = self.control.clone();
        let turn = control.current().standby.then(|| control.lock_changes());
        let stations = self.crew.dismiss(&self.post)?;
        // Events name links by number, and the numbers may be about to change.
        self.keep_log();
        let _turn = turn.unwrap_or_else(|| control.seize_turn());
        let (config, cores) = (self.control.config(), self.control.cores());
        enrol(stored.register_links(config.link_names()));
        let current = RunningConfig::new(config, &stored, &self.control.network(), cores.len())?;
        self.control.set_current(current.clone());
        self.crew = Crew::spawn(stations, cores, (&current.topology, stored), logs, &self.post)?;
        Ok(())
    }

    /// Keeps the log until `interruption` is readable or the caller `has_work`, or for a moment at the most. Fails
    /// if the journal has.
    pub fn watch(&mut self, interruption: BorrowedFd<'_>, has_work: impl FnOnce() -> bool) -> Result<()> {
        self.waker.sleep([interruption], WATCH, || !self.post.events.is_empty() || has_work());
        self.keep_log();
        self.check_journal()
    }

    fn check_journal(&mut self) -> Result<()> {
        self.journal.take_if(|journal| journal.has_failed()).map_or(Ok(()), JournalService::close)
    }

    fn keep_log(&mut self) {
        self.logbook.tick(self.post.events_missed.swap(0, Ordering::Relaxed));
        for event in std::iter::from_fn(|| self.post.events.receive()).take(limits::UNLOGGED_EVENTS) {
            self.logbook.write(event, &self.control.topology());
        }
        for interface in &mut self.control.network().interfaces {
            // The program has bounded their rate already.
            for sample in interface.attachment.program.sample_drops() {
                Rejection::of_sample(sample).log();
            }
        }
    }

    /// Lets what is in flight finish and closes every session, unless the caller `gives_up` or the time runs out.
    /// Returns whether the workers have finished.
    pub fn wind_down(&mut self, mut gives_up: impl FnMut() -> bool) -> Result<bool> {
        // A worker may be dismissed before it gets to the errand, which must not stop the next one in its place.
        let waiting = Arc::new(());
        for worker in self.control.workers() {
            let waiting = Arc::downgrade(&waiting);
            self.post.send(worker, move |engine, _| {
                if waiting.strong_count() > 0 {
                    engine.shut_down();
                }
            })?;
        }
        let start = Instant::now();
        while !self.crew.has_finished() && !gives_up() && start.elapsed() < limits::SHUTDOWN {
            self.check_journal()?;
            self.waker.sleep([], Duration::from_millis(5), || false);
            self.keep_log();
        }
        Ok(self.crew.has_finished())
    }

    /// Winds down, and gives the final figures.
    pub fn stop(mut self) -> Result<SwitchReport> {
        ensure!(
            self.control.current().standby || self.wind_down(|| false)?,
            "the journal could not record the last deliveries in time; they will be repeated, marked"
        );
        let stations = self.crew.dismiss(&self.post)?;
        self.keep_log();
        self.journal.take().map_or(Ok(()), JournalService::close)?;
        let last = |station: &Station| Snapshot::take(&station.counters, &station.switchboard);
        self.control.layout.report(|| Ok(stations.iter().map(last).collect()))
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
