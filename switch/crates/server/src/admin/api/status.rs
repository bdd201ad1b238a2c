//! `/status`: how the switch is doing.

use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::status::Status;
use crate::admin::{Call, Error, Json, Result, endpoints};
use crate::runtime::report::SwitchReport;

endpoints! { Watch => show }

#[derive(Serialize, ToSchema)]
struct FullStatus<'a> {
    #[serde(flatten)]
    status: &'a Status,
    #[serde(flatten)]
    report: &'a SwitchReport,
}

/// Every link's state, rates and backlog, and the switch's counters
#[utoipa::path(get, path = "/status", responses((status = 200, description = "The status", body = FullStatus)))]
async fn show(Call { admin, .. }: Call) -> Result<Response> {
    let pool = admin.pools.status.clone();
    pool.run(move || {
        let sample = admin.monitor.sample().map_err(Error::unavailable)?;
        Ok(Json(FullStatus { status: &sample.status, report: &sample.report }).into_response())
    })
    .await
}
