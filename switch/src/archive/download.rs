//! `matip archive export` and `matip archive traffic`, which stream the switch's response to standard output.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};

use anyhow::{Context, Result, bail};
use matip_common::text;
use matip_journal::filter::{Filter, TextValue, TimeBound};
use matip_server::admin::api::archive::export::{ExportFormat, ExportQuery, INCOMPLETE_BEFORE};
use matip_server::admin::api::traffic::{TrafficFormat, TrafficQuery};

use crate::queue_admin::warn_of_incomplete;
use crate::remote::{RemoteArgs, SwitchArgs};

#[derive(clap::Args)]
pub struct Export {
    /// What to write
    #[arg(long, default_value = "csv", ignore_case = true)]
    format: ExportFormat,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    target: SwitchArgs,
}

#[derive(clap::Args)]
pub struct Traffic {
    /// From the minute that has this time: RFC 3339, a date or a time in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = TimeBound::<false>::read)]
    since: Option<TimeBound<false>>,
    /// Up to this time. A date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = TimeBound::<true>::read)]
    until: Option<TimeBound<true>>,
    /// Only this link
    #[arg(long, value_parser = String::read)]
    link: Option<String>,
    #[command(flatten)]
    common: RemoteArgs,
}

pub fn export(Export { format, json, filter, target }: Export) -> Result<()> {
    let format = if json { ExportFormat::Jsonl } else { format };
    if format == ExportFormat::Messages && io::stdout().is_terminal() {
        bail!(
            "messages can hold anything that a terminal obeys; send them to a file, as in `> messages.tty`"
        );
    }
    let response = target.connect()?.fetch("/archive/export", &(ExportQuery { format }, filter))?;
    let oldest = response.headers().get(INCOMPLETE_BEFORE).map(|value| text::printable(value.as_bytes()));
    copy_to_stdout(response.into_body())?;
    oldest.map(|time| time.parse()).transpose()?.into_iter().for_each(warn_of_incomplete);
    Ok(())
}

pub fn traffic(Traffic { since, until, link, common: RemoteArgs { json, target } }: Traffic) -> Result<()> {
    let (since, until) = (since.as_ref().map(TextValue::write), until.as_ref().map(TextValue::write));
    let format = if json { TrafficFormat::Json } else { TrafficFormat::Csv };
    let query = TrafficQuery { since, until, link, format };
    copy_to_stdout(target.connect()?.fetch("/traffic", &query)?.into_body())
}

/// Copies the response to standard output. It is no failure if the reader has seen enough and closes the pipe.
fn copy_to_stdout(body: ureq::Body) -> Result<()> {
    let (mut body, mut out, mut buffer) = (body.into_reader(), io::stdout().lock(), vec![0; 64 << 10]);
    loop {
        let length = body.read(&mut buffer).context("the switch broke off, so the output is not complete")?;
        match out.write_all(&buffer[..length]).and_then(|()| out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write to standard output")?,
        }
        if length == 0 {
            return Ok(());
        }
    }
}
