//! `/audit`: reading the audit log.

use matip_common::limits;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::audit::AuditEntry;
use crate::admin::{Call, Json, Query, Result, endpoints, page_size};

endpoints! { Watch => list }

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// The most entries to return. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    pub after: Option<u64>,
    /// Only the actions of this token.
    pub by: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    /// The `after` of the next, older page, if there is one.
    pub next: Option<u64>,
}

/// The audit log, newest first
#[utoipa::path(get, path = "/audit", params(AuditQuery),
    responses((status = 200, description = "One page", body = AuditPage)))]
async fn list(call: Call, Query(query): Query<AuditQuery>) -> Result<Json<AuditPage>> {
    let limit = page_size(query.limit, limits::AUDIT_PAGE)?;
    call.read(move |admin| {
        let wanted = |entry: &AuditEntry| {
            query.after.is_none_or(|after| entry.number < after)
                && query.by.as_ref().is_none_or(|by| by.eq_ignore_ascii_case(&entry.by))
        };
        let mut entries = admin.audit.newest(limit + 1, wanted)?;
        let next = (entries.len() > limit).then(|| entries[limit - 1].number);
        entries.truncate(limit);
        Ok(AuditPage { entries, next })
    })
    .await
}
