//! A link at its home worker: queues the shares that commit, lends them to sessions in order of priority,
//! and records what becomes of them.

use std::sync::Arc;

use super::batcher::FollowUp;
use super::context::Context;
use super::dialler::Dialler;
use super::log::Fetch;
use super::parcel::{Depot, Parcel};
use super::queue::Queue;
use super::record::{self, Fate, Message, Outcome, QueueId, Share};
use super::seats::Seats;
use super::{Counter, Event, LinkId, Reason, SessionId};
use crate::wire::{Priority, batap, envelope, matip};
use crate::{config, limits};

pub struct Link {
    id: LinkId,
    terms: Arc<config::Link>,
    pub queues: [Queue; 4],
    /// One bit for each queue that may hold something.
    occupied: u8,
    pub seats: Seats,
    pub dialler: Option<Box<Dialler>>,
    /// The weight of its parcels, queued or lent.
    held_bytes: usize,
    /// Whether it is listed for a call of [`Link::dispatch`].
    pub stirred: bool,
}

impl Link {
    pub fn new(id: LinkId, terms: Arc<config::Link>, durable: bool, seed: u64) -> Link {
        Link {
            id,
            queues: std::array::from_fn(|_| Queue::empty(durable)),
            occupied: 0b1111,
            seats: Seats::new(&terms),
            dialler: (!terms.dial.is_empty()).then(|| Box::new(Dialler::new(terms.dial.clone(), seed ^ u64::from(id.0)))),
            terms,
            held_bytes: 0,
            stirred: false,
        }
    }

    /// The memory that the head of one queue may take. A link that is down keeps next to nothing.
    #[inline]
    fn head_limit(&self, depot: &Depot, cx: &Context) -> usize {
        if depot.held_bytes > cx.memory_budget || (self.seats.is_empty() && self.terms.expire_after.is_none()) {
            limits::QUEUE_HEAD_LEAST_BYTES
        } else {
            limits::QUEUE_HEAD_BYTES
        }
    }

    /// A share has committed.
    #[inline]
    pub fn enqueue(&mut self, message: &Message<'_>, share: &Share<'_>, depot: &mut Depot, cx: &mut Context) {
        let index = message.priority.index();
        let queue = &self.queues[index];
        let position = queue.tail;
        debug_assert!(!cx.durable || position == share.position());
        if !cx.durable || (!queue.has_spilled() && queue.head_bytes < self.head_limit(depot, cx)) {
            let parcel = self.pack(message, share, position, depot);
            self.queues[index].push(parcel);
            self.queues[index].loaded = position + 1;
        }
        self.queues[index].tail = position + 1;
        self.occupied |= 1 << index;
        if depot.held_bytes > cx.memory_budget && !cx.durable && self.held_bytes > limits::LENT_BYTES {
            cx.topology.link(self.id).set_congested(true);
        }
    }

    #[inline]
    fn pack(&mut self, message: &Message<'_>, share: &Share<'_>, position: u64, depot: &mut Depot) -> Box<Parcel> {
        let mut parcel = depot.pack(message, share, Some(&self.terms));
        parcel.position = position;
        self.held_bytes += parcel.weight;
        parcel
    }

    /// The answer to a fetch.
    pub fn refill(&mut self, priority: Priority, until: u64, records: &[u8], depot: &mut Depot, cx: &mut Context) {
        for message in record::split(records).filter_map(Message::parse) {
            let share = message.shares().find(|share| share.link() == self.id);
            let share = share.expect("the log answers with messages that have a share for the link");
            let mut parcel = self.pack(&message, &share, share.position(), depot);
            let queue = &mut self.queues[priority.index()];
            parcel.marked |= queue.horizon.may_have_left(parcel.position);
            queue.push(parcel);
            cx.counters.count(Counter::Fetched);
        }
        let queue = &mut self.queues[priority.index()];
        (queue.loaded, queue.fetching) = (until, false);
    }

