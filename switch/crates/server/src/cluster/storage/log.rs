//! Writes the replicated log: appends, truncates and purges entries, and saves the vote.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use matip_common::time::Timestamp;
use matip_journal::replica::{self, EntryHeader, ReplicaProgress};
use openraft::EntryPayload;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use tracing::info;

use super::reader::LogReader;
use super::{RaftStorage, StorageState, blocking, entry_bytes};
use crate::cluster::types::{self, Entry, LogId, Types, Vote};

/// A truncation that removes the checkpoint's segment makes recovery read the whole journal.
const TRUNCATION_TIMEOUT: Duration = Duration::from_hours(1);
/// How long a vote waits for earlier writes before the node checks for a deadlock. Only a restart, which drops the
/// unwritten entries, can end that.
const VOTE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct LogStore(pub Arc<RaftStorage>);

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.0.state.lock();
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: state.last })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        LogReader { storage: self.0.clone(), bookmark: None }
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        // openraft wants all writes in order. It does not purge meanwhile, though earlier writes may need the room.
        while tokio::time::timeout(VOTE_TIMEOUT, self.0.flushed()).await.is_err() {
            let ReplicaProgress { purged, purge_wanted, .. } = &*self.0.progress;
            if !self.0.has_room() && purged.load(Relaxed) < purge_wanted.load(Relaxed) {
                return Err(io::Error::other(
                    "the disk is full, and the archive cannot give way while a vote waits; start it again, and it will",
                ));
            }
        }
        self.0.change_hard_state(move |hard_state| hard_state.vote = Some(types::journal_vote(vote))).await?;
        self.0.state.lock().vote = Some(vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let state = &mut *self.0.state.lock();
        let (mut entries, mut callback) = (entries.into_iter().peekable(), Some(callback));
        while let Some(entry) = entries.next() {
            let (members, records) = match &entry.payload {
                EntryPayload::Blank => (String::new(), &[][..]),
                EntryPayload::Normal(records) => (String::new(), &records.0[..]),
                EntryPayload::Membership(membership) => (types::write_membership(membership), &[][..]),
            };
            let (id, applied) = (types::journal_id(entry.log_id), state.applied.map(types::journal_id));
            let body = EntryHeader { id, applied, members: &members }.encode(records);
            (state.last, state.unwritten) = (Some(entry.log_id), state.unwritten + 1);
            state.cache_bytes += entry_bytes(&entry);
            state.cache.push_back(entry);
            let callback = callback.take_if(|_| entries.peek().is_none());
            let on_written = move |state: &mut StorageState| {
                state.unwritten -= 1;
                state.respond_if_written();
                callback.into_iter().for_each(|callback| callback.io_completed(Ok(())));
            };
            self.0.write(state, body, Box::new(on_written));
        }
        callback.into_iter().for_each(|callback| callback.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let (storage, kept) = (&self.0, replica::count(last.map(types::journal_id)));
        storage.flushed().await;
        let reader = storage.ask(|journal| journal.entry_reader()).await?;
        let Some(position) = blocking(move || reader.locate(kept)).await? else { return Ok(()) };
        info!(from = kept, "taking back entries that no majority got");
        {
            let mut state = storage.state.lock();
            state.retain_cached(|entry| entry.log_id.index < kept);
            state.last = last.max(state.purged);
        }
        storage.change_hard_state(move |hard_state| hard_state.cut = Some(position)).await?;
        loop {
            let settings = storage.settings.clone();
            let (journal, now) = (storage.journal.clone(), Timestamp::now());
            let cut = move || {
                journal.ask_within(TRUNCATION_TIMEOUT, move |it| it.truncate(position, &settings, now))
            };
            if blocking(cut).await?.map_err(io::Error::other)? {
                return storage.clear_rollback_point().await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The entries stay in the files, as the archive, until retention removes them. Later entries may be waiting for
    /// just that room, so this waits only for `last` to be written.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.written(last).await;
        self.0.change_hard_state(move |hard_state| hard_state.purged = Some(types::journal_id(last))).await?;
        let mut state = self.0.state.lock();
        state.retain_cached(|entry| entry.log_id.index > last.index);
        (state.purged, state.last) = (Some(last), state.last.max(Some(last)));
        self.0.progress.purged.store(last.index + 1, Relaxed);
        Ok(())
    }
}
