//! Figures on how full the journal and its queues are. None takes longer to get for a longer backlog.

use std::ops::Range;

use matip_common::time::Timestamp;
use matip_record::{LinkId, QueueId};
use matip_wire::Priority;

use crate::queue_index::RecordLocation;
use crate::{Journal, QueueIndex, ReadPlan};

#[derive(Clone, Copy, Default)]
pub struct JournalStats {
    /// The length of all segments, including what is not written yet.
    pub bytes: u64,
    pub segments: usize,
    /// The bytes of the messages that are queued or intercepted.
    pub undelivered_bytes: u64,
    pub intercepted: u64,
    /// Whether senders are pushed back for lack of disk space.
    pub full: bool,
    /// The archive has every message since this time.
    pub oldest: Timestamp,
    /// Whether the archive lacks the room to keep messages for `retain_for`.
    pub cut_short: bool,
}

/// A queue in which deliveries are waiting.
#[derive(Clone, Copy)]
pub struct WaitingQueue {
    pub queue: QueueId,
    pub depth: u64,
    /// The position of the first delivery, and where its record is.
    pub first: (u64, RecordLocation),
}

fn waiting_queue(index: &QueueIndex, queue: QueueId) -> Option<WaitingQueue> {
    let slots = index.slots(queue)?;
    Some(WaitingQueue { queue, depth: slots.waiting, first: slots.first_waiting()? })
}

/// The queues that are not empty, of the links with these numbers.
pub fn waiting_queues(index: &QueueIndex, links: Range<usize>) -> Vec<WaitingQueue> {
    let queues_of = |link| Priority::ALL.map(|priority| QueueId { link: LinkId(link as u32), priority });
    links.flat_map(queues_of).filter_map(|queue| waiting_queue(index, queue)).collect()
}

/// Returns those of `queues` that are not empty, and a plan that reads their first messages in the same order, each
/// record once. Returns `None` while the queue index is ahead of the disk.
pub fn first_messages(journal: &Journal, queues: &[QueueId]) -> Option<(Vec<WaitingQueue>, ReadPlan)> {
    let log = journal.readable()?;
    let mut all: Vec<_> = queues.iter().filter_map(|&queue| waiting_queue(&log.index, queue)).collect();
    all.sort_unstable_by_key(|waiting| waiting.first.1);
    let mut locations: Vec<_> = all.iter().map(|waiting| waiting.first.1).collect();
    locations.dedup();
    Some((all, log.plan_read(locations)))
}
