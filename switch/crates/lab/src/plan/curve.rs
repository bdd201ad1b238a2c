//! A rate that changes in steps through the day, and repeats every day. Times are seconds from the first midnight.

pub const DAY: f64 = crate::profile::DAY.as_secs_f64();

#[derive(Clone, Debug)]
pub struct Curve {
    /// The first step starts at zero.
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    start: f64,
    rate: f64,
    /// How many messages the day has had before this step.
    before: f64,
}

impl Curve {
    pub fn flat(rate: f64) -> Curve {
        Curve::new([(0.0, rate)])
    }

    /// Takes each step's start and rate, in order.
    pub fn new(rates: impl IntoIterator<Item = (f64, f64)>) -> Curve {
        let mut steps: Vec<Step> = Vec::new();
        for (start, rate) in rates {
            if steps.last().is_none_or(|last| last.rate != rate) {
                steps.push(Step { start, rate, before: steps.last().map_or(0.0, |last| last.up_to(start)) });
            }
        }
        Curve { steps }
    }

    pub fn is_flat(&self) -> bool {
        self.steps.len() == 1
    }

    pub fn times(&self, factor: f64) -> Curve {
        Curve::new(self.steps.iter().map(|step| (step.start, step.rate * factor)))
    }

    pub fn peak(&self) -> f64 {
        self.steps.iter().map(|step| step.rate).fold(0.0, f64::max)
    }

    pub fn mean(&self) -> f64 {
        self.steps[self.steps.len() - 1].up_to(DAY) / DAY
    }

    fn index(&self, time: f64) -> usize {
        self.steps.partition_point(|step| step.start <= time % DAY) - 1
    }

    /// The rate at `time`, and for how long it holds.
    pub fn at(&self, time: f64) -> (f64, f64) {
        let index = self.index(time);
        let end = if self.is_flat() { f64::INFINITY } else { self.end_of(index) };
        (self.steps[index].rate, end - time % DAY)
    }

    fn end_of(&self, index: usize) -> f64 {
        self.steps.get(index + 1).map_or(DAY, |next| next.start)
    }

    /// Counts the messages in the `seconds` after `from`.
    pub fn volume(&self, from: f64, seconds: f64) -> f64 {
        let up_to = |time: f64| {
            (time / DAY).floor() * DAY * self.mean() + self.steps[self.index(time)].up_to(time % DAY)
        };
        up_to(from + seconds) - up_to(from)
    }

    /// Returns the start of the busiest period of this length. Such a period begins or ends where the rate changes.
    pub fn busiest(&self, seconds: f64) -> f64 {
        let starts = self.steps.iter().flat_map(|step| [step.start, (step.start - seconds).rem_euclid(DAY)]);
        let better =
            |best: (f64, f64), next: (f64, f64)| if next.1 > best.1 * (1.0 + 1e-9) { next } else { best };
        starts.map(|start| (start, self.volume(start, seconds))).fold((0.0, 0.0), better).0
    }

    /// Returns the corners of the curve, for a chart.
    pub fn outline(&self) -> Vec<[f64; 2]> {
        let corners =
            |(index, step): (usize, &Step)| [[step.start, step.rate], [self.end_of(index), step.rate]];
        self.steps.iter().enumerate().flat_map(corners).collect()
    }
}

impl Step {
    fn up_to(&self, time: f64) -> f64 {
        self.before + self.rate * (time - self.start)
    }
}
