//! openraft's storage, on the journal. An entry is written once, and the ledger that folds it is the state machine.

mod log;
mod machine;
mod opening;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::BytesMut;
use matip_common::mailbox::Waker;
use matip_config as config;
use matip_journal::disk::Disk;
use matip_journal::log_channel::DiskLog;
use matip_journal::replica::hard_state::{Backup, HardState, HardStateFile};
use matip_journal::replica::{Progress, log_metadata};
use matip_journal::service::{JournalHandle, JournalService};
use matip_journal::store::Journal;
use matip_record::WorkerId;
use matip_record::log::{FetchRequest, Log, LogResponse, RecordBatch};
use openraft::EntryPayload;
use openraft::storage::ApplyResponder;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub use self::log::LogStore;
pub use self::machine::{SnapshotFile, StateMachine};
use super::async_waker::AsyncWaker;
use super::recent_durations::RecentDurations;
use super::types;
use super::types::{Entry, LogId, Member, NodeId, StoredMembership, Types, Vote};
use crate::runtime::cores;

/// To the journal, the cluster is its one worker.
const CLUSTER: WorkerId = WorkerId(0);

pub struct RaftStorage {
    pub id: NodeId,
    /// What the data directory was a copy of, if it has had no new message since.
    pub backup: Option<Backup>,
    pub progress: Arc<Progress>,
    journal: JournalHandle,
    settings: config::Journal,
    standing: Mutex<HardStateFile>,
    bell: Arc<Waker>,
    state: Mutex<State>,
    /// Tells of each batch that the journal has written.
    written: Notify,
    cache_limit_bytes: usize,
}

type Sequel = Box<dyn FnOnce(&mut State) + Send>;

struct State {
    end: DiskLog,
    /// What follows from each batch being written, and from each fetch. The journal answers both in order.
    writes: VecDeque<Sequel>,
    fetches: VecDeque<Box<dyn FnOnce(LogResponse) + Send>>,
    /// Since when the first of the `writes` has been the first.
    writing_since: Instant,
    /// When the write that is being timed was asked for, and how many are before it. One is timed at a time, so that
    /// a stall counts once.
    timed: Option<(Instant, usize)>,
    write_times: RecentDurations,
    /// Those who wait for an entry that has committed, and is not written here yet.
    unanswered: VecDeque<(u64, ApplyResponder<Types>)>,
    /// The newest entries, of which the last `unwritten` are nowhere else yet.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
    unwritten: usize,
    last: Option<LogId>,
    purged: Option<LogId>,
    vote: Option<Vote>,
    applied: Option<LogId>,
    membership: StoredMembership,
    has_snapshot: bool,
}

fn weight(entry: &Entry) -> usize {
    size_of::<Entry>() + if let EntryPayload::Normal(records) = &entry.payload { records.0.len() } else { 0 }
}

impl State {
    fn cached_from(&self) -> u64 {
        self.cache
            .front()
            .map_or(log_metadata::count(self.last.map(types::journal_id)), |entry| entry.log_id.index)
    }

    fn is_written(&self, index: u64) -> bool {
        self.cache.get(self.cache.len() - self.unwritten).is_none_or(|first| index < first.log_id.index)
    }

    fn answer_written(&mut self) {
        while self.unanswered.front().is_some_and(|&(index, _)| self.is_written(index)) {
            self.unanswered.pop_front().into_iter().for_each(|(_, responder)| responder.send(()));
        }
    }

    fn forget_cached(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.cache.retain(keep);
        self.cache_bytes = self.cache.iter().map(weight).sum();
    }
}

