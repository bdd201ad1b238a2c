//! What waits for the links.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::desk::{self, EntryPage, EntryQuery, Selection};
use crate::admin::route::routes;
use crate::admin::{Call, Json, Path, Queries, Result};
use crate::engine::desk::Action;
use crate::journal::filter::Filter;
use crate::journal::walk::Area::Queues;
use crate::runtime::desk::{Opened, Tally};

routes! { Watch => list, Watch => show, Operate => move_to, Operate => reroute, Operate => intercept, Operate => purge }

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The link whose queue they go to.
    pub to: String,
    #[serde(default)]
    pub filter: Filter,
    /// An action with no filter is refused without this.
    #[serde(default)]
    pub all: bool,
    /// Only count, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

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
#[utoipa::path(post, path = "/queue/move", request_body = Move,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn move_to(call: Call, Json(request): Json<Move>) -> Result<Json<Tally>> {
    let Move { to, filter, all, dry_run } = request.clone();
    let selection = Selection { filter, all, dry_run };
    desk::act(call, ("queue move", Queues), request, selection, move |desk| {
        desk.destination(&to).map(Action::Move)
    })
    .await
}

/// Routes queued messages again, by the routes in force
#[utoipa::path(post, path = "/queue/reroute", request_body = Selection,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn reroute(call: Call, Json(selection): Json<Selection>) -> Result<Json<Tally>> {
    desk::act(call, ("queue reroute", Queues), selection.clone(), selection, |_| Ok(Action::Reroute)).await
}

/// Takes queued messages into the intercept
#[utoipa::path(post, path = "/queue/intercept", request_body = Selection,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn intercept(call: Call, Json(selection): Json<Selection>) -> Result<Json<Tally>> {
    desk::act(call, ("queue intercept", Queues), selection.clone(), selection, |_| Ok(Action::Intercept))
        .await
}

/// Drops queued messages. The archive keeps them for as long as any other
#[utoipa::path(post, path = "/queue/purge", request_body = Selection,
    responses((status = 200, description = "What was done", body = Tally)))]
async fn purge(call: Call, Json(selection): Json<Selection>) -> Result<Json<Tally>> {
    desk::act(call, ("queue purge", Queues), selection.clone(), selection, |_| Ok(Action::Discard)).await
}
