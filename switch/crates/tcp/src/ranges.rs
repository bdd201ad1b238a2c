//! A set of sequence numbers, as sorted ranges that do not touch.

use std::collections::VecDeque;
use std::ops::Range;

use crate::sequence::Seq;

#[derive(Default)]
pub struct RangeSet(VecDeque<Range<Seq>>);

impl RangeSet {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The end of the last range.
    pub fn end(&self) -> Option<Seq> {
        self.0.back().map(|last| last.end)
    }

    /// The first range that shares a number with `range`.
    pub fn overlapping(&self, range: Range<Seq>) -> Option<Range<Seq>> {
        let index = self.0.partition_point(|other| other.end <= range.start);
        self.0.get(index).filter(|other| other.start < range.end).cloned()
    }

    /// Passes each part of `range` that was not in the set to `added`, in order.
    pub fn insert(&mut self, range: Range<Seq>, mut added: impl FnMut(Range<Seq>)) {
        let first = self.0.partition_point(|other| other.end < range.start);
        let (mut merged, mut covered, mut last) = (range.clone(), range.start, first);
        while let Some(other) = self.0.get(last).filter(|other| other.start <= range.end) {
            if covered < other.start {
                added(covered..other.start);
            }
            merged = merged.start.min(other.start)..merged.end.max(other.end);
            (covered, last) = (other.end, last + 1);
        }
        if covered < range.end {
            added(covered..range.end);
        }
        if first == last {
            self.0.insert(first, merged);
        } else {
            self.0[first] = merged;
            self.0.drain(first + 1..last);
        }
    }

    /// Removes all numbers below `start`.
    pub fn remove_below(&mut self, start: Seq) {
        while self.0.pop_front_if(|first| first.end <= start).is_some() {}
        match self.0.front_mut() {
            Some(first) => first.start = first.start.max(start),
            None => self.0 = VecDeque::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_set_of_single_numbers() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let (mut set, mut model) = (RangeSet::default(), [false; 220]);
            for _ in 0..40 {
                let start = random.u64(..200);
                let (range, mut added) = (start..start + random.u64(1..12), Vec::new());
                set.insert(range.clone(), |part| added.extend(part));
                assert!(range.filter(|&at| !std::mem::replace(&mut model[at as usize], true)).eq(added));
                let below = random.usize(..30);
                set.remove_below(below as Seq);
                model[..below].fill(false);
                assert!((0..220).all(|at| set.overlapping(at..at + 1).is_some() == model[at as usize]));
                assert_eq!(set.len(), model.split(|&is_in| !is_in).filter(|run| !run.is_empty()).count());
            }
        }
    }
}
