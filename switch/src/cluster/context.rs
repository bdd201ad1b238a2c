//! What the tasks of one node have in common.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::mesh::{Introduction, Key};
use super::storage::Store;
use super::types::{Member, NodeId};
use crate::config;
use crate::lock::{Mutex, MutexGuard};

const COMPLAINT_PAUSE: Duration = Duration::from_secs(10);

pub struct Context {
    pub settings: config::Cluster,
    pub key: Key,
    pub store: Arc<Store>,
    heard: Mutex<Heard>,
}

/// What is known of the other nodes.
#[derive(Default)]
pub struct Heard {
    /// By name: what it said when last asked, or why it could not be asked.
    pub introductions: BTreeMap<String, Result<Introduction, String>>,
    /// Whether its disk takes new messages.
    pub room: HashMap<NodeId, bool>,
    complained: Option<Instant>,
}

impl Context {
    pub fn new(settings: config::Cluster, key: Key, store: Store) -> Context {
        Context { settings, key, store: store.into(), heard: Mutex::default() }
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock()
    }

    /// The configuration goes before the log, so that a node can move.
    pub fn address_of(&self, member: &Member) -> SocketAddr {
        self.settings.members.get(&member.name).copied().unwrap_or(member.address)
    }

    /// A warning that others can cause as often as they like.
    pub fn complain(&self, words: fmt::Arguments<'_>) {
        let complained = &mut self.heard().complained;
        if complained.is_none_or(|then| then.elapsed() >= COMPLAINT_PAUSE) {
            *complained = Some(Instant::now());
            warn!("cluster: {}", crate::text::printable(words.to_string().as_bytes()));
        }
    }
}
