//! Decides whether a target holds, given the noise among the repeats.

use std::fmt;
use std::ops::RangeInclusive;

/// The true median lies outside a confidence interval at most this often, on each side.
const RISK: f64 = 0.05;
/// Callgrind's counts vary by less than this from run to run, with the sizes of the batches.
const COUNT_NOISE: f64 = 0.02;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Held,
    WithinNoise,
    TooFewRepeats,
    Missed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Verdict::Held => "held",
            Verdict::WithinNoise => "within noise",
            Verdict::TooFewRepeats => "too few repeats",
            Verdict::Missed => "MISSED",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// The lowest and the highest repeat. A count has none.
    pub range: Option<[f64; 2]>,
    /// Where the true value lies. Fewer than five repeats do not tell.
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    pub fn count(value: f64) -> Estimate {
        Estimate::difference(value, 0.0)
    }

    /// The difference of two counts has the noise of both.
    pub fn difference(more: f64, less: f64) -> Estimate {
        let (value, noise) = (more - less, (more + less) * COUNT_NOISE);
        Estimate { value, range: None, interval: Some([value - noise, value + noise]) }
    }

    /// The median, with the confidence interval of the sign test, which assumes nothing about the distribution.
    pub fn median(repeats: impl IntoIterator<Item = f64>) -> Estimate {
        let mut sorted = Vec::from_iter(repeats);
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let without = |outliers: usize| [sorted[outliers], sorted[last - outliers]];
        Estimate {
            value: sorted[last / 2],
            range: Some(without(0)),
            interval: outliers(sorted.len()).map(without),
        }
    }

    /// The ratio of two medians. Its range and interval come from the ratios within each repeat, so a drift in the
    /// machine's speed cancels out.
    pub fn ratio(ours: &[f64], theirs: &[f64]) -> Estimate {
        let median = |repeats: &[f64]| Estimate::median(repeats.iter().copied()).value;
        let pairs = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs);
        Estimate { value: median(ours) / median(theirs), ..Estimate::median(pairs) }
    }

    /// A target holds if the value and all its interval are inside it, and is missed if all are on one side of it.
    pub fn verdict(&self, target: RangeInclusive<f64>) -> Verdict {
        let Some([low, high]) = self.interval else { return Verdict::TooFewRepeats };
        let (low, high) = (low.min(self.value), high.max(self.value));
        if target.contains(&low) && target.contains(&high) {
            Verdict::Held
        } else if high < *target.start() || low > *target.end() {
            Verdict::Missed
        } else {
            Verdict::WithinNoise
        }
    }
}

/// How many of the repeats a confidence interval may leave out at each end. Each repeat falls below the true median as
/// a coin falls heads, so the chance that only so many do is binomial.
fn outliers(repeats: usize) -> Option<usize> {
    let (mut exactly, mut at_most) = (0.5f64.powi(repeats as i32), 0.0);
    let is_unlikely = |&count: &usize| {
        at_most += exactly;
        exactly *= (repeats - count) as f64 / (count + 1) as f64;
        at_most <= RISK
    };
    (0..repeats).take_while(is_unlikely).last()
}
