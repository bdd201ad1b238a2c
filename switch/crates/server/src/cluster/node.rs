//! This node: openraft, and the tasks around it, on one thread.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use matip_common::mailbox::Waker;
use matip_record::log::StoredState;
use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, SnapshotPolicy};
use parking_lot::Mutex;

use super::context::Context;
use super::storage::{LogStore, StateMachine};
use super::tenure::Tenure;
use super::transport;
use super::transport::{Introduction, Network};
use super::types::{Metrics, NodeId, Raft};
use crate::runtime::health::Health;

/// openraft may be waiting for a disk that has no room. To end without it is as safe as a crash.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// What the workers are to do next.
pub enum Duty {
    Serve(Arc<Tenure>, StoredState),
    /// Nothing, but for these links.
    StandBy(StoredState),
}

/// The flags are relaxed: none guards other memory.
pub struct Node {
    pub(super) cx: Arc<Context>,
    pub(super) raft: Raft,
    pub(super) runtime: tokio::runtime::Handle,
    /// That of the thread which runs the switch, and those of its workers.
    pub(super) bell: Arc<Waker>,
    pub(super) workers: Vec<Arc<Waker>>,
    pub(super) health: Arc<Health>,
    duty: Mutex<Option<Duty>>,
    /// Whether the workers are at work for a tenure, or about to be.
    pub(super) staffed: AtomicBool,
    /// That tenure's term for as long as they take sessions, and else zero.
    pub(super) open_term: AtomicU64,
    /// While there are any, no tenure begins, and one that has begun resigns.
    pub(super) handovers: AtomicUsize,
    /// Of the links and routes in force.
    pub(super) fingerprint: AtomicU64,
    /// When it last handed over because its disk was slow.
    pub(super) was_slow: Mutex<Option<tokio::time::Instant>>,
    /// Membership changes one at a time.
    pub(super) changing: tokio::sync::Mutex<()>,
    /// Ends [`Node::run`].
    pub(super) leaving: tokio::sync::Notify,
}

