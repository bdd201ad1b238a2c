//! Actions on messages that are under way.

use serde::{Deserialize, Serialize};
use tracing::info;
use utoipa::ToSchema;

use crate::admin::route::routes;
use crate::admin::{Call, Json, Path, Result};

routes! { Operate => stop }

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Stopping {
    pub handle: String,
}

/// Stops the action on messages that was given this `handle`. Its own answer says how far it came
#[utoipa::path(post, path = "/actions/{handle}/stop", params(("handle" = String, Path)),
    responses((status = 200, description = "It begins nothing more", body = Stopping)))]
async fn stop(call: Call, Path(handle): Path<String>) -> Result<Json<Stopping>> {
    call.admin.running.stop(&handle)?;
    info!(by = call.caller.name, "stopping an action");
    Ok(Json(Stopping { handle }))
}
