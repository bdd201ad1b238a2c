//! How many bytes of each segment are still needed.

use foldhash::HashMap;

/// For each segment, the sum of its live deliveries' [weights](super::IndexSlot::weight). Nearly every change is to
/// the newest segment, so that one is kept out of the map.
#[derive(Default)]
pub(super) struct SegmentWeights {
    newest: u32,
    in_newest: u64,
    /// The earlier segments that have any weight, and the sum for all of them.
    earlier: HashMap<u32, u64>,
    in_earlier: u64,
}

impl SegmentWeights {
    #[inline]
    pub fn add(&mut self, segment: u32, weight: u64) {
        if segment == self.newest { self.in_newest += weight } else { self.add_to_other(segment, weight) }
    }

    #[cold]
    fn add_to_other(&mut self, mut segment: u32, mut weight: u64) {
        if segment > self.newest {
            std::mem::swap(&mut segment, &mut self.newest);
            std::mem::swap(&mut weight, &mut self.in_newest);
        }
        if weight > 0 {
            *self.earlier.entry(segment).or_default() += weight;
            self.in_earlier += weight;
        }
    }

    #[inline]
    pub fn subtract(&mut self, segment: u32, weight: u64) {
        if segment == self.newest {
            self.in_newest -= weight
        } else {
            self.subtract_from_earlier(segment, weight)
        }
    }

    #[cold]
    fn subtract_from_earlier(&mut self, segment: u32, weight: u64) {
        let left = self.earlier.get_mut(&segment).expect("every slot is counted in its segment");
        *left -= weight;
        self.in_earlier -= weight;
        if *left == 0 {
            self.earlier.remove(&segment);
        }
    }

    pub fn of(&self, segment: u32) -> u64 {
        if segment == self.newest { self.in_newest } else { self.earlier.get(&segment).copied().unwrap_or(0) }
    }

    pub fn total(&self) -> u64 {
        self.in_earlier + self.in_newest
    }

    /// The oldest segment that has any weight.
    pub fn oldest(&self) -> Option<u32> {
        self.earlier.keys().copied().min().or((self.in_newest > 0).then_some(self.newest))
    }
}
