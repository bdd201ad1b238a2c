//! A chart's axis, as a coordinate for plotters. plotters' own axes have neither ticks that are round on a clock nor a
//! scale of nines.

use std::ops::Range;

use matip_common::units;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

/// Steps that are round on a clock, in seconds.
const CLOCK_STEPS: [f64; 13] =
    [15., 30., 60., 120., 300., 600., 900., 1800., 3600., 7200., 10_800., 21_600., 43_200.];
const DAY: f64 = 86_400.0;
const MAX_STEPS: f64 = 8.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Linear from zero.
    Count,
    /// Linear from zero, where 1 is shown as 100%.
    Share,
    /// Linear, in seconds from zero.
    Time,
    /// Linear, in seconds since midnight.
    Clock,
    /// Logarithmic, in seconds.
    Latency,
    /// Logarithmic, for a plain number.
    Powers,
    /// Percentiles, with equal distances between 90%, 99%, 99.9% and so on.
    Nines,
}

impl Scale {
    /// Maps a value to a position that is linear along the axis. Some have none, such as zero on a logarithmic axis.
    pub fn position(self, value: f64) -> Option<f64> {
        let position = match self {
            Scale::Latency | Scale::Powers => value.log10(),
            Scale::Nines => -(1.0 - value / 100.0).log10(),
            _ => value,
        };
        (position.abs() < 1e30).then_some(position)
    }

    fn label(self, at: f64) -> String {
        match self {
            Scale::Count => units::compact(at),
            Scale::Share => units::percent(at),
            Scale::Time => units::time(at),
            Scale::Clock => units::clock(at),
            Scale::Latency if at >= 0.0 => units::number(10_f64.powf(at)) + " s",
            Scale::Latency => units::time(10_f64.powf(at)),
            Scale::Powers => units::compact(10_f64.powf(at)),
            Scale::Nines => format!("{:.*}%", (at - 2.0).max(0.0) as usize, 100.0 - 10_f64.powf(2.0 - at)),
        }
    }

    fn step(self, span: f64) -> f64 {
        let min = span / MAX_STEPS;
        match self {
            Scale::Latency | Scale::Powers | Scale::Nines => min.ceil().max(1.0),
            Scale::Time | Scale::Clock if min > 10.0 => {
                let on_clock = CLOCK_STEPS.into_iter().find(|&step| step >= min);
                on_clock.unwrap_or_else(|| DAY * round_above(min / DAY))
            }
            _ => round_above(min),
        }
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_above(min: f64) -> f64 {
    let power = 10_f64.powf(min.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|digit| power * digit >= min).unwrap_or(10.0)
}

/// An axis works in positions, as [`Scale::position`] gives them, and not in values.
pub struct Axis {
    scale: Scale,
    low: f64,
    high: f64,
    step: f64,
}

impl Axis {
    /// Makes an axis that covers all `values`.
    pub fn over(scale: Scale, values: impl Iterator<Item = f64>) -> Axis {
        let from_zero = !matches!(scale, Scale::Latency | Scale::Powers | Scale::Clock);
        let positions = values.filter_map(|value| scale.position(value)).chain(from_zero.then_some(0.0));
        let ends = positions.map(|at| (at, at));
        let (low, high) = ends.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))).unwrap_or_default();
        let step = scale.step(if high - low > 1e-12 { high - low } else { MAX_STEPS });
        let low = (low / step + 1e-9).floor() * step;
        // Time is always on the x axis, which may end between two ticks.
        let is_time = matches!(scale, Scale::Time | Scale::Clock);
        let high = if is_time { high } else { (high / step - 1e-9).ceil() * step };
        Axis { scale, low, high: high.max(low + step), step }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }

    fn map(&self, position: &f64, (start, end): (i32, i32)) -> i32 {
        let fraction = ((position - self.low) / (self.high - self.low)).clamp(0.0, 1.0);
        start + (fraction * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        // A logarithmic axis over few powers of ten has room for ticks at 2 and 5 too.
        let is_roomy = matches!(self.scale, Scale::Latency | Scale::Powers) && self.high - self.low < 2.5;
        let offsets = &[0.0, 2_f64.log10(), 5_f64.log10()][..if is_roomy { 3 } else { 1 }];
        let steps =
            (0..=2 * MAX_STEPS as u32).flat_map(|n| offsets.iter().map(move |part| f64::from(n) + part));
        steps.map(|n| self.low + n * self.step).take_while(|at| *at <= self.high + 1e-6 * self.step).collect()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, position: &f64) -> String {
        self.scale.label(*position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, values: &[f64]) -> String {
        let axis = Axis::over(scale, values.iter().copied());
        axis.key_points(0).iter().map(|tick| axis.format_ext(tick)).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(labels(Scale::Count, &[28.8e6]), "0, 5M, 10M, 15M, 20M, 25M, 30M");
        assert_eq!(labels(Scale::Latency, &[0.0, 4e-5, 0.002]), "10 µs, 100 µs, 1 ms, 10 ms");
        assert_eq!(labels(Scale::Nines, &[50.0, 99.99, 100.0]), "0%, 90%, 99%, 99.9%, 99.99%");
        assert_eq!(labels(Scale::Clock, &[21_600.0, 39_000.0]), "06:00, 07:00, 08:00, 09:00, 10:00");
        assert_eq!(labels(Scale::Powers, &[1500.0, 9000.0]), "1k, 2k, 5k, 10k");
        assert_eq!(labels(Scale::Count, &[]), "0, 1");
    }
}
