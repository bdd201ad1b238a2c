//! Messages for other programs: a spreadsheet, a script, or `matip send`.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::anyhow;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{bind, check_rights, open, summary};
use crate::admin::{Call, Queries, Result, Right};
use crate::engine::record::Message;
use crate::journal::archive::search::Direction;
use crate::journal::filter::{Filter, Summary};
use crate::sheet;
use crate::text;
use crate::wire::envelope::{self, Envelope};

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
pub struct Exporting {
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
#[utoipa::path(get, path = "/archive/export", params(Exporting, Filter),
    responses((status = 200, description = "The messages",
        content((String = "text/csv"), (String = "application/jsonl"), (String = "application/octet-stream")))))]
pub(super) async fn download(
    call: Call,
    Queries(Exporting { format }, filter): Queries<Exporting, Filter>,
) -> Result<Response> {
    check_rights(&call, &filter)?;
    let content_type = match format {
        ExportFormat::Csv => sheet::CONTENT_TYPE,
        ExportFormat::Jsonl => "application/jsonl",
        ExportFormat::Messages => call.caller.demand(Right::Read).map(|()| "application/octet-stream")?,
    };
    let with_text = call.caller.may(Right::Read);
    call.stream(content_type, move |admin, out| {
        let (view, names) = open(admin)?;
        let matcher = bind(filter, &names)?;
        let mut outcome = match format {
            ExportFormat::Csv => {
                sheet::write_row(out, COLUMNS.into_iter().chain(with_text.then_some("text")))
            }
            _ => Ok(()),
        };
        view.search(&matcher, Direction::OldestFirst, None, &mut |message: &Message<'_>| {
            let bytes = with_text.then_some(message.bytes);
            outcome = match format {
                ExportFormat::Csv => write_row(out, summary(message, &names), bytes),
                ExportFormat::Jsonl => write_line(out, summary(message, &names), bytes),
                ExportFormat::Messages => write_message(out, message.bytes),
            };
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome.and_then(|()| out.flush())?;
        // The answer is broken off after all that could be read, so that it cannot pass for the whole.
        match &view.damaged()[..] {
            [] => Ok(()),
            files => Err(anyhow!("the archive is damaged in {}", files.join(", ")).into()),
        }
    })
    .await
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

/// In the canonical form, whose end is plain to see in a file of many.
fn write_message(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    let mut canonical = Vec::new();
    let rewritten = Envelope::parse(bytes).and_then(|envelope| {
        let share: Vec<_> = envelope.short_block().iter().flat_map(|block| block.addresses()).collect();
        envelope::rewrite(bytes, &share, true, &mut canonical)
    });
    match rewritten {
        Ok(()) => out.write_all(&canonical),
        Err(_) => out.write_all(&[b"\r\n", bytes, b"\r\nNNNN\r\n"].concat()),
    }
}
