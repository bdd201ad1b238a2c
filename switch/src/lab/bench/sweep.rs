//! Runs at several values of one parameter, and the knee among them. The field names are part of `--json`.

use serde::{Deserialize, Serialize};

use super::host::Host;
use super::play::outcome::Latency;

/// One subject's runs. `matip bench --sweep` gives a list of these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sweep {
    /// As written after `--sweep`, such as "rate" or "rtt".
    pub parameter: String,
    /// Of the values, such as "seconds". Empty for a plain number.
    pub unit: String,
    /// The name of the profile or the workload.
    pub traffic: String,
    pub subject: String,
    pub host: Host,
    /// By rising value.
    pub points: Vec<Point>,
    pub knee: Option<Knee>,
    /// A sentence that names the knee, or says why there is none.
    pub verdict: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    pub value: f64,
    /// In copies, like the deliveries. None in a closed loop.
    pub offered_per_second: Option<f64>,
    pub delivered_per_second: f64,
    pub latency: Latency,
    /// Only a profile has one.
    pub peak_backlog: Option<u64>,
    pub cpu_microseconds_per_message: Option<f64>,
    pub generator_limited: bool,
}

/// The last point on the good side of the bend.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Knee {
    pub value: f64,
    pub delivered_per_second: f64,
}
