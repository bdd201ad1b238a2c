//! Messages for other programs: a spreadsheet, a script, or `matip send`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use axum::response::{AppendHeaders, IntoResponse, Response};
use matip_common::{sheet, text};
use matip_journal::archive::search::Direction;
use matip_journal::filter::{Filter, Matcher, Summary};
use matip_record::MessageRecord;
use matip_wire::envelope::Envelope;
use matip_wire::{Address, envelope};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{bind, check_rights, open, reach, summary};
use crate::admin::{Call, Queries, Result, Right};

/// The header with the archive's oldest time, if the export reaches further back.
pub const INCOMPLETE_BEFORE: &str = "matip-incomplete-before";

const COLUMNS: [&str; 12] = [
    "id",
    "received",
    "from",
    "origin",
    "addressees",
    "priority",
    "type",
    "characters",
    "link",
    "reason",
    "possible_duplicate",
    "parent",
];

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// A row for each message
    #[default]
    Csv,
    /// A line of JSON for each message
    Jsonl,
    /// The messages themselves, as `matip send` reads them. It takes the right to read
    Messages,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    #[serde(default)]
    #[param(inline, required = false)]
    pub format: ExportFormat,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

/// Every message that fits, oldest first. Texts come only with the right to read
#[utoipa::path(get, path = "/archive/export", params(ExportQuery, Filter),
    responses((status = 200, description = "The messages",
        headers(("Matip-Incomplete-Before" = String, description = "Present if earlier messages that fit may have left the archive")),
        content((String = "text/csv"), (String = "application/jsonl"), (String = "application/octet-stream")))))]
pub(super) async fn download(
    call: Call,
    Queries(ExportQuery { format }, filter): Queries<ExportQuery, Filter>,
) -> Result<Response> {
    check_rights(&call, &filter)?;
    let content_type = match format {
        ExportFormat::Csv => sheet::CONTENT_TYPE,
        ExportFormat::Jsonl => "application/jsonl",
        ExportFormat::Messages => call.caller.demand(Right::Read).map(|()| "application/octet-stream")?,
    };
    let with_text = call.caller.may(Right::Read);
    let incomplete_before = Arc::new(OnceLock::new());
    let found = incomplete_before.clone();
    let response = call.stream(content_type, move |admin, out| {
        let (view, names) = open(admin)?;
        let matcher = bind(filter, &names)?;
        let at_first = reach(admin)?;
        if at_first.may_have_lost(&matcher) {
            found.get_or_init(|| jiff::Timestamp::from(at_first.oldest).to_string());
        }
        let mut outcome = match format {
            ExportFormat::Csv => {
                sheet::write_row(out, COLUMNS.into_iter().chain(with_text.then_some("text")))
            }
            _ => Ok(()),
        };
        view.search(&matcher, Direction::OldestFirst, None, &mut |message: &MessageRecord<'_>| {
            let bytes = with_text.then_some(message.bytes);
            outcome = match format {
                ExportFormat::Csv => write_row(out, summary(message, &names), bytes),
                ExportFormat::Jsonl => write_line(out, summary(message, &names), bytes),
                ExportFormat::Messages => write_message(out, message, &matcher),
            };
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome.and_then(|()| out.flush())?;
        // The answer is broken off after all that could be read, so that it cannot pass for the whole.
        match &view.damaged()[..] {
            [] if found.get().is_none()
                && view.missed_a_segment()
                && reach(admin)?.may_have_lost(&matcher) =>
            {
                Err(anyhow!("retention has removed messages before the export came to them").into())
            }
            [] => Ok(()),
            files => Err(anyhow!("the archive is damaged in {}", files.join(", ")).into()),
        }
    });
    let response = response.await?;
    let header = incomplete_before.get().map(|time| (INCOMPLETE_BEFORE, time.clone()));
    Ok((AppendHeaders(header), response).into_response())
}

fn write_row(out: &mut dyn Write, row: Summary, bytes: Option<&[u8]>) -> io::Result<()> {
    let cells: [String; COLUMNS.len()] = [
        row.id,
        row.received.to_string(),
        row.from,
        row.origin.unwrap_or_default(),
        row.addressees.join(" "),
        row.priority,
        row.message_type.unwrap_or_default(),
        row.characters.to_string(),
        row.link.unwrap_or_default(),
        row.reason.unwrap_or_default(),
        row.possible_duplicate.to_string(),
        row.parent.unwrap_or_default(),
    ];
    // The envelope has columns of its own, unless it cannot be read.
    let body = bytes.map(|bytes| Envelope::parse(bytes).map_or(bytes, |envelope| envelope.text()));
    let body = body.map(|body| text::printable_lines(body).collect::<Vec<_>>().join("\n"));
    sheet::write_row(out, cells.into_iter().chain(body))
}

fn write_line(out: &mut dyn Write, summary: Summary, bytes: Option<&[u8]>) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &Line { summary, text: bytes.map(text::unicode) })?;
    out.write_all(b"\n")
}

/// Sent again, it reaches only the addressees that fit, and has the mark that it had.
fn write_message(out: &mut dyn Write, message: &MessageRecord<'_>, matcher: &Matcher) -> io::Result<()> {
    let patterns = &matcher.filter.addressee;
    let is_named = |address: &Address| patterns.is_empty() || patterns.iter().any(|it| it.matches(*address));
    let originals = || message.deliveries().filter(|share| !share.is_copy());
    let chosen = || originals().filter(|share| matcher.matches_delivery(share, share.reason()));

    let mut addressees: Vec<_> = chosen().flat_map(|share| share.addressees()).filter(is_named).collect();
    let is_whole = message.operator_action().is_none()
        && chosen().count() == originals().count()
        && originals().all(|share| share.addressees().all(|address| is_named(&address)));
    // What fits only by a `[[copy]]`, a mistyped address or a later intercept has to go to all, who may have had it.
    let is_repeat = !is_whole && addressees.is_empty();
    if is_whole {
        addressees.clear();
    }
    let is_marked =
        is_repeat || message.possible_duplicate() || chosen().any(|share| share.possible_duplicate());

    // An old record may hold several messages, of which only the first was routed.
    for bytes in envelope::messages(message.bytes) {
        if addressees.is_empty() {
            write_canonical(out, bytes, None, is_marked)?;
        }
        for block in std::mem::take(&mut addressees).chunks(envelope::MAX_ADDRESSES) {
            write_canonical(out, bytes, Some(block), is_marked)?;
        }
    }
    Ok(())
}

/// That form's end is plain to see in a file of many. It keeps its own short block, unless it is `only_for` some.
fn write_canonical(
    out: &mut dyn Write,
    bytes: &[u8],
    only_for: Option<&[Address]>,
    is_marked: bool,
) -> io::Result<()> {
    let mut canonical = Vec::new();
    let rewritten = Envelope::parse(bytes).and_then(|envelope| {
        let own: Vec<_> = envelope.short_block().iter().flat_map(|block| block.addresses()).collect();
        envelope::rewrite(bytes, only_for.unwrap_or(&own), true, &mut canonical)
    });
    if rewritten.is_err() {
        return out.write_all(&[b"\r\n", bytes, b"\r\nNNNN\r\n"].concat());
    }
    if is_marked {
        envelope::mark_possible_duplicate(&mut canonical);
    }
    out.write_all(&canonical)
}
