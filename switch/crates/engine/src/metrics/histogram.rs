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

fn bucket_of(microseconds: u64) -> usize {
    BOUNDS_MICROSECONDS.partition_point(|&bound| bound < microseconds)
}

impl Histogram {
    pub(super) fn add(&mut self, microseconds: u64, messages: u64) {
        self.counts[bucket_of(microseconds)] += messages;
        self.sum_microseconds += u128::from(microseconds) * u128::from(messages);
    }

    pub fn merge(&mut self, other: &Histogram) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_microseconds += other.sum_microseconds;
    }
}

/// Feeds a histogram by runs of times that fall into one bucket. Under load most do, so a message costs a comparison and
/// two additions, and yet none is left out.
#[derive(Clone, Default)]
pub struct RunLengthHistogram {
    closed: Histogram,
    /// The current run's bucket, its shortest time, and how many different times it holds.
    bucket: usize,
    shortest: u64,
    width: u64,
    messages: u64,
    sum_microseconds: u128,
}

impl RunLengthHistogram {
    #[inline(always)]
    pub fn add(&mut self, microseconds: u64) {
        if microseconds.wrapping_sub(self.shortest) >= self.width {
            self.begin(microseconds);
        }
        self.messages += 1;
        self.sum_microseconds += u128::from(microseconds);
    }

    #[cold]
    #[inline(never)]
    fn begin(&mut self, microseconds: u64) {
        self.closed.counts[self.bucket] += std::mem::take(&mut self.messages);
        self.bucket = bucket_of(microseconds);
        self.shortest = self.bucket.checked_sub(1).map_or(0, |below| BOUNDS_MICROSECONDS[below] + 1);
        self.width = BOUNDS_MICROSECONDS.get(self.bucket).map_or(u64::MAX, |bound| bound + 1) - self.shortest;
    }

    pub fn histogram(&self) -> Histogram {
        let mut all = Histogram { sum_microseconds: self.sum_microseconds, ..self.closed };
        all.counts[self.bucket] += self.messages;
        all
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_time_is_counted_in_the_bucket_that_it_does_not_exceed() {
        let mut runs = super::RunLengthHistogram::default();
        [50, 50, 51, 0, 50, 90_000_000_000, 100, 51].into_iter().for_each(|time| runs.add(time));
        let histogram = runs.histogram();
        assert_eq!([histogram.counts[0], histogram.counts[1], histogram.counts[20]], [4, 3, 1]);
        assert_eq!(histogram.sum_microseconds, 90_000_000_352);
    }
}
