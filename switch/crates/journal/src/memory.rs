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
    /// Responses that are not sent yet, in order. One that finds its mailbox full holds up those behind it.
    unsent: VecDeque<(WorkerId, LogResponse)>,
}

impl MemoryLog {
    /// Makes an empty log, with one end for each worker's waker.
    pub fn open(config: &Config, wakers: &[Arc<Waker>]) -> (StoredState, Vec<MemoryLog>) {
        let stored = StoredState {
            links: config.links.iter().map(|link| link.name.clone()).collect(),
            next_id: MessageId(1),
            credit_bytes: limits::UNCOMMITTED_BYTES,
            ..StoredState::default()
        };
        (stored, MemoryLog::for_workers(wakers))
    }

    pub fn for_workers(wakers: &[Arc<Waker>]) -> Vec<MemoryLog> {
        let mailboxes = Mailbox::for_each_waker(limits::MAILBOX_BATCHES, wakers);
        let end = |worker| MemoryLog { worker, mailboxes: mailboxes.clone(), unsent: VecDeque::new() };
        (0..wakers.len() as u8).map(WorkerId).map(end).collect()
    }
}

impl Log for MemoryLog {
    /// Memory is bounded by the workers that own the links, not by this log.
    fn has_room(&self) -> bool {
        true
    }

    fn append(&mut self, batch: RecordBatch) {
        batch.commit(|reader, response| self.unsent.push_back((reader, response)));
    }

    fn fetch(&mut self, _: FetchRequest) {
        unreachable!("the engine spills only to a durable log");
    }

    fn poll(&mut self) -> Option<LogResponse> {
        // Other workers' batches come first, since they may have been committed before this worker's batch was begun.
        if let Some(response) = self.mailboxes[self.worker.index()].receive() {
            return Some(response);
        }
        loop {
            let (reader, response) = self.unsent.pop_front()?;
            if reader == self.worker {
                return Some(response);
            }
            if let Err(response) = self.mailboxes[reader.index()].send(response) {
                self.unsent.push_front((reader, response));
                return None;
            }
        }
    }

    fn has_work(&self) -> bool {
        !self.unsent.is_empty() || !self.mailboxes[self.worker.index()].is_empty()
    }
}
