//! The queues between the workers and the thread that serves their log: the commit thread, or a cluster leader's.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_record::WorkerId;
use matip_record::log::{FetchRequest, Log, LogResponse, RecordBatch};

/// Staging less than this takes no longer than waking a thread for it.
const STAGE_AHEAD_BYTES: usize = 256 << 10;

pub enum LogRequest {
    Append(RecordBatch),
    Fetch(FetchRequest),
}

/// One queue of requests, and a queue of responses for each worker. The flags are hints that guard no other memory, so
/// relaxed ordering is enough.
pub struct LogChannel {
    pub requests: Mailbox<LogRequest>,
    responses: Arc<[Mailbox<LogResponse>]>,
    has_room: AtomicBool,
    closed: AtomicBool,
    /// The thread that is unparked when many bytes wait, and roughly how many do.
    pub(crate) stager: OnceLock<Thread>,
    waiting_bytes: AtomicUsize,
}

impl LogChannel {
    /// `server` wakes the thread that takes the requests.
    pub fn new(server: Arc<Waker>, workers: &[Arc<Waker>], has_room: bool) -> Arc<LogChannel> {
        Arc::new(LogChannel {
            requests: Mailbox::new(limits::MAILBOX_BATCHES * workers.len(), server),
            responses: Mailbox::for_each_waker(limits::MAILBOX_BATCHES, workers),
            has_room: has_room.into(),
            closed: false.into(),
            stager: OnceLock::new(),
            waiting_bytes: 0.into(),
        })
    }

    /// Makes each worker's end of the channel.
    pub fn worker_logs(self: &Arc<LogChannel>) -> Vec<DiskLog> {
        let end = |worker| DiskLog { worker, channel: self.clone(), unsent: VecDeque::new() };
        (0..self.responses.len() as u8).map(WorkerId).map(end).collect()
    }

    fn send(&self, request: LogRequest) -> Result<(), LogRequest> {
        let bytes = if let LogRequest::Append(batch) = &request { batch.records.len() } else { 0 };
        self.requests.send(request)?;
        if let Some(stager) = self.stager.get()
            && self.waiting_bytes.fetch_add(bytes, Relaxed) + bytes >= STAGE_AHEAD_BYTES
        {
            stager.unpark();
        }
        Ok(())
    }

    pub fn take_requests(&self) -> impl Iterator<Item = LogRequest> {
        self.waiting_bytes.store(0, Relaxed);
        std::iter::from_fn(|| self.requests.receive())
    }

    pub fn set_room(&self, has_room: bool) {
        if self.has_room.load(Relaxed) != has_room {
            self.has_room.store(has_room, Relaxed);
        }
    }

    pub fn answer(&self, reader: WorkerId, response: LogResponse) {
        self.send_blocking(&self.responses[reader.index()], response);
    }

    /// Retries until the mailbox has room. That is soon, since every mailbox is read until the channel closes.
    pub fn send_blocking<T>(&self, mailbox: &Mailbox<T>, mut item: T) {
        while let Err(refused) = mailbox.send(item) {
            if self.is_closed() {
                return;
            }
            item = refused;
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

/// One worker's end of a [`LogChannel`].
pub struct DiskLog {
    worker: WorkerId,
    channel: Arc<LogChannel>,
    /// Requests that wait for the next poll, or for room in the mailbox.
    unsent: VecDeque<LogRequest>,
}

impl Log for DiskLog {
    fn has_room(&self) -> bool {
        self.channel.has_room.load(Relaxed)
    }

    fn append(&mut self, batch: RecordBatch) {
        self.unsent.push_back(LogRequest::Append(batch));
    }

    fn fetch(&mut self, fetch: FetchRequest) {
        self.unsent.push_back(LogRequest::Fetch(fetch));
    }

    fn poll(&mut self) -> Option<LogResponse> {
        while let Some(request) = self.unsent.pop_front() {
            if let Err(request) = self.channel.send(request) {
                self.unsent.push_front(request);
                break;
            }
        }
        self.channel.responses[self.worker.index()].receive()
    }

    fn has_work(&self) -> bool {
        !self.unsent.is_empty() || !self.channel.responses[self.worker.index()].is_empty()
    }
}
