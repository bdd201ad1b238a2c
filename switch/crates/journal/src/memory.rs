//! The log of `durability = "memory"`: a batch is committed as soon as its readers have it.

use std::collections::VecDeque;
use std::sync::Arc;

use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_config::Config;
use matip_record::log::{FetchRequest, Log, LogResponse, RecordBatch, StoredState};
use matip_record::{MessageId, WorkerId};

pub struct MemoryLog {
    worker: WorkerId,
    mailboxes: Arc<[Mailbox<LogResponse>]>,
    /// Answers not yet sent, in order: one that finds its mailbox full holds up those behind it.
    unsent: VecDeque<(WorkerId, LogResponse)>,
}

impl MemoryLog {
    /// An empty log, with one end for each worker's bell.
    pub fn open(config: &Config, bells: &[Arc<Waker>]) -> (StoredState, Vec<MemoryLog>) {
        let stored = StoredState {
            durable: false,
            standby: false,
            links: config.links.iter().map(|link| link.name.clone()).collect(),
            queues: Vec::new(),
            admin_states: Vec::new(),
            next_id: MessageId(1),
            credit_bytes: limits::UNCOMMITTED_BYTES,
        };
        (stored, MemoryLog::for_workers(bells))
    }

    pub fn for_workers(bells: &[Arc<Waker>]) -> Vec<MemoryLog> {
        let mailboxes = Mailbox::for_each_waker(limits::MAILBOX_BATCHES, bells);
        let end = |worker| MemoryLog {
            worker: WorkerId(worker),
            mailboxes: mailboxes.clone(),
            unsent: VecDeque::new(),
        };
        (0..bells.len() as u8).map(end).collect()
    }
}

impl Log for MemoryLog {
    /// The links' homes keep the bound on memory.
    fn has_room(&self) -> bool {
        true
    }

    fn append(&mut self, batch: RecordBatch) {
        batch.commit(|reader, answer| self.unsent.push_back((reader, answer)));
    }

    fn fetch(&mut self, _: FetchRequest) {
        unreachable!("the engine spills only to a durable log");
    }

    fn poll(&mut self) -> Option<LogResponse> {
        // What others sent comes first: it may have been committed before our own batch was begun.
        if let Some(answer) = self.mailboxes[self.worker.index()].receive() {
            return Some(answer);
        }
        loop {
            let (reader, answer) = self.unsent.pop_front()?;
            if reader == self.worker {
                return Some(answer);
            }
            if let Err(answer) = self.mailboxes[reader.index()].send(answer) {
                self.unsent.push_front((reader, answer));
                return None;
            }
        }
    }

    fn has_work(&self) -> bool {
        !self.unsent.is_empty() || !self.mailboxes[self.worker.index()].is_empty()
    }
}
