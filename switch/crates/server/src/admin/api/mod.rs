//! The handlers, a file for each topic. Paths are under `/api/v1`, except those in [`open`].

pub mod actions;
pub mod archive;
pub mod audit;
pub mod cluster;
pub mod intercept;
pub mod links;
pub mod open;
pub mod queue;
pub mod queue_admin;
pub mod reload;
pub mod route;
pub mod status;
pub mod tokens;
pub mod trace;
pub mod traffic;

use utoipa::OpenApi;

use super::route::{Route, describe, routes};
use super::{Error, Json};

pub(super) fn all() -> Vec<Route> {
    let topics = [
        routes(), // This file's own.
        actions::routes(),
        archive::routes(),
        traffic::routes(),
        audit::routes(),
        cluster::routes(),
        intercept::routes(),
        queue::routes(),
        links::routes(),
        reload::routes(),
        route::routes(),
        status::routes(),
        tokens::routes(),
        trace::routes(),
    ];
    topics.into_iter().flatten().collect()
}

routes! { Watch => description }

/// This description
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn description() -> Json<utoipa::openapi::OpenApi> {
    #[derive(OpenApi)]
    #[openapi(
        info(title = "matip-switch", description = "Watches and operates a running switch."),
        paths(open::health, open::readiness, open::metrics),
        components(schemas(Error))
    )]
    struct Whole;
    Json(describe(Whole::openapi(), all()))
}
