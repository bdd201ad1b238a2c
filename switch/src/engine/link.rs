//! A link at its home worker: queues the shares that commit, lends them to sessions in order of priority,
//! and records what becomes of them.

mod dialling;
mod fitting;
mod packing;
mod passing;

use std::sync::Arc;

use super::alternate::Kin;
use super::batcher::FollowUp;
use super::connections::Connections;
use super::context::Context;
use super::dialler::Dialler;
use super::log::Fetch;
use super::parcel::{Depot, Form, Parcel};
use super::queue::Queue;
use super::record::{self, Fate, Message, Outcome, QueueId, Share};
use super::seats::Seats;
use super::{Counter, Event, LinkId, SessionId};
use crate::wire::Priority;
use crate::{config, limits};

pub struct Link {
    pub id: LinkId,
    pub terms: Arc<config::Link>,
    pub queues: [Queue; 4],
    /// One bit for each queue that may hold something.
    occupied: u8,
    pub seats: Seats,
    pub dialler: Option<Box<Dialler>>,
    pub kin: Option<Box<Kin>>,
    pub form: Form,
    /// Whether a session has been over UDP.
    pub over_datagrams: bool,
    /// Whether parcels may go by parallel sessions, and so have to know their origin.
    keeps_origins: bool,
    /// Whether it has ever been given a copy, or may be.
    takes_copies: bool,
    /// The positions of its queues that no longer wait.
    gone: u64,
    /// The longest payload that fits a packet.
    longest: usize,
    /// The same, or less if messages have to go through the queue: to be translated, say, or have their age checked.
    pub longest_to_pass: usize,
    /// Whether it has a `queue_limit`.
    limited: bool,
    /// Whether a delivery takes more than [`Link::delivered`] does.
    pub settles_singly: bool,
    /// Whether it is listed for a call of [`Link::dispatch`].
    pub stirred: bool,
}

impl Link {
    #[inline]
    fn note_copy(&mut self, is_copy: bool) {
        self.takes_copies |= is_copy;
        self.settles_singly |= is_copy;
    }

    /// The shares that have committed and are not settled, lent ones included.
    pub fn depth(&self) -> u64 {
        self.queues.iter().map(|queue| queue.tail).sum::<u64>() - self.gone
    }

    pub fn head_bytes(&self) -> usize {
        self.queues.iter().map(|queue| queue.head_bytes).sum()
    }

    /// Whether no other link's session has a parcel of it, and it awaits no answer from the log.
    pub fn is_still(&self) -> bool {
        self.kin.as_ref().is_none_or(|kin| kin.away == 0)
            && self.queues.iter().all(|queue| !queue.fetching && queue.horizon.is_settled())
    }

    /// Whether it has a session to lend to, of its own or of its alternate's.
    #[inline]
    fn is_served(&self) -> bool {
        !self.seats.is_empty() || self.kin.as_ref().is_some_and(|kin| kin.diverted)
    }

    /// The memory that the head of one queue may take. A link that is down keeps next to nothing.
    fn head_limit(&self, cx: &Context) -> usize {
        if cx.queued_bytes > cx.memory_budget || (!self.is_served() && self.terms.expire_after.is_none()) {
            limits::QUEUE_HEAD_LEAST_BYTES
        } else {
            limits::QUEUE_HEAD_BYTES
        }
    }

    /// A share has committed, and has to wait its turn.
    pub fn enqueue(&mut self, message: &Message<'_>, share: &Share<'_>, depot: &mut Depot, cx: &mut Context) {
        // An operator can move a copy to a link that no rule names.
        self.note_copy(share.is_copy());
        let index = message.priority.index();
        let queue = &self.queues[index];
        let position = queue.tail;
        debug_assert!(!message.is_stamped() || position == share.position());
        if !cx.durable || (!queue.has_spilled() && queue.head_bytes < self.head_limit(cx)) {
            let parcel = self.pack(message, share, position, depot, cx);
            self.queues[index].push(parcel, cx);
            self.queues[index].loaded = position + 1;
        }
        self.queues[index].tail = position + 1;
        self.occupied |= 1 << index;
    }

