//! Takes deliveries through their links: from the commit into a queue, out to a session, and to their outcome.

use matip_record::log::StoredQueue;
use matip_record::{self as record, Delivery, LinkId, MessageRecord, NO_LINK, QueueId};

use super::link::Link;
use super::links::Links;
use super::{LinkDeps, alternate};
use crate::metrics::{Counter, Event};
use crate::outbound_message::OutboundMessage;
use crate::session::Sessions;
use crate::topology::TopologyDiff;
use crate::worker_message::SessionId;

/// With more links than this, a debug build would be too slow if it added up their memory after each dispatch.
const AUDITED_LINKS: usize = 64;

/// A worker's links, together with what they borrow to move messages.
pub struct Dispatcher<'a> {
    links: &'a mut Links,
    deps: LinkDeps<'a>,
}

impl<'a> Dispatcher<'a> {
    #[inline(always)]
    pub(super) fn new(links: &'a mut Links, deps: LinkDeps<'a>) -> Dispatcher<'a> {
        Dispatcher { links, deps }
    }

    /// Gives each delivery of a committed batch to its link, if this worker owns that. Only the batch's author, for
    /// whom it `is_own`, counts the deliveries. Returns how many messages the batch accepted.
    #[inline(never)]
    pub fn committed(&mut self, records: &[u8], is_own: bool, sessions: &mut Sessions) -> u64 {
        let (mut accepted, mut queued) = (0, 0);
        for message in record::split(records).filter_map(MessageRecord::parse) {
            accepted += u64::from(message.operator_action().is_none());
            for delivery in message.deliveries() {
                if delivery.link() != NO_LINK && !delivery.is_copy() {
                    queued += 1;
                } else if is_own {
                    self.count_unusual(message, delivery);
                }
                if let Some(link) = self.links.get_mut(delivery.link())
                    && !link.try_fast_path(&message, &delivery, sessions, &mut self.deps)
                {
                    self.links.mark_ready(delivery.link()).enqueue(message, delivery, &mut self.deps);
                }
            }
        }
        if is_own {
            self.deps.metrics.add(Counter::Accepted, accepted);
            self.deps.metrics.add(Counter::Queued, queued);
        }
        accepted
    }

    /// Counts a copy, or a delivery that has no link.
    #[cold]
    fn count_unusual(&mut self, message: MessageRecord<'_>, delivery: Delivery<'_>) {
        let LinkDeps { env, metrics, .. } = &mut self.deps;
        match delivery.reason() {
            _ if delivery.link() != NO_LINK => metrics.count(Counter::CopiesQueued),
            None => metrics.count(Counter::NotOurs),
            Some(reason) => {
                let (id, link, addressee) = (message.id(), message.source(), delivery.addressees().next());
                metrics.count(Counter::Intercepted);
                metrics.report(Event::Intercepted { id, link, addressee, reason, kept: env.durable });
            }
        }
    }

    /// The log has answered a fetch.
    pub fn fetched(&mut self, queue: QueueId, until: u64, records: &[u8]) {
        self.deps.resources.fetches_under_way -= 1;
        self.links.mark_ready(queue.link).refill(queue.priority, until, records, &mut self.deps);
    }

    /// Lets each ready link send what it can.
    #[inline]
    pub fn dispatch_ready(&mut self, sessions: &mut Sessions) {
        let had_work = self.links.has_ready();
        while let Some(id) = self.links.next_ready() {
            match self.links[id].group {
                None => self.links[id].dispatch(sessions, &mut self.deps),
                Some(_) => alternate::dispatch_group(self.links, id, sessions, &mut self.deps),
            }
        }
        if cfg!(debug_assertions) && had_work && self.links.iter().nth(AUDITED_LINKS).is_none() {
            self.audit_memory();
        }
    }

    fn audit_memory(&self) {
        let in_heads: usize = self.links.iter().map(Link::head_bytes).sum();
        assert_eq!(self.deps.resources.memory.used(), in_heads, "the budget counts what the queues hold");
    }

    /// The peer of `session` has acknowledged these messages.
    #[inline(always)]
    pub fn delivered(&mut self, session: SessionId, messages: impl Iterator<Item = Box<OutboundMessage>>) {
        for mut message in messages {
            let (id, via) = (message.queue.link, message.via.take());
            let sending = Dispatcher::sending_link(self.links, id, via);
            sending.slots.release(session, &message, self.deps.outbox);
            sending.note_acknowledged(self.deps.metrics);
            let link = &mut self.links[id];
            link.settle(message, via, &mut self.deps);
            if link.has_backlog() || link.group.is_some() {
                self.links.mark_ready(id);
            }
        }
    }

    /// `session` has ended without delivering this message.
    pub fn returned(&mut self, session: SessionId, mut message: Box<OutboundMessage>) {
        let (id, via) = (message.queue.link, message.via.take());
        Dispatcher::sending_link(self.links, id, via).slots.release(session, &message, self.deps.outbox);
        message.failure.on_own_link = via.is_none();
        self.links.review(id).requeue(message, &mut self.deps.resources.memory);
    }

    /// The link whose session has had a message of link `id`.
    #[inline(always)]
    fn sending_link(links: &mut Links, id: LinkId, via: Option<LinkId>) -> &mut Link {
        match via {
            None => &mut links[id],
            Some(alternate) => alternate::end_diverted_message(links, id, alternate),
        }
    }

    /// Creates this worker's links at start-up, with the queues that the log holds.
    pub fn recover(&mut self, queues: &[StoredQueue]) {
        self.apply_topology();
        for stored in queues {
            self.links.get_mut(stored.queue.link).into_iter().for_each(|link| link.recover(stored));
        }
    }

    /// Makes the links match the topology that was just installed. The `arriving` ones come from other workers.
    pub fn install(&mut self, diff: &TopologyDiff, arriving: Vec<Link>) {
        for link in arriving {
            self.deps.resources.memory.charge(link.head_bytes());
            self.links.insert(link);
        }
        for link in self.links.iter_mut() {
            if diff.link(link.id).reopens {
                link.dialler = None;
                link.set_uses_udp(false);
            }
            if diff.link(link.id).recounts {
                diff.new.link(link.id).set_depth(link.depth());
            }
        }
        self.apply_topology();
        self.audit_memory();
    }

    fn apply_topology(&mut self) {
        let (env, seed) = (self.deps.env, self.links.seed);
        self.deps.resources.memory.set_limit(env.topology.memory_budget());
        for (id, entry) in env.topology.links().filter(|(_, entry)| entry.owner == env.worker) {
            if self.links.get(id).is_none() {
                self.links.insert(Link::new(id, env.durable));
            }
            self.links[id].apply_config(entry, seed);
        }
        alternate::form_groups(self.links, env, self.deps.metrics);
        self.links.review_all();
    }
}
