//! Finds the highest rate that a subject sustains within a latency bound.

use anyhow::{Context, Result};

/// The search ends when the bounds are this close.
const PRECISION: f64 = 1.05;
const MAX_TRIALS: usize = 14;
/// Below this rate a short trial has too few messages for a percentile.
const MIN_RATE: f64 = 500.0;

/// Doubles or halves `guess` until one rate `passes` and another does not, and then bisects.
pub fn highest(guess: f64, mut passes: impl FnMut(f64) -> Result<bool>) -> Result<f64> {
    let (mut passed, mut failed, mut rate) = (None, None, guess.max(MIN_RATE));
    for _ in 0..MAX_TRIALS {
        rate = rate.round();
        *(if passes(rate)? { &mut passed } else { &mut failed }) = Some(rate);
        rate = match (passed, failed) {
            (Some(low), Some(high)) if high <= low * PRECISION => break,
            (Some(low), Some(high)) => (low * high).sqrt(),
            (Some(_), None) => rate * 2.0,
            (None, _) if rate <= MIN_RATE => break,
            (None, _) => (rate / 2.0).max(MIN_RATE),
        };
    }
    passed.with_context(|| {
        format!("no rate keeps within the latency bound, down to {} a second", failed.unwrap_or(rate))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_just_below_the_limit_from_either_side() {
        for limit in [700.0, 31_000.0, 100_000.0, 2_500_000.0] {
            let found = highest(100_000.0, |rate| Ok(rate <= limit)).unwrap();
            assert!(found <= limit && limit < found * PRECISION, "{found} for {limit}");
        }
    }

    #[test]
    fn a_bound_that_nothing_meets_is_an_error() {
        assert!(highest(100_000.0, |_| Ok(false)).unwrap_err().to_string().contains("down to 500 a second"));
    }
}
