//! How a switch is doing. The field names are part of the interface.

mod backlogs;
mod monitor;
mod rates;

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::monitor::{Monitor, Sample};
use crate::runtime::health::InterfaceStatus;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    /// The switch's own Type B address.
    pub address: Option<String>,
    /// By the switch's clock.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub uptime_seconds: f64,
    pub journal: JournalStatus,
    /// The interfaces that partners come through.
    #[serde(default)]
    pub network: Vec<InterfaceStatus>,
    /// Absent on a single switch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<crate::cluster::status::ClusterStatus>,
    /// The shares in the intercept now.
    pub intercepted: u64,
    /// Those configured, and those parked with a backlog.
    pub links: Vec<LinkStatus>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct JournalStatus {
    /// `sync`, or `memory`, under which all else here is zero.
    pub durability: String,
    /// Whether senders are pushed back for lack of disk.
    pub full: bool,
    /// Whether it is stuck, as on a disk that hangs. Depths are then the last that were known.
    pub stalled: bool,
    /// Of its segments.
    pub bytes: u64,
    pub segments: usize,
    /// Of the messages that are queued or intercepted.
    pub undelivered_bytes: u64,
    /// Of its file system.
    pub free_bytes: u64,
    /// The archive has every message that was accepted since.
    #[serde(default)]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest: Option<Timestamp>,
    /// Whether the archive lacks the room to keep messages for `retain_for`.
    #[serde(default)]
    pub cut_short: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LinkStatus {
    pub name: String,
    pub state: LinkState,
    pub sessions: usize,
    /// Of its first few sessions.
    #[schema(value_type = Vec<String>)]
    pub peers: Vec<SocketAddr>,
    pub hold_delivery: bool,
    pub hold_intake: bool,
    /// The link whose sessions carry its messages, by an operator's order or as its alternate.
    pub diverted_to: Option<String>,
    /// As configured.
    pub alternate: Option<String>,
    /// Messages, since start-up.
    pub received: u64,
    /// Shares and copies out of its queues, since start-up.
    pub delivered: u64,
    /// Over the last few seconds.
    pub received_per_second: f64,
    pub delivered_per_second: f64,
    pub depth: Depth,
    /// Sent on its sessions and not yet acknowledged. With a journal, `depth` includes them.
    pub in_flight: usize,
    /// The longest that the first message of one of its queues has been in the switch.
    pub oldest_seconds: Option<f64>,
    pub last_error: Option<LastError>,
}

/// The first of `parked`, `held`, `diverted`, `up` and `down` that holds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    Up,
    Down,
    Held,
    Diverted,
    Parked,
    /// This node does not lead its cluster, and so has no sessions.
    Standby,
}

impl LinkState {
    pub const ALL: [LinkState; 6] =
        [Self::Up, Self::Down, Self::Held, Self::Diverted, Self::Parked, Self::Standby];

    pub fn name(self) -> &'static str {
        ["up", "down", "held", "diverted", "parked", "standby"][self as usize]
    }
}

/// The shares that are queued, in memory or on disk alone.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Depth {
    pub emergency: u64,
    pub urgent: u64,
    pub normal: u64,
    pub deferred: u64,
}

impl Depth {
    /// Highest priority first.
    pub fn each(self) -> [u64; 4] {
        [self.emergency, self.urgent, self.normal, self.deferred]
    }

    pub fn total(self) -> u64 {
        self.each().iter().sum()
    }
}

/// Why the link last lost a session, or did not get one.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LastError {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub text: String,
}
