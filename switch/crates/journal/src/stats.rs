//! How full the journal and its queues are. No answer takes longer for a longer backlog.

use std::ops::Range;

use matip_common::time::Timestamp;
use matip_record::{LinkId, QueueId};
use matip_wire::Priority;

use super::index::Place;
use super::queue_index::QueueIndex;
use super::read_plan::ReadPlan;
use super::store::Journal;

#[derive(Clone, Copy, Default)]
pub struct JournalStats {
    /// Of all segments, whether written yet or not.
    pub bytes: u64,
    pub segments: usize,
    /// Of the messages that are queued or intercepted.
    pub undelivered_bytes: u64,
    pub intercepted: u64,
    /// Whether senders are pushed back for lack of disk.
    pub full: bool,
    /// The archive has every message since.
    pub oldest: Timestamp,
    /// Whether it lacks the room to keep them for `retain_for`.
    pub cut_short: bool,
}

/// A queue in which something waits.
#[derive(Clone, Copy)]
pub struct WaitingQueue {
    pub queue: QueueId,
    pub depth: u64,
    /// The position of its first share, and where that is.
    pub first: (u64, Place),
}

/// Of the links with these numbers.
pub fn waiting_queues(ledger: &QueueIndex, links: Range<usize>) -> Vec<WaitingQueue> {
    let queues =
        links.flat_map(|link| Priority::ALL.map(|priority| QueueId { link: LinkId(link as u32), priority }));
    queues.filter_map(|queue| WaitingQueue::of(ledger, queue)).collect()
}

impl WaitingQueue {
    fn of(ledger: &QueueIndex, queue: QueueId) -> Option<WaitingQueue> {
        let index = ledger.index(queue)?;
        Some(WaitingQueue { queue, depth: index.waiting(), first: index.first_waiting()? })
    }
}

/// Those of the queues in which something waits, and how to read their first messages in that order, each once.
pub fn first_messages(journal: &Journal, queues: &[QueueId]) -> Option<(Vec<WaitingQueue>, ReadPlan)> {
    let mut all: Vec<_> =
        queues.iter().filter_map(|&queue| WaitingQueue::of(journal.queue_index(), queue)).collect();
    all.sort_unstable_by_key(|waiting| waiting.first.1);
    let mut places: Vec<_> = all.iter().map(|waiting| waiting.first.1).collect();
    places.dedup();
    journal.is_written().then(|| (all, journal.reading(places)))
}
