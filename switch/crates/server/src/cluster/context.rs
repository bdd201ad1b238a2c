//! What the tasks of one node have in common.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use matip_config as config;
use parking_lot::{Mutex, MutexGuard};
use tracing::warn;

use super::recent_durations::RecentDurations;
use super::storage::RaftStorage;
use super::transport::{ClusterKey, Greeting, Introduction};
use super::types::{Member, NodeId};

const COMPLAINT_PAUSE: Duration = Duration::from_secs(10);

pub struct Context {
    pub settings: config::Cluster,
    pub key: ClusterKey,
    pub store: Arc<RaftStorage>,
    pub greeting: Greeting,
    heard: Mutex<Heard>,
}

/// What is known of the other nodes.
#[derive(Default)]
pub struct Heard {
    /// By name: what it said when last asked, or why it could not be asked.
    pub introductions: BTreeMap<String, Result<Introduction, String>>,
    /// Whether its disk takes new messages.
    pub room: HashMap<NodeId, bool>,
    pub delays: BTreeMap<String, Delays>,
    /// The last time that a caller was refused, and why.
    pub refusal: Option<(Instant, String)>,
    complained: HashMap<&'static Location<'static>, Instant>,
}

/// How long a node takes to answer.
#[derive(Clone, Copy, Default)]
pub struct Delays {
    pub round_trips: RecentDurations,
    pub heartbeats: RecentDurations,
}

impl Heard {
    /// What the node said, if it is in reach.
    pub fn of(&self, name: &str) -> Option<&Introduction> {
        self.introductions.get(name)?.as_ref().ok()
    }
}

impl Context {
    pub fn new(settings: config::Cluster, key: ClusterKey, store: RaftStorage) -> io::Result<Context> {
        let process = getrandom::u64().map_err(io::Error::other)?;
        let greeting = Greeting { name: settings.node.clone(), process, members: settings.members.clone() };
        Ok(Context { settings, key, store: store.into(), greeting, heard: Mutex::default() })
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock()
    }

    /// The configuration goes before the log, so that a node can move.
    pub fn address_of(&self, member: &Member) -> SocketAddr {
        self.settings.members.get(&member.name).copied().unwrap_or(member.address)
    }

    /// Whether this node may ask another for its vote or send it entries. One that takes no greeting cannot tell a
    /// member from a copy, so a node that is not where its log has it keeps away.
    pub fn check_release(&self, takes_greeting: bool) -> io::Result<()> {
        let own = &self.settings.node;
        match (!takes_greeting).then(|| self.store.own_member()).flatten() {
            Some(Member { address, .. }) if address != self.settings.members[own] => {
                Err(io::Error::other(format!(
                    "node `{own}` joined at {address} and may be a copy, so it leads no node of an earlier release"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A warning that others can cause as often as they like. One kind does not hide another.
    #[track_caller]
    pub fn complain(&self, words: fmt::Arguments<'_>) {
        let (kind, complained) = (Location::caller(), &mut self.heard().complained);
        if complained.get(kind).is_none_or(|then| then.elapsed() >= COMPLAINT_PAUSE) {
            complained.insert(kind, Instant::now());
            warn!("cluster: {}", matip_common::text::printable(words.to_string().as_bytes()));
        }
    }
}
