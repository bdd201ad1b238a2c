//! The planner's result. The field names are part of `--json`.

use serde::{Deserialize, Serialize};

use super::formulas::{Formula, PlanInput};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CapacityPlan {
    /// The name of the profile, if there is one.
    pub profile: Option<String>,
    pub illustrative: bool,
    /// What the costs were measured on. None if they are assumed.
    pub measured_on: Option<String>,
    /// The share of each capacity that the recommendations keep free at the peak.
    pub headroom: f64,
    #[serde(flatten)]
    pub today: Sizing,
    /// The sizing after the years of growth. None if the traffic does not grow.
    pub future: Option<Sizing>,
    pub notes: Vec<String>,
    pub inputs: Vec<PlanInput>,
    /// The formulas behind today's sizing.
    pub formulas: Vec<Formula>,
    pub charts: Charts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sizing {
    pub years: f64,
    pub recommendation: String,
    /// What cannot work with any equipment, or does not work with the given sessions.
    pub obstacles: Vec<String>,
    /// The link that the plan focuses on: by default the one with the largest backlog.
    #[serde(flatten)]
    pub link: LinkSizing,
    #[serde(flatten)]
    pub host: HostSizing,
    pub links: Vec<LinkSizing>,
    /// The load on each resource with today's workers and sessions, highest first.
    pub loads: Vec<ResourceLoad>,
    /// The resource with the highest load.
    pub bottleneck: String,
}

/// The sizing of `count` identical links. Each figure is for one of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkSizing {
    pub link: String,
    pub count: u32,
    pub window: u32,
    /// The message rates at the peak.
    pub to_peer_per_second: f64,
    pub from_peer_per_second: f64,
    pub to_peer_bits_per_second: f64,
    pub from_peer_bits_per_second: f64,
    /// What one session can carry towards the peer. None if its acknowledgements take no time.
    pub session_per_second: Option<f64>,
    /// The fewest sessions that keep up with the peak.
    pub sessions_minimum: u64,
    /// The fewest sessions that leave the headroom free and drain the backlog in time.
    pub sessions_recommended: u64,
    /// The sessions that the link has, or else today's recommendation.
    pub sessions: u64,
    /// The window with which `sessions` would do as well as the recommended ones. None if BATAP has none so large.
    pub window_instead: Option<u32>,
    pub outage: Option<Outage>,
    /// The backlog in the switch when the outage ends.
    pub backlog_messages: u64,
    pub backlog_bytes: f64,
    /// How the backlog drains with the minimum, the recommended and the actual sessions.
    pub with_minimum: Drain,
    pub with_recommended: Drain,
    pub with_sessions: Drain,
    /// Set if the actual sessions fall behind at some time of an ordinary day, and catch up again.
    pub rush: Option<RushHour>,
    /// Waiting times with the actual sessions. A priority without messages is left out.
    pub priorities: Vec<PriorityWait>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Outage {
    /// The start as a time since midnight. None if the traffic is the same all day.
    pub start_seconds: Option<f64>,
    pub seconds: f64,
    /// Set if the link is slow rather than down.
    pub slowed_to_per_second: Option<f64>,
    pub drain_within_seconds: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Drain {
    pub sessions: u64,
    /// The capacity towards the peer.
    pub capacity_per_second: f64,
    /// Whether the host limits the capacity, rather than the windows.
    pub bound_by_host: bool,
    /// The backlog can keep growing after the outage. None if it grows without end.
    pub peak_backlog_messages: Option<u64>,
    /// The time from the end of the outage until nothing waits at either end. None if that never happens.
    pub drain_seconds: Option<f64>,
}

/// The moment at which a link is furthest behind.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RushHour {
    /// The time since midnight.
    pub at_seconds: f64,
    pub backlog_messages: u64,
    pub drain_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PriorityWait {
    pub priority: String,
    pub share: f64,
    /// The mean time from arrival to departure, at the peak. None if it grows for as long as the peak lasts.
    pub wait_seconds: Option<f64>,
    /// The time from the end of the outage until no message of this priority waits in the switch. None if never.
    pub clear_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostSizing {
    /// The rates of incoming messages.
    pub peak_per_second: f64,
    pub mean_per_second: f64,
    /// What one worker can accept and deliver if each message travels alone. `workers` follows from this.
    pub worker_per_second: f64,
    /// What one worker can carry if the sessions are so busy that each sends a whole window at a time.
    pub worker_saturated_per_second: f64,
    pub journal_per_second: f64,
    /// How many workers the peak keeps busy, with the heaviest drain on top.
    pub busy_workers: f64,
    pub workers: u64,
    /// The workers, plus one core for the journal and one for everything else.
    pub cores: u64,
    pub memory_bytes: f64,
    /// Bandwidth, disk writes and commits are those at the peak.
    pub received_bits_per_second: f64,
    pub sent_bits_per_second: f64,
    pub disk_bytes_per_second: f64,
    pub commits_per_second: f64,
    /// The journal space that the retention needs, and so the least value for `retain_size`.
    pub journal_bytes: f64,
    /// The journal plus spare segments, checkpoints and the headroom.
    pub disk_bytes: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceLoad {
    pub resource: String,
    /// Messages a second at the peak.
    pub demand_per_second: f64,
    pub capacity_per_second: f64,
    /// Demand divided by capacity. Above 1 the resource is overloaded.
    pub load: f64,
    /// Years from today until the resource is full. None if the traffic does not grow.
    pub full_in_years: Option<f64>,
}

/// The data of today's charts, as pairs of x and y.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charts {
    /// Incoming messages a second, by the seconds from midnight. Empty if they are the same all day.
    pub day: Vec<[f64; 2]>,
    /// The link's backlog by the seconds from the start of its outage, for some numbers of sessions.
    pub backlogs: Vec<(Drain, Vec<[f64; 2]>)>,
    /// The link's mean wait in seconds by its load, for each priority.
    pub waits: Vec<(String, Vec<[f64; 2]>)>,
}