    /// With no disk to spill to, a link that hoards memory when there is none left pushes back on its senders.
    fn review_congestion(&self, cx: &Context) {
        let entry = cx.topology.link(self.id);
        let budget = if entry.is_congested() { cx.memory_budget / 8 * 7 } else { cx.memory_budget };
        let congested = cx.queued_bytes > budget && self.head_bytes() > limits::QUEUE_HEAD_LEAST_BYTES;
        if congested != entry.is_congested() {
            entry.set_congested(congested);
        }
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
        for message in record::split(records).filter_map(Message::parse) {
            let share = message.shares().find(|share| share.link() == self.id);
            let share = share.expect("the log answers with messages that have a share for the link");
            if self.queues[priority.index()].is_struck(share.position()) {
                continue;
            }
            self.note_copy(share.is_copy());
            let mut parcel = self.pack(&message, &share, share.position(), depot, cx);
            let queue = &mut self.queues[priority.index()];
            parcel.marked |= queue.horizon.may_have_left(parcel.position);
            queue.push(parcel, cx);
            cx.counters.count(Counter::Fetched);
        }
        self.queues[priority.index()].fetched(until);
    }

    /// Whether a delivery or a return may let something else go.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.occupied != 0
    }

    #[inline(always)]
    pub fn delivered(
        &mut self,
        session: SessionId,
        parcels: impl ExactSizeIterator<Item = Box<Parcel>>,
        depot: &mut Depot,
        cx: &mut Context,
    ) {
        let (count, mut bytes) = (parcels.len(), 0);
        for parcel in parcels {
            bytes += parcel.payload.len();
            cx.gauges.time_delivery(&parcel, cx.wall);
            self.seats.release_origin(&parcel);
            if cx.durable {
                record_delivery(&parcel, None, cx);
            }
            depot.give_back(parcel);
        }
        self.seats.take_back(session, count, bytes, cx);
        self.gone += count as u64;
        cx.counters.add(Counter::Delivered, count as u64);
        cx.gauges.flow(self.id).delivered += count as u64;
    }

    /// Settles a parcel whose seat has been told.
    pub fn settle(
        &mut self,
        parcel: Box<Parcel>,
        carrier: Option<LinkId>,
        depot: &mut Depot,
        cx: &mut Context,
    ) {
        if cx.durable {
            record_delivery(&parcel, carrier, cx);
        }
        self.leave(cx);
        cx.counters.count(if parcel.copy { Counter::CopiesDelivered } else { Counter::Delivered });
        cx.gauges.flow(self.id).delivered += 1;
        cx.gauges.time_delivery(&parcel, cx.wall);
        depot.give_back(parcel);
    }

    /// Queues a parcel again, whose seat has been told.
    pub fn returned(&mut self, mut parcel: Box<Parcel>, cx: &mut Context) {
        if self.keeps_origins {
            parcel.find_origin();
        }
        let index = parcel.queue.priority.index();
        if parcel.attempts > 0 {
            self.queues[index].horizon.left(parcel.position);
        }
        self.queues[index].put_back(parcel, cx);
        self.occupied |= 1 << index;
    }

    /// Counts a share out, which makes room under the `queue_limit`.
    #[inline]
    pub fn leave(&mut self, cx: &Context) {
        self.gone += 1;
        if self.limited {
            cx.topology.link(self.id).leave(1);
        }
    }

    /// Does all that can be done for the queues now. A link with kin lends when they say so, and not here.
    #[inline]
    pub fn dispatch(&mut self, depot: &mut Depot, connections: &mut Connections, cx: &mut Context) {
        // A lower priority waits for every higher one, even while that is being read from disk.
        let mut its_turn = !cx.stopping && self.kin.is_none();
        let mut occupied = self.occupied;
        while occupied != 0 {
            let index = occupied.trailing_zeros() as usize % 4;
            occupied &= occupied - 1;
            // A worker that has stopped must have nothing more to record.
            if self.terms.expire_after.is_some() && !cx.stopping {
                self.expire(index, depot, cx);
            }
            if its_turn {
                self.lend(index, None, depot, connections, cx);
            }
            let queue = &self.queues[index];
            if queue.head.is_empty() && !queue.has_spilled() {
                self.occupied &= !(1 << index);
            } else {
                its_turn = false;
                self.fetch(index, cx);
            }
        }
        if !cx.durable {
            self.review_congestion(cx);
        } else if !self.is_served() && self.kin.as_ref().is_none_or(|kin| kin.away == 0) {
            for index in 0..self.queues.len() {
                let horizon = self.queues[index].horizon.retreat();
                if horizon.is_some() {
                    // It falls back past what was delivered, so that has to be on record first.
                    cx.batcher.write_outcomes(cx.wall);
                }
                self.propose(index, horizon, cx);
            }
        }
    }

    /// Lends from one queue, to its own sessions or to those of its `alternate`.
    #[inline(always)]
    pub fn lend(
        &mut self,
        index: usize,
        mut alternate: Option<&mut Link>,
        depot: &mut Depot,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let mut passed = 0;
        while !self.queues[index].head.is_empty()
            && let Some((at, seat)) =
                alternate.as_deref().unwrap_or(self).seats.choose(&self.queues[index].head, passed)
        {
            passed = at;
            let queue = &mut self.queues[index];
            let (position, marked) = (queue.head[at].position, queue.head[at].marked);
            let covered = marked || queue.horizon.covers(position);
            let horizon = queue.horizon.advance(position);
            self.propose(index, horizon, cx);
            if !covered {
                return;
            }
            let mut parcel = self.queues[index].take(at, cx);
            if let Err(fate) = self.make_ready(alternate.as_deref().unwrap_or(self), &mut parcel, depot, cx) {
                self.withdraw(parcel, fate, depot, cx);
                continue;
            }
            if let Some(alternate) = &mut alternate {
                self.kin().away += 1;
                alternate.kin().guests += 1;
                parcel.carrier = Some(alternate.id);
            }
            let seats = &mut alternate.as_deref_mut().unwrap_or(self).seats;
            connections.lend(seats.book(seat, parcel.payload.len(), parcel.origin), parcel, cx);
        }
    }

    #[cold]
    fn withdraw(&mut self, mut parcel: Box<Parcel>, fate: Fate, depot: &mut Depot, cx: &mut Context) {
        cx.record_withdrawal(&mut parcel, fate);
        self.leave(cx);
        if let Fate::Intercepted(reason) = fate {
            cx.counters.count(if parcel.copy { Counter::CopiesWithdrawn } else { Counter::InterceptedLater });
            cx.events.push(Event::Withdrawn { id: parcel.id, link: self.id, reason });
            depot.intercept(parcel, cx);
        } else {
            cx.counters.count(if parcel.copy { Counter::CopiesWithdrawn } else { Counter::Expired });
            depot.give_back(parcel);
        }
    }

    fn expire(&mut self, index: usize, depot: &mut Depot, cx: &mut Context) {
        while let Some((first, most)) = self.queues[index].head.front().zip(self.terms.expire_after) {
            let age = cx.wall.since(first.received);
            if age < most {
                return cx.link_timers.wake_by(self.id.index(), cx.now + (most - age));
            }
            let parcel = self.queues[index].take(0, cx);
            self.withdraw(parcel, Fate::Expired, depot, cx);
        }
    }

    /// Asks for more of the backlog while half the head is left, so that reading overlaps sending.
    fn fetch(&mut self, index: usize, cx: &mut Context) {
        let bytes = self.head_limit(cx) / 2;
        let wanted = !cx.stopping && (self.is_served() || self.terms.expire_after.is_some());
        let id = self.queue_id(index);
        let queue = &mut self.queues[index];
        if wanted
            && queue.has_spilled()
            && !queue.fetching
            && queue.head_bytes < bytes
            && !cx.passage(id.link).moves
        {
            queue.fetching = true;
            cx.fetches.push(Fetch {
                reader: cx.worker,
                queue: id,
                from: queue.loaded,
                until: queue.tail,
                bytes,
            });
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
}

#[inline]
fn record_delivery(parcel: &Parcel, carrier: Option<LinkId>, cx: &mut Context) {
    // What does not fit a packet is never delivered.
    let fate = Fate::Delivered { carrier, characters: parcel.payload.len() as u16 };
    cx.batcher.add_outcome(
        Outcome { id: parcel.id, queue: parcel.queue, position: parcel.position, fate, marked: false },
        cx.now,
        cx.wall,
    );
}
