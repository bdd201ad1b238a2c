//! What is wrong with a node that can be reached, in words for the status.

use std::time::Duration;

use openraft::ServerState;

use super::node::Node;
use super::slow_disk::SLOW_WRITE;
use super::transport::Introduction;

/// A lease runs from when a heartbeat was sent, and openraft sends the next only once that is answered. So it has to
/// outlast two round trips, and the wait for a heartbeat to be due.
const ROUND_TRIPS_IN_A_LEASE: u32 = 3;
/// How long the status speaks of a caller that was refused. One that still runs calls again sooner.
const REFUSAL_SHOWN: Duration = Duration::from_secs(10);

impl Node {
    /// `node` may be this one.
    pub(super) fn trouble_with(&self, node: &Introduction) -> Option<String> {
        let condition = node.condition.as_ref();
        let (own, lease) = (&self.cx.settings.node, self.cx.settings.lease);
        let refusal = self.cx.heard().refusal.clone().filter(|_| node.name == *own);
        let troubles = [
            refusal.filter(|(when, _)| when.elapsed() < REFUSAL_SHOWN).map(|(_, words)| words),
            self.kept_out(node),
            self.cx.check_release(condition.is_some()).err().map(|error| error.to_string()),
            self.slow_heartbeats(&node.name),
            condition
                .filter(|it| it.write_time >= SLOW_WRITE)
                .map(|it| format!("slow disk: its last writes took {:.0?} each", it.write_time)),
            condition
                .filter(|it| it.lease != lease)
                .map(|it| format!("its `lease` is {:?}, and that of `{own}` is {lease:?}", it.lease)),
        ];
        troubles.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
    }

    /// Why a node that is not in the cluster stays out.
    fn kept_out(&self, node: &Introduction) -> Option<String> {
        let is_member =
            self.with_metrics(|it| it.membership_config.membership().get_node(&node.id).is_some());
        // Only the leader is sure to know whether the cluster is further along than a backup.
        let founder =
            self.founder().filter(|_| !is_member && (node.backup().is_none() || self.raft.is_leader()));
        match founder.map(|founder| self.check_newcomer(node, founder)) {
            Some(Err(error)) => Some(error.to_string()),
            _ => node.backup().map(|_| {
                "its data directory is a copy, so it waits for a leader, or until every member runs and is a copy too"
                    .into()
            }),
        }
    }

    /// Only a leader sends heartbeats, whose answers also wait for the other's disk. Any node knows the round trip.
    pub(super) fn slow_heartbeats(&self, name: &str) -> Option<String> {
        let (leads, lease) =
            (self.with_metrics(|it| it.state == ServerState::Leader), self.cx.settings.lease);
        let delays = *self.cx.heard().delays.get(name)?;
        let time = delays.round_trips.median().max(delays.heartbeats.median() * u32::from(leads));
        let limit = lease / ROUND_TRIPS_IN_A_LEASE;
        (time > limit).then(|| {
            format!(
                "slow heartbeats: it answers in {time:.0?}, and a `lease` of {lease:?} allows {limit:.0?}"
            )
        })
    }
}
