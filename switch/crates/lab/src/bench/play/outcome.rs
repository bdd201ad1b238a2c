//! What a played profile gave. The field names are part of `--json`.
//!
//! Every time and rate is as it was on the clock. To get the profile's own times and backlogs, multiply by
//! [`Played::compression`].

use serde::{Deserialize, Serialize};

use crate::bench::host::Host;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Played {
    pub profile: String,
    pub illustrative: bool,
    /// Such as "xdp-sync".
    pub subject: String,
    /// "veth" or "loopback".
    pub place: String,
    pub host: Host,
    pub workers: usize,
    pub links: u32,
    pub sessions: u32,
    pub seed: u64,
    /// What the profile's rates were multiplied by, growth included.
    pub scale: f64,
    /// The profile's seconds in one second of the play.
    pub compression: f64,
    /// The profile's time from midnight at which the play began.
    pub from_seconds: f64,
    /// How long messages were offered. The time line goes on until the last has arrived.
    pub duration_seconds: f64,
    /// The means over `duration_seconds`.
    pub rates: Rates,
    /// Messages that came due.
    pub offered: u64,
    /// Messages that the switch acknowledged.
    pub accepted: u64,
    /// Copies, each verified: a message counts once for each link that it goes to.
    pub delivered: u64,
    /// Copies that arrived again after an outage, and were marked so.
    pub marked_duplicates: u64,
    /// Of the accepted messages, envelope included.
    pub mean_message_bytes: f64,
    /// From when a message was due until its copy reached the peer.
    pub latency: Latency,
    /// Highest first. A priority without messages is left out.
    pub latency_by_priority: Vec<PriorityLatency>,
    pub timeline: Vec<Sample>,
    pub events: Vec<PlayedEvent>,
    /// The most copies in the switch at once.
    pub peak_backlog: u64,
    /// The longest of the events' own, if there is any.
    pub drain_seconds: Option<f64>,
    /// The switch's process, with any spinning, over the whole play and for each copy.
    pub cpu_microseconds_per_message: Option<f64>,
    pub server_peak_resident_bytes: Option<u64>,
    /// From 0 to 1, over `duration_seconds`.
    pub generator_idle_share: f64,
    /// Whether the generator was so busy that the figures may be its own rather than the switch's.
    pub generator_limited: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rates {
    pub offered_per_second: f64,
    pub accepted_per_second: f64,
    /// Copies.
    pub delivered_per_second: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub mean_seconds: f64,
    pub p50_seconds: f64,
    pub p99_seconds: f64,
    pub max_seconds: f64,
    /// Rising, from percentile 0 to 100.
    pub curve: Vec<Percentile>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Percentile {
    /// Such as 99.9.
    pub percentile: f64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PriorityLatency {
    pub priority: String,
    #[serde(flatten)]
    pub latency: Latency,
}

/// The stretch of the time line that ends `at_seconds` into the play.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub at_seconds: f64,
    #[serde(flatten)]
    pub rates: Rates,
    /// Copies that the switch has accepted and not delivered, at the end of the stretch.
    pub backlog: u64,
    /// Messages that are due and that the switch has not accepted, at the end of the stretch.
    pub waiting_at_senders: u64,
    /// Of the copies that arrived in the stretch.
    pub p99_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlayedEvent {
    /// "burst", "outage" or "slowdown".
    pub kind: String,
    /// None for a burst from all links.
    pub link: Option<String>,
    pub start_seconds: f64,
    pub end_seconds: f64,
    /// The most copies that waited for the link, or for any after a burst, from the start until it had drained.
    pub peak_backlog: u64,
    /// From the end until no more waited than is in flight in any case.
    pub drain_seconds: Option<f64>,
}
