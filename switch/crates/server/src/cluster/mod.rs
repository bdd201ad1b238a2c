//! A switch as one node of a cluster, on openraft. docs/cluster.md says how it behaves.
//!
//! The journal is the Raft log ([`storage`]). While this node leads and holds the lease, it has a [`tenure`], in
//! which the workers' batches become entries. [`Cluster`] is the part that runs on the switch's own thread, and puts
//! the workers to work or has them stand by.

mod admission;
mod async_waker;
mod carrier;
mod context;
mod directives;
mod disk;
mod fingerprint;
mod node;
mod recent_durations;
mod restore;
mod slow_disk;
pub mod status;
mod steward;
mod storage;
mod tenure;
pub mod transport;
mod trouble;
mod types;

use std::net::TcpListener;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use anyhow::{Context as _, Result, anyhow};
use matip_common::limits;
use matip_config as config;
use matip_config::Config;
use matip_journal::directory::Directory;
use matip_journal::log_channel::LogRequest;
use matip_journal::memory::MemoryLog;
use matip_journal::store::Journal;
use matip_net::floating::FloatingAddress;
use matip_record::WorkerId;
use matip_record::log::{RecordBatch, StoredState};
use tracing::{info, warn};

use self::context::Context;
use self::node::Duty;
pub use self::node::Node;
pub use self::restore::check_repair;
use self::storage::RaftStorage;
use self::tenure::Tenure;
pub use self::transport::{AdminRequest, ClusterKey};
use crate::runtime::{Switch, cores, network};

pub struct Cluster {
    pub node: Arc<Node>,
    thread: Option<JoinHandle<Result<()>>>,
    /// The one that the workers are at work for.
    tenure: Option<Arc<Tenure>>,
    floating: Option<FloatingAddress>,
    /// The configuration that the node's fingerprint is of.
    fingerprinted: Weak<Config>,
}

/// What workers that stand by start from: the links, and no queue.
fn standby(journal: &Journal) -> StoredState {
    let (links, orders) =
        (journal.queue_index().link_names(), journal.queue_index().admin_states().collect());
    StoredState {
        standby: true,
        links,
        admin_states: orders,
        credit_bytes: limits::UNCOMMITTED_BYTES,
        ..StoredState::default()
    }
}

impl Cluster {
    /// Starts a switch that stands by, and the node that may put it to work.
    pub fn start(config: &Arc<Config>, settings: &config::Cluster) -> Result<(Switch, Cluster)> {
        let (key, address) = (ClusterKey::load(&settings.key_file)?, settings.members[&settings.node]);
        let mut opened = None;
        let switch = Switch::start_with(config, |bells| {
            let disk = Arc::new(Directory::create(&config.data_dir)?);
            let (service, store) =
                RaftStorage::open(disk, &settings.node, &config.journal, limits::CLUSTER_CACHE_BYTES)?;
            store.record_peers(settings)?;
            let mut stored = service.handle().ask(|journal| standby(journal))?;
            stored.register_links(config.link_names());
            opened = Some(store);
            Ok((service, stored, MemoryLog::for_workers(bells)))
        })?;
        let listener =
            TcpListener::bind(address).map_err(|error| network::explain_listen(address, &error))?;
        listener.set_nonblocking(true)?;

        let cx = Context::new(settings.clone(), key, opened.expect("the switch has opened its journal"))?;
        let (bell, workers, busy_cores) =
            (switch.waker().clone(), switch.worker_wakers().to_vec(), switch.control.cores().to_vec());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("cluster-files")
            .build()?;
        let health = switch.control.health.clone();
        let node = runtime.block_on(Node::new(cx, bell, workers, health, fingerprint::of(config)))?;
        let run = {
            let node = node.clone();
            move || {
                cores::avoid(&busy_cores);
                let ended = runtime.block_on(node.run(listener));
                runtime.shutdown_background();
                ended
            }
        };
        let thread =
            std::thread::Builder::new().name("cluster".into()).spawn(run).context("cannot start a thread")?;
        info!(node = settings.node, %address, "standing by in a cluster");
        if node.introduction().backup().is_some() {
            warn!(
                "this node's data directory is a copy, so it has no vote: it joins its cluster as a new node, or, if every \
                 member is a copy, they go on from the latest, with all that is undelivered marked"
            );
        } else if node.founder().is_none() {
            info!(
                "this node has no log yet: it joins a cluster that has it as a member, or waits for `matip cluster init`"
            );
        }
        let floating = switch.take_floating();
        Ok((
            switch,
            Cluster {
                node,
                thread: Some(thread),
                tenure: None,
                floating,
                fingerprinted: Arc::downgrade(config),
            },
        ))
    }

