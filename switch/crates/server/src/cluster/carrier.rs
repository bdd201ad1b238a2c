//! A leader that its partners cannot reach would keep its lease, if the nodes talk over another network. So it hands
//! over, to a node that more of them can reach.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use matip_common::limits::CARRIER_LOSS;
use tokio::time::sleep;
use tracing::warn;

use super::node::Node;
use super::transport::{AdminRequest, Introduction, Line, RpcReply, RpcRequest};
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
            let Some((_, node)) =
                self.least_impaired(|other| other.fit).await.filter(|(other, _)| *other < own)
            else {
                self.cx.complain(format_args!("an interface cannot serve, and no other node is better off"));
                continue;
            };
            warn!(node, "this node has an interface that cannot serve, so it hands the lead over");
            if let Err(error) = self.carry_out(AdminRequest::Transfer { to: Some(node) }).await {
                warn!("cannot hand the lead over: {error:#}");
            }
        }
    }

    /// Among the voters that `suit`. A node of a release that does not know the question is left out.
    pub(super) async fn least_impaired(
        &self,
        suit: impl Fn(&Introduction) -> bool,
    ) -> Option<(Impairment, String)> {
        let suits = |name: &String| self.has_vote(name) && self.cx.heard().of(name).is_some_and(&suit);
        let candidates = self.others().into_iter().filter(|(name, _)| suits(name));
        let ask = async |(name, address)| match Line::new(&self.cx, address)
            .call(RpcRequest::Impairment, ANSWER_WITHIN)
            .await
        {
            Ok(RpcReply::Impairment(impairment)) => Some((impairment, name)),
            _ => None,
        };
        join_all(candidates.map(ask)).await.into_iter().flatten().min()
    }
}
