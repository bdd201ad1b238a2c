//! A leader that its partners cannot reach would keep its lease, if the nodes talk over another network. So it hands
//! over, to a node that more of them can reach.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::warn;

use super::mesh::{Directive, Line, Reply, Request};
use super::node::Node;
use crate::limits::CARRIER_LOSS;
use crate::runtime::health::Impairment;

const ROUND: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

impl Node {
    pub(super) async fn mind_carrier(self: Arc<Self>) {
        loop {
            sleep(ROUND).await;
            let own = self.health.impairment(CARRIER_LOSS);
            if own.faulty_interfaces == 0 || self.lease().is_none() {
                continue;
            }
            let Some((_, node)) = self.least_impaired().await.filter(|(other, _)| *other < own) else {
                self.cx.complain(format_args!("an interface cannot serve, and no other node is better off"));
                continue;
            };
            warn!(node, "this node has an interface that cannot serve, so it hands the lead over");
            if let Err(error) = self.carry_out(Directive::Transfer { to: Some(node) }).await {
                warn!("cannot hand the lead over: {error:#}");
            }
        }
    }

    /// Among the voters with a sound disk. A node of a release that does not know the question is left out.
    async fn least_impaired(&self) -> Option<(Impairment, String)> {
        let is_fit =
            |name: &String| matches!(self.cx.heard().introductions.get(name), Some(Ok(other)) if other.fit);
        let candidates = self.others().into_iter().filter(|(name, _)| self.has_vote(name) && is_fit(name));
        let ask = async |(name, address)| match Line::new(self.cx.key.clone(), address)
            .call(Request::Impairment, ANSWER_WITHIN)
            .await
        {
            Ok(Reply::Impairment(impairment)) => Some((impairment, name)),
            _ => None,
        };
        join_all(candidates.map(ask)).await.into_iter().flatten().min()
    }
}
