//! One direction of the network: it delays, loses, damages, copies and reorders frames.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::up_to;

/// A link with a tail-drop queue.
#[derive(Clone, Debug)]
pub struct Bottleneck {
    pub bytes_per_second: u64,
    pub queue_bytes: usize,
}

impl Bottleneck {
    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_nanos(bytes as u64 * 1_000_000_000 / self.bytes_per_second)
    }
}

#[derive(Clone, Debug)]
pub struct NarrowLink {
    pub mtu: u16,
    /// Whether its router sends ICMP reports. Otherwise it is a black hole.
    pub reports: bool,
}

/// The numbers without a unit are probabilities for each frame.
#[derive(Clone, Debug, Default)]
pub struct PathConfig {
    pub delay: Duration,
    pub loss: f64,
    pub damage: f64,
    pub duplication: f64,
    pub reordering: f64,
    /// The most that a copied or reordered frame is late.
    pub lateness: Duration,
    pub outages: Vec<Range<Duration>>,
    pub bottleneck: Option<Bottleneck>,
    pub narrow_link: Option<NarrowLink>,
}

impl PathConfig {
    pub fn longest_delay(&self) -> Duration {
        self.delay
            + self.lateness
            + self.bottleneck.as_ref().map_or(Duration::ZERO, |it| it.time_for(it.queue_bytes))
    }
}

#[derive(Debug)]
pub enum Fate {
    Arrives(Duration),
    ArrivesTwice(Duration, Duration),
    ArrivesDamaged(Duration),
    /// It is dropped, and a router reports this MTU.
    TooBig(u16),
    Lost,
}

pub struct Path {
    pub config: PathConfig,
    /// When the bottleneck's queue will be empty.
    busy_until: Duration,
}

impl Path {
    pub fn new(config: PathConfig) -> Path {
        Path { config, busy_until: Duration::ZERO }
    }

    /// Decides what becomes of an IP packet of `length` bytes.
    pub fn carry(&mut self, now: Duration, length: usize, random: &mut Rng) -> Fate {
        let config = &self.config;
        if random.f64() < config.loss || config.outages.iter().any(|outage| outage.contains(&now)) {
            return Fate::Lost;
        }
        if let Some(link) = config.narrow_link.as_ref().filter(|link| length > link.mtu.into()) {
            return if link.reports { Fate::TooBig(link.mtu) } else { Fate::Lost };
        }
        self.busy_until = self.busy_until.max(now);
        if let Some(link) = &config.bottleneck {
            if self.busy_until - now > link.time_for(link.queue_bytes) {
                return Fate::Lost;
            }
            self.busy_until += link.time_for(length);
        }
        let punctual = self.busy_until + config.delay;
        let late = |random: &mut Rng| punctual + up_to(random, config.lateness);
        if random.f64() < config.damage {
            Fate::ArrivesDamaged(punctual)
        } else if random.f64() < config.duplication {
            Fate::ArrivesTwice(punctual, late(random))
        } else if random.f64() < config.reordering {
            Fate::Arrives(late(random))
        } else {
            Fate::Arrives(punctual)
        }
    }
}
