//! What needs an operator, and its repair.

use matip_common::limits;
use matip_engine::queue_admin::QueueAction;
use matip_journal::filter::{Filter, many};
use matip_journal::queue_scan::Area::Intercept;
use matip_wire::Address;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::queue_admin;
use super::queue_admin::{ActionQuery, EntryPage, EntryQuery, Selected, Selection, selecting};
use crate::admin::route::routes;
use crate::admin::{Admin, Call, Error, Json, Path, Queries, Query, Result};
use crate::runtime::queue_admin::{ActionResult, ActionScope, OpenedMessage};

routes! { Watch => list, Watch => show, Operate => retry, Operate => redirect, Operate => edit, Operate => discard }

/// It needs `addressees`, a `link`, or both.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Redirect {
    /// Who gets them, in place of their own addressees.
    #[serde(default, with = "many", skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub addressees: Vec<Address>,
    /// The addressees that those replace, as a list shows them, or `*` for all. The others stay in the intercept. An
    /// entry with several addressees needs this, or a filter by addressee.
    #[serde(default, with = "many", skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub instead_of: Vec<String>,
    /// The link that they leave by, whatever the routes say.
    pub link: Option<String>,
    /// Lets the copies that `[[copy]]` rules made go too, marked as possible duplicates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copies: bool,
    #[serde(flatten)]
    pub selection: Selection,
}

selecting!(Redirect);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The whole message, envelope and text. Control characters are optional, and any line ends will do.
    pub text: String,
    /// Only check that it could be sent.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Edited {
    /// That of the new message. Null in a dry run.
    pub id: Option<String>,
    /// That of the old one.
    pub parent: String,
    pub dry_run: bool,
}

/// What is in the intercept
#[utoipa::path(get, path = "/intercept", params(EntryQuery, Filter),
    responses((status = 200, description = "A page of it", body = EntryPage)))]
async fn list(call: Call, Queries(query, filter): Queries<EntryQuery, Filter>) -> Result<Json<EntryPage>> {
    queue_admin::list(call, Intercept, query, filter).await
}

/// One intercepted message. Its text needs `read`
#[utoipa::path(get, path = "/intercept/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The message", body = OpenedMessage)))]
async fn show(call: Call, Path(id): Path<String>) -> Result<Json<OpenedMessage>> {
    queue_admin::show(call, Intercept, &id).await
}

/// Routes intercepted messages again, by the configuration in force
#[utoipa::path(post, path = "/intercept/retry", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn retry(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<ActionResult>> {
    queue_admin::act(call, query, ("intercept retry", Intercept), request, QueueAction::Retry).await
}

/// Sends intercepted messages to other addressees, or by a given link
#[utoipa::path(post, path = "/intercept/redirect", params(ActionQuery), request_body = Redirect,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn redirect(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Redirect>,
) -> Result<Json<ActionResult>> {
    let Redirect { addressees, instead_of, link, copies, .. } = request.clone();
    if addressees.is_empty() && link.is_none() {
        return Err(Error::invalid("a redirect needs `addressees`, a `link`, or both"));
    }
    if addressees.len().max(instead_of.len()) > limits::REDIRECT_ADDRESSEES {
        return Err(Error::invalid(format!(
            "a redirect takes at most {} addressees",
            limits::REDIRECT_ADDRESSEES
        )));
    }
    queue_admin::perform(call, query, "intercept redirect", request, move |desk, scope, tally| {
        let link = link.map(|link| desk.destination(&link)).transpose()?;
        desk.run_action(
            Intercept,
            ActionScope { copies, ..scope },
            &QueueAction::Redirect { addressees, instead_of, link },
            tally,
        )
    })
    .await
}

/// Replaces an intercepted message by a new one, for the addressees that the old one has not reached
#[utoipa::path(post, path = "/intercept/{id}/edit", params(("id" = String, Path)), request_body = Edit,
    responses((status = 200, description = "The new message", body = Edited)))]
async fn edit(
    call: Call,
    Path(id): Path<String>,
    Json(Edit { text, dry_run }): Json<Edit>,
) -> Result<Json<Edited>> {
    let parent = queue_admin::message_id(&id)?;
    let work = move |admin: &Admin| {
        let id = queue_admin::at_desk(admin, |desk| desk.edit(parent, &text, dry_run))?;
        Ok(Edited { id: id.map(|id| id.to_string()), parent: parent.to_string(), dry_run })
    };
    if dry_run {
        call.read(work).await
    } else {
        call.on_leader()?.act("intercept edit", json!({ "id": parent.to_string() }), work).await
    }
}

/// Drops intercepted messages. The archive keeps them for as long as any other
#[utoipa::path(post, path = "/intercept/discard", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn discard(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<ActionResult>> {
    queue_admin::act(call, query, ("intercept discard", Intercept), request, QueueAction::Discard).await
}
