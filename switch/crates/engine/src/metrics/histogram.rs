//! How long messages took, counted in fixed buckets.

/// The buckets' upper bounds, from a hop through memory to a link that was down for a day.
#[rustfmt::skip]
pub const BOUNDS_MICROSECONDS: [u64; 20] = [
    50, 100, 250, 500,
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000, 30_000_000, 120_000_000, 600_000_000, 3_600_000_000, 86_400_000_000,
];

#[derive(Clone, Default)]
pub struct Histogram {
    /// The last bucket counts what exceeds every bound.
    pub counts: [u64; BOUNDS_MICROSECONDS.len() + 1],
    pub sum_microseconds: u128,
}

impl Histogram {
    pub(super) fn add(&mut self, microseconds: u64, messages: u64) {
        self.counts[BOUNDS_MICROSECONDS.partition_point(|&bound| bound < microseconds)] += messages;
        self.sum_microseconds += u128::from(microseconds) * u128::from(messages);
    }

    pub fn merge(&mut self, other: &Histogram) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_microseconds += other.sum_microseconds;
    }
}

/// Feeds a histogram by runs of equal times. Messages that arrive in one turn mostly leave in one turn, so under
/// load each costs a comparison and an increment, and yet none is left out.
#[derive(Clone, Default)]
pub struct RunLengthHistogram {
    closed: Histogram,
    /// The time of the current run. It is negative after the wall clock has been set back.
    microseconds: i64,
    messages: u64,
}

impl RunLengthHistogram {
    #[inline(always)]
    pub fn add(&mut self, microseconds: i64) {
        if microseconds != self.microseconds {
            self.begin(microseconds);
        }
        self.messages += 1;
    }

    #[cold]
    #[inline(never)]
    fn begin(&mut self, microseconds: i64) {
        self.closed.add(self.microseconds.try_into().unwrap_or(0), std::mem::take(&mut self.messages));
        self.microseconds = microseconds;
    }

    pub fn histogram(&self) -> Histogram {
        let mut all = self.clone();
        all.begin(0);
        all.closed
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_time_is_counted_in_the_bucket_that_it_does_not_exceed() {
        let mut runs = super::RunLengthHistogram::default();
        [50, 50, 51, -7, 50, 90_000_000_000].into_iter().for_each(|time| runs.add(time));
        let histogram = runs.histogram();
        assert_eq!([histogram.counts[0], histogram.counts[1], histogram.counts[20]], [4, 1, 1]);
        assert_eq!(histogram.sum_microseconds, 90_000_000_201);
    }
}