    /// Like [`Switch::watch`], and then does what the node's role calls for.
    pub fn watch(&mut self, switch: &mut Switch, interruption: BorrowedFd<'_>) -> Result<()> {
        let is_ending = |tenure: &Arc<Tenure>| tenure.hatch.is_closed() || tenure.resigning.load(Relaxed);
        switch.watch(interruption, || self.node.has_duty() || self.tenure.as_ref().is_some_and(is_ending))?;
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            return self.join().and(Err(anyhow!("replication has stopped")));
        }
        if self.tenure.as_ref().is_some_and(is_ending) {
            self.stand_down(switch)?;
        }
        match self.node.next_duty() {
            Some(Duty::Serve(tenure, stored)) if !tenure.hatch.is_closed() => {
                self.serve(switch, tenure, stored)?
            }
            Some(Duty::StandBy(stored)) if self.tenure.is_none() => stand_by(switch, stored)?,
            _ => {}
        }
        self.tend_floating();
        let config = switch.control.config();
        if !self.fingerprinted.ptr_eq(&Arc::downgrade(&config)) {
            self.node.fingerprint.store(fingerprint::of(&config), Relaxed);
            self.fingerprinted = Arc::downgrade(&config);
        }
        Ok(())
    }

    fn serve(&mut self, switch: &mut Switch, tenure: Arc<Tenure>, stored: StoredState) -> Result<()> {
        self.stand_down(switch)?;
        self.tenure = Some(tenure.clone());
        self.node.staffed.store(true, Relaxed);
        // The workers may dial from it.
        self.tend_floating();
        let queued: u64 = stored.queues.iter().map(|queue| queue.depth).sum();
        switch.replace_workers(stored, tenure.hatch.worker_logs(), |records| {
            if !records.is_empty() {
                let batch = RecordBatch { author: WorkerId(0), readers: 0, records };
                tenure.hatch.send_blocking(&tenure.hatch.requests, LogRequest::Append(batch));
            }
        })?;
        self.node.open_term.store(tenure.term, Relaxed);
        info!(queued, "this node leads, and serves");
        Ok(())
    }

    /// Ends the tenure, if there is one: in good order while its log still commits, and else at once.
    fn stand_down(&mut self, switch: &mut Switch) -> Result<()> {
        let Some(tenure) = self.tenure.clone() else { return Ok(()) };
        self.node.open_term.store(0, Relaxed);
        let finished = switch.wind_down(|| {
            self.tend_floating();
            tenure.hatch.is_closed()
        })?;
        if !finished && !tenure.hatch.is_closed() {
            warn!("the last deliveries could not be recorded in time; they will be repeated, marked");
        }
        tenure.hatch.close();
        let links = switch.control.topology().links().map(|(_, link)| link.name.clone()).collect();
        stand_by(
            switch,
            StoredState {
                standby: true,
                links,
                credit_bytes: limits::UNCOMMITTED_BYTES,
                ..StoredState::default()
            },
        )?;
        self.tenure = None;
        self.tend_floating();
        self.node.staffed.store(false, Relaxed);
        Ok(())
    }

    fn tend_floating(&mut self) {
        let Some(floating) = &mut self.floating else { return };
        let tended = match self.tenure {
            None => floating.release(),
            // A leader that has just thawed would announce itself, and draw the partners away from its successor.
            Some(_) if self.node.lease().is_none() => Ok(()),
            Some(_) => floating.renew(),
        };
        if let Err(error) = tended {
            self.node.cx.complain(format_args!("{error:#}"));
        }
    }

    /// Finishes what is in flight and hands the lead over, so that the others need not wait for the lease to lapse.
    pub fn leave(mut self, switch: &mut Switch) -> Result<()> {
        let node = self.node.clone();
        let _handover = node.step_aside();
        self.stand_down(switch)?;
        node.runtime.block_on(async {
            if node.lease().is_some()
                && let Err(error) = async { node.hand_over(node.successor(None)?).await }.await
            {
                warn!("cannot hand the lead over: {error:#}");
            }
        });
        node.leaving.notify_one();
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        self.thread.take().map_or(Ok(()), |thread| {
            thread.join().map_err(|_| anyhow!("the cluster's thread has panicked"))?
        })
    }
}

fn stand_by(switch: &mut Switch, stored: StoredState) -> Result<()> {
    switch.replace_workers(stored, MemoryLog::for_workers(switch.worker_wakers()), |_| {})
}
