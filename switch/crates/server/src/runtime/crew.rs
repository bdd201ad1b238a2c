//! The workers' threads. In a cluster they end and begin anew with each change of role, and only their backends and
//! counters carry over.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use matip_engine::{Counters, Engine, Topology};
use matip_record::WorkerId;
use matip_record::log::{Log, StoredState};

use super::cores;
use super::io_driver::IoDriver;
use super::worker::{Worker, WorkerChannels};

/// What one worker leaves to the next.
pub struct Station {
    pub switchboard: IoDriver,
    pub counters: Counters,
}

#[derive(Default)]
pub struct Crew(Vec<JoinHandle<Station>>);

impl Crew {
    /// Each worker builds its engine once it is pinned, so that the memory is on its own NUMA node.
    pub fn spawn(
        stations: Vec<Station>,
        cores: &[usize],
        (topology, stored): (&Arc<Topology>, StoredState),
        logs: Vec<impl Log + Send + 'static>,
        post: &Arc<WorkerChannels>,
    ) -> Result<Crew> {
        let stored = Arc::new(stored);
        post.begin_shift();
        let spawn = |(index, (Station { switchboard, counters }, log))| {
            let (id, core) = (WorkerId(index as u8), cores[index]);
            let (topology, stored, post) = (topology.clone(), stored.clone(), post.clone());
            let work = move || {
                cores::pin(core);
                let mut engine = Engine::new(id, topology, &stored, fastrand::u64(..));
                engine.continue_counters(&counters);
                let standby = { stored }.standby;
                Worker::new(id, engine, log, switchboard, post).run(standby)
            };
            std::thread::Builder::new()
                .name(format!("worker-{index}"))
                .spawn(work)
                .context("cannot start a worker thread")
        };
        stations.into_iter().zip(logs).enumerate().map(spawn).collect::<Result<_>>().map(Crew)
    }

    pub fn has_finished(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }

    /// Workers that have not finished drop their connections, and whatever has not committed.
    pub fn dismiss(&mut self, post: &WorkerChannels) -> Result<Vec<Station>> {
        post.dismiss();
        self.0.drain(..).map(|worker| worker.join().map_err(|_| anyhow!("a worker has panicked"))).collect()
    }
}
