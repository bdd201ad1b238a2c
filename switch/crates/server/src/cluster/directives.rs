//! What an operator asks of a cluster: to form it, to add or remove a node, and to hand the lead over.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use matip_common::limits;
use openraft::{ChangeMembers, Instant as _, TokioInstant};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::node::Node;
use super::status;
use super::steward::{CHANGE_PATIENCE, ask_who};
use super::tenure::TICK;
use super::transport::{AdminRequest, Introduction, Line, RpcRequest};
use super::types::{Member, Metrics, NodeId};

/// How long a directive waits to see its effect. A node with much to catch up on takes longer, and does so by itself.
const EFFECT_PATIENCE: Duration = Duration::from_secs(10);
/// A node that has just come back counts as out of reach until it has next been asked who it is.
const RETURN_PATIENCE: Duration = Duration::from_secs(3);

/// While it lives, this node does not serve.
pub struct Handover<'a>(&'a Node);

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        self.0.handovers.fetch_sub(1, Relaxed);
    }
}

/// Returns whether it came to hold in time.
async fn until(patience: Duration, holds: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !holds() && Instant::now() < deadline {
        sleep(TICK).await;
    }
    holds()
}

/// Whether the node has the whole log, and has answered this leader since `asked`. Having the log is not enough: that
/// is remembered of a node that has frozen or restarted since, which would not stand, and a transfer cannot be undone.
fn can_take_over(metrics: &Metrics, node: NodeId, asked: TokioInstant) -> bool {
    let matched = metrics.replication.as_ref().and_then(|progress| *progress.get(&node)?);
    let answered = metrics.heartbeat.as_ref().and_then(|sent| *sent.get(&node)?);
    matched.map(|id| id.index) == metrics.last_log_index
        && answered.is_some_and(|sent| sent.into_inner() >= asked)
}

impl Node {
    /// Forms the cluster from the configured members, with this node's journal for its state. Blocks.
    pub fn init(&self) -> Result<()> {
        self.runtime.block_on(async {
            self.found().await?;
            let all_vote = || self.cx.settings.members.keys().all(|name| self.has_vote(name));
            until(EFFECT_PATIENCE, || all_vote() && self.status().leader.is_some()).await;
            Ok(())
        })
    }

    /// Has the leader carry out a directive. Blocks.
    pub fn submit(&self, directive: AdminRequest) -> Result<()> {
        self.runtime.block_on(async {
            let leader =
                self.leader().context("the cluster has no leader now; `matip cluster status` shows why")?;
            if leader.name == self.cx.settings.node {
                self.carry_out(directive.clone()).await?;
            } else {
                let line = Line::new(&self.cx, self.cx.address_of(&leader));
                line.call(RpcRequest::Directive(directive.clone()), 3 * EFFECT_PATIENCE).await?;
            }
            let shows = || match &directive {
                AdminRequest::Add { name, .. } => self.has_vote(name),
                AdminRequest::Remove { name } => {
                    *name == self.cx.settings.node || self.ids_of(name).is_empty()
                }
                AdminRequest::Transfer { .. } => self.status().leader.is_some_and(|name| name != leader.name),
            };
            until(EFFECT_PATIENCE, shows).await;
            if let AdminRequest::Transfer { to: Some(chosen) } = &directive {
                let serving =
                    self.status().leader.context("no node serves yet; see `matip cluster status`")?;
                ensure!(
                    serving == *chosen,
                    "node `{chosen}` has not won its election; node `{serving}` leads"
                );
            }
            Ok(())
        })
    }

    /// The node that openraft takes for the leader, which may have lost its lease.
    fn leader(&self) -> Option<Member> {
        self.with_metrics(|metrics| {
            metrics.membership_config.membership().get_node(&metrics.current_leader?).cloned()
        })
    }

    fn voters(&self) -> BTreeMap<String, NodeId> {
        let members = self.with_metrics(|metrics| metrics.membership_config.clone());
        let named = |id| Some((members.membership().get_node(&id)?.name.clone(), id));
        members.voter_ids().filter_map(named).collect()
    }

    pub(super) fn has_vote(&self, name: &str) -> bool {
        self.ids_of(name).into_iter().any(|id| self.with_metrics(|metrics| status::votes(metrics, id)))
    }

    fn ids_of(&self, name: &str) -> BTreeSet<NodeId> {
        let members = self.with_metrics(|metrics| metrics.membership_config.clone());
        members.nodes().filter(|(_, member)| member.name == name).map(|(&id, _)| id).collect()
    }

    async fn meet(&self, name: &str, address: SocketAddr, founder: NodeId) -> Result<(Introduction, Member)> {
        let other = ask_who(&Line::new(&self.cx, address), name).await;
        let other = other.with_context(|| format!("cannot reach node `{name}` at {address}"))?;
        Ok((other, Member { name: name.to_owned(), address, founder }))
    }

