//! The links that have their home on one worker, and which of them need attention.

mod adoption;

use matip_record as record;
use matip_record::{Delivery, LinkId, MessageRecord, QueueId, SimpleRecord};

use super::connections::Connections;
use super::context::Context;
use super::link::Link;
use super::parcel::{Depot, Parcel};
use super::{ConnectionId, Counter, Event, SessionId};

#[derive(Default)]
pub struct Links {
    /// By link number. `None` where the home is elsewhere.
    pub(super) links: Vec<Option<Box<Link>>>,
    pub(super) depot: Depot,
    stirred: Vec<LinkId>,
    /// Links that may have to dial.
    dialling: Vec<LinkId>,
    /// Spreads the pauses between dials.
    seed: u64,
}

impl Links {
    pub fn has_work(&self) -> bool {
        !self.stirred.is_empty() || !self.dialling.is_empty()
    }

    pub fn are_vacant(&self) -> bool {
        self.stirred.is_empty() && self.links.iter().flatten().all(|link| link.seats.is_vacant())
    }

    /// The link, which is now listed for dispatch.
    #[inline]
    pub fn stir(&mut self, id: LinkId) -> (&mut Link, &mut Depot) {
        let link = at_home(&mut self.links, id);
        if !std::mem::replace(&mut link.stirred, true) {
            self.stirred.push(id);
        }
        (link, &mut self.depot)
    }

    /// The link, whose sessions may be about to change.
    pub fn review(&mut self, id: LinkId) -> &mut Link {
        if at_home(&mut self.links, id).dialler.is_some() {
            self.dialling.push(id);
        }
        self.stir(id).0
    }

    #[inline]
    pub fn dispatch(&mut self, connections: &mut Connections, cx: &mut Context) {
        // A link may stir its kin, so the list can grow meanwhile.
        let mut next = 0;
        while let Some(&id) = self.stirred.get(next) {
            next += 1;
            let link = at_home(&mut self.links, id);
            link.stirred = false;
            match link.kin {
                None => link.dispatch(&mut self.depot, connections, cx),
                Some(_) => self.dispatch_kin(id, connections, cx),
            }
        }
        self.stirred.clear();
    }

    /// Queues this worker's part of a batch. The batch's author, for whom it is `own`, does the counting.
    #[inline(never)]
    pub fn committed(
        &mut self,
        mut records: &[u8],
        own: bool,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let (mut accepted, mut queued) = (0, 0);
        loop {
            if let Some((SimpleRecord { message, link }, _)) = SimpleRecord::split(records)
                && let Some(Some(link)) = self.links.get_mut(link.index())
                && let passed @ 1.. =
                    link.pass(message.priority, &mut records, &mut self.depot, connections, cx)
            {
                (accepted, queued) = (accepted + passed, queued + passed);
            } else if let Some(record) =
                record::length(records).and_then(|length| records.split_off(..length))
            {
                let Some(message) = MessageRecord::parse(record) else { continue };
                accepted += u64::from(message.operator_action().is_none());
                queued += self.enqueue(message, own, cx);
            } else {
                break;
            }
        }
        if own {
            cx.counters.add(Counter::Accepted, accepted);
            cx.counters.add(Counter::Queued, queued);
        }
    }

    /// Returns how many of the message's shares, copies apart, are for links, at home here or not.
    #[inline(never)]
    fn enqueue(&mut self, message: MessageRecord<'_>, own: bool, cx: &mut Context) -> u64 {
        let mut queued = 0;
        for share in message.deliveries() {
            let link = self.links.get(share.link().index());
            if link.is_some() && share.is_copy() {
                cx.counters.add(Counter::CopiesQueued, own.into());
            } else {
                queued += u64::from(link.is_some());
            }
            match link {
                Some(Some(_)) => {
                    let (link, depot) = self.stir(share.link());
                    link.enqueue(&message, &share, depot, cx);
                }
                None if own => Links::set_aside(message, share, cx),
                _ => {}
            }
        }
        queued
    }

