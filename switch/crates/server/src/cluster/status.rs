//! The cluster as this node sees it. The field names are part of the interface.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::node::Node;
use super::slow_disk::HOLD_DOWN;
use super::transport::{Condition, Introduction};
use super::types::{Metrics, NodeId};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ClusterStatus)]
pub struct ClusterStatus {
    /// The name of the node that answers.
    pub node: String,
    pub role: Role,
    /// Whether it leads, holds the lease, and serves partners.
    pub serving: bool,
    /// The node that serves, if this one knows of any.
    pub leader: Option<String>,
    pub term: u64,
    pub members: Vec<MemberStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    /// It votes.
    Follower,
    /// It catches up, and does not vote yet.
    Learner,
    /// It is in the configuration and not in the cluster: before `matip cluster init` or `add`, or after `remove`.
    Outside,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MemberStatus {
    pub name: String,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub role: Role,
    pub reachable: bool,
    /// Why it is not, or else what is wrong with it.
    pub error: Option<String>,
    /// How many entries its log lacked when it was last asked. This and the rest are null if it is not reachable.
    pub behind_entries: Option<u64>,
    /// Whether its links and routes are those of the node that answers.
    pub same_configuration: Option<bool>,
    pub version: Option<String>,
}

/// Whether a node can be counted on for a majority. Until its promotion has committed, the voters before it count too.
pub(super) fn votes(metrics: &Metrics, id: NodeId) -> bool {
    let memberships = [&metrics.membership_config, &metrics.committed_membership_config];
    memberships.iter().all(|members| {
        let sets = members.membership().get_joint_config();
        !sets.is_empty() && sets.iter().all(|voters| voters.contains(&id))
    })
}

impl Node {
    pub fn status(&self) -> ClusterStatus {
        let (settings, metrics) = (&self.cx.settings, self.with_metrics(Clone::clone));
        let own = self.introduction();
        let mut heard: BTreeMap<_, _> = self.cx.heard().introductions.clone();
        heard.insert(settings.node.clone(), Ok(own.clone()));
        let serves = |node: &&Introduction| {
            node.serving_term >= Some(metrics.current_term) && node.founder == own.founder
        };
        let leader = heard.values().flatten().filter(serves).max_by_key(|node| node.serving_term);

        let membership = metrics.membership_config.membership();
        let role = |name: &String, node: Option<&Introduction>| {
            let ids = || membership.nodes().filter(|(_, member)| member.name == *name).map(|(&id, _)| id);
            match ids()
                .filter(|&id| node.is_none_or(|node| node.id == id))
                .map(|id| votes(&metrics, id))
                .max()
            {
                _ if leader.is_some_and(|leader| leader.name == *name) => Role::Leader,
                Some(true) => Role::Follower,
                Some(false) => Role::Learner,
                None if ids().next().is_some() => Role::Learner,
                None => Role::Outside,
            }
        };
        let longest = heard.values().flatten().map(|node| node.entries).fold(own.entries, u64::max);
        let ahead = leader.map_or(longest, |leader| leader.entries);
        let member = |(name, address): (String, SocketAddr)| {
            let heard = heard.get(&name);
            let node = heard.and_then(|heard| heard.as_ref().ok());
            // On the leader, openraft knows better than the last round of questions.
            let matched = |node: &Introduction| {
                Some(metrics.replication.as_ref()?.get(&node.id)?.map_or(0, |id| id.index + 1))
            };
            MemberStatus {
                role: role(&name, node),
                reachable: node.is_some(),
                error: heard.and_then(|heard| {
                    heard.as_ref().map_or_else(|why| Some(why.clone()), |node| self.trouble_with(node))
                }),
                behind_entries: node.map(|node| ahead.saturating_sub(matched(node).unwrap_or(node.entries))),
                same_configuration: node.map(|node| node.fingerprint == own.fingerprint),
                version: node.map(|node| node.version.clone()),
                name,
                address,
            }
        };
        ClusterStatus {
            node: settings.node.clone(),
            role: role(&settings.node, Some(&own)),
            serving: own.serving_term.is_some(),
            leader: leader.map(|leader| leader.name.clone()),
            term: metrics.current_term,
            members: self.addresses().into_iter().map(member).collect(),
        }
    }

    /// Fails unless this node serves, and says which does.
    pub fn ensure_leader(&self) -> anyhow::Result<()> {
        if self.is_serving() {
            return Ok(());
        }
        match self.status().leader {
            Some(leader) => anyhow::bail!("this node does not lead its cluster; node {leader} does"),
            None => anyhow::bail!("this node does not lead its cluster, and knows of none that does"),
        }
    }

    /// Without `own_backlog`, for which the journal has to be asked.
    pub(super) fn introduction(&self) -> Introduction {
        let (store, founder) = (&self.cx.store, self.founder());
        let condition = Condition {
            process: self.cx.greeting.process,
            lease: self.cx.settings.lease,
            write_time: store.write_time(),
            held_down: self.was_slow.lock().is_some_and(|when| when.elapsed() < HOLD_DOWN),
            backup: store.backup.filter(|_| founder.is_none()),
        };
        // A copy has given up its log, but an operator who has to choose a node needs to know how far that went.
        let last = self.with_metrics(|it| it.last_log_index).or(condition.backup.map(|it| it.last.index));
        Introduction {
            name: self.cx.settings.node.clone(),
            id: store.id,
            version: env!("CARGO_PKG_VERSION").into(),
            founder,
            own_backlog: 0,
            fingerprint: self.fingerprint.load(Relaxed),
            entries: last.map_or(0, |last| last + 1),
            serving_term: self.serving_term(),
            fit: store.has_room() && !self.disk_hangs(),
            condition: Some(condition),
        }
    }
}
