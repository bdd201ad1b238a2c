//! Applies records to the queue index. The running switch and recovery differ only in where a new delivery's position
//! comes from.
//!
//! Nearly every delivery joins the tail of its queue, and leaves it soon after. Each of those two steps is tried inline,
//! and falls back on a general one that can do the same.

use std::num::NonZeroU16;

use matip_record::{
    self as record, Delivery, DeliveryMut, LinkId, MessageId, MessageMut, NO_LINK, Outcome, OutcomeKind,
    Outcomes, QueueId, Record,
};
use matip_wire::Priority;

use super::{
    DeliveryId, IndexSlot, IndexedLink, IndexedQueue, QUEUES, QueueIndex, RecordLocation, element_of,
    queue_element,
};
use crate::replica::RaftLogMetadata;

/// No link has a number this high. A record that names one was not written by a switch.
const MAX_LINKS: u32 = 1 << 24;

impl QueueIndex {
    /// [Applies](Self::apply) records that are about to be written. Each delivery of a new message first gets the next
    /// position in its queue.
    #[inline(never)]
    pub(crate) fn append(&mut self, records: &mut [u8], segment: u32, offset: u64) -> Option<()> {
        let mut end = u32::try_from(offset + records.len() as u64).ok()? - records.len() as u32;
        for record in record::split_mut(records) {
            let location = RecordLocation { segment, offset: end, length: record.len() as u32 };
            end += location.length;
            let Some(mut message) = MessageMut::parse(record).filter(|it| !it.is_carried_forward) else {
                self.apply(record, segment, location.offset.into())?;
                continue;
            };
            let MessageMut { id, priority, .. } = message;
            // A lone delivery needs no counting, and has the whole weight.
            if let Some(delivery) = message.only_delivery() {
                let slot = self.add_message(id, 1, location)?;
                self.append_delivery(priority, delivery, slot, location.length.into())?;
            } else {
                let slot = self.add_message(id, message.unsettled_deliveries(), location)?;
                let weight = slot.weight();
                for delivery in message.deliveries() {
                    self.append_delivery(priority, delivery, slot, weight)?;
                }
            }
        }
        Some(())
    }

    /// Updates the index with the record that is at `offset` of `segment`. Returns `None` if the record is invalid.
    #[inline(never)]
    pub fn apply(&mut self, record: &[u8], segment: u32, offset: u64) -> Option<()> {
        match Record::parse(record)? {
            Record::Message(message) => {
                let (offset, length) = (offset.try_into().ok()?, record.len() as u32);
                let location = RecordLocation { segment, offset, length };
                let slot = self.add_message(message.id(), message.unsettled_deliveries(), location)?;
                for delivery in message.deliveries() {
                    let DeliveryId(queue, position) = DeliveryId::of(&message, &delivery);
                    if self.try_push(queue, Some(position), delivery, &slot, slot.weight()).is_none() {
                        self.add_delivery(queue, delivery, &slot)?;
                    }
                }
            }
            Record::Outcomes(outcomes) => self.apply_outcomes(outcomes)?,
            Record::SendWatermark(id, watermark) => self.queue_mut(id)?.send_watermark = watermark,
            Record::AdminState(link, state) => {
                for named in state.diverted_to().into_iter().chain([link]) {
                    self.link_mut(named).filter(|_| named != NO_LINK)?;
                }
                self.link_mut(link).filter(|_| state.diverted_to() != Some(link))?.admin_state = state;
            }
            Record::Replication(body) if RaftLogMetadata::is_reset(body) => {
                *self =
                    QueueIndex { next_id: self.next_id, newest_finished: segment, ..QueueIndex::default() };
            }
            Record::Replication(body) => self.log_metadata.apply(body)?,
            Record::Link(link, name, positions) => {
                name.clone_into(&mut self.link_mut(link)?.name);
                // A repair may have moved an old record to a later place, and no position may be given out twice.
                for (queue, new) in self.queues[QUEUES * element_of(link)..].iter_mut().zip(positions) {
                    queue.slots.skip_to(new.tail);
                    queue.send_watermark = new.send_watermark;
                }
            }
        }
        Some(())
    }

    /// Adds the link if it is new. Returns `None` for a number that no link can have.
    pub(super) fn link_mut(&mut self, link: LinkId) -> Option<&mut IndexedLink> {
        if element_of(link) >= self.links.len() && (link.0 < MAX_LINKS || link == NO_LINK) {
            self.links.resize_with(element_of(link) + 1, Default::default);
            self.queues.resize_with(QUEUES * self.links.len(), Default::default);
        }
        self.links.get_mut(element_of(link))
    }

    fn queue_mut(&mut self, id: QueueId) -> Option<&mut IndexedQueue> {
        if queue_element(id) >= self.queues.len() {
            self.link_mut(id.link)?;
        }
        self.known_queue(id)
    }

    #[inline(always)]
    fn known_queue(&mut self, id: QueueId) -> Option<&mut IndexedQueue> {
        self.queues.get_mut(queue_element(id))
    }

