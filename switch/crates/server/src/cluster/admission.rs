//! Tells a member from a copy of it.
//!
//! A copy has the member's key, name, ID and log, but it cannot have the member's address. So a caller is accepted as a
//! member only if it is the same process that this node reaches at that member's address.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::node::Node;
use super::peers;
use super::transport::{Greeting, NodeInfo, RpcClient, RpcReply, RpcRequest};

const CALL_BACK_TIMEOUT: Duration = Duration::from_secs(2);
const CAUSE: &str = "one of them may be a copy from another cluster; check `members` on every node";

/// Fails with the cause unless the caller may be answered. A caller of the first release sends no greeting.
pub async fn admit(node: &Node, greeting: Option<&Greeting>) -> Result<()> {
    let own = node.name();
    let Some(Greeting { name, process, members }) = greeting else {
        let is_upgrading = has_first_release(node).await;
        ensure!(is_upgrading, "node `{own}` reaches no member of the caller's release: {CAUSE}");
        return Ok(());
    };
    let known = node.addresses();
    let same_address = |name: &String| match (known.get(name), members.get(name)) {
        (Some(ours), Some(theirs)) if ours != theirs => {
            bail!("node `{own}` has node `{name}` at {ours}, and not at {theirs}: {CAUSE}")
        }
        _ => Ok(()),
    };
    // An unknown caller may have been added to the cluster while this node was down.
    let Some(&address) = known.get(name) else { return members.keys().try_for_each(same_address) };
    let last_seen = node.cx.peers().get(name).and_then(|peer| Some(peer.details.as_ref()?.process));
    if last_seen == Some(*process) || last_seen.is_none() && same_address(name).is_ok() {
        return Ok(());
    }
    // The member has restarted, or it is behind NAT, or the caller is a copy. Calling the member back tells which.
    match RpcClient::new(&node.cx, address).call(RpcRequest::Process, CALL_BACK_TIMEOUT).await {
        Ok(RpcReply::Process(found)) if found == *process => Ok(()),
        Ok(RpcReply::Process(_)) => {
            same_address(name)?;
            bail!("node `{own}` reaches another node `{name}` at {address}: {CAUSE}")
        }
        _ => same_address(name),
    }
}

/// Whether any other member runs the first release, as during an upgrade.
async fn has_first_release(node: &Node) -> bool {
    let is_first = |peer: &NodeInfo| peer.details.is_none();
    if node.cx.peers().reachable().any(is_first) {
        return true;
    }
    let ask =
        async |(name, address): (String, _)| peers::query(&RpcClient::new(&node.cx, address), &name).await;
    let answers: FuturesUnordered<_> = node.peer_addresses().into_iter().map(ask).collect();
    answers.any(async |answer| answer.as_ref().is_ok_and(is_first)).await
}
