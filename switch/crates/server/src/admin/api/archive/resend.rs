//! Sending delivered messages again.

use matip_journal::archive::resend::TimeBasis;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::admin::api::queue_admin;
use crate::admin::api::queue_admin::{ActionQuery, Selection, selecting};
use crate::admin::{Call, Json, Query, Result};
use crate::runtime::queue_admin::ActionResult;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Resend {
    /// The link that they go to, if not the one that had them.
    pub to: Option<String>,
    /// Take the messages that a search with this filter lists. Otherwise the filter's times are those of delivery.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_listed: bool,
    #[serde(flatten)]
    pub selection: Selection,
}

selecting!(Resend);

/// Sends delivered messages again, each as a new message that is marked as a possible duplicate
#[utoipa::path(post, path = "/archive/resend", params(ActionQuery), request_body = Resend,
    responses((status = 200, description = "What was done", body = ActionResult)))]
pub(super) async fn resend(
    call: Call,
    Query(query): Query<ActionQuery>,
    Json(request): Json<Resend>,
) -> Result<Json<ActionResult>> {
    let (to, times) =
        (request.to.clone(), if request.as_listed { TimeBasis::Arrival } else { TimeBasis::Delivery });
    queue_admin::perform(call, query, "archive resend", request, move |desk, scope, tally| {
        desk.resend(scope, times, to.map(|to| desk.destination(&to)).transpose()?, tally)
    })
    .await
}