    /// Notes a message with so many `live` deliveries, and returns the slot for one that waits for its link.
    #[inline(always)]
    fn add_message(&mut self, id: MessageId, live: u16, location: RecordLocation) -> Option<IndexSlot> {
        if id >= self.next_id {
            self.next_id = MessageId(id.0.checked_add(1)?);
        }
        let deliveries = NonZeroU16::new(live).unwrap_or_else(|| {
            self.note_finished_in(location.segment);
            NonZeroU16::MIN
        });
        Some(IndexSlot { location, deliveries, reason: None, possible_duplicate: false })
    }

    /// Adds a waiting delivery at the tail of its queue, and returns its position, unless it has another `position`.
    #[inline(always)]
    fn try_push(
        &mut self,
        queue: QueueId,
        position: Option<u64>,
        delivery: Delivery<'_>,
        slot: &IndexSlot,
        weight: u64,
    ) -> Option<u64> {
        let slots = &mut self.known_queue(queue).filter(|_| delivery.is_queued())?.slots;
        let tail = slots.tail();
        (position.is_none_or(|position| position == tail) && slots.try_push(slot)).then(|| {
            self.add_to_totals(slot.location.segment, weight);
            tail
        })
    }

    #[inline(always)]
    fn append_delivery(
        &mut self,
        priority: Priority,
        mut delivery: DeliveryMut<'_>,
        slot: IndexSlot,
        weight: u64,
    ) -> Option<()> {
        let queue = QueueId { link: delivery.get().link(), priority };
        let Some(position) = self.try_push(queue, None, delivery.get(), &slot, weight) else {
            return self.append_any_delivery(queue, delivery, &{ slot });
        };
        delivery.set_position(position);
        Some(())
    }

    #[cold]
    fn append_any_delivery(
        &mut self,
        queue: QueueId,
        mut delivery: DeliveryMut<'_>,
        slot: &IndexSlot,
    ) -> Option<()> {
        if !delivery.get().is_settled() {
            delivery.set_position(self.queue_mut(queue)?.slots.tail());
        }
        self.add_delivery(queue, delivery.get(), slot)
    }

    fn add_delivery(&mut self, queue: QueueId, delivery: Delivery<'_>, slot: &IndexSlot) -> Option<()> {
        let (reason, possible_duplicate) = (delivery.reason(), delivery.possible_duplicate());
        let (id, slot) =
            (DeliveryId(queue, delivery.position()), IndexSlot { reason, possible_duplicate, ..*slot });
        if delivery.is_settled() { Some(()) } else { self.insert(id, slot) }
    }

    /// Adds a delivery. If it is known already, its record was carried forward, and the new location replaces the old.
    pub(super) fn insert(&mut self, DeliveryId(queue, position): DeliveryId, slot: IndexSlot) -> Option<()> {
        let old = self.queue_mut(queue).filter(|_| position < 1 << 62)?.slots.insert(position, slot);
        self.intercepted += u64::from(!slot.is_waiting());
        self.add_to_totals(slot.location.segment, slot.weight());
        old.inspect(|old| self.subtract_from_totals(old));
        Some(())
    }

    #[inline(never)]
    fn apply_outcomes(&mut self, mut outcomes: Outcomes<'_>) -> Option<()> {
        loop {
            outcomes.skip_delivered(|queue, position| self.try_finish(queue, position));
            let Some(outcome) = outcomes.next() else { return Some(()) };
            self.apply_outcome(outcome)?;
        }
    }

    /// Finishes a waiting delivery that is recent. Returns false if it is not.
    #[inline(always)]
    fn try_finish(&mut self, queue: QueueId, position: u64) -> bool {
        // The index knows already that this segment holds a finished message.
        let segment = self.newest_finished;
        let removed = self.known_queue(queue).and_then(|queue| queue.slots.try_remove(position, segment));
        removed.inspect(|slot| self.subtract_from_totals(slot)).is_some()
    }

    /// An outcome may name an unknown delivery, since retention may have removed the message's record.
    #[inline(never)]
    fn apply_outcome(&mut self, outcome: Outcome) -> Option<()> {
        let Outcome { queue, position, kind, possible_duplicate, .. } = outcome;
        let slots = &mut self.queue_mut(queue)?.slots;
        if let OutcomeKind::Intercepted(reason) = kind {
            let Some(slot) = slots.get(position) else { return Some(()) };
            self.insert(
                DeliveryId(queue, position),
                IndexSlot { reason: Some(reason), possible_duplicate, ..slot },
            )?;
        } else if let Some(slot) = slots.remove(position) {
            self.note_finished_in(slot.location.segment);
            self.subtract_from_totals(&slot);
        }
        Some(())
    }

    #[inline(always)]
    fn add_to_totals(&mut self, segment: u32, weight: u64) {
        self.live_deliveries += 1;
        self.weights.add(segment, weight);
    }

    #[inline(always)]
    fn subtract_from_totals(&mut self, slot: &IndexSlot) {
        self.live_deliveries -= 1;
        self.intercepted -= u64::from(!slot.is_waiting());
        self.weights.subtract(slot.location.segment, slot.weight());
    }
}
