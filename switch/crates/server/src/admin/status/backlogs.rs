//! The depth and age of every queue, by the journal's ledger, which alone knows what is on disk only.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_journal::service::JournalHandle;
use matip_journal::stats;
use matip_journal::stats::{JournalStats, WaitingQueue};
use matip_journal::store::Journal;
use matip_record as record;
use matip_record::{LinkId, MessageRecord, QueueId};
use matip_wire::Priority;

use super::monitor::slices;

/// No commit on a sound disk takes this long.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Backlogs {
    pub figures: JournalStats,
    pub free_bytes: u64,
    /// Each with the arrival of its first share, which is read from disk once.
    queues: HashMap<QueueId, (WaitingQueue, Option<Timestamp>)>,
    /// Each question holds a clone until it has been answered.
    unanswered: Arc<()>,
}

impl Backlogs {
    /// Fails if the journal is stuck, and leaves the last figures.
    pub fn refresh(&mut self, journal: &JournalHandle, links: usize) -> Result<()> {
        // Questions must not pile up in the mailbox that batches need.
        ensure!(Arc::strong_count(&self.unanswered) == 1, "the journal has yet to answer");
        self.figures = self.ask(journal, Journal::stats)?;
        self.free_bytes = journal.disk().space().unwrap_or_default().free;
        let mut queues = HashMap::default();
        for links in slices(links) {
            for waiting in self.ask(journal, |journal| stats::waiting_queues(journal.queue_index(), links))? {
                let same = self.queues.get(&waiting.queue).filter(|(old, _)| old.first.0 == waiting.first.0);
                queues.insert(waiting.queue, (waiting, same.and_then(|&(_, arrival)| arrival)));
            }
        }
        self.queues = queues;
        let undated = self.queues.values().filter(|(_, arrival)| arrival.is_none());
        let mut undated: Vec<_> = undated.map(|&(waiting, _)| waiting).collect();
        // Neighbours on disk are read together.
        undated.sort_unstable_by_key(|waiting| waiting.first.1);
        undated.chunks(limits::STATUS_SLICE_LINKS).try_for_each(|queues| self.date(journal, queues))
    }

    /// Looks the queues up afresh, since only the places of shares that still wait can be read.
    fn date(&mut self, journal: &JournalHandle, queues: &[WaitingQueue]) -> Result<()> {
        let ids: Vec<_> = queues.iter().map(|waiting| waiting.queue).collect();
        let Some((firsts, reading)) =
            self.ask(journal, move |journal| stats::first_messages(journal, &ids))?
        else {
            return Ok(());
        };
        // Delivery reports damage when it gets there. Here it only leaves an age unknown.
        let records = reading.run(&**journal.disk()).unwrap_or_default();
        for (same, record) in firsts.chunk_by(|a, b| a.first.1 == b.first.1).zip(record::split(&records)) {
            let arrival = MessageRecord::parse(record).map(|message| message.received());
            self.queues.extend(same.iter().map(|&waiting| (waiting.queue, (waiting, arrival))));
        }
        Ok(())
    }

    fn ask<T: Send + 'static>(
        &self,
        journal: &JournalHandle,
        question: impl FnOnce(&Journal) -> T + Send + 'static,
    ) -> Result<T> {
        let unanswered = self.unanswered.clone();
        journal.ask_within(PATIENCE, move |journal| (question(journal), drop(unanswered)).0)
    }

    /// The depth for each priority, and the earliest arrival among the first of each.
    pub fn of(&self, link: LinkId) -> ([u64; 4], Option<Timestamp>) {
        let queues = Priority::ALL.map(|priority| self.queues.get(&QueueId { link, priority }));
        let oldest = queues.iter().flatten().filter_map(|(_, arrival)| *arrival).min();
        (queues.map(|queue| queue.map_or(0, |(waiting, _)| waiting.depth)), oldest)
    }
}
