//! The queue index: which deliveries are still queued or intercepted, and where their records are on disk.
//!
//! It is built only by [applying](QueueIndex::apply) the log's records in order, both while the switch runs and during
//! recovery, so the two cannot disagree. A delivery is *live* until an outcome finishes it.

pub(crate) mod checkpoint;
mod delivery_id;
mod fetch;
pub mod scan;
mod slots;

use std::num::NonZeroU16;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use matip_record::log::StoredQueue;
use matip_record::{
    self as record, AdminState, LinkId, MessageId, MessageRecord, NO_LINK, Outcome, OutcomeKind, QueueId,
    QueuePositions, Record,
};
use matip_wire::Priority;

pub use self::checkpoint::{CHECKPOINT_BYTES_PER_DELIVERY, Checkpoint};
pub use self::delivery_id::{DeliveryId, DeliverySet};
pub use self::fetch::PlannedFetch;
pub(crate) use self::fetch::SharedCache;
pub use self::slots::{INDEX_BYTES_PER_DELIVERY, IndexSlot, QueueSlots, RecordLocation};
use crate::format::Salt;
use crate::replica::RaftLogMetadata;

/// No link has a number this high. A record that names one was not written by a switch.
const MAX_LINKS: u32 = 1 << 24;

#[derive(Default)]
pub struct QueueIndex {
    /// The first element is for deliveries that have no link. The rest follow in the order of the links' numbers.
    links: Vec<LinkQueues>,
    pub next_id: MessageId,
    /// For each segment that has live deliveries, the sum of their [weights](IndexSlot::weight).
    segment_weights: HashMap<u32, u64>,
    pub live_bytes: u64,
    pub live_deliveries: u64,
    /// How many of the live deliveries are in the intercept.
    pub intercepted: u64,
    /// No later segment holds a message that is delivered or otherwise finished.
    newest_finished: u32,
    /// Outside a cluster, this stays empty.
    pub log_metadata: RaftLogMetadata,
}

#[derive(Default)]
struct LinkQueues {
    name: String,
    admin_state: AdminState,
    queues: [IndexedQueue; 4],
}

#[derive(Default)]
struct IndexedQueue {
    positions: QueuePositions,
    slots: QueueSlots,
}

/// Where a link is in [`QueueIndex::links`]. `NO_LINK` wraps around to 0.
fn element_of(link: LinkId) -> usize {
    link.0.wrapping_add(1) as usize
}

impl QueueIndex {
    /// Adds the link if it is new. Returns `None` for a number that no link can have.
    #[inline]
    fn link_mut(&mut self, link: LinkId) -> Option<&mut LinkQueues> {
        if element_of(link) >= self.links.len() && (link.0 < MAX_LINKS || link == NO_LINK) {
            self.links.resize_with(element_of(link) + 1, LinkQueues::default);
        }
        self.links.get_mut(element_of(link))
    }

    #[inline]
    fn queue_mut(&mut self, id: QueueId) -> Option<&mut IndexedQueue> {
        Some(&mut self.link_mut(id.link)?.queues[id.priority.index()])
    }

    /// Gives each delivery of a new record its position in its queue, and then sets the record's checksum. The record
    /// must be applied next.
    #[inline]
    pub(crate) fn stamp(&mut self, record: &mut [u8], salt: Salt) {
        let new_message = MessageRecord::parse(record).filter(|message| !message.is_carried_forward());
        if let Some(priority) = new_message.map(|message| message.priority) {
            for mut delivery in record::deliveries_mut(record).filter(|it| !it.get().is_settled()) {
                if let Some(queue) = self.queue_mut(QueueId { link: delivery.get().link(), priority }) {
                    delivery.set_position(queue.positions.tail);
                    queue.positions.tail += 1;
                }
            }
        }
        salt.sign(record);
    }

