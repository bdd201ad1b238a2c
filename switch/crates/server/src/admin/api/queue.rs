//! What waits for the links.

use matip_engine::desk::Action;
use matip_journal::filter::Filter;
use matip_journal::walk::Area::Queues;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::desk;
use super::desk::{ActionQuery, EntryPage, EntryQuery, Selected, Selection, selecting};
use crate::admin::route::routes;
use crate::admin::{Call, Json, Path, Queries, Query, Result};
use crate::runtime::desk::{Opened, Scope, Tally};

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
    desk::list(call, Queues, query, filter).await
}

/// One queued message. Its text needs `read`
#[utoipa::path(get, path = "/queue/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The message", body = Opened)))]
async fn show(call: Call, Path(id): Path<String>) -> Result<Json<Opened>> {
    desk::show(call, Queues, &id).await
}

/// Moves queued messages to the end of another link's queue, in their order
#[utoipa::path(post, path = "/queue/move", params(ActionQuery), request_body = Move,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn move_to(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Move>,
) -> Result<Json<Tally>> {
    let (to, copies) = (request.to.clone(), request.copies);
    desk::perform(call, query, "queue move", request, move |desk, scope, tally| {
        desk.act(Queues, Scope { copies, ..scope }, &Action::Move(desk.destination(&to)?), tally)
    })
    .await
}

/// Routes queued messages again, by the routes in force
#[utoipa::path(post, path = "/queue/reroute", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn reroute(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<Tally>> {
    desk::act(call, query, ("queue reroute", Queues), request, Action::Reroute).await
}

/// Takes queued messages into the intercept
#[utoipa::path(post, path = "/queue/intercept", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn intercept(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<Tally>> {
    desk::act(call, query, ("queue intercept", Queues), request, Action::Intercept).await
}

/// Drops queued messages. The archive keeps them for as long as any other
#[utoipa::path(post, path = "/queue/purge", params(ActionQuery), request_body = Selected,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn purge(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Selected>,
) -> Result<Json<Tally>> {
    desk::act(call, query, ("queue purge", Queues), request, Action::Discard).await
}
