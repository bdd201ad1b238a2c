//! The endpoints that need no token: probes for supervisors and load balancers, and metrics.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tokio::sync::OwnedSemaphorePermit;

use crate::admin::{Admin, Error, Result, metrics};

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "The process is alive", body = String)))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// Whether the switch takes messages
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "The switch is ready", body = String),
    (status = 503, description = "Why the switch is not ready", body = Error),
))]
pub async fn readiness(State(admin): State<Arc<Admin>>) -> Result<&'static str> {
    let pool = admin.pools.status.clone();
    pool.run(move || admin.readiness().map(|()| "ok\n").map_err(Error::unavailable)).await
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics, in the text format", body = String)))]
pub async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse> {
    let permit = admin.pools.scrapes.clone().try_acquire_owned();
    let _permit = permit.map_err(|_| Error::unavailable("too many scrapes at once"))?;
    let pool = admin.pools.status.clone();
    let scrape = pool.run(move || {
        let sample = admin.monitor.sample().map_err(Error::unavailable)?;
        Ok(Scrape { text: metrics::render(admin, sample)?, _permit })
    });
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], Bytes::from_owner(scrape.await?)))
}

/// A `/metrics` response. It holds its permit until it has been sent, because any client can ask for megabytes of
/// metrics and never read them.
struct Scrape {
    text: String,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Scrape {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
