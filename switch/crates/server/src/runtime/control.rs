//! What other threads hold of a running switch. They reach a worker or the journal by sending it a closure, so
//! neither takes a lock for their sake.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use matip_config::Config;
use matip_engine::{Engine, Topology};
use matip_journal::service::JournalHandle;
use matip_record::WorkerId;
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::health::Health;
use super::io_driver::IoDriver;
use super::layout::Layout;
use super::network::Network;
use super::reconfiguration::RunningConfig;
use super::report::SwitchReport;
use super::worker::{Snapshot, WorkerChannels};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Control {
    post: Arc<WorkerChannels>,
    journal: Option<JournalHandle>,
    current: RwLock<RunningConfig>,
    network: Mutex<Network>,
    turn: Mutex<()>,
    pub(super) layout: Layout,
    pub health: Arc<Health>,
}

impl Control {
    pub fn new(
        post: Arc<WorkerChannels>,
        journal: Option<JournalHandle>,
        current: RunningConfig,
        network: Network,
        layout: Layout,
        health: Arc<Health>,
    ) -> Control {
        Control {
            post,
            journal,
            current: current.into(),
            network: network.into(),
            turn: Mutex::new(()),
            layout,
            health,
        }
    }

    /// By worker.
    pub fn cores(&self) -> &[usize] {
        &self.layout.cores
    }

    pub fn report(&self) -> Result<SwitchReport> {
        let ask =
            |worker| self.ask(worker, |engine, switchboard| Snapshot::take(engine.counters(), switchboard));
        self.layout.report(|| self.workers().map(ask).collect())
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.current.read().topology.clone()
    }

    /// As of the last reload.
    pub fn config(&self) -> Arc<Config> {
        self.current.read().config.clone()
    }

    pub fn current(&self) -> RunningConfig {
        self.current.read().clone()
    }

    /// The caller has the turn.
    pub(super) fn set_current(&self, current: RunningConfig) {
        *self.current.write() = current;
    }

    pub(super) fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock()
    }

    pub fn journal(&self) -> Result<&JournalHandle> {
        self.journal.as_ref().context("this switch has no journal, since its durability is \"memory\"")
    }

    pub fn workers(&self) -> impl Iterator<Item = WorkerId> + use<> {
        (0..self.post.bells.len() as u8).map(WorkerId)
    }

    /// Whatever changes the switch holds this from reading its state until the change has committed.
    pub fn lock_changes(&self) -> MutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// Takes the turn while there is no worker. Whoever has it may be waiting for one, and is made to give up.
    pub(super) fn seize_turn(&self) -> MutexGuard<'_, ()> {
        loop {
            if let Some(turn) = self.turn.try_lock() {
                return turn;
            }
            self.post.drop_errands();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn has_no_workers(&self) -> bool {
        self.post.is_dismissed()
    }

    /// Runs `errand` on a worker, between two of its turns. Messages wait meanwhile, so it has to be short.
    pub fn ask<T: Send + 'static>(
        &self,
        worker: WorkerId,
        errand: impl FnOnce(&mut Engine, &mut IoDriver) -> T + Send + 'static,
    ) -> Result<T> {
        self.begin(worker, errand)?
            .recv_timeout(PATIENCE)
            .map_err(|_| anyhow!("worker {} does not answer", worker.0))
    }

    /// Like [`Control::ask`], but leaves the waiting to the caller.
    pub(super) fn begin<T: Send + 'static>(
        &self,
        worker: WorkerId,
        errand: impl FnOnce(&mut Engine, &mut IoDriver) -> T + Send + 'static,
    ) -> Result<Receiver<T>> {
        let (reply, answer) = sync_channel(1);
        self.post.send(worker, move |engine, switchboard| drop(reply.send(errand(engine, switchboard))))?;
        Ok(answer)
    }

    /// Like [`Control::ask`], but returns only once the records that `errand` wrote have committed.
    pub fn commit<T: Send + 'static>(
        &self,
        worker: WorkerId,
        errand: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = sync_channel(1);
        self.post.send(worker, move |engine, _| {
            let result = errand(engine);
            engine.after_commit(Box::new(move || drop(reply.send(result))));
        })?;
        answer
            .recv_timeout(PATIENCE)
            .map_err(|_| anyhow!("the change has not committed in time, and may or may not take effect"))
    }
}
