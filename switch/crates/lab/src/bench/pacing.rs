//! Decides when a sender may send, and from when a message's latency counts.

use matip_common::time::Time;

use super::steady::Traffic;
use super::workload::Workload;

pub enum Pacing {
    /// Closed loop: a message leaves when an earlier one has arrived.
    Closed {
        window: u64,
        /// A ring for each sender, with the departure times of its messages in flight.
        departures: Vec<Time>,
        ring: usize,
    },
    /// Open loop: messages are due at even intervals, from each sender in turn. Latency counts from the due time, so a
    /// switch that stalls the senders cannot hide the stall.
    Open { start: Time, interval_nanoseconds: f64, senders: u64, due: u64 },
}

impl Pacing {
    /// `senders` is the number of the workload's sessions that this thread has.
    pub fn new(workload: &Workload, senders: usize) -> Pacing {
        let Some(rate) = workload.rate else {
            let ring = workload.max_lead().next_power_of_two() as usize;
            let departures = vec![Time(0); senders * ring];
            return Pacing::Closed { window: workload.window.into(), departures, ring };
        };
        let interval_nanoseconds = 1e9 / rate * f64::from(workload.sessions) / senders as f64;
        Pacing::Open { start: Time::NEVER, interval_nanoseconds, senders: senders as u64, due: 0 }
    }

    pub fn start(&mut self, at: Time) {
        if let Pacing::Open { start, .. } = self {
            *start = at;
        }
    }

    /// Wakes each sender for which a message has become due.
    #[inline]
    pub fn advance(&mut self, now: Time, wake: impl FnMut(usize)) {
        if let Pacing::Open { start, interval_nanoseconds, senders, due } = self
            && now >= *start
        {
            let before = *due;
            *due = ((now.0 - start.0) as f64 / *interval_nanoseconds) as u64 + 1;
            let messages = before..(*due).min(before + *senders);
            messages.map(|message| (message % *senders) as usize).for_each(wake);
        }
    }

    /// How many messages `sender` may have sent by now.
    #[inline]
    pub fn allowance(&self, sender: usize, traffic: &impl Traffic) -> u64 {
        match *self {
            Pacing::Closed { window, .. } => traffic.allowance(sender, window),
            Pacing::Open { senders, due, .. } => (due + senders - 1 - sender as u64) / senders,
        }
    }

    #[inline]
    pub fn record_departure(&mut self, sender: usize, sequence: u64, now: Time) {
        if let Pacing::Closed { departures, ring, .. } = self {
            departures[sender * *ring + (sequence as usize & (*ring - 1))] = now;
        }
    }

    #[inline]
    pub fn departure(&self, sender: usize, sequence: u64) -> Time {
        match *self {
            Pacing::Closed { ref departures, ring, .. } => {
                departures[sender * ring + (sequence as usize & (ring - 1))]
            }
            Pacing::Open { start, interval_nanoseconds, senders, .. } => {
                Time(start.0 + ((sequence * senders + sender as u64) as f64 * interval_nanoseconds) as u64)
            }
        }
    }
}
