//! What needs no token: the probes of supervisors and load balancers, and metrics.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::OwnedSemaphorePermit;

use crate::admin::{Admin, Error, Result, metrics};

pub(in crate::admin) fn router() -> Router<Arc<Admin>> {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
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

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "In its text format", body = String)))]
async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse> {
    let place = admin.lanes.scrapes.clone().try_acquire_owned();
    let _place = place.map_err(|_| Error::unavailable("too many scrapes at once"))?;
    let lane = admin.lanes.watching.clone();
    let scrape = lane.run(move || {
        let sample = admin.monitor.sample().map_err(Error::unavailable)?;
        Ok(Scrape { text: metrics::render(&admin, &sample), _place })
    });
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], Bytes::from_owner(scrape.await?)))
}

/// Anybody may ask for megabytes of metrics and leave them unread, so each answer keeps its place until it is sent.
struct Scrape {
    text: String,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Scrape {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
