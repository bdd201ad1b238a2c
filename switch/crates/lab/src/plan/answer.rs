//! What the planner says. The field names are part of `--json`.

use serde::{Deserialize, Serialize};

use super::working::{Formula, Input};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// The name of the profile, if there is one.
    pub profile: Option<String>,
    pub illustrative: bool,
    /// What the costs were measured on. None if they are assumed.
    pub measured_on: Option<String>,
    /// The share of each capacity that the recommendations keep free at the peak.
    pub headroom: f64,
    #[serde(flatten)]
    pub today: Sizing,
    /// After the years of growth, if there is any.
    pub future: Option<Sizing>,
    pub notes: Vec<String>,
    pub inputs: Vec<Input>,
    /// Today's.
    pub formulas: Vec<Formula>,
    pub charts: Charts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sizing {
    pub years: f64,
    pub recommendation: String,
    /// What cannot work, whatever is bought, or does not with what was given.
    pub obstacles: Vec<String>,
    /// The link that the answer is about: the one with the largest backlog.
    #[serde(flatten)]
    pub link: LinkSizing,
    #[serde(flatten)]
    pub host: HostSizing,
    pub links: Vec<LinkSizing>,
    /// Against today's workers and sessions, the fullest first.
    pub loads: Vec<Load>,
    /// The first of those.
    pub bottleneck: String,
}

/// Each figure is of one of the `count` links.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkSizing {
    pub link: String,
    pub count: u32,
    pub window: u32,
    /// Messages, at the peak.
    pub to_peer_per_second: f64,
    pub from_peer_per_second: f64,
    pub to_peer_bits_per_second: f64,
    pub from_peer_bits_per_second: f64,
    /// What one session can carry towards the peer. None if its acknowledgements take no time.
    pub session_per_second: Option<f64>,
    /// Those that just keep up with the peak.
    pub sessions_minimum: u64,
    /// Those that leave the headroom, and drain the backlog in time.
    pub sessions_recommended: u64,
    /// Those that it has, or else today's recommendation.
    pub sessions: u64,
    /// The window with which those would do as well as the recommended ones. None if BATAP has none so large.
    pub window_instead: Option<u32>,
    pub outage: Option<Outage>,
    /// In the switch, as the outage ends.
    pub backlog_messages: u64,
    pub backlog_bytes: f64,
    /// With the minimum, the recommended, and its own sessions.
    pub with_minimum: Drain,
    pub with_recommended: Drain,
    pub with_sessions: Drain,
    /// Only if those fall behind at some time of an ordinary day, and catch up again.
    pub rush: Option<Rush>,
    /// With its own sessions. A priority without messages is left out.
    pub priorities: Vec<Waiting>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Outage {
    /// From midnight. None if the traffic is the same all day.
    pub start_seconds: Option<f64>,
    pub seconds: f64,
    /// If the link is not down, but slow.
    pub slowed_to_per_second: Option<f64>,
    pub drain_within_seconds: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Drain {
    pub sessions: u64,
    /// Towards the peer.
    pub capacity_per_second: f64,
    /// Whether the host sets that, and not the windows.
    pub bound_by_host: bool,
    /// It can go on growing after the outage. None if it does so without end.
    pub peak_backlog_messages: Option<u64>,
    /// From the end of the outage until nothing waits at either end. None if never.
    pub drain_seconds: Option<f64>,
}

/// The moment at which a link is furthest behind.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rush {
    /// From midnight.
    pub at_seconds: f64,
    pub backlog_messages: u64,
    pub drain_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub priority: String,
    pub share: f64,
    /// The mean from arrival to departure, at the peak. None if it grows for as long as the peak lasts.
    pub wait_seconds: Option<f64>,
    /// From the end of the outage until none of this priority waits in the switch. None if never.
    pub clear_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostSizing {
    /// Messages that come in.
    pub peak_per_second: f64,
    pub mean_per_second: f64,
    /// What one worker can take in and deliver, if each message travels alone. The workers follow from this.
    pub worker_per_second: f64,
    /// The same once the sessions are so busy that each sends a whole window at a time.
    pub worker_saturated_per_second: f64,
    pub journal_per_second: f64,
    /// The workers' worth of time that is needed at the peak, with the worst drain on top.
    pub busy_workers: f64,
    pub workers: u64,
    /// With one for the journal and one for all else.
    pub cores: u64,
    pub memory_bytes: f64,
    /// At the peak.
    pub received_bits_per_second: f64,
    pub sent_bits_per_second: f64,
    pub disk_bytes_per_second: f64,
    pub commits_per_second: f64,
    /// What the retention takes, and so the least for `retain_size` if that is set.
    pub journal_bytes: f64,
    /// With spare segments, checkpoints and the headroom.
    pub disk_bytes: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub resource: String,
    /// Messages, at the peak.
    pub demand_per_second: f64,
    pub capacity_per_second: f64,
    /// From 0, and above 1 if it is overloaded.
    pub load: f64,
    /// From today. None if the traffic does not grow.
    pub full_in_years: Option<f64>,
}

/// Today's, as pairs of x and y.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charts {
    /// Incoming messages a second, by the seconds from midnight. Empty if they are the same all day.
    pub day: Vec<[f64; 2]>,
    /// The link's backlog by the seconds from the start of its outage, for some numbers of sessions.
    pub backlogs: Vec<(Drain, Vec<[f64; 2]>)>,
    /// The link's mean wait in seconds by its load, for each priority.
    pub waits: Vec<(String, Vec<[f64; 2]>)>,
}