    /// Updates the index with the record that is at `offset` of `segment`. Returns `None` if the record is invalid.
    #[inline]
    pub fn apply(&mut self, record: &[u8], segment: u32, offset: u64) -> Option<()> {
        match Record::parse(record)? {
            Record::Message(message) => {
                self.next_id = self.next_id.max(MessageId(message.id().0.checked_add(1)?));
                let (offset, length) = (offset.try_into().ok()?, record.len() as u32);
                self.add_message(&message, RecordLocation { segment, offset, length })?;
            }
            Record::Outcomes(mut outcomes) => outcomes.try_for_each(|outcome| self.apply_outcome(outcome))?,
            Record::SendWatermark(id, watermark) => self.queue_mut(id)?.positions.send_watermark = watermark,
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
                let link = self.link_mut(link)?;
                name.clone_into(&mut link.name);
                // A repair may have moved an old record to a later place, and no position may be given out twice.
                for (queue, new) in link.queues.iter_mut().zip(positions) {
                    queue.positions = QueuePositions { tail: new.tail.max(queue.positions.tail), ..new };
                }
            }
        }
        Some(())
    }

    #[inline]
    fn add_message(&mut self, message: &MessageRecord<'_>, location: RecordLocation) -> Option<()> {
        let live = || message.deliveries().filter(|delivery| !delivery.is_settled());
        let Some(deliveries) = NonZeroU16::new(live().count().try_into().unwrap_or(u16::MAX)) else {
            self.note_finished_in(location.segment);
            return Some(());
        };
        live().try_for_each(|it| {
            let (reason, possible_duplicate) = (it.reason(), it.possible_duplicate());
            let slot = IndexSlot { location, deliveries, reason, possible_duplicate };
            self.insert(DeliveryId::of(message, &it), slot)
        })
    }

    /// Adds a delivery. If it is known already, its record was carried forward, and the new location replaces the old.
    #[inline]
    fn insert(&mut self, DeliveryId(queue, position): DeliveryId, slot: IndexSlot) -> Option<()> {
        let queue = self.queue_mut(queue).filter(|_| position < 1 << 62)?;
        queue.positions.tail = queue.positions.tail.max(position + 1);
        let old = queue.slots.insert(position, slot);
        *self.segment_weights.entry(slot.location.segment).or_default() += slot.weight();
        self.live_bytes += slot.weight();
        self.live_deliveries += 1;
        self.intercepted += u64::from(!slot.is_waiting());
        if let Some(old) = old {
            self.subtract(old);
        }
        Some(())
    }

    /// An outcome may name an unknown delivery, since retention may have removed the message's record.
    #[inline]
    fn apply_outcome(&mut self, outcome: Outcome) -> Option<()> {
        let Outcome { queue, position, kind, possible_duplicate, .. } = outcome;
        let queue = self.queue_mut(queue)?;
        if let OutcomeKind::Intercepted(reason) = kind {
            if let Some(slot) = queue.slots.get(position) {
                queue.slots.insert(position, IndexSlot { reason: Some(reason), possible_duplicate, ..slot });
                self.intercepted += u64::from(slot.is_waiting());
            }
        } else if let Some(slot) = queue.slots.remove(position, queue.positions.tail) {
            self.note_finished_in(slot.location.segment);
            self.subtract(slot);
        }
        Some(())
    }

    /// Takes a slot that was removed or replaced out of the totals.
    #[inline]
    fn subtract(&mut self, slot: IndexSlot) {
        self.live_bytes -= slot.weight();
        self.live_deliveries -= 1;
        self.intercepted -= u64::from(!slot.is_waiting());
        let segment = &slot.location.segment;
        let bytes = self.segment_weights.get_mut(segment).expect("every slot is counted in its segment");
        *bytes -= slot.weight();
        if *bytes == 0 {
            self.segment_weights.remove(segment);
        }
    }

    /// Turns a message's record, as read from the log, into a copy to carry forward, in which the deliveries have their
    /// present state. Returns whether any of them is still live.
    pub(crate) fn prepare_to_carry(&self, record: &mut [u8]) -> bool {
        let priority = MessageRecord::parse(record).expect("only messages are carried").priority;
        let mut is_live = false;
        for mut delivery in record::deliveries_mut(record).filter(|it| !it.get().is_settled()) {
            let queue = QueueId { link: delivery.get().link(), priority };
            let slot = self.get(DeliveryId(queue, delivery.get().position()));
            is_live |= slot.is_some();
            match slot.map(|slot| (slot.reason, slot.possible_duplicate)) {
                None => delivery.settle(),
                Some((Some(reason), possible_duplicate)) => delivery.intercept(reason, possible_duplicate),
                Some((None, _)) => {}
            }
        }
        record::set_carried_forward(record);
        is_live
    }

    #[inline]
    pub(crate) fn note_finished_in(&mut self, segment: u32) {
        self.newest_finished = self.newest_finished.max(segment);
    }

    /// Whether `segment` or a later one may hold a finished message.
    pub(crate) fn has_finished_from(&self, segment: u32) -> bool {
        self.newest_finished >= segment
    }

    pub(crate) fn live_bytes_in(&self, segment: u32) -> u64 {
        self.segment_weights.get(&segment).copied().unwrap_or(0)
    }

    pub(crate) fn oldest_live_segment(&self) -> Option<u32> {
        self.segment_weights.keys().copied().min()
    }

    pub(crate) fn slots(&self, queue: QueueId) -> Option<&QueueSlots> {
        Some(&self.links.get(element_of(queue.link))?.queues[queue.priority.index()].slots)
    }

    pub(crate) fn get(&self, DeliveryId(queue, position): DeliveryId) -> Option<IndexSlot> {
        self.slots(queue)?.get(position)
    }

    pub(crate) fn range(&self, id: QueueId, range: Range<u64>) -> impl Iterator<Item = (u64, IndexSlot)> {
        self.slots(id).map(|slots| slots.range(range)).into_iter().flatten()
    }

    fn links(&self) -> impl Iterator<Item = (LinkId, &LinkQueues)> {
        self.links.iter().zip(0u32..).map(|(link, element)| (LinkId(element.wrapping_sub(1)), link))
    }

    fn queues(&self) -> impl Iterator<Item = (QueueId, &IndexedQueue)> {
        let ids = |link| Priority::ALL.map(|priority| QueueId { link, priority }).into_iter();
        self.links().flat_map(move |(id, link)| ids(id).zip(&link.queues))
    }

    /// For each queue, the position that its next delivery will get.
    pub fn tails(&self) -> impl Iterator<Item = (QueueId, u64)> {
        self.queues().map(|(id, queue)| (id, queue.positions.tail))
    }

    pub fn all_slots(&self) -> impl Iterator<Item = (QueueId, &QueueSlots)> {
        self.queues().map(|(id, queue)| (id, &queue.slots))
    }

    /// A queue keeps a page for its next delivery, so that a busy one does not allocate for each. Call this now and
    /// then, or every queue that was ever used would keep one.
    pub(crate) fn free_empty_pages(&mut self) {
        self.links
            .iter_mut()
            .flat_map(|link| &mut link.queues)
            .for_each(|queue| queue.slots.free_empty_page());
    }

    /// The records in `segment` that have live deliveries, in order. No earlier segment may have any.
    pub(crate) fn locations_in(&mut self, segment: u32) -> Vec<RecordLocation> {
        let mut locations = Vec::new();
        let queues = self.links.iter_mut().flat_map(|link| &mut link.queues);
        queues.for_each(|queue| queue.slots.add_locations_in(segment, &mut locations));
        locations.sort_unstable();
        locations.dedup();
        locations
    }

    /// The links' names, by number. A link whose name was lost to damage gets a new one, which can be configured.
    pub fn link_names(&self) -> Vec<String> {
        let name = |(id, link): (LinkId, &LinkQueues)| match link.name.as_str() {
            "" => format!("lost-{}", id.0),
            name => name.to_owned(),
        };
        self.links().skip(1).map(name).collect()
    }

    /// Gives a number to each of the links that is new, and returns whether any was.
    pub(crate) fn register_links<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> bool {
        self.link_mut(NO_LINK);
        let (known, before) = (HashSet::from_iter(self.link_names()), self.links.len());
        let new = names.filter(|name| !known.contains(*name));
        self.links.extend(new.map(|name| LinkQueues { name: name.to_owned(), ..LinkQueues::default() }));
        self.links.len() > before
    }

    /// Moves every send watermark past all that is queued, so that all of it leaves as a possible duplicate.
    pub(crate) fn mark_all_queued(&mut self) {
        for IndexedQueue { positions, .. } in self.links.iter_mut().flat_map(|link| &mut link.queues) {
            positions.send_watermark = positions.send_watermark.max(positions.tail);
        }
    }

    /// Writes each link's record and admin state. With these and the live messages, no earlier record is needed.
    pub fn write_links(&self, out: &mut Vec<u8>) {
        for (id, LinkQueues { name, queues, .. }) in self.links() {
            record::write_link(out, id, name, queues.each_ref().map(|queue| queue.positions));
        }
        self.admin_states().for_each(|(link, state)| record::write_admin_state(out, link, state));
    }

    pub(crate) fn link_records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        self.write_links(&mut records);
        records
    }

    /// The admin state of each link that is not in the default state.
    pub fn admin_states(&self) -> impl Iterator<Item = (LinkId, AdminState)> {
        let all = self.links().map(|(id, link)| (id, link.admin_state));
        all.filter(|(_, state)| *state != AdminState::default())
    }

    /// The state of each link's queue that has ever been used.
    pub fn stored_queues(&self) -> Vec<StoredQueue> {
        let used = self.queues().filter(|(id, it)| id.link != NO_LINK && it.positions != Default::default());
        let stored = |(queue, &IndexedQueue { positions, ref slots })| {
            let first = slots.first_waiting().map_or(positions.tail, |(position, _)| position);
            StoredQueue { queue, positions, first, depth: slots.waiting }
        };
        used.map(stored).collect()
    }
}
