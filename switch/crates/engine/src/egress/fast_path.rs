//! The fast paths out. Most messages leave on their first attempt by their link's only session, and need no decision. A
//! run of those is dispatched in one loop: straight from the batch if the link is idle, and else from its queue.
//!
//! The session gets what [`Link::send_queue`] would have given it, one message at a time. A seeded test compares them.

use matip_record::{IndexEntry, PayloadSource};
use matip_wire::Priority;

use super::encoder::Encoder;
use super::link::Link;
use super::memory::{BufferPool, MemoryBudget};
use super::queue::{HeadKind, Queue};
use super::{CommittedBatch, LinkDeps};
use crate::batcher::Batcher;
use crate::environment::takes_fast_path;
use crate::outbound_message::OutboundMessage;
use crate::session::Sessions;

/// What a session may still be sent, and what it has been sent in this run.
struct Credit {
    max_messages: usize,
    max_bytes: usize,
    messages: usize,
    bytes: usize,
}

impl Credit {
    #[inline(always)]
    fn is_left(&self) -> bool {
        self.messages < self.max_messages && self.bytes < self.max_bytes
    }

    #[inline(always)]
    fn spend(&mut self, message: Box<OutboundMessage>) -> Box<OutboundMessage> {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + message.payload.len());
        message
    }
}

/// Sends the deliveries that `entries` start with, for as long as they are for this link and can skip its queue. Returns
/// how many they were.
#[inline(always)]
pub fn send_committed(
    link: &mut Link,
    priority: Priority,
    entries: &[IndexEntry],
    batch: CommittedBatch<'_>,
    sessions: &mut Sessions,
    deps: &mut LinkDeps<'_>,
) -> usize {
    let credit = link
        .slots
        .sole_credit()
        .filter(|_| link.sends_at_once() && !deps.env.stopping && !deps.batcher.is_paused());
    let Some((session, max_messages, max_bytes)) = credit.filter(|_| takes_fast_path("commit")) else {
        return 0;
    };
    let mut run = CommittedRun {
        entries,
        batch,
        queue: &mut link.queues[priority.index()],
        encoder: &link.encoder,
        pool: &mut deps.resources.pool,
        batcher: deps.batcher,
        credit: Credit { max_messages, max_bytes, messages: 0, bytes: 0 },
    };
    sessions.send(session, &mut run, deps.env, deps.outbox, deps.metrics);
    let Credit { messages, bytes, .. } = run.credit;
    run.queue.skip(messages as u64);
    link.slots.book(0, messages, bytes);
    messages
}

struct CommittedRun<'a> {
    entries: &'a [IndexEntry],
    batch: CommittedBatch<'a>,
    queue: &'a mut Queue,
    encoder: &'a Encoder,
    pool: &'a mut BufferPool,
    batcher: &'a mut Batcher,
    credit: Credit,
}

/// It is the reference that iterates, because the standard library's forwarding `next` would not be inlined.
impl Iterator for &mut CommittedRun<'_> {
    type Item = Box<OutboundMessage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Box<OutboundMessage>> {
        let (entry, position) =
            (self.entries.get(self.credit.messages)?, self.queue.tail + self.credit.messages as u64);
        let suits = entry.link == self.queue.id.link
            && entry.payload != PayloadSource::RECORD
            && self.credit.is_left();
        if !suits || !self.queue.may_send(position, false, self.batcher) {
            return None;
        }
        let message = self.encoder.encode_prepared(entry, self.batch, position, self.pool);
        if message.payload.len() > self.encoder.max_length {
            std::hint::cold_path();
            return None;
        }
        Some(self.credit.spend(message))
    }
}

/// Sends the messages at the front of one queue, for as long as they are ready and the session has credit.
#[inline(never)]
pub fn send_queued(link: &mut Link, index: usize, sessions: &mut Sessions, deps: &mut LinkDeps<'_>) {
    let Some((session, max_messages, max_bytes)) =
        link.slots.sole_credit().filter(|_| takes_fast_path("queue"))
    else {
        return;
    };
    let mut run = QueuedRun {
        queue: &mut link.queues[index],
        encoder: &link.encoder,
        memory: &mut deps.resources.memory,
        batcher: deps.batcher,
        credit: Credit { max_messages, max_bytes, messages: 0, bytes: 0 },
    };
    sessions.send(session, &mut run, deps.env, deps.outbox, deps.metrics);
    link.slots.book(0, run.credit.messages, run.credit.bytes);
}

struct QueuedRun<'a> {
    queue: &'a mut Queue,
    encoder: &'a Encoder,
    memory: &'a mut MemoryBudget,
    batcher: &'a mut Batcher,
    credit: Credit,
}

impl Iterator for &mut QueuedRun<'_> {
    type Item = Box<OutboundMessage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Box<OutboundMessage>> {
        let first = self.queue.head(HeadKind::Main).front()?;
        let suits = self.credit.is_left() && self.encoder.is_ready(first);
        (suits && self.queue.may_send(first.position, false, self.batcher))
            .then(|| self.credit.spend(self.queue.take(HeadKind::Main, 0, self.memory)))
    }
}
