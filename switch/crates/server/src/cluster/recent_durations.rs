//! Tracks how long an operation has recently taken, ignoring single outliers.

use std::time::Duration;

const KEPT: usize = 5;

/// The last few durations. Those not yet measured count as zero, so that one slow start does not move the median.
#[derive(Clone, Copy, Default)]
pub struct RecentDurations([Duration; KEPT]);

impl RecentDurations {
    pub fn add(&mut self, time: Duration) {
        self.0.rotate_left(1);
        self.0[KEPT - 1] = time;
    }

    pub fn median(mut self) -> Duration {
        *self.0.select_nth_unstable(KEPT / 2).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_most_of_the_last_times_move_the_median() {
        let mut timings = RecentDurations::default();
        let medians = [900, 700, 800, 1, 2, 3].map(|milliseconds| {
            timings.add(Duration::from_millis(milliseconds));
            timings.median().as_millis()
        });
        assert_eq!(medians, [0, 0, 700, 700, 700, 3]);
    }
}
