//! The interface between a worker's engine and the log that stores its records: in memory, on disk or in a cluster.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::{AdminState, DeliveryIndex, LinkId, MessageId, QueueId, QueuePositions, WorkerId};

/// One worker's end of the log that all workers share. No method blocks.
pub trait Log {
    /// Whether there is room for new messages. Other records are always accepted, because outcomes are what makes room.
    fn has_room(&self) -> bool;

    fn append(&mut self, batch: RecordBatch);

    /// Asks for deliveries that the engine did not keep in memory. Only a durable log is asked.
    fn fetch(&mut self, fetch: FetchRequest);

    /// Returns the next response. A worker's batches commit in the order appended. If a batch is appended after another was
    /// seen to commit, every worker gets it after that other one.
    fn poll(&mut self) -> Option<LogResponse>;

    /// Whether `poll` should be called before the worker sleeps. The log wakes the worker when this becomes true.
    fn has_work(&self) -> bool;
}

/// Whole records, which commit together or not at all.
#[derive(Default)]
pub struct RecordBatch {
    pub author: WorkerId,
    /// One bit for each worker that is told of the commit: the author, and the owners of the links that the records name.
    pub readers: u64,
    pub records: BytesMut,
    /// A batch that no engine has written has none.
    pub index: Option<Arc<DeliveryIndex>>,
}

impl RecordBatch {
    /// Tells each reader of the commit. The author comes last, so once it has its response, all others have theirs.
    pub fn commit(self, mut tell: impl FnMut(WorkerId, LogResponse)) {
        let RecordBatch { author, readers, records, index } = self;
        let records = records.freeze();
        let mut others = readers & !author.bit();
        while others != 0 {
            let reader = WorkerId(others.trailing_zeros() as u8);
            tell(reader, LogResponse::Committed { author, records: records.clone(), index: index.clone() });
            others &= others - 1;
        }
        tell(author, LogResponse::Committed { author, records, index });
    }
}

/// Asks for the queued deliveries from position `from` up to `until`, or as many as fit into about `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct FetchRequest {
    pub reader: WorkerId,
    pub queue: QueueId,
    pub from: u64,
    pub until: u64,
    pub bytes: usize,
}

pub enum LogResponse {
    /// A batch has committed.
    Committed { author: WorkerId, records: Bytes, index: Option<Arc<DeliveryIndex>> },
    /// The message records of all queued deliveries from the requested position up to `until`, in order.
    Fetched { queue: QueueId, until: u64, records: Bytes },
}

/// What the log holds at start-up.
#[derive(Clone, Debug, Default)]
pub struct StoredState {
    /// Whether the log outlives the process, and can be asked for a backlog.
    pub durable: bool,
    /// Whether another node leads the cluster. The engine then accepts no connection and dials nobody.
    pub standby: bool,
    /// The name of each link ever seen. A link's number is its index here.
    pub links: Vec<String>,
    pub queues: Vec<StoredQueue>,
    /// The admin state of each link that is held or diverted.
    pub admin_states: Vec<(LinkId, AdminState)>,
    pub next_id: MessageId,
    /// The bytes that one worker may have appended and not yet seen committed.
    pub credit_bytes: usize,
}

impl StoredState {
    /// Gives a number to each link that is new, and returns the records that store those numbers.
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
    /// The position of the first delivery that waits, or the tail if none does.
    pub first: u64,
    pub depth: u64,
}
