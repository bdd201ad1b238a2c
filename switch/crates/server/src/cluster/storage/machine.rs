//! The state machine. The ledger has folded each entry when it was written, so applying one only notes that it
//! stays. That leaves snapshots.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::{Stream, TryStreamExt};
use matip_journal::replica::log_metadata;
use matip_journal::replica::log_metadata::RaftLogMetadata;
use matip_record as record;
use matip_record::MessageId;
use openraft::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use tracing::info;

use super::{RaftStorage, blocking};
use crate::cluster::types;
use crate::cluster::types::{LogId, SnapshotMeta, StoredMembership, Types};

/// Less than half of the smallest segment.
const BATCH_BYTES: usize = 96 << 10;
/// So many batches of a snapshot wait for the journal at a time.
const BATCHES_AHEAD: usize = 32;

/// A snapshot of our own is `None`: it is read from the journal while it is sent.
pub type RaftSnapshot = SnapshotOf<Types, Option<SnapshotFile>>;

/// The records of a snapshot that has come from the leader, in a file without a name.
pub struct SnapshotFile {
    file: File,
    pub next_id: MessageId,
}

impl SnapshotFile {
    pub fn new(store: &RaftStorage) -> io::Result<SnapshotFile> {
        Ok(SnapshotFile {
            file: tempfile::tempfile_in(store.journal.disk().path(""))?,
            next_id: MessageId(0),
        })
    }

    pub fn add(&mut self, records: &[u8]) -> io::Result<()> {
        self.file.write_all(records)
    }
}

#[derive(Clone)]
pub struct StateMachine(pub Arc<RaftStorage>);

impl StateMachine {
    fn snapshot(&self) -> RaftSnapshot {
        let state = self.0.state();
        let meta = SnapshotMeta { last_log_id: state.applied, last_membership: state.membership.clone() };
        RaftSnapshot { meta, snapshot: None }
    }

    fn note_applied(&self, id: Option<LogId>, membership: Option<StoredMembership>) {
        let mut state = self.0.state();
        state.applied = id;
        membership.into_iter().for_each(|membership| state.membership = membership);
        self.0.progress.applied.store(log_metadata::count(id.map(types::journal_id)), Relaxed);
    }

    /// Puts the snapshot in the place of the ledger. The segments stay, as this node's archive.
    async fn replace_ledger(&self, meta: &SnapshotMeta, spool: Option<SnapshotFile>) -> io::Result<()> {
        let (store, next_id) = (&self.0, spool.as_ref().map_or(MessageId(0), |spool| spool.next_id));
        let start = loop {
            match store.ask(move |journal| journal.begin_install(next_id)).await? {
                Some(start) => break start,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        };
        store.change_standing(move |standing| standing.cut = Some(start)).await?;
        let mut reset = BytesMut::new();
        RaftLogMetadata::write_reset(&mut reset);
        store.write(&mut store.state(), reset, |_| {});
        if let Some(SnapshotFile { mut file, .. }) = spool {
            file.rewind()?;
            let store = store.clone();
            let runtime = tokio::runtime::Handle::current();
            blocking(move || {
                each_batch(file, |records| {
                    runtime.block_on(store.until(|state| state.writes.len() < BATCHES_AHEAD));
                    store.write(&mut store.state(), records, |_| {});
                })
            })
            .await?;
        }
        store.flushed().await;

        let (base, members) = (meta.last_log_id.map(types::journal_id), &meta.last_membership);
        let roll =
            members.log_id().map(|id| (types::journal_id(id), types::write_membership(members.membership())));
        let since = store.ask(|journal| journal.end()).await?;
        let mut end = BytesMut::new();
        RaftLogMetadata {
            since,
            base,
            applied: base,
            terms: Vec::new(),
            memberships: roll.into_iter().collect(),
        }
        .write_record(&mut end);
        store.write(&mut store.state(), end, |_| {});
        store.flushed().await;
        {
            let mut state = store.state();
            state.forget_cached(|_| false);
            (state.last, state.purged) = (meta.last_log_id, meta.last_log_id);
        }
        store.release().await
    }
}

/// Cuts a file of records into batches.
fn each_batch(file: File, mut take: impl FnMut(BytesMut)) -> io::Result<()> {
    let (mut file, mut bytes) = (BufReader::new(file), Vec::new());
    while (&mut file).take(BATCH_BYTES as u64).read_to_end(&mut bytes)? > 0 {
        let whole: usize = record::split(&bytes).map(<[u8]>::len).sum();
        if whole > 0 {
            take(bytes.drain(..whole).as_slice().into());
        }
    }
    if bytes.is_empty() { Ok(()) } else { Err(io::Error::other("the snapshot ends within a record")) }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Option<SnapshotFile>;
    type SnapshotBuilder = StateMachine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta { last_log_id, last_membership } = self.snapshot().meta;
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let membership = match entry.payload {
                EntryPayload::Membership(membership) => {
                    Some(StoredMembership::new(Some(entry.log_id), membership))
                }
                _ => None,
            };
            self.note_applied(Some(entry.log_id), membership);
            // The others may be a majority without us, and workers read what is committed from our journal. To wait
            // for that here would hold up the purge that gives a full disk room.
            if let Some(responder) = responder {
                let mut state = self.0.state();
                state.unanswered.push_back((entry.log_id.index, responder));
                state.answer_written();
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, spool: Option<SnapshotFile>) -> io::Result<()> {
        self.0.flushed().await;
        let last = meta.last_log_id.map(types::journal_id);
        // If the log has that very entry, the ledger is as good already, and openraft keeps the entries after it.
        if !self
            .0
            .ask(move |journal| last.is_some_and(|last| journal.queue_index().log_metadata.holds(last)))
            .await?
        {
            self.replace_ledger(meta, spool).await?;
            info!(entries = log_metadata::count(last), "caught up from the leader's snapshot");
        }
        self.note_applied(meta.last_log_id, Some(meta.last_membership.clone()));
        self.0.state().has_snapshot = true;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        let has_snapshot = self.0.state().has_snapshot;
        Ok(has_snapshot.then(|| self.snapshot()))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Option<SnapshotFile>;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        self.0.state().has_snapshot = true;
        Ok(self.snapshot())
    }
}
