//! A set of shares, in little more than a bit each where they stand close together in their queues.

use std::collections::BTreeMap;
use std::ops::Range;

use matip_record::QueueId;

use super::DeliveryId;

const BITS: u64 = u64::BITS as u64;

#[derive(Clone, Debug, Default)]
pub struct DeliverySet(BTreeMap<(QueueId, u64), u64>);

impl DeliverySet {
    pub fn insert(&mut self, DeliveryId(queue, position): DeliveryId) {
        *self.0.entry((queue, position / BITS)).or_default() |= 1 << (position % BITS);
    }

    pub fn contains(&self, DeliveryId(queue, position): DeliveryId) -> bool {
        self.0.get(&(queue, position / BITS)).is_some_and(|word| word >> (position % BITS) & 1 != 0)
    }

    /// Positions that include all that it has of this queue.
    pub fn span(&self, queue: QueueId) -> Range<u64> {
        let words = || self.0.range((queue, 0)..=(queue, u64::MAX)).map(|((_, word), _)| word * BITS);
        words().next().zip(words().next_back()).map_or(0..0, |(first, last)| first..last.saturating_add(BITS))
    }

    /// The memory that it takes, about.
    pub fn bytes(&self) -> usize {
        2 * self.0.len() * size_of::<((QueueId, u64), u64)>()
    }
}

impl FromIterator<DeliveryId> for DeliverySet {
    fn from_iter<I: IntoIterator<Item = DeliveryId>>(shares: I) -> DeliverySet {
        let mut set = DeliverySet::default();
        shares.into_iter().for_each(|share| set.insert(share));
        set
    }
}
