//! The fast path out. A run of committed messages for one idle link, which are to leave as they came, skips the queue.
//!
//! The session gets what the queue would have given it after that commit. A seeded test compares the two.

use matip_record::{Delivery, MessageRecord, QueueId};
use matip_wire::Priority;

use super::LinkDeps;
use super::links::Links;
use super::memory::BufferPool;
use crate::environment::takes_fast_path;
use crate::outbound_message::OutboundMessage;
use crate::session::Sessions;

/// Sends the messages at the start of `records`, as long as they have this `priority` and can skip the queue. Takes
/// them off `records`, and returns how many they were.
#[inline(always)]
pub fn send_run(
    links: &mut Links,
    priority: Priority,
    records: &mut &[u8],
    sessions: &mut Sessions,
    deps: &mut LinkDeps<'_>,
) -> u64 {
    let Some((first, delivery, _)) = MessageRecord::split_simple(records, |_| true) else { return 0 };
    let id = QueueId { link: delivery.link(), priority };
    let Some(link) = links.get_mut(id.link).filter(|link| first.priority == priority && link.sends_at_once())
    else {
        return 0;
    };
    let Some((session, max_messages, max_bytes)) = link.slots.sole_credit() else { return 0 };
    if deps.env.stopping || !takes_fast_path("egress") {
        return 0;
    }
    let queue = &mut link.queues[id.priority.index()];
    let mut run = Run {
        records,
        id,
        position: queue.tail,
        end: queue.watermark.clear_below.min(queue.tail.saturating_add(max_messages as u64)),
        bytes: 0,
        max_bytes,
        max_length: link.encoder.max_length,
        max_addressees: link.encoder.max_addressees_unchanged(),
        pool: &mut deps.resources.pool,
    };
    sessions.send(session, &mut run, deps.env, deps.outbox, deps.metrics);
    let count = queue.skip_to(run.position);
    link.slots.book(0, count as usize, run.bytes);
    *records = run.records;
    count
}

struct Run<'a, 'p> {
    records: &'a [u8],
    id: QueueId,
    position: u64,
    /// The position at which the session's credit ends, or the send watermark has to be raised.
    end: u64,
    bytes: usize,
    max_bytes: usize,
    max_length: usize,
    max_addressees: usize,
    pool: &'p mut BufferPool,
}

/// It is the reference that iterates, because the standard library's forwarding `next` would not be inlined.
impl Iterator for &mut Run<'_, '_> {
    type Item = Box<OutboundMessage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Box<OutboundMessage>> {
        let suits = |(message, delivery, _): &(MessageRecord<'_>, Delivery<'_>, _)| {
            message.priority == self.id.priority
                && (self.position < self.end && self.bytes < self.max_bytes)
                && message.bytes.len() <= self.max_length
                && delivery.addressee_count() <= self.max_addressees
        };
        let next = MessageRecord::split_simple(self.records, |link| link == self.id.link);
        let Some((message, delivery, rest)) = next.filter(suits) else {
            std::hint::cold_path();
            return None;
        };
        debug_assert!(!message.has_positions() || delivery.position() == self.position);
        let mut outbound = self.pool.take(&message, self.id.link, self.position);
        outbound.payload.extend_from_slice(message.bytes);
        (self.records, self.position) = (rest, self.position + 1);
        self.bytes += message.bytes.len();
        Some(outbound)
    }
}
