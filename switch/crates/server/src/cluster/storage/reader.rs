//! Reads the replicated log: the newest entries from the cache, and the rest from the segments.

use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use matip_journal::format::LogPosition;
use matip_journal::replica::EntryHeader;
use openraft::storage::RaftLogReader;
use openraft::{EntryPayload, LogIdOptionExt};

use super::{RaftStorage, blocking, entry_bytes};
use crate::cluster::types::{self, Entry, LogId, Records, Types, Vote};

/// About how many bytes one request carries to a node that is behind.
const SEND_BYTES: usize = 2 << 20;

pub struct LogReader {
    pub(super) storage: Arc<RaftStorage>,
    pub(super) bookmark: Option<(u64, LogPosition)>,
}

fn entry(header: &EntryHeader<'_>, records: &[u8]) -> io::Result<Entry> {
    let payload = match (header.members, records) {
        ("", []) => EntryPayload::Blank,
        ("", records) => EntryPayload::Normal(Records(Bytes::copy_from_slice(records))),
        (members, _) => EntryPayload::Membership(types::read_membership(members)?),
    };
    Ok(Entry { log_id: types::raft_id(header.id), payload })
}

impl LogReader {
    /// Reads those entries in `range` that exist, until they add up to about `bytes`.
    async fn read(&mut self, mut range: Range<u64>, mut bytes: usize) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        // The cache moves on while the files are read, so it may take several rounds to reach it.
        while bytes > 0 && !range.is_empty() {
            let count = entries.len();
            let on_disk = self.read_cache(&mut range, bytes, &mut entries);
            if !on_disk.is_empty() {
                entries.extend(self.read_files(on_disk.clone(), bytes).await?);
            }
            bytes = bytes.saturating_sub(entries[count..].iter().map(entry_bytes).sum());
            range.start = entries[count..].last().map_or(on_disk.end, |entry| entry.log_id.index + 1);
        }
        match entries.windows(2).find(|pair| pair[0].log_id.index + 1 != pair[1].log_id.index) {
            Some(pair) => Err(lost(pair[0].log_id.index + 1)),
            None => Ok(entries),
        }
    }

    /// Narrows `range` to the log, and reads it from the cache. If its start is not cached, this reads nothing, and
    /// returns the part that must come from the files.
    fn read_cache(&self, range: &mut Range<u64>, bytes: usize, entries: &mut Vec<Entry>) -> Range<u64> {
        let state = self.storage.state.lock();
        *range = range.start.max(state.purged.next_index())..range.end.min(state.last.next_index());
        let Some(skipped) = range.start.checked_sub(state.cached_from()) else {
            return range.start..range.end.min(state.cached_from());
        };
        let mut taken = 0;
        for entry in state.cache.iter().skip(skipped as usize) {
            if entry.log_id.index >= range.end || taken >= bytes {
                break;
            }
            taken += entry_bytes(entry);
            entries.push(entry.clone());
        }
        range.end..range.end
    }

    async fn read_files(&mut self, range: Range<u64>, bytes: usize) -> io::Result<Vec<Entry>> {
        let reader = self.storage.ask(|journal| journal.entry_reader()).await?;
        let (mut bookmark, mut entries) = (self.bookmark, Vec::new());
        let read = move || {
            let take = |header: EntryHeader<'_>, records: &[u8]| entries.push(entry(&header, records));
            reader.read(range, bytes, &mut bookmark, take).map(|()| (entries, bookmark))
        };
        let entries;
        (entries, self.bookmark) = blocking(read).await?;
        entries.into_iter().collect()
    }
}

fn lost(index: u64) -> io::Error {
    io::Error::other(format!(
        "entry {index} cannot be read from the journal; empty this node's data directory, and it will catch up"
    ))
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let entries = self.read(start..end, SEND_BYTES).await?;
        let state = self.storage.state.lock();
        let expected = (state.purged.next_index()..state.last.next_index().min(end)).contains(&start);
        match entries.first() {
            Some(first) if expected && first.log_id.index != start => Err(lost(start)),
            _ => Ok(entries),
        }
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.storage.state.lock().vote)
    }

    /// The last entry of each term. openraft would otherwise search a week's archive for them.
    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        self.storage.flushed().await;
        let terms = self.storage.ask(|journal| journal.queue_index().log_metadata.terms.clone()).await?;
        let (first, last) = range.into_inner();
        let ends = terms.into_iter().map(types::raft_id);
        Ok(ends.filter(|end| (first.index..last.index).contains(&end.index)).chain([last]).collect())
    }
}
