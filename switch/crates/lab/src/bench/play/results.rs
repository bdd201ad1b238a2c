//! The results of a played profile. The field names are part of `--json`.
//!
//! Times and rates are as measured. Multiply by [`PlayResult::compression`] for the profile's own times and backlogs.

use serde::{Deserialize, Serialize};

use crate::bench::host::HostInfo;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlayResult {
    pub profile: String,
    pub illustrative: bool,
    /// The name of the switch's setup, such as "xdp-sync".
    pub subject: String,
    /// Where the play ran: "veth" or "loopback".
    pub place: String,
    pub host: HostInfo,
    pub workers: usize,
    pub links: u32,
    pub sessions: u32,
    pub seed: u64,
    /// The factor by which the profile's rates were multiplied, growth included.
    pub scale: f64,
    /// How many of the profile's seconds pass in one second of the play.
    pub compression: f64,
    /// The profile's time from midnight at which the play began.
    pub from_seconds: f64,
    /// How long messages were offered. The timeline goes on until the last one has arrived.
    pub duration_seconds: f64,
    /// The mean rates over `duration_seconds`.
    pub rates: Rates,
    /// Messages that came due.
    pub offered: u64,
    /// Messages that the switch acknowledged.
    pub accepted: u64,
    /// Verified copies. A message counts once for each link that it goes to.
    pub delivered: u64,
    /// Copies that arrived again after an outage, marked as possible duplicates.
    pub marked_duplicates: u64,
    /// The mean size of the accepted messages, envelope included.
    pub mean_message_bytes: f64,
    /// The time from when a message was due until its copy reached the peer.
    pub latency: Latency,
    /// The highest priority comes first. A priority without messages is left out.
    pub latency_by_priority: Vec<PriorityLatency>,
    pub timeline: Vec<Sample>,
    pub events: Vec<PlayedEvent>,
    /// The most copies in the switch at once.
    pub peak_backlog: u64,
    /// The longest drain time of any event. None without events, or if one did not drain.
    pub drain_seconds: Option<f64>,
    /// The switch's CPU time over the whole play, spinning included, divided by the copies.
    pub cpu_microseconds_per_message: Option<f64>,
    pub server_peak_resident_bytes: Option<u64>,
    /// The generator's idle time during `duration_seconds`, from 0 to 1.
    pub generator_idle_share: f64,
    /// Whether the generator was so busy that the figures may be its own rather than the switch's.
    pub generator_limited: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rates {
    pub offered_per_second: f64,
    pub accepted_per_second: f64,
    /// This rate counts copies, not messages.
    pub delivered_per_second: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub mean_seconds: f64,
    pub p50_seconds: f64,
    pub p99_seconds: f64,
    pub max_seconds: f64,
    /// Latency by percentile, from 0 up to 100.
    pub curve: Vec<Percentile>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Percentile {
    /// A percentile such as 99.9.
    pub percentile: f64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PriorityLatency {
    pub priority: String,
    #[serde(flatten)]
    pub latency: Latency,
}

/// The interval of the timeline that ends `at_seconds` into the play.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub at_seconds: f64,
    #[serde(flatten)]
    pub rates: Rates,
    /// Copies that the switch has accepted and not delivered, at the end of the interval.
    pub backlog: u64,
    /// Messages that are due and that the switch has not accepted, at the end of the interval.
    pub waiting_at_senders: u64,
    /// The 99th percentile of the latency of the deliveries that arrived in the interval.
    pub p99_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlayedEvent {
    /// One of "burst", "outage" and "slowdown".
    pub kind: String,
    /// The affected link, or None for a burst from all links.
    pub link: Option<String>,
    pub start_seconds: f64,
    pub end_seconds: f64,
    /// The most copies that waited during the event and its drain: for its link, or for all links after a burst.
    pub peak_backlog: u64,
    /// The time from the event's end until the backlog fitted into the windows again.
    pub drain_seconds: Option<f64>,
}
