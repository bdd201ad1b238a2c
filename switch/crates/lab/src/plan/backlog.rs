//! Follows a link's backlog through an outage and after it. Messages are modelled as a fluid, so a queue's length is
//! linear from one change of rate to the next.
//!
//! There is a queue in the switch and one at the peer. A link stands for a whole network, so some of the messages that
//! wait at the peer are for the link itself. The backlog in the switch can thus keep growing once the link is back.

use super::curve::{Curve, DAY};
use super::traffic::{Disruption, PlannedLink};
use super::{SLACK, exceeds};

/// A drain is simulated for this long. The rest is extrapolated at the day's mean rate.
const FOLLOWED_SECONDS: f64 = 8.0 * DAY;
/// How many points a chart has during the disruption, and after it.
const POINTS: [u32; 2] = [30, 120];

/// Messages a second that a link can carry.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub to_peer: f64,
    pub from_peer: f64,
}

#[derive(Clone)]
pub struct FluidQueues<'a> {
    incoming: &'a Curve,
    link: &'a PlannedLink,
    /// The share of all incoming messages that join the queue in the switch.
    receive_share: f64,
    pub time: f64,
    at_peer: f64,
    pub in_switch: f64,
    pub peak: f64,
}

impl<'a> FluidQueues<'a> {
    /// Starts with empty queues at `time`. Only a `share` of the link's messages is followed: the higher priorities.
    pub fn new(incoming: &'a Curve, link: &'a PlannedLink, share: f64, time: f64) -> FluidQueues<'a> {
        let receive_share = link.receive_share * share;
        FluidQueues { incoming, link, receive_share, time, at_peer: 0.0, in_switch: 0.0, peak: 0.0 }
    }

    /// Advances until a rate changes or a queue empties, but by at most `most` seconds. Returns the seconds.
    fn step(&mut self, capacity: Capacity, most: f64) -> f64 {
        let ((all, all_lasts), (own, own_lasts)) =
            (self.incoming.at(self.time), self.link.sends.at(self.time));
        let from_peer = if self.at_peer > 0.0 { capacity.from_peer } else { own.min(capacity.from_peer) };
        let arriving = self.receive_share * (all - f64::from(self.link.count) * (own - from_peer)).max(0.0);
        let queues =
            [(&mut self.at_peer, own - from_peer), (&mut self.in_switch, arriving - capacity.to_peer)];
        let empty_in = |length: f64, slope: f64| {
            if length > 0.0 && slope < 0.0 { length / -slope } else { f64::INFINITY }
        };
        // A step must be long enough to change the time in floating point.
        let lasts = all_lasts.min(own_lasts).max(self.time * SLACK).min(most);
        let seconds = queues.iter().map(|(length, slope)| empty_in(**length, *slope)).fold(lasts, f64::min);
        for (length, slope) in queues {
            *length =
                if empty_in(*length, slope) <= seconds { 0.0 } else { (*length + slope * seconds).max(0.0) };
        }
        self.peak = self.peak.max(self.in_switch);
        self.time += seconds;
        seconds
    }

    fn run(&mut self, capacity: Capacity, mut seconds: f64) {
        while seconds > 0.0 {
            seconds -= self.step(capacity, seconds);
        }
    }

    pub fn run_through(&mut self, disruption: Disruption, usual: Capacity) {
        self.run(during(disruption, usual), disruption.seconds);
    }

    /// Returns the queues at their fullest on an undisturbed day. A rush may pass midnight, so two days are simulated.
    pub fn fullest(mut self, capacity: Capacity) -> FluidQueues<'a> {
        let mut fullest = self.clone();
        while self.time < 2.0 * DAY {
            self.step(capacity, DAY);
            if self.in_switch > fullest.in_switch + 0.5 {
                fullest = self.clone();
            }
        }
        fullest
    }

    /// Returns the seconds until the queue in the switch is empty, and optionally the peer's too. None if never.
    pub fn drain(&mut self, capacity: Capacity, peer_counts_too: bool) -> Option<f64> {
        let left = |queues: &Self| [queues.in_switch, if peer_counts_too { queues.at_peer } else { 0.0 }];
        let means = [self.receive_share * self.incoming.mean(), self.link.sends.mean()];
        let capacities = [capacity.to_peer, capacity.from_peer];
        let mut seconds = 0.0;
        while left(self) != [0.0; 2] && seconds < FOLLOWED_SECONDS {
            seconds += self.step(capacity, FOLLOWED_SECONDS - seconds);
        }
        let mut rest = left(self);
        if rest[0] > 0.0 {
            rest[0] += self.receive_share * f64::from(self.link.count) * self.at_peer;
        }
        let further = |side: usize| match rest[side] {
            // A queue may be empty in a lull, but it has not drained if a day brings more than a day can carry.
            0.0 if side == 1 && !peer_counts_too || !exceeds(means[side], capacities[side]) => Some(0.0),
            length => {
                exceeds(capacities[side], means[side]).then(|| length / (capacities[side] - means[side]))
            }
        };
        Some(seconds + further(0)?.max(further(1)?))
    }

    /// Samples the backlog in the switch, from the start of the disruption until `after` seconds past its end.
    pub fn trace(mut self, disruption: Disruption, usual: Capacity, after: f64) -> Vec<[f64; 2]> {
        let mut points = vec![[0.0; 2]];
        let periods = [(during(disruption, usual), disruption.seconds), (usual, after)];
        for ((capacity, seconds), steps) in periods.into_iter().zip(POINTS) {
            for _ in 0..steps {
                self.run(capacity, seconds / f64::from(steps));
                points.push([self.time - disruption.start, self.in_switch.round()]);
            }
        }
        points
    }
}

fn during(disruption: Disruption, usual: Capacity) -> Capacity {
    match disruption.slowed_to {
        Some(rate) => Capacity { to_peer: usual.to_peer.min(rate), ..usual },
        None => Capacity { to_peer: 0.0, from_peer: 0.0 },
    }
}