    /// The founder starts as the only voter, and purges its log. So the others get a snapshot, which has whatever it
    /// held as a single switch. It may be done again until one of them votes.
    pub(super) async fn found(&self) -> Result<()> {
        let (_turn, settings, id) = (self.changing.lock().await, &self.cx.settings, self.cx.store.id);
        let half_done = self.founder() == Some(id) && self.voters().len() == 1;
        ensure!(self.founder().is_none() || half_done, "the cluster is formed already");
        let mut others = Vec::new();
        for (name, &address) in settings.members.iter().filter(|(name, _)| **name != settings.node) {
            let (other, member) =
                self.meet(name, address, id).await.context("every member has to be running")?;
            ensure!(
                other.founder.is_none_or(|founder| founder == id),
                "the cluster is formed already, as node `{name}` says; this node joins by itself once the others have a leader"
            );
            self.check_newcomer(&other, id)?;
            others.push((other.id, member));
        }
        if !half_done {
            let own = Member {
                name: settings.node.clone(),
                address: settings.members[&settings.node],
                founder: id,
            };
            self.raft.initialize(BTreeMap::from([(id, own)])).await?;
        }
        ensure!(
            until(CHANGE_PATIENCE, || self.raft.is_leader()).await,
            "this node has not elected itself; try again"
        );
        self.purge(self.raft.write_blank().await?.log_id.index + 1).await?;
        // All at once, so that a crash leaves none of them out.
        self.raft.change_membership(ChangeMembers::AddNodes(others.into_iter().collect()), true).await?;
        info!("the cluster is formed");
        Ok(())
    }

    pub(super) async fn carry_out(&self, directive: AdminRequest) -> Result<()> {
        let _turn = self.changing.lock().await;
        ensure!(self.lease().is_some(), "the cluster has no leader with a majority now");
        let change = match directive {
            AdminRequest::Add { name, address } => timeout(CHANGE_PATIENCE, self.add(&name, address)).await,
            AdminRequest::Remove { name } => timeout(CHANGE_PATIENCE, self.remove(&name)).await,
            AdminRequest::Transfer { to } => return self.transfer(to.as_deref()).await,
        };
        change.context("the change has not committed in time, and may or may not take effect")?
    }

    async fn add(&self, name: &str, address: SocketAddr) -> Result<()> {
        let (founder, most) =
            (self.founder().context("the cluster is not formed")?, *limits::CLUSTER_MEMBERS.end());
        ensure!(self.ids_of(name).is_empty(), "node `{name}` is a member already");
        let count = self.with_metrics(|metrics| metrics.membership_config.nodes().count());
        ensure!(count < most, "a cluster has at most {most} members");
        let (other, member) = self.meet(name, address, founder).await?;
        self.check_newcomer(&other, founder)?;
        self.add_learner(other.id, member).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let (ids, mut voters) = (self.ids_of(name), self.voters());
        ensure!(!ids.is_empty(), "no member is named `{name}`");
        ensure!(name != self.cx.settings.node, "node `{name}` leads; run `matip cluster transfer` first");
        voters.remove(name);
        let least = *limits::CLUSTER_MEMBERS.start();
        ensure!(voters.len() >= least, "a cluster keeps at least {least} voters; add another node first");
        let gone = |name: &&String| self.cx.heard().introductions.get(*name).is_some_and(Result::is_err);
        ensure!(
            2 * voters.keys().filter(gone).count() < voters.len(),
            "without `{name}`, too few voters would be in reach to make a majority"
        );
        self.raft.change_membership(voters.into_values().collect::<BTreeSet<_>>(), true).await?;
        self.raft.change_membership(ChangeMembers::RemoveNodes(ids), false).await?;
        Ok(())
    }

    async fn transfer(&self, to: Option<&str>) -> Result<()> {
        if to.is_none_or(|name| name != self.cx.settings.node && self.has_vote(name)) {
            until(RETURN_PATIENCE, || self.successor(to).is_ok()).await;
        }
        self.hand_over(self.successor(to)?).await.map(drop)
    }

    /// The voter of that name, or else the one that is furthest along among those with a sound disk.
    pub(super) fn successor(&self, name: Option<&str>) -> Result<NodeId> {
        let mut voters = self.voters();
        voters.remove(&self.cx.settings.node);
        let heard = self.cx.heard();
        let merit = |name: &String, id| {
            let other = heard.of(name).filter(|other| other.id == id)?;
            Some((other.fit, other.entries))
        };
        let named = voters.iter().filter(|(other, _)| name.is_none_or(|name| name == *other));
        match (named.filter_map(|(name, &id)| Some((merit(name, id)?, id))).max(), name) {
            (Some((_, id)), _) => Ok(id),
            (None, Some(name)) if name == self.cx.settings.node => bail!("node `{name}` leads already"),
            (None, Some(name)) if !voters.contains_key(name) => bail!("no voter is named `{name}`"),
            (None, Some(name)) => bail!("node `{name}` cannot be reached"),
            (None, None) => bail!("no other voter can be reached"),
        }
    }

    pub(super) fn step_aside(&self) -> Handover<'_> {
        self.handovers.fetch_add(1, Relaxed);
        Handover(self)
    }

    /// Lets the sessions finish, so that nothing is repeated or marked, and then has `successor` elected.
    pub(super) async fn hand_over(&self, successor: NodeId) -> Result<Handover<'_>> {
        let handover = self.step_aside();
        until(limits::SHUTDOWN + 10 * TICK, || !self.staffed.load(Relaxed)).await;
        let asked = TokioInstant::now();
        self.raft.trigger().heartbeat().await?;
        let is_ready = || self.with_metrics(|metrics| can_take_over(metrics, successor, asked));
        ensure!(until(CHANGE_PATIENCE, is_ready).await, "the successor has not caught up; this node goes on");
        let term = Some(self.with_metrics(|metrics| metrics.current_term));
        self.raft.trigger().transfer_leader(successor).await?;
        // If this node cannot write its vote, its openraft does not get to know.
        let led = || {
            self.with_metrics(|metrics| metrics.current_leader.is_some_and(|id| id != self.cx.store.id))
                || self.cx.heard().introductions.values().flatten().any(|other| other.serving_term > term)
        };
        ensure!(until(CHANGE_PATIENCE, led).await, "no other node has taken the lead");
        Ok(handover)
    }
}
