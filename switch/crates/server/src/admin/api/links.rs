//! An operator's orders for one link.

use matip_record::DeliveryMode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::info;
use utoipa::ToSchema;

use crate::admin::route::routes;
use crate::admin::{Admin, Call, Error, Json, Path, Result};
use crate::runtime::reconfiguration;
use crate::runtime::reconfiguration::LinkCommand;

routes! { Operate => hold, Operate => release, Operate => divert, Operate => close }

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    /// Hold what the link sends, in place of what it is to get.
    #[serde(default)]
    pub intake: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Diversion {
    /// The link whose sessions are to carry the messages.
    pub to: String,
}

/// The orders that now stand.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LinkOrders {
    pub name: String,
    pub hold_delivery: bool,
    pub hold_intake: bool,
    pub diverted_to: Option<String>,
    /// The links that had to go to another worker, which closed any sessions that they had.
    pub reconnecting: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Closed {
    pub name: String,
    /// How many sessions are being closed.
    pub sessions: usize,
}

/// Stops delivery to a link, or intake from it, until it is released
#[utoipa::path(post, path = "/links/{name}/hold", params(("name" = String, Path)), request_body = Hold,
    responses((status = 200, description = "Its orders", body = LinkOrders)))]
async fn hold(
    call: Call,
    Path(name): Path<String>,
    Json(Hold { intake }): Json<Hold>,
) -> Result<Json<LinkOrders>> {
    let order = if intake { LinkCommand::HoldIntake } else { LinkCommand::HoldDelivery };
    call.on_leader()?
        .act("link hold", json!({ "name": name, "intake": intake }), move |admin| give(admin, name, order))
        .await
}

/// Ends a link's holds and its diversion
#[utoipa::path(post, path = "/links/{name}/release", params(("name" = String, Path)),
    responses((status = 200, description = "Its orders", body = LinkOrders)))]
async fn release(call: Call, Path(name): Path<String>) -> Result<Json<LinkOrders>> {
    call.on_leader()?
        .act("link release", json!({ "name": name }), move |admin| give(admin, name, LinkCommand::Release))
        .await
}

/// Has another link's sessions carry a link's backlog and new messages, until it is released
#[utoipa::path(post, path = "/links/{name}/divert", params(("name" = String, Path)), request_body = Diversion,
    responses((status = 200, description = "Its orders", body = LinkOrders)))]
async fn divert(
    call: Call,
    Path(name): Path<String>,
    Json(Diversion { to }): Json<Diversion>,
) -> Result<Json<LinkOrders>> {
    call.on_leader()?
        .act("link divert", json!({ "name": name, "to": to }), move |admin| {
            give(admin, name, LinkCommand::Divert(&to))
        })
        .await
}

/// Closes a link's sessions in good order. Either end may open new ones at once
#[utoipa::path(post, path = "/links/{name}/close", params(("name" = String, Path)),
    responses((status = 200, description = "How many sessions", body = Closed)))]
async fn close(call: Call, Path(name): Path<String>) -> Result<Json<Closed>> {
    call.on_leader()?
        .act("link close", json!({ "name": name }), move |admin| {
            Ok(Closed { sessions: admin.control.close_sessions(&name)?, name })
        })
        .await
}

fn give(admin: &Admin, name: String, order: LinkCommand<'_>) -> Result<LinkOrders> {
    let (orders, reconnecting) = admin.control.command_link(&name, order)?;
    let (hold_delivery, hold_intake) = (orders.delivery_mode == DeliveryMode::Held, orders.intake_held);
    let diverted_to = orders.diverted_to().map(|target| admin.control.topology().link(target).name.clone());
    info!(link = name, hold_delivery, hold_intake, diverted_to, "orders changed");
    Ok(LinkOrders { name, hold_delivery, hold_intake, diverted_to, reconnecting })
}

impl From<reconfiguration::Error> for Error {
    fn from(error: reconfiguration::Error) -> Error {
        match error {
            reconfiguration::Error::NoSuchLink(_) => Error::not_found(error),
            reconfiguration::Error::Refused(_) => Error::conflict(error),
            reconfiguration::Error::Failed(error) => Error::unavailable(error),
        }
    }
}