    /// A share that has no link.
    #[cold]
    fn set_aside(message: MessageRecord<'_>, share: Delivery<'_>, cx: &mut Context) {
        let Some(reason) = share.reason() else { return cx.counters.count(Counter::NotOurs) };
        cx.counters.count(Counter::Intercepted);
        let addressee = share.addressees().next();
        let (id, link, kept) = (message.id(), message.source(), cx.durable);
        cx.events.push(Event::Intercepted { id, link, addressee, reason, kept });
    }

    pub fn fetched(&mut self, queue: QueueId, until: u64, records: &[u8], cx: &mut Context) {
        let (link, depot) = self.stir(queue.link);
        link.refill(queue.priority, until, records, depot, cx);
    }

    pub fn horizon_committed(&mut self, queue: QueueId) {
        self.stir(queue.link).0.queues[queue.priority.index()].horizon.commit();
    }

    /// Settles the parcels that a session of the link has delivered.
    #[inline(always)]
    pub fn delivered(
        &mut self,
        id: LinkId,
        session: SessionId,
        parcels: impl ExactSizeIterator<Item = Box<Parcel>>,
        cx: &mut Context,
    ) {
        let link = at_home(&mut self.links, id);
        if link.settles_singly {
            return parcels.for_each(|parcel| self.delivered_singly(session, parcel, cx));
        }
        link.delivered(session, parcels, &mut self.depot, cx);
        if link.has_backlog() {
            self.stir(id);
        }
    }

    #[inline(never)]
    fn delivered_singly(&mut self, session: SessionId, mut parcel: Box<Parcel>, cx: &mut Context) {
        let carrier = self.take_back(session, &mut parcel, cx);
        at_home(&mut self.links, carrier.unwrap_or(parcel.queue.link)).note_acknowledged(cx);
        let (link, depot) = self.stir(parcel.queue.link);
        if parcel.has_more() {
            return link.go_on_with(parcel, depot, cx);
        }
        cx.counters.add(Counter::Diverted, carrier.is_some().into());
        link.settle(parcel, carrier, depot, cx);
    }

    pub fn returned(&mut self, session: SessionId, mut parcel: Box<Parcel>, cx: &mut Context) {
        parcel.failure.at_home = self.take_back(session, &mut parcel, cx).is_none();
        self.review(parcel.queue.link).returned(parcel, cx);
    }

    /// The connections dialled for a link.
    pub fn dialled(&self, id: LinkId) -> impl Iterator<Item = ConnectionId> {
        self.links[id.index()].iter().flat_map(|link| &link.dialler).flat_map(|dialler| dialler.connections())
    }

    /// The link and the address for which to use `connection`, if a dial is due.
    #[inline]
    pub fn next_dial(
        &mut self,
        connection: ConnectionId,
        cx: &mut Context,
    ) -> Option<(LinkId, std::net::SocketAddr)> {
        while let Some(&id) = self.dialling.last() {
            let link = at_home(&mut self.links, id);
            let lacks = link.lacks_session() && !cx.stopping;
            match &mut link.dialler {
                _ if cx.passage(id).redials => {}
                Some(dialler) if lacks && dialler.not_before <= cx.now => {
                    return Some((id, dialler.dial(connection)));
                }
                Some(dialler) if lacks => cx.link_timers.wake_by(id.index(), dialler.not_before),
                _ => {
                    if let Some(first) = link.retry_first(connection, cx) {
                        return Some((id, first));
                    }
                }
            }
            self.dialling.pop();
        }
        None
    }

    pub fn dial_ended(&mut self, id: LinkId, connection: ConnectionId, served: bool, cx: &Context) {
        if let Some(dialler) = &mut self.review(id).dialler {
            dialler.ended(connection, served, cx.now);
        }
    }
}

#[inline]
pub fn at_home(links: &mut [Option<Box<Link>>], id: LinkId) -> &mut Link {
    links[id.index()].as_mut().expect("a link is only addressed at its home")
}
