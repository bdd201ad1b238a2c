//! The axis of a chart: where a value lies on it, and which round values are labelled.

use matip_common::units;

/// Steps that are round on a clock, in seconds.
const CLOCK_STEPS: [f64; 13] =
    [15., 30., 60., 120., 300., 600., 900., 1800., 3600., 7200., 10_800., 21_600., 43_200.];
const DAY: f64 = 86_400.0;
const MOST_STEPS: f64 = 8.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From zero.
    Count,
    /// From zero, where 1 is 100%.
    Share,
    /// Seconds from zero.
    Time,
    /// Seconds from midnight.
    Clock,
    /// Seconds, with as much room for each power of ten.
    Latency,
    /// The same for a plain number.
    Powers,
    /// Percentiles, with as much room for each nine.
    Nines,
}

impl Scale {
    /// Not finite for a value that has no place, such as zero among powers.
    pub fn stretch(self, value: f64) -> f64 {
        match self {
            Scale::Latency | Scale::Powers => value.log10(),
            Scale::Nines => -(1.0 - value / 100.0).log10(),
            _ => value,
        }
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
        let least = span / MOST_STEPS;
        match self {
            Scale::Latency | Scale::Powers | Scale::Nines => least.ceil().max(1.0),
            Scale::Time | Scale::Clock if least > 10.0 => {
                let on_clock = CLOCK_STEPS.into_iter().find(|&step| step >= least);
                on_clock.unwrap_or_else(|| DAY * round_above(least / DAY))
            }
            _ => round_above(least),
        }
    }
}

/// The next of 1, 2, 5, 10 and so on.
fn round_above(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|digit| power * digit >= least).unwrap_or(10.0)
}

pub struct Axis {
    scale: Scale,
    /// All three are stretched.
    low: f64,
    high: f64,
    step: f64,
}

impl Axis {
    /// One that holds all of `values` that have a place.
    pub fn over(scale: Scale, values: impl Iterator<Item = f64>) -> Axis {
        let from_zero = !matches!(scale, Scale::Latency | Scale::Powers | Scale::Clock);
        let places = values.map(|value| scale.stretch(value)).filter(|at| at.abs() < 1e30);
        let ends = places.chain(from_zero.then_some(0.0)).map(|at| (at, at));
        let (low, high) = ends.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))).unwrap_or_default();
        let step = scale.step(if high - low > 1e-12 { high - low } else { MOST_STEPS });
        let low = (low / step + 1e-9).floor() * step;
        // Time runs across, where an axis may end between two ticks.
        let is_time = matches!(scale, Scale::Time | Scale::Clock);
        let high = if is_time { high } else { (high / step - 1e-9).ceil() * step };
        Axis { scale, low, high: high.max(low + step), step }
    }

    /// From 0 to 1.
    pub fn place(&self, value: f64) -> Option<f64> {
        let at = self.scale.stretch(value);
        at.is_finite().then(|| ((at - self.low) / (self.high - self.low)).clamp(0.0, 1.0))
    }

    /// Each with its place.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let steps = (self.high - self.low) / self.step;
        // Few powers of ten leave room for the twos and fives between them.
        let is_roomy = matches!(self.scale, Scale::Latency | Scale::Powers) && self.high - self.low < 2.5;
        let between = [2_f64.log10(), 5_f64.log10()].into_iter().filter(move |_| is_roomy);
        let whole = (0..=2 * MOST_STEPS as u32).map(f64::from);
        let all = whole.flat_map(move |n| [n].into_iter().chain(between.clone().map(move |part| n + part)));
        all.take_while(move |n| *n <= steps + 1e-6)
            .map(move |n| (n / steps, self.scale.label(self.low + n * self.step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, values: &[f64]) -> String {
        let axis = Axis::over(scale, values.iter().copied());
        axis.ticks().map(|(_, label)| label).collect::<Vec<_>>().join(", ")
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
