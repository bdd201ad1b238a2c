//! What waits for the links.

use matip_engine::queue_admin::QueueAction;
use matip_journal::filter::Filter;
use matip_journal::queue_scan::Area::Queues;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::queue_admin;
use super::queue_admin::{ActionQuery, EntryPage, EntryQuery, Selected, Selection, selecting};
use crate::admin::route::routes;
use crate::admin::{Call, Json, Path, Queries, Query, Result};
use crate::runtime::queue_admin::{ActionResult, ActionScope, OpenedMessage};

routes! { Watch => list, Watch => show, Operate => move_to, Operate => reroute, Operate => intercept, Operate => purge }

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The link whose queue they go to.
    pub to: String,
    /// Lets the copies that `[[copy]]` rules made go too, marked as possible duplicates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copies: bool,
    #[serde(flatten)]
    pub selection: Selection,
}

selecting!(Move);

/// What is queued: for each link, in the order in which it will leave
#[utoipa::path(get, path = "/queue", params(EntryQuery, Filter),
    responses((status = 200, description = "A page of it", body = EntryPage)))]
async fn list(call: Call, Queries(query, filter): Queries<EntryQuery, Filter>) -> Result<Json<EntryPage>> {
    queue_admin::list(call, Queues, query, filter).await
}

/// One queued message. Its text needs `read`
#[utoipa::path(get, path = "/queue/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The message", body = OpenedMessage)))]
async fn show(call: Call, Path(id): Path<String>) -> Result<Json<OpenedMessage>> {
    queue_admin::show(call, Queues, &id).await
}

/// Moves queued messages to the end of another link's queue, in their order
#[utoipa::path(post, path = "/queue/move", params(ActionQuery), request_body = Move,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn move_to(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Move>,
) -> Result<Json<ActionResult>> {
    let (to, copies) = (request.to.clone(), request.copies);
    queue_admin::perform(call, query, "queue move", request, move |desk, scope, tally| {
        desk.run_action(
            Queues,
            ActionScope { copies, ..scope },
            &QueueAction::Move(desk.destination(&to)?),
            tally,
        )
    })
    .await
}

/// Routes queued messages again, by the routes in force
#[utoipa::path(post, path = "/queue/reroute", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn reroute(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<ActionResult>> {
    queue_admin::act(call, query, ("queue reroute", Queues), request, QueueAction::Reroute).await
}

/// Takes queued messages into the intercept
#[utoipa::path(post, path = "/queue/intercept", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn intercept(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<ActionResult>> {
    queue_admin::act(call, query, ("queue intercept", Queues), request, QueueAction::Intercept).await
}

/// Drops queued messages. The archive keeps them for as long as any other
#[utoipa::path(post, path = "/queue/purge", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = ActionResult)))]
async fn purge(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<ActionResult>> {
    queue_admin::act(call, query, ("queue purge", Queues), request, QueueAction::Discard).await
}
