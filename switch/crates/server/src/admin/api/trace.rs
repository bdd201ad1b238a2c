//! A packet capture of one link.

use std::time::Duration;

use axum::response::Response;
use matip_common::limits;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::IntoParams;

use crate::admin::route::routes;
use crate::admin::{Call, Error, Path, Query, Result};
use crate::runtime::reconfiguration;
use crate::runtime::trace::Trace;

routes! { Read => trace }

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TraceQuery {
    /// How long to trace; 60 unless given.
    pub duration_seconds: Option<f64>,
    /// The size at which to stop sooner; 100 MiB unless given.
    pub max_bytes: Option<u64>,
}

/// What a link sends and gets from now on, as a pcap with made-up IP headers and without TLS
#[utoipa::path(get, path = "/links/{name}/trace", params(("name" = String, Path), TraceQuery),
    responses((status = 200, description = "The capture, as it is made", content_type = "application/vnd.tcpdump.pcap")))]
async fn trace(call: Call, Path(name): Path<String>, Query(query): Query<TraceQuery>) -> Result<Response> {
    let (seconds, max_bytes) = (query.duration_seconds.unwrap_or(60.0), query.max_bytes.unwrap_or(100 << 20));
    let duration = Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|time| !time.is_zero() && *time <= limits::TRACE_TIME);
    let duration = duration.ok_or_else(|| {
        Error::invalid(format!(
            "a trace lasts more than 0 and at most {} seconds",
            limits::TRACE_TIME.as_secs()
        ))
    })?;
    if !(1 << 10..=limits::TRACE_BYTES).contains(&max_bytes) {
        return Err(Error::invalid(format!(
            "a trace can be limited to from 1 KiB to {} GiB",
            limits::TRACE_BYTES >> 30
        )));
    }
    let by = call.caller.name.clone();
    call.on_leader()?
        .stream("application/vnd.tcpdump.pcap", move |admin, out| {
            let link = reconfiguration::find_link(&admin.control.topology(), &name)?;
            let request = json!({ "name": name, "duration_seconds": seconds, "max_bytes": max_bytes });
            let entry = admin.audit.begin(&by, "link trace", &request);
            let outcome =
                Trace::start(&admin.control, link).and_then(|trace| trace.write(duration, max_bytes, out));
            // To hang up is how a client ends a trace early.
            let outcome =
                outcome.or_else(|error| if error.is::<std::io::Error>() { Ok(()) } else { Err(error) });
            admin.audit.finish(entry, outcome.as_ref());
            Ok(outcome?)
        })
        .await
}
