//! What needs no token: the probes of supervisors and load balancers.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;

use crate::admin::{Admin, Error, Result};

pub(in crate::admin) fn router() -> Router<Arc<Admin>> {
    Router::new().route("/healthz", get(health)).route("/readyz", get(readiness))
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It is", body = String)))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the switch takes messages
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "It does", body = String),
    (status = 503, description = "Why it does not", body = Error),
))]
async fn readiness(State(admin): State<Arc<Admin>>) -> Result<&'static str> {
    let lane = admin.lanes.watching.clone();
    lane.run(move || admin.readiness().map(|()| "ok\n").map_err(Error::unavailable)).await
}
