//! Keeps the membership in step with the nodes that are really there.
//!
//! A node that has lost its disk has lost its vote and its log, and comes back under a new ID. It joins as a
//! learner, and takes its old self's place among the voters only once it has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use openraft::{ChangeMembers, LogIdOptionExt};
use tracing::{info, warn};

use super::node::Node;
use super::transport::{Introduction, Line, RpcReply, RpcRequest};
use super::types::{Member, NodeId};

const ROUND: Duration = Duration::from_millis(250);
const INTRODUCTION_PATIENCE: Duration = Duration::from_secs(2);
/// For a change of membership to commit.
pub const CHANGE_PATIENCE: Duration = Duration::from_secs(5);

pub async fn ask_who(line: &Line, name: &str) -> Result<Introduction> {
    let ask = || line.call(RpcRequest::Introduce, INTRODUCTION_PATIENCE);
    let reply = match ask().await {
        // The connection may have been to a process that another has replaced since.
        Err(error) if !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::PermissionDenied) => {
            ask().await
        }
        reply => reply,
    };
    let other = match reply? {
        RpcReply::Introduced(other) => other,
        RpcReply::Described(other, condition) => Introduction { condition: Some(condition), ..other },
        _ => bail!("the reply does not fit the request"),
    };
    ensure!(other.name == name, "the node at that address is `{}`", other.name);
    Ok(other)
}

impl Node {
    /// Whether the node may be given the log of the cluster that `founder` formed, in place of what it has.
    pub(super) fn check_newcomer(&self, other: &Introduction, founder: NodeId) -> Result<()> {
        let Introduction { name, own_backlog, .. } = other;
        ensure!(
            other.founder.is_none_or(|theirs| theirs == founder),
            "node `{name}` has the log of another cluster; empty its data directory"
        );
        let Some(backup) = other.backup().filter(|_| *own_backlog > 0) else {
            ensure!(
                *own_backlog == 0,
                "node `{name}` holds {own_backlog} undelivered messages from a repair or from its time as a single \
                 switch, which joining would replace; form the cluster on that node, or empty its data directory once \
                 they are delivered or the cluster has them"
            );
            return Ok(());
        };
        let applied = self.with_metrics(|metrics| metrics.last_applied.map(super::types::journal_id));
        let logs =
            [applied.map(|last| (founder, last)), self.cx.store.backup.map(|own| (own.founder, own.last))];
        ensure!(
            logs.into_iter()
                .flatten()
                .any(|(founder, last)| founder == backup.founder && last >= backup.last),
            "node `{name}` has a later copy of the log than this node, or one of another cluster, with {own_backlog} \
             undelivered messages; form the cluster on that node, or empty its data directory"
        );
        Ok(())
    }

    /// Of the nodes of the configuration and of the log.
    pub(super) fn addresses(&self) -> BTreeMap<String, SocketAddr> {
        let membership = self.with_metrics(|metrics| metrics.membership_config.clone());
        let members = membership.nodes().map(|(_, member)| (member.name.clone(), member.address));
        members.chain(self.cx.settings.members.clone()).collect()
    }

    pub(super) fn others(&self) -> BTreeMap<String, SocketAddr> {
        let mut others = self.addresses();
        others.remove(&self.cx.settings.node);
        others
    }

    /// Asks every other node who it is, round after round.
    pub(super) async fn hear_from_all(self: Arc<Self>) {
        let mut lines = BTreeMap::new();
        loop {
            let others = self.others();
            lines.retain(|(name, address), _| others.get(name) == Some(address));
            self.cx.heard().introductions.retain(|name, _| others.contains_key(name));
            self.cx.heard().delays.retain(|name, _| others.contains_key(name));
            for (name, address) in others {
                lines.entry((name, address)).or_insert_with(|| Line::new(&self.cx, address));
            }
            join_all(lines.iter().map(|((name, _), line)| self.hear_from(name, line))).await;
            tokio::time::sleep(ROUND).await;
        }
    }

