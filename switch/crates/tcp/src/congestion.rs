//! The congestion window: slow start with HyStart++ (RFC 9406), and then CUBIC (RFC 9438). Windows are in bytes.

use matip_common::time::Time;

use crate::sequence::Seq;
use crate::turn::{MILLISECOND, Nanos};

/// RFC 6928.
const INITIAL_SEGMENTS: usize = 10;
/// The constants of RFC 9438, 4.1.1 and 4.3. `C` is in segments and seconds.
const C: f64 = 0.4;
const BETA: f64 = 0.7;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);
/// No peer's window is larger (RFC 7323, 2.3).
const MAX_WINDOW: usize = 1 << 30;

#[derive(Clone)]
pub struct Congestion {
    /// cwnd.
    pub window: usize,
    /// ssthresh.
    threshold: usize,
    /// W_max, the window at which the cubic curve levels out.
    plateau: f64,
    /// cwnd_prior, the window before the last reduction.
    prior: f64,
    epoch: Option<Epoch>,
    hystart: HyStart,
}

/// Newly delivered bytes, and what is known of the path when they are acknowledged.
pub struct Delivery {
    pub bytes: usize,
    pub mss: usize,
    /// SND.UNA and SND.NXT.
    pub outstanding: std::ops::Range<Seq>,
    pub latest_rtt: Option<Nanos>,
    pub smoothed_rtt: Nanos,
    pub now: Time,
}

/// One stage of congestion avoidance.
#[derive(Clone)]
struct Epoch {
    /// The seconds until the curve reaches the plateau, which is K - t. It is negative afterwards.
    until_plateau: f64,
    last_growth: Time,
    /// cwnd, with the fractions of a byte that single ACKs add.
    window: f64,
    /// W_est, the window that Reno would have.
    reno: f64,
}

impl Congestion {
    pub fn new(mss: usize) -> Congestion {
        let (window, hystart) = (INITIAL_SEGMENTS * mss, HyStart::default());
        Congestion { window, threshold: MAX_WINDOW, plateau: 0.0, prior: 0.0, epoch: None, hystart }
    }

    pub fn threshold(&self) -> usize {
        self.threshold
    }

    /// Whether the window holds back a sender that has this much in flight. Otherwise it must not grow (5.8). Slow
    /// start doubles it each round trip, so there half of it counts as full.
    #[inline(always)]
    pub fn limits(&self, in_flight: usize, mss: usize) -> bool {
        2 * in_flight > self.window && (self.window < self.threshold || in_flight + mss > self.window)
    }

    #[inline(never)]
    pub fn grow(&mut self, delivery: &Delivery) {
        if self.window >= self.threshold {
            return self.avoid_congestion(delivery);
        }
        // Only the first slow start uses HyStart++, since later ones know their threshold (RFC 9406, 4.3).
        let divisor = if self.threshold == MAX_WINDOW { self.hystart.divisor(delivery) } else { Some(1) };
        match divisor {
            Some(divisor) => {
                self.window = self.threshold.min(self.window + delivery.bytes.min(self.window) / divisor);
            }
            None => (self.threshold, self.prior) = (self.window, self.window as f64),
        }
    }

    /// Sections 4.2 to 4.5.
    fn avoid_congestion(&mut self, &Delivery { bytes, mss, smoothed_rtt, now, .. }: &Delivery) {
        let seconds = |span: Nanos| span as f64 * 1e-9;
        let (mss, window) = (mss as f64, self.window as f64);
        let epoch = self.epoch.get_or_insert_with(|| {
            self.plateau = self.plateau.max(window);
            let until_plateau = ((self.plateau - window) / (C * mss)).cbrt();
            Epoch { until_plateau, last_growth: now, window, reno: window }
        });
        // A longer pause between ACKs means that the window was not in use, and such time does not count (5.8).
        epoch.until_plateau -= seconds((now.0 - epoch.last_growth.0).min(2 * smoothed_rtt));
        epoch.last_growth = now;
        let cubic = |ahead: f64| C * mss * (ahead - epoch.until_plateau).powi(3) + self.plateau;
        let (current, target) = (cubic(0.0), cubic(seconds(smoothed_rtt)));
        let part_of_window = (bytes as f64 / window).min(1.0);
        epoch.reno += mss * part_of_window * if epoch.reno < self.prior { ALPHA } else { 1.0 };
        if current < epoch.reno {
            epoch.window = epoch.window.max(epoch.reno);
        } else {
            epoch.window += (target - epoch.window).clamp(0.0, window / 2.0) * part_of_window;
        }
        self.window = MAX_WINDOW.min(epoch.window as usize);
    }

