//! Tells a member from a copy of it.
//!
//! A copy has the member's key, name, ID and log. What it cannot have is the member's address. So a caller is taken
//! for a member only if it is the process that this node would reach by that name.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::node::Node;
use super::steward::ask_who;
use super::transport::{Greeting, Introduction, Line, RpcReply, RpcRequest};

const CALL_BACK_PATIENCE: Duration = Duration::from_secs(2);
const CAUSE: &str = "one of them may be a copy from another cluster; check `members` on every node";

impl Node {
    /// Fails with the cause unless the caller may be answered. One of the first release has no greeting.
    pub(super) async fn admit(&self, greeting: Option<&Greeting>) -> Result<()> {
        let own = &self.cx.settings.node;
        let Some(Greeting { name, process, members }) = greeting else {
            ensure!(
                self.has_earlier_release().await,
                "node `{own}` reaches no member of the caller's release: {CAUSE}"
            );
            return Ok(());
        };
        let known = self.addresses();
        let agree = |name: &String| match (known.get(name), members.get(name)) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                bail!("node `{own}` has node `{name}` at {ours}, and not at {theirs}: {CAUSE}")
            }
            _ => Ok(()),
        };
        // It may have been added while this node was away.
        let Some(&address) = known.get(name) else { return members.keys().try_for_each(agree) };
        let heard = self.cx.heard().of(name).and_then(|other| Some(other.condition.as_ref()?.process));
        if heard == Some(*process) || heard.is_none() && agree(name).is_ok() {
            return Ok(());
        }
        // It has restarted, or its address is translated on the way, or it is another.
        match self.process_at(address).await {
            Some(found) if found == *process => Ok(()),
            Some(_) => {
                agree(name)?;
                bail!("node `{own}` reaches another node `{name}` at {address}: {CAUSE}")
            }
            None => agree(name),
        }
    }

    async fn process_at(&self, address: SocketAddr) -> Option<u64> {
        match Line::new(&self.cx, address).call(RpcRequest::Process, CALL_BACK_PATIENCE).await {
            Ok(RpcReply::Process(process)) => Some(process),
            _ => None,
        }
    }

    /// Whether any other member sends no greeting, as during an upgrade.
    async fn has_earlier_release(&self) -> bool {
        let is_earlier = |other: &Introduction| other.condition.is_none();
        if self.cx.heard().introductions.values().flatten().any(is_earlier) {
            return true;
        }
        let ask = async |(name, address): (String, _)| ask_who(&Line::new(&self.cx, address), &name).await;
        let answers: FuturesUnordered<_> = self.others().into_iter().map(ask).collect();
        answers.any(async |answer| answer.as_ref().is_ok_and(is_earlier)).await
    }
}
