//! The short cut past a link's queues, for a message that can leave as it came and finds nothing waiting.

use matip_record::{LinkId, SimpleRecord};
use matip_wire::Priority;

use super::Link;
use crate::connections::Connections;
use crate::context::Context;
use crate::parcel::{Depot, Parcel};
use crate::queue::Queue;
use crate::seats::Credit;

/// The way from one queue's tail to a session.
struct Chute<'a> {
    link: LinkId,
    priority: Priority,
    longest: usize,
    queue: &'a mut Queue,
    credit: Credit<'a>,
}

impl Link {
    /// Lends the messages that the committed `records` start with to the link's only session, for as long as they
    /// are of this queue and may take the short cut. Takes them off `records`, and returns how many they were.
    #[inline(always)]
    pub fn pass(
        &mut self,
        priority: Priority,
        records: &mut &[u8],
        depot: &mut Depot,
        connections: &mut Connections,
        cx: &mut Context,
    ) -> u64 {
        let Some(credit) = self.seats.sole_credit().filter(|_| self.occupied == 0 && !cx.stopping) else {
            return 0;
        };
        let (session, queue) = (credit.session(), &mut self.queues[priority.index()]);
        let chute = Chute { link: self.id, priority, longest: self.longest_to_pass, queue, credit };
        match connections.find(session, cx) {
            Some((session, stream)) if session.outbound.is_plain_sailing() => {
                stream.stir(cx);
                stream.buffer(cx);
                chute.pass(
                    records,
                    depot,
                    #[inline(always)]
                    |parcel| session.outbound.launch_plain(parcel, stream),
                )
            }
            _ => chute.pass(records, depot, |parcel| connections.lend(session, parcel, cx)),
        }
    }
}

impl Chute<'_> {
    #[inline(always)]
    fn pass(self, records: &mut &[u8], depot: &mut Depot, mut lend: impl FnMut(Box<Parcel>)) -> u64 {
        let (first, (parcels, room)) = (self.queue.tail, self.credit.left());
        let end = self.queue.horizon.clear().min(first.saturating_add(parcels as u64));
        let (mut position, mut bytes, mut rest) = (first, 0, *records);
        while position < end
            && bytes < room
            && let Some((plain @ SimpleRecord { message, link }, after)) = SimpleRecord::split(rest)
            && link == self.link
            && message.priority == self.priority
            && message.bytes.len() <= self.longest
        {
            debug_assert!(
                !message.has_positions() || message.deliveries().all(|share| share.position() == position)
            );
            (rest, bytes) = (after, bytes + message.bytes.len());
            lend(depot.pack_plain(plain, position));
            position += 1;
        }
        self.credit.book((position - first) as usize, bytes);
        // With nothing waiting, the queue has not spilled.
        (self.queue.head.loaded, self.queue.tail, *records) = (position, position, rest);
        position - first
    }
}
