//! The ID of a delivery, and a compact set of such IDs.

use std::collections::BTreeMap;
use std::ops::Range;

use matip_record::{Delivery, LinkId, MessageRecord, QueueEntry, QueueId};
use matip_wire::Priority;

use crate::filter::TextValue;

/// Names a delivery by its queue and its position there, which no other delivery ever gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryId(pub QueueId, pub u64);

impl DeliveryId {
    #[inline]
    pub fn of(message: &MessageRecord<'_>, delivery: &Delivery<'_>) -> DeliveryId {
        DeliveryId(QueueId { link: delivery.link(), priority: message.priority }, delivery.position())
    }
}

impl From<QueueEntry> for DeliveryId {
    fn from(entry: QueueEntry) -> DeliveryId {
        DeliveryId(entry.queue, entry.position)
    }
}

impl std::fmt::Display for DeliveryId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}-{}", self.0.link, self.0.priority.index(), self.1)
    }
}

impl TextValue for DeliveryId {
    fn read(text: &str) -> Result<DeliveryId, String> {
        let read = || {
            let [link, priority, position] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
            let (link, priority) =
                (LinkId(link.parse().ok()?), Priority::from_index(priority.parse().ok()?)?);
            Some(DeliveryId(QueueId { link, priority }, position.parse().ok()?))
        };
        read().ok_or_else(|| "it is not the `share` of an entry in a list".into())
    }
}

const BITS: u64 = u64::BITS as u64;

/// A sparse bitmap. It takes little more than a bit for each delivery, if they are close together in their queues.
#[derive(Clone, Debug, Default)]
pub struct DeliverySet(BTreeMap<(QueueId, u64), u64>);

impl DeliverySet {
    pub fn insert(&mut self, DeliveryId(queue, position): DeliveryId) {
        *self.0.entry((queue, position / BITS)).or_default() |= 1 << (position % BITS);
    }

    pub fn contains(&self, DeliveryId(queue, position): DeliveryId) -> bool {
        self.0.get(&(queue, position / BITS)).is_some_and(|word| word >> (position % BITS) & 1 != 0)
    }

    /// A range of positions that includes all of the set's deliveries in `queue`.
    pub(super) fn span(&self, queue: QueueId) -> Range<u64> {
        let words = || self.0.range((queue, 0)..=(queue, u64::MAX)).map(|((_, word), _)| word * BITS);
        words().next().zip(words().next_back()).map_or(0..0, |(first, last)| first..last.saturating_add(BITS))
    }

    /// Roughly how much memory the set takes.
    pub fn bytes(&self) -> usize {
        2 * self.0.len() * size_of::<((QueueId, u64), u64)>()
    }
}

impl FromIterator<DeliveryId> for DeliverySet {
    fn from_iter<I: IntoIterator<Item = DeliveryId>>(ids: I) -> DeliverySet {
        let mut set = DeliverySet::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}
