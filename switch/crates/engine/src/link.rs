//! A link at its home worker: queues the shares that commit, lends them to sessions in order of priority,
//! and records what becomes of them.

mod backlog;
mod dialling;
mod fitting;
mod packing;
mod passing;
mod throttle;

use std::sync::Arc;

use matip_config as config;
use matip_record as record;
use matip_record::{Delivery, LinkId, Outcome, OutcomeKind, QueueId};
use matip_wire::Priority;
use matip_wire::envelope::MAX_ADDRESSES;

use self::throttle::Throttle;
use super::alternate::Kin;
use super::batcher::FollowUp;
use super::connections::Connections;
use super::context::Context;
use super::dialler::Dialler;
use super::parcel::{Depot, Form, Parcel};
use super::queue::{Part, Queue};
use super::seats::Seats;
use super::{Counter, Event, SessionId};

/// So many sessions in a row that end with nothing acknowledged are no accident.
const UNRESPONSIVE: u8 = 2;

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
    /// Whether it has ever been given a copy or a share that leaves in parts, or may be.
    takes_unusual: bool,
    /// The sessions that have ended with nothing acknowledged, since the last delivery.
    ignored: u8,
    throttle: Option<Box<Throttle>>,
    /// The new messages that may pass a throttle on the backlog.
    pub arrivals: u64,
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
    fn note_share(&mut self, share: &Delivery<'_>) {
        // An operator can move a copy to a link that no rule names.
        let unusual = share.is_copy() || share.addressee_count() > MAX_ADDRESSES;
        self.takes_unusual |= unusual;
        self.settles_singly |= unusual;
    }

    /// The shares that have committed and are not settled, lent ones included.
    pub fn depth(&self) -> u64 {
        self.queues.iter().map(|queue| queue.tail).sum::<u64>() - self.gone
    }

    /// Whether no other link's session has a parcel of it, and it awaits no answer from the log.
    pub fn is_still(&self) -> bool {
        self.kin.as_ref().is_none_or(|kin| kin.away == 0)
            && self.queues.iter().all(|queue| queue.fetching.is_none() && queue.horizon.is_settled())
    }

    /// Whether it has a session to lend to, of its own or of its alternate's.
    #[inline]
    fn is_served(&self) -> bool {
        !self.seats.is_empty() || self.is_diverted()
    }

    #[inline]
    pub fn is_diverted(&self) -> bool {
        self.kin.as_ref().is_some_and(|kin| kin.diverted)
    }

    /// Whether its partner opens sessions and acknowledges nothing. The link then counts as down.
    #[inline]
    pub fn is_unresponsive(&self) -> bool {
        self.ignored >= UNRESPONSIVE
    }

    pub fn note_unacknowledged(&mut self, timed_out: bool, cx: &mut Context) {
        self.set_ignored(if timed_out { UNRESPONSIVE } else { self.ignored.saturating_add(1) }, cx);
    }

    #[inline(always)]
    pub fn note_acknowledged(&mut self, cx: &mut Context) {
        if self.ignored > 0 {
            self.set_ignored(0, cx);
        }
    }

    #[cold]
    fn set_ignored(&mut self, sessions: u8, cx: &mut Context) {
        let responds = sessions < UNRESPONSIVE;
        if responds == self.is_unresponsive() {
            cx.events.push(Event::Responsiveness { link: self.id, responds });
        }
        self.ignored = sessions;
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
        self.note_acknowledged(cx);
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
        if parcel.has_left() {
            self.queues[index].horizon.left(parcel.position);
        }
        self.queues[index].head.put_back(parcel, cx);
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
            let has_copies = self.queues[index].copies.is_some();
            if has_copies && !self.is_diverted() {
                self.resume_copies(index, cx);
            }
            // A worker that has stopped must have nothing more to record.
            if self.terms.expire_after.is_some() && !cx.stopping {
                [Part::Main, Part::Copies].into_iter().for_each(|part| self.expire(index, part, depot, cx));
            }
            if its_turn {
                self.lend(index, None, depot, connections, cx);
            }
            let queue = &self.queues[index];
            if queue.has_waiting() || queue.copies.is_some() {
                its_turn = false;
                self.shed(index, depot, cx);
                self.fetch(index, Part::Main, cx);
                if has_copies {
                    self.fetch(index, Part::Copies, cx);
                }
            } else {
                self.occupied &= !(1 << index);
            }
        }
        if self.occupied == 0 {
            self.arrivals = 0;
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

    /// Lends from one queue, to its own sessions or to those of its `alternate`. Returns whether it waits for a session
    /// to be idle.
    #[inline(always)]
    pub fn lend(
        &mut self,
        index: usize,
        mut alternate: Option<&mut Link>,
        depot: &mut Depot,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> bool {
        let (mut passed, is_probe) = (0, alternate.is_none() && self.is_diverted());
        while !self.queues[index].head.is_empty()
            && let Some((at, seat)) =
                alternate.as_deref().unwrap_or(self).seats.choose(&self.queues[index].head, passed)
        {
            passed = at;
            let (first, carrier) = (&self.queues[index].head[at], alternate.as_deref().unwrap_or(self));
            if first.copy && alternate.is_some() {
                self.queues[index].set_copies_aside();
                passed = 0;
                continue;
            }
            let alone = is_probe || carrier.sends_alone(first);
            if alone && !carrier.seats.is_idle(seat) {
                return true;
            }
            let queue = &mut self.queues[index];
            let (position, marked) = (queue.head[at].position, queue.head[at].marked);
            let covered = marked || queue.horizon.covers(position);
            let horizon = queue.horizon.advance(position);
            self.propose(index, horizon, cx);
            if !covered {
                break;
            }
            let throttle = alternate.as_mut().map_or(&mut self.throttle, |alternate| &mut alternate.throttle);
            if let Some(Err(due)) = throttle.as_mut().map(|it| it.admit(&mut self.arrivals, cx.now)) {
                cx.link_timers.wake_by(self.id.index(), due);
                break;
            }
            let mut parcel = self.queues[index].head.take(at, cx);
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
            connections.lend(seats.book(seat, &parcel, alone), parcel, cx);
            if is_probe {
                break;
            }
        }
        false
    }

    /// A message has its last attempt alone, so that no other shares the blame if the partner fails on it. And nothing
    /// may come between the parts of a share.
    #[inline]
    fn sends_alone(&self, parcel: &Parcel) -> bool {
        let is_last = |most| parcel.attempts > 0 && parcel.attempts + 1 >= most;
        self.terms.max_attempts.is_some_and(is_last) || parcel.parted_share(self.form).is_some()
    }

    /// Lends one message to a session of its own, while its alternate has the rest. That one may be lost for a while, so
    /// it is not one that has just failed there, nor an emergency that the alternate has yet to try.
    pub fn probe(
        &mut self,
        alternate: LinkId,
        depot: &mut Depot,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        if !self.seats.has_open() || self.seats.lent() > 0 || cx.stopping {
            return;
        }
        (0..self.queues.len()).for_each(|index| self.resume_copies(index, cx));
        // An alternate with `max_attempts` sees to what it fails on.
        let passes_back = cx.topology.terms(alternate).max_attempts.is_none();
        let suits = |parcel: &Parcel| match parcel.attempts {
            _ if parcel.copy => true,
            0 => parcel.queue.priority != Priority::Emergency,
            _ => passes_back && !parcel.failure.at_home,
        };
        if let Some(index) = self.queues.iter().position(Queue::has_waiting)
            && self.queues[index].head.front().is_some_and(|first| suits(first))
        {
            self.lend(index, None, depot, connections, cx);
        }
    }

    #[cold]
    fn withdraw(&mut self, mut parcel: Box<Parcel>, fate: OutcomeKind, depot: &mut Depot, cx: &mut Context) {
        cx.record_withdrawal(&mut parcel, fate);
        self.leave(cx);
        let (id, link) = (parcel.id, self.id);
        let (counter, event) = match fate {
            OutcomeKind::Intercepted(reason) => {
                (Counter::InterceptedLater, Event::Withdrawn { id, link, reason, kept: cx.durable })
            }
            _ => (Counter::Expired, Event::Expired { id, link }),
        };
        cx.counters.count(if parcel.copy { Counter::CopiesWithdrawn } else { counter });
        cx.events.push(event);
        depot.give_back(parcel);
    }

    #[inline]
    fn propose(&self, index: usize, horizon: Option<u64>, cx: &mut Context) {
        if let Some(horizon) = horizon {
            record::write_send_watermark(
                cx.batcher.room_for(record::SEND_WATERMARK_LEN),
                self.queue_id(index),
                horizon,
            );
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
    let fate = OutcomeKind::Delivered { via_link: carrier, characters: parcel.payload.len() as u16 };
    cx.batcher.add_outcome(
        Outcome {
            id: parcel.id,
            queue: parcel.queue,
            position: parcel.position,
            kind: fate,
            possible_duplicate: false,
        },
        cx.now,
        cx.wall,
    );
}