fn raft_settings(lease: Duration) -> Result<openraft::Config> {
    let lease_ms = lease.as_millis() as u64;
    let settings = openraft::Config {
        // A follower refuses votes for the longest of these after it last heard from a leader: that is the lease.
        election_timeout_min: lease_ms / 2,
        election_timeout_max: lease_ms,
        heartbeat_interval: lease_ms / 6,
        // A node that was cut off does not unseat the leader when it is back.
        enable_pre_vote: Some(true),
        // A leader without a majority falls silent for this long, every other time. Else the followers that it still
        // reaches would refuse their votes to those that it does not, for ever. openraft allows no less.
        quorum_loss_probe_interval: Some(2 * lease_ms),
        // Followers may have entries that a killed leader had not synced, so it must not go on in the same term.
        enable_leader_restore: Some(false),
        // A follower that was rolled back to a snapshot of its disk cannot know. The sooner it has its entries again,
        // the better.
        allow_log_reversion: Some(true),
        // The leader's write and the followers' then overlap.
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 4096,
        backoff: Some("50ms 50ms 100ms 100ms 100ms".into()),
        // The journal's retention says when.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    };
    Ok(settings.validate()?)
}

impl Node {
    pub(super) async fn new(
        cx: Context,
        bell: Arc<Waker>,
        workers: Vec<Arc<Waker>>,
        health: Arc<Health>,
        fingerprint: u64,
    ) -> Result<Arc<Node>> {
        let cx = Arc::new(cx);
        let (log, machine) = (LogStore(cx.store.clone()), StateMachine(cx.store.clone()));
        let settings = raft_settings(cx.settings.lease)?.into();
        let raft = Raft::new(cx.store.id, settings, Network(cx.clone()), log, machine).await?;
        // Its metrics are blank until its task has run.
        raft.is_initialized().await?;
        Ok(Arc::new(Node {
            cx,
            raft,
            runtime: tokio::runtime::Handle::current(),
            bell,
            workers,
            health,
            duty: Mutex::default(),
            staffed: false.into(),
            open_term: 0.into(),
            handovers: 0.into(),
            fingerprint: fingerprint.into(),
            was_slow: Mutex::default(),
            changing: Default::default(),
            leaving: Default::default(),
        }))
    }

    /// Returns once the node is leaving, or something has failed for good.
    pub(super) async fn run(self: Arc<Self>, listener: TcpListener) -> Result<()> {
        tokio::spawn(transport::serve(tokio::net::TcpListener::from_std(listener)?, self.clone()));
        tokio::spawn(self.clone().hear_from_all());
        tokio::spawn(self.clone().tend_members());
        tokio::spawn(self.clone().tend_journal());
        tokio::spawn(self.clone().mind_disk());
        tokio::spawn(self.clone().mind_write_time());
        tokio::spawn(self.clone().mind_carrier());
        tokio::spawn(self.clone().form_from_backups());
        let left = async {
            self.leaving.notified().await;
            let _ = tokio::time::timeout(STOP_PATIENCE, self.raft.shutdown()).await;
        };
        let stopped = async {
            let mut server = self.raft.server_metrics();
            while server.changed().await.is_ok() {}
            match self.with_metrics(|metrics| metrics.running_state.clone()) {
                Ok(()) | Err(openraft::errors::Fatal::Stopped) => Ok(()),
                Err(fatal) => {
                    Err(anyhow!(fatal)).context("replication has failed, and nothing more is acknowledged")
                }
            }
        };
        tokio::select! {
            ended = self.cx.store.clone().process_answers() => Ok(ended?),
            ended = tokio::spawn(self.clone().lead()) => ended?,
            ended = stopped => ended,
            () = left => Ok(()),
        }
    }

    pub(super) fn with_metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub(super) fn is_stepping_aside(&self) -> bool {
        self.handovers.load(Relaxed) > 0
    }

    /// Whether partners are served here.
    pub fn is_serving(&self) -> bool {
        self.serving_term().is_some()
    }

    pub(super) fn serving_term(&self) -> Option<u64> {
        self.lease().filter(|&term| term == self.open_term.load(Relaxed) && !self.is_stepping_aside())
    }

    pub(super) fn assign(&self, duty: Duty) {
        let mut next = self.duty.lock();
        if matches!(duty, Duty::Serve(..)) || !matches!(*next, Some(Duty::Serve(..))) {
            *next = Some(duty);
        }
        self.bell.wake();
    }

    pub(super) fn next_duty(&self) -> Option<Duty> {
        self.duty.lock().take()
    }

    pub(super) fn has_duty(&self) -> bool {
        self.duty.lock().is_some()
    }

    pub(super) fn founder(&self) -> Option<NodeId> {
        self.with_metrics(|metrics| {
            metrics.membership_config.nodes().next().map(|(_, member)| member.founder)
        })
    }

    pub(super) async fn introduce(&self) -> Result<Introduction> {
        let mut own = self.introduction();
        if own.founder.is_none() {
            own.own_backlog = self.cx.store.ask(|journal| journal.queue_index().live_deliveries).await?;
        }
        Ok(own)
    }

    /// Stops offering other nodes the first `entries`, once they are applied. A node that lacks them gets a snapshot.
    pub(super) async fn purge(&self, entries: u64) -> Result<()> {
        let wait = self.raft.wait(Some(Duration::from_secs(5)));
        wait.metrics(|metrics| metrics.last_applied.next_index() >= entries, "applied").await?;
        self.raft.trigger().snapshot().await?;
        wait.metrics(|metrics| metrics.snapshot.next_index() >= entries, "snapshot").await?;
        self.raft.trigger().purge_log(entries - 1).await?;
        wait.metrics(|metrics| metrics.purged.next_index() >= entries, "purged").await?;
        Ok(())
    }

    /// Purges what retention wants to remove. On a node that stands by, it also keeps the links' numbers and
    /// orders as the ledger has them, so that operators see the same there.
    ///
    /// A journal that does not answer is asked again: one that has failed ends the process.
    async fn tend_journal(self: Arc<Self>) {
        let (progress, mut shown) = (&self.cx.store.progress, None);
        for round in 0u64.. {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let unwanted = progress.unwanted.load(Relaxed);
            if progress.purged.load(Relaxed) < unwanted && self.purge(unwanted).await.is_ok() {
                // Its thread may be asleep.
                let _ = self.cx.store.ask(|_| ()).await;
            }
            if self.staffed.load(Relaxed) {
                shown = None;
            } else if round % 10 == 0
                && let Ok(stored) = self.cx.store.ask(|journal| super::standby(journal)).await
            {
                let links = Some((stored.links.clone(), stored.admin_states.clone()));
                if shown != links {
                    shown = links;
                    self.assign(Duty::StandBy(stored));
                }
            }
        }
    }
}
