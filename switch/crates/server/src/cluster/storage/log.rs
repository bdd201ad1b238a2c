//! Writing the replicated log: entries, the vote, and taking entries back.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use matip_common::time::Timestamp;
use matip_journal::replica::log_metadata::EntryHeader;
use matip_journal::replica::{Progress, log_metadata};
use openraft::EntryPayload;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use tracing::info;

use super::reader::Reader;
use super::{RaftStorage, blocking, weight};
use crate::cluster::types;
use crate::cluster::types::{Entry, LogId, Types, Vote};

/// A cut that removes the checkpoint's segment has the whole journal read again.
const CUT_PATIENCE: Duration = Duration::from_hours(1);
/// How long a vote waits before the node sees whether only a restart, which drops what is unwritten, can end the wait.
const VOTE_PATIENCE: Duration = Duration::from_secs(10);

pub struct LogStore(pub Arc<RaftStorage>);

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.0.state();
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: state.last })
    }

    async fn get_log_reader(&mut self) -> Reader {
        Reader::new(self.0.clone())
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        // openraft wants all writes in order. Nor does it purge meanwhile, which those before may need for room.
        while tokio::time::timeout(VOTE_PATIENCE, self.0.flushed()).await.is_err() {
            let Progress { purged, unwanted, .. } = &*self.0.progress;
            if !self.0.has_room() && purged.load(Relaxed) < unwanted.load(Relaxed) {
                return Err(io::Error::other(
                    "the disk is full, and the archive cannot give way while a vote waits; start it again, and it will",
                ));
            }
        }
        self.0.change_standing(move |standing| standing.vote = Some(types::journal_vote(vote))).await?;
        self.0.state().vote = Some(vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let state = &mut *self.0.state();
        let (mut entries, mut callback) = (entries.into_iter().peekable(), Some(callback));
        while let Some(entry) = entries.next() {
            let (members, records) = match &entry.payload {
                EntryPayload::Blank => (String::new(), &[][..]),
                EntryPayload::Normal(records) => (String::new(), &records.0[..]),
                EntryPayload::Membership(membership) => (types::write_membership(membership), &[][..]),
            };
            let mark = EntryHeader {
                id: types::journal_id(entry.log_id),
                applied: state.applied.map(types::journal_id),
                members: &members,
            };
            let body = mark.encode(records);
            (state.last, state.unwritten) = (Some(entry.log_id), state.unwritten + 1);
            state.cache_bytes += weight(&entry);
            state.cache.push_back(entry);
            let callback = callback.take_if(|_| entries.peek().is_none());
            self.0.write(state, body, move |state| {
                state.unwritten -= 1;
                state.answer_written();
                callback.into_iter().for_each(|callback| callback.io_completed(Ok(())));
            });
        }
        callback.into_iter().for_each(|callback| callback.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let (store, kept) = (&self.0, log_metadata::count(last.map(types::journal_id)));
        store.flushed().await;
        let shelved = store.ask(|journal| journal.entry_reader()).await?;
        let Some(spot) = blocking(move || shelved.locate(kept)).await? else { return Ok(()) };
        info!(from = kept, "taking back entries that no majority got");
        {
            let mut state = store.state();
            state.forget_cached(|entry| entry.log_id.index < kept);
            state.last = last.max(state.purged);
        }
        store.change_standing(move |standing| standing.cut = Some(spot)).await?;
        loop {
            let settings = store.settings.clone();
            let (journal, now) = (store.journal.clone(), Timestamp::now());
            let cut = move || journal.ask_within(CUT_PATIENCE, move |it| it.cut_back(spot, &settings, now));
            if blocking(cut).await?.map_err(io::Error::other)? {
                return store.release().await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The entries stay in the files, as the archive, until retention removes them. Later ones may be waiting for
    /// just that room, so this does not wait for them.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.written(last).await;
        self.0.change_standing(move |standing| standing.purged = Some(types::journal_id(last))).await?;
        let mut state = self.0.state();
        state.forget_cached(|entry| entry.log_id.index > last.index);
        (state.purged, state.last) = (Some(last), state.last.max(Some(last)));
        self.0.progress.purged.store(last.index + 1, Relaxed);
        Ok(())
    }
}
