//! Who did what.

use matip_common::limits;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::audit::AuditEntry;
use crate::admin::route::routes;
use crate::admin::{Call, Error, Json, Query, Result};

routes! { Watch => list }

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// How many entries; 100 unless given.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<u64>,
    /// Only what this token did.
    pub by: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    /// Leads to older entries, if there are any.
    pub next: Option<u64>,
}

/// The audit log, newest first
#[utoipa::path(get, path = "/audit", params(AuditQuery),
    responses((status = 200, description = "A page of it", body = AuditPage)))]
async fn list(call: Call, Query(query): Query<AuditQuery>) -> Result<Json<AuditPage>> {
    let limit = query.limit.unwrap_or(100);
    if !(1..=limits::AUDIT_PAGE).contains(&limit) {
        return Err(Error::invalid(format!("`limit` is from 1 to {}", limits::AUDIT_PAGE)));
    }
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
