//! A leader that its partners cannot reach would keep its lease, if the nodes talk over another network. So it hands
//! over, to a node that they can reach.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::warn;

use super::mesh::{Directive, Line, Reply, Request};
use super::node::Node;
use crate::limits::CARRIER_LOSS;

const ROUND: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

impl Node {
    pub(super) async fn mind_carrier(self: Arc<Self>) {
        loop {
            sleep(ROUND).await;
            let Some(interface) = self.lease().and_then(|_| self.health.failed_for(CARRIER_LOSS)) else {
                continue;
            };
            let Some(node) = self.voter_with_carrier().await else {
                self.cx.complain(format_args!("{interface} cannot serve, and no other node is better off"));
                continue;
            };
            warn!(interface, node, "this node's interface cannot serve, so it hands the lead over");
            if let Err(error) = self.carry_out(Directive::Transfer { to: Some(node) }).await {
                warn!("cannot hand the lead over: {error:#}");
            }
        }
    }

    /// Whether all its interfaces can serve.
    pub(super) fn has_carrier(&self) -> bool {
        self.health.failed_for(Duration::ZERO).is_none()
    }

    /// Whether its sessions have no hope of finishing.
    pub(super) fn is_cut_off(&self) -> bool {
        self.health.failed_for(CARRIER_LOSS).is_some() && self.health.check().is_err()
    }

    /// One with a sound disk, too. A node that does not know the question counts as having no carrier.
    async fn voter_with_carrier(&self) -> Option<String> {
        let is_fit =
            |name: &String| matches!(self.cx.heard().introductions.get(name), Some(Ok(other)) if other.fit);
        let candidates = self.others().into_iter().filter(|(name, _)| self.has_vote(name) && is_fit(name));
        let ask = async |(name, address)| {
            let reply = Line::new(self.cx.key.clone(), address).call(Request::Carrier, ANSWER_WITHIN).await;
            matches!(reply, Ok(Reply::Carrier(true))).then_some(name)
        };
        join_all(candidates.map(ask)).await.into_iter().flatten().next()
    }
}