    /// Lowers the threshold after a loss (4.6), with fast convergence (4.7). The caller brings the window down to it.
    pub fn on_loss(&mut self, mss: usize) {
        let window = self.window as f64;
        self.plateau = if window < self.plateau { window * (1.0 + BETA) / 2.0 } else { window };
        (self.prior, self.threshold, self.epoch) = (window, (2 * mss).max((window * BETA) as usize), None);
    }

    /// Starts over from one segment (4.8).
    pub fn on_timeout(&mut self, mss: usize) {
        (self.window, self.plateau, self.epoch) = (mss, 0.0, None);
    }

    /// Goes back to the state before a loss that was none (4.9).
    pub fn undo(&mut self, before: Congestion) {
        if self.window < before.window {
            *self = before;
        }
    }

    /// Halves the window for each retransmission timeout that has passed idle (RFC 2861, 3).
    #[cold]
    pub fn restart(&mut self, timeouts: u64, mss: usize) {
        let window = self.window.unbounded_shr(timeouts.try_into().unwrap_or(u32::MAX));
        let window = window.max(INITIAL_SEGMENTS * mss);
        if window < self.window {
            self.threshold = self.threshold.max(self.window / 4 * 3);
            (self.window, self.epoch) = (window, None);
        }
    }
}

/// Ends slow start when the round-trip time rises, before the bottleneck's queue overflows (RFC 9406, 4.2).
#[derive(Clone, Default)]
struct HyStart {
    round_end: Seq,
    samples: u32,
    minimum: Option<Nanos>,
    last_minimum: Option<Nanos>,
    /// In conservative slow start: the round-trip time that began it, and how many rounds it has lasted.
    conservative: Option<(Nanos, u32)>,
}

impl HyStart {
    const SAMPLES: u32 = 8;
    const CONSERVATIVE_ROUNDS: u32 = 5;
    const CONSERVATIVE_DIVISOR: usize = 4;

    /// Returns what the window's growth is to be divided by, or `None` if slow start is over.
    fn divisor(&mut self, delivery: &Delivery) -> Option<usize> {
        if delivery.outstanding.start > self.round_end {
            (self.round_end, self.samples) = (delivery.outstanding.end, 0);
            self.last_minimum = self.minimum.take();
            self.conservative.iter_mut().for_each(|(_, rounds)| *rounds += 1);
        }
        if let Some(sample) = delivery.latest_rtt {
            self.samples += 1;
            self.minimum = Some(self.minimum.map_or(sample, |minimum| minimum.min(sample)));
        }
        if let (Some(minimum), Some(last), Self::SAMPLES..) = (self.minimum, self.last_minimum, self.samples)
        {
            let has_risen = minimum >= last + (last / 8).clamp(4 * MILLISECOND, 16 * MILLISECOND);
            self.conservative = match self.conservative {
                None => has_risen.then_some((minimum, 0)),
                conservative => conservative.filter(|&(baseline, _)| minimum >= baseline),
            };
        }
        match self.conservative {
            None => Some(1),
            Some((_, rounds)) => (rounds < Self::CONSERVATIVE_ROUNDS).then_some(Self::CONSERVATIVE_DIVISOR),
        }
    }
}
