//! The queues between the workers and a thread that serves their log: the journal's, or in a cluster the leader's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_record::WorkerId;
use matip_record::log::{FetchRequest, Log, LogResponse, RecordBatch};

pub enum LogRequest {
    Append(RecordBatch),
    Fetch(FetchRequest),
}

/// The flags are relaxed: each is a hint that guards no other memory.
pub struct LogChannel {
    pub requests: Mailbox<LogRequest>,
    answers: Arc<[Mailbox<LogResponse>]>,
    has_room: AtomicBool,
    closed: AtomicBool,
}

impl LogChannel {
    /// `server` is the bell of the thread that takes the requests.
    pub fn new(server: Arc<Waker>, workers: &[Arc<Waker>], has_room: bool) -> Arc<LogChannel> {
        Arc::new(LogChannel {
            requests: Mailbox::new(limits::MAILBOX_BATCHES * workers.len(), server),
            answers: Mailbox::for_each_waker(limits::MAILBOX_BATCHES, workers),
            has_room: has_room.into(),
            closed: false.into(),
        })
    }

    /// One for each worker.
    pub fn worker_logs(self: &Arc<LogChannel>) -> Vec<DiskLog> {
        let end = |worker| DiskLog { worker: WorkerId(worker), hatch: self.clone(), unsent: VecDeque::new() };
        (0..self.answers.len() as u8).map(end).collect()
    }

    pub fn set_room(&self, has_room: bool) {
        if self.has_room.load(Relaxed) != has_room {
            self.has_room.store(has_room, Relaxed);
        }
    }

    pub fn answer(&self, reader: WorkerId, answer: LogResponse) {
        self.send_blocking(&self.answers[reader.index()], answer);
    }

    /// Until the hatch is closed, every mailbox is being emptied, so the wait is short.
    pub fn send_blocking<T>(&self, mailbox: &Mailbox<T>, mut item: T) {
        while let Err(back) = mailbox.send(item) {
            if self.is_closed() {
                return;
            }
            item = back;
            std::thread::yield_now();
        }
    }

    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}

/// One worker's end of the journal.
pub struct DiskLog {
    worker: WorkerId,
    hatch: Arc<LogChannel>,
    /// Requests that found the mailbox full.
    unsent: VecDeque<LogRequest>,
}

impl DiskLog {
    fn send(&mut self) {
        while let Some(request) = self.unsent.pop_front() {
            if let Err(request) = self.hatch.requests.send(request) {
                return self.unsent.push_front(request);
            }
        }
    }
}

impl Log for DiskLog {
    fn has_room(&self) -> bool {
        self.hatch.has_room.load(Relaxed)
    }

    fn append(&mut self, batch: RecordBatch) {
        self.unsent.push_back(LogRequest::Append(batch));
    }

    fn fetch(&mut self, fetch: FetchRequest) {
        self.unsent.push_back(LogRequest::Fetch(fetch));
    }

    fn poll(&mut self) -> Option<LogResponse> {
        self.send();
        self.hatch.answers[self.worker.index()].receive()
    }

    fn has_work(&self) -> bool {
        !self.unsent.is_empty() || !self.hatch.answers[self.worker.index()].is_empty()
    }
}