    /// Whether a delivery or a return may let something else go.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.occupied != 0
    }

    #[inline]
    pub fn delivered(&mut self, session: SessionId, parcel: Box<Parcel>, depot: &mut Depot, cx: &mut Context) {
        self.seats.take_back(session, &parcel, cx);
        self.queues[parcel.queue.priority.index()].horizon.left(parcel.position);
        cx.counters.count(Counter::Delivered);
        self.settle(&parcel, Fate::Delivered, depot, cx);
        depot.give_back(parcel);
    }

    pub fn returned(&mut self, session: SessionId, parcel: Box<Parcel>, cx: &mut Context) {
        self.seats.take_back(session, &parcel, cx);
        let index = parcel.queue.priority.index();
        if parcel.attempts > 0 {
            self.queues[index].horizon.left(parcel.position);
        }
        self.queues[index].put_back(parcel);
        self.occupied |= 1 << index;
    }

    #[inline]
    fn settle(&mut self, parcel: &Parcel, fate: Fate, depot: &Depot, cx: &mut Context) {
        if cx.durable {
            let outcome = Outcome { id: parcel.id, queue: parcel.queue, position: parcel.position, fate };
            cx.batcher.add_outcome(outcome, cx.now, cx.wall);
        }
        self.held_bytes -= parcel.weight;
        let entry = cx.topology.link(self.id);
        entry.leave();
        if entry.is_congested() && (self.held_bytes < limits::LENT_BYTES || depot.held_bytes < cx.memory_budget / 8 * 7) {
            entry.set_congested(false);
        }
    }

    /// Does all that can be done for the queues now.
    #[inline]
    pub fn dispatch(&mut self, depot: &mut Depot, cx: &mut Context) {
        self.stirred = false;
        // A lower priority waits for every higher one, even while that is being read from disk.
        let mut its_turn = !cx.stopping;
        let mut occupied = self.occupied;
        while occupied != 0 {
            let index = occupied.trailing_zeros() as usize % 4;
            occupied &= occupied - 1;
            if self.terms.expire_after.is_some() {
                self.expire(index, depot, cx);
            }
            if its_turn {
                self.lend(index, depot, cx);
            }
            let queue = &self.queues[index];
            if queue.head.is_empty() && !queue.has_spilled() {
                self.occupied &= !(1 << index);
            } else {
                its_turn = false;
                self.fetch(index, depot, cx);
            }
        }
        if self.seats.is_empty() && cx.durable {
            for index in 0..self.queues.len() {
                let horizon = self.queues[index].horizon.retreat();
                self.propose(index, horizon, cx);
            }
        }
    }

    #[inline]
    fn lend(&mut self, index: usize, depot: &mut Depot, cx: &mut Context) {
        while !self.queues[index].head.is_empty()
            && let Some((at, seat)) = self.seats.choose(&self.queues[index].head)
        {
            let queue = &mut self.queues[index];
            let (position, marked) = (queue.head[at].position, queue.head[at].marked);
            let covered = marked || queue.horizon.covers(position);
            let horizon = queue.horizon.advance(position);
            self.propose(index, horizon, cx);
            if !covered {
                return;
            }
            let mut parcel = self.queues[index].take(at);
            match self.make_ready(&mut parcel, cx) {
                Ok(()) => self.seats.lend(seat, parcel, cx),
                Err(fate) => self.withdraw(parcel, fate, depot, cx),
            }
        }
    }

    /// Adds a PDM line where one is due, and tells whether the parcel may go at all.
    #[inline]
    fn make_ready(&self, parcel: &mut Parcel, cx: &Context) -> Result<(), Fate> {
        let terms = &*self.terms;
        if parcel.marked {
            if terms.max_attempts.is_some_and(|most| parcel.attempts >= most) {
                return Err(Fate::Intercepted(Reason::TooManyAttempts));
            }
            if !terms.batap && !parcel.payload.is_empty() {
                envelope::mark_possible_duplicate(&mut parcel.payload);
            }
        }
        let room = matip::MAX_PAYLOAD - if terms.batap { batap::TRAILER_LEN } else { 0 };
        if !(1..=room).contains(&parcel.payload.len()) {
            Err(Fate::Intercepted(Reason::TooLong))
        } else if terms.expire_after.is_some_and(|age| cx.wall.since(parcel.received) >= age) {
            Err(Fate::Expired)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn withdraw(&mut self, parcel: Box<Parcel>, fate: Fate, depot: &mut Depot, cx: &mut Context) {
        self.settle(&parcel, fate, depot, cx);
        if let Fate::Intercepted(reason) = fate {
            cx.counters.count(Counter::InterceptedLater);
            cx.events.push(Event::Withdrawn { id: parcel.id, link: self.id, reason });
            depot.intercept(parcel, cx);
        } else {
            cx.counters.count(Counter::Expired);
            depot.give_back(parcel);
        }
    }

    fn expire(&mut self, index: usize, depot: &mut Depot, cx: &mut Context) {
        while let Some((first, most)) = self.queues[index].head.front().zip(self.terms.expire_after) {
            let age = cx.wall.since(first.received);
            if age < most {
                return cx.link_timers.wake_by(self.id.index(), cx.now + (most - age));
            }
            let parcel = self.queues[index].take(0);
            self.withdraw(parcel, Fate::Expired, depot, cx);
        }
    }

    /// Asks for more of the backlog while half the head is left, so that reading overlaps sending.
    fn fetch(&mut self, index: usize, depot: &Depot, cx: &mut Context) {
        let bytes = self.head_limit(depot, cx) / 2;
        let wanted = !cx.stopping && (!self.seats.is_empty() || self.terms.expire_after.is_some());
        let id = self.queue_id(index);
        let queue = &mut self.queues[index];
        if wanted && queue.has_spilled() && !queue.fetching && queue.head_bytes < bytes {
            queue.fetching = true;
            cx.fetches.push(Fetch { reader: cx.worker, queue: id, from: queue.loaded, until: queue.tail, bytes });
        }
    }

    #[inline]
    fn propose(&self, index: usize, horizon: Option<u64>, cx: &mut Context) {
        if let Some(horizon) = horizon {
            record::write_horizon(cx.batcher.room_for(record::HORIZON_LEN), self.queue_id(index), horizon);
            cx.batcher.after_commit(FollowUp::Horizon(self.queue_id(index)));
        }
    }

    fn queue_id(&self, index: usize) -> QueueId {
        QueueId { link: self.id, priority: Priority::ALL[index] }
    }

    /// Whether the link lacks a session that it should dial for.
    pub fn lacks_session(&self) -> bool {
        let sessions = |dialler: &Dialler| dialler.connections().len() + self.seats.accepted();
        self.dialler.as_deref().is_some_and(|dialler| sessions(dialler) < self.terms.sessions.into())
    }
}
