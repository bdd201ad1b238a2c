//! The membership reconciler, which keeps Raft's membership in step with the nodes that are really running.
//!
//! A node that has lost its disk has lost its vote and its log, so it comes back under a new ID. It joins as a learner,
//! and replaces its old ID among the voters only once it has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use openraft::{ChangeMembers, LogIdOptionExt};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::node::Node;
use super::transport::NodeInfo;
use super::types::{NodeId, journal_id};
use super::{CHANGE_TIMEOUT, POLL_INTERVAL};

pub async fn run(node: Arc<Node>) {
    loop {
        // A learner counts as caught up if it has what was committed one round ago. Under load it never gets closer.
        let committed = node.with_metrics(|metrics| metrics.last_applied.next_index());
        sleep(POLL_INTERVAL).await;
        let _lock = node.change_lock.lock().await;
        if node.raft.is_leader()
            && let Ok(Err(error)) = timeout(CHANGE_TIMEOUT, reconcile(&node, committed)).await
        {
            node.cx.warn_throttled(format_args!("{error:#}"));
        }
    }
}

/// Makes one change of membership, if one is needed.
async fn reconcile(node: &Node, committed: u64) -> Result<()> {
    let (raft, metrics) = (&node.raft, node.with_metrics(Clone::clone));
    let membership = metrics.membership_config.membership();
    let voters: BTreeSet<NodeId> = membership.voter_ids().collect();
    if metrics.membership_config != metrics.committed_membership_config {
        return Ok(());
    } else if let [_, next] = &membership.get_joint_config()[..] {
        // An earlier leader left a joint consensus unfinished.
        return Ok(raft.change_membership(next.clone(), false).await.map(drop)?);
    }
    let mut caught_up = BTreeMap::new();
    for (&id, member) in membership.nodes() {
        let Some(peer) = node.cx.peers().get(&member.name).cloned() else { continue };
        let matched = metrics.replication.as_ref().and_then(|progress| *progress.get(&id)?);
        if membership.get_node(&peer.id).is_none() {
            if let Err(error) = check_newcomer(node, &peer, member.founder) {
                node.cx.warn_throttled(format_args!("{error:#}"));
                continue;
            }
            let disk = if peer.backup().is_some() { "a restored" } else { "an empty" };
            info!(node = member.name, "a node is back with {disk} disk, and catches up as a learner");
            return Ok(raft.add_learner(peer.id, member.clone(), false).await.map(drop)?);
        } else if !voters.contains(&id) && peer.id != id {
            let outdated_learner = ChangeMembers::RemoveNodes([id].into());
            return Ok(raft.change_membership(outdated_learner, false).await.map(drop)?);
        } else if !voters.contains(&id) && matched.is_some() && matched.next_index() >= committed {
            caught_up.insert(&member.name, id);
        }
    }
    if !caught_up.is_empty() {
        let stays = |id: &NodeId| membership.get_node(id).is_some_and(|it| !caught_up.contains_key(&it.name));
        let next: BTreeSet<_> = voters.into_iter().filter(stays).chain(caught_up.values().copied()).collect();
        raft.change_membership(next, false).await?;
        caught_up.keys().for_each(|node| info!(node, "a node has caught up, and votes"));
    }
    Ok(())
}

/// Fails if the peer would lose messages when its journal is replaced by the log of the cluster that `founder` formed.
pub fn check_newcomer(node: &Node, peer: &NodeInfo, founder: NodeId) -> Result<()> {
    let NodeInfo { name, own_backlog, .. } = peer;
    ensure!(
        peer.founder.is_none_or(|theirs| theirs == founder),
        "node `{name}` has the log of another cluster; empty its data directory"
    );
    let Some(backup) = peer.backup().filter(|_| *own_backlog > 0) else {
        ensure!(
            *own_backlog == 0,
            "node `{name}` holds {own_backlog} undelivered messages from a repair or from its time as a single \
             switch, which joining would replace; form the cluster on that node, or empty its data directory once \
             they are delivered or the cluster has them"
        );
        return Ok(());
    };
    let applied = node.with_metrics(|metrics| metrics.last_applied.map(|last| (founder, journal_id(last))));
    let mut own_logs = applied.into_iter().chain(node.cx.store.backup.map(|own| (own.founder, own.last)));
    ensure!(
        own_logs.any(|(founder, last)| founder == backup.founder && last >= backup.last),
        "node `{name}` has a later copy of the log than this node, or one of another cluster, with {own_backlog} \
         undelivered messages; form the cluster on that node, or empty its data directory"
    );
    Ok(())
}