    async fn hear_from(&self, node: &str, line: &Line) {
        let asked = Instant::now();
        let heard = ask_who(line, node).await;
        if heard.is_ok() {
            self.cx.heard().delays.entry(node.to_owned()).or_default().round_trips.add(asked.elapsed());
            if let Some(trouble) = self.slow_heartbeats(node) {
                self.cx.complain(format_args!("node `{node}` has {trouble}"));
            }
        }
        let cause = heard.as_ref().err().and_then(|error| error.downcast_ref::<io::Error>());
        if let Some(cause) = cause.filter(|cause| cause.kind() == ErrorKind::PermissionDenied) {
            self.cx.complain(format_args!("node `{node}` turns this node away: {cause}"));
        }
        let heard = heard.map_err(|error| matip_common::text::printable(format!("{error:#}").as_bytes()));
        let before = self.cx.heard().introductions.insert(node.to_owned(), heard.clone());
        match (before, heard) {
            (None | Some(Ok(_)), Err(cause)) => warn!(node, cause, "a node cannot be reached"),
            (None | Some(Err(_)), Ok(_)) => info!(node, "a node is in reach"),
            (Some(Ok(_)), Ok(other)) if other.fingerprint != self.fingerprint.load(Relaxed) => {
                self.cx.complain(format_args!(
                    "node `{node}` HAS OTHER LINKS OR ROUTES, and would route differently"
                ));
            }
            _ => {}
        }
    }

    pub(super) async fn tend_members(self: Arc<Self>) {
        loop {
            // A learner that has what was committed a round ago is as far along as a busy cluster lets it be.
            let committed = self.with_metrics(|metrics| metrics.last_applied.next_index());
            tokio::time::sleep(ROUND).await;
            let _turn = self.changing.lock().await;
            if self.raft.is_leader()
                && let Ok(Err(error)) =
                    tokio::time::timeout(CHANGE_PATIENCE, self.change_members(committed)).await
            {
                self.cx.complain(format_args!("{error:#}"));
            }
        }
    }

    /// Makes one change, if one is due.
    async fn change_members(&self, committed: u64) -> Result<()> {
        let metrics = self.with_metrics(Clone::clone);
        let membership = metrics.membership_config.membership();
        let voters: BTreeSet<NodeId> = membership.voter_ids().collect();
        if metrics.membership_config != metrics.committed_membership_config {
            return Ok(());
        } else if let [_, next] = &membership.get_joint_config()[..] {
            // An earlier leader got half way.
            return Ok(self.raft.change_membership(next.clone(), false).await.map(drop)?);
        }
        let mut caught_up = BTreeMap::new();
        for (&id, member) in membership.nodes() {
            let Some(other) = self.cx.heard().of(&member.name).cloned() else { continue };
            let matched = metrics.replication.as_ref().and_then(|progress| *progress.get(&id)?);
            if membership.get_node(&other.id).is_none() {
                if let Err(error) = self.check_newcomer(&other, member.founder) {
                    self.cx.complain(format_args!("{error:#}"));
                    continue;
                }
                let disk = if other.backup().is_some() { "a restored" } else { "an empty" };
                info!(node = member.name, "a node is back with {disk} disk, and catches up as a learner");
                return self.add_learner(other.id, member.clone()).await;
            } else if !voters.contains(&id) && other.id != id {
                return Ok(self
                    .raft
                    .change_membership(ChangeMembers::RemoveNodes([id].into()), false)
                    .await
                    .map(drop)?);
            } else if !voters.contains(&id) && matched.is_some() && matched.next_index() >= committed {
                caught_up.insert(&member.name, id);
            }
        }
        if !caught_up.is_empty() {
            let stays = |id: &NodeId| {
                membership.get_node(id).is_some_and(|member| !caught_up.contains_key(&member.name))
            };
            let next: BTreeSet<_> =
                voters.into_iter().filter(stays).chain(caught_up.values().copied()).collect();
            self.raft.change_membership(next, false).await?;
            caught_up.keys().for_each(|node| info!(node, "a node has caught up, and votes"));
        }
        Ok(())
    }

    pub(super) async fn add_learner(&self, id: NodeId, member: Member) -> Result<()> {
        Ok(self.raft.add_learner(id, member, false).await.map(drop)?)
    }
}
