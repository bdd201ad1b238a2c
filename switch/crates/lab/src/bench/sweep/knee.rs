//! Classifies the points of a sweep as good or bad, and finds the knee between them.

use std::time::Duration;

use matip_common::units::{number, time};

use super::parameter::Parameter;
use super::{Point, setting};
use crate::bench::summary::KEPT_UP;

/// Without a latency bound, an open loop is good while its p99 is within this factor of the sweep's lowest.
const LATENCY_FACTOR: f64 = 5.0;
/// A closed loop is good while it delivers this share of the sweep's best rate.
const NEAR_BEST: f64 = 0.9;

pub struct KneeFinder {
    pub parameter: Parameter,
    pub latency_bound: Option<Duration>,
}

/// The indexes of the two neighbouring points on either side of the knee.
pub struct Transition {
    pub good: usize,
    pub bad: usize,
    /// What is wrong with the bad point.
    fault: String,
}

impl KneeFinder {
    /// Says what is wrong with a point, or returns None if it is good.
    fn fault(&self, point: &Point, points: &[Point]) -> Option<String> {
        let (delivered, p99) = (point.delivered_per_second, point.latency.p99_seconds);
        if let Some(bound) = self.latency_bound.map(|bound| bound.as_secs_f64()).filter(|&bound| p99 > bound)
        {
            return Some(format!("p99 is {}, over the bound of {}", time(p99), time(bound)));
        }
        let Some(offered) = point.offered_per_second else {
            let best = points.iter().map(|point| point.delivered_per_second).fold(0.0, f64::max);
            return (delivered < NEAR_BEST * best)
                .then(|| format!("it delivers {:.0}% of the best rate", 100.0 * delivered / best));
        };
        // A longer round trip raises latency without any overload, and messages still in transit at the end are not
        // late.
        let distance = |point: &Point| if self.parameter == Parameter::Rtt { point.value } else { 0.0 };
        let measured = points.iter().filter(|point| point.latency.count > 0);
        let min =
            measured.map(|point| (point.latency.p99_seconds - distance(point)).max(0.0)).reduce(f64::min);
        let usual = min.unwrap_or(0.0) + distance(point);
        if delivered < KEPT_UP * offered && (p99 > 2.0 * usual || delivered < NEAR_BEST * offered) {
            return Some(format!("it delivers {:.0}% of what is offered", 100.0 * delivered / offered));
        }
        (self.latency_bound.is_none() && p99 > LATENCY_FACTOR * usual)
            .then(|| format!("p99 is {}, or {} times the lowest", time(p99), number(p99 / usual)))
    }

    /// The knee is where the points turn bad and stay bad up to one end of the sweep. A bad point among good ones is
    /// noise. The error says why there is no knee.
    pub fn transition(&self, points: &[Point]) -> Result<Transition, String> {
        let mut faults: Vec<_> = points.iter().map(|point| self.fault(point, points)).collect();

        let is_good = || faults.iter().map(Option::is_none);
        let at = |index: usize| setting(self.parameter, points[index].value);
        let end = points.len() - 1;
        let Some((first, last)) = is_good().position(|good| good).zip(is_good().rposition(|good| good))
        else {
            let fault = faults.swap_remove(0).unwrap_or_default();
            return Err(format!("no value is good; at {}, {fault}", at(0)));
        };
        let closed = points[0].offered_per_second.is_none() && self.latency_bound.is_none();
        let (good, bad) = match (first, last) {
            (0, last) if last == end => {
                return Err(format!("{} and {} are both good; widen the sweep", at(0), at(end)));
            }
            (first, _) if closed && first == end => {
                return Err(format!("the rate still rises at {}", at(end)));
            }
            (_, 0) if closed => return Err(format!("the rate falls from {} on", at(0))),
            // A closed loop's knee is where raising the value stops helping, even if higher values then do harm.
            (first @ 1.., last) if closed || last == end => (first, first - 1),
            (_, last) => (last, last + 1),
        };
        Ok(Transition { good, bad, fault: faults.swap_remove(bad).unwrap_or_default() })
    }

    pub fn describe(&self, points: &[Point], transition: &Transition) -> String {
        let (good, bad) = (&points[transition.good], &points[transition.bad]);
        let warning = match good.generator_limited || bad.generator_limited {
            true => "; the generator had no time to spare there, so the knee may be its own",
            false => "",
        };
        format!(
            "the knee is at {}, with {} copies a second and p99 {}; at {}, {}{warning}",
            setting(self.parameter, good.value),
            number(good.delivered_per_second),
            time(good.latency.p99_seconds),
            self.parameter.show(bad.value),
            transition.fault
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::play::results::Latency;

    /// Finds the knee among pairs of a delivered rate and a p99. If the loop is `open`, 100 a second are offered.
    fn knee(parameter: Parameter, open: bool, figures: &[(f64, f64)]) -> Result<usize, String> {
        let point = |(value, &(delivered_per_second, p99_seconds)): (u32, &(f64, f64))| Point {
            value: value.into(),
            offered_per_second: open.then_some(100.0),
            delivered_per_second,
            latency: Latency { count: 1, p99_seconds, ..Latency::default() },
            ..Point::default()
        };
        let points: Vec<_> = (0..).zip(figures).map(point).collect();
        KneeFinder { parameter, latency_bound: None }.transition(&points).map(|transition| transition.good)
    }

    #[test]
    fn an_open_loop_has_its_knee_where_latency_or_delivery_stays_bad() {
        let open = |figures| knee(Parameter::Rate, true, figures);
        assert_eq!(open(&[(100.0, 1.0), (100.0, 9.0), (100.0, 2.0), (100.0, 6.0), (50.0, 90.0)]), Ok(2));
        assert_eq!(open(&[(20.0, 90.0), (80.0, 2.0), (100.0, 1.0), (100.0, 1.0)]), Ok(2));
        assert!(open(&[(100.0, 1.0), (100.0, 4.0)]).unwrap_err().contains("both good"));
        assert!(open(&[(60.0, 1.0), (30.0, 4.0)]).unwrap_err().contains("it delivers 60%"));
    }

    #[test]
    fn distance_alone_makes_no_knee() {
        let figures = [(100.0, 0.01), (97.0, 1.1), (96.0, 2.1), (96.0, 30.0)];
        assert_eq!(knee(Parameter::Rtt, true, &figures), Ok(2));
    }

    #[test]
    fn a_closed_loop_has_its_knee_where_the_rate_stops_rising() {
        let closed = |rates: &[f64]| {
            knee(Parameter::Window, false, &Vec::from_iter(rates.iter().map(|&rate| (rate, 1.0))))
        };
        assert_eq!(closed(&[10.0, 50.0, 95.0, 100.0, 70.0]), Ok(2));
        assert_eq!(closed(&[100.0, 96.0, 60.0]), Ok(1));
        assert!(closed(&[10.0, 20.0, 40.0]).unwrap_err().contains("still rises"));
    }
}
