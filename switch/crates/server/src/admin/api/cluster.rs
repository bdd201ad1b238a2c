//! The cluster that this switch is a node of. Any node takes these, and passes them to the leader.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::admin::route::routes;
use crate::admin::{Admin, Call, Error, Json, Path, Result};
use crate::cluster::status::ClusterStatus;
use crate::cluster::{AdminRequest, Node};

routes! { Watch => status, Operate => init, Operate => add, Operate => remove, Operate => transfer }

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMember {
    pub name: String,
    #[schema(value_type = String)]
    pub address: SocketAddr,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    /// By default, the voter that is furthest along.
    pub to: Option<String>,
}

/// Answers with the status after `change`.
fn at_node(admin: &Admin, change: impl FnOnce(&Node) -> anyhow::Result<()>) -> Result<ClusterStatus> {
    let node = admin.cluster.as_deref().ok_or_else(|| Error::conflict("this switch has no [cluster]"))?;
    change(node).map_err(|error| Error::conflict(format!("{error:#}")))?;
    Ok(node.status())
}

/// The members, and who leads
#[utoipa::path(get, path = "/cluster", responses((status = 200, description = "As this node sees it", body = ClusterStatus)))]
async fn status(call: Call) -> Result<Json<ClusterStatus>> {
    at_node(&call.admin, |_| Ok(())).map(Json)
}

/// Forms the cluster from the configured members, with this node's messages
#[utoipa::path(post, path = "/cluster/init", responses((status = 200, description = "The cluster", body = ClusterStatus)))]
async fn init(call: Call) -> Result<Json<ClusterStatus>> {
    call.act("cluster init", json!({}), |admin| at_node(admin, Node::init)).await
}

/// Adds a running node, which votes once it has caught up
#[utoipa::path(post, path = "/cluster/members", request_body = NewMember,
    responses((status = 200, description = "The cluster", body = ClusterStatus)))]
async fn add(call: Call, Json(member): Json<NewMember>) -> Result<Json<ClusterStatus>> {
    let directive = AdminRequest::Add { name: member.name.clone(), address: member.address };
    call.act("cluster add", member, |admin| at_node(admin, |node| node.submit(directive))).await
}

/// Removes a node that does not lead
#[utoipa::path(delete, path = "/cluster/members/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "The cluster", body = ClusterStatus)))]
async fn remove(call: Call, Path(name): Path<String>) -> Result<Json<ClusterStatus>> {
    let request = json!({ "name": name });
    call.act("cluster remove", request, |admin| {
        at_node(admin, |node| node.submit(AdminRequest::Remove { name }))
    })
    .await
}

/// Has the leader finish what is in flight, and hand over
#[utoipa::path(post, path = "/cluster/transfer", request_body = Transfer,
    responses((status = 200, description = "The cluster", body = ClusterStatus)))]
async fn transfer(call: Call, Json(transfer): Json<Transfer>) -> Result<Json<ClusterStatus>> {
    let directive = AdminRequest::Transfer { to: transfer.to.clone() };
    call.act("cluster transfer", transfer, |admin| at_node(admin, |node| node.submit(directive))).await
}
