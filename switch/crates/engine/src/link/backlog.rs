//! Which part of a link's queues is in memory: what enters a head, what is fetched for it, and what it gives up.

use matip_common::limits;
use matip_record as record;
use matip_record::log::FetchRequest;
use matip_record::{Delivery, MessageRecord, OutcomeKind};
use matip_wire::Priority;

use super::Link;
use crate::Counter;
use crate::context::Context;
use crate::parcel::Depot;
use crate::queue::Part;

impl Context {
    /// The memory that one head may take: a quarter of what is free, so that any number of links that stand still
    /// leave as much to one that moves as each of them has.
    pub fn head_limit(&self, flows: bool) -> usize {
        let free = self.memory_budget.saturating_sub(self.queued_bytes) / 4;
        match flows {
            true => free.clamp(limits::MIN_QUEUE_HEAD_BYTES, limits::QUEUE_HEAD_BYTES),
            false => free.min(limits::MIN_QUEUE_HEAD_BYTES),
        }
    }
}

impl Link {
    pub fn head_bytes(&self) -> usize {
        self.queues.iter().flat_map(|queue| queue.heads()).map(|head| head.bytes()).sum()
    }

    /// Whether there is a session that may be lent from such a head.
    #[inline]
    fn flows(&self, part: Part) -> bool {
        self.seats.is_lending() || (part == Part::Main && self.is_diverted())
    }

    /// A share has committed, and has to wait its turn.
    pub fn enqueue(
        &mut self,
        message: &MessageRecord<'_>,
        share: &Delivery<'_>,
        depot: &mut Depot,
        cx: &mut Context,
    ) {
        self.note_share(share);
        self.note_arrival(message);
        let index = message.priority.index();
        let queue = &self.queues[index];
        debug_assert!(!message.has_positions() || queue.tail == share.position());
        let part = queue.part_for(share.is_copy());
        let head = queue.part(part);
        let fits = head.bytes() < cx.head_limit(self.flows(part));
        let kept = !cx.durable || (head.loaded == queue.tail && fits);
        let parcel = kept.then(|| self.pack(message, share, queue.tail, 0, depot, cx));
        self.queues[index].append(part, message.received(), parcel, cx);
        self.occupied |= 1 << index;
    }

    /// The answer to a fetch.
    pub fn refill(
        &mut self,
        priority: Priority,
        until: u64,
        records: &[u8],
        depot: &mut Depot,
        cx: &mut Context,
    ) {
        let index = priority.index();
        let part = self.queues[index].fetching.expect("the log answers what it was asked");
        for message in record::split(records).filter_map(MessageRecord::parse) {
            let share = message.deliveries().find(|share| share.link() == self.id);
            let share = share.expect("the log answers with messages that have a share for the link");
            let queue = &self.queues[index];
            if queue.is_struck(share.position()) || queue.part_for(share.is_copy()) != part {
                continue;
            }
            self.note_share(&share);
            cx.laps.recall(&message, false, cx.now);
            let mut parcel = self.pack(&message, &share, share.position(), 0, depot, cx);
            let queue = &mut self.queues[index];
            parcel.marked |= queue.horizon.may_have_left(parcel.position);
            queue.part_mut(part).push(parcel, cx);
            cx.counters.count(Counter::Fetched);
        }
        self.queues[index].fetched(part, until);
    }

    /// Has the main head take the copies back, as fast as it has room for them.
    pub(super) fn resume_copies(&mut self, index: usize, cx: &Context) {
        let queue = &mut self.queues[index];
        if queue.head.bytes() < cx.head_limit(true) {
            queue.take_copies_back();
        }
    }

    pub(super) fn expire(&mut self, index: usize, part: Part, depot: &mut Depot, cx: &mut Context) {
        while let Some((first, most)) = self.queues[index].part(part).front().zip(self.terms.expire_after) {
            let age = cx.ages.of(first.received, cx.wall);
            if age < most {
                return cx.link_timers.wake_by(self.id.index(), cx.now + (most - age));
            }
            let parcel = self.queues[index].part_mut(part).take(0, cx);
            self.withdraw(parcel, OutcomeKind::Expired, depot, cx);
        }
    }

    /// Gives memory back if the link stands still, or memory is short.
    #[inline]
    pub(super) fn shed(&mut self, index: usize, depot: &mut Depot, cx: &mut Context) {
        let flows = self.flows(Part::Main);
        if cx.durable && (!flows || cx.queued_bytes > cx.memory_budget / 2) {
            let (queue, limit) = (&mut self.queues[index], cx.head_limit(flows));
            if queue.head.bytes() > 2 * limit && queue.fetching.is_none() && queue.copies.is_none() {
                queue.head.shed(flows, depot, cx);
            }
        }
    }

    /// Asks for more of the backlog while half the head is left, so that reading overlaps sending. A link that
    /// stands still reads only what is due to expire.
    pub(super) fn fetch(&mut self, index: usize, part: Part, cx: &mut Context) {
        let queue = &self.queues[index];
        let head = queue.part(part);
        if head.loaded == queue.tail || queue.fetching.is_some() || cx.stopping || cx.passage(self.id).moves {
            return;
        }
        let bytes = match (self.flows(part), self.terms.expire_after) {
            (true, _) if head.bytes() < cx.head_limit(true) / 2 => cx.head_limit(true) / 2,
            (false, Some(most)) if head.is_empty() => {
                let age = head.next_arrival.map_or(most, |arrival| cx.ages.of(arrival, cx.wall));
                if age < most {
                    return cx.link_timers.wake_by(self.id.index(), cx.now + (most - age));
                }
                limits::MIN_QUEUE_HEAD_BYTES
            }
            _ => return,
        };
        let (from, until) = (head.loaded, queue.tail);
        cx.fetches.push_back(FetchRequest {
            reader: cx.worker,
            queue: self.queue_id(index),
            from,
            until,
            bytes,
        });
        self.queues[index].fetching = Some(part);
    }

    /// With no disk to spill to, a link that hoards memory when there is none left pushes back on its senders.
    pub(super) fn review_congestion(&self, cx: &Context) {
        let entry = cx.topology.link(self.id);
        let budget = if entry.is_congested() { cx.memory_budget / 8 * 7 } else { cx.memory_budget };
        let congested = cx.queued_bytes > budget && self.head_bytes() > limits::MIN_QUEUE_HEAD_BYTES;
        if congested != entry.is_congested() {
            entry.set_congested(congested);
        }
    }
}
