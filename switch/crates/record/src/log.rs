//! The seam between a worker's engine and whatever makes its messages safe.

use bytes::{Bytes, BytesMut};
use foldhash::HashSet;

use crate::{AdminState, LinkId, MessageId, QueueId, QueuePositions, WorkerId};

/// One worker's end of the log that all workers share. No method blocks.
pub trait Log {
    /// Whether there is room for new messages. Other records are always taken: they are what makes room.
    fn has_room(&self) -> bool;

    fn append(&mut self, batch: RecordBatch);

    /// Asks for shares that the engine did not keep in memory. Only a durable log is asked.
    fn fetch(&mut self, fetch: FetchRequest);

    /// The next answer. A worker's batches commit in the order appended, and a batch that is appended
    /// after another was seen committed reaches every worker after that one.
    fn poll(&mut self) -> Option<LogResponse>;

    /// Whether `poll` should be called before the worker sleeps. When that becomes so, its bell is rung.
    fn has_work(&self) -> bool;
}

/// Whole records, which commit together or not at all.
pub struct RecordBatch {
    pub author: WorkerId,
    /// One bit for each worker that is to hear of the commit: the author, and the homes of the links named.
    pub readers: u64,
    pub records: BytesMut,
}

impl RecordBatch {
    /// The answer for each reader, the author's last: when it has its own, all others have theirs.
    pub fn commit(self, mut tell: impl FnMut(WorkerId, LogResponse)) {
        let RecordBatch { author, readers, records } = self;
        let records = records.freeze();
        let mut others = readers & !author.bit();
        while others != 0 {
            tell(
                WorkerId(others.trailing_zeros() as u8),
                LogResponse::Committed { author, records: records.clone() },
            );
            others &= others - 1;
        }
        tell(author, LogResponse::Committed { author, records });
    }
}

/// Asks for the queued shares from position `from` up to `until`, or as many as make about `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct FetchRequest {
    pub reader: WorkerId,
    pub queue: QueueId,
    pub from: u64,
    pub until: u64,
    pub bytes: usize,
}

pub enum LogResponse {
    Committed {
        author: WorkerId,
        records: Bytes,
    },
    /// The message records of all that is queued from the position asked for up to `until`, in order.
    Fetched {
        queue: QueueId,
        until: u64,
        records: Bytes,
    },
}

/// What the log holds at start-up.
#[derive(Clone, Debug, Default)]
pub struct StoredState {
    /// Whether the log outlives the process, and can be asked for a backlog.
    pub durable: bool,
    /// Whether another node of a cluster does the work. The engine then takes no connection and dials nobody.
    pub standby: bool,
    /// The name of each link ever seen. A link's number is its index here.
    pub links: Vec<String>,
    pub queues: Vec<StoredQueue>,
    /// Of the links that have any.
    pub admin_states: Vec<(LinkId, AdminState)>,
    pub next_id: MessageId,
    /// The bytes that one worker may have appended and not yet seen committed.
    pub credit_bytes: usize,
}

impl StoredState {
    /// Numbers the configured links that are new, and returns the records that tell the log so.
    pub fn register_links<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> BytesMut {
        let known: HashSet<String> = self.links.iter().cloned().collect();
        let mut records = BytesMut::new();
        for name in names.filter(|name| !known.contains(*name)) {
            crate::write_link(&mut records, LinkId(self.links.len() as u32), name, Default::default());
            self.links.push(name.to_owned());
        }
        records
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StoredQueue {
    pub queue: QueueId,
    pub positions: QueuePositions,
    /// The position of the first share that waits, or the tail.
    pub first: u64,
    pub depth: u64,
}