impl RaftStorage {
    /// Opens the journal of the node `name`.
    pub fn open(
        disk: Arc<dyn Disk>,
        name: &str,
        settings: &config::Journal,
        cache_limit_bytes: usize,
    ) -> Result<(JournalService, RaftStorage)> {
        let progress = Arc::new(Progress::default());
        let (journal, standing) = opening::open(&disk, name, settings, &progress)?;
        let lineage = &journal.queue_index().log_metadata;
        let purged = standing.get().purged.max(lineage.base);
        let (last, applied) = (lineage.last().max(purged), lineage.applied.max(purged));
        progress.purged.store(log_metadata::count(purged), Relaxed);
        progress.applied.store(log_metadata::count(applied), Relaxed);
        let membership = match lineage.members_at(applied) {
            Some((id, json)) => {
                StoredMembership::new(Some(types::raft_id(*id)), types::read_membership(json)?)
            }
            None => StoredMembership::default(),
        };
        let backup = standing.get().backup.filter(|backup| backup.next_id == journal.queue_index().next_id.0);
        let (bell, core) = (Waker::new()?, settings.core);
        let prepare = move || core.into_iter().for_each(cores::pin);
        let (service, mut ends) = JournalService::start(journal, disk, std::slice::from_ref(&bell), prepare)?;
        let state = State {
            end: ends.remove(0),
            writes: VecDeque::new(),
            fetches: VecDeque::new(),
            writing_since: Instant::now(),
            timed: None,
            write_times: RecentDurations::default(),
            unanswered: VecDeque::new(),
            cache: VecDeque::new(),
            cache_bytes: 0,
            unwritten: 0,
            last: last.map(types::raft_id),
            purged: purged.map(types::raft_id),
            vote: standing.get().vote.map(types::raft_vote),
            applied: applied.map(types::raft_id),
            membership,
            has_snapshot: false,
        };
        let store = RaftStorage {
            id: standing.get().id,
            backup,
            progress,
            journal: service.handle(),
            settings: settings.clone(),
            standing: standing.into(),
            bell,
            state: state.into(),
            written: Notify::new(),
            cache_limit_bytes,
        };
        Ok((service, store))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Takes the journal's answers, for as long as the store is in use.
    pub async fn process_answers(self: Arc<Self>) -> io::Result<()> {
        let alarm = AsyncWaker::new(self.bell.clone())?;
        loop {
            self.exchange(&mut self.state());
            alarm.wait(|| self.state().end.has_work()).await;
        }
    }

    fn exchange(&self, state: &mut State) {
        while let Some(answer) = state.end.poll() {
            if let LogResponse::Committed { .. } = answer {
                state.writes.pop_front().expect("the journal answers what it was asked")(state);
                state.writing_since = Instant::now();
                state.timed = match state.timed {
                    Some((since, 0)) => {
                        state.write_times.add(state.writing_since - since);
                        None
                    }
                    timed => timed.map(|(since, before)| (since, before - 1)),
                };
                self.written.notify_waiters();
            } else {
                state.fetches.pop_front().expect("the journal answers what it was asked")(answer);
            }
        }
        while state.cache_bytes > self.cache_limit_bytes && state.cache.len() > state.unwritten {
            state.cache_bytes -= state.cache.pop_front().as_ref().map_or(0, weight);
        }
    }

    fn write(&self, state: &mut State, records: BytesMut, then: impl FnOnce(&mut State) + Send + 'static) {
        state.end.append(RecordBatch { author: CLUSTER, readers: 0, records });
        if state.writes.is_empty() {
            state.writing_since = Instant::now();
        }
        state.timed.get_or_insert_with(|| (Instant::now(), state.writes.len()));
        state.writes.push_back(Box::new(then));
        self.exchange(state);
    }

    pub fn fetch(&self, fetch: FetchRequest, then: impl FnOnce(LogResponse) + Send + 'static) {
        let state = &mut *self.state();
        state.end.fetch(FetchRequest { reader: CLUSTER, ..fetch });
        state.fetches.push_back(Box::new(then));
        self.exchange(state);
    }

    pub fn has_room(&self) -> bool {
        self.state().end.has_room()
    }

    /// Whether the journal has had something to write for that long, and has not.
    pub fn has_stalled(&self, patience: Duration) -> bool {
        let state = self.state();
        !state.writes.is_empty() && state.writing_since.elapsed() > patience
    }

    /// What a write has lately taken, with its wait for those before it.
    pub fn write_time(&self) -> Duration {
        self.state().write_times.median()
    }

    /// This node, as the log has it.
    pub fn own_member(&self) -> Option<Member> {
        self.state().membership.membership().get_node(&self.id).cloned()
    }

    /// Keeps the other members' addresses for a repair, which may find no `[cluster]`.
    pub fn record_peers(&self, settings: &config::Cluster) -> Result<()> {
        let (mut peers, mut standing) = (settings.members.clone(), self.standing.lock());
        peers.remove(&settings.node);
        if standing.get().peers != peers {
            standing.change(|standing| standing.peers = peers)?;
        }
        Ok(())
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let written = self.written.notified();
            if holds(&self.state()) {
                return;
            }
            written.await;
        }
    }

    /// Waits until the entry, and so all before it, is in the journal.
    pub async fn written(&self, entry: LogId) {
        self.until(|state| state.is_written(entry.index)).await;
    }

    async fn flushed(&self) {
        self.until(|state| state.writes.is_empty()).await;
    }

    /// Runs `question` on the journal's thread.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Journal) -> T + Send + 'static,
    ) -> io::Result<T> {
        let journal = self.journal.clone();
        blocking(move || journal.ask(question)).await
    }

    async fn change_standing(
        self: &Arc<Self>,
        change: impl FnOnce(&mut HardState) + Send + 'static,
    ) -> io::Result<()> {
        let store = self.clone();
        blocking(move || store.standing.lock().change(change)).await
    }

    /// Ends a cut or an installation, which a crash must no longer undo.
    async fn release(self: &Arc<Self>) -> io::Result<()> {
        self.change_standing(|standing| standing.cut = None).await?;
        self.ask(Journal::release).await
    }
}

pub async fn blocking<T: Send + 'static, E: Into<anyhow::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| io::Error::other(format!("{:#}", error.into())))
}
